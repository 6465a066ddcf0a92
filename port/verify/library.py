"""The stages that the ops' declarations give. They need no checkpoint."""

from typing import Any

import numpy as np

from port.specs import all_specs
from port.specs.spec import OpCase, OpSpec
from port.verify.stage import Case, Stage, Target
from port.verify.tolerances import Tolerance


def _stage(spec: OpSpec, case: OpCase) -> Stage:
    def kernel(target: Target, **arguments: Any) -> Any:
        return spec.start(case, target.device, target.precision, arguments)()

    def draw(rng: np.random.Generator) -> dict[str, np.ndarray]:
        return {name: array.astype(np.float32) for name, array in case.draw(rng).items()}

    stage, _, name = case.name.partition("/")
    tolerance = Tolerance(*case.tolerance) if case.tolerance else None
    declared = Case(name, draw, case.params, spec.dtype, tolerance)
    return Stage(stage, f"port.reference.library:{spec.pytorch}", kernel, [declared])


STAGES = [_stage(spec, case) for spec in all_specs() for case in spec.checks]

"""What every op's declaration promises."""

import numpy as np
import pytest

from port.reference import library
from port.specs import all_specs
from port.specs.samples import a_few
from tests.ops.helpers import exact

CASES = [
    pytest.param(spec, case, id=case.name)
    for spec in all_specs()
    if not spec.quantized
    for case in (*spec.checks, *(benchmark.small for benchmark in spec.benchmarks))
]


@pytest.mark.parametrize(("spec", "case"), CASES)
def test_the_numpy_reference_agrees_with_pytorch(spec, case):
    arrays = case.draw(np.random.default_rng(0))
    theirs = getattr(library, spec.pytorch)(**{name: exact(array) for name, array in arrays.items()}, **case.params)
    outputs = theirs.values() if isinstance(theirs, dict) else [theirs]
    for output, (index, values) in zip(outputs, spec.expected(case, arrays, a_few), strict=True):
        np.testing.assert_allclose(values, output.numpy()[index], rtol=1e-9, atol=1e-9)
    assert spec.flops(**case.inputs, **case.params) > 0


def test_no_two_checks_share_a_name():
    names = [case.name for spec in all_specs() for case in spec.checks]
    assert len(set(names)) == len(names)

"""Judges the tensors of another run against a dump, and finds the module where the two part."""

import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from port.verify.dump import Call, Dump, Golden, coarsest
from port.verify.foreign import read_foreign
from port.verify.headroom import Headroom
from port.verify.measure import is_integer
from port.verify.reader import open_dump
from port.verify.results import Report, Result, StageResult
from port.verify.tolerances import Limit, for_bf16, nominal


def compare(
    goldens: str | Path, other: str | Path, precision: str | None = None, bin_dtype: str | None = None
) -> Report:
    """`precision` is the one that the other side computed in; without it, each tensor's own type is taken for it."""
    dump = open_dump(goldens)
    foreign = read_foreign(Path(other), dump, bin_dtype)
    stage = StageResult("compare")
    fed_alike = {call for call in dump.calls if _is_fed_alike(call, foreign.arrays)}
    for name, golden in dump.tensors.items():
        if (got := foreign.arrays.get(name)) is not None:
            limit = _limit(dump, golden, coarsest(precision, got), golden.call in fed_alike)
            flat = got.ndim == 1 and got.size == golden.array.size
            result = Result(golden, _culprit(golden), "accumulated", limit, None)
            stage.judge(result, got.reshape(golden.array.shape) if flat else got, golden.array)
    missing = [name for name in dump.tensors if name not in foreign.arrays]
    about = {"goldens": str(goldens), "other": str(other)}
    report = Report(about, [stage], Headroom.of(dump), missing, foreign.unexpected)
    if dump.model and (first := report.first_failure):
        stage.notes += _how_to_look_closer(first.golden)
    return report


def _is_fed_alike(call: Call, other: Mapping[str, np.ndarray]) -> bool:
    """Whether the other side gave this leaf the very same inputs."""
    pairs = ((other.get(golden.name), golden.array) for golden in call.inputs)
    same = (got is not None and np.array_equal(got.reshape(-1), expected.reshape(-1)) for got, expected in pairs)
    return bool(call.inputs) and not call.children and all(same)


def _how_to_look_closer(first: Golden) -> list[str]:
    """A sample of a run may lack the place where the two part."""
    if first.is_input and first.call.parent is None:
        return ["The two part in a call that is not stored. Dump both again with --chunks 0 --steps 0."]
    if (block := re.fullmatch(r"blocks\.(\d+)", first.call.module)) and not first.call.children:
        return [f"The inside of {block[0]} is not stored. Dump both again with --blocks {block[1]}."]
    return []


def _culprit(golden: Golden) -> str:
    """Tensors are judged in order, so the first wrong output had good inputs; a wrong input is the caller's work."""
    call = golden.call
    return (call.parent if golden.is_input and call.parent else call).module


def _limit(dump: Dump, golden: Golden, precision: str, fed_alike: bool) -> Limit:
    """Where the other side fed itself, a tensor may carry the noise of earlier calls, up to that of the whole run."""
    if fed_alike:
        return golden.limit(precision)
    own = golden.limit(precision, "accumulated")
    if is_integer(golden.array):
        return own
    if dump.model and (chunks := dump.modules.get("rollout")):
        return own.at_least(chunks[-1].output.limit(precision, "accumulated"))
    return own.at_least(for_bf16(nominal("f16")) if precision == "bf16" else nominal(precision))

"""Judges the tensors of another run against a dump, and finds the module where the two part."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from port.verify import blame
from port.verify.causes import UNKNOWN
from port.verify.coverage import Coverage
from port.verify.dump import Call, Dump, Golden, coarser, coarsest
from port.verify.foreign import read_foreign
from port.verify.headroom import Headroom
from port.verify.measure import is_integer
from port.verify.patterns import matcher, with_contents
from port.verify.results import Report, Result, StageResult, mark_inherited
from port.verify.tolerances import Tolerance, for_bf16, nominal
from port.verify.traits import Traits

_SHARE_FROM_INPUT = 0.5  # an input with more than this share of the output's error explains it


def compare(
    dump: Dump,
    other: Path,
    traits: Traits,
    precision: str | None = None,
    bin_dtype: str | None = None,
    only: Sequence[str] = (),
    require_all: bool | None = None,
) -> Report:
    """`precision` is the one that the other side computed in; without it, the types of its tensors tell.

    It must hold every output of the modules that `only` matches. `require_all` asks for their inputs too or, if
    false, for just one output.
    """
    dump.check_patterns(only)
    wanted, foreign = matcher(with_contents(only or ["*"])), read_foreign(other, dump, bin_dtype)
    goldens = [golden for golden in dump.tensors.values() if wanted(golden.call.module)]
    outputs = [golden for golden in dump.outputs if wanted(golden.call.module)]

    stage = StageResult("compare")
    fed_alike = {call for call in dump.calls if _is_fed_alike(call, foreign.arrays)}
    for golden, got, computed_in in _with_precisions(dump, foreign.arrays, precision):
        if wanted(golden.call.module):
            if golden.call in fed_alike:
                tolerance = golden.tolerance(coarsest(precision, got))
            else:
                tolerance = _accumulated(dump, traits, golden, computed_in)
            result = Result(golden, blame.maker(golden), "accumulated", tolerance, None).capped(computed_in)
            flat = got.ndim == 1 and got.size == golden.array.size
            stage.judge(result, got.reshape(golden.array.shape) if flat else got, golden.array)
    if stage.failures:
        _question_inputs(dump, stage, stage.failures[0])
    mark_inherited([stage])

    required = outputs if require_all is None else goldens if require_all else []
    coverage = Coverage.of(dump, (result.golden for result in stage.results), only, required)
    if shortfall := _shortfall(other, coverage):
        if stage.failures:
            stage.notes.append(shortfall)
        else:
            stage.error = shortfall
    types = (coarsest(None, array) for array in foreign.arrays.values())
    about = {"goldens": str(dump.path), "other": str(other), "precision": precision or coarser(*types)}
    missing = [golden.name for golden in goldens if golden.name not in foreign.arrays]
    report = Report(about, [stage], coverage, Headroom.of(dump, traits.held_in_f32), missing, foreign.unexpected)
    if first := report.first_failure:
        stage.notes += traits.look_closer(first.golden)
        if precision is None and first.cause == UNKNOWN:
            stage.notes += _precision_hint(dump, traits, stage.failures)
    return report


def _with_precisions(
    dump: Dump, other: Mapping[str, np.ndarray], stated: str | None
) -> Iterator[tuple[Golden, np.ndarray, str]]:
    """A tensor is no finer than its type. Unless told otherwise, it is no finer than those before it in its pass.

    Most models that run in 16 bits keep some norms in f32, whose results still carry the rounding of their inputs.
    """
    so_far: dict[Call, str] = {}
    for name, golden in dump.tensors.items():
        if (got := other.get(name)) is not None:
            whole = golden.call.outermost
            so_far[whole] = coarsest(stated or so_far.get(whole), got)
            yield golden, got, so_far[whole]


def _question_inputs(dump: Dump, stage: StageResult, first: Result) -> None:
    """The first wrong output is its module's fault only if the module was given good inputs."""
    call = first.golden.call
    if first.golden.is_input or not (call.parent and first.distance):
        return
    errors = {result.golden: result.distance.l2 for result in stage.results if result.distance}
    right = {golden for golden, error in errors.items() if error <= first.distance.l2 * _SHARE_FROM_INPUT}
    for given in call.inputs:
        if given in errors and given not in right:
            first.module = blame.origin(dump, given, right)
            return
        if not errors.keys() & blame.handed_on(dump, given):
            stage.notes.append(
                f"The fault may lie before {call.module}, in {call.parent.module}. To tell, add {given.name}."
            )
            return


def _shortfall(other: Path, coverage: Coverage) -> str | None:
    if coverage.lacking and coverage.compared:
        return (
            f"{other} lacks {len(coverage.lacking)} tensors, from {coverage.lacking[0]} on. Write them too, name the "
            "modules to judge with --only, or give --no-require-all to judge whatever is there."
        )
    if not coverage.compared:
        return f"{other} holds none of the outputs. Name each tensor after its golden, such as MODULE@0.out."
    return None


def _precision_hint(dump: Dump, traits: Traits, failures: Sequence[Result]) -> list[str]:
    """Results that were computed in 16 bits are often saved as f32."""
    for precision in ("f16", "bf16"):
        wider = ((failure.distance, _accumulated(dump, traits, failure.golden, precision)) for failure in failures)
        if all(found and found.within(tolerance) for found, tolerance in wider):
            return [f"Rounding could explain this. If the port computes in {precision}, give --precision {precision}."]
    return []


def _is_fed_alike(call: Call, other: Mapping[str, np.ndarray]) -> bool:
    """Whether the other side gave this leaf the very same inputs."""
    pairs = ((other.get(golden.name), golden.array) for golden in call.inputs)
    same = (got is not None and np.array_equal(got.reshape(-1), expected.reshape(-1)) for got, expected in pairs)
    return bool(call.inputs) and not call.children and all(same)


def _accumulated(dump: Dump, traits: Traits, golden: Golden, precision: str) -> Tolerance:
    """Where the other side fed itself, a tensor may carry the noise of earlier calls, up to that of the whole run."""
    own = golden.tolerance(precision, "accumulated")
    if is_integer(golden.array):
        return own
    if traits.whole_run and (chunks := dump.modules.get(traits.whole_run)):
        return own.at_least(chunks[-1].output.tolerance(precision, "accumulated"))
    return own.at_least(for_bf16(nominal("f16")) if precision == "bf16" else nominal(precision))

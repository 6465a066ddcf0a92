"""A report as lines of plain text. Each stage's row can be printed as soon as the stage ends."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from port.io.tables import table, table_row
from port.verify.dump import ROOT, Call
from port.verify.headroom import Headroom
from port.verify.measure import is_integer
from port.verify.results import Report, Result, StageResult, outcome_of

_row = partial(table_row, widths=(22, 7, 11, 8, 8, 8, 8, 7, 0), sides="<>>>>>>><")
_BLOCK = re.compile(r"(.+\.)?(blocks?|layers?|h)\.\d+")
_LISTED = 10
_FAILURES_LISTED = 3

STAGE_HEADER = _row(["stage", "tensors", "mode", "error", "limit", "worst", "limit", "seconds", "verdict"])
LEGEND = (
    "An isolated error is a module's own, on the golden inputs. An accumulated one is on the port's own inputs. "
    '"inherited" marks what fails after an earlier fault has changed its inputs.'
)


def stage_lines(stage: StageResult) -> Iterator[str]:
    yield _row([stage.name, len(stage.results), *figures(stage), f"{stage.seconds:.1f}", stage.outcome])
    yield from (f"    {line}" for line in remarks(stage))


def figures(stage: StageResult) -> list[str]:
    """The mode and both errors of the tensor that came closest to its tolerance, each followed by that tolerance."""
    closest = stage.closest
    if not (closest and (found := closest.distance)):
        return ["-"] * 5
    values = found.l2, closest.tolerance.l2, found.worst, closest.tolerance.worst
    return [closest.mode, *(f"{value:.1e}" for value in values)]


def remarks(stage: StageResult) -> Iterator[str]:
    """Whatever went wrong, or could not be checked."""
    own = [failure for failure in stage.failures if not failure.inherited]
    failures = [failure.describe() for failure in own[:_FAILURES_LISTED]]
    if (more := len(own) - len(failures)) > 0:
        failures.append(f"and {more} more")
    if inherited := len(stage.failures) - len(own):
        failures.append(f"{inherited} tensors fail after an earlier fault has changed their inputs.")
    yield from filter(None, (*failures, stage.error, *stage.notes))


def depth_rows(report: Report, every_pass: bool) -> list[dict[str, Result]]:
    """The results of each block's output by mode, in the order of the run: in every pass, or in its worst."""
    by_tensor: dict[int, dict[str, Result]] = defaultdict(dict)
    for result in sorted(report.results, key=lambda result: result.golden.order):
        call = result.golden.call
        if _marks_depth(call) and result.golden in call.outputs[:1] and not result.label:
            by_tensor[result.golden.order][result.mode] = result
    if every_pass:
        return list(by_tensor.values())
    by_module = defaultdict(list)
    for row in by_tensor.values():
        by_module[next(iter(row.values())).golden.call.module].append(row)
    return [max(own, key=lambda row: max(r.share_of_tolerance for r in row.values())) for own in by_module.values()]


def _marks_depth(call: Call) -> bool:
    """Whether it is a block, or the whole network around blocks."""
    parts = call.children if call.parent is None else []
    return call.module == ROOT or any(_BLOCK.fullmatch(part.module) for part in (call, *parts))


def depth_table(report: Report, every_pass: bool) -> Iterator[str]:
    """Each block's error from golden inputs beside its error in the port's own chain."""
    lines = []
    for row in depth_rows(report, every_pass):
        call = next(iter(row.values())).golden.call
        place = call.where.get("chunk", "-"), call.where.get("step", f"@{call.index}")
        lines.append([call.module, *place, *depth_figures(row)])
    if lines:
        yield from ("", table(["module", "chunk", "step", "isolated", "accumulated", "verdict"], lines, "<>>>><"))
    if any(result.inherited for result in report.results):
        yield from ("", LEGEND)


def depth_figures(row: Mapping[str, Result]) -> list[str]:
    """The isolated error, the accumulated error and the verdict."""
    return [_error(row.get("isolated")), _error(row.get("accumulated")), outcome_of(row.values())]


def tensor_table(report: Report) -> Iterator[str]:
    lines = []
    for result in report.results:
        peak = f"{result.distance.peak:.3g}" if result.distance else "-"
        lines.append([_error(result), f"{result.tolerance.l2:.1e}", peak, result.outcome, result.name])
    yield from ("", table(["error", "limit", "peak", "verdict", "tensor"], lines, ">>><<"))


def headroom_table(headroom: Headroom) -> Iterator[str]:
    lines = []
    for peak in headroom.peaks:
        lines.append([f"{peak.magnitude:.3g}", f"{peak.headroom:.5g}×" if peak.in_f16 else "in f32", peak.tensor])
    yield from ("", table(["peak", "headroom", "tensor"], lines, ">><"))


def conclusion(report: Report) -> Iterator[str]:
    yield ""
    yield from _listing("Missing", report.missing)
    yield from _listing("With no golden", report.unexpected)
    if report.headroom.peaks:
        yield report.headroom.describe()
    if (recorded_in := report.coverage.recorded_in) != "f32":
        yield f"The goldens were recorded in {recorded_in}, so the limits allow for that. Record in f32 to see more."
    if (suspect := next(iter(report.suspicious), None)) and suspect.distance:
        yield (
            f"Suspicious: {suspect.module} passes, but its {suspect.mode} error of {suspect.distance.l2:.1e} is more "
            "than rounding to f16 usually leaves. Run the port at f32, which will decide."
        )
    loose = list(dict.fromkeys(result.module for result in report.loosely_judged))
    yield from _listing("So sensitive to rounding on this example that a fault of 5% would pass", loose)
    if undecided := list(dict.fromkeys(result.module for result in report.undecided)):
        yield from _listing("So sensitive to rounding on this example that it cannot be told from a fault", undecided)
        is_finest = report.about.get("precision") == report.coverage.recorded_in == "f32"
        yield "Try another example." if is_finest else "Record and run at f32, which will decide."
    if report.about.get("precision") == "f16" and (first := report.first_failure) and is_integer(first.golden.array):
        yield "Rounding to f16 can tip a close choice, such as an argmax. Run the port at f32, which will decide."
    yield report.coverage.describe()
    if first := report.first_failure:
        yield f"First failure: {first.module}" + (f" ({first.cause.text})" if first.cause else "")
    yield _verdict(report)


def _verdict(report: Report) -> str:
    count, failures, lacking = len(report.results), report.failures, report.coverage.lacking
    if report.passed:
        return f"Passed: all {count} tensors are within their limits."
    if not count:
        return "Failed: nothing was compared."
    reasons = []
    if failures:
        inherited = sum(failure.inherited for failure in failures)
        share = f" ({inherited} inherited)" if inherited else ""
        reasons.append(f"{len(failures)} of {count} tensors are beyond their limits{share}")
    if lacking:
        reasons.append(f"{len(lacking)} tensors are missing")
    elif not report.coverage.compared and not failures:
        reasons.append("no output was compared")
    elif stopped := [stage.name for stage in report.stages if stage.error]:
        reasons.append(f"these did not finish: {', '.join(stopped)}")
    return f"Failed: {', and '.join(reasons)}."


def _listing(title: str, names: Sequence[str]) -> Iterator[str]:
    if names:
        more = f", and {len(names) - _LISTED} more, which the JSON report lists" if len(names) > _LISTED else ""
        yield f"{title} ({len(names)}): {', '.join(names[:_LISTED])}{more}"


def _error(result: Result | None) -> str:
    return f"{result.distance.l2:.1e}" if result and result.distance else "-"

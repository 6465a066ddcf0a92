"""What a run of checks found. The table, the page, the JSON and the JUnit file are all views of a `Report`."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from port.verify.causes import Cause, Mismatch, explain
from port.verify.coverage import Coverage
from port.verify.dump import Golden, coarsest
from port.verify.headroom import Headroom
from port.verify.measure import Distance, distance, is_integer
from port.verify.tolerances import Mode, Tolerance, ceiling, suspicious_above

Verdict = Literal["pass", "FAIL", "ERROR", "skipped"]

_EXPLAINED_A_STAGE = 3
_SLOW_TO_EXPLAIN = 1 << 22


@dataclass
class Result:
    """One tensor against its golden. `module` is the one to blame if it fails."""

    golden: Golden
    module: str
    mode: Mode
    tolerance: Tolerance
    distance: Distance | None  # None if the two could not be compared, and then `problem` says why
    problem: str | None = None
    label: str = ""  # tells apart two checks of one tensor
    cause: Cause | None = None
    inherited: bool = False  # it fails, but was fed the results of another module that is at fault
    mismatch: Mismatch | None = field(default=None, repr=False)  # both arrays, kept for the failures explained
    last_frame: np.ndarray | None = field(default=None, repr=False)  # of a video that was compared
    uncapped: Tolerance | None = None  # what its noise would have allowed, if that is above the ceiling

    def capped(self, precision: str) -> "Result":
        """With a tolerance that a wrong port cannot meet, however far rounding moves PyTorch's own result."""
        array = self.golden.array
        is_coarse = is_integer(array) or coarsest(self.golden.call.outermost.precision, array) != "f32"
        most = ceiling(precision, "accumulated" if is_coarse or self.golden.call.children else self.mode)
        if self.tolerance.l2 <= most.l2:
            return self
        return replace(self, tolerance=self.tolerance.at_most(most), uncapped=self.tolerance)

    @property
    def passed(self) -> bool:
        return self.problem is None and self.distance is not None and self.distance.within(self.tolerance)

    @property
    def is_above_f16_noise(self) -> bool:
        if self.distance is None or is_integer(self.golden.array):
            return False
        noise = self.golden.f16_noise.get(self.mode)
        return self.distance.l2 > suspicious_above(self.tolerance, noise.l2 if noise else 0)

    @property
    def outcome(self) -> str:
        return "pass" if self.passed else "inherited" if self.inherited else "FAIL"

    @property
    def name(self) -> str:
        place = (f"{key} {value}" for key, value in self.golden.call.where.items())
        return f"{self.golden.name} ({', '.join(filter(None, (self.mode, *place, self.label)))})"

    @property
    def rank(self) -> tuple[bool, int]:
        """Of two failures the lower is the better suspect: one whose inputs were golden, then the earlier."""
        return self.mode != "isolated", self.golden.order

    @property
    def share_of_tolerance(self) -> float:
        if self.distance is None or self.problem:
            return math.inf
        pairs = ((self.distance.l2, self.tolerance.l2), (self.distance.worst, self.tolerance.worst))
        return max(error / tolerance if tolerance else math.inf if error else 0.0 for error, tolerance in pairs)

    def describe(self) -> str:
        found = self.distance
        text = f"{self.name}: {self.problem}"
        if found and not self.problem:
            text = (
                f"{self.name}: relative error {found.l2:.1e} (limit {self.tolerance.l2:.1e}), worst element "
                f"{found.worst:.1e} (limit {self.tolerance.worst:.1e}) at {list(found.index)}: "
                f"got {found.got:.6g}, expected {found.expected:.6g}"
            )
        return text + (f". Cause: {self.cause.text}" if self.cause else "")


@dataclass
class StageResult:
    name: str
    results: list[Result] = field(default_factory=list)
    error: str | None = None  # what stopped the stage before its end
    notes: list[str] = field(default_factory=list)  # what could not be checked
    seconds: float = 0.0
    explained: int = 0
    _suspect: Result | None = None

    @property
    def failures(self) -> list[Result]:
        return [result for result in self.results if not result.passed]

    @property
    def verdict(self) -> Verdict:
        return "ERROR" if self.error else "FAIL" if self.failures else "pass" if self.results else "skipped"

    @property
    def outcome(self) -> str:
        """The verdict as people are shown it."""
        return outcome_of(self.results) if self.verdict == "FAIL" else self.verdict

    @property
    def closest(self) -> Result | None:
        """The result nearest to its tolerance, or furthest beyond it. A fault comes before what inherits one."""
        return max(self.results, key=lambda result: (result.outcome == "FAIL", result.share_of_tolerance), default=None)

    def judge(
        self, result: Result, got: np.ndarray, expected: np.ndarray, again: Callable[[], np.ndarray] | None = None
    ) -> None:
        """Measures and adds a result. The first few failures and the best suspect are explained. `again` reruns it."""
        if got.squeeze().shape == expected.squeeze().shape:
            got = got.reshape(expected.shape)
            result.distance = distance(got, expected)
            result.last_frame = got[-1].copy() if _is_video(got) and _is_video(expected) else None
        else:
            result.problem = f"the shape is {list(got.shape)}, expected {list(expected.shape)}"
        self.results.append(result)
        if result.passed:
            return
        self._suspect = _first([*filter(None, [self._suspect]), result])
        if self.explained < _EXPLAINED_A_STAGE or result is self._suspect:
            self.explained += 1 if got.size < _SLOW_TO_EXPLAIN else _EXPLAINED_A_STAGE
            inputs = [golden.array for golden in result.golden.call.inputs if not result.golden.is_input]
            result.mismatch = Mismatch(
                got, expected, result.tolerance, inputs, again() if again else None, _terms(result.golden)
            )
            result.cause = explain(result.mismatch)


def _terms(golden: Golden) -> dict[str, np.ndarray]:
    """A module that has parts usually adds their outputs to its input, and gives the sum so far to the next part."""
    call = golden.call.parent if golden.is_input else golden.call
    if not call or not call.children:
        return {}
    terms = (*call.inputs, *(out for child in call.children for out in child.outputs))
    return {term.name: term.array for term in terms if not golden.is_input or term.order < golden.order}


def outcome_of(results: Iterable[Result]) -> str:
    """The gravest among them."""
    return max((result.outcome for result in results), key=["pass", "inherited", "FAIL"].index)


def _is_video(array: np.ndarray) -> bool:
    return array.dtype == np.uint8 and array.ndim == 4 and array.shape[-1] == 3 and array.size > 0


@dataclass
class Report:
    about: dict[str, str]  # the dump, the device and so on
    stages: list[StageResult]
    coverage: Coverage
    headroom: Headroom
    missing: list[str] = field(default_factory=list)  # goldens that the other side lacks
    unexpected: list[str] = field(default_factory=list)  # its tensors that have no golden

    @property
    def results(self) -> list[Result]:
        return [result for stage in self.stages for result in stage.results]

    @property
    def passed(self) -> bool:
        """Comparing nothing is not passing."""
        return bool(self.results) and all(stage.verdict in ("pass", "skipped") for stage in self.stages)

    @property
    def failures(self) -> list[Result]:
        """The best suspect first."""
        failures = sorted((result for result in self.results if not result.passed), key=lambda result: result.rank)
        first = _first(failures)
        return sorted(failures, key=lambda result: result is not first)

    @property
    def suspicious(self) -> list[Result]:
        """What passes at f16 with more error than its noise predicts, best first, unless a module is plainly wrong."""
        first = self.first_failure
        if (
            self.about.get("precision") != "f16"
            or self.coverage.recorded_in != "f32"
            or (first and first.mode == "isolated")
        ):
            return []
        return sorted((r for r in self.results if r.passed and r.is_above_f16_noise), key=lambda result: result.rank)

    @property
    def loosely_judged(self) -> list[Result]:
        """What passes by itself under a limit that hides ordinary faults, as rounding adds up along its parts."""
        if self.about.get("precision") not in ("f16", "f32") or self.coverage.recorded_in != "f32":
            return []
        loose = ceiling("f16", "isolated").l2
        return [r for r in self.results if r.passed and r.mode == "isolated" and r.tolerance.l2 > loose]

    @property
    def undecided(self) -> list[Result]:
        """The failures that rounding could explain, as it moves PyTorch's own result as far."""
        return [r for r in self.failures if r.uncapped and r.distance and r.distance.within(r.uncapped)]

    @property
    def first_failure(self) -> Result | None:
        return _first([result for result in self.results if not result.passed])


def mark_inherited(stages: Sequence[StageResult]) -> None:
    """At fault are the first failure, what fails on inputs that were right, and the modules around those."""
    failures = [failure for stage in stages for failure in stage.failures]
    if (first := _first(failures)) is None:
        return
    right = {result.golden for stage in stages for result in stage.results if result.passed}
    faults = [first, *(failure for failure in failures if _had_right_inputs(failure, right))]
    at_fault = {module for fault in faults for module in _with_enclosing(fault)}
    earliest = min(fault.golden.order for fault in faults)
    for failure in failures:
        failure.inherited = failure.module not in at_fault and failure.golden.order > earliest


def _had_right_inputs(result: Result, right: set[Golden]) -> bool:
    inputs = result.golden.call.inputs
    return result.mode == "isolated" or (bool(inputs) and right.issuperset(inputs))


def _with_enclosing(result: Result) -> Iterator[str]:
    yield result.module
    call = result.golden.call.parent
    while call:
        yield call.module
        call = call.parent


def _first(failures: Sequence[Result]) -> Result | None:
    """The one of lowest rank or, if its inside is not stored, a part of it that is wrong by itself in another call."""
    first = min(failures, key=lambda result: result.rank, default=None)
    if first is None or first.golden.call.children:
        return first
    return _first([r for r in failures if r.mode == "isolated" and r.module.startswith(f"{first.module}.")]) or first

"""What a run of checks found. The table, the page, the JSON and the JUnit file are all views of a `Report`."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from port.verify.causes import Cause, Mismatch, explain
from port.verify.dump import Golden
from port.verify.headroom import Headroom
from port.verify.measure import Distance, distance
from port.verify.tolerances import Limit, Mode

Verdict = Literal["pass", "FAIL", "ERROR", "skipped"]

_EXPLAINED_A_STAGE = 3
_SLOW_TO_EXPLAIN = 1 << 22


@dataclass
class Result:
    """One tensor against its golden. `module` is the one to blame if it fails."""

    golden: Golden
    module: str
    mode: Mode
    limit: Limit
    distance: Distance | None  # None if the two could not be compared, and then `problem` says why
    problem: str | None = None
    label: str = ""  # tells apart two checks of one tensor
    cause: Cause | None = None
    mismatch: Mismatch | None = field(default=None, repr=False)  # both arrays, kept for the failures explained
    last_frame: np.ndarray | None = field(default=None, repr=False)  # of a video that was compared

    @property
    def passed(self) -> bool:
        return self.problem is None and self.distance is not None and self.distance.within(self.limit)

    @property
    def name(self) -> str:
        notes = [f"{key} {value}" for key, value in self.golden.call.where.items()] + [self.label] * bool(self.label)
        return self.golden.name + (f" ({', '.join(notes)})" if notes else "")

    @property
    def rank(self) -> tuple[bool, int]:
        """Of two failures the lower is the better suspect: one whose inputs were golden, then the earlier."""
        return self.mode != "isolated", self.golden.order

    @property
    def share_of_limit(self) -> float:
        if self.distance is None or self.problem:
            return math.inf
        pairs = ((self.distance.l2, self.limit.l2), (self.distance.worst, self.limit.worst))
        return max(error / limit if limit else math.inf if error else 0.0 for error, limit in pairs)

    def describe(self) -> str:
        found = self.distance
        text = f"{self.name}: {self.problem}"
        if found and not self.problem:
            text = (
                f"{self.name}: relative error {found.l2:.1e} (limit {self.limit.l2:.1e}), worst element "
                f"{found.worst:.1e} (limit {self.limit.worst:.1e}) at {list(found.index)}: "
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
    def closest(self) -> Result | None:
        """The result nearest to its limit, or furthest beyond it."""
        return max(self.results, key=lambda result: result.share_of_limit, default=None)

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
            result.mismatch = Mismatch(got, expected, result.limit, inputs, again() if again else None)
            result.cause = explain(result.mismatch)


def _is_video(array: np.ndarray) -> bool:
    return array.dtype == np.uint8 and array.ndim == 4 and array.shape[-1] == 3 and array.size > 0


@dataclass
class Report:
    about: dict[str, str]  # the dump, the device and so on
    stages: list[StageResult] = field(default_factory=list)
    headroom: Headroom | None = None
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
    def first_failure(self) -> Result | None:
        return _first([result for result in self.results if not result.passed])


def _first(failures: Sequence[Result]) -> Result | None:
    """The one of lowest rank or, if its inside is not stored, a part of it that is wrong by itself in another call."""
    first = min(failures, key=lambda result: result.rank, default=None)
    if first is None or first.golden.call.children:
        return first
    return _first([r for r in failures if r.mode == "isolated" and r.module.startswith(f"{first.module}.")]) or first

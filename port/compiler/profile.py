"""Where a program's time on the GPU goes."""

import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from port.bench.clock import Clock
from port.gpu import Device
from port.io.tables import printable, table
from port.verify.patterns import matcher, with_contents

_ROWS = 30
_WARM_UP = 4  # calls: one uploads, one records, one settles and one makes the tape
_SECONDS, _FEWEST_CALLS = 0.3, 3


def median_call_seconds(device: Device, call: Callable[[], object], clock: Clock | None = None) -> float:
    """By the wall clock. `call` must wait for its work, as a program does."""
    for _ in range(_WARM_UP):
        call()
    (clock or Clock(device)).wind_up()
    samples: list[float] = []
    while len(samples) < _FEWEST_CALLS or sum(samples) < _SECONDS:
        start = time.perf_counter()
        call()
        samples.append(time.perf_counter() - start)
    return statistics.median(samples)


class Timed(NamedTuple):
    module: str
    kernel: str
    seconds: float


@dataclass(frozen=True)
class Profile:
    """Each dispatch of one call. What is fused into a kernel counts for the module of that kernel."""

    dispatches: Sequence[Timed]

    def seconds(self, pattern: str = "*") -> float:
        """In the modules that match, and those inside them."""
        matches = matcher(with_contents([pattern]))
        return sum(dispatch.seconds for dispatch in self.dispatches if matches(dispatch.module))

    def by_module(self) -> dict[str, float]:
        """Each module's own seconds, the longest first."""
        totals: dict[str, float] = defaultdict(float)
        for dispatch in self.dispatches:
            totals[dispatch.module] += dispatch.seconds
        return dict(sorted(totals.items(), key=lambda item: -item[1]))

    def __str__(self) -> str:
        """Numbered modules share a row, named by the pattern that `overrides` takes."""
        groups: dict[str, list[Timed]] = defaultdict(list)
        for dispatch in self.dispatches:
            groups[".".join("*" if part.isdigit() else part for part in dispatch.module.split("."))].append(dispatch)
        ranked = sorted(groups.items(), key=lambda item: -Profile(item[1]).seconds())
        if rest := [dispatch for _, group in ranked[_ROWS:] for dispatch in group]:
            ranked[_ROWS:] = [("all others", rest)]
        rows = [self._row(name, group) for name, group in [*ranked, ("total", self.dispatches)]]
        return printable(table(["module", "ms", "share", "dispatches", "kernels"], rows, "<>>><"))

    def _row(self, name: str, group: Sequence[Timed]) -> list[object]:
        seconds, kernels = Profile(group).seconds(), dict.fromkeys(dispatch.kernel.split()[0] for dispatch in group)
        return [name, f"{1e3 * seconds:.3f}", f"{seconds / (self.seconds() or 1):.1%}", len(group), ", ".join(kernels)]

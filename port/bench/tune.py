"""Times each candidate tile on a model's real work."""

import itertools
import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from port.bench.clock import Clock
from port.gpu import Device, Tensor
from port.ops.tuning import tuning_of
from port.specs.samples import Sample, f64, relative_error

_SAMPLES = 3
_MARGIN = 0.98  # a tile must beat the default by more than timing noise


class Workload(NamedTuple):
    """Under other tiles, each output of `run` may move by its tolerance, in relative L2."""

    run: Callable[[], Sequence[Tensor]]
    tolerances: Sequence[float]


@dataclass(frozen=True)
class Measured:
    problem: str
    tile: str
    seconds: float


def trials(device: Device, workload: Workload) -> Iterator[list[Measured]]:
    """The defaults' times, then those of each further rank of candidates; none for a rank whose results are wrong."""
    expected: list[Sample] = []
    clock = Clock(device)
    for rank in itertools.count():
        with tuning_of(device).trial(rank) as tried:
            outputs = workload.run()
            if not tried:
                return
            expected = expected or [(..., f64(output.numpy())) for output in outputs]
            checks = zip(outputs, expected, workload.tolerances, strict=True)
            right = all(relative_error(output, [sample]) <= tolerance for output, sample, tolerance in checks)
            clock.wind_up()
            measured = _measure(device, workload, tried) if right else []
        yield measured


def _measure(device: Device, workload: Workload, tiles: Mapping[str, str]) -> list[Measured]:
    """Leaves out the problems that ran only once, and were cached."""
    samples = []
    for _ in range(_SAMPLES):
        with device.profile() as timings:
            workload.run()
        samples.append({key: sum(timing.seconds for timing in timings if timing.label == key) for key in tiles})
    medians = {key: statistics.median(sample[key] for sample in samples) for key in tiles}
    return [Measured(key, tiles[key], seconds) for key, seconds in medians.items() if seconds]


def fastest(defaults: list[Measured], others: list[Measured]) -> list[Measured]:
    """For each problem, the default unless another tile is clearly faster."""
    return [
        min(
            [default, *(m for m in others if m.problem == default.problem and m.seconds < _MARGIN * default.seconds)],
            key=lambda measured: measured.seconds,
        )
        for default in defaults
    ]

"""Times work with the GPU's own timestamps."""

import statistics
from collections.abc import Callable

from port.gpu import Device

_BUDGET = 0.25  # seconds of GPU time for one figure
_FEWEST, _MOST = 3, 25


def median_seconds(device: Device, work: Callable[[], object]) -> float:
    """A sample is the sum over the dispatches of one call. The first call only decides how many samples follow."""
    (first,) = _samples(device, work, 1)
    count = _FEWEST if device.hardware.is_cpu else min(max(int(_BUDGET / max(first, 1e-6)), _FEWEST), _MOST)
    return statistics.median(_samples(device, work, count))


def _samples(device: Device, work: Callable[[], object], count: int) -> list[float]:
    """The calls are queued back to back, so that the GPU keeps its clock up."""
    calls = []
    with device.profile() as timings:
        for _ in range(count):
            start = len(timings)
            work()
            calls.append(timings[start:])
    return [sum(timing.seconds for timing in call) for call in calls]

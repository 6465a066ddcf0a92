"""Brings a GPU to its full clock. NVIDIA's Vulkan driver lets it sink to a fifth while the host checks or compiles."""

import time

from port.bench.ceilings import f32_flops_per_second
from port.gpu import Device

_FIRST_SECONDS, _MOST_SECONDS = 1.5, 3.0
_NEAR = 0.99


class Clock:
    """Reads the clock by the rate of a kernel that depends on nothing else, and whose load also raises it."""

    def __init__(self, device: Device) -> None:
        self._device, self._best = device, 0.0
        until = time.monotonic() + _FIRST_SECONDS
        while not device.hardware.is_cpu and time.monotonic() < until:
            self._is_full()

    def wind_up(self) -> None:
        """Returns when the clock is as high as it has ever been, or will not get there."""
        until = time.monotonic() + _MOST_SECONDS
        while not self._device.hardware.is_cpu and time.monotonic() < until and not self._is_full():
            pass

    def _is_full(self) -> bool:
        rate = f32_flops_per_second(self._device)
        self._best = max(self._best, rate)
        return rate >= _NEAR * self._best

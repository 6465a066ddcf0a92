"""How far a tensor may be from its golden, worked out from the noise that the reference itself shows."""

from dataclasses import dataclass
from typing import Literal

Mode = Literal["isolated", "accumulated"]

_NOMINAL = {"isolated": {"f32": 2e-5, "f16": 3e-3}, "accumulated": {"f32": 1e-4, "f16": 5e-3}}
_FLOOR = {"f32": 4e-6, "f16": 1e-3}
# At f32 the order of summation decides the noise, and a kernel's may be far worse than that of PyTorch's blocked sums.
_MARGIN = {"f32": 32, "f16": 4}
_LEAST_MARGIN = 2
_WORST_MARGIN = 4
_WORST_OVER_L2 = 10
_BF16_OVER_F16 = 8
_VIDEO_RMS_ERROR = 255 * 10 ** (-50 / 20)
_VIDEO_BYTES = 8


@dataclass(frozen=True)
class Limit:
    """The largest relative L2 error, and the largest error of one element as a share of |golden| + RMS(golden).

    For integers `worst` is a plain difference.
    """

    l2: float
    worst: float

    def at_least(self, other: "Limit") -> "Limit":
        return Limit(max(self.l2, other.l2), max(self.worst, other.worst))

    def times(self, factor: float) -> "Limit":
        return Limit(factor * self.l2, factor * self.worst)


EXACT = Limit(0.0, 0.0)


def from_l2(l2: float) -> Limit:
    return Limit(l2, _WORST_OVER_L2 * l2)


def nominal(precision: str, mode: str = "isolated") -> Limit:
    """The limit of a tensor whose noise was not measured."""
    return from_l2(_NOMINAL[mode][precision])


def earned(noise: tuple[float, float], precision: str, mode: str) -> Limit:
    """A margin over the measured noise. It exceeds the nominal limit only where the noise leaves no choice."""
    l2, worst = noise
    wished = max(_MARGIN[precision] * l2, _FLOOR[precision])
    limit = min(wished, max(_NOMINAL[mode][precision], _LEAST_MARGIN * l2))
    return Limit(limit, max(_WORST_OVER_L2 * limit, _WORST_MARGIN * worst))


def for_video(noise: tuple[float, float], precision: str, rms: float) -> Limit:
    """A PSNR of 50 dB, unless the noise is more than half of that; at f32, also every byte within 1."""
    l2, worst = noise
    limit = max(_VIDEO_RMS_ERROR / max(rms, 1), _LEAST_MARGIN * l2)
    return Limit(limit, 1 if precision == "f32" else max(_VIDEO_BYTES, _WORST_MARGIN * worst * (255 + rms)))


def for_bf16(f16: Limit) -> Limit:
    """bf16 has three bits fewer."""
    return f16.times(_BF16_OVER_F16)

"""How far a tensor may be from its golden, worked out from the noise that the reference itself shows.

While dumping, each call runs again in float64, and with the operands and results of products rounded to f16. The
distance of each from the golden is that precision's noise: isolated, from the call's own inputs, and accumulated, from
the start of the pass. For int8, the model brings a twin of its reference that quantises as its port does.
"""

import math
from dataclasses import dataclass
from typing import Literal

Mode = Literal["isolated", "accumulated"]

QUANTIZED = "int8"
"""The precision whose noise comes from a twin."""

_NOMINAL = {"isolated": {"f32": 2e-5, "f16": 3e-3}, "accumulated": {"f32": 1e-4, "f16": 5e-3}}
_FLOOR = {"f32": 4e-6, "f16": 1e-3}  # a few roundings, for a module that shows next to no noise
# At f32 the order of summation decides the noise, and a kernel's may be far worse than that of PyTorch's blocked sums.
_MARGIN = {"f32": 32, "f16": 4}
_LEAST_MARGIN = 2
# A quantised twin rounds to the port's own integers, so a module by itself is as far off in both to within a tenth, and
# its margin can be less than the 2 that one bit fewer would cost. Along a chain the two drift apart.
_QUANTIZED_MARGIN = {"isolated": 1.5, "accumulated": _LEAST_MARGIN}
_SUSPICIOUS_MARGIN = 2.5
_SUSPICIOUS_FLOOR = 6e-4  # a driver that rounds towards zero stays below this
_WORST_MARGIN = 4
_WORST_OVER_L2 = 10  # the largest of millions of random errors is several times their RMS
_BF16_OVER_F16 = 8
_VIDEO_RMS_ERROR = 255 * 10 ** (-50 / 20)
_VIDEO_BYTES = 8


@dataclass(frozen=True)
class Tolerance:
    """The largest relative L2 error, and the largest error of one element as a share of |golden| + RMS(golden).

    For integers `worst` is a plain difference.
    """

    l2: float
    worst: float

    def at_least(self, other: "Tolerance") -> "Tolerance":
        return Tolerance(max(self.l2, other.l2), max(self.worst, other.worst))

    def at_most(self, other: "Tolerance") -> "Tolerance":
        return Tolerance(min(self.l2, other.l2), min(self.worst, other.worst))

    def times(self, factor: float) -> "Tolerance":
        return Tolerance(factor * self.l2, factor * self.worst)


EXACT = Tolerance(0.0, 0.0)


def from_l2(l2: float) -> Tolerance:
    return Tolerance(l2, _WORST_OVER_L2 * l2)


def nominal(precision: str, mode: str = "isolated") -> Tolerance:
    """The tolerance of a tensor whose noise was not measured."""
    return from_l2(_NOMINAL[mode][precision])


def earned(noise: tuple[float, float], precision: str, mode: str) -> Tolerance:
    """A margin over the measured noise. It exceeds the nominal tolerance only where the noise leaves no choice."""
    l2, worst = noise
    if precision == QUANTIZED:
        tolerance = _QUANTIZED_MARGIN[mode] * l2
    else:
        wished = max(_MARGIN[precision] * l2, _FLOOR[precision])
        tolerance = min(wished, max(_NOMINAL[mode][precision], _LEAST_MARGIN * l2))
    return Tolerance(tolerance, max(_WORST_OVER_L2 * tolerance, _WORST_MARGIN * worst))


def ceiling(precision: str, mode: str) -> Tolerance:
    """No noise excuses more than this, since a port that is plainly wrong would pass as well.

    Along a chain, and in fewer bits than f16's, a right port drifts further. Half the right values must still fail.
    """
    return from_l2(0.05) if mode == "isolated" and precision in ("f32", "f16") else Tolerance(0.4, math.inf)


def for_video(noise: tuple[float, float], precision: str, rms: float) -> Tolerance:
    """A PSNR of 50 dB, unless the noise is more than half of that; at f32, also every byte within 1."""
    l2, worst = noise
    tolerance = max(_VIDEO_RMS_ERROR / max(rms, 1), _LEAST_MARGIN * l2)
    return Tolerance(tolerance, 1 if precision == "f32" else max(_VIDEO_BYTES, _WORST_MARGIN * worst * (255 + rms)))


def for_bf16(f16: Tolerance) -> Tolerance:
    """bf16 has three bits fewer."""
    return f16.times(_BF16_OVER_F16)


def for_rounded_golden(f32: Tolerance, recorded_in: str) -> Tolerance:
    """For a golden computed in 16 bits, whose distance from float64 is its own rounding.

    It earned the least margin over that at f32. The port rounds as well, and may hold the weights unrounded.
    """
    floor = from_l2(_FLOOR["f16"])
    return f32.times(_MARGIN["f16"] / _LEAST_MARGIN).at_least(for_bf16(floor) if recorded_in == "bf16" else floor)


def suspicious_above(tolerance: Tolerance, noise: float) -> float:
    """The relative error that a right port seldom reaches at f16, though it is allowed to."""
    return max(_SUSPICIOUS_MARGIN * noise, tolerance.l2 / 2, _SUSPICIOUS_FLOOR)

"""How near the reference's tensors come to the largest f16."""

from collections.abc import Sequence
from dataclasses import dataclass

from port.verify.causes import F16_MAX
from port.verify.dump import Dump
from port.verify.patterns import matcher

_CLOSE = 4


@dataclass(frozen=True)
class Peak:
    tensor: str
    magnitude: float
    in_f16: bool  # False where the port keeps the tensor in f32 at any precision

    @property
    def headroom(self) -> float:
        return F16_MAX / max(self.magnitude, 1e-30)


@dataclass(frozen=True)
class Headroom:
    """Every tensor's largest magnitude over the whole run, largest first, whether or not the dump stores it."""

    peaks: list[Peak]
    kept_in_f32: tuple[str, ...] = ()  # modules that the compiler took out of f16 for their range

    @classmethod
    def of(cls, dump: Dump, held_in_f32: Sequence[str] = ()) -> "Headroom":
        is_f32 = matcher(held_in_f32)
        peaks = (Peak(name, peak, not is_f32(name)) for name, peak in dump.peaks.items())
        return cls(sorted(peaks, key=lambda peak: -peak.magnitude))

    @property
    def tightest(self) -> Peak | None:
        return next((peak for peak in self.peaks if peak.in_f16), None)

    @property
    def safe(self) -> bool:
        return self.tightest is None or self.tightest.headroom >= 1

    def describe(self) -> str:
        kept = f" Kept in f32, since f16 lacks the range: {', '.join(self.kept_in_f32)}."
        return self._describe_f16() + kept * bool(self.kept_in_f32)

    def _describe_f16(self) -> str:
        peak = self.tightest
        if peak is None:
            return "No tensor of this dump is held in f16."
        largest = f"{peak.tensor} reaches {peak.magnitude:.3g}"
        if not self.safe:
            return f"f16 is NOT safe: {largest}, beyond 65504. Use --precision f32."
        caution = " Other inputs may overflow." if peak.headroom < _CLOSE else ""
        return f"f16 is safe on these inputs: {largest}, and 65504 is {peak.headroom:,.1f} times that.{caution}"

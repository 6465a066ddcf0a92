"""The distance between a tensor and its golden, over every element."""

import math
from dataclasses import dataclass

import numpy as np

from port.checkpoint.threads import in_parallel
from port.verify.tolerances import Tolerance

_BLOCK = 1 << 18
_TINY = 1e-30


@dataclass(frozen=True)
class Distance:
    """`l2` and `worst` are those of `Tolerance`, and infinite if a value is NaN, or infinite on one side only."""

    l2: float
    worst: float
    index: tuple[int, ...]  # of the worst element
    got: float
    expected: float
    rms: float  # of the golden
    peak: float

    def within(self, tolerance: Tolerance) -> bool:
        return self.l2 <= tolerance.l2 and self.worst <= tolerance.worst


def is_integer(array: np.ndarray) -> bool:
    return array.dtype.kind in "biu"


def distance(got: np.ndarray, expected: np.ndarray) -> Distance:
    """For arrays of one shape and any types. Large ones are taken in blocks, on all cores."""
    if not expected.size:
        return Distance(0.0, 0.0, (), 0.0, 0.0, 0.0, 0.0)
    ours, golden = got.reshape(-1), expected.reshape(-1)
    blocks = [slice(start, start + _BLOCK) for start in range(0, golden.size, _BLOCK)]
    squares, peaks = zip(*in_parallel(lambda block: _size(golden[block]), blocks), strict=True)
    rms = math.sqrt(sum(squares) / golden.size)
    errors, worsts, places = zip(*in_parallel(lambda b: _error(ours[b], golden[b], rms), blocks), strict=True)
    block = int(np.argmax(worsts))
    place = blocks[block].start + places[block]
    return Distance(
        l2=math.sqrt(sum(errors) / golden.size) / max(rms, _TINY),
        worst=worsts[block],
        index=tuple(int(i) for i in np.unravel_index(place, expected.shape)),
        got=float(ours[place]),
        expected=float(golden[place]),
        rms=rms,
        peak=max(peaks),
    )


def error_map(got: np.ndarray, expected: np.ndarray, rms: float) -> np.ndarray:
    """Each element's error, on the scale of `Tolerance.worst`."""
    return _scaled(_difference(got, expected), expected, rms)


def _size(golden: np.ndarray) -> tuple[float, float]:
    """The sum of squares and the largest magnitude, leaving out the infinities of a mask."""
    size = np.abs(golden.astype(np.float64))
    size[~np.isfinite(size)] = 0
    return float(np.square(size).sum()), float(size.max())


def _error(got: np.ndarray, golden: np.ndarray, rms: float) -> tuple[float, float, int]:
    difference = _difference(got, golden)
    scaled = _scaled(difference, golden, rms)
    place = int(scaled.argmax())
    with np.errstate(over="ignore"):
        return float(np.square(difference).sum()), float(scaled[place]), place


def _difference(got: np.ndarray, golden: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        ours, theirs = got.astype(np.float64), golden.astype(np.float64)
        difference: np.ndarray = np.abs(ours - theirs)
    odd = np.isnan(difference)
    difference[odd] = np.where(ours[odd] == theirs[odd], 0, np.inf)
    return difference


def _scaled(difference: np.ndarray, golden: np.ndarray, rms: float) -> np.ndarray:
    if is_integer(golden):
        return difference
    size = np.abs(golden.astype(np.float64))
    size[~np.isfinite(size)] = 0
    scaled: np.ndarray = difference / (size + max(rms, _TINY))
    return scaled

"""Tells a camera's travel from the noise in its positions, which the model's scaling would turn into full speed.

Successive steps correlate at 0.65 or more in tracked paths, and at −0.5 in noise, where each step undoes the last.
"""

from typing import Literal

import numpy as np

from port.errors import InputError
from port.models.lingbot.inputs.clip import FRAMES_PER_LATENT

Motion = Literal["auto", "moving", "fixed"]
"""Whether a path's positions are followed, or the camera only turns."""

_NO_CORRELATION = -0.05
_NOISY = -0.25
_SPREAD_OF_NOISE = 3  # `_spread` is about 1 for noise, 5 for five poses along a line, and grows with their count
_FEWEST_POSES = 13  # below it, a few moves to and fro would pass for noise
_FLICKER = 3  # in units of the last place: what rounding alone makes of a position that does not change
_WAY_OUT = "--camera-motion (in Python, `motion` of port.CameraPath or port.read_camera)"


def only_jitters(positions: np.ndarray) -> bool:
    """Whether the positions `[P, 3]` scatter about one point."""
    positions = _without_repeats(positions)
    return _correlation(positions) < _NO_CORRELATION and _spread(positions) < _SPREAD_OF_NOISE


def refuse_drowned(positions: np.ndarray) -> None:
    """A path that goes somewhere, but by less than its noise from one latent frame to the next, could be either."""
    if max(_correlation(_without_repeats(each)) for each in (positions, positions[::FRAMES_PER_LATENT])) < _NOISY:
        raise InputError(
            "The camera's positions drift, but their steps are mostly noise, which would become full speed. "
            f"Smooth the path, or set {_WAY_OUT}: fixed if the camera only turns, moving to follow the noise too."
        )


def only_rounds(positions: np.ndarray, resolution: float, name: str) -> bool:
    """Whether positions that were stored with this relative precision differ by rounding alone."""
    last_place = resolution * np.abs(positions).max(axis=0)
    extent = np.ptp(positions, axis=0)
    if (extent <= _FLICKER * last_place).all():
        return bool(extent.any())
    if np.abs(np.diff(positions, axis=0)).max() <= last_place[extent > 0].max():
        raise InputError(
            f"{name} lies so far from its origin that its number type cannot hold its steps. Export it as float64 "
            f"or relative to its first pose, or set {_WAY_OUT} to moving or fixed."
        )
    return False


def _without_repeats(positions: np.ndarray) -> np.ndarray:
    """A video whose frames are doubled has steps of zero between all others, which would hide their correlation."""
    changed = positions[np.r_[True, np.diff(positions, axis=0).any(axis=1)]]
    return changed if len(changed) >= _FEWEST_POSES else positions


def _correlation(positions: np.ndarray) -> float:
    """Of each step with the next; 0 where there are too few to tell."""
    steps = np.diff(positions, axis=0)
    scale = np.linalg.norm(steps[1:]) * np.linalg.norm(steps[:-1])
    return float(np.sum(steps[1:] * steps[:-1]) / scale) if scale and len(steps) > 2 else 0.0


def _spread(positions: np.ndarray) -> float:
    """The variance of the positions, over what it would be if their steps were all noise."""
    return float(2 * positions.var(axis=0, ddof=1).sum() / np.square(np.diff(positions, axis=0)).mean(axis=0).sum())

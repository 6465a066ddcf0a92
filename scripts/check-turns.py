"""Checks that the built-in world's videos of `--actions j-28` and `--actions l-28` turn left and right.

Usage: check-turns.py LEFT.mp4 RIGHT.mp4
"""

import sys

import av
import numpy as np

# A turn of 8°, through a focal length of 74 pixels, moves the picture by 10 at its centre and 16 near its sides.
APART, LEAST, MOST, REACH = 4, 8, 18, 24


def shifts(path: str) -> list[int]:
    """The pixels by which the picture moves right, in each run of `APART` frames."""
    with av.open(path) as video:
        frames = np.array([frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)], float)
    if frames.shape != (29, 80, 128, 3):
        sys.exit(f"{path} has the shape {frames.shape}.")
    return [best_shift(*pair) for pair in zip(frames[:-1:APART], frames[APART::APART], strict=True)]


def best_shift(before: np.ndarray, after: np.ndarray) -> int:
    def error(shift: int) -> float:
        return float(np.square(np.roll(before, shift, axis=1) - after)[:, REACH:-REACH].mean())

    return min(range(-REACH, REACH + 1), key=error)


for path, sign in zip(sys.argv[1:], (1, -1), strict=True):
    print(f"{path} moves right by", found := shifts(path))
    if not all(LEAST <= sign * shift <= MOST for shift in found):
        sys.exit(f"Each should be from {sign * LEAST} to {sign * MOST}.")

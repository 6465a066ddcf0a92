"""Keys held on a keyboard, as camera poses in OpenCV's axes: x right, y down, z forward.

Action `n` takes the camera from video frame `n` to `n + 1`, so four of them make one latent frame.
"""

import functools
import itertools
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from port.errors import InputError
from port.models.lingbot.inputs.clip import FRAMES_PER_LATENT, MAX_FRAMES

Keys = frozenset[str]
Actions = str | Iterable[Iterable[str]]
"""Text such as "w-16,wl-8,none-4", or the keys held in each video frame."""

KEYS = "wasdijkl"
TURN_DEGREES = 2  # a video frame
MAX_PITCH = 60
MAX_ACTIONS = MAX_FRAMES - 1

_NONE: Keys = frozenset()
_SEPARATOR = re.compile(r",|(?<=\d)\s")
_ITEM = re.compile(r"([^-]+)-\s*([0-9]+)")
_EXAMPLE = '"w-16,wl-8,none-4"'


@dataclass(frozen=True, eq=False)
class ActionPath:
    """What stands in for a `CameraPath`. `intrinsics` are as there: in pixels of an 832×480 picture."""

    actions: Sequence[Keys]
    intrinsics: np.ndarray

    @functools.cached_property
    def poses(self) -> np.ndarray:
        return absolute_poses(self.actions)

    def lasting(self, frames: int) -> "ActionPath":
        """Cut, or padded with none, to a video of this many frames."""
        held = self.actions[: frames - 1]
        return ActionPath([*held, *[_NONE] * (frames - 1 - len(held))], self.intrinsics)


def parse_actions(text: str) -> list[Keys]:
    """The keys held in each video frame, from keys and counts of frames such as "w-16,wl-8,none-4"."""
    actions: list[Keys] = []
    for item in filter(None, map(str.strip, _SEPARATOR.split(text))):
        where = f"The action {_quoted(item)}"
        if not (match := _ITEM.fullmatch(item)):
            raise InputError(f"{where} is not keys, a dash and a count of frames. Write actions like {_EXAMPLE}.")
        keys, digits = _keys(match[1], where), match[2].lstrip("0")
        if not digits:
            raise InputError(f"{where} lasts no frames. Give a count of 1 or more.")
        if len(digits) > len(str(MAX_ACTIONS)) or len(actions) + int(digits) > MAX_ACTIONS:
            raise InputError(f"{where} takes the video past {MAX_FRAMES} frames. Give smaller counts.")
        actions += [keys] * int(digits)
    if not actions:
        raise InputError(f"There are no actions. Write them like {_EXAMPLE}.")
    return actions


def format_actions(actions: Sequence[Keys]) -> str:
    """The text that `parse_actions` reads as these."""
    runs = ((sorted(keys, key=KEYS.index), len(list(run))) for keys, run in itertools.groupby(actions))
    return ",".join(f"{''.join(keys) or 'none'}-{count}" for keys, count in runs)


def read_actions(actions: Actions) -> list[Keys]:
    """Text as for `parse_actions`, or each frame's keys as a string or a collection of letters."""
    if isinstance(actions, str):
        return parse_actions(actions)
    if not isinstance(actions, Iterable):
        raise InputError(f"The actions are {_quoted(actions)}. Give text like {_EXAMPLE}, or each frame's keys.")
    read: list[Keys] = []
    for frame, held in enumerate(actions):
        if frame == MAX_ACTIONS:
            raise InputError(f"The actions take the video past {MAX_FRAMES} frames. Give fewer.")
        try:
            letters = "".join(held)
        except TypeError as error:
            raise InputError(f'Action {frame} is {_quoted(held)}. Give the keys held, such as "wl".') from error
        read.append(_keys(letters, f"Action {frame}"))
    return read


def relative_moves(actions: Sequence[Keys], count: int, pitch: float = 0) -> tuple[np.ndarray, float]:
    """f32 `[count, 4, 4]`, each latent frame's pose as seen from the one before, and the pitch at the end.

    The camera starts at `pitch` degrees above the horizon. Actions are cut, or padded with none, to `4 * count`.
    """
    moves = np.empty((count, 4, 4), np.float32)
    for index, held in enumerate(_in_fours(actions, count)):
        poses, end_pitch = _stride(held, pitch)
        moves[index] = orientation(0, -pitch) @ poses[-1]
        pitch = end_pitch
    return moves, pitch


def pitch_after(moves: np.ndarray, pitch: float) -> float:
    """The pitch that any relative poses lead to. It is rounded, so that those of actions give just what the keys do."""
    forward = functools.reduce(np.matmul, moves[:, :3, :3], orientation(0, pitch)[:3, :3])[:, 2]
    return round(math.degrees(math.atan2(-forward[1], math.hypot(forward[0], forward[2]))), 3)


def action_poses(actions: Sequence[Keys], latent_frames: int) -> np.ndarray:
    """f32 `[latent_frames, 4, 4]`, as the model takes them: the identity, then `relative_moves` of a level camera."""
    return np.concatenate([np.eye(4, dtype=np.float32)[None], relative_moves(actions, latent_frames - 1)[0]])


def absolute_poses(actions: Sequence[Keys]) -> np.ndarray:
    """f64 `[len(actions) + 1, 4, 4]`: camera-to-world in every video frame, starting from the identity."""
    path, level, pitch = [np.eye(4)[None]], np.eye(4), 0.0
    for held in _in_fours(actions, math.ceil(len(actions) / FRAMES_PER_LATENT)):
        poses, pitch = _stride(held, pitch)
        path.append(level @ poses)
        level = path[-1][-1] @ orientation(0, -pitch)
    return np.concatenate(path)[: len(actions) + 1]


def _keys(letters: str, where: str) -> Keys:
    letters = "".join(letters.lower().split())
    if letters == "none":
        return _NONE
    if unknown := next((letter for letter in letters if letter not in KEYS), None):
        raise InputError(
            f"{where} has the key {unknown!r}. The keys are w, a, s, d to move, j, l to turn and i, k to look up and "
            "down; none stands still."
        )
    return frozenset(letters)


def _quoted(value: object) -> str:
    text = repr(value)
    return text if len(text) <= 40 else f"{text[:39]}…"


def _in_fours(actions: Sequence[Keys], count: int) -> Iterator[tuple[Keys, ...]]:
    for start in range(0, FRAMES_PER_LATENT * count, FRAMES_PER_LATENT):
        held = tuple(actions[start : start + FRAMES_PER_LATENT])
        yield held + (_NONE,) * (FRAMES_PER_LATENT - len(held))


@functools.lru_cache(maxsize=1024)
def _stride(held: tuple[Keys, ...], pitch: float) -> tuple[np.ndarray, float]:
    """One latent frame's four poses, as seen from a level camera where it starts, and the pitch at its end.

    All four steps take the latent frame's mean heading. Along the arc of a turn they would add up to less than 1.
    """
    yaws = TURN_DEGREES * np.cumsum([0, *(_axis(keys, "l", "j") for keys in held)])
    heading = orientation((yaws[:-1] + yaws[1:]).mean() / 2, 0)[:3, :3]
    poses, position = [], np.zeros(3)
    for keys, yaw in zip(held, yaws[1:], strict=True):
        lowest, highest = min(pitch, -MAX_PITCH), max(pitch, MAX_PITCH)  # poses may have taken it past the stops
        pitch = min(max(pitch + TURN_DEGREES * _axis(keys, "i", "k"), lowest), highest)
        step = np.array([_axis(keys, "d", "a"), 0, _axis(keys, "w", "s")])
        position += heading @ step / (FRAMES_PER_LATENT * max(1, math.hypot(*step)))
        poses.append(orientation(yaw, pitch))
        poses[-1][:3, 3] = position
    return np.stack(poses), pitch


def _axis(keys: Keys, positive: str, negative: str) -> int:
    return (positive in keys) - (negative in keys)


def orientation(yaw: float, pitch: float) -> np.ndarray:
    """A camera at the origin, turned right by `yaw` degrees and then up by `pitch`."""
    (cy, sy), (cp, sp) = ((math.cos(angle), math.sin(angle)) for angle in map(math.radians, (yaw, pitch)))
    return np.array([[cy, sy * sp, sy * cp, 0], [0, cp, -sp, 0], [-sy, cy * sp, cy * cp, 0], [0, 0, 0, 1]])

"""From keys and mouse movements, which come at any time, to the poses of one chunk at a time."""

import math
import time
from collections.abc import Callable, Iterable

import numpy as np

from port.config import FPS
from port.models.lingbot.inputs.actions import KEYS, MAX_PITCH, TURN_DEGREES, orientation, relative_moves
from port.models.lingbot.inputs.clip import FRAMES_PER_LATENT

TAP_SECONDS = 0.15
MAX_OWED_DEGREES = 90.0

_LATENT_SECONDS = FRAMES_PER_LATENT / FPS
_LATENT_DEGREES = FRAMES_PER_LATENT * TURN_DEGREES


class Steering:
    """What the player has asked for since the last chunk began.

    A key that is down when a chunk begins lasts all of it. One that went down and up in between lasts as long as it
    was held, in whole latent frames. The mouse turns no faster than a key does; later chunks make up the rest.
    """

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._down: dict[str, float | None] = {}  # since when; None once a chunk has had the key
        self._taps: dict[str, int] = {}  # in latent frames
        self._owed = np.zeros(2)  # degrees right and up
        self._pitch = 0.0

    def hold(self, keys: Iterable[str]) -> None:
        """These keys are down now, and no others."""
        held, now = set(keys) & set(KEYS), self._clock()
        for key in self._down.keys() - held:
            if (since := self._down.pop(key)) is not None:
                self._taps[key] = self._taps.get(key, 0) + max(1, round((now - since) / _LATENT_SECONDS))
        self._down |= dict.fromkeys(held - self._down.keys(), now)

    def look(self, right: float, up: float) -> None:
        """Turn by so many degrees."""
        if math.isfinite(right) and math.isfinite(up):
            self._owed = np.clip(self._owed + np.array([right, up]), -MAX_OWED_DEGREES, MAX_OWED_DEGREES)

    def release(self) -> None:
        """The player has gone: nothing that they asked for goes on."""
        self._down, self._taps, self._owed = {}, {}, np.zeros(2)

    def restart(self) -> None:
        """A new world begins, with a level camera. Keys that are down stay down."""
        self._taps, self._owed, self._pitch = {}, np.zeros(2), 0.0

    def take(self, count: int) -> np.ndarray:
        """f32 `[count, 4, 4]`: the next latent frames' poses, each as seen from the one before."""
        moves = np.empty((count, 4, 4), np.float32)
        if count:
            turn = np.clip(self._owed / count, -_LATENT_DEGREES, _LATENT_DEGREES)
            self._owed = self._owed - count * turn
            for index, keys in enumerate(self._take_keys(count)):
                moves[index] = self._move(keys, *turn)
            if abs(self._pitch) == MAX_PITCH:
                self._owed[1] = 0
        return moves

    def _take_keys(self, count: int) -> list[set[str]]:
        frames = [{key for key, length in self._taps.items() if index < length} for index in range(count)]
        for key, since in self._down.items():
            # A key that has only just gone down may be a tap. If it is not, the next chunk takes it up without a gap.
            undecided = since is not None and self._clock() - since < TAP_SECONDS
            for keys in frames[-1:] if undecided else frames:
                keys.add(key)
        self._down, self._taps = dict.fromkeys(self._down), {}
        return frames

    def _move(self, keys: set[str], right: float, up: float) -> np.ndarray:
        """The mouse turns half before the keys' step and half after it, so that the step takes the mean heading."""
        [level], _ = relative_moves([frozenset(keys - {"i", "k"})] * FRAMES_PER_LATENT, 1)
        before = self._pitch
        up += _LATENT_DEGREES * (("i" in keys) - ("k" in keys))
        self._pitch = min(max(before + up, -MAX_PITCH), MAX_PITCH)
        return np.asarray(
            orientation(0, -before) @ orientation(right / 2, 0) @ level @ orientation(right / 2, self._pitch)
        )

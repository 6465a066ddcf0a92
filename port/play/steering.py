"""From keys and mouse movements, which come at any time, to the poses of one chunk at a time."""

import math
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import numpy as np

from port.models.lingbot.config import FPS
from port.models.lingbot.inputs.actions import KEYS, MAX_PITCH, TURN_DEGREES, orientation, relative_moves
from port.models.lingbot.inputs.clip import FRAMES_PER_LATENT

TAP_SECONDS = 0.15
MAX_OWED_DEGREES = 90.0
MAX_TAPS = 1000  # over four minutes of video

_LATENT_SECONDS = FRAMES_PER_LATENT / FPS
_LATENT_DEGREES = FRAMES_PER_LATENT * TURN_DEGREES


@dataclass
class _Tap:
    """Keys that were down together and have all been released, each with the latent frames that it has left."""

    lengths: dict[str, int] = field(default_factory=dict)
    ended: float = math.inf


class Steering:
    """What the player has asked for and has yet to see.

    A key that is down when a chunk begins lasts all of it. One that went down and up in between is a tap, and lasts as
    long as it was held: at least one latent frame, at most a chunk. Taps take their turns, over as many chunks as they
    need. The mouse turns no faster than a key does; later chunks make up the rest.
    """

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._down: dict[str, float | None] = {}  # since when; None once a chunk has had the key
        self._taps: list[_Tap] = []
        self._owed = np.zeros(2)  # degrees right and up
        self._under_way: list[str] = []  # what has left the queue for the chunk being made
        self._pitch = 0.0

    @property
    def queued(self) -> list[str]:
        """In order: the keys of each press that is not yet in a finished chunk, and "mouse" for a turn."""
        taps = ["".join(tap.lengths) for tap in self._taps]
        new_keys = [key for key, since in self._down.items() if since is not None]
        turn = ["mouse"] if self._owed.any() and "mouse" not in self._under_way else []
        return self._under_way + taps + new_keys + turn

    def hold(self, keys: Iterable[str]) -> None:
        """These keys are down now, and no others."""
        held, now = set(keys) & set(KEYS), self._clock()
        for key in sorted(self._down.keys() - held):
            if (since := self._down.pop(key)) is not None:
                self._add_tap(key, since, now)
        self._down |= dict.fromkeys(sorted(held - self._down.keys()), now)

    def look(self, right: float, up: float) -> None:
        """Turn by so many degrees."""
        if math.isfinite(right) and math.isfinite(up):
            self._owed = np.clip(self._owed + np.array([right, up]), -MAX_OWED_DEGREES, MAX_OWED_DEGREES)

    def cancel(self) -> None:
        """Forget the taps and the turn that no chunk has taken."""
        self._taps, self._owed = [], np.zeros(2)

    def release(self) -> None:
        """The player has gone: nothing that they asked for goes on."""
        self.cancel()
        self._down = {}

    def restart(self) -> None:
        """A new world begins, with a level camera. Keys that are down stay down."""
        self.cancel()
        self._under_way, self._pitch = [], 0.0

    def take(self, count: int) -> np.ndarray:
        """f32 `[count, 4, 4]`: the next latent frames' poses, each as seen from the one before."""
        moves = np.empty((count, 4, 4), np.float32)
        if count:
            self._under_way = []
            frames = self._take_keys(count)
            turn = self._take_turn(count)
            for index, keys in enumerate(frames):
                moves[index] = self._move(keys, *turn)
            if abs(self._pitch) == MAX_PITCH:
                self._owed[1] = 0
        return moves

    def mark_shown(self) -> None:
        """The chunk that took the last poses has gone to the page."""
        self._under_way = []

    def _add_tap(self, key: str, since: float, now: float) -> None:
        if not self._taps or self._taps[-1].ended <= since:
            if len(self._taps) == MAX_TAPS:
                return
            self._taps.append(_Tap())
        tap = self._taps[-1]
        tap.lengths[key] = tap.lengths.get(key, 0) + max(1, round((now - since) / _LATENT_SECONDS))
        tap.ended = now

    def _take_keys(self, count: int) -> list[set[str]]:
        tapped = [self._take_tap(count) for _ in range(count)]
        for key, since in self._down.items():
            # A key waits for the taps that ended before it went down.
            frames = [keys for keys, ended in tapped if since is None or since < ended]
            if frames and since is not None:
                self._down[key] = None
                self._under_way.append(key)
                if self._clock() - since < TAP_SECONDS:
                    frames = frames[-1:]  # it may be a tap; if it is not, the next chunk takes it up without a gap
            for keys in frames:
                keys.add(key)
        return [keys for keys, _ in tapped]

    def _take_tap(self, longest: int) -> tuple[set[str], float]:
        """One latent frame of the oldest tap: its keys, and when it ended. With no tap, no keys and never."""
        if not self._taps:
            return set(), math.inf
        tap = self._taps[0]
        keys = "".join(tap.lengths)
        tap.lengths = {key: left for key, length in tap.lengths.items() if (left := min(length, longest) - 1)}
        if not tap.lengths:
            self._taps.pop(0)
            self._under_way.append(keys)
        return set(keys), tap.ended

    def _take_turn(self, count: int) -> np.ndarray:
        """Degrees right and up in each of `count` latent frames."""
        turn = np.clip(self._owed, -count * _LATENT_DEGREES, count * _LATENT_DEGREES)
        self._owed = self._owed - turn
        if turn.any():
            self._under_way.append("mouse")
        return np.asarray(turn / count)

    def _move(self, keys: set[str], right: float, up: float) -> np.ndarray:
        """The mouse turns half before the keys' step and half after it, so that the step takes the mean heading."""
        [level], _ = relative_moves([frozenset(keys - {"i", "k"})] * FRAMES_PER_LATENT, 1)
        before = self._pitch
        up += _LATENT_DEGREES * (("i" in keys) - ("k" in keys))
        self._pitch = min(max(before + up, -MAX_PITCH), MAX_PITCH)
        return np.asarray(
            orientation(0, -before) @ orientation(right / 2, 0) @ level @ orientation(right / 2, self._pitch)
        )

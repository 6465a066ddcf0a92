"""Finds the best quality and precision that play in real time, by running them."""

import json
import math
import statistics
from collections.abc import Callable, Sequence
from contextlib import suppress
from time import perf_counter
from typing import TYPE_CHECKING, NamedTuple

from pydantic import TypeAdapter, ValidationError

from port.errors import InputError
from port.io import write_text
from port.io.checksums import key_of
from port.models.lingbot.config import FPS, Quality, Settings
from port.models.lingbot.inputs.clip import FRAMES_PER_LATENT
from port.numerics import Precision
from port.resources import cache_dir

if TYPE_CHECKING:
    from port.models.lingbot.live import Live

REAL_TIME = 1.05 * FPS  # frames a second, with something to spare for sending them

_WARM_UP = 2  # chunks, which compile kernels and finish encoding the picture
_TIMED = 3


class Choice(NamedTuple):
    quality: Quality
    precision: Precision

    def __str__(self) -> str:
        return f"{self.quality} in {self.precision}"


class Measured(NamedTuple):
    choice: Choice
    rate: float  # frames a second; 0 if it cannot run


def best_choice(rungs: Sequence[Quality], precisions: Sequence[Precision], rate: Callable[[Choice], float]) -> Measured:
    """The best rung that holds real time, in the best precision that does; else the quickest. Lists are best first.

    It climbs from the cheapest rung, so a slow GPU never runs the dear ones, and a precision is tried only where it
    could win.
    """
    held: Measured | None = None
    too_slow, left = [], list(rungs)
    for precision in precisions:
        while left:
            choice = Choice(left[-1], precision)
            measured = Measured(choice, rate(choice))
            if measured.rate < REAL_TIME:
                too_slow.append(measured)
                break
            held = measured
            left.pop()
    return held or max(reversed(too_slow), key=lambda measured: measured.rate)


def steady_rate(live: "Live", settings: Settings) -> float:
    """Frames a second once the cache is full. Chunks only get slower until then, so two slow ones settle it."""
    frames, seconds = FRAMES_PER_LATENT * settings.chunk_size, []
    for _ in range(max(_WARM_UP, math.ceil(settings.window / settings.chunk_size)) + _TIMED):
        started = perf_counter()
        live.step()
        seconds.append(perf_counter() - started)
        if len(seconds) >= _WARM_UP + 2 and (rate := frames / min(seconds[-2:])) < REAL_TIME:
            return rate
    return frames / statistics.median(seconds[-_TIMED:])


class Remembered:
    """What was measured under these `conditions`, in the cache. A file that is lost or unwritable only costs time."""

    def __init__(self, conditions: object) -> None:
        self._file = cache_dir() / "play" / f"{key_of(conditions)[:16]}.json"

    def read(self) -> Measured | None:
        try:
            return TypeAdapter(Measured).validate_json(self._file.read_bytes())
        except (OSError, ValidationError):
            return None

    def write(self, measured: Measured) -> None:
        with suppress(OSError, InputError):
            write_text(self._file, json.dumps(measured))

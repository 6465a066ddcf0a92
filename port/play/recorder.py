"""Recordings of what is played: one .mp4 for each run of frames of one size."""

import itertools
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from port.io.video import Video, open_video


class _Size(NamedTuple):
    height: int
    width: int


@dataclass(frozen=True)
class Recording:
    path: Path
    frames: int


@dataclass(frozen=True)
class _Open:
    stack: ExitStack
    video: Video
    path: Path
    size: _Size


class Recorder:
    """`announce` is told the path and the frames of each finished recording.

    If a write fails, the file keeps the frames before it, and a note on the error names it.
    """

    def __init__(self, folder: Path, announce: Callable[[Path, int], None]) -> None:
        self.finished: list[Recording] = []
        self._folder, self._announce = folder, announce
        self._open: _Open | None = None

    @property
    def frames(self) -> int:
        """How many the unfinished recording has."""
        return current.video.frames if (current := self._open) else 0

    def saved(self) -> str:
        """What to tell a user whose process ends now."""
        return current.video.saved() if (current := self._open) else ""

    def write(self, frames: np.ndarray) -> None:
        """Append uint8 `[n, H, W, 3]`, to a new file if none is open or their size is another."""
        size = _Size(*frames.shape[1:3])
        if self._open and self._open.size != size:
            self.finish()
        self._open = current = self._open or self._begin(size)
        try:
            current.video.write(frames)
        except BaseException:
            self._open = None
            with current.stack:  # which is thus told of the error
                raise

    def finish(self) -> None:
        current, self._open = self._open, None
        if current:
            current.stack.close()
            self.finished.append(Recording(current.path, current.video.frames))
            self._announce(current.path, current.video.frames)

    def _begin(self, size: _Size) -> _Open:
        stack, path = ExitStack(), self._free_path()
        return _Open(stack, stack.enter_context(open_video(path, size)), path, size)

    def _free_path(self) -> Path:
        stem = time.strftime("worldport-%Y%m%d-%H%M%S")
        names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
        return next(self._folder / f"{name}.mp4" for name in names if not any(self._folder.glob(f"{name}.*")))

"""Recordings of what is played: one .mp4 for each run of frames of one size, and its latents beside it."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from port.io.video import Video, open_video, timestamped_name
from port.models.lingbot.config import FPS
from port.models.lingbot.latents import Latents, open_latents
from port.play.model import Made


def latents_of(video: Path) -> Path:
    return video.with_suffix(".latents.safetensors")


class _Size(NamedTuple):
    height: int
    width: int


@dataclass(frozen=True)
class _Open:
    video_file: ExitStack
    latents_file: ExitStack
    video: Video
    latents: Latents
    size: _Size


class Recorder:
    """`announce` is told the path and the frames of each finished recording.

    If a write fails, the file keeps the frames before it, and a note on the error names it.
    """

    def __init__(self, folder: Path, announce: Callable[[Path, int], None]) -> None:
        self.folder, self._announce = folder, announce
        self._open: _Open | None = None

    @property
    def frames(self) -> int:
        """How many the unfinished recording has."""
        return current.video.frames if (current := self._open) else 0

    def saved(self) -> str:
        """What to tell a user whose process ends now."""
        return current.video.saved() if (current := self._open) else ""

    def write(self, made: Made) -> None:
        """Append a chunk, to a new file if none is open or its size is another."""
        size = _Size(*made.frames.shape[1:3])
        if self._open and self._open.size != size:
            self.finish()
        self._open = current = self._open or self._begin(size, made)
        try:
            current.video.write(made.frames)
            if not made.earlier:
                current.latents.restart()
            current.latents.write(made.latents)
        except BaseException:
            self._open = None
            with current.latents_file, current.video_file:  # which are thus told of the error
                raise

    def finish(self) -> None:
        """The video is completed first, whatever becomes of the latents."""
        current, self._open = self._open, None
        if not current:
            return
        with current.latents_file:
            current.video_file.close()
            try:
                current.latents_file.close()
            finally:
                self._announce(current.video.path, current.video.frames)

    def _begin(self, size: _Size, first: Made) -> _Open:
        with ExitStack() as video_file:
            path, latents_file = self.folder / timestamped_name(), ExitStack()
            video = video_file.enter_context(open_video(path, size, FPS, first.recipe, unique=True))
            latents = latents_file.enter_context(open_latents(latents_of(video.path), first.recipe))
            latents.lead_in = np.concatenate(first.earlier, axis=1) if first.earlier else None
            return _Open(video_file.pop_all(), latents_file, video, latents, size)

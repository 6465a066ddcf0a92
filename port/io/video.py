"""A video file that grows chunk by chunk, and keeps its finished chunks when the run fails."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Protocol

import numpy as np

from port.errors import InputError
from port.files import check_writable, growing
from port.io.encoders import ENCODERS, Encoder
from port.io.interrupts import uninterrupted


class FrameSize(Protocol):
    """What a video needs to know of its clip."""

    @property
    def height(self) -> int: ...

    @property
    def width(self) -> int: ...


class Video:
    def __init__(self, encoder: Encoder, path: Path, frame_shape: tuple[int, int, int]) -> None:
        self._path = path
        self._encoder = encoder
        self._frame_shape = frame_shape
        self.frames = 0

    def write(self, frames: np.ndarray) -> None:
        """Append uint8 `[n, H, W, 3]`."""
        if frames.dtype != np.uint8 or frames.shape[1:] != self._frame_shape:
            raise ValueError(f"expected uint8 frames of shape {self._frame_shape}, got {frames.dtype} {frames.shape}")
        with uninterrupted():
            self._encoder.append(frames)
            self.frames += len(frames)

    def saved(self) -> str:
        """What to tell a user whose run stops now."""
        return f"The {self.frames} finished frames are a playable video: {self._path}" if self.frames else ""

    def close(self) -> None:
        self._encoder.close()


def check_video_path(path: Path) -> None:
    """Refuse at once what `open_video` would refuse later."""
    if path.suffix.lower() not in ENCODERS:
        raise InputError(f"Cannot tell the format of {path}. End its name with one of {', '.join(ENCODERS)}.")
    check_writable(path)


@contextmanager
def open_video(path: str | Path, clip: FrameSize) -> Iterator[Video]:
    """Write `path`, which is replaced only if the block succeeds.

    Until then the video is `NAME.partial.EXT`, and playable after each write, so that it outlives even a driver that
    aborts the process. If the block fails, a note on the exception names it.
    """
    path = Path(path)
    check_video_path(path)
    with ExitStack() as stack:
        partial = stack.enter_context(growing(path))
        video = None
        try:
            encoder = ENCODERS[path.suffix.lower()](partial, clip.height, clip.width)
            yield (video := Video(encoder, partial, (clip.height, clip.width, 3)))
        except BaseException as error:
            with suppress(KeyboardInterrupt), uninterrupted():  # a second Ctrl-C must not hide the note
                _keep(video, partial, error)
            raise
        with uninterrupted():
            video.close()
            stack.close()  # the rename, which a late Ctrl-C must not prevent


def _keep(video: Video | None, partial: Path, error: BaseException) -> None:
    if video:
        with suppress(OSError):  # the file plays as it is, and the first error is the one to tell
            video.close()
    if video and video.frames:
        error.add_note(video.saved())
    else:
        partial.unlink()

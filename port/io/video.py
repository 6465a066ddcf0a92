"""A video file that grows chunk by chunk, and keeps its finished chunks when the run fails."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Protocol

import numpy as np

from port.errors import InputError
from port.io import growing, replacing, write_text
from port.io.encoders import ENCODERS, Encoder
from port.io.interrupts import uninterrupted
from port.io.recipes import Recipe, check_recipe_file, recipe_file, recipe_text


class FrameSize(Protocol):
    """What a video needs to know of its clip."""

    @property
    def height(self) -> int: ...

    @property
    def width(self) -> int: ...


class Video:
    def __init__(self, encoder: Encoder, partial: Path | None, path: Path, frame_shape: tuple[int, int, int]) -> None:
        self.path = path  # which it gets once it is complete
        self._partial = partial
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
        kept = self.frames and self._partial
        return f"The {self.frames} finished frames are a playable video: {self._partial}" if kept else ""

    def close(self) -> None:
        self._encoder.close()


def timestamped_name() -> Path:
    """For a video that the user did not name. Open it with `unique`, since two runs may start in one second."""
    return Path(time.strftime("worldport-%Y%m%d-%H%M%S.mp4"))


def check_video_format(path: Path) -> None:
    if path.suffix.lower() not in ENCODERS:
        raise InputError(f"Cannot tell the format of {path}. End its name with one of {', '.join(ENCODERS)}.")


@contextmanager
def open_video(
    path: str | Path,
    clip: FrameSize,
    fps: int,
    recipe: Recipe | None = None,
    *,
    unique: bool = False,
    keep_partial: bool = True,
) -> Iterator[Video]:
    """Write `path`, which is replaced only if the block succeeds. With `unique`, a name that is taken is numbered.

    Until then the video is `NAME.partial.EXT`, and playable after each write, so that it outlives even a driver that
    aborts the process. If the block fails, a note on the exception names it. Without `keep_partial` it is hidden
    meanwhile, and a failure leaves nothing.
    """
    path, comment = Path(path), "" if recipe is None else recipe_text(recipe)
    check_video_format(path)
    if comment:
        check_recipe_file(path)
    with ExitStack() as stack:
        if keep_partial:
            file, path = stack.enter_context(growing(path, unique))
        else:
            file = stack.enter_context(replacing(path))
        video = None
        try:
            encoder = ENCODERS[path.suffix.lower()](file, clip.height, clip.width, fps, comment)
            yield (video := Video(encoder, file if keep_partial else None, path, (clip.height, clip.width, 3)))
        except BaseException as error:
            with suppress(KeyboardInterrupt), uninterrupted():  # a second Ctrl-C must not hide the note
                _keep(video, file, error)
            raise
        with uninterrupted(), _recipe_beside(path, comment):
            try:
                video.close()
                stack.close()  # the rename, which a late Ctrl-C must not prevent
            except OSError as error:
                error.add_note(video.saved())
                raise


@contextmanager
def _recipe_beside(path: Path, comment: str) -> Iterator[None]:
    """The old one goes before the block replaces the video, so that no video ever lies beside another's recipe."""
    file = recipe_file(path) if comment else None
    if file:
        file.unlink(missing_ok=True)
    yield
    if file:
        write_text(file, f"{comment}\n")


def _keep(video: Video | None, file: Path, error: BaseException) -> None:
    if video:
        with suppress(OSError):  # the file plays as it is, and the first error is the one to tell
            video.close()
    if video and video.saved():
        error.add_note(video.saved())
    else:
        file.unlink()

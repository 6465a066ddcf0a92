"""A rollout's files: its video, and its latents if they are wanted."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from port.io.video import Video, open_video
from port.models.lingbot.chunk import Chunk
from port.models.lingbot.config import FPS
from port.models.lingbot.inputs.clip import Clip
from port.models.lingbot.latents import open_latents


@contextmanager
def open_outputs(
    clip: Clip,
    recipe: dict[str, Any],
    path: Path,
    latents: Path | None = None,
    *,
    unique: bool = False,
    keep_partial: bool = True,
) -> Iterator[tuple[Video, Callable[[Chunk], None]]]:
    """Yields the video, and a function that appends a chunk to both files. The options are those of `open_video`."""

    def write(chunk: Chunk) -> None:
        video.write(chunk.frames)
        if stored:
            stored.write(chunk.latents)

    with ExitStack() as stack:  # the video is completed first, whatever becomes of the latents
        stored = stack.enter_context(open_latents(latents, recipe)) if latents else None
        with open_video(path, clip, FPS, recipe, unique=unique, keep_partial=keep_partial) as video:
            yield video, write
        try:
            stack.close()
        except (OSError, KeyboardInterrupt) as error:
            error.add_note(f"The video is complete: {video.path}")
            raise

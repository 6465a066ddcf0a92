"""Starts worlds. A reset resumes the saved start of the last one, so the encoders need not run again."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from port.errors import InputError
from port.play.model import Begin

if TYPE_CHECKING:
    from port.models.lingbot.live import Live


@contextmanager
def remembering(begin: Begin, resume: Callable[[Path], "Live"]) -> Iterator[Begin]:
    """`begin`, but quick when given the same picture again. A file that cannot be written or read only costs time."""
    saved: np.ndarray | None = None

    def start(picture: np.ndarray, prompt: str) -> "Live":
        nonlocal saved
        if picture is saved:
            with suppress(InputError, OSError):
                live = resume(path)
                live.prompt = prompt
                return live
        saved = None
        live = begin(picture, prompt)
        with suppress(InputError, OSError):
            live.save(path)
            saved = picture
        return live

    with tempfile.TemporaryDirectory(prefix="worldport-", ignore_cleanup_errors=True) as folder:
        path = Path(folder) / "start.world"
        yield start

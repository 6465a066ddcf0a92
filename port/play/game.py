"""What there is to play, and the pictures that a world starts from."""

import hashlib
import io
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np
from PIL import Image

from port.io.image import read_image
from port.models.lingbot.config import Settings
from port.models.lingbot.inputs.clip import plan_chunk
from port.models.lingbot.inputs.trained import Trained
from port.play.model import Begin
from port.play.quality import Ladder

Source = Literal["given", "example", "upload"]


class Example(NamedTuple):
    picture: np.ndarray
    prompt: str


@dataclass(frozen=True, eq=False)
class Picture:
    """`poster` is shown until there are frames. `file` is an upload as it came, which the page keeps for a restart."""

    source: Source
    pixels: np.ndarray
    poster: np.ndarray
    checksum: str
    file: bytes


@dataclass(frozen=True, eq=False)
class Game:
    """`picture` and `prompt` are those given at the start. Without a picture, the page asks for one."""

    name: str
    begin: Begin
    settings: Settings
    picture: np.ndarray | None
    prompt: str
    example: Example | None = None
    trained: Trained = field(default_factory=Trained)
    ladder: Ladder | None = None  # which `begin` follows, if the player may choose the quality

    def prepare(self, source: Source, pixels: np.ndarray, file: bytes = b"") -> Picture:
        """Raises `InputError` if no world can start from these pixels."""
        pixels = self.trained.fit(pixels)
        height, width = frame_size(pixels, self.settings)
        poster = np.asarray(Image.fromarray(pixels).resize((width, height), reducing_gap=2))
        return Picture(source, pixels, poster, hashlib.sha256(file or poster.tobytes()).hexdigest(), file)

    def read_upload(self, file: bytes) -> Picture:
        return self.prepare("upload", read_image(_Upload(file)), file)


def frame_size(picture: np.ndarray, settings: Settings) -> tuple[int, int]:
    """The height and width of a world that starts from `picture`, if one can."""
    clip = plan_chunk(picture, settings)
    return clip.height, clip.width


class _Upload(io.BytesIO):
    def __str__(self) -> str:
        return "That file"  # in the image reader's messages

"""What a rollout or a live world hands over at a time."""

import base64
import io
from dataclasses import dataclass

import numpy as np
import numpy.typing as npt
from PIL import Image

from port.models.lingbot.config import FPS


@dataclass(frozen=True, eq=False, repr=False)
class Chunk:
    """`frames` is RGB `[n, H, W, 3]`: four for each latent frame, less three in the first chunk.

    `poses` is camera-to-world `[n, 4, 4]`, one for each of the frames, in OpenCV's axes. The picture's camera is the
    identity, and four frames at full speed cover a distance of 1. They are the poses that the model was asked for.
    """

    index: int
    frames: npt.NDArray[np.uint8]
    latents: npt.NDArray[np.float32]  # [16, chunk_size, H / 8, W / 8]
    poses: npt.NDArray[np.float64]

    def __repr__(self) -> str:
        count, height, width, _ = self.frames.shape
        return f"Chunk {self.index}: {count} frames of {width}x{height}"

    def _repr_html_(self) -> str:
        """For notebooks. An animated picture plays in all of them, also where the browser has no H.264."""
        first, *rest = map(Image.fromarray, self.frames)
        first.save(file := io.BytesIO(), "webp", save_all=True, append_images=rest, duration=1000 // FPS, quality=90)
        return f'<img alt="{self!r}" src="data:image/webp;base64,{base64.b64encode(file.getvalue()).decode()}">'

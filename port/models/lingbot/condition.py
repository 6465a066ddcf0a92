"""The picture, as the DiT sees it in every chunk."""

from typing import Self

import numpy as np

from port.config import LATENT_CHANNELS
from port.gpu import Tensor
from port.gpu.tensor import NUMPY
from port.models.wan_vae.layers import Stream
from port.models.wan_vae.vae import Encoder
from port.nn.placement import Kind, Placement
from port.ops.elementwise import permute

_MASK_CHANNELS = 4
_DISTINCT_FRAMES = 30  # the encoder looks back 112 frames, so from latent frame 29 on it sees only grey


def condition_shape(latent_frames: int, height: int, width: int) -> tuple[int, ...]:
    return min(latent_frames, _DISTINCT_FRAMES), _MASK_CHANNELS + LATENT_CHANNELS, height // 8, width // 8


class Condition:
    """The encoded clip of the picture followed by grey, behind a mask that marks the first frame."""

    def __init__(
        self, encoder: Encoder, picture: Tensor, latent_frames: int, placement: Placement | None = None
    ) -> None:
        # picture: [H, W, 8], from ops.image.resize
        device, start = picture.device, np.zeros(condition_shape(latent_frames, *picture.shape[:2]), np.float32)
        start[0, :_MASK_CHANNELS] = 1
        self.frames = device.upload(start)
        grey = device.upload(np.zeros(picture.shape, NUMPY[picture.dtype]))
        stream = Stream(placement=placement or Placement(), kind=Kind.ENCODER_FRAMES)
        for index in range(4 * len(self.frames) - 3):
            latent = encoder(grey if index else picture, stream)
            if latent is not None:
                device.copy(latent, self.frames[index // 4][_MASK_CHANNELS:])

    @classmethod
    def of(cls, frames: Tensor) -> Self:
        """From the `frames` of one that was encoded before."""
        condition = cls.__new__(cls)
        condition.frames = frames
        return condition

    def chunk(self, first_frame: int, frames: int) -> Tensor:
        """f32 [20, frames, h, w]."""
        device = self.frames.device
        gathered = device.empty((frames, *self.frames.shape[1:]), "f32")
        for index in range(frames):
            device.copy(self.frames[min(first_frame + index, len(self.frames) - 1)], gathered[index])
        return permute(gathered, (1, 0, 2, 3))

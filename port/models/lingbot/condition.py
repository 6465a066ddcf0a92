"""The picture, as the DiT sees it in every chunk."""

from functools import partial
from itertools import islice
from typing import Self

import numpy as np

from port.gpu import MovingRows, Tensor
from port.gpu.tensor import NUMPY
from port.models.wan_vae.config import LATENT_CHANNELS, VaeConfig
from port.models.wan_vae.vae import Encoder
from port.nn.placement import Placement
from port.ops.elementwise import permute

_MASK_CHANNELS = 4
_DISTINCT_FRAMES = 30  # the encoder looks back 112 frames, so from latent frame 29 on it sees only grey
_PIXELS_A_CHANNEL = 1024  # by dry runs: in smaller frames, the encoder's weights outweigh the steps' idle buffers


def finishes_late(height: int, width: int, vae: VaeConfig) -> bool:
    """Whether the encoder has room to run between two chunks. Where it has not, all its work is little."""
    return height * width >= _PIXELS_A_CHANNEL * vae.dim


def condition_shape(latent_frames: int, height: int, width: int) -> tuple[int, ...]:
    return min(latent_frames, _DISTINCT_FRAMES), _MASK_CHANNELS + LATENT_CHANNELS, height // 8, width // 8


def _row_of(distinct: int, later: int, first_frame: int) -> int:
    return min(first_frame + later, distinct - 1)


class Condition:
    """The encoded clip of the picture followed by grey, behind a mask that marks the first frame.

    With `first`, only so many latent frames are encoded at once. The encoder's fine levels do not run again: the
    frames that they carry (0.9 GiB at 832×464) would find no room beside a running world, while the few that they
    give can wait on the host.
    """

    def __init__(
        self,
        encoder: Encoder,
        picture: Tensor,
        latent_frames: int,
        placement: Placement | None = None,
        first: int | None = None,
    ) -> None:
        # picture: [H, W, 8], from ops.image.resize
        device, start = picture.device, np.zeros(condition_shape(latent_frames, *picture.shape[:2]), np.float32)
        start[0, :_MASK_CHANNELS] = 1
        self.frames, placement = device.upload(start), placement or Placement()
        grey = device.upload(np.zeros(picture.shape, NUMPY[picture.dtype]))
        self._fine = list(map(device.offload, islice(encoder.fine([picture, grey], placement), 2 * len(start) - 1)))
        self.encode(encoder, placement, first)
        if first is None or first >= len(start):
            self.finish()

    @classmethod
    def of(cls, frames: Tensor) -> Self:
        """From the `frames` of one that was finished before."""
        condition = cls.__new__(cls)
        condition.frames, condition._fine = frames, []
        return condition

    @property
    def finished(self) -> bool:
        return not self._fine

    def encode(self, encoder: Encoder, placement: Placement, count: int | None = None) -> None:
        """Fill the first `count` frames, or all."""
        device = self.frames.device
        latents = encoder.coarse(map(device.clone, self._fine), placement)
        for index, latent in zip(range(len(self.frames))[:count], latents, strict=False):
            device.copy(latent, self.frames[index][_MASK_CHANNELS:])

    def finish(self) -> None:
        """Say that the GPU has encoded all the frames."""
        self._fine = []

    @property
    def picture(self) -> Tensor:
        """The picture's own latent, [16, 1, h, w]."""
        return self.frames[0][_MASK_CHANNELS:].reshape(LATENT_CHANNELS, 1, *self.frames.shape[2:])

    def chunk(self, first_frame: int, frames: int) -> Tensor:
        """f32 [20, frames, h, w]."""
        device = self.frames.device
        gathered = device.empty((frames, *self.frames.shape[1:]), "f32")
        distinct = len(self.frames)
        for index in range(frames):
            row = MovingRows(partial(_row_of, distinct, index), first_frame, 1, range(distinct))
            device.copy(self.frames[row], gathered[index])
        return permute(gathered, (1, 0, 2, 3))

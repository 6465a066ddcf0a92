"""What the networks are given, worked out from a picture, a camera path and settings."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from port.models.lingbot.config import Settings
from port.models.lingbot.reference import camera


@dataclass(frozen=True)
class Sizes:
    height: int
    width: int
    poses: int
    latent_frames: int

    @classmethod
    def plan(cls, image_height: int, image_width: int, poses: int, settings: Settings) -> "Sizes":
        ratio = image_height / image_width
        height = 16 * math.floor(math.sqrt(settings.max_area * ratio) / 16)
        width = 16 * math.floor(math.sqrt(settings.max_area / ratio) / 16)
        steps = (min(settings.frames, poses) - 1) // 4
        return cls(height, width, 4 * steps + 1, (steps + 1) // settings.chunk_size * settings.chunk_size)


@dataclass(frozen=True)
class Inputs:
    """Everything that one clip starts from, in f32 on the CPU."""

    settings: Settings
    sizes: Sizes
    token_ids: Tensor  # [S]
    image: Tensor  # [3, H, W], around [-1, 1]
    poses: Tensor  # [F, 4, 4], each relative to the one before
    intrinsics: Tensor  # [4], in pixels of the video

    @classmethod
    def prepare(
        cls,
        image: np.ndarray,
        token_ids: np.ndarray,
        poses: np.ndarray,
        intrinsics: np.ndarray,
        settings: Settings,
        moves: np.ndarray | None = None,
    ) -> "Inputs":
        """image: uint8 [H₀, W₀, 3]; poses: camera-to-world [P, 4, 4]; intrinsics: [4], of an 832×480 picture.

        `moves` [F, 4, 4] are the relative poses of actions, taken as they are; `poses` then give only the length.
        """
        sizes = Sizes.plan(image.shape[0], image.shape[1], len(poses), settings)
        pixels = (torch.tensor(image).permute(2, 0, 1) / 255 - 0.5) / 0.5
        return cls(
            settings,
            sizes,
            torch.tensor(token_ids),
            functional.interpolate(pixels[None], (sizes.height, sizes.width), mode="bicubic")[0].contiguous(),
            camera.relative(camera.resample(torch.tensor(poses[: sizes.poses]), sizes.latent_frames))
            if moves is None
            else torch.tensor(moves),
            camera.scale_intrinsics(torch.tensor(intrinsics), sizes.height, sizes.width),
        )

    def condition_clip(self, like: Tensor) -> Iterator[Tensor]:
        """The picture, then grey frames four at a time."""
        yield self.image[:, None].to(like)
        for _ in range(1, self.sizes.latent_frames):
            yield like.new_zeros(3, 4, self.sizes.height, self.sizes.width)

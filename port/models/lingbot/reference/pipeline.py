"""The whole model, from inputs to video, with no shortcut taken."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from port.models.lingbot.checkpoint import Checkpoint
from port.models.lingbot.config import Settings
from port.models.lingbot.reference.cache import BlockCache
from port.models.lingbot.reference.camera import Plucker
from port.models.lingbot.reference.dit import DiT
from port.models.lingbot.reference.inputs import Inputs
from port.models.lingbot.reference.sampler import Sampler, schedule
from port.models.t5.reference import TextEncoder
from port.models.wan_vae.reference import Stream, Vae
from port.reference.weights import load

ChunkNoise = Callable[[int], np.ndarray]
"""A chunk's index to its noise [steps, 16, C, h, w]: the initial draw, then one for each later step."""


class Chunk(NamedTuple):
    latents: Tensor  # [16, C, h, w]
    pixels: Tensor  # [3, n, H, W], unclamped


class Reference:
    """A checkpoint's three networks, each loaded on first use; `del reference.text` frees one.

    `products`, if given, is the type of the text encoder and of the DiT's products: upstream's is bf16.
    """

    def __init__(
        self,
        checkpoint: Checkpoint,
        device: torch.device | str = "cpu",
        dtype: torch.dtype = torch.float32,
        products: torch.dtype | None = None,
    ) -> None:
        self.checkpoint = checkpoint
        self.like = torch.empty(0, device=device, dtype=dtype)
        self.products = products or dtype
        self.plucker = Plucker()
        self.sampler = Sampler()

    @cached_property
    def text(self) -> TextEncoder:
        config = self.checkpoint.config.text
        return load(lambda: TextEncoder(config), self.checkpoint.text, self.like.device, self.products)

    @cached_property
    def dit(self) -> DiT:
        config = self.checkpoint.config.dit
        dit = load(lambda: DiT(config), self.checkpoint.dit, self.like.device, self.like.dtype)
        return dit.cast_products(self.products)

    @cached_property
    def vae(self) -> Vae:
        return load(lambda: Vae(self.checkpoint.config.vae), self.checkpoint.vae, self.like.device, self.like.dtype)

    def rollout(self, inputs: Inputs, noise: ChunkNoise) -> Iterator[Chunk]:
        text, condition = self.encode_text(inputs), self.encode_image(inputs)
        stream: Stream = {}
        for latents in self.denoise(inputs, text, condition, noise):
            yield Chunk(latents, torch.cat(list(self.vae.decode(latents, stream)), dim=1))

    def encode_text(self, inputs: Inputs) -> Tensor:
        text: Tensor = self.text(inputs.token_ids.to(self.like.device))
        return text

    def encode_image(self, inputs: Inputs) -> Tensor:
        """The condition [20, F, h, w]: a mask of the frame that is given, then the encoded clip."""
        latents = torch.cat(list(self.vae.encode(inputs.condition_clip(self.like), {})), dim=1)
        mask = torch.zeros_like(latents[:4])
        mask[:, 0] = 1
        return torch.cat([mask, latents])

    def denoise(self, inputs: Inputs, text: Tensor, condition: Tensor, noise: ChunkNoise) -> Iterator[Tensor]:
        """Each chunk's latents in turn, once its clean pass has run."""
        sizes, size = inputs.sizes, inputs.settings.chunk_size
        cache = self.dit.new_cache(sizes.latent_frames, (sizes.height // 16) * (sizes.width // 16), inputs.settings)
        for index, first in enumerate(range(0, sizes.latent_frames, size)):
            draws = torch.tensor(noise(index)).to(self.like)
            yield self._denoise_chunk(inputs, first, text, condition[:, first : first + size], draws, cache)

    def _denoise_chunk(
        self, inputs: Inputs, first: int, text: Tensor, condition: Tensor, noise: Tensor, cache: list[BlockCache]
    ) -> Tensor:
        poses = inputs.poses[first : first + inputs.settings.chunk_size].to(self.like)
        rays = self.plucker(poses, inputs.intrinsics.to(self.like), inputs.sizes.height, inputs.sizes.width)
        steps = schedule(inputs.settings)
        x, *renoise = noise.unbind()
        for step, following, fresh in zip(steps, [*steps[1:], None], [*renoise, None], strict=True):
            flow = self.dit(torch.cat([x, condition]), step.t, rays, text, cache, first, False)
            x = self.sampler(x, flow, fresh, step, following)
        clean_pass(self.dit, torch.cat([x, condition]), rays, text, cache, first, inputs.settings)
        return x


def clean_pass(
    dit: DiT, chunk: Tensor, rays: Tensor, text: Tensor, cache: list[BlockCache], first: int, settings: Settings
) -> None:
    """Leaves a finished chunk in the cache. Frames that it skips keep what the last step wrote for them."""
    frames = chunk.shape[1]
    skipped = frames - 1 if settings.cleans_newest(dit.config) else 0
    dit(chunk[:, skipped:], 0, rays[skipped * len(rays) // frames :], text, cache, first + skipped, True)


def to_bytes(pixels: Tensor) -> Tensor:
    """Pixels [3, n, H, W] to video frames [n, H, W, 3], truncated as upstream does."""
    return ((pixels.clamp(-1, 1) + 1) / 2 * 255).to(torch.uint8).permute(1, 2, 3, 0).contiguous()

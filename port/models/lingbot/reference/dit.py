"""The diffusion transformer: a noisy chunk, a timestep, rays and text in; a flow out."""

from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from port.models.lingbot.config import HEAD_DIM, TEXT_ROWS, DiTConfig, Settings
from port.models.lingbot.reference.block import Block, Modulate, Place
from port.models.lingbot.reference.cache import BlockCache, KVCache, TextCache
from port.models.wan_vae.config import LATENT_CHANNELS
from port.reference.layers import EPS, Linear

_INPUT_CHANNELS = 36
_RAY_FEATURES = 1536
_TIME_FEATURES = 256
_ALWAYS_WIDE = ("time_embedding", "time_projection", "head")


class Head(nn.Module):
    def __init__(self, dim: int) -> None:
        super().__init__()
        self.modulation = nn.Parameter(torch.zeros(1, 2, dim))
        self.norm = nn.LayerNorm(dim, EPS, elementwise_affine=False)
        self.modulate = Modulate()
        self.head = Linear(dim, 4 * LATENT_CHANNELS)

    def forward(self, x: Tensor, e: Tensor) -> Tensor:
        shift, scale = self.modulation[0] + e
        out: Tensor = self.head(self.modulate(self.norm(x), scale, shift))
        return out


class DiT(nn.Module):
    def __init__(self, config: DiTConfig) -> None:
        super().__init__()
        self.config = config
        dim = config.dim
        self.patch_embedding = nn.Conv3d(_INPUT_CHANNELS, dim, kernel_size=(1, 2, 2), stride=(1, 2, 2))
        self.patch_embedding_wancamctrl = Linear(_RAY_FEATURES, dim)
        self.c2ws_hidden_states_layer1, self.c2ws_hidden_states_layer2 = Linear(dim, dim), Linear(dim, dim)
        self.time_embedding = nn.Sequential(Linear(_TIME_FEATURES, dim), nn.SiLU(), Linear(dim, dim))
        self.time_projection = nn.Sequential(nn.SiLU(), Linear(dim, 6 * dim))
        self.text_embedding = nn.Sequential(Linear(config.text_dim, dim), nn.GELU(approximate="tanh"), Linear(dim, dim))
        self.blocks = nn.ModuleList(Block(config, index) for index in range(config.layers))
        self.head = Head(dim)

    def cast_products(self, dtype: torch.dtype) -> Self:
        """Runs the products in `dtype`, as upstream does in bf16. The stream, norms, time and head keep their type."""
        for name, module in self.named_modules():
            if isinstance(module, Linear | nn.Conv3d) and not name.startswith(_ALWAYS_WIDE):
                module.to(dtype)
        return self

    def new_cache(self, latent_frames: int, tokens_per_frame: int, settings: Settings) -> list[BlockCache]:
        """An empty cache for each block, allocated once for a whole clip."""
        slots = latent_frames if settings.window == -1 else min(settings.window, latent_frames)
        shape = (slots, tokens_per_frame, self.config.heads, HEAD_DIM)
        zeros = self.patch_embedding.weight.new_zeros
        return [
            BlockCache(
                block.ssm.initial_state(tokens_per_frame)
                if isinstance(block, Block) and hasattr(block, "ssm")
                else KVCache(zeros(shape), zeros(shape), settings.sink),
                TextCache(),
            )
            for block in self.blocks
        ]

    def forward(
        self, chunk: Tensor, t: int, rays: Tensor, text: Tensor, cache: list[BlockCache], first_frame: int, clean: bool
    ) -> Tensor:
        """The flow [16, C, h, w] of `chunk` [36, C, h, w]: the noisy latents, then the condition.

        `rays` is [L, 1536] and `text` the encoder's [S, text width]. Only a `clean` pass commits an SSM's state.
        """
        stream = self.head.modulation
        patches = self.patch_embedding(chunk.to(self.patch_embedding.weight.dtype))
        grid = frames, rows, columns = patches.shape[1:]
        x = patches.flatten(1).T.contiguous().to(stream.dtype)

        p = self.patch_embedding_wancamctrl(rays)
        camera = p + self.c2ws_hidden_states_layer2(functional.silu(self.c2ws_hidden_states_layer1(p)))
        e = self.time_embedding(time_features(t, stream.device).to(stream.dtype))
        e0 = self.time_projection(e).unflatten(0, (6, -1))
        text = self.text_embedding(functional.pad(text, (0, 0, 0, TEXT_ROWS - len(text))))

        place = Place.at(first_frame, tuple(grid), clean, like=stream)
        for block, block_cache in zip(self.blocks, cache, strict=True):
            x = block(x, e0, camera, text, place, block_cache)

        out: Tensor = self.head(x, e).view(frames, rows, columns, 2, 2, LATENT_CHANNELS)
        return out.permute(5, 0, 1, 3, 2, 4).reshape(LATENT_CHANNELS, frames, 2 * rows, 2 * columns)


def time_features(t: int, device: torch.device) -> Tensor:
    """Cosines, then sines, of the timestep at 128 frequencies, in float64."""
    half = _TIME_FEATURES // 2
    angles = t * 10000.0 ** (-torch.arange(half, dtype=torch.float64, device=device) / half)
    return torch.cat([angles.cos(), angles.sin()])

"""One block of the diffusion transformer, for a chunk of L tokens of width D."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from port.models.lingbot.config import HEAD_DIM, DiTConfig
from port.models.lingbot.reference.cache import BlockCache, KVCache, TextCache
from port.models.mamba.reference import Mamba2Mixer
from port.reference.layers import EPS, Attend, Linear, RMSNorm

_PAIRS_BY_AXIS = (22, 21, 21)


@dataclass(frozen=True)
class Place:
    """Where a chunk lies in the clip, and whether this call is its clean pass."""

    first_frame: int
    grid: tuple[int, int, int]  # frames, rows and columns of tokens
    clean: bool
    cos: Tensor  # [L, 1, 64], of the angles by which RoPE turns each token's pairs
    sin: Tensor

    @classmethod
    def at(cls, first_frame: int, grid: tuple[int, int, int], clean: bool, like: Tensor) -> "Place":
        frames, rows, columns = (torch.arange(size, dtype=torch.float64, device=like.device) for size in grid)
        positions = torch.cartesian_prod(frames + first_frame, rows, columns).unbind(1)
        angles = [
            position[:, None] * 10000.0 ** (-torch.arange(pairs, dtype=torch.float64, device=like.device) / pairs)
            for position, pairs in zip(positions, _PAIRS_BY_AXIS, strict=True)
        ]
        theta = torch.cat(angles, dim=1)[:, None]
        return cls(first_frame, grid, clean, theta.cos().to(like.dtype), theta.sin().to(like.dtype))


class Rope(nn.Module):
    def forward(self, x: Tensor, place: Place) -> Tensor:
        """Turns each pair of neighbouring channels. [L, D] to [L, heads, 128]."""
        even, odd = torch.unflatten(x, 1, (-1, HEAD_DIM // 2, 2)).unbind(-1)
        return torch.stack([even * place.cos - odd * place.sin, even * place.sin + odd * place.cos], -1).flatten(2)


class Modulate(nn.Module):
    def forward(self, x: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
        return x * (1 + scale.to(x.dtype)) + shift


class _Attention(nn.Module):
    def __init__(self, dim: int) -> None:
        super().__init__()
        self.q, self.k, self.v, self.o = (Linear(dim, dim) for _ in range(4))
        self.norm_q, self.norm_k = RMSNorm(dim), RMSNorm(dim)
        self.attend = Attend()


class SelfAttention(_Attention):
    def __init__(self, dim: int) -> None:
        super().__init__(dim)
        self.rope_q, self.rope_k = Rope(), Rope()

    def forward(self, x: Tensor, place: Place, past: KVCache) -> Tensor:
        q = self.rope_q(self.norm_q(self.q(x)), place)
        k = self.rope_k(self.norm_k(self.k(x)), place)
        keys, values = past.update(place.first_frame, k, _heads(self.v(x)))
        out: Tensor = self.o(self.attend(q, keys, values))
        return out


class CrossAttention(_Attention):
    def forward(self, x: Tensor, text: Tensor, cache: TextCache) -> Tensor:
        q = _heads(self.norm_q(self.q(x)))
        if cache.kv is None:
            cache.kv = _heads(self.norm_k(self.k(text))), _heads(self.v(text))
        out: Tensor = self.o(self.attend(q, *cache.kv))
        return out


class Block(nn.Module):
    def __init__(self, config: DiTConfig, index: int) -> None:
        super().__init__()
        dim = config.dim
        self.modulation = nn.Parameter(torch.zeros(1, 6, dim))
        self.norm1 = nn.LayerNorm(dim, EPS, elementwise_affine=False)
        self.modulate1 = Modulate()
        if config.ssm is not None and index in config.ssm_blocks:
            self.ssm = Mamba2Mixer(dim, config.ssm)
        else:
            self.self_attn = SelfAttention(dim)
        self.cam_injector_layer1, self.cam_injector_layer2 = Linear(dim, dim), Linear(dim, dim)
        self.cam_scale_layer, self.cam_shift_layer = Linear(dim, dim), Linear(dim, dim)
        self.cam_modulate = Modulate()
        self.norm3 = nn.LayerNorm(dim, EPS)
        self.cross_attn = CrossAttention(dim)
        self.norm2 = nn.LayerNorm(dim, EPS, elementwise_affine=False)
        self.modulate2 = Modulate()
        self.ffn = nn.Sequential(Linear(dim, config.ffn_dim), nn.GELU(approximate="tanh"), Linear(config.ffn_dim, dim))

    def forward(self, x: Tensor, time: Tensor, camera: Tensor, text: Tensor, place: Place, cache: BlockCache) -> Tensor:
        # x, camera: [L, D]   time: [6, D]   text: [512, D]
        shift1, scale1, gate1, shift2, scale2, gate2 = self.modulation[0] + time
        x = x + gate1 * self._mix(self.modulate1(self.norm1(x), scale1, shift1), place, cache)

        c = camera + self.cam_injector_layer2(functional.silu(self.cam_injector_layer1(camera)))
        x = self.cam_modulate(x, self.cam_scale_layer(c), self.cam_shift_layer(c))

        x = x + self.cross_attn(self.norm3(x), text, cache.text)
        out: Tensor = x + gate2 * self.ffn(self.modulate2(self.norm2(x), scale2, shift2))
        return out

    def _mix(self, a: Tensor, place: Place, cache: BlockCache) -> Tensor:
        """Self-attention over the cache or, in a hybrid block, a scan along time at each token position."""
        if isinstance(cache.past, KVCache):
            attended: Tensor = self.self_attn(a, place, cache.past)
            return attended
        mixed, state = self.ssm(torch.unflatten(a, 0, (place.grid[0], -1)).transpose(0, 1), cache.past)
        if place.clean:
            cache.past = state
        return torch.flatten(mixed.transpose(0, 1), 0, 1)


def _heads(x: Tensor) -> Tensor:
    return torch.unflatten(x, 1, (-1, HEAD_DIM))

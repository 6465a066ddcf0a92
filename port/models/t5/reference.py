"""The umT5 encoder, which is also T5's when the blocks share one position table."""

import torch
from torch import Tensor, nn

from port.models.t5.config import TextConfig
from port.reference.layers import Attend, Linear, RMSNorm

_BUCKET_STARTS = (1, 2, 3, 4, 5, 6, 7, 8, 12, 16, 23, 32, 46, 64, 91)


class PositionBias(nn.Module):
    def __init__(self, heads: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(32, heads)

    def forward(self, length: int) -> Tensor:
        """The bias [heads, length, length] that query i gives key j."""
        position = torch.arange(length, device=self.embedding.weight.device)
        distance = position[None, :] - position[:, None]
        bucket = 16 * (distance > 0) + sum(distance.abs() >= start for start in _BUCKET_STARTS)
        bias: Tensor = self.embedding(bucket)
        return bias.permute(2, 0, 1).contiguous()


class Attention(nn.Module):
    def __init__(self, config: TextConfig) -> None:
        super().__init__()
        self.heads = config.heads
        inner = config.heads * config.head_dim
        self.q = Linear(config.dim, inner, bias=False)
        self.k = Linear(config.dim, inner, bias=False)
        self.v = Linear(config.dim, inner, bias=False)
        self.attend = Attend(scale=1.0)
        self.o = Linear(inner, config.dim, bias=False)

    def forward(self, x: Tensor, bias: Tensor) -> Tensor:
        q, k, v = (layer(x).unflatten(1, (self.heads, -1)) for layer in (self.q, self.k, self.v))
        out: Tensor = self.o(self.attend(q, k, v, bias))
        return out


class FeedForward(nn.Module):
    def __init__(self, config: TextConfig) -> None:
        super().__init__()
        self.gate = nn.Sequential(Linear(config.dim, config.ffn_dim, bias=False), nn.GELU(approximate="tanh"))
        self.fc1 = Linear(config.dim, config.ffn_dim, bias=False)
        self.fc2 = Linear(config.ffn_dim, config.dim, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        out: Tensor = self.fc2(self.fc1(x) * self.gate(x))
        return out


class Block(nn.Module):
    def __init__(self, config: TextConfig, has_positions: bool) -> None:
        super().__init__()
        self.pos_embedding = PositionBias(config.heads) if has_positions else None
        self.norm1 = RMSNorm(config.dim)
        self.attn = Attention(config)
        self.norm2 = RMSNorm(config.dim)
        self.ffn = FeedForward(config)

    def forward(self, x: Tensor, bias: Tensor | None) -> tuple[Tensor, Tensor | None]:
        """Returns the stream and the position bias used, which a block without a table takes from the one before."""
        if self.pos_embedding is not None:
            bias = self.pos_embedding(len(x))
        x = x + self.attn(self.norm1(x), bias)
        return x + self.ffn(self.norm2(x)), bias


class TextEncoder(nn.Module):
    def __init__(self, config: TextConfig) -> None:
        super().__init__()
        self.token_embedding = nn.Embedding(config.vocab, config.dim)
        self.blocks = nn.ModuleList(
            Block(config, has_positions=index == 0 or not config.shared_positions) for index in range(config.layers)
        )
        self.norm = RMSNorm(config.dim)

    def forward(self, ids: Tensor) -> Tensor:
        """Token ids [S], without padding, to [S, dim]."""
        x, bias = self.token_embedding(ids), None
        for block in self.blocks:
            x, bias = block(x, bias)
        out: Tensor = self.norm(x)
        return out

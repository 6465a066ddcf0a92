"""The DiT's two attention layers. Each returns residual + gate ⊙ o(attention), fused into the last product."""

from dataclasses import dataclass

import numpy as np

from port.config import HEAD_DIM, TEXT_ROWS
from port.gpu import Array, Tensor
from port.models.lingbot.networks.cache import Balances, ByteCache, KVCache
from port.nn.layers import Linear, RmsNorm
from port.nn.loader import Loader
from port.ops.attention import attention
from port.ops.quantize import random_signs
from port.ops.rope import Positions, split_qkv


def _heads(x: Tensor) -> Tensor:
    return x.reshape(len(x), -1, HEAD_DIM)


def _key_balance(q_gain: Array, k_gain: Array) -> Array:
    """[heads, 128]: keys times this and queries over it have the same gain in each of RoPE's pairs."""
    q, k = (np.hypot(*gain.astype(np.float32).reshape(-1, 2).T).clip(1e-6) for gain in (q_gain, k_gain))
    balance: Array = np.repeat(np.sqrt(q / k), 2) * random_signs(q_gain.size)
    return balance.reshape(-1, HEAD_DIM)


class SelfAttention:
    def __init__(self, w: Loader) -> None:
        self.device, self.dtype = w.device, w.dtype
        self.qkv = Linear(w, "q", "k", "v", int8=w.int8)
        self.norm_q, self.norm_k = w.vector("norm_q.weight"), w.vector("norm_k.weight")
        self.o = Linear(w, "o", int8=w.int8)
        self.balances = None
        if self.o.balance is not None:
            keys = w.device.upload(_key_balance(w.array("norm_q.weight"), w.array("norm_k.weight")))
            self.balances = Balances(keys, self.o.balance.reshape(-1, HEAD_DIM))

    def new_memory(self, frame_tokens: int, slots: int, sink: int) -> KVCache:
        if self.balances:
            return ByteCache(self.balances, frame_tokens, slots, sink, self.dtype)
        return KVCache(self.device, self.norm_k.size // HEAD_DIM, frame_tokens, slots, sink, self.dtype)

    def __call__(
        self,
        x: Tensor,
        positions: Positions,
        past: KVCache,
        *,
        gate: Tensor | None = None,
        residual: Tensor | None = None,
    ) -> Tensor:
        # x: [L, D]. Also writes this chunk's keys and values over those of an earlier call on it.
        q = self.rotate(self.qkv(x), positions, past)
        attended = past.attend(q, positions.first_frame + positions.grid[0])
        return self.o(attended.reshape(*x.shape), gate=gate, residual=residual, dtype="f32")

    def rotate(self, qkv: Tensor, positions: Positions, past: KVCache) -> Tensor:
        """Norm and RoPE of the fused product [L, 3D]: returns the queries, and leaves keys and values in the cache."""
        q = _heads(qkv.device.empty((len(qkv), self.norm_q.size), qkv.dtype))
        for tokens, rows in past.runs(positions.first_frame, positions.grid[0]):
            with past.writing(rows) as (k, v):
                split_qkv(qkv[tokens], self.norm_q, self.norm_k, positions, tokens.start, q[tokens], k, v)
        return q

    def remember(self, x: Tensor, positions: Positions, past: KVCache) -> None:
        """Only write the cache."""
        kv = self.qkv(x, outputs=slice(self.norm_q.size, None))
        for tokens, rows in past.runs(positions.first_frame, positions.grid[0]):
            with past.writing(rows) as (k, v):
                split_qkv(kv[tokens], None, self.norm_k, positions, tokens.start, None, k, v)


@dataclass(frozen=True)
class TextKV:
    """One block's view of the prompt, [rows, heads, 128] each."""

    k: Tensor
    v: Tensor


class CrossAttention:
    def __init__(self, w: Loader) -> None:
        self.q, self.k, self.v, self.o = (Linear(w, name, int8=w.int8) for name in "qkvo")
        self.norm_q, self.norm_k = RmsNorm(w.at("norm_q")), RmsNorm(w.at("norm_k"))

    def read(self, text: Tensor) -> TextKV:
        """Keys and values of the embedded text [rows, D]. Its last row stands for all the rest of the 512."""
        return TextKV(_heads(self.norm_k(self.k(text))), _heads(self.v(text)))

    def __call__(self, x: Tensor, text: TextKV, *, residual: Tensor | None = None) -> Tensor:
        q = _heads(self.norm_q(self.q(x)))
        attended = attention(q, text.k, text.v, last_key_count=TEXT_ROWS + 1 - len(text.k))
        return self.o(attended.reshape(*x.shape), residual=residual, dtype="f32")

"""The DiT's two attention layers. Each returns residual + gate ⊙ o(attention), fused into the last product."""

from dataclasses import dataclass

from port.gpu import Tensor
from port.gpu.recording import varying
from port.models.lingbot.config import HEAD_DIM, TEXT_ROWS
from port.models.lingbot.networks.cache import KVCache
from port.nn.layers import Linear, RmsNorm
from port.nn.loader import Loader
from port.ops.attention import attention
from port.ops.quantize import Operand
from port.ops.rope import Positions, split_qkv


def _heads(x: Tensor) -> Tensor:
    return x.reshape(len(x), -1, HEAD_DIM)


class SelfAttention:
    def __init__(self, w: Loader) -> None:
        self.device, self.numerics = w.device, w.numerics
        self.qkv = Linear(w, "q", "k", "v", quantizable=True)
        self.norm_q, self.norm_k = w.vector("norm_q.weight"), w.vector("norm_k.weight")
        self.o = Linear(w, "o", quantizable=True)

    def new_memory(self, frame_tokens: int, slots: int, sink: int) -> KVCache:
        return KVCache(self.device, self.norm_k.size // HEAD_DIM, frame_tokens, slots, sink, self.numerics.cache)

    def __call__(
        self,
        x: Operand,
        positions: Positions,
        past: KVCache,
        *,
        gate: Tensor | None = None,
        residual: Tensor | None = None,
    ) -> Tensor:
        # x: [L, D]. Also writes this chunk's keys and values over those of an earlier call on it.
        attended = self.attend(self.qkv(x), positions, past)
        return self.o(attended, gate=gate, residual=residual, dtype=self.numerics.activations)

    def remember(self, x: Operand, positions: Positions, past: KVCache) -> None:
        """Only write the cache."""
        self.keep(self.qkv(x, outputs=slice(self.norm_q.size, None)), positions, past)

    def attend(self, qkv: Tensor, positions: Positions, past: KVCache) -> Operand:
        """From the fused product [L, 3D] to the input of `o`."""
        q = self.rotate(qkv, positions, past)
        return varying(past.attend, past.end_frame_of(positions.grid[0]), positions.first_frame, q).reshape(len(q), -1)

    def rotate(self, qkv: Tensor, positions: Positions, past: KVCache) -> Tensor:
        """Norm and RoPE of the fused product: returns the queries, and leaves keys and values in the cache."""
        q = _heads(qkv.device.empty((len(qkv), self.norm_q.size), qkv.dtype))
        for tokens, rows in past.runs(positions.first_frame, positions.grid[0]):
            k, v = past.read(rows)
            split_qkv(qkv[tokens], self.norm_q, self.norm_k, positions, tokens.start, q[tokens], k, v)
        return q

    def keep(self, kv: Tensor, positions: Positions, past: KVCache) -> None:
        """`rotate` without the queries."""
        for tokens, rows in past.runs(positions.first_frame, positions.grid[0]):
            split_qkv(kv[tokens], None, self.norm_k, positions, tokens.start, None, *past.read(rows))


@dataclass(frozen=True)
class TextKV:
    """One block's view of the prompt, [rows, heads, 128] each."""

    k: Tensor
    v: Tensor


class CrossAttention:
    def __init__(self, w: Loader) -> None:
        self.q, self.k, self.v, self.o = (Linear(w, name, quantizable=True) for name in "qkvo")
        self.numerics = w.numerics
        self.norm_q, self.norm_k = RmsNorm(w.at("norm_q")), RmsNorm(w.at("norm_k"))

    def read(self, text: Tensor) -> TextKV:
        """Keys and values of the embedded text [rows, D]. Its last row stands for all the rest of the 512."""
        return TextKV(_heads(self.norm_k(self.k(text))), _heads(self.v(text)))

    def __call__(self, x: Operand, text: TextKV, *, residual: Tensor | None = None) -> Tensor:
        q = _heads(self.norm_q(self.q(x)))
        attended = attention(
            q, text.k, text.v, last_key_count=TEXT_ROWS + 1 - len(text.k), sums=self.numerics.short_sums
        )
        return self.o(attended.reshape(len(q), -1), residual=residual, dtype=self.numerics.activations)

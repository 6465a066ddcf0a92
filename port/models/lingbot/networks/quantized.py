"""Self-attention in 8 bits: queries, keys and values are quantised by the kernel that makes them, and stay so."""

from typing import NamedTuple

import numpy as np

from port.gpu import Array, Rows, Tensor
from port.gpu.recording import varying
from port.models.lingbot.config import HEAD_DIM
from port.models.lingbot.networks.attention import SelfAttention
from port.models.lingbot.networks.cache import KVCache
from port.nn.loader import Loader
from port.numerics import Float
from port.ops.attention import attend_and_round
from port.ops.quantize import Operand, Quantized, column_means, quantize, random_signs, restore
from port.ops.rope import Positions, quantize_part, slow_pairs, split_qkv


class Balances(NamedTuple):
    """What keys and values are multiplied by before they are quantised: f32 [heads, 128] each."""

    keys: Tensor
    values: Tensor


def key_balance(q_gain: Array, k_gain: Array) -> Array:
    """[heads, 128]: keys times this and queries over it have the same gain in each of RoPE's pairs."""
    q, k = (np.hypot(*gain.astype(np.float32).reshape(-1, 2).T).clip(1e-6) for gain in (q_gain, k_gain))
    balance: Array = np.repeat(np.sqrt(q / k), 2) * random_signs(q_gain.size)
    return balance.reshape(-1, HEAD_DIM)


class ByteCache(KVCache):
    """In 8 bits, with a scale for each head of each token. `dtype` is the type in which rows come and go.

    Keys are kept less `k_mean`. The softmax ignores what all keys share, and in trained models that is most of them.
    """

    def __init__(self, balances: Balances, frame_tokens: int, slots: int, sink: int, dtype: Float) -> None:
        device, heads = balances.keys.device, len(balances.keys)
        super().__init__(device, heads, frame_tokens, slots, sink, "i8")
        self.balances, self.dtype = balances, dtype
        self.k_scales, self.v_scales = (device.empty(self.k.shape[:2], "f32") for _ in range(2))
        self.k_mean = device.upload(np.zeros((1, heads, HEAD_DIM), np.float32))

    def tensors(self) -> dict[str, Tensor]:
        return super().tensors() | {"k_scales": self.k_scales, "v_scales": self.v_scales, "k_mean": self.k_mean}

    def center(self, keys: Tensor) -> None:
        """Takes the mean from these keys. Those that the cache holds must then be written again."""
        column_means(keys, keys.device.upload(np.tile(slow_pairs(), len(self.balances.keys))), self.k_mean)

    def kept(self, rows: Rows) -> tuple[Quantized, Quantized]:
        return Quantized(self.k, self.k_scales)[rows], Quantized(self.v, self.v_scales)[rows]

    def write(self, rows: Rows, k: Tensor, v: Tensor) -> None:
        keys, values = self.kept(rows)
        quantize(k, self.balances.keys, mean=self.k_mean, out=keys)
        quantize(v, self.balances.values, out=values)

    def read(self, rows: Rows) -> tuple[Tensor, Tensor]:
        (k, v), (key_factors, value_factors) = self.kept(rows), self.balances
        return restore(k, key_factors, self.dtype, mean=self.k_mean), restore(v, value_factors, self.dtype)

    def attend_rounded(self, q: Tensor, q_scales: Tensor, scales: Tensor, end_frame: int) -> Tensor:
        """The bytes of the result's rows, as the next product takes them. Fills `scales` with theirs."""
        out = Quantized(Quantized.empty(q.device, (len(q), q[0].size)).values, scales)
        attend_and_round(Quantized(q, q_scales), *self.kept(self.visible(end_frame)), self.dtype, out)
        return out.values


class QuantizedSelfAttention(SelfAttention):
    def __init__(self, w: Loader) -> None:
        super().__init__(w)
        assert self.o.balance is not None
        keys = w.device.upload(key_balance(w.array("norm_q.weight"), w.array("norm_k.weight")))
        self.balances = Balances(keys, self.o.balance.reshape(-1, HEAD_DIM))

    def new_memory(self, frame_tokens: int, slots: int, sink: int) -> KVCache:
        return ByteCache(self.balances, frame_tokens, slots, sink, self.numerics.operands)

    def attend(self, qkv: Tensor, positions: Positions, past: KVCache) -> Operand:
        assert isinstance(past, ByteCache)
        q, scales = self._queries(qkv, positions), self.device.empty((len(qkv),), "f32")
        self.keep(qkv, positions, past)
        end_frame = past.end_frame_of(positions.grid[0])
        rounded = varying(past.attend_rounded, end_frame, positions.first_frame, q.values, q.scales, scales)
        return Quantized(rounded, scales)

    def rotate(self, qkv: Tensor, positions: Positions, past: KVCache) -> Tensor:
        self.keep(qkv, positions, past)
        return restore(self._queries(qkv, positions), self.balances.keys, qkv.dtype, inverse=True)

    def keep(self, x: Tensor, positions: Positions, past: KVCache) -> None:
        assert isinstance(past, ByteCache)
        if positions.first_frame == 0:  # every pass on the first chunk writes all that the cache has
            past.center(self._float_keys(x, positions))
        for tokens, rows in past.runs(positions.first_frame, positions.grid[0]):
            keys, values = past.kept(rows)
            turned = self.norm_k, positions, tokens.start
            quantize_part(x[tokens], -2, self.balances.keys, keys, turned, mean=past.k_mean)
            quantize_part(x[tokens], -1, self.balances.values, values)

    def _queries(self, qkv: Tensor, positions: Positions) -> Quantized:
        q = Quantized.empty(self.device, (len(qkv), *self.balances.keys.shape))
        quantize_part(qkv, 0, self.balances.keys, q, (self.norm_q, positions, 0), inverse=True)
        return q

    def _float_keys(self, x: Tensor, positions: Positions) -> Tensor:
        q, k, v = (self.device.empty((len(x), self.norm_k.size), x.dtype) for _ in range(3))
        with_q = x.size == 3 * k.size
        split_qkv(x, self.norm_q if with_q else None, self.norm_k, positions, 0, q if with_q else None, k, v)
        return k

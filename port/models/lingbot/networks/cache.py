"""The keys and values that one block's attention may see."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

from port.config import HEAD_DIM
from port.gpu import Device, DType, Tensor
from port.ops.attention import attention
from port.ops.quantize import Quantized, quantize, restore, rotate, widen


class KVCache:
    """`slots` frames, allocated once. The first `sink` stay for good, and the rest form a ring.

    Attention does not care about the order of keys, so a new frame overwrites the oldest and nothing is moved.
    """

    def __init__(self, device: Device, heads: int, frame_tokens: int, slots: int, sink: int, dtype: DType) -> None:
        self.frame_tokens, self.slots, self.sink = frame_tokens, slots, min(sink, slots)
        self.k = device.empty((slots * frame_tokens, heads, HEAD_DIM), dtype)
        self.v = device.empty(self.k.shape, dtype)

    def tensors(self) -> dict[str, Tensor]:
        """All that the cache holds, by attribute."""
        return {"k": self.k, "v": self.v}

    def slot(self, frame: int) -> int:
        return frame if frame < self.slots else self.sink + (frame - self.sink) % (self.slots - self.sink)

    def runs(self, first_frame: int, frames: int) -> Iterator[tuple[slice, slice]]:
        """Where these frames are kept: (their tokens, the cache's rows) for each run of consecutive slots."""
        done = 0
        while done < frames:
            slot = self.slot(first_frame + done)
            count = min(frames - done, self.slots - slot)
            yield self._tokens(done, count), self._tokens(slot, count)
            done += count

    def visible(self, end_frame: int) -> slice:
        """The rows seen by a chunk that ends before `end_frame`, once it has written its own."""
        return self._tokens(0, min(end_frame, self.slots))

    @contextlib.contextmanager
    def writing(self, rows: slice) -> Iterator[tuple[Tensor, Tensor]]:
        """Tensors to fill with these rows' keys and values."""
        yield self.k[rows], self.v[rows]

    def read(self, rows: slice) -> tuple[Tensor, Tensor]:
        return self.k[rows], self.v[rows]

    def attend(self, q: Tensor, end_frame: int) -> Tensor:
        return attention(q, *self.read(self.visible(end_frame)))

    def _tokens(self, first: int, frames: int) -> slice:
        return slice(first * self.frame_tokens, (first + frames) * self.frame_tokens)


class Balances(NamedTuple):
    """What keys and values are multiplied by before they are quantised: f32 [heads, 128] each."""

    keys: Tensor
    values: Tensor


class ByteCache(KVCache):
    """In 8 bits, with a scale for each head of each token. `dtype` is the type in which rows come and go."""

    def __init__(self, balances: Balances, frame_tokens: int, slots: int, sink: int, dtype: DType) -> None:
        device = balances.keys.device
        super().__init__(device, len(balances.keys), frame_tokens, slots, sink, "i8")
        self.balances, self.dtype = balances, dtype
        self.k_scales, self.v_scales = (device.empty(self.k.shape[:2], "f32") for _ in range(2))

    def tensors(self) -> dict[str, Tensor]:
        return super().tensors() | {"k_scales": self.k_scales, "v_scales": self.v_scales}

    @contextlib.contextmanager
    def writing(self, rows: slice) -> Iterator[tuple[Tensor, Tensor]]:
        k, v = (self.k.device.empty(self.k[rows].shape, self.dtype) for _ in range(2))
        yield k, v
        for written, balance, kept in zip((k, v), self.balances, self._kept(rows), strict=True):
            quantize(written, balance, out=kept)

    def read(self, rows: slice) -> tuple[Tensor, Tensor]:
        k, v = self._kept(rows)
        return restore(k, self.balances.keys, self.dtype), restore(v, self.balances.values, self.dtype)

    def attend(self, q: Tensor, end_frame: int) -> Tensor:
        """In floats: the lanes bound attention, not the matrix units, so 8-bit products would only slow it."""
        rows = self.visible(end_frame)
        # Always of the full size: the pool would keep a buffer of each size that the cache had on its way there.
        k, v = (widen(kept, q.device.empty(self.k.shape, self.dtype)[rows]) for kept in self._kept(rows))
        rotated = attention(rotate(q, self.balances.keys, inverse=True), k, v)
        return restore(rotated, self.balances.values, self.dtype)

    def _kept(self, rows: slice) -> tuple[Quantized, Quantized]:
        return Quantized(self.k, self.k_scales)[rows], Quantized(self.v, self.v_scales)[rows]

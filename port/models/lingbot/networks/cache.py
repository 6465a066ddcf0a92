"""The keys and values that one block's attention may see."""

import math
from collections.abc import Callable, Iterator
from functools import partial

from port.gpu import Device, DType, MovingRows, Rows, Tensor
from port.models.lingbot.config import HEAD_DIM
from port.ops.attention import attention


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

    def runs(self, first_frame: int, frames: int) -> Iterator[tuple[slice, MovingRows]]:
        """Where these frames are kept: (their tokens, the cache's rows) for each run of consecutive slots.

        Runs are so short that none ever wraps round the ring, so every chunk has the same ones and can be replayed.
        """
        run = math.gcd(first_frame, frames, self.sink, self.slots)
        starts = range(0, self.slots * self.frame_tokens, run * self.frame_tokens)
        for done in range(0, frames, run):
            yield self._tokens(done, run), MovingRows(partial(self._first_row, done), first_frame, starts.step, starts)

    def visible(self, end_frame: int) -> slice:
        """The rows seen by a chunk that ends before `end_frame`, once it has written its own."""
        return self._tokens(0, min(end_frame, self.slots))

    def end_frame_of(self, frames: int) -> Callable[[int], int]:
        """From a chunk's first frame to an `end_frame` that stops changing once the cache is full."""
        return lambda first_frame: min(first_frame + frames, self.slots)

    def write(self, rows: Rows, k: Tensor, v: Tensor) -> None:
        k.device.copy(k, self.k[rows])
        v.device.copy(v, self.v[rows])

    def read(self, rows: Rows) -> tuple[Tensor, Tensor]:
        return self.k[rows], self.v[rows]

    def attend(self, q: Tensor, end_frame: int) -> Tensor:
        return attention(q, *self.read(self.visible(end_frame)), sums="f16" if q.dtype == "f16" else "f32")

    def _first_row(self, later: int, first_frame: int) -> int:
        return self.slot(first_frame + later) * self.frame_tokens

    def _tokens(self, first: int, frames: int) -> slice:
        return slice(first * self.frame_tokens, (first + frames) * self.frame_tokens)

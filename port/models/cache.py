"""The keys and values that one block's attention may see."""

from collections.abc import Iterator

from port.config import HEAD_DIM
from port.gpu import Device, DType, Tensor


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

    def runs(self, first_frame: int, frames: int) -> Iterator[tuple[slice, Tensor, Tensor]]:
        """Where these frames are kept: (their tokens, k, v) for each run of consecutive slots."""
        done = 0
        while done < frames:
            slot = self.slot(first_frame + done)
            count = min(frames - done, self.slots - slot)
            kept = self._tokens(slot, count)
            yield self._tokens(done, count), self.k[kept], self.v[kept]
            done += count

    def visible(self, end_frame: int) -> tuple[Tensor, Tensor]:
        """The keys and values seen by a chunk that ends before `end_frame`, once it has written its own."""
        kept = self._tokens(0, min(end_frame, self.slots))
        return self.k[kept], self.v[kept]

    def _tokens(self, first: int, frames: int) -> slice:
        return slice(first * self.frame_tokens, (first + frames) * self.frame_tokens)

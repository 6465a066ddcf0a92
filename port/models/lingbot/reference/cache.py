"""What a DiT block remembers between calls."""

from dataclasses import dataclass

import torch
from torch import Tensor

from port.models.mamba.reference import MixerState


@dataclass
class KVCache:
    """Keys and values by latent frame: the first `sink` frames stay, and the rest take turns in the other slots."""

    keys: Tensor  # [slots, tokens a frame, heads, 128]
    values: Tensor
    sink: int

    def slot(self, frame: int) -> int:
        slots = len(self.keys)
        return frame if frame < slots else self.sink + (frame - self.sink) % (slots - self.sink)

    def update(self, first_frame: int, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        """Stores a chunk's k and v, [L, heads, 128], and returns all that the chunk may see, slot by slot."""
        tokens = self.keys.shape[1]
        for frame, (keys, values) in enumerate(
            zip(torch.split(k, tokens), torch.split(v, tokens), strict=True), first_frame
        ):
            self.keys[self.slot(frame)] = keys
            self.values[self.slot(frame)] = values
        end = first_frame + len(k) // tokens
        return self.keys[:end].flatten(0, 1), self.values[:end].flatten(0, 1)


@dataclass
class TextCache:
    """The prompt's keys and values, made by the first call."""

    kv: tuple[Tensor, Tensor] | None = None


@dataclass
class BlockCache:
    past: KVCache | MixerState
    text: TextCache

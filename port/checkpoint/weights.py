"""What a checkpoint is once it is open, wherever it came from."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np

from port.config import ModelConfig, Settings

Shape = tuple[int, ...]
Weights = Mapping[str, np.ndarray]

DTYPES: dict[str, np.dtype[Any]] = {
    "f32": np.dtype(np.float32),
    "f16": np.dtype(np.float16),
    "bf16": np.dtype(ml_dtypes.bfloat16),
}
FP8 = (np.dtype(ml_dtypes.float8_e4m3fn), np.dtype(ml_dtypes.float8_e5m2))


@dataclass(frozen=True)
class Checkpoint:
    """The three networks under upstream's names and shapes, each tensor in f32, f16 or bf16 and read on demand."""

    name: str
    config: ModelConfig
    defaults: Settings
    dit: Weights
    text: Weights
    vae: Weights
    tokenizer: Path
    fingerprint: str
    example: Path | None = None

    @property
    def parts(self) -> dict[str, Weights]:
        return {"dit": self.dit, "text": self.text, "vae": self.vae}


@dataclass(frozen=True)
class Entry:
    """A tensor as it is stored, before it is read. `origin` is what an error calls its file."""

    shape: Shape
    dtype: np.dtype[Any]
    load: Callable[[], np.ndarray]
    origin: str
    scale: np.ndarray | None = None  # multiplies an fp8 tensor

    @classmethod
    def of(cls, array: np.ndarray, origin: object) -> "Entry":
        return cls(array.shape, array.dtype, lambda: array, str(origin))

    @property
    def nbytes(self) -> int:
        return int(np.prod(self.shape)) * self.dtype.itemsize


Entries = dict[str, Entry]


class LazyWeights(Weights):
    """Reads a tensor each time it is asked for and keeps nothing. fp8 is widened without loss."""

    def __init__(self, entries: Entries) -> None:
        self.entries = entries

    def __getitem__(self, name: str) -> np.ndarray:
        entry = self.entries[name]
        array = entry.load()
        if entry.scale is not None:
            scaled = array.astype(np.float32)
            scaled *= entry.scale
            return scaled
        return array.astype(DTYPES["bf16"]) if entry.dtype in FP8 else array

    def __contains__(self, name: object) -> bool:
        return name in self.entries

    def __iter__(self) -> Iterator[str]:
        return iter(self.entries)

    def __len__(self) -> int:
        return len(self.entries)


def entries_of(weights: Weights, origin: object) -> Entries:
    """The stored form of any weights; lazy ones stay unread."""
    if isinstance(weights, LazyWeights):
        return weights.entries
    return {name: Entry.of(array, origin) for name, array in weights.items()}


def size_of(entries: Entries) -> int:
    return sum(entry.nbytes for entry in entries.values())


def published_defaults(config: ModelConfig) -> Settings:
    """The settings of upstream's published example; only the shift depends on the release."""
    return Settings(shift=10.0 if config.dit.dim == 5120 else 5.0)

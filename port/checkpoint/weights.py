"""Named tensors that are read only when they are asked for."""

import errno
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from port.dtypes import DTYPES, FP8
from port.errors import CheckpointError

Shape = tuple[int, ...]
Weights = Mapping[str, np.ndarray]


@dataclass(frozen=True)
class Entry:
    """A tensor as it is stored, before it is read. `origin` is what an error calls its file."""

    shape: Shape
    dtype: np.dtype[Any]
    load: Callable[[], np.ndarray]
    origin: str
    scale: np.ndarray | None = None  # multiplies an fp8 tensor
    ggml: bool = False  # from a GGUF file, whose shape may be ggml's form of the model's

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


@contextmanager
def explaining_memory(path: Path) -> Iterator[None]:
    """Files are mapped into memory, not read. When the system refuses that, the file is not to blame."""
    try:
        yield
    except (MemoryError, OSError) as error:
        if isinstance(error, OSError) and error.errno not in (errno.ENOMEM, errno.ENODEV):
            raise
        raise CheckpointError(
            f"The system refused to map {path} ({path.stat().st_size / 1e9:.1f} GB) into memory. Raise `ulimit -v`, "
            "add swap or move the file to a local disk; or convert it on a larger computer and copy the result."
        ) from error

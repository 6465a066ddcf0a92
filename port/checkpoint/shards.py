"""Cuts a network's tensors into safetensors files, and writes many such files at once."""

from collections.abc import Callable, Mapping
from pathlib import Path

import ml_dtypes
import numpy as np

from port.checkpoint.digest import digest
from port.checkpoint.disk import Need, require_space
from port.checkpoint.threads import in_parallel
from port.checkpoint.weights import Entries, size_of
from port.errors import CheckpointError
from port.io import TensorWriter
from port.io.checksums import bytes_of

Progress = Callable[[int, int], object]  # called with the bytes just written and the total

_SHARD_BYTES = 1 << 30
_WORKING_BYTES = 3 << 29  # what the writers may hold between them, the single largest tensor aside
_HEADER_BYTES_A_TENSOR = 192
_STEP_VALUES = 1 << 18  # checked at once, few enough to stay in the processor's cache


def cut(entries: Entries, stem: str, count: int | None = None) -> dict[str, Entries]:
    """At most `count` shards of about equal size, by file name. By default they are about 1 GiB each."""
    total = size_of(entries)
    count = count or -(-total // _SHARD_BYTES)
    shards: dict[int, Entries] = {}
    offset = 0
    for name, entry in entries.items():
        shards.setdefault(offset * count // total, {})[name] = entry
        offset += entry.nbytes
    names = [f"{stem}-{number:05}-of-{len(shards):05}.safetensors" for number in range(1, len(shards) + 1)]
    return dict(zip(names, shards.values(), strict=True))


def write_shards(folder: Path, shards: Mapping[str, Entries], progress: Progress | None) -> dict[str, dict[str, bytes]]:
    """Writes each shard one tensor at a time. Returns every tensor's digest, by file name."""
    sizes = sorted(entry.nbytes for shard in shards.values() for entry in shard.values())
    total = sum(sizes)
    require_space([Need("the checkpoint", folder, total)])

    def write(file: str) -> dict[str, bytes]:
        digests = {}
        with TensorWriter(folder / file, header_bytes=_HEADER_BYTES_A_TENSOR * len(shards[file])) as writer:
            for name, entry in shards[file].items():
                tensor = entry.load()
                _require_finite(name, tensor, entry.origin)
                digests[name] = digest(tensor)
                writer.add(name, tensor)
                del tensor  # or two would be held while the next one loads
                if progress:
                    progress(entry.nbytes, total)
        return digests

    largest_first = sorted(shards, key=lambda file: -size_of(shards[file]))
    writers = max(1, _WORKING_BYTES // sizes[-2:][0])
    return dict(zip(largest_first, in_parallel(write, largest_first, writers), strict=True))


def _require_finite(name: str, tensor: np.ndarray, origin: str) -> None:
    """Compares bits, since `np.isfinite` is slow on narrow types: non-finite magnitudes lie above the largest."""
    bits = np.dtype(f"u{tensor.itemsize}")
    largest = np.array(ml_dtypes.finfo(tensor.dtype).max, tensor.dtype).view(bits)  # type: ignore[no-untyped-call]
    values, no_sign = bytes_of(tensor).view(bits), np.iinfo(bits).max >> 1
    steps = (values[first : first + _STEP_VALUES] for first in range(0, values.size, _STEP_VALUES))
    if any((step & no_sign).max() > largest for step in steps):
        raise CheckpointError(
            f"{origin}: {name} holds a non-finite value (NaN or infinity). Training diverged, or the weights were "
            "cast to a type too narrow for them, or the file is damaged. Use the original release."
        )

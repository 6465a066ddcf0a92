"""What the safetensors library lacks: writing one tensor at a time, and mapped NumPy views of bf16 and fp8."""

import json
import math
import shutil
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from types import MappingProxyType
from typing import Any, Self

import numpy as np
import numpy.typing as npt
from safetensors import SafetensorError, safe_open

from port.dtypes import DTYPES
from port.errors import InputError, PortError
from port.io.atomic import replacing
from port.io.checksums import bytes_of
from port.io.guard import check_input

_DTYPE_NAMES = {dtype: name.upper() for name, dtype in DTYPES.items()}
_METADATA = "__metadata__"
_LENGTH_BYTES = 8
_ALIGNMENT = 64
_ENTRY_BYTES = 112  # a header entry without its name, generously


def read_tensors(path: Path, error: type[PortError] = InputError) -> Mapping[str, np.ndarray]:
    """Read-only views into a memory-mapped safetensors file. Any fault in it is raised as `error`."""
    read_metadata(path, error)  # the library checks the header, and that the tensors tile the file exactly
    data = np.asarray(np.memmap(path, dtype=np.uint8, mode="r"))
    start = _LENGTH_BYTES + int.from_bytes(data[:_LENGTH_BYTES].tobytes(), "little")
    header = json.loads(data[_LENGTH_BYTES:start].tobytes())
    header.pop(_METADATA, None)
    tensors = {}
    for name, entry in header.items():
        begin, end = entry["data_offsets"]
        try:
            tensors[name] = (
                data[start + begin : start + end].view(DTYPES[entry["dtype"].lower()]).reshape(entry["shape"])
            )
        except (KeyError, ValueError, TypeError) as cause:
            raise error(
                f"{path}: {name} is {entry['dtype']} {entry['shape']}, which is not supported. "
                "Use a file in F32, F16, BF16 or fp8."
            ) from cause
    return MappingProxyType(tensors)


def read_metadata(path: Path, error: type[PortError] = InputError) -> dict[str, str]:
    """The strings stored in a safetensors file's header. Any fault in the file is raised as `error`."""
    try:
        check_input(path, error)
        with path.open("rb"), safe_open(path, framework="numpy") as tensors:  # Python's own errors say more
            return dict(tensors.metadata() or {})
    except OSError as cause:
        raise error(f"Cannot read {path}: {cause.strerror or cause}. Check the path.") from cause
    except SafetensorError as cause:
        if _is_of_another_kind(path):
            raise error(f"{path} is not a safetensors file. Check that it is the file that you meant.") from cause
        raise error(f"{path} is truncated or damaged ({cause}). Download or write it again.") from cause


def _is_of_another_kind(path: Path) -> bool:
    """A header opens with a brace. A file too short to tell, or all zeros there, is what a failed copy leaves."""
    with path.open("rb") as file:
        opening = file.read(_LENGTH_BYTES + 1)
    return any(opening) and opening[_LENGTH_BYTES:] not in (b"", b"{")


def write_tensors(path: Path, tensors: Mapping[str, np.ndarray], metadata: Mapping[str, str] | None = None) -> None:
    """Write a mapping, which may be lazy: one tensor is asked for at a time."""
    room = len(json.dumps([list(tensors), dict(metadata or {})])) + _ENTRY_BYTES * len(tensors)
    with TensorWriter(path, metadata, header_bytes=room) as writer:
        for name in tensors:
            writer.add(name, tensors[name])


class TensorWriter:
    """A context manager that streams tensors into a safetensors file, which appears only if the block succeeds.

    The header comes first in the file but is known last, so `header_bytes` are kept free for it. A header that
    outgrows them costs one more copy of the data.
    """

    def __init__(self, path: Path, metadata: Mapping[str, str] | None = None, *, header_bytes: int = 4096) -> None:
        self._path = path
        self._header: dict[str, object] = {_METADATA: dict(metadata)} if metadata else {}
        self._start = _data_start(header_bytes)

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self._temporary = stack.enter_context(replacing(self._path))
            stack.push(self._finish)
            self._file = stack.enter_context(self._temporary.open("wb"))
            self._file.seek(self._start)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exception: Any) -> None:
        self._stack.__exit__(*exception)

    def add(self, name: str, tensor: np.ndarray) -> None:
        self.add_parts(name, tensor.shape, tensor.dtype, [tensor])

    def add_parts(self, name: str, shape: Sequence[int], dtype: npt.DTypeLike, parts: Iterable[np.ndarray]) -> None:
        """Add a tensor that is never whole in memory. Flattened and joined, `parts` are its row-major values."""
        if name in self._header:
            raise ValueError(f"{name} was already written to {self._path}")
        dtype = np.dtype(dtype)
        begin = self._file.tell() - self._start
        size = sum(self._file.write(bytes_of(np.asarray(part, dtype)).data) for part in parts)
        if size != math.prod(shape) * dtype.itemsize:
            raise ValueError(f"{name}: {size} bytes do not make a {dtype} tensor of shape {list(shape)}")
        self._header[name] = {"dtype": _DTYPE_NAMES[dtype], "shape": list(shape), "data_offsets": [begin, begin + size]}

    def _finish(self, failure: type[BaseException] | None, *_: object) -> None:
        if failure:
            return
        header = json.dumps(self._header, separators=(",", ":")).encode()
        start = max(self._start, _data_start(len(header)))
        if start > self._start:
            self._move_data(start)
        with self._temporary.open("r+b") as file:
            file.write((start - _LENGTH_BYTES).to_bytes(_LENGTH_BYTES, "little") + header.ljust(start - _LENGTH_BYTES))

    def _move_data(self, start: int) -> None:
        with replacing(self._temporary) as moved, self._temporary.open("rb") as source, moved.open("wb") as target:
            source.seek(self._start)
            target.seek(start)
            shutil.copyfileobj(source, target, 1 << 24)


def _data_start(header_bytes: int) -> int:
    return math.ceil((_LENGTH_BYTES + header_bytes) / _ALIGNMENT) * _ALIGNMENT

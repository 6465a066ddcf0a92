"""Reads and writes PyTorch's .pth files. The only module of this package that imports torch."""

import pickle
import struct
import warnings
import zipfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from port.checkpoint.weights import Entries, Entry, Weights, explaining_memory
from port.dtypes import DTYPES
from port.errors import CheckpointError

# NumPy has no such types of its own, so they cross as integers of the same width.
_FOREIGN = {
    torch.bfloat16: DTYPES["bf16"],
    torch.float8_e4m3fn: DTYPES["f8_e4m3"],
    torch.float8_e5m2: DTYPES["f8_e5m2"],
}
_INTEGERS = {1: torch.int8, 2: torch.int16}
# Training scripts save their arguments and random state as objects from these. They are skipped, not loaded.
_SETTINGS = (
    *("argparse.", "types.SimpleNamespace", "pathlib.", "datetime.", "numpy.", "torch.torch_version."),
    *(f"builtins.{name}" for name in ("list", "dict", "int", "float")),  # what a defaultdict is filled with
)
_DEFAULTDICT = "collections.defaultdict"
_OUT_OF_MEMORY = ("unable to mmap", "allocate memory", "not enough memory", "MapViewOfFile", "bad_alloc")


class _Skipped:
    """Stands in for an object that is no tensor."""

    def __init__(self, *_: object) -> None: ...

    def __setstate__(self, state: object) -> None: ...


def read_pth(path: Path) -> Entries:
    """The tensors, by their keys in the nested dictionaries, joined with dots. Nothing in the file is run."""
    try:
        with warnings.catch_warnings(action="ignore"):
            entries = _read_archive(path) if zipfile.is_zipfile(path) else _loaded(path, mmap=False)
    except (CheckpointError, MemoryError):
        raise
    except pickle.UnpicklingError as error:
        raise CheckpointError(
            f"{path} holds Python objects besides tensors, and loading those could run code; or else it is damaged. "
            "Save the model's state_dict() by itself, or use a safetensors copy."
        ) from error
    except Exception as error:  # a damaged pickle can raise nearly anything
        raise CheckpointError(f"{path} is truncated, damaged or not a PyTorch file. Download it again.") from error
    if not entries:
        raise CheckpointError(f"{path} does not hold a dictionary of tensors. Save the model's state_dict().")
    return entries


def write_pth(path: Path, weights: Weights) -> None:
    state = {name: to_torch(array) for name, array in weights.items()}
    with path.open("wb") as file:
        torch.save(state, file)


def to_numpy(tensor: torch.Tensor) -> np.ndarray:
    """The same memory and type, bf16 and fp8 included."""
    tensor = tensor.detach().cpu()
    if tensor.dtype in _FOREIGN:
        return np.asarray(tensor.view(_INTEGERS[tensor.element_size()]).numpy().view(_FOREIGN[tensor.dtype]))
    return tensor.numpy()


def to_torch(array: np.ndarray) -> torch.Tensor:
    """A view of an array of any of our types. Ours are often mapped read-only, so copy it before writing."""
    if array.dtype == DTYPES["bf16"]:
        return to_torch(array.view(np.int16)).view(torch.bfloat16)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        return torch.from_numpy(array)


def _read_archive(path: Path) -> Entries:
    with zipfile.ZipFile(path) as archive:
        records = archive.infolist()
        pickles = [record for record in records if record.filename.partition("/")[2] == "data.pkl"]
        if pickles and archive.open(pickles[0]).read(2) in (b"\x80\x04", b"\x80\x05"):
            raise CheckpointError(
                f"{path} was saved with a newer pickle protocol, which PyTorch cannot load safely. Save it again "
                "without `pickle_protocol`, or use a safetensors copy."
            )
    names = {record.filename.partition("/")[2] for record in records}
    if "data.pkl" not in names:
        raise CheckpointError(f"{path} is a zip archive of other files. Unpack it, and give the weights in it.")
    if "constants.pkl" in names:
        raise CheckpointError(f"{path} is a TorchScript program. Save the model's state_dict().")
    mappable = all(record.compress_type == zipfile.ZIP_STORED for record in records)
    with torch.serialization.safe_globals(_skipped_objects(path)):
        try:
            return _loaded(path, mmap=mappable and path.suffix != ".safetensors")
        except MemoryError:
            if not mappable:
                raise
            return _located(path, records)


def _skipped_objects(path: Path) -> list[Any]:
    objects = sorted(torch.serialization.get_unsafe_globals_in_checkpoint(path))
    if others := [name for name in objects if not name.startswith((*_SETTINGS, _DEFAULTDICT))]:
        raise CheckpointError(
            f"{path} holds Python objects besides tensors, such as {others[0]!r}, and loading those could run code. "
            "Save the model's state_dict() by itself, or use a safetensors copy."
        )
    return [((lambda *_: {}) if name == _DEFAULTDICT else type("Skipped", (_Skipped,), {}), name) for name in objects]


def _loaded(path: Path, mmap: bool) -> Entries:
    return {name: Entry.of(_array(path, name, tensor), path) for name, tensor in _tensors(_load(path, "cpu", mmap))}


def _load(path: Path, device: str, mmap: bool) -> object:
    try:
        with path.open("rb") as file:  # given a path, which it needs to map a file, torch goes by the suffix
            return torch.load(path if mmap else file, map_location=device, weights_only=True, mmap=mmap)
    except RuntimeError as error:
        if any(words in str(error) for words in _OUT_OF_MEMORY):
            raise MemoryError(str(error)) from error
        raise


def _tensors(state: object, name: str = "") -> Iterator[tuple[str, torch.Tensor]]:
    """What is neither a tensor nor a dictionary, such as the number of an epoch, is left out."""
    for key, value in state.items() if isinstance(state, dict) else ():
        if isinstance(value, torch.Tensor):
            yield f"{name}{key}", value
        else:
            yield from _tensors(value, f"{name}{key}.")


def _array(path: Path, name: str, tensor: torch.Tensor) -> np.ndarray:
    try:
        return to_numpy(tensor)
    except (TypeError, RuntimeError) as error:
        raise CheckpointError(f"{path}: {name} is not a plain tensor. Save the model's state_dict().") from error


def _located(path: Path, records: list[zipfile.ZipInfo]) -> Entries:
    """Entries that map only their own bytes, and read-only, each time they are loaded.

    torch maps the whole file as writable, which Linux refuses if it is larger than memory and swap together.
    """
    sizes = _record_sizes(path, records)
    entries = {}
    for name, tensor in _tensors(_load(path, "meta", mmap=False)):
        storage = tensor.untyped_storage()
        offset = getattr(storage, "_checkpoint_offset", -1)
        if sizes.get(offset) != storage.nbytes():
            raise MemoryError  # this torch does not tell where the tensor is
        dtype = _array(path, name, torch.empty(0, dtype=tensor.dtype)).dtype
        entries[name] = Entry(tuple(tensor.shape), dtype, partial(_mapped, path, offset, tensor, dtype), str(path))
    return entries


def _record_sizes(path: Path, records: list[zipfile.ZipInfo]) -> dict[int, int]:
    """The size of each record of a zip file, by where its data starts: after a header, a name and extra fields."""
    header = struct.Struct("<26xHH")
    sizes = {}
    with path.open("rb") as file:
        for record in records:
            file.seek(record.header_offset)
            sizes[record.header_offset + header.size + sum(header.unpack(file.read(header.size)))] = record.file_size
    return sizes


def _mapped(path: Path, offset: int, tensor: torch.Tensor, dtype: np.dtype[Any]) -> np.ndarray:
    with explaining_memory(path):
        storage = np.memmap(path, np.uint8, "r", offset, (tensor.untyped_storage().nbytes(),))
    strides = [step * dtype.itemsize for step in tensor.stride()]
    return np.ndarray(tensor.shape, dtype, storage, int(tensor.storage_offset()) * dtype.itemsize, strides)

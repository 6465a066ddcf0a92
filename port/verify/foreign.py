"""Reads the tensors that something else produced: a second dump, or loose files from a port in any language."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np

from port.dtypes import FLOATS
from port.errors import InputError
from port.io import check_input, read_tensors
from port.io.ownership import RAW_WEIGHTS
from port.verify.dump import Dump, Golden, tensor_name
from port.verify.manifest import MANIFEST
from port.verify.reader import open_dump

_SUFFIXES = (".safetensors", ".npy", ".npz", ".bin")
_ADVICE = "Give a dump, or a .safetensors, .npy, .npz or .bin file, or a folder of them."
_SAMPLE = 1 << 16


@dataclass(frozen=True)
class Foreign:
    arrays: dict[str, np.ndarray]  # by the name of their golden
    unexpected: list[str]


def read_foreign(path: Path, goldens: Dump, bin_dtype: str | None = None) -> Foreign:
    """Only `.npz` is loaded; the rest is mapped. `bin_dtype` is the type of `.bin` files whose names give none."""
    if not path.exists():
        raise InputError(f"{path} does not exist. {_ADVICE}")
    found, origins = Foreign({}, []), dict[str, Path]()
    for file, name, array in _contents(path):
        stem, _, suffix = name.rpartition(".")
        name, dtype = (stem, suffix) if array is None and suffix in FLOATS else (name, bin_dtype)
        golden = _golden_for(name, goldens)
        if golden is None:
            found.unexpected.append(name)
            continue
        if golden.name in origins:
            raise InputError(f"{origins[golden.name]} and {file} both hold {golden.name}. Remove one of them.")
        origins[golden.name] = file
        found.arrays[golden.name] = _read_raw(file, golden, dtype) if array is None else _as_numbers(array, file, name)
    return found


def _contents(path: Path) -> Iterator[tuple[Path, str, np.ndarray | None]]:
    """Each tensor's file, name and values; a `.bin` file cannot be read without its golden."""
    if (path / MANIFEST).is_file():
        yield from ((path, name, golden.array) for name, golden in open_dump(path, check=False).tensors.items())
        return
    files = sorted(file for file in path.rglob("*") if file.name[0] != ".") if path.is_dir() else [path]
    for file in (file for file in files if file.is_file() and not file.parent.match(RAW_WEIGHTS)):
        if (suffix := file.suffix.lower()) in _SUFFIXES:
            check_input(file)
        if suffix == ".safetensors":
            yield from ((file, name, array) for name, array in read_tensors(file).items())
        elif suffix in (".npy", ".npz"):
            yield from ((file, name, array) for name, array in _read_numpy(file).items())
        elif suffix == ".bin":
            yield file, unquote(file.stem), None
        elif file == path:
            raise InputError(f"Cannot tell what {path} holds. {_ADVICE}")


def _golden_for(name: str, goldens: Dump) -> Golden | None:
    """`module@2` is short for that call's first output, and `module` for that of its first stored call."""
    calls = goldens.modules.get(name) or goldens.modules.get(name.rpartition("@")[0], [])
    short = (c for c in calls if c.outputs and (c.module == name or tensor_name(c.module, c.index, "") == f"{name}."))
    return goldens.tensors.get(name) or next((call.output for call in short), None)


def _read_numpy(file: Path) -> dict[str, np.ndarray]:
    """An array with no name of its own takes the file's."""
    try:
        loaded = np.load(file, mmap_mode="r", allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return {unquote(file.stem): loaded}
        with loaded:
            return {unquote(file.stem) if name == "arr_0" else name: _entry(loaded, name) for name in loaded}
    except Exception as error:  # NumPy parses the header as Python, and lets any of the parser's errors through
        raise InputError(
            f"{file} is truncated, or holds Python objects and not arrays of numbers. Write it again with "
            "`numpy.save(file, array)` or `numpy.savez(file, **arrays)`."
        ) from error


def _entry(archive: Mapping[str, Any], name: str) -> np.ndarray:
    """Python objects, such as a run's settings, are never unpickled. They matter only under a golden's name."""
    try:
        return np.asarray(archive[name])
    except ValueError as error:
        if "allow_pickle" not in str(error):
            raise
        return np.empty(0, object)


def _as_numbers(array: np.ndarray, file: Path, name: str) -> np.ndarray:
    """As in a dump, complex numbers gain a last axis of 2."""
    if array.dtype.kind == "c":
        return np.stack([array.real, array.imag], axis=-1)
    if array.dtype in FLOATS.values():
        return array
    if array.dtype.kind == "V" and array.dtype.itemsize == 2:  # how NumPy saves bf16
        return array.view(FLOATS["bf16"])
    if array.dtype.kind not in "fiub":
        raise InputError(f"{file} holds {array.dtype}, not numbers, as {name}. Write it as f32, f16 or bf16.")
    return array


def _read_raw(file: Path, golden: Golden, dtype: str | None) -> np.ndarray:
    """Without a stated type the size decides, and of f16 and bf16 the one that reads closer to the golden."""
    size, expected = file.stat().st_size, golden.array
    kinds: Mapping[str, np.dtype[Any]] = {dtype: FLOATS[dtype]} if dtype else FLOATS
    own = [] if dtype and expected.dtype.kind not in "biu" else [expected.dtype]
    fitting = [kind for kind in (*own, *kinds.values()) if kind.itemsize * expected.size == size]
    if not fitting:
        raise InputError(
            f"{file} has {size} bytes, which is not {list(expected.shape)} in {' or '.join(kinds)}. "
            "Write the whole tensor, row-major, with no header."
        )
    if not size:
        return expected
    readings = [np.memmap(file, kind, "r", shape=(expected.size,)).reshape(expected.shape) for kind in fitting]
    return readings[0] if len(readings) == 1 else min(readings, key=lambda reading: _unlikeness(reading, expected))


def _unlikeness(reading: np.ndarray, expected: np.ndarray) -> float:
    """Compares sorted values on a log scale, so that a tensor which is wrong is still read in the right type."""
    with np.errstate(all="ignore"):
        step = expected.size // _SAMPLE + 1
        ours, golden = (np.sort(np.abs(array.reshape(-1)[::step].astype(np.float64))) for array in (reading, expected))
        return float(np.nan_to_num(np.abs(np.log(ours + 1e-12) - np.log(golden + 1e-12)), nan=1, posinf=1).mean())

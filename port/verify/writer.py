"""Streams calls into a dump, which appears under its name only once it is complete."""

import json
import math
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np

from port.files import TensorWriter, replacing_folder
from port.verify.dump import FORMAT, MANIFEST, VERSION, checksum, tensor_name
from port.verify.tolerances import earned, for_video

_TENSORS_A_FILE = 256
_HEADER_BYTES = 160 * _TENSORS_A_FILE
_LARGEST = float(np.finfo(np.float32).max)


@contextmanager
def writing_dump(path: Path, raw: bool = False) -> Iterator["DumpWriter"]:
    with replacing_folder(path, MANIFEST, ["tensors-?????.safetensors", "raw"]) as folder:
        with ExitStack() as open_file:
            writer = DumpWriter(folder, open_file, raw)
            yield writer
        (folder / MANIFEST).write_text(json.dumps(writer.manifest(), allow_nan=False), encoding="utf-8")


class DumpWriter:
    """The recorder's sink. A tensor that several calls see, as one's output is the next one's input, is stored once."""

    def __init__(self, folder: Path, open_file: ExitStack, raw: bool) -> None:
        self.model: dict[str, Any] = {}
        self.run: dict[str, Any] = {}
        self.peaks: dict[str, float] = {}
        self.calls: list[dict[str, Any]] = []
        self.bytes = 0
        self._folder, self._open_file, self._raw = folder, open_file, raw
        self._tensors: dict[str, dict[str, Any]] = {}
        self._stored: dict[str, dict[str, Any]] = {}
        self._keys: dict[tuple[str, str, tuple[int, ...]], str] = {}

    def begin(
        self,
        module: str,
        index: int,
        kind: str,
        parent: int | None,
        where: Mapping[str, int],
        scalars: Mapping[str, bool | int | float | str],
    ) -> int:
        scalars = {slot: str(v) if isinstance(v, float) and not math.isfinite(v) else v for slot, v in scalars.items()}
        call = {"module": module, "index": index, "kind": kind, "parent": parent}
        self.calls.append(call | {"where": dict(where), "scalars": scalars})
        return len(self.calls) - 1

    def add(
        self, call: int, slot: str, array: np.ndarray, noise: Mapping[str, Mapping[str, tuple[float, float]]]
    ) -> None:
        name = tensor_name(self.calls[call]["module"], self.calls[call]["index"], slot)
        measured = {mode: by_precision for mode, by_precision in noise.items() if by_precision}
        self._tensors[name] = {
            "call": call,
            "slot": slot,
            "key": self._store(name, array),
            "noise": {mode: {key: _brief(*found) for key, found in by.items()} for mode, by in measured.items()},
            "limits": {mode: _limits(array, mode, by_precision) for mode, by_precision in measured.items()},
        }
        if self._raw:
            (self._folder / "raw").mkdir(exist_ok=True)
            little_endian = array.astype(array.dtype.newbyteorder("<")) if array.dtype.kind in "fiu" else array
            (self._folder / "raw" / f"{quote(name, safe='@()')}.bin").write_bytes(little_endian.tobytes())

    def manifest(self) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "version": VERSION,
            "made_with": {package: _version(package) for package in ("worldport", "torch")},
            "model": self.model,
            "run": self.run,
            "peaks": {name: peak if peak < _LARGEST else _LARGEST for name, peak in self.peaks.items()},
            "calls": self.calls,
            "tensors": self._tensors,
            "stored": self._stored,
        }

    def _store(self, name: str, array: np.ndarray) -> str:
        digest = checksum(array)
        key = self._keys.setdefault((digest, array.dtype.name, array.shape), name)
        if key in self._stored:
            return key
        number, place = divmod(len(self._stored), _TENSORS_A_FILE)
        file = f"tensors-{number:05}.safetensors"
        if place == 0:
            self._open_file.close()
            self._file = self._open_file.enter_context(TensorWriter(self._folder / file, header_bytes=_HEADER_BYTES))
        self._file.add(key, array)
        self._stored[key] = {"file": file, "dtype": array.dtype.name, "shape": list(array.shape), "sha256": digest}
        self.bytes += array.nbytes
        return key


def _limits(array: np.ndarray, mode: str, noise: Mapping[str, tuple[float, float]]) -> dict[str, list[float]]:
    """Of all integers, only the bytes of a video are given a noise."""
    if array.dtype == np.uint8:
        rms = math.sqrt(np.square(array, dtype=np.float32).mean(dtype=np.float64))
        limits = {precision: for_video(noise.get(precision, (0, 0)), precision, rms) for precision in ("f32", "f16")}
    else:
        limits = {precision: earned(found, precision, mode) for precision, found in noise.items()}
    return {precision: _brief(limit.l2, limit.worst) for precision, limit in limits.items()}


def _brief(*values: float) -> list[float]:
    return [float(f"{value:.3g}") for value in values]


def _version(package: str) -> str | None:
    try:
        return version(package)
    except PackageNotFoundError:
        return None

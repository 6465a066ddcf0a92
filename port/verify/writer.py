"""Streams calls into a dump, which appears under its name only once it is complete."""

import json
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from port.io import TensorWriter, replacing_folder
from port.io.checksums import checksum
from port.io.ownership import DUMP
from port.resources import installed_version
from port.verify.dump import tensor_name
from port.verify.manifest import FORMAT, MANIFEST, VERSION, CallEntry, Errors, Manifest, StoredEntry, TensorEntry
from port.verify.raw import RawWriter
from port.verify.tolerances import earned, for_video

_Pair = tuple[float, float]

_TENSORS_A_FILE = 256
_HEADER_BYTES = 160 * _TENSORS_A_FILE
_LARGEST = float(np.finfo(np.float32).max)


@contextmanager
def writing_dump(path: Path, raw: bool = False) -> Iterator["DumpWriter"]:
    with replacing_folder(path, DUMP) as folder:
        with ExitStack() as open_file:
            writer = DumpWriter(folder, open_file, raw)
            yield writer
        if writer.raw:
            writer.raw.write_index()
        document = writer.manifest().model_dump(by_alias=True)
        (folder / MANIFEST).write_text(json.dumps(document, allow_nan=False), encoding="utf-8")


class DumpWriter:
    """The recorder's sink. A tensor that several calls see, as one's output is the next one's input, is stored once."""

    def __init__(self, folder: Path, open_file: ExitStack, raw: bool) -> None:
        self.model: dict[str, Any] = {}
        self.run: dict[str, Any] = {}
        self.peaks: dict[str, float] = {}
        self.calls: list[CallEntry] = []
        self.raw = RawWriter(folder) if raw else None
        self._folder, self._open_file = folder, open_file
        self._tensors: dict[str, TensorEntry] = {}
        self._stored: dict[str, StoredEntry] = {}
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
        call = CallEntry(module=module, index=index, kind=kind, parent=parent, where=dict(where), scalars=dict(scalars))
        self.calls.append(call)
        return len(self.calls) - 1

    def add(self, call: int, slot: str, array: np.ndarray, noise: Mapping[str, Mapping[str, _Pair]]) -> None:
        measured = {mode: by_precision for mode, by_precision in noise.items() if by_precision}
        brief = {mode: {key: _brief(*found) for key, found in by.items()} for mode, by in measured.items()}
        self._add(call, slot, array, brief, {mode: _tolerances(array, mode, by) for mode, by in measured.items()})

    def keep_raw(self) -> RawWriter:
        """Turns raw files on, before any tensor is added."""
        self.raw = self.raw or RawWriter(self._folder)
        return self.raw

    def copy(self, other: Manifest, arrays: Mapping[str, np.ndarray], wanted: Callable[[str], bool]) -> None:
        """Takes over another dump's calls of the wanted modules, with their noise and tolerances."""
        places: dict[int | None, int] = {}
        for place, call in enumerate(other.calls):
            if wanted(call.module):
                places[place] = len(self.calls)
                self.calls.append(call.model_copy(update={"parent": places.get(call.parent)}))
        for tensor in other.tensors.values():
            if tensor.call in places:
                self._add(places[tensor.call], tensor.slot, arrays[tensor.key], tensor.noise, tensor.tolerances)

    def manifest(self) -> Manifest:
        return Manifest(
            format=FORMAT,
            version=VERSION,
            made_with={package: installed_version(package) for package in ("worldport", "torch")},
            model=self.model,
            run=self.run,
            peaks={name: peak if peak < _LARGEST else _LARGEST for name, peak in self.peaks.items()},
            calls=self.calls,
            tensors=self._tensors,
            stored=self._stored,
            raw_weights=self.raw.weights if self.raw else None,
        )

    def _add(self, call: int, slot: str, array: np.ndarray, noise: Errors, tolerances: Errors) -> None:
        name = tensor_name(self.calls[call].module, self.calls[call].index, slot)
        key = self._store(name, array)
        self._tensors[name] = TensorEntry(call=call, slot=slot, key=key, noise=noise, limits=tolerances)
        if self.raw:
            self.raw.add_tensor(name, array)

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
        self._stored[key] = StoredEntry(file=file, dtype=array.dtype.name, shape=list(array.shape), sha256=digest)
        return key


def _tolerances(array: np.ndarray, mode: str, noise: Mapping[str, _Pair]) -> dict[str, _Pair]:
    """Of all integers, only the bytes of a video are given a noise."""
    if array.dtype == np.uint8:
        rms = math.sqrt(np.square(array, dtype=np.float32).mean(dtype=np.float64))
        tolerances = {
            precision: for_video(noise.get(precision, (0, 0)), precision, rms) for precision in ("f32", "f16", *noise)
        }
    else:
        tolerances = {precision: earned(found, precision, mode) for precision, found in noise.items()}
    return {precision: _brief(tolerance.l2, tolerance.worst) for precision, tolerance in tolerances.items()}


def _brief(l2: float, worst: float) -> _Pair:
    return float(f"{l2:.3g}"), float(f"{worst:.3g}")

"""The folder `raw/` of a dump: bare little-endian bytes, and an index of them, for a port in any language."""

import json
import shutil
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from port.io.ownership import RAW_INDEX, raw_file, raw_weight_file
from port.verify.manifest import ArrayEntry


class RawWriter:
    """`dump` is the folder that holds `raw/`."""

    def __init__(self, dump: Path) -> None:
        self.weights: dict[str, ArrayEntry] = {}
        self._dump, self._tensors = dump, dict[str, ArrayEntry]()

    def add_tensor(self, name: str, array: np.ndarray) -> None:
        self._tensors[name] = self._write(raw_file(name), array)

    def add_weight(self, name: str, array: np.ndarray) -> None:
        self.weights[name] = self._write(raw_weight_file(name), array)

    def copy_weights(self, other: Path, weights: Mapping[str, ArrayEntry]) -> None:
        """Takes over those that another dump still has."""
        for name, entry in weights.items():
            if (source := other / raw_weight_file(name)).is_file():
                shutil.copyfile(source, self._place(raw_weight_file(name)))
                self.weights[name] = entry

    def write_index(self) -> None:
        index = {
            "tensors": {name: _indexed(raw_file(name), entry) for name, entry in self._tensors.items()},
            "weights": {name: _indexed(raw_weight_file(name), entry) for name, entry in self.weights.items()},
        }
        self._place(RAW_INDEX).write_text(json.dumps(index), encoding="utf-8")

    def _write(self, file: str, array: np.ndarray) -> ArrayEntry:
        little_endian = array.astype(array.dtype.newbyteorder("<"), copy=False) if array.dtype.kind in "fiu" else array
        self._place(file).write_bytes(little_endian.tobytes())
        return ArrayEntry(dtype=array.dtype.name, shape=list(array.shape))

    def _place(self, file: str) -> Path:
        (self._dump / file).parent.mkdir(parents=True, exist_ok=True)
        return self._dump / file


def _indexed(file: str, entry: ArrayEntry) -> dict[str, Any]:
    return {"file": str(PurePosixPath(file).relative_to("raw")), **entry.model_dump()}

"""Opens a dump, and says so if it is missing, unfinished, damaged or too new."""

import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from port.checkpoint.threads import in_parallel
from port.errors import GoldenError
from port.files import read_tensors
from port.verify.dump import FORMAT, MANIFEST, VERSION, Call, Dump, Golden, checksum
from port.verify.tolerances import Limit

_AGAIN = "Make it again with `port dump-goldens`."


def open_dump(path: str | Path, *, check: bool = True) -> Dump:
    """Maps the tensors without loading them. `check` first reads each once, against its checksum."""
    path = Path(path)
    manifest = _read_manifest(path)
    try:
        arrays = _map_arrays(path, manifest["stored"])
        if check:
            _check_sums(path, arrays, manifest["stored"])
        calls = _link_calls(manifest["calls"])
        for order, entry in enumerate(manifest["tensors"].values()):
            call, slot = calls[entry["call"]], _typed(entry["slot"], str)
            noise = {mode: _limit(*pairs["f16"]) for mode, pairs in entry.get("noise", {}).items() if "f16" in pairs}
            call.tensors[slot] = Golden(call, slot, order, arrays[entry["key"]], _limits(entry["limits"]), noise)
        peaks = {name: float(peak) for name, peak in manifest["peaks"].items()}
        return Dump(path, calls, peaks, _typed(manifest["model"], dict), _typed(manifest["run"], dict))
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
        raise damaged(path, f"{type(error).__name__}: {error}") from error


def damaged(path: Path, cause: str) -> GoldenError:
    return GoldenError(f"{path / MANIFEST} is damaged ({cause}). {_AGAIN}")


def _read_manifest(path: Path) -> dict[str, Any]:
    if not path.exists():
        raise GoldenError(f"There is no dump at {path}. Run `port dump-goldens`, or name another folder.")
    if not (path / MANIFEST).is_file():
        raise GoldenError(f"{path} has no {MANIFEST}, so it is not a dump or was never finished. {_AGAIN}")
    try:
        manifest = json.loads((path / MANIFEST).read_bytes())
    except (ValueError, RecursionError) as error:
        raise damaged(path, str(error)) from error
    if not isinstance(manifest, dict) or manifest.get("format") != FORMAT:
        raise damaged(path, f"its format is not {FORMAT}")
    version = manifest.get("version")
    if isinstance(version, int) and version > VERSION:
        raise GoldenError(
            f"{path} has the newer format version {version}; this worldport reads up to {VERSION}. Upgrade worldport."
        )
    if version != VERSION:
        raise damaged(path, f"its version is {version!r}")
    return manifest


def _map_arrays(path: Path, stored: Mapping[str, Any]) -> dict[str, np.ndarray]:
    files = {}
    for name in {entry["file"] for entry in stored.values()}:
        if Path(name).name != name:
            raise ValueError(f"{name} lies outside the dump")
        try:
            files[name] = read_tensors(path / name, GoldenError)
        except GoldenError as error:
            raise GoldenError(f"{path / name} is missing, truncated or damaged. {_AGAIN}") from error
    arrays = {key: files[entry["file"]][key] for key, entry in stored.items()}
    for key, array in arrays.items():
        if [array.dtype.name, list(array.shape)] != [stored[key]["dtype"], stored[key]["shape"]]:
            raise ValueError(f"{key} is stored with another type or shape")
    return arrays


def _check_sums(path: Path, arrays: Mapping[str, np.ndarray], stored: Mapping[str, Any]) -> None:
    for key, found in zip(arrays, in_parallel(checksum, list(arrays.values())), strict=True):
        if found != stored[key]["sha256"]:
            raise GoldenError(f"{path / stored[key]['file']} is damaged: {key} has changed since the dump. {_AGAIN}")


def _link_calls(entries: list[Any]) -> list[Call]:
    calls: list[Call] = []
    for entry in entries:
        parent = None if entry["parent"] is None else calls[entry["parent"]]
        where = {name: _typed(value, int) for name, value in entry["where"].items()}
        module, index, kind = _typed(entry["module"], str), _typed(entry["index"], int), _typed(entry["kind"], str)
        calls.append(Call(module, index, kind, parent, where, _typed(entry["scalars"], dict)))
        if parent:
            parent.children.append(calls[-1])
    return calls


def _limits(entry: Mapping[str, Any]) -> dict[str, dict[str, Limit]]:
    return {mode: {precision: _limit(*pair) for precision, pair in pairs.items()} for mode, pairs in entry.items()}


def _limit(l2: float, worst: float) -> Limit:
    if not (0 <= l2 < math.inf and 0 <= worst < math.inf):
        raise ValueError(f"[{l2}, {worst}] is not a limit")
    return Limit(l2, worst)


def _typed(value: Any, kind: type) -> Any:
    if not isinstance(value, kind):
        raise TypeError(f"{value!r} is not of type {kind.__name__}")
    return value

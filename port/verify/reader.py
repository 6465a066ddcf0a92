"""Opens a dump, and says so if it is missing, unfinished, damaged or too new."""

import json
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from pydantic import ValidationError

from port.checkpoint.threads import in_parallel
from port.errors import GoldenError
from port.io import read_tensors
from port.io.checksums import checksum
from port.io.paths import user_path
from port.verify.dump import Call, Dump, Golden
from port.verify.manifest import FORMAT, MANIFEST, VERSION, CallEntry, Errors, Manifest, StoredEntry
from port.verify.tolerances import Tolerance

_AGAIN = "Make it again with `port dump-goldens --replace`."


def open_dump(path: str | Path, *, check: bool = True) -> Dump:
    """Maps the tensors without loading them. `check` first reads each once, against its checksum."""
    path = user_path(path)
    manifest = read_manifest(path)
    arrays, calls = map_arrays(path, manifest.stored, check=check), _link_calls(manifest.calls)
    for order, entry in enumerate(manifest.tensors.values()):
        noise = {mode: found["f16"] for mode, found in _as_tolerances(entry.noise).items() if "f16" in found}
        call, tolerances = calls[entry.call], _as_tolerances(entry.tolerances)
        call.tensors[entry.slot] = Golden(call, entry.slot, order, arrays[entry.key], tolerances, noise)
    return Dump(path, calls, manifest.peaks, manifest.model, manifest.run)


def damaged(path: Path, cause: str) -> GoldenError:
    return GoldenError(f"{path / MANIFEST} is damaged ({cause}). {_AGAIN}")


def read_manifest(path: Path) -> Manifest:
    if not path.exists():
        raise GoldenError(f"There is no dump at {path}. Run `port dump-goldens`, or name another folder.")
    if not (path / MANIFEST).is_file():
        raise GoldenError(f"{path} has no {MANIFEST}, so it is not a dump or was never finished. {_AGAIN}")
    try:
        document = json.loads((path / MANIFEST).read_bytes())
        _refuse_newer(path, document)
        return Manifest.model_validate(document)
    except ValidationError as error:
        first = error.errors()[0]
        raise damaged(path, f"{'.'.join(map(str, first['loc'])) or 'as a whole'}: {first['msg']}") from error
    except (ValueError, RecursionError) as error:
        raise damaged(path, str(error)) from error


def map_arrays(path: Path, stored: Mapping[str, StoredEntry], *, check: bool) -> dict[str, np.ndarray]:
    files = {name: _map_file(path / name) for name in {entry.file for entry in stored.values()}}
    arrays = {}
    for key, entry in stored.items():
        array = files[entry.file].get(key)
        if array is None or (array.dtype.name, list(array.shape)) != (entry.dtype, entry.shape):
            raise damaged(path, f"{entry.file} does not hold {key} in that type and shape")
        arrays[key] = array
    if check:
        for key, found in zip(arrays, in_parallel(checksum, list(arrays.values())), strict=True):
            if found != stored[key].sha256:
                raise GoldenError(f"{path / stored[key].file} is damaged: {key} has changed since the dump. {_AGAIN}")
    return arrays


def _refuse_newer(path: Path, document: object) -> None:
    match document:
        case {"format": kind, "version": int(version)} if kind == FORMAT and version > VERSION:
            raise GoldenError(
                f"{path} has the newer format version {version}; this worldport reads up to {VERSION}. "
                "Upgrade worldport."
            )


def _map_file(file: Path) -> Mapping[str, np.ndarray]:
    try:
        return read_tensors(file, GoldenError)
    except GoldenError as error:
        raise GoldenError(f"{file} is missing, truncated or damaged. {_AGAIN}") from error


def _link_calls(entries: list[CallEntry]) -> list[Call]:
    calls: list[Call] = []
    for entry in entries:
        parent = None if entry.parent is None else calls[entry.parent]
        calls.append(Call(entry.module, entry.index, entry.kind, parent, entry.where, entry.scalars))
        if parent:
            parent.children.append(calls[-1])
    return calls


def _as_tolerances(errors: Errors) -> dict[str, dict[str, Tolerance]]:
    return {mode: {precision: Tolerance(*pair) for precision, pair in pairs.items()} for mode, pairs in errors.items()}

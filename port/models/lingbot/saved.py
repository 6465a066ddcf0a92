"""The file of a saved live world: safetensors, with a description in its metadata (docs/live.md)."""

import json
import math
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from port.config import Settings
from port.errors import InputError
from port.files import TensorWriter, read_metadata, read_tensors
from port.models.lingbot.inputs.clip import MAX_AREA, TOKEN_PIXELS, check_settings

FORMAT = "worldport-live"
VERSION = 1

_CHECKSUM = "checksum"
_TENSOR_ENTRIES_BYTES = 1 << 15  # room in the header for 300 tensors; the 14B model has under 200
_LAST_FRAME = 2**53  # positions are exact in float64 up to here


@dataclass(frozen=True)
class Description:
    """All of a live world but its tensors."""

    checkpoint: str
    fingerprint: str
    precision: str
    platform: str  # the release, adapter, driver, runtime and kernels that the tiles were chosen for
    tiles: dict[str, str]
    settings: Settings
    height: int
    width: int
    intrinsics: list[float]  # in pixels of the video
    seed: int
    prompt: str
    frame: int  # latent frames made
    pitch: float  # degrees above the horizon


def write_saved(path: Path, description: Description, tensors: Iterable[tuple[str, np.ndarray]]) -> None:
    """One tensor is asked for at a time. The only file that this replaces is a saved world, or an empty one."""
    text = json.dumps(asdict(description), default=np.generic.item)
    metadata = {"format": FORMAT, "version": str(VERSION), "description": text}
    try:
        _check_replaceable(path)
        with TensorWriter(path, metadata, header_bytes=len(json.dumps(metadata)) + _TENSOR_ENTRIES_BYTES) as writer:
            checksum = zlib.crc32(text.encode())
            for name, tensor in tensors:
                writer.add(name, tensor)
                checksum += _crc(name, tensor)
            writer.add(_CHECKSUM, np.array([checksum], np.uint64))
            _check_replaceable(path)  # it may have appeared while we worked
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Save the world somewhere else.") from error


def read_saved(path: Path) -> tuple[Description, Mapping[str, np.ndarray]]:
    """The description, and read-only views of the tensors. Every byte has been checked against the checksum."""
    metadata = read_metadata(path)
    if metadata.get("format") != FORMAT:
        raise InputError(f"{path} is not a saved world. Give a file from `Live.save`.")
    if (version := metadata.get("version")) != str(VERSION):
        raise InputError(
            f"{path} has format version {version}, and this worldport reads version {VERSION}. Upgrade worldport."
        )
    text, tensors = metadata.get("description", ""), dict(read_tensors(path))
    stored = tensors.pop(_CHECKSUM, np.empty(0)).tolist()
    if stored != [zlib.crc32(text.encode()) + sum(_crc(name, tensor) for name, tensor in tensors.items())]:
        raise damaged(path, "its checksum does not match")
    try:
        return _description(json.loads(text)), tensors
    except (ValueError, TypeError, KeyError, RecursionError, InputError) as error:
        raise damaged(path, "its description is invalid") from error


def damaged(path: Path, fault: str) -> InputError:
    return InputError(f"{path} is damaged: {fault}. Copy it again, or resume from another saved world.")


def _check_replaceable(path: Path) -> None:
    if not (path.is_file() and path.stat().st_size):
        return
    try:
        ours = read_metadata(path).get("format") == FORMAT
    except InputError:
        ours = False
    if not ours:
        raise InputError(f"Will not replace {path}: it is not a saved world. Choose another name, or remove it.")


def _crc(name: str, tensor: np.ndarray) -> int:
    label = f"{name} {tensor.dtype.name} {list(tensor.shape)}".encode()
    return zlib.crc32(np.ascontiguousarray(tensor).reshape(-1).view(np.uint8).data, zlib.crc32(label))


def _description(values: Any) -> Description:
    given = values["settings"]
    settings = Settings(**given | {"timestep_indices": tuple(given["timestep_indices"])})
    check_settings(settings)
    saved = Description(**values | {"settings": settings})
    texts = saved.checkpoint, saved.fingerprint, saved.precision, saved.platform, saved.prompt
    valid = (
        all(isinstance(text, str) for text in texts)
        and isinstance(saved.tiles, dict)
        and all(type(count) is int and count >= 0 for count in (saved.height, saved.width, saved.seed, saved.frame))
        and 0 < saved.height * saved.width <= MAX_AREA
        and saved.height % TOKEN_PIXELS == saved.width % TOKEN_PIXELS == saved.frame % settings.chunk_size == 0
        and saved.frame < _LAST_FRAME
        and settings.window > 0
        and len(saved.intrinsics) == 4
        and all(map(math.isfinite, saved.intrinsics))
        and abs(saved.pitch) <= 90
    )
    if not valid:
        raise ValueError(saved)
    return saved

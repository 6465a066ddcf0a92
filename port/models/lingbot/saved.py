"""The file of a saved live world: safetensors, with a description in its metadata (docs/formats.md)."""

import json
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import Field, FiniteFloat, StrictInt, TypeAdapter

from port.errors import InputError
from port.io import TensorWriter, read_metadata, read_tensors
from port.io.checksums import bytes_of
from port.models.lingbot.config import Settings
from port.models.lingbot.decoders import DecoderUsed
from port.models.lingbot.inputs.actions import orientation
from port.models.lingbot.inputs.clip import MAX_AREA, TOKEN_PIXELS, check_endless

FORMAT = "worldport-live"
VERSION = 2
_READABLE = ("1", "2")  # version 1 has no pose, and no mean of an 8-bit cache's keys

_CHECKSUM = "checksum"
_TENSOR_ENTRIES_BYTES = 1 << 15  # room in the header for 300 tensors; the 14B model has under 200
_LAST_FRAME = 2**53  # positions are exact in float64 up to here

_Side = Annotated[StrictInt, Field(gt=0, multiple_of=TOKEN_PIXELS)]
_Four = Annotated[list[FiniteFloat], Field(min_length=4, max_length=4)]


@dataclass(frozen=True)
class Description:
    """All of a live world but its tensors."""

    checkpoint: str
    fingerprint: str
    precision: str
    platform: str  # the release, adapter, driver, runtime and kernels that the tiles were chosen for
    tiles: dict[str, str]
    settings: Settings
    height: _Side
    width: _Side
    intrinsics: _Four  # in pixels of the video
    seed: Annotated[StrictInt, Field(ge=0)]
    prompt: str
    frame: Annotated[StrictInt, Field(ge=0, lt=_LAST_FRAME)]  # latent frames made
    pitch: Annotated[FiniteFloat, Field(ge=-90, le=90)]  # degrees above the horizon
    pose: Annotated[list[_Four], Field(min_length=4, max_length=4)] | None = None  # the last frame's, if there is one
    decoder: DecoderUsed | None = None  # None is the Wan VAE's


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
    if (version := metadata.get("version")) not in _READABLE:
        raise InputError(
            f"{path} has format version {version}, and this worldport reads up to {VERSION}. Upgrade worldport."
        )
    text, tensors = metadata.get("description", ""), dict(read_tensors(path))
    stored = tensors.pop(_CHECKSUM, np.empty(0)).tolist()
    if stored != [zlib.crc32(text.encode()) + sum(_crc(name, tensor) for name, tensor in tensors.items())]:
        raise damaged(path, "its checksum does not match")
    try:
        return _description(text), tensors
    except (ValueError, RecursionError, InputError) as error:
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


def _description(text: str) -> Description:
    saved = TypeAdapter(Description).validate_python(json.loads(text))  # pydantic's parser refuses a lone surrogate
    check_endless(saved.settings)
    if saved.height * saved.width > MAX_AREA or saved.frame % saved.settings.chunk_size:
        raise ValueError(saved)
    if saved.frame and saved.pose is None:  # the poses of such a world count from where it was saved
        return replace(saved, pose=orientation(0, saved.pitch).tolist())
    return saved


def _crc(name: str, array: np.ndarray) -> int:
    """Of a name, type, shape and values. It is part of the format; all other files use SHA-256."""
    label = f"{name} {array.dtype.name} {list(array.shape)}".encode()
    return zlib.crc32(bytes_of(array).data, zlib.crc32(label))

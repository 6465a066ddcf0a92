"""Opens safetensors, .pth and GGUF files as unread entries, and finds the other shards of a set."""

import re
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from pydantic import BaseModel, Field

from port.checkpoint.documents import read_json, require_content, validated
from port.checkpoint.gguf_file import read_gguf
from port.checkpoint.weights import Entries, Entry, explaining_memory
from port.errors import CheckpointError
from port.io import read_tensors
from port.io.paths import stays_inside

INDEX = ".index.json"
SUFFIXES = (".safetensors", ".gguf", ".pth", ".pt", ".bin", ".ckpt")

_SHARD = re.compile(r"(.*)-([0-9]{5})-of-([0-9]{5})(\.\w+)")
# Files get renamed, so their first bytes tell the format before their suffix does.
_OPENINGS = {".gguf": rb"GGUF", ".safetensors": rb".{4}\0{4}\{", ".pth": rb"PK\x03\x04|\x80\x02"}


class _Index(BaseModel):
    weight_map: dict[str, str] = Field(min_length=1)


def read_files(paths: Iterable[Path]) -> Entries:
    return joined(map(read_file, paths))


def read_file(path: Path) -> Entries:
    require_content(path)
    suffix = _format_of(path)
    with explaining_memory(path):
        if suffix == ".gguf":
            return read_gguf(path)
        if suffix == ".safetensors":
            return {name: Entry.of(tensor, path) for name, tensor in read_tensors(path, CheckpointError).items()}
        from port.checkpoint.pth import read_pth

        return read_pth(path)


def joined(shards: Iterable[Entries]) -> Entries:
    """The tensors of all the shards together. No name may occur twice."""
    entries: Entries = {}
    for shard in shards:
        for name in shard.keys() & entries.keys():
            raise CheckpointError(
                f"{name} is in both {entries[name].origin} and {shard[name].origin}: the shards come from different "
                "checkpoints. Keep each checkpoint in a folder of its own."
            )
        entries |= shard
    return entries


def shard_set(name: str) -> list[str]:
    """Every file of a numbered set, given one of them; any other file is a set of one."""
    match = _SHARD.fullmatch(name)
    if not match or not int(match[3]):
        return [name]
    return [f"{match[1]}-{number:05}-of-{match[3]}{match[4]}" for number in range(1, int(match[3]) + 1)]


def shards_of(index: Path) -> list[str]:
    """The files that an index names, relative to its folder."""
    listed = validated(
        _Index, read_json(index), f"{index} is no index of shards", "Restore the original, or remove it."
    )
    return sorted({inside(file, index) for file in listed.weight_map.values()})


def inside(name: str, listing: Path) -> str:
    """A file name read from `listing`, refused if it leads out of that file's folder on any system.

    Symbolic links are the folder owner's business: Hugging Face's own cache is made of them.
    """
    if not stays_inside(name) or not name.isprintable() or len(name.encode()) > 255:
        raise CheckpointError(f"{listing} names {name!r}, which is outside its folder. Restore the original file.")
    return str(PurePosixPath(name))


def _format_of(path: Path) -> str:
    with path.open("rb") as file:
        opening = file.read(16)
    for suffix, pattern in _OPENINGS.items():
        if re.match(pattern, opening, re.DOTALL):
            return suffix
    if opening.lstrip().lower().startswith((b"<!doctype", b"<html")):
        raise CheckpointError(f"{path} is a web page, not weights. Save the file behind the page's download link.")
    if path.suffix.lower() not in SUFFIXES:
        raise CheckpointError(f"{path} is not a safetensors, PyTorch or GGUF file. Give the weights in one of those.")
    return path.suffix.lower()

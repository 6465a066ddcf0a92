"""Opens safetensors, .pth and GGUF files as unread entries, and follows an index to its shards."""

from collections.abc import Iterable
from pathlib import Path, PurePosixPath, PureWindowsPath

from port.checkpoint.documents import read_json, require_content
from port.checkpoint.gguf_file import read_gguf
from port.checkpoint.weights import Entries, Entry
from port.errors import CheckpointError
from port.files import read_tensors

PICKLES = (".pth", ".pt", ".bin", ".ckpt")
SUFFIXES = (".safetensors", ".gguf", *PICKLES)


def read_files(paths: Iterable[Path]) -> Entries:
    """The tensors of all the files together. No name may occur twice."""
    entries: Entries = {}
    for path in paths:
        for name, entry in _read_file(path).items():
            if name in entries:
                raise CheckpointError(
                    f"{name} is in both {entries[name].origin} and {path}: the shards come from different "
                    "checkpoints. Download the folder again."
                )
            entries[name] = entry
    return entries


def shards_of(index: Path) -> list[str]:
    """The files that an index names, relative to its folder."""
    weight_map = read_json(index).get("weight_map")
    if not (isinstance(weight_map, dict) and weight_map and all(isinstance(file, str) for file in weight_map.values())):
        raise CheckpointError(f'{index} is damaged: it has no "weight_map" of tensors to files. Download it again.')
    return sorted({inside(file, index) for file in weight_map.values()})


def inside(name: str, listing: Path) -> str:
    """A file name read from `listing`, refused if it leads out of that file's folder on any system.

    Symbolic links are the folder owner's business: Hugging Face's own cache is made of them.
    """
    path = PureWindowsPath(name)
    if path.anchor or ".." in path.parts or not name.isprintable() or len(name.encode()) > 255:
        raise CheckpointError(f"{listing} names {name!r}, which is outside its folder. Restore the original file.")
    return str(PurePosixPath(name))


def _read_file(path: Path) -> Entries:
    require_content(path)
    if path.suffix.lower() == ".gguf":
        return read_gguf(path)
    if path.suffix.lower() in PICKLES:
        from port.checkpoint.pth import read_pth

        tensors = read_pth(path)
    else:
        tensors = read_tensors(path, CheckpointError)
    return {name: Entry.of(tensor, path) for name, tensor in tensors.items()}

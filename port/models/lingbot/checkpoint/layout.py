"""Decides, from file names alone, which files of a folder or repository hold which network."""

import re
from collections.abc import Sequence
from pathlib import PurePosixPath

from port.checkpoint.folders import Layout
from port.checkpoint.tensor_files import INDEX, SUFFIXES, shard_set
from port.errors import CheckpointError
from port.models.lingbot.checkpoint.model import COMPONENTS
from port.models.lingbot.checkpoint.relatives import RELATIVES_FOLDERS

UPSTREAM_NAMES = {
    "text": "models_t5_umt5-xxl-enc-bf16.pth",
    "vae": "Wan2.1_VAE.pth",
    "tokenizer": "google/umt5-xxl/tokenizer.json",
}
_TINY_DECODERS = r"(light)?tae"  # they are only ever named, since people keep one for each of several models
_TOKENIZER_FOLDERS = ("google/umt5-xxl", "tokenizer", "umt5-xxl", ".")


def release_layout() -> Layout:
    folders = [folder for component in COMPONENTS.values() for folder in component.folders]
    return Layout((*folders, *RELATIVES_FOLDERS), _TOKENIZER_FOLDERS)


def title_of(part: str) -> str:
    return COMPONENTS[part].title if part in COMPONENTS else part


def choose(part: str, names: Sequence[str], where: object) -> str | None:
    """The tokenizer, or the index, first shard or only file of a network. Two equal candidates are an error."""
    if part == "tokenizer":
        paths = (str(PurePosixPath(folder, "tokenizer.json")) for folder in _TOKENIZER_FOLDERS)
        return next((path for path in paths if path in names), None)
    candidates = sorted({shard_set(name)[0] for name in names if part_of(name) == part})
    best = [name for name in candidates if _rank(name) == min(map(_rank, candidates))]
    if len(best) > 1:
        fix = "as the checkpoint" if part == "dit" else "to --assets"
        raise CheckpointError(
            f"{where} holds more than one {title_of(part)}: {', '.join(best)}. Give the path of the one you mean {fix}."
        )
    return best[0] if best else None


def part_of(name: str) -> str | None:
    """The component that a file holds, going by its folder or else its name. Later components are asked first."""
    path = PurePosixPath(name.lower())
    if not path.name.endswith((*SUFFIXES, INDEX)) or re.match(_TINY_DECODERS, path.name):
        return None
    if str(path.parent) != ".":
        return next((part for part in COMPONENTS if str(path.parent) in COMPONENTS[part].folders), None)
    part = next(part for part in reversed(COMPONENTS) if re.search(COMPONENTS[part].file_pattern, path.name))
    # Most GGUF files that people have are text encoders, under any name.
    is_other_gguf = path.suffix == ".gguf" and not re.search(r"lingbot|world|wan|\bdit|diffusion", path.name)
    return "text" if part == "dit" and is_other_gguf else part


def _rank(name: str) -> tuple[bool, ...]:
    """Upstream's own file comes first, then safetensors before other formats, and an index before what it lists."""
    return name not in UPSTREAM_NAMES.values(), ".safetensors" not in name, not name.endswith(INDEX)

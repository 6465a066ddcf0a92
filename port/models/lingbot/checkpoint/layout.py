"""Decides, from file names alone, which files of a folder or repository hold which network."""

import re
from collections.abc import Sequence
from pathlib import PurePosixPath

from port.checkpoint.tensor_files import SUFFIXES
from port.errors import CheckpointError

INDEX = ".index.json"
TITLES = {"dit": "DiT", "text": "text encoder", "vae": "VAE", "tokenizer": "tokenizer"}
UPSTREAM_NAMES = {
    "text": "models_t5_umt5-xxl-enc-bf16.pth",
    "vae": "Wan2.1_VAE.pth",
    "tokenizer": "google/umt5-xxl/tokenizer.json",
}
OTHER_MODELS = {
    "high_noise_model": "LingBot-World v1 or Wan 2.2, which is not causal",
    "low_noise_model": "LingBot-World v1 or Wan 2.2, which is not causal",
    "transformer_causal": "LingBot-World v2 causal-pretrain, which needs another sampler",
}
PART_OF_FOLDER = {
    **dict.fromkeys(("transformers", "transformer", "diffusion_models"), "dit"),
    **dict.fromkeys(("text_encoder", "text_encoders"), "text"),
    "vae": "vae",
}
_TOKENIZER_FOLDERS = ("google/umt5-xxl", "tokenizer", "umt5-xxl", ".")
FOLDERS = (*PART_OF_FOLDER, *_TOKENIZER_FOLDERS, *OTHER_MODELS)

_SHARD = re.compile(r"(.*)-([0-9]{5})-of-([0-9]{5})(\.\w+)")


def matters(name: str) -> bool:
    """Whether a checkpoint could be read from a file of this name."""
    path = PurePosixPath(name)
    wanted = name.lower().endswith((*SUFFIXES, INDEX)) or path.name in ("config.json", "tokenizer.json")
    return wanted and str(path.parent) in FOLDERS and not path.name.startswith(".")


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
            f"{where} holds more than one {TITLES[part]}: {', '.join(best)}. Give the path of the one you mean {fix}."
        )
    return best[0] if best else None


def shard_set(name: str) -> list[str]:
    """Every file of a numbered set, given one of them; any other file is a set of one."""
    match = _SHARD.fullmatch(name)
    if not match or not int(match[3]):
        return [name]
    return [f"{match[1]}-{number:05}-of-{match[3]}{match[4]}" for number in range(1, int(match[3]) + 1)]


def part_of(name: str) -> str | None:
    """The network that a file holds, going by its folder or else its name."""
    path = PurePosixPath(name.lower())
    if not path.name.endswith((*SUFFIXES, INDEX)):
        return None
    if str(path.parent) != ".":
        return PART_OF_FOLDER.get(str(path.parent))
    if "vae" in path.name:
        return "vae"
    if re.search(r"(?<![a-z])(um|m)?t5|^text|text.?enc", path.name):
        return "text"
    if path.suffix == ".gguf" and not re.search("lingbot|world|wan", path.name):
        return "text"
    return "dit"


def _rank(name: str) -> tuple[bool, ...]:
    """Upstream's own file comes first, then safetensors before other formats, and an index before what it lists."""
    return name not in UPSTREAM_NAMES.values(), ".safetensors" not in name, not name.endswith(INDEX)

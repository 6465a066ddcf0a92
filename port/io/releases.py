"""Recognises the files of a downloaded model, which has no manifest of ours to list them."""

import re
from pathlib import Path

from safetensors import SafetensorError, safe_open

_OTHER_WEIGHTS = (".pth", ".pt", ".ckpt", ".gguf")
_COMPANIONS = re.compile(r"config\.json|.*\.index\.json|(tokenizer|special_tokens_map|spiece)\w*\.(json|model)")


def is_part_of_a_model(path: Path) -> bool:
    """Whether an existing file holds weights, or is one of those that lie beside weights or a tokenizer."""
    if not path.is_file():
        return False
    if _COMPANIONS.fullmatch(path.name):
        return any(other.name == "tokenizer.json" or _holds_weights(other) for other in path.parent.iterdir())
    return _holds_weights(path)


def tensor_names(path: Path) -> list[str] | None:
    """Of a safetensors file, under any name. None for any other file."""
    try:
        with safe_open(path, framework="numpy") as tensors:
            return list(tensors.keys())
    except (OSError, SafetensorError):
        return None


def _holds_weights(path: Path) -> bool:
    if not path.is_file() or not path.stat().st_size:
        return False
    return path.suffix.lower() in _OTHER_WEIGHTS or any(name.endswith("weight") for name in tensor_names(path) or ())

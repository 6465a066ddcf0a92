"""A checkpoint's `tokenizer.json`, read alike by versions 0.x and 1.x of the tokenizers library."""

from pathlib import Path
from typing import Any

from port.checkpoint.documents import read_json, require_content
from port.errors import CheckpointError


def load_tokenizer(path: Path) -> Any:
    """The library's object that has `encode` and `get_vocab`. It neither pads nor truncates, whatever the file says."""
    from tokenizers import Tokenizer

    try:
        tokenizer: Any = Tokenizer.from_file(str(path))
        if hasattr(tokenizer, "compile"):  # from 1.0 on, a Tokenizer only describes one
            tokenizer.padding = tokenizer.truncation = None
            return tokenizer.compile()
    except Exception as error:  # the library raises nothing narrower
        read_json(path)  # which tells damage from a file of another kind
        raise CheckpointError(
            f"{path} is not a tokenizer that the tokenizers library reads ({error}). "
            "Use the tokenizer.json that came with the text encoder."
        ) from error
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer


def check_tokenizer(path: Path, vocab: int, fewest: int) -> None:
    """Requires a tokenizer whose every id is one of the embedding's `vocab` rows, and that uses `fewest` of them."""
    require_content(path)
    tokens = 1 + max(load_tokenizer(path).get_vocab().values(), default=0)
    if not fewest <= tokens <= vocab:
        raise CheckpointError(
            f"{path} has {tokens} tokens, but the text encoder knows {vocab}, so it is another model's tokenizer. "
            "Use the one that came with the text encoder."
        )

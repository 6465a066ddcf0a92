"""From a prompt, or a file that holds one, to token ids."""

import codecs
import html
import logging
import re
from pathlib import Path

import ftfy
import numpy as np
from tokenizers import Tokenizer

from port.config import TEXT_ROWS
from port.errors import CheckpointError, InputError
from port.files import refuse_lfs_pointer

MAX_TEXT_BYTES = 1 << 20

_MARKED_ENCODINGS = (  # UTF-32 first: its little-endian mark begins with UTF-16's
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_NOT_IN_TEXT = re.compile(r"[\x00-\x08]")  # but common in binary files, and in UTF-16 that is read as UTF-8

logger = logging.getLogger(__name__)


def checked_prompt(prompt: object) -> str:
    if not isinstance(prompt, str):
        raise InputError(f"The prompt is {prompt!r}. Give a string.")
    return prompt


def clean(text: str) -> str:
    """Repair the text and collapse its whitespace, as was done in training."""
    return " ".join(html.unescape(html.unescape(ftfy.fix_text(text))).split())


def tokenize(text: str, tokenizer: Path) -> np.ndarray:
    """Clean `text` and encode it as int32 `[S]`: at most 512 ids, the last of which is `</s>`."""
    ids = _load(tokenizer).encode(clean(text)).ids
    if len(ids) > TEXT_ROWS:
        logger.warning("The prompt has %d tokens and is cut at %d: its end is ignored.", len(ids), TEXT_ROWS)
        ids = [*ids[: TEXT_ROWS - 1], ids[-1]]
    return np.array(ids, dtype=np.int32)


def read_text(path: Path) -> str:
    """A small text file in UTF-8, UTF-16 or UTF-32. A legacy code page cannot be told apart, so it is refused."""
    try:
        refuse_lfs_pointer(path)
        with path.open("rb") as file:
            data = file.read(MAX_TEXT_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    if len(data) > MAX_TEXT_BYTES:
        raise InputError(f"{path} is over {MAX_TEXT_BYTES >> 20} MiB, too long for a prompt. Check the path.")
    not_text = f"{path} is not Unicode text. Save it as plain text in UTF-8."
    try:
        text = data.decode(_encoding(data))
    except UnicodeDecodeError as error:
        raise InputError(not_text) from error
    if _NOT_IN_TEXT.search(text):
        raise InputError(not_text)
    if text.startswith("{\\rtf"):
        raise InputError(f"{path} is rich text (RTF). Save it as plain text in UTF-8.")
    return text


def _encoding(data: bytes) -> str:
    for mark, encoding in _MARKED_ENCODINGS:
        if data.startswith(mark):
            return encoding
    even, odd = data[::2].count(0), data[1::2].count(0)
    if max(even, odd) > len(data) / 4:  # unmarked UTF-16, in which a Latin letter has one zero byte
        return "utf-16-le" if odd > even else "utf-16-be"
    return "utf-8-sig"


def _load(path: Path) -> Tokenizer:
    try:
        tokenizer = Tokenizer.from_file(str(path))
    except Exception as error:  # the library raises nothing narrower
        raise CheckpointError(f"Cannot load the tokenizer {path} ({error}). Download or convert it again.") from error
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer

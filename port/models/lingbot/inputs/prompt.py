"""From a prompt, or a file that holds one, to token ids."""

import html
import logging
import re
from pathlib import Path

import ftfy
import numpy as np

from port.checkpoint.tokenizer import load_tokenizer
from port.errors import InputError
from port.io.text import read_unicode
from port.models.lingbot.config import TEXT_ROWS

MAX_TEXT_BYTES = 1 << 20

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
    ids = load_tokenizer(tokenizer).encode(clean(text)).ids
    if len(ids) > TEXT_ROWS:
        logger.warning("The prompt has %d tokens and is cut at %d: its end is ignored.", len(ids), TEXT_ROWS)
        ids = [*ids[: TEXT_ROWS - 1], ids[-1]]
    return np.array(ids, dtype=np.int32)


def read_text(path: Path) -> str:
    """A small file of plain text."""
    text = read_unicode(path, MAX_TEXT_BYTES, "That is too long for a prompt: check the path.")
    if _NOT_IN_TEXT.search(text):
        raise InputError(f"{path} is not Unicode text. Save it as plain text in UTF-8.")
    if text.startswith("{\\rtf"):
        raise InputError(f"{path} is rich text (RTF). Save it as plain text in UTF-8.")
    return text

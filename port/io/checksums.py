"""SHA-256 of arrays, files and values. Users' files store these values, so none of them may ever change."""

import hashlib
from pathlib import Path

import numpy as np


def bytes_of(array: np.ndarray) -> np.ndarray:
    """The row-major bytes, with no copy if the array is contiguous."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def checksum(array: np.ndarray) -> str:
    """SHA-256 of the values. Dumps store it, and a checkpoint's fingerprint is built from it."""
    return hashlib.sha256(bytes_of(array).data).hexdigest()


def file_checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def key_of(*facts: object) -> str:
    """A name for these plain values, in the cache."""
    return hashlib.sha256(ascii(facts).encode()).hexdigest()

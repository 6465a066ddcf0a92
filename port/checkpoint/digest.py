"""The hash of a tensor, and the fingerprint made from such hashes. Dumps and saved worlds name it: it never changes."""

import hashlib
from collections.abc import Mapping

import numpy as np

from port.checkpoint.threads import in_parallel
from port.io.checksums import bytes_of, checksum

_PIECE_BYTES = 1 << 26  # part of the format: a tensor's hash is that of its pieces' checksums


def digest(tensor: np.ndarray) -> bytes:
    """A hash of the tensor's type, shape and values."""
    data = bytes_of(tensor)
    pieces = in_parallel(checksum, [data[first : first + _PIECE_BYTES] for first in range(0, data.size, _PIECE_BYTES)])
    return hashlib.sha256(f"{tensor.dtype.name}{list(tensor.shape)}".encode() + bytes.fromhex("".join(pieces))).digest()


def fingerprint(digests: Mapping[str, bytes]) -> str:
    """The same for the same tensors, however they were ordered or cut into files."""
    return hashlib.sha256(b"".join(name.encode() + digests[name] for name in sorted(digests))).hexdigest()

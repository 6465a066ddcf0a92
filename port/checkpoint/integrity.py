"""Proves that a ported checkpoint's tensors are those that were written.

Hashing takes seconds for each 10 GB, so a large checkpoint that has passed is remembered in the cache. It is hashed
again when anything has written to its files, and now and then in case the disk itself has changed them.
"""

import logging
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path

from port.checkpoint.digest import digest, fingerprint
from port.checkpoint.manifest import MANIFEST, Manifest
from port.checkpoint.threads import in_parallel
from port.checkpoint.weights import Entries, size_of
from port.errors import CheckpointError
from port.io.checksums import key_of
from port.resources import cache_dir

Digests = Mapping[str, Mapping[str, bytes]]  # by file, then by tensor

_ALWAYS_HASHED_BYTES = 1 << 28
_REMEMBERED_SECONDS = 30 * 24 * 3600
_RESTORE = "Copy it again, or make the checkpoint again with `port convert` or `port synth`."

_log = logging.getLogger(__name__)


def fingerprint_of(files: Mapping[str, list[str]], digests: Digests, optional: Collection[str]) -> str:
    """A checkpoint's fingerprint, given each component's files."""
    shards = [(part, digests[file]) for part in files if part not in optional for file in files[part]]
    return fingerprint({f"{part}/{name}": shard[name] for part, shard in shards for name in shard})


def check_intact(
    folder: Path, manifest: Manifest, shards: Mapping[str, Entries], optional: Collection[str], recheck: bool
) -> None:
    """Refuses damaged weights. `recheck` trusts no earlier check."""
    size = sum(map(size_of, shards.values()))
    if size <= _ALWAYS_HASHED_BYTES:
        _compare(folder, manifest, _digests(shards), optional)
        return
    record = cache_dir() / "checked" / key_of(str(folder.resolve()))
    stamp = key_of(manifest.fingerprint, manifest.hashes, [_stamp(folder / file) for file in shards]).encode()
    if recheck or not _is_remembered(record, stamp):
        _log.info("Checking the %.1f GB of %s for damage. Later starts skip this.", size / 1e9, folder)
        with suppress(OSError):
            record.unlink()
        _compare(folder, manifest, _digests(shards), optional)
        _remember(record, stamp)


def _digests(shards: Mapping[str, Entries]) -> Digests:
    tensors = [entry for shard in shards.values() for entry in shard.values()]
    hashed = iter(in_parallel(lambda entry: digest(entry.load()), tensors))
    return {file: {name: next(hashed) for name in shard} for file, shard in shards.items()}


def _compare(folder: Path, manifest: Manifest, digests: Digests, optional: Collection[str]) -> None:
    damaged = [folder / file for file in digests if manifest.hashes.get(file) not in (None, fingerprint(digests[file]))]
    if damaged or fingerprint_of(manifest.files, digests, optional) != manifest.fingerprint:
        where = damaged[0] if damaged else folder
        raise CheckpointError(f"{where} is damaged: its weights do not match the hash in {MANIFEST}. {_RESTORE}")


def _stamp(path: Path) -> tuple[int, ...]:
    """A program can set the time of modification back, but not the time of change."""
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _is_remembered(record: Path, stamp: bytes) -> bool:
    try:
        return record.read_bytes() == stamp and time.time() - record.stat().st_mtime < _REMEMBERED_SECONDS
    except OSError:
        return False


def _remember(record: Path, stamp: bytes) -> None:
    with suppress(OSError):  # with no cache to write to, each start checks
        record.parent.mkdir(parents=True, exist_ok=True)
        record.write_bytes(stamp)

"""Folders in the cache that are made once, by one process at a time, and made again if stale or damaged."""

import logging
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import TypeVar

from filelock import FileLock, Timeout

from port.errors import CheckpointError
from port.io.atomic import make_folder_ready
from port.io.scratch import scratch_in, sweep
from port.resources import cache_dir

Contents = TypeVar("Contents")

_STAMP = "stamp"

_log = logging.getLogger(__name__)


def is_cached(slot: str) -> bool:
    return (_folder(slot) / _STAMP).is_file()


def cached(slot: str, stamp: str, fill: Callable[[Path], object], read: Callable[[Path], Contents]) -> Contents:
    """`read` of the folder `slot`, after `fill` has made it unless it is there, bears `stamp` and can be read."""
    folder = _folder(slot)
    sweep(folder.parent)
    with suppress(CheckpointError, OSError):
        return _read_fresh(folder, stamp, read)
    with _locked(folder):
        with suppress(CheckpointError, OSError):
            return _read_fresh(folder, stamp, read)  # another process made it while we waited
        _refill(folder, stamp, fill)
        return read(folder)


def _folder(slot: str) -> Path:
    return cache_dir() / "checkpoints" / slot


def _locked(folder: Path) -> AbstractContextManager[object]:
    lock = FileLock(folder.with_name(f".{folder.name}.lock"))
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        return lock.acquire(timeout=2)
    except Timeout:
        _log.info("Waiting for another command that is filling %s.", folder)
        return lock.acquire()
    except OSError as error:
        raise CheckpointError(
            f"Cannot write to the cache {folder.parent}: {error.strerror}. Set WORLDPORT_CACHE to a writable folder."
        ) from error


def _read_fresh(folder: Path, stamp: str, read: Callable[[Path], Contents]) -> Contents:
    if (folder / _STAMP).read_bytes() != stamp.encode():
        raise CheckpointError(f"{folder} is stale.")
    return read(folder)


def _refill(folder: Path, stamp: str, fill: Callable[[Path], object]) -> None:
    with scratch_in(folder.parent) as scratch:
        new = scratch / "new"
        new.mkdir()
        fill(new)
        (new / _STAMP).write_bytes(stamp.encode())
        make_folder_ready(new, folder)
        if folder.exists():
            folder.rename(scratch / "old")  # at once, so that nobody reads half of it
        new.rename(folder)

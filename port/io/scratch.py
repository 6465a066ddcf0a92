"""Hidden folders in which outputs are made. The next run clears away one whose process was killed.

A scratch folder is locked while its process lives. If it replaces files of the folder that it lies in, the old ones
first move to its `leaving/`, and then the new ones come from its `arriving/`. So whenever that is cut short, the
scratch folder itself tells how to make the folder whole again.
"""

import glob
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from port.io.interrupts import uninterrupted

PATTERN = ".worldport-????????.tmp"
LEAVING, ARRIVING = "leaving", "arriving"

_LOCK = "lock"

_in_use: set[str] = set()  # by this process. To try their locks would hold them open while another thread removes them.


@contextmanager
def scratch_in(folder: Path) -> Iterator[Path]:
    """Yield a new hidden folder in `folder`, and remove it afterwards."""
    sweep(folder)
    scratch = folder / PATTERN.replace("????????", secrets.token_hex(4))
    lock = FileLock(scratch / _LOCK, thread_local=False)
    scratch.mkdir()
    try:
        _in_use.add(scratch.name)
        with suppress(NotImplementedError, OSError):  # on a file system without locks, nothing is ever swept
            lock.acquire()
        yield scratch
    finally:
        with uninterrupted(), ExitStack() as at_last:
            at_last.callback(_in_use.discard, scratch.name)
            try:
                _settle(scratch)
            finally:
                lock.release()
            shutil.rmtree(scratch, ignore_errors=True)


def sweep(folder: Path) -> None:
    """Clear away the scratch folders that this user's killed processes left in `folder`."""
    for scratch in [folder / name for name in glob.glob(PATTERN, root_dir=folder)]:  # noqa: PTH207 - never raises
        with suppress(NotImplementedError, OSError):  # a lock's Timeout is an OSError
            is_candidate = scratch.name not in _in_use and _is_mine(scratch)
            # One that holds nothing else may be about to take its lock.
            if is_candidate and any(entry.name != _LOCK for entry in scratch.iterdir()):
                with FileLock(scratch / _LOCK, timeout=0):
                    _settle(scratch)
                shutil.rmtree(scratch)


def files_in(folder: Path) -> list[str]:
    """Relative to `folder`, at any depth. JSON comes last, so that no manifest is moved in ahead of what it lists."""
    files = (Path(root, name).relative_to(folder) for root, _, names in os.walk(folder) for name in names)
    return [file.as_posix() for file in sorted(files, key=lambda file: (file.suffix == ".json", file))]


def move(name: str, source: Path, target: Path) -> None:
    (target / name).parent.mkdir(parents=True, exist_ok=True)
    (source / name).rename(target / name)


def _settle(scratch: Path) -> None:
    """Finish a swap once all the old files have left; until then, undo it. Nothing is overwritten."""
    source = scratch / (ARRIVING if (scratch / ARRIVING).exists() else LEAVING)
    for name in files_in(source) if _is_mine(source) else []:
        if not os.path.lexists(scratch.parent / name):
            move(name, source, scratch.parent)
    shutil.rmtree(scratch / LEAVING, ignore_errors=True)  # before ARRIVING goes, or these would be put back


def _is_mine(folder: Path) -> bool:
    return folder.is_dir() and not folder.is_symlink() and (os.name != "posix" or folder.stat().st_uid == os.geteuid())

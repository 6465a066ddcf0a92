"""Writes a checkpoint or a dump. In one that exists, only the files that its manifest lists are ever touched."""

import filecmp
import gc
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from port.errors import InputError
from port.io.atomic import make_folder_ready, refuse_owned, refusing, sync_folder
from port.io.interrupts import uninterrupted
from port.io.ownership import FolderKind
from port.io.paths import real, same_file, user_path
from port.io.scratch import ARRIVING, LEAVING, PATTERN, files_in, move, scratch_in, sweep

_LITTER = (PATTERN, ".DS_Store", "Thumbs.db", "desktop.ini", "lost+found")


def check_writable_folder(path: Path, kind: FolderKind, inputs: Iterable[str | Path] = ()) -> None:
    """Refuse a destination that `replacing_folder` could not or must not fill, as when it is one of `inputs`."""
    with refusing(path):
        target = real(path)
        refuse_owned(path)
        sweep(target.parent)
        with scratch_in(next(folder for folder in (target, *target.parents) if folder.exists())):
            replaced = [target, *(target / name for name in _replaceable(path, kind))]
    for source in inputs:
        if any(same_file(user_path(source), file) for file in replaced):
            raise InputError(f"Will not replace {path}: {source} is an input of this run. Choose another output.")


@contextmanager
def replacing_folder(path: Path, kind: FolderKind) -> Iterator[Path]:
    """Yield an empty folder, whose files take the place of the `kind` at `path` only if the block succeeds.

    Nothing in either folder may be open or mapped when the block ends, or Windows refuses to move it.
    """
    check_writable_folder(path, kind)
    target = real(path)
    with refusing(path):
        target.parent.mkdir(parents=True, exist_ok=True)
    with scratch_in(target if target.exists() else target.parent) as scratch:
        new = scratch / "new"
        new.mkdir()
        yield new
        if target.exists():
            gc.collect()  # an earlier reader may live on in a cycle, as a dump's calls do, with its files mapped
        make_folder_ready(new, target)
        with uninterrupted():
            if target.exists():
                _swap(new, path, kind)
            else:
                new.rename(target)
    sync_folder(target)
    sync_folder(target.parent)


def _replaceable(path: Path, kind: FolderKind) -> list[str]:
    """Our files in `path`, which must be new, empty or of this kind."""
    if not path.exists():
        return []
    own = kind.own_files(path)
    if not own and not all(any(map(entry.match, _LITTER)) for entry in path.iterdir()):
        raise InputError(
            f"Will not replace {path}: it holds other files, and no valid {kind.manifest} of a {kind.title}. "
            "Choose an empty or new folder."
        )
    return [name for name in own if (path / name).is_file() or (path / name).is_symlink()]


def _swap(new: Path, path: Path, kind: FolderKind) -> None:
    target = real(path)
    old = _replaceable(path, kind)  # again, since it may have been filled while we worked
    for name in sorted(set(files_in(new)) - set(old)):
        if _is_in_the_way(target, name, new / name):
            raise InputError(
                f"Will not replace {path}: {name} would overwrite a file that its {kind.manifest} does not list. "
                "Move that away, or choose another folder."
            )
    with scratch_in(target) as scratch:  # which moves the new files in as it closes, or else the old ones back
        for name in old:
            move(name, target, scratch / LEAVING)
        new.rename(scratch / ARRIVING)
    for emptied in sorted({folder for name in old for folder in Path(name).parents[:-1]}, reverse=True):
        with suppress(OSError):
            (target / emptied).rmdir()


def _is_in_the_way(target: Path, name: str, new: Path) -> bool:
    """Whether the user has something else under this name, or a file where it needs a folder."""
    if os.path.lexists(target / name):
        return not ((target / name).is_file() and filecmp.cmp(target / name, new, shallow=False))
    return any(os.path.lexists(target / folder) and not (target / folder).is_dir() for folder in Path(name).parents)

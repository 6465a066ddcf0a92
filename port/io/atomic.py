"""A file is written under another name near its destination, and renamed once it is complete and on the disk."""

import errno
import itertools
import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from port.errors import InputError
from port.io.guard import is_output, note_output, refuse_input
from port.io.ownership import owner_of
from port.io.paths import real
from port.io.releases import is_part_of_a_model
from port.io.scratch import scratch_in


def claim_outputs(*paths: Path | None) -> None:
    """Name the files that a command will write. Each must be writable, and neither an input nor another output."""
    for path in filter(None, paths):
        check_writable(path)
        note_output(path)


def check_writable(path: Path) -> None:
    """Refuse a destination that `replacing` could not or must not fill. Nothing is created."""
    with refusing(path):
        target = real(path)
        if target.exists() and not target.is_file():
            kind = "a folder" if target.is_dir() else "not a regular file"
            raise InputError(f"Cannot write {path}: it is {kind}. Give the name of a file.")
        refuse_input(path)
        refuse_owned(path)
        if is_part_of_a_model(path):
            raise InputError(f"Will not write {path}: it is part of a model's weights. Choose another output.")
        with scratch_in(next(folder for folder in target.parents if folder.exists())) as scratch:
            (scratch / f"new{target.suffix}").touch()


def refuse_owned(path: Path) -> None:
    # A checkpoint's file may itself be a link, as in Hugging Face's cache.
    if owner := owner_of(real(path)) or owner_of(real(path.parent) / path.name):
        raise InputError(f"Will not write {path}: it is part of {owner}. Choose another output.")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield an empty temporary file with the suffix of `path`: renamed to it on success, removed on failure."""
    check_writable(path)
    target = real(path)
    with refusing(path):
        target.parent.mkdir(parents=True, exist_ok=True)
    with scratch_in(target.parent) as scratch:
        temporary = scratch / f"new{target.suffix}"
        _create(temporary, like=target)
        with _becoming(temporary, path):
            yield temporary


def write_text(path: Path, text: str) -> None:
    with replacing(path) as temporary:
        temporary.write_bytes(text.encode())


@contextmanager
def growing(path: Path, unique: bool = False) -> Iterator[tuple[Path, Path]]:
    """`replacing` for a file that is of use unfinished: it grows as `NAME.partial.EXT`, which a failure leaves.

    Yields that file and its destination. With `unique` nothing is replaced: that is `path`, or else `NAME-2.EXT`...
    """
    check_writable(path)
    with refusing(path):
        real(path).parent.mkdir(parents=True, exist_ok=True)
        partial, path = _claim_unique(path) if unique else (_claim_partial(path), path)
    with _becoming(partial, path):
        yield partial, path


def make_ready(new: Path, old: Path) -> None:
    """Put `new` on the disk, and give it the owner and permissions of the file that it will replace."""
    _sync(new, os.O_RDWR)  # Windows syncs only what is open for writing
    with suppress(OSError):  # there is no such file, or the file system has no permissions
        shutil.copymode(old, new)
        if os.name == "posix":
            os.chown(new, -1, old.stat().st_gid)
            os.chown(new, old.stat().st_uid, -1)  # which only root may change


def make_folder_ready(new: Path, old: Path) -> None:
    """`make_ready` for each file. What was copied from a read-only place would not let itself be synced or moved."""
    for path in new.rglob("*"):
        if not path.stat().st_mode & stat.S_IWUSR:
            path.chmod(path.stat().st_mode | stat.S_IWUSR)
        if path.is_file():
            make_ready(path, old / path.relative_to(new))


def sync_folder(folder: Path) -> None:
    """Make the renames in a folder outlast a power cut, on the systems that offer it."""
    with suppress(OSError):
        _sync(folder, os.O_RDONLY)


@contextmanager
def refusing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another output.") from error


@contextmanager
def _becoming(temporary: Path, path: Path) -> Iterator[None]:
    try:
        yield
        target = real(path)
        make_ready(temporary, target)
        temporary.replace(target)
        sync_folder(target.parent)
    except OSError as error:
        if error.errno and error.filename in (None, str(temporary)):
            error.filename = str(path)  # a failed write names no file, or one that the user never gave
        raise


def _sync(path: Path, flags: int) -> None:
    descriptor = os.open(path, flags)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # a file system that has no such call
            raise
    finally:
        os.close(descriptor)


def _claim_partial(path: Path) -> Path:
    """Create a file under a name that is free, since an earlier run may have got further or still be running."""
    path = real(path) if path.is_symlink() else path
    partials = _numbered(path.with_stem(f"{path.stem}.partial"))
    return next(partial for partial in partials if not is_output(partial) and _create(partial, like=path))


def _claim_unique(path: Path) -> tuple[Path, Path]:
    """Whoever creates a name's partial file holds the name, until the rename makes the name itself exist."""
    names = _numbered(path)
    while True:
        name = next(names)
        partial = name.with_stem(f"{name.stem}.partial")
        if _create(partial, like=name):
            if not os.path.lexists(name):
                return partial, name
            partial.unlink()


def _numbered(path: Path) -> Iterator[Path]:
    yield path
    yield from (path.with_stem(f"{path.stem}-{number}") for number in itertools.count(2))


def _create(path: Path, like: Path) -> bool:
    """Whether the name was free. Others can read the new file only if they can read `like`."""
    mode = stat.S_IMODE(like.stat().st_mode) | stat.S_IRUSR | stat.S_IWUSR if like.exists() else 0o666
    try:
        path.touch(mode, exist_ok=False)
    except FileExistsError:
        return False
    return True

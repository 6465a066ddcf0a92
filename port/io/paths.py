"""What a path names."""

import os
from pathlib import Path, PureWindowsPath


def user_path(path: str | Path) -> Path:
    """A shell leaves `~` alone in quotes and after `--flag=`, and a folder of that name is dangerous to remove."""
    return Path(os.path.expanduser(path))  # noqa: PTH111 - Path's own fails on a name such as ~draft.png


def stays_inside(name: str) -> bool:
    """Whether a name that a manifest lists lies under the manifest's folder, on every system."""
    path = PureWindowsPath(name)  # which knows the separators of all
    return not path.anchor and ".." not in path.parts


def real(path: Path) -> Path:
    """Absolute and with every link followed. Unlike `Path.resolve`, it does not fail on a loop."""
    return Path(os.path.realpath(path))


def same_file(first: Path, second: Path) -> bool:
    try:
        return first.samefile(second)
    except OSError:
        return False


def identity(path: Path) -> tuple[int, int] | None:
    """What all names of an existing file share."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino

"""Refuses work that a disk has no room for, before it starts."""

import shutil
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from port.errors import CheckpointError


class Need(NamedTuple):
    what: str
    folder: Path  # need not exist yet
    size: int


def require_space(needs: Sequence[Need]) -> None:
    """Needs on the same disk add up."""
    by_disk = defaultdict(list)
    for need in needs:
        by_disk[_existing(need.folder).stat().st_dev].append(need)
    for shared in by_disk.values():
        free = shutil.disk_usage(_existing(shared[0].folder)).free
        if sum(need.size for need in shared) > free:
            sizes = " and ".join(f"{need.what} needs {need.size / 1e9:.1f} GB in {need.folder}" for need in shared)
            raise CheckpointError(
                f"There is too little room: {sizes}, but that disk has {free / 1e9:.1f} GB free. Free some space or "
                "write somewhere else (HF_HOME moves downloads, and WORLDPORT_CACHE moves converted checkpoints)."
            )


def _existing(path: Path) -> Path:
    path = path.resolve()
    return next(folder for folder in (path, *path.parents) if folder.exists())

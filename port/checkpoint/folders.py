"""A release in a folder on this computer."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath

from port.checkpoint.tensor_files import INDEX, SUFFIXES
from port.io import note_input


@dataclass(frozen=True)
class Layout:
    """The subfolders in which a model's releases keep their files."""

    networks: tuple[str, ...]
    tokenizers: tuple[str, ...]

    @property
    def folders(self) -> set[str]:
        return {".", *self.networks, *self.tokenizers}

    def matters(self, name: str) -> bool:
        """Whether a checkpoint could be read from a file of this name."""
        path = PurePosixPath(name)
        wanted = name.lower().endswith((*SUFFIXES, INDEX)) or path.name in ("config.json", "tokenizer.json")
        return wanted and str(path.parent) in self.folders and not path.name.startswith(".")


class Folder:
    """A local folder. Given a network's file or subfolder, it is the release around it, with that path `chosen`."""

    def __init__(self, path: Path, layout: Layout) -> None:
        self.layout = layout
        self.path = Path(os.path.abspath(path))  # noqa: PTH100 - resolving would follow links out of the folder
        folder = self.path if self.path.is_dir() else self.path.parent
        self.root = folder.parent if folder.name in layout.networks else folder
        self.chosen = "" if self.path == self.root else self.path.relative_to(self.root).as_posix()
        self.name = self.path.stem if self.path.is_file() else self.root.name

    def __str__(self) -> str:
        return str(self.path)

    @cached_property
    def names(self) -> list[str]:
        folders = [self.root / folder for folder in self.layout.folders]
        paths = [path for folder in folders if folder.is_dir() for path in folder.iterdir()]
        return sorted(filter(self.layout.matters, (path.relative_to(self.root).as_posix() for path in paths)))

    def size(self, name: str) -> int:
        path = self.fetch(name)
        return path.stat().st_size if path.is_file() else 0

    def has_locally(self, name: str) -> bool:
        return True

    def fetch(self, name: str) -> Path:
        return self.root / name

    def fetch_all(self, names: Sequence[str]) -> Iterator[Path]:
        return map(self.fetch, names)

    def stamp(self) -> object:
        """Changes when a file that matters does."""
        paths = [path for path in (self.path, *map(self.fetch, self.names)) if path.is_file()]
        for path in paths:
            note_input(path)  # a run that finds them converted in the cache never opens them
        return [(str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in paths]

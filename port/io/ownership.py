"""Which files in a folder are worldport's own: those that a valid manifest lists. All others are the user's."""

import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

from port.io.paths import stays_inside
from port.io.scratch import PATTERN

RAW_INDEX, RAW_WEIGHTS = "raw/index.json", "raw/weights"

_MOST_MANIFEST_BYTES = 1 << 30


@dataclass(frozen=True)
class FolderKind:
    """A kind of folder that worldport writes. `listed` gives the files that its manifest names."""

    title: str
    manifest: str
    format: str
    listed: Callable[[Any], Iterable[str]]
    extras: tuple[str, ...] = ()  # folders that it reads but does not list, since users fill them too

    def own_files(self, folder: Path) -> list[str]:
        """Relative to `folder`, the manifest first. Without a valid manifest there are none."""
        path = folder / self.manifest
        try:
            if not path.is_file() or path.stat().st_size > _MOST_MANIFEST_BYTES:
                return []
            document = json.loads(path.read_bytes())
            if document["format"] != self.format:
                return []
            return list(dict.fromkeys([self.manifest, *filter(stays_inside, self.listed(document))]))
        except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
            return []


def raw_file(tensor: str) -> str:
    """Where a dump keeps a tensor's bare bytes."""
    return f"raw/{quote(tensor, safe='@()')}.bin"


def raw_weight_file(weight: str) -> str:
    return f"{RAW_WEIGHTS}/{quote(weight, safe='')}.bin"


def _checkpoint_files(manifest: Any) -> list[str]:
    return ["tokenizer.json", *(file for files in manifest["files"].values() for file in files)]


def _dump_files(manifest: Any) -> list[str]:
    files = [*(entry["file"] for entry in manifest["stored"].values()), *map(raw_file, manifest["tensors"])]
    weights = manifest.get("raw_weights")
    return files if weights is None else [*files, RAW_INDEX, *map(raw_weight_file, weights)]


CHECKPOINT = FolderKind("ported checkpoint", "manifest.json", "worldport-checkpoint", _checkpoint_files, ("example",))
DUMP = FolderKind("dump", "dump.json", "worldport-dump", _dump_files)
SYNTHETIC = FolderKind("synthetic checkpoint", "synth.json", "worldport-synth", lambda manifest: manifest["files"])
PROGRAM = FolderKind("compiled program", "program.json", "worldport-program", lambda manifest: manifest["files"])


def owner_of(path: Path) -> str | None:
    """The checkpoint or dump that the absolute `path` is a part of, in words."""
    for folder in path.parents:
        if folder.match(PATTERN):  # whatever lies around it, this is still being written
            return None
        for kind in (CHECKPOINT, DUMP, SYNTHETIC, PROGRAM):
            own, relative = kind.own_files(folder), path.relative_to(folder)
            # Some file systems ignore case.
            if own and (relative.as_posix().lower() in map(str.lower, own) or relative.parts[0] in kind.extras):
                return f"the {kind.title} {folder}"
    return None

"""Finds shipped files and the cache, in a checkout and in an installed wheel alike."""

import importlib.metadata
import os
from pathlib import Path

import platformdirs

CACHE_VARIABLE = "WORLDPORT_CACHE"
_PACKAGE = Path(__file__).resolve().parent


def shipped(relative: str) -> Path:
    """A file or folder under `layers/` or `weights/`. The wheel carries those inside the package."""
    bundled = _PACKAGE / "_shipped"
    return (bundled if bundled.is_dir() else _PACKAGE.parent) / relative


def cache_dir() -> Path:
    """Where converted checkpoints and tuning results are kept. `WORLDPORT_CACHE` moves it."""
    return Path(os.environ.get(CACHE_VARIABLE) or platformdirs.user_cache_dir("worldport"))


def installed_version(package: str) -> str | None:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return None

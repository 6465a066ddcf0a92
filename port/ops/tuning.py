"""Which tile each problem gets on a device: of those that pass the self-check, the fastest known.

That is `port tune`'s choice for the problem, or else the self-check's for the default tile, or else the default.
"""

import contextlib
import functools
import hashlib
import json
import logging
import os
import re
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from pathlib import Path
from typing import TypeVar

from port.errors import DeviceError
from port.gpu import Device, Use
from port.io import note_input, replacing
from port.resources import CACHE_VARIABLE, cache_dir

T = TypeVar("T")

logger = logging.getLogger(__name__)

_fixed: ContextVar[dict[str, str]] = ContextVar("fixed tiles")


class Tuning:
    """Choices by problem. One that names a tile which is no longer a candidate is ignored, so none goes stale."""

    def __init__(self, file: Path) -> None:
        self.file = file
        self.choices = _read(file)
        self._trial: tuple[int, dict[str, str]] | None = None

    def pick(self, problem: str, candidates: Sequence[T]) -> T:
        """`candidates` come default first. Dispatches must carry `problem` as their label."""
        if self._trial:
            rank, tried = self._trial
            if rank < len(candidates):
                tried[problem] = repr(candidates[rank])
                return candidates[rank]
        elif chosen := _fixed.get(self.choices).get(problem):
            return next((tile for tile in candidates if _is_named(tile, chosen)), candidates[0])
        return candidates[0]

    @contextlib.contextmanager
    def trial(self, rank: int) -> Iterator[dict[str, str]]:
        """Give each problem its candidate of this rank. Yields the problems that had one, and which it was."""
        self._trial = rank, {}
        try:
            yield self._trial[1]
        finally:
            self._trial = None

    def save(self, choices: dict[str, str]) -> None:
        """Add to what earlier runs found for other sizes."""
        self.choices = _read(self.file) | choices
        self.file.parent.mkdir(parents=True, exist_ok=True)
        with replacing(self.file) as temporary:
            temporary.write_text(json.dumps(self.choices, indent=1, ensure_ascii=False) + "\n", encoding="utf-8")


def _is_named(tile: object, name: str) -> bool:
    """Files name a tile by its `repr`. Only the values count, so that a field can be renamed, or added at the end."""
    values, named = (re.findall(r"=([^,)]+)", text) for text in (repr(tile), name))
    return values[: len(named)] == named if named else repr(tile) == name


def _read(file: Path) -> dict[str, str]:
    note_input(file)
    try:
        return {str(problem): str(tile) for problem, tile in json.loads(file.read_bytes()).items()}
    except FileNotFoundError:
        return {}
    except (OSError, ValueError, AttributeError):
        logger.warning("%s cannot be read, so the default tiles are used. `port tune` writes it anew.", file)
        return {}


@functools.cache
def _open(identity: str, _moved_to: str | None) -> Tuning:
    """Each dispatch asks, and finding the folder takes longer than the rest of a dispatch."""
    return Tuning(cache_dir() / "tuning" / f"{hashlib.sha256(identity.encode()).hexdigest()[:16]}.json")


def tuning_of(device: Device) -> Tuning:
    adapter = device.adapter
    return _open(f"{adapter.name}/{adapter.driver}/{adapter.runtime}/{device.kernels}", os.environ.get(CACHE_VARIABLE))


def tiles_of(device: Device) -> dict[str, str]:
    """A copy of the choices that hold in this thread now."""
    return dict(_fixed.get(device.checker.faster | tuning_of(device).choices))


@contextlib.contextmanager
def tiles_fixed(tiles: dict[str, str]) -> Iterator[None]:
    """In this thread alone, these choices take the place of the tuned ones."""
    token = _fixed.set(tiles)
    try:
        yield
    finally:
        _fixed.reset(token)


def pick(device: Device, problem: str, candidates: Sequence[T], use: Use) -> T:
    if not candidates:
        raise DeviceError(f"No tile for {problem} fits the limits of {device.adapter.name}.")

    def choose(allowed: Sequence[T]) -> T:
        if device.hardware.is_cpu:
            return allowed[0]
        faster = _fixed.get(device.checker.faster).get(use.name(allowed[0]), "")
        ranked = sorted(allowed, key=lambda tile: not _is_named(tile, faster)) if faster else allowed
        return tuning_of(device).pick(problem, ranked)

    return device.checker.first_right(use, candidates, choose)

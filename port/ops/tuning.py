"""Which tile each problem gets on a device: the one that `port tune` found fastest, or else the default."""

import contextlib
import functools
import hashlib
import json
import logging
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from port.errors import DeviceError
from port.files import replacing
from port.gpu import Device
from port.resources import CACHE_VARIABLE, cache_dir

T = TypeVar("T")

logger = logging.getLogger(__name__)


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
        elif chosen := self.choices.get(problem):
            return next((tile for tile in candidates if repr(tile) == chosen), candidates[0])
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


def _read(file: Path) -> dict[str, str]:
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


def pick(device: Device, problem: str, candidates: Sequence[T]) -> T:
    if not candidates:
        raise DeviceError(f"No tile for {problem} fits the limits of {device.adapter.name}.")
    return candidates[0] if device.is_cpu else tuning_of(device).pick(problem, candidates)

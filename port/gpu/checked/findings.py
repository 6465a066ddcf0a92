"""What the self-check is asked, what it finds, and the file in the cache that keeps it."""

import contextlib
import functools
import hashlib
import importlib.metadata
import platform
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

from filelock import FileLock
from pydantic import BaseModel

from port.errors import InputError
from port.gpu.adapters import Adapter
from port.gpu.hardware import MatrixShape
from port.gpu.tensor import DType, Tensor
from port.io import replacing
from port.resources import cache_dir, shipped

_PACKAGES = ("worldport", "wgpu", "wgpudawn", "numpy")


class Use(NamedTuple):
    """What a tile is wanted for. With the tile, it makes the kernel that is checked."""

    op: str  # "linear", "attention" or "conv3d"
    operands: DType
    form: tuple[int, ...] = ()  # attention: (the head's width,). conv3d: (taps, stride).

    @classmethod
    def of(cls, op: str, *operands: Tensor, form: Sequence[int] = ()) -> Self:
        """Operands of mixed types are multiplied as f32."""
        first = operands[0].dtype
        narrow = first in ("f16", "i8") and all(tensor.dtype == first for tensor in operands)
        return cls(op, first if narrow else "f32", tuple(form))

    def name(self, tile: object) -> str:
        form = f" {list(self.form)}" if self.form else ""
        return f"{self.op}{form} in {self.operands} with {tile!r}"


class Verdict(BaseModel):
    error: float | None = None  # relative L2, of the worst row
    fault: str | None = None  # None if the kernel is right


class Findings(BaseModel):
    """Kernels go by `Use.name`."""

    surveyed: bool = False  # whether each op has been given a right tile for the usual problems, or found to have none
    unusable: str | None = None
    kernels: dict[str, Verdict] = {}
    seconds: dict[str, dict[str, float]] = {}  # by problem and tile
    faster: dict[str, str] = {}  # for a default kernel, the tile that clearly beat it

    @property
    def faults(self) -> dict[str, str]:
        return {name: verdict.fault for name, verdict in self.kernels.items() if verdict.fault}


@dataclass(frozen=True)
class Setup:
    """One way to drive a GPU: a runtime's adapter, with the matrix kernels in one shape or else the portable ones."""

    adapter: Adapter
    matrix: MatrixShape | None

    @property
    def kernels(self) -> str:
        return "matrix" if self.matrix else "portable"

    def __str__(self) -> str:
        lanes = f" at {self.matrix.lanes} lanes" if self.matrix and self.matrix.pin_lanes else ""
        return f"{self.kernels} kernels{lanes} on {self.adapter.runtime}"

    @property
    def file(self) -> Path:
        """Identical cards share one. Another driver, runtime, release or text of any kernel has its own."""
        adapter = self.adapter
        identity = adapter.name, adapter.driver, adapter.runtime, adapter.hardware.backend, self.matrix, software()
        return _folder() / f"{hashlib.sha256(repr(identity).encode()).hexdigest()[:16]}.json"

    def read(self) -> Findings:
        """What cannot be read is found out again."""
        try:
            return Findings.model_validate_json(self.file.read_bytes())
        except (OSError, ValueError):
            return Findings()

    def keep(self, findings: Findings) -> bool:
        """Whether the cache took them."""
        try:
            with replacing(self.file) as temporary:
                temporary.write_text(findings.model_dump_json(indent=1), encoding="utf-8")
        except (OSError, InputError):
            return False
        return True


def _folder() -> Path:
    return cache_dir() / "self-check"


@contextlib.contextmanager
def one_at_a_time() -> Iterator[None]:
    """Workers that start together then get the same findings, and do not disturb each other's timing."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):  # a cache that cannot be written has nothing to share
            _folder().mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock(_folder() / "lock"))
        yield


@functools.cache
def software() -> dict[str, str | None]:
    """All but the driver that decides what a kernel computes. Metal's compiler comes with the system."""
    text = hashlib.sha256()
    for file in sorted(shipped("layers").rglob("*.wgsl")):
        text.update(file.read_bytes())
    system = f"{platform.system()} {platform.release()} {platform.machine()}"
    return {"system": system, "kernels": text.hexdigest()[:16]} | {name: _version(name) for name in _PACKAGES}


def _version(package: str) -> str | None:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return None

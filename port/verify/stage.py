"""A stage is declared once: `port dump-goldens` records its PyTorch side, and `port verify` replays its kernels."""

import pkgutil
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

import numpy as np

from port.gpu import Device, Tensor
from port.numerics import Float, Precision
from port.specs.spec import upload
from port.verify.dump import Dump, Golden
from port.verify.tolerances import Mode, Tolerance

Replayer = TypeVar("Replayer")


@dataclass(frozen=True)
class Target:
    """The device under test. `precision` is the type of the operands of products that `int8` does not quantise."""

    device: Device
    precision: Float
    int8: bool = False

    @property
    def run_precision(self) -> Precision:
        """As `--precision` names it."""
        return "int8" if self.int8 else self.precision

    def operand(self, array: np.ndarray) -> Tensor:
        """Uploads in f16 or f32, as the precision says."""
        return upload(self.device, array.astype(np.float16 if self.precision == "f16" else np.float32, copy=False))

    def f32(self, array: np.ndarray) -> Tensor:
        return upload(self.device, array.astype(np.float32, copy=False))

    def describe(self) -> dict[str, str]:
        adapter, kernels = self.device.adapter, self.device.kernels
        return {"device": f"{adapter.name} ({adapter.runtime}, {kernels} kernels)", "precision": self.run_precision}


@dataclass(frozen=True)
class Case:
    """`inputs` draws named arrays from a seeded generator. Both sides get them, and `params`, as keywords.

    `precision` is for a kernel that has only one; `tolerance` takes the place of the earned tolerance.
    """

    name: str
    inputs: Callable[[np.random.Generator], Mapping[str, np.ndarray]]
    params: Mapping[str, Any] = field(default_factory=dict)
    precision: Float | None = None
    tolerance: Tolerance | None = None

    def draw(self, seed: int = 0) -> Mapping[str, np.ndarray]:
        return self.inputs(np.random.default_rng([seed, zlib.crc32(self.name.encode())]))


@dataclass(frozen=True)
class Check:
    """What a replay gave for one golden. `view` brings it to the golden's layout, if the two differ.

    `module` is the one to blame, if not the golden's own; `rows` leaves out the golden's padding.
    """

    golden: Golden
    got: Tensor | np.ndarray
    view: Callable[[np.ndarray], np.ndarray] | None = None
    mode: Mode = "isolated"
    tolerance: Tolerance | None = None
    label: str = ""
    module: str | None = None
    rows: int | None = None


@dataclass(frozen=True)
class Stage:
    """A stage that needs no checkpoint.

    `reference(**inputs, **params)` is PyTorch code, or "package.module:function", which spares `port verify` the import
    of torch. `kernel(target, **inputs, **params)` gets NumPy arrays. Both return a tensor, or a tuple or dict of them.
    """

    name: str
    reference: Callable[..., Any] | str
    kernel: Callable[..., Any]
    cases: Sequence[Case]

    @property
    def function(self) -> Callable[..., Any]:
        function: Callable[..., Any] = (
            pkgutil.resolve_name(self.reference) if isinstance(self.reference, str) else self.reference
        )
        return function

    def module(self, case: Case) -> str:
        return f"{self.name}/{case.name}"

    def is_in(self, dump: Dump) -> bool:
        return bool(dump.matching(f"{self.name}/*"))


@dataclass(frozen=True)
class ModelStage(Generic[Replayer]):
    """A part of the checkpoint's model. `upstream` are the patterns of the modules whose calls `replay` needs.

    The first pattern names the part itself. `replay` is handed the model's own kind of `Session`. A `chain` lets the
    port feed itself, and runs after all other stages.
    """

    name: str
    upstream: Sequence[str]
    replay: Callable[[Replayer], Iterator[Check]]
    chain: bool = False

    def is_in(self, dump: Dump) -> bool:
        """A recording of someone else's model names no stages, so it goes by the first pattern."""
        stages = dump.run.get("stages")
        return self.name in stages if isinstance(stages, list) and dump.model else bool(dump.matching(self.upstream[0]))


AnyStage = Stage | ModelStage[Any]


def by_slot(slot: str, value: Any) -> dict[str, Any]:
    if isinstance(value, list | tuple):
        value = dict(zip(getattr(value, "_fields", range(len(value))), value, strict=True))
    if not isinstance(value, Mapping):
        return {slot: value}
    return {name: leaf for key, part in value.items() for name, leaf in by_slot(f"{slot}.{key}", part).items()}

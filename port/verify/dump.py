"""An open dump: module calls in the order they ran, and their tensors. docs/dumps.md gives the format."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from port.checkpoint.weights import DTYPES
from port.verify.measure import is_integer
from port.verify.patterns import matcher
from port.verify.tolerances import EXACT, Limit, for_bf16, nominal

FORMAT = "worldport-dump"
VERSION = 1
MANIFEST = "dump.json"
ROOT = "(root)"


def tensor_name(module: str, index: int, slot: str) -> str:
    return f"{module}@{index}.{slot}"


def checksum(array: np.ndarray) -> str:
    return hashlib.sha256(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data).hexdigest()


def coarsest(precision: str | None, array: np.ndarray) -> str:
    """The coarser of a precision and an array's type."""
    present = {precision} | {name for name, dtype in DTYPES.items() if array.dtype == dtype}
    return next((name for name in ("bf16", "f16") if name in present), "f32")


@dataclass(frozen=True, eq=False)
class Golden:
    """One input or output of one call. `order` is its place in time among all tensors of the dump."""

    call: "Call"
    slot: str
    order: int
    array: np.ndarray
    limits: Mapping[str, Mapping[str, Limit]]
    f16_noise: Mapping[str, Limit] = field(default_factory=dict)  # by mode, as measured

    @property
    def name(self) -> str:
        return tensor_name(self.call.module, self.call.index, self.slot)

    @property
    def is_input(self) -> bool:
        return self.slot.startswith("in.")

    def limit(self, precision: str, mode: str = "isolated") -> Limit:
        """A golden that was itself computed in 16 bits is no better than its type."""
        precision = coarsest(precision, self.array)
        measured = "f16" if precision == "bf16" else precision
        stored = self.limits.get(mode, {}).get(measured)
        limit = stored or (EXACT if is_integer(self.array) else nominal(measured, mode))
        return for_bf16(limit) if precision == "bf16" else limit


@dataclass(frozen=True, eq=False)
class Call:
    """The `index`-th call of a module. `parent` is the nearest stored call that it ran inside."""

    module: str
    index: int
    kind: str
    parent: "Call | None" = field(repr=False)
    where: Mapping[str, int]
    scalars: Mapping[str, Any]
    tensors: dict[str, Golden] = field(default_factory=dict, repr=False)
    children: list["Call"] = field(default_factory=list, repr=False)

    @property
    def inputs(self) -> list[Golden]:
        return [golden for golden in self.tensors.values() if golden.is_input]

    @property
    def outputs(self) -> list[Golden]:
        return [golden for golden in self.tensors.values() if not golden.is_input]

    @property
    def input(self) -> Golden:
        """The first tensor given, whether by position or by name."""
        return self.inputs[0]

    @property
    def output(self) -> Golden:
        return self.outputs[0]

    def inside(self) -> Iterator["Call"]:
        for child in self.children:
            yield child
            yield from child.inside()


@dataclass(frozen=True, eq=False)
class Dump:
    """`model` and `run` describe the checkpoint and the inputs; a recording of someone else's module has neither."""

    path: Path
    calls: list[Call]
    peaks: Mapping[str, float]
    model: Mapping[str, Any]
    run: Mapping[str, Any]

    @cached_property
    def tensors(self) -> dict[str, Golden]:
        """By name, in the order in which they appeared."""
        goldens = (golden for call in self.calls for golden in call.tensors.values())
        return {golden.name: golden for golden in sorted(goldens, key=lambda golden: golden.order)}

    @cached_property
    def modules(self) -> dict[str, list[Call]]:
        modules = defaultdict(list)
        for call in self.calls:
            modules[call.module].append(call)
        return dict(modules)

    def call(self, module: str, index: int) -> Call | None:
        return next((call for call in self.modules.get(module, ()) if call.index == index), None)

    def matching(self, *patterns: str) -> list[Call]:
        """The calls, in order, of the modules that match."""
        matches = matcher(patterns)
        return [call for call in self.calls if matches(call.module)]

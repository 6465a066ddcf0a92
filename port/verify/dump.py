"""An open dump: module calls in the order they ran, and their tensors. docs/formats.md gives the format."""

import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from port.dtypes import FLOATS
from port.errors import GoldenError, did_you_mean
from port.verify.measure import is_integer
from port.verify.patterns import matcher, with_contents
from port.verify.tolerances import EXACT, Tolerance, for_bf16, for_rounded_golden, nominal

ROOT = "(root)"
INPUTS = "inputs"  # not a module: it holds what a whole run was given, as if they were its outputs


def tensor_name(module: str, index: int, slot: str) -> str:
    return f"{module}@{index}.{slot}"


def coarser(*precisions: str | None) -> str:
    return next((name for name in ("bf16", "f16") if name in precisions), "f32")


def coarsest(precision: str | None, array: np.ndarray) -> str:
    """The coarser of a precision and an array's type."""
    return coarser(precision, *(name for name, dtype in FLOATS.items() if array.dtype == dtype))


@dataclass(frozen=True, eq=False)
class Golden:
    """One input or output of one call. `order` is its place in time among all tensors of the dump."""

    call: "Call"
    slot: str
    order: int
    array: np.ndarray
    tolerances: Mapping[str, Mapping[str, Tolerance]]
    f16_noise: Mapping[str, Tolerance] = field(default_factory=dict)  # by mode, as measured

    @property
    def name(self) -> str:
        return tensor_name(self.call.module, self.call.index, self.slot)

    @property
    def is_input(self) -> bool:
        return self.slot.startswith("in.")

    def tolerance(self, precision: str, mode: str = "isolated") -> Tolerance:
        """A golden that was itself computed in 16 bits is no better than that, whatever its own type."""
        if is_integer(self.array):
            return self._at(precision, mode)
        recorded_in = coarsest(self.call.outermost.precision, self.array)
        precision, own = coarser(precision, recorded_in), self.tolerances.get(mode, {}).get("f32")
        if own and precision == recorded_in != "f32":
            return for_rounded_golden(own, recorded_in)
        if precision == "f32":  # float64 keeps what f32 loses beside a mask of -1e9, and that is no noise
            return self._at("f32", mode).at_most(self._at("f16", mode))
        return self._at(precision, mode)

    def _at(self, precision: str, mode: str) -> Tolerance:
        measured = "f16" if precision == "bf16" else precision
        stored = self.tolerances.get(mode, {}).get(measured)
        tolerance = stored or (EXACT if is_integer(self.array) else nominal(measured, mode))
        return for_bf16(tolerance) if precision == "bf16" else tolerance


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

    @cached_property
    def precision(self) -> str:
        """The coarsest type among the results of this call and of those inside it."""
        own = (coarsest(None, golden.array) for golden in self.outputs)
        return coarser(*own, *(child.precision for child in self.children))

    @property
    def outermost(self) -> "Call":
        return self.parent.outermost if self.parent else self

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
    def outputs(self) -> list[Golden]:
        """All that the run computed."""
        given = self.modules.get(INPUTS, []) if self.model else []
        return [golden for golden in self.tensors.values() if not golden.is_input and golden.call not in given]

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

    def command_to_add(self, arguments: Iterable[str]) -> str:
        return f"`{shlex.join(['port', 'dump-goldens', *arguments, '-o', str(self.path)])}`"

    def check_patterns(self, patterns: Iterable[str]) -> None:
        """Refuses a pattern that matches no module."""
        for pattern in patterns:
            if not self.matching(*with_contents([pattern])):
                close = did_you_mean(pattern, self.modules)
                raise GoldenError(f"{self.path} holds no module {pattern}.{close} Check the name, or dump that module.")

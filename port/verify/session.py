"""What a replay works with: the dump, and the device under test."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Self

from port.errors import PortError
from port.gpu import open_device
from port.numerics import Numerics, Precision
from port.verify.dump import Call, Dump, Golden
from port.verify.patterns import matcher, with_contents
from port.verify.stage import Check, Target
from port.verify.tolerances import EXACT, QUANTIZED, Mode, Tolerance
from port.verify.traits import Traits


class NotRecordedError(PortError):
    """A replay needs the call of a module that the dump lacks."""


class Session:
    """`only`, if not empty, are the patterns of the modules to replay. A model's subclass adds its networks."""

    traits = Traits()

    def __init__(self, dump: Dump, target: Target, only: Sequence[str] = ()) -> None:
        self.dump, self.target, self.only = dump, target, only
        self.wants = matcher(with_contents(only or ["*"]))
        self.lacking: set[str] = set()

    def calls(self, *patterns: str, distinct: bool = False) -> list[Call]:
        """The stored calls that match and concern `only`. `distinct` drops those whose first input was seen before."""
        calls = [call for call in self.dump.matching(*patterns) if call.inputs and call.outputs]
        calls = [call for call in calls if self._concerns(call)]
        firsts = {(call.module, id(call.input.array)): call for call in reversed(calls)}
        return list(firsts.values())[::-1] if distinct else calls

    def each(
        self, replay: Callable[[Self, Call], Iterator[Check]], *patterns: str, distinct: bool = False
    ) -> Iterator[Check]:
        """Replays the calls that `calls` gives."""
        for call in self.calls(*patterns, distinct=distinct):
            with self.as_far_as_recorded():
                yield from replay(self, call)

    @contextmanager
    def as_far_as_recorded(self) -> Iterator[None]:
        """A recording that left out a module loses only the checks that need it. Our own dumps must be whole."""
        try:
            yield
        except NotRecordedError as error:
            if self.dump.model:
                raise
            self.lacking.add(str(error))

    def beside(self, call: Call, module: str) -> Call | None:
        """The call of another module in the same pass through the network, if it is stored."""
        return self.dump.call(module, call.index)

    def tolerance(self, golden: Golden, mode: Mode = "isolated") -> Tolerance:
        return golden.tolerance(self.target.precision, mode)

    def quantization(self, golden: Golden, mode: Mode) -> Tolerance:
        """What any check of this tensor allows for 8-bit rounding: nothing, unless it was measured to get there."""
        measured = golden.tolerances.get(mode, {}) if self.target.run_precision == QUANTIZED else {}
        return measured.get(QUANTIZED, EXACT)

    def scope(self, module: str) -> str:
        """The part of the model within which kernels may fuse this module with others."""
        return module

    def describe(self) -> dict[str, str]:
        return {"goldens": str(self.dump.path), **self.target.describe()}

    def _concerns(self, call: Call) -> bool:
        """A whole scope is replayed for any module in it; the runner drops the rest."""
        if not self.only or self.scope(call.module) in self._wanted_scopes:
            return True
        return any(self.wants(part.module) for part in call.inside())

    @cached_property
    def _wanted_scopes(self) -> set[str]:
        return {self.scope(module) for module in self.dump.modules if self.wants(module)}


def open_target(device: str | None, runtime: str, precision: Precision) -> Target:
    opened = open_device(device, runtime, guarded=True)
    numerics = Numerics.of(precision, opened.f16)
    return Target(opened, numerics.operands, numerics.quantized is not None)

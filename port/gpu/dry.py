"""The executor that does nothing, so that a run of any size shows its memory and its kernels in seconds."""

import copy
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from port.gpu.checked.checker import Gatherer
from port.gpu.commands import Commands
from port.gpu.device import Device
from port.gpu.executor import Action, Executor, Read, Reading, Span
from port.gpu.memory import Pool

T = TypeVar("T")


class _Nothing:
    """Stands in for a runtime's device and its buffers."""

    def create_buffer(self, **_: object) -> "_Nothing":
        return self

    def destroy(self) -> None:
        pass


class Dry(Executor):
    """What is read from it has every bit set, which to a monitor means that nothing was found."""

    def __init__(self, compiles: bool) -> None:
        self.compiles = compiles

    def execute(self, action: Action, spans: Sequence[Span]) -> Reading | None:
        if not isinstance(action, Read):
            return None
        nbytes = spans[0].nbytes
        return lambda: action.decode(np.full(nbytes, 0xFF, np.uint8))


def dry_device(real: Device, *, thrifty: bool = False, compiles: bool = False) -> Device:
    """Chooses tiles and allocates as `real` would, but creates no buffer and looks at no value.

    A `thrifty` one keeps no buffer idle, so its `memory.peak` is the least budget that the work fits. If it
    `compiles`, each kernel that it meets starts compiling for `real`.
    """
    dry = copy.copy(real)
    dry.memory = Pool(_Nothing(), real.limits.buffer_bytes, thrifty)
    dry.commands = Commands(_Nothing(), lambda: real.limits.work)
    dry.executor = Dry(compiles)
    return dry


def warmed_up(real: Device, work: Callable[[Device], T]) -> T:
    """Does `work` on a dry device that `compiles`. The self-check first takes all of its new tiles at once.

    None of those is compiled here before it has passed, since a driver's compiler may crash.
    """
    dry = dry_device(real, compiles=True)
    gatherer = dry.checker = Gatherer(real.checker, lambda: setattr(dry.executor, "compiles", False))
    result = work(dry)
    if not gatherer.wanted:
        return result
    real.checker.check(gatherer.wanted)
    return work(dry_device(real, compiles=True))

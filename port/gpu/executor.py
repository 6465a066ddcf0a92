"""The things that a device is asked to do, as plain values, and the interface of whatever does them.

A `Device` turns each call into an action on spans of memory and hands it to its executor. `Runner` has the GPU do
it, `Dry` does nothing, and `Guards`, `Timer` and the recorder each add their part and pass it on.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from port.gpu.memory import Allocation
from port.gpu.shaders import Pipeline
from port.gpu.tensor import Array, Motion, Tensor

Reading = Callable[[], Any]  # waits for a `Read`, and gives its result


class Span(NamedTuple):
    allocation: Allocation
    offset: int
    nbytes: int
    motion: Motion | None = None

    @classmethod
    def of(cls, tensor: Tensor) -> "Span":
        return cls(tensor.allocation, tensor.offset, tensor.nbytes, tensor.motion)

    @classmethod
    def whole(cls, allocation: Allocation) -> "Span":
        return cls(allocation, 0, allocation.nbytes)


@dataclass
class Timing:
    """One dispatch in a profile, with the operations that it stated and the bytes of its tensors."""

    label: str
    flops: float
    nbytes: int
    seconds: float = 0.0


class Launch(NamedTuple):
    """A `Dispatch` with its kernel compiled and its parameters packed. Spans: those of `pipeline.tensors`."""

    pipeline: Pipeline
    params: bytes
    grid: tuple[int, ...]
    flops: float
    label: str
    nbytes: int
    timing: Timing | None = None


class Fresh:
    """The span has just been allocated, and may hold anything."""


class Copy:
    """Spans: the source, then the target."""


class Write(NamedTuple):
    array: Array


class Read(NamedTuple):
    decode: Callable[[Array], Any]  # of the bytes


class Wait:
    """Until all work so far is done, by reading the span. It is no part of a recording."""


Action = Launch | Fresh | Copy | Write | Read | Wait


class Executor:
    compiles = True  # whether it wants each dispatch as a `Launch`

    def execute(self, action: Action, spans: Sequence[Span]) -> Reading | None:
        """Only a `Read` has a result."""
        raise NotImplementedError


class Timer(Executor):
    """Has the GPU time each launch, until `timings` is None."""

    def __init__(self, inner: Executor, timings: list[Timing]) -> None:
        self.inner = inner
        self.timings: list[Timing] | None = timings

    def execute(self, action: Action, spans: Sequence[Span]) -> Reading | None:
        if isinstance(action, Launch) and self.timings is not None:
            timing = action.timing or Timing(action.label, action.flops, action.nbytes)
            self.timings.append(timing)
            action = action._replace(timing=timing)
        return self.inner.execute(action, spans)

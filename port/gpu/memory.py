"""GPU buffers, reused: a buffer returns to the pool when the last tensor that views it is dropped."""

import itertools
import operator
from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt

from port.errors import DeviceError, OutOfMemoryError
from port.gpu.runtimes import is_runtime_error
from port.gpu.sizes import format_size

USAGE = "STORAGE|COPY_SRC|COPY_DST"
GRAIN = 256
_SERIAL = operator.attrgetter("serial")


@dataclass(frozen=True, slots=True, eq=False)
class Buffer:
    native: Any
    size: int
    serial: int  # unlike id(), never given to another buffer


class Allocation:
    """The use of a pooled buffer. Commands run in order, so the buffer can be lent again before they finish."""

    __slots__ = ("_free", "buffer", "nbytes")
    on_host = False

    def __init__(self, buffer: Buffer, nbytes: int, free: list[Buffer]) -> None:
        self.buffer, self.nbytes, self._free = buffer, nbytes, free

    def __del__(self) -> None:
        self._free.append(self.buffer)


class HostAllocation(Allocation):
    """Values in the host's memory. It has no buffer: the device lends one to each dispatch that names it."""

    __slots__ = ("values",)
    on_host = True

    def __init__(self, nbytes: int) -> None:
        self.nbytes = nbytes
        self.values: npt.NDArray[np.uint8] | None = None  # until they are first written

    def __del__(self) -> None:
        pass

    def span(self, offset: int, nbytes: int) -> npt.NDArray[np.uint8]:
        if self.values is None:
            self.values = np.empty(self.nbytes, np.uint8)
        return self.values[offset : offset + nbytes]


def whole_words(nbytes: int) -> int:
    return (nbytes + 3) & ~3


def buffer_size(nbytes: int) -> int:
    return max(1, -(-nbytes // GRAIN)) * GRAIN


class Pool:
    """`held` counts the bytes of all our buffers, in use or idle, and `peak` is its high-water mark.

    `held` never passes `budget`, if there is one. A `thrifty` pool keeps no buffer idle when it lends one.
    """

    def __init__(self, native: Any, max_buffer: int, thrifty: bool = False) -> None:
        self._native, self._max_buffer, self.thrifty = native, max_buffer, thrifty
        self._free: defaultdict[int, list[Buffer]] = defaultdict(list)
        self._serials = itertools.count()
        self._owned: dict[int, Buffer] = {}  # else the collector would finalise a buffer whose tensor dies in a cycle
        self.held = 0
        self.peak = 0
        self.budget: int | None = None

    @property
    def idle(self) -> int:
        return sum(size * len(buffers) for size, buffers in self._free.items())

    def sizes(self) -> Counter[int]:
        """How many buffers of each size there are, in use or idle."""
        return Counter(buffer.size for buffer in self._owned.values())

    def add(self, size: int) -> None:
        """Make an idle buffer, ahead of its use."""
        self._free[size].append(self._create(size))

    def probe(self, size: int) -> None:
        """Raises OutOfMemoryError unless the driver has this much more, on the GPU and for reading results."""
        for native in [self._ask_driver(size, usage) for usage in (USAGE, "MAP_READ|COPY_DST")]:
            native.destroy()

    def take(self, nbytes: int, spare: int = 0) -> Allocation:
        """Lends the oldest idle buffer, so that repeated work meets the same ones and finds its bind groups made."""
        if self.thrifty:
            self.trim()
        size = buffer_size(nbytes + spare)
        free = self._free[size]
        if not free:
            return Allocation(self._create(size), nbytes, free)
        return self.claim(min(free, key=_SERIAL), nbytes)

    def is_idle(self, buffer: Buffer) -> bool:
        return buffer in self._free[buffer.size]

    def claim(self, buffer: Buffer, nbytes: int) -> Allocation:
        """Lends this very buffer, which is idle."""
        free = self._free[buffer.size]
        free.remove(buffer)
        return Allocation(buffer, nbytes, free)

    def _create(self, size: int) -> Buffer:
        if size > self._max_buffer:
            raise DeviceError(
                f"A tensor of {size / 2**20:.0f} MiB is over this device's limit of {self._max_buffer / 2**20:.0f} MiB "
                "a buffer. Use a smaller --max-area or --window."
            )
        if self.budget is not None and self.held + size > self.budget:
            raise OutOfMemoryError(
                f"{format_size(size)} more of GPU memory would pass the budget of {format_size(self.budget)}. A budget "
                "holds one rollout at a time: finish or drop the others, or raise --memory."
            )
        buffer = Buffer(self._ask_driver(size, USAGE), size, next(self._serials))
        self.count(size)
        self._owned[buffer.serial] = buffer
        return buffer

    def _ask_driver(self, size: int, usage: str) -> Any:
        try:
            return self._native.create_buffer(size=size, usage=usage)
        except Exception as error:
            if not is_runtime_error(error):
                raise
            raise OutOfMemoryError(
                f"The GPU is out of memory, or was lost: it refused {format_size(size)} with {format_size(self.held)} "
                "in use. Close other GPU programs, or give --memory a budget that the GPU has free."
            ) from error

    def count(self, nbytes: int) -> None:
        self.held += nbytes
        self.peak = max(self.peak, self.held)

    def trim(self) -> None:
        """Give idle buffers back to the driver. No recorded command may still name them."""
        for free in filter(None, self._free.values()):
            while free:
                buffer = self._owned.pop(free.pop().serial)
                buffer.native.destroy()
                self.count(-buffer.size)

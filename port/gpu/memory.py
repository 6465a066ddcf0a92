"""GPU buffers, reused: a buffer returns to the pool when the last tensor that views it is dropped."""

import itertools
import operator
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt

from port.errors import DeviceError
from port.gpu.runtimes import is_runtime_error
from port.gpu.sizes import format_size

_USAGE = "STORAGE|COPY_SRC|COPY_DST"
_GRAIN = 256
_SERIAL = operator.attrgetter("serial")


@dataclass(frozen=True, slots=True, eq=False)
class Buffer:
    native: Any
    size: int
    serial: int  # unlike id(), never given to another buffer


class Allocation:
    """The use of a pooled buffer. Commands run in order, so the buffer can be lent again before they finish."""

    __slots__ = ("_free", "buffer", "nbytes")

    def __init__(self, buffer: Buffer, nbytes: int, free: list[Buffer]) -> None:
        self.buffer, self.nbytes, self._free = buffer, nbytes, free

    def __del__(self) -> None:
        self._free.append(self.buffer)


class HostAllocation(Allocation):
    """Values in the host's memory. It has no buffer: the device lends one to each dispatch that names it."""

    __slots__ = ("values",)

    def __init__(self, values: npt.NDArray[Any]) -> None:
        self.values, self.nbytes = values, values.nbytes

    def __del__(self) -> None:
        pass

    def span(self, offset: int, nbytes: int) -> npt.NDArray[np.uint8]:
        return self.values.reshape(-1).view(np.uint8)[offset : offset + nbytes]


def buffer_size(nbytes: int) -> int:
    return max(1, -(-nbytes // _GRAIN)) * _GRAIN


class Pool:
    """`held` counts the bytes of all our buffers, in use or idle, and `peak` is its high-water mark.

    `held` never passes `budget`, if there is one.
    """

    def __init__(self, native: Any, max_buffer: int) -> None:
        self._native, self._max_buffer = native, max_buffer
        self._free: defaultdict[int, list[Buffer]] = defaultdict(list)
        self._serials = itertools.count()
        self._owned: dict[int, Buffer] = {}  # else the collector would finalise a buffer whose tensor dies in a cycle
        self.held = 0
        self.peak = 0
        self.budget: int | None = None

    @property
    def idle(self) -> int:
        return sum(size * len(buffers) for size, buffers in self._free.items())

    def has_room(self, nbytes: int) -> bool:
        """Whether a buffer for this many bytes is idle, or can be made within the budget."""
        size = buffer_size(nbytes)
        return self.budget is None or self.held + size <= self.budget or bool(self._free.get(size))

    def take(self, nbytes: int, spare: int = 0) -> Allocation:
        """Lends the oldest idle buffer, so that repeated work meets the same ones and finds its bind groups made."""
        size = buffer_size(nbytes + spare)
        free = self._free[size]
        if not free:
            return Allocation(self._create(size), nbytes, free)
        buffer = min(free, key=_SERIAL)
        free.remove(buffer)
        return Allocation(buffer, nbytes, free)

    def _create(self, size: int) -> Buffer:
        if size > self._max_buffer:
            raise DeviceError(
                f"A tensor of {size / 2**20:.0f} MiB is over this device's limit of {self._max_buffer / 2**20:.0f} MiB "
                "a buffer. Use a smaller --max-area or --window."
            )
        if self.budget is not None and self.held + size > self.budget:
            raise DeviceError(
                f"{format_size(size)} more of GPU memory would pass the budget of {format_size(self.budget)}. A budget "
                "holds one rollout at a time: finish or drop the others, or raise --memory."
            )
        try:
            native = self._native.create_buffer(size=size, usage=_USAGE)
        except Exception as error:
            if not is_runtime_error(error):
                raise
            raise DeviceError(
                f"The GPU is out of memory, or was lost: it refused {format_size(size)} with {format_size(self.held)} "
                "in use. Close other GPU programs, or give --memory a budget that the GPU has free."
            ) from error
        self.count(size)
        buffer = Buffer(native, size, next(self._serials))
        self._owned[buffer.serial] = buffer
        return buffer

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

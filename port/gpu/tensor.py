"""A dense, row-major array on the GPU."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, get_args

import numpy as np
import numpy.typing as npt

from port.dtypes import DTYPES
from port.gpu.memory import Allocation

if TYPE_CHECKING:
    from port.gpu.device import Device

Array = npt.NDArray[Any]
DType = Literal["f32", "f16", "bf16", "u32", "i32", "u8", "i8"]

NUMPY: dict[DType, np.dtype[Any]] = {name: DTYPES[name] for name in get_args(DType)}
ITEM_BYTES = {name: dtype.itemsize for name, dtype in NUMPY.items()}


def dtype_of(array: Array) -> DType:
    for name, dtype in NUMPY.items():
        if array.dtype == dtype:
            return name
    raise TypeError(f"A {array.dtype} array cannot go on the GPU; convert it to one of {', '.join(NUMPY)}.")


@dataclass(frozen=True, eq=False)
class MovingRows:
    """`count` rows from `start_at(tick)`, one of `starts`. A recorded view by them follows each replay's tick."""

    start_at: Callable[[int], int]
    tick: int
    count: int
    starts: range


Rows = slice | MovingRows


class Motion(NamedTuple):
    rows: MovingRows
    start: int  # the one that the view's offset includes
    row_bytes: int


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Tensor:
    """Slicing the first axis and reshaping give views of the same memory."""

    device: "Device"
    allocation: Allocation
    offset: int  # bytes
    shape: tuple[int, ...]
    dtype: DType
    motion: Motion | None = None

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * ITEM_BYTES[self.dtype]

    @property
    def row_bytes(self) -> int:
        return math.prod(self.shape[1:]) * ITEM_BYTES[self.dtype]

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: int | Rows) -> "Tensor":
        if isinstance(index, MovingRows):
            return self._moving(index)
        rows = range(self.shape[0])[index]
        if isinstance(rows, int):
            return self._view(rows * self.row_bytes, self.shape[1:])
        if rows.step != 1:
            raise IndexError("A view takes consecutive rows.")
        if len(rows) == self.shape[0]:
            return self
        return self._view(rows.start * self.row_bytes, (len(rows), *self.shape[1:]))

    def _view(self, skip: int, shape: tuple[int, ...]) -> "Tensor":
        return Tensor(self.device, self.allocation, self.offset + skip, shape, self.dtype, self.motion)

    def _moving(self, rows: MovingRows) -> "Tensor":
        start = rows.start_at(rows.tick)
        if self.motion or start not in rows.starts or rows.starts[-1] + rows.count > len(self):
            raise IndexError(f"{self} moves already, or lacks {rows.count} rows from {start} of {rows.starts}.")
        return replace(self[start : start + rows.count], motion=Motion(rows, start, self.row_bytes))

    def reshape(self, *shape: int) -> "Tensor":
        size = self.size
        if -1 in shape:
            rest = size // -math.prod(shape)
            shape = tuple(rest if n == -1 else n for n in shape)
        if math.prod(shape) != size:
            raise ValueError(f"Cannot reshape {self.shape} to {shape}.")
        return self if shape == self.shape else self._view(0, shape)

    def numpy(self) -> Array:
        """Wait for the device and copy the values to the host."""
        values: Array = self.device.read_later(self)()
        return values

    def __repr__(self) -> str:
        return f"Tensor({self.dtype}{list(self.shape)})"

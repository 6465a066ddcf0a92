"""A dense, row-major array on the GPU."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import ml_dtypes
import numpy as np
import numpy.typing as npt

from port.gpu.memory import Allocation

if TYPE_CHECKING:
    from port.gpu.device import Device

Array = npt.NDArray[Any]
DType = Literal["f32", "f16", "bf16", "u32", "i32", "u8", "i8"]

NUMPY: dict[DType, np.dtype[Any]] = {
    "f32": np.dtype(np.float32),
    "f16": np.dtype(np.float16),
    "bf16": np.dtype(ml_dtypes.bfloat16),
    "u32": np.dtype(np.uint32),
    "i32": np.dtype(np.int32),
    "u8": np.dtype(np.uint8),
    "i8": np.dtype(np.int8),
}
ITEM_BYTES = {name: dtype.itemsize for name, dtype in NUMPY.items()}


def dtype_of(array: Array) -> DType:
    for name, dtype in NUMPY.items():
        if array.dtype == dtype:
            return name
    raise TypeError(f"A {array.dtype} array cannot go on the GPU; convert it to one of {', '.join(NUMPY)}.")


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Tensor:
    """Slicing the first axis and reshaping give views of the same memory."""

    device: "Device"
    allocation: Allocation
    offset: int  # bytes
    shape: tuple[int, ...]
    dtype: DType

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

    def __getitem__(self, index: int | slice) -> "Tensor":
        rows = range(self.shape[0])[index]
        if isinstance(rows, int):
            return Tensor(self.device, self.allocation, self.offset + rows * self.row_bytes, self.shape[1:], self.dtype)
        if rows.step != 1:
            raise IndexError("A view takes consecutive rows.")
        if len(rows) == self.shape[0]:
            return self
        offset = self.offset + rows.start * self.row_bytes
        return Tensor(self.device, self.allocation, offset, (len(rows), *self.shape[1:]), self.dtype)

    def reshape(self, *shape: int) -> "Tensor":
        size = self.size
        if -1 in shape:
            rest = size // -math.prod(shape)
            shape = tuple(rest if n == -1 else n for n in shape)
        if math.prod(shape) != size:
            raise ValueError(f"Cannot reshape {self.shape} to {shape}.")
        return self if shape == self.shape else Tensor(self.device, self.allocation, self.offset, shape, self.dtype)

    def numpy(self) -> Array:
        """Wait for the device and copy the values to the host."""
        return self.device.read_later(self)()

    def __repr__(self) -> str:
        return f"Tensor({self.dtype}{list(self.shape)})"

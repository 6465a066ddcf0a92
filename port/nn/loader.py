"""Moves a module's weights to the GPU, casting and fusing them on the way."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from port.gpu import Array, Device, Tensor
from port.gpu.tensor import dtype_of
from port.nn.monitor import Monitor
from port.nn.placement import Placement
from port.numerics import Float, Numerics
from port.ops.elementwise import convert
from port.ops.quantize import Quantized, balance_of, quantize
from port.ops.split import ceil_div

_SAMPLED_ROWS = 16
_ORDINARY = 2**-9, 1.0  # the mean size of a weight


@dataclass(frozen=True)
class Loader:
    """The weights under `path`."""

    device: Device
    weights: Mapping[str, Array]
    numerics: Numerics
    monitor: Monitor | None = None
    path: str = ""
    keep_source_type: bool = False  # leave weights in the checkpoint's type; the portable kernels read them all
    placement: Placement = field(default_factory=Placement)

    @property
    def dtype(self) -> Float:
        """The type of the operands of products."""
        return self.numerics.operands

    def at(self, name: str | int) -> "Loader":
        return replace(self, path=self._key(name))

    def in_f32(self) -> "Loader":
        """For a part that computes in f32 at every precision. Its weights keep their type, which loses nothing."""
        return replace(self, numerics=Numerics.of("f32"), keep_source_type=True)

    def has(self, name: str) -> bool:
        return self._key(name) in self.weights

    def array(self, name: str) -> Array:
        return self.weights[self._key(name)]

    def sums_for(self, *names: str) -> Float:
        """The type of short sums of products with these weights. Tiny ones would leave f16's normal range."""
        if self.numerics.short_sums == "f32" or self.device.matrix:
            return "f32"
        sampled = (array[:: ceil_div(len(array), _SAMPLED_ROWS)] for array in map(self.array, names))
        sizes = [np.abs(rows.astype(np.float32)).mean() for rows in sampled]
        return "f16" if all(size == 0 or _ORDINARY[0] < size < _ORDINARY[1] for size in sizes) else "f32"

    def vector(self, *names: str) -> Tensor:
        """The named tensors, flat and end to end, in f32."""
        return self.device.upload(np.concatenate([self.array(name).astype(np.float32).ravel() for name in names]))

    def matrix(self, *names: str) -> Tensor:
        """The named weights as [out, everything else], one above the other."""
        return self.placement.weight(self._key(names[0]), self._joined(names))

    def quantized(self, *names: str) -> tuple[Quantized, Tensor]:
        """`matrix` in 8 bits, and the balance for its inputs, which sizes each by what it adds to the result."""
        joined = self._joined(names)
        balance = balance_of(joined)
        weight = quantize(joined, balance, inverse=True)
        return Quantized(self.placement.weight(self._key(names[0]), weight.values), weight.scales), balance

    def operand(self, *arrays: Array) -> Tensor:
        """Arrays joined along their first axis, in the type that products take. The GPU does the conversion."""
        if not self.device.f16:
            arrays = tuple(array.astype(np.float32) if array.dtype == np.float16 else array for array in arrays)
        if len(arrays) == 1 and self.keep_source_type:
            return self.device.upload(arrays[0])
        joined = self.device.empty((sum(map(len, arrays)), *arrays[0].shape[1:]), self.dtype)
        start = 0
        for array in arrays:
            rows = joined[start : start + len(array)]
            if dtype_of(array) == self.dtype:
                self.device.write(rows, array)
            else:
                convert(self.device.upload(array), rows)
            start += len(array)
        return joined

    def watch(self, output: Tensor) -> Tensor:
        """Show the output of the module at `path` to the monitor, if there is one."""
        return self.monitor.watch(self.path, output) if self.monitor else output

    def _joined(self, names: Sequence[str]) -> Tensor:
        return self.operand(*(array.reshape(len(array), -1) for array in map(self.array, names)))

    def _key(self, name: str | int) -> str:
        return ".".join(part for part in (self.path, str(name)) if part)

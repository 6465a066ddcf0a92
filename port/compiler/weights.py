"""A graph's constants. Each goes to the device once, in each form that a kernel asks for."""

from collections.abc import Mapping

import numpy as np

from port.gpu import Array, Device, DType, Tensor
from port.gpu.tensor import NUMPY
from port.ops.conv2d import Filter, Geometry


class Weights:
    def __init__(self, device: Device, arrays: Mapping[str, Array]) -> None:
        self.device, self.arrays = device, arrays
        self._tensors: dict[tuple[str | int, DType], Tensor] = {}
        self._filters: dict[tuple[str, Geometry, DType], Filter] = {}

    def tensor(self, name: str, dtype: DType) -> Tensor:
        if (name, dtype) not in self._tensors:
            self._tensors[name, dtype] = self.device.upload(self.arrays[name].astype(NUMPY[dtype], copy=False))
        return self._tensors[name, dtype]

    def ones(self, count: int) -> Tensor:
        if (count, "f32") not in self._tensors:
            self._tensors[count, "f32"] = self.device.upload(np.ones(count, np.float32))
        return self._tensors[count, "f32"]

    def filter(self, name: str, geometry: Geometry, dtype: DType) -> Filter:
        if (name, geometry, dtype) not in self._filters:
            self._filters[name, geometry, dtype] = Filter.pack(self.device, self.arrays[name], None, geometry, dtype)
        return self._filters[name, geometry, dtype]

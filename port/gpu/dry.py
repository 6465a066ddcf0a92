"""A device that only counts memory, on which a run of any size can be rehearsed in seconds."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from port.gpu.commands import Commands
from port.gpu.device import Device
from port.gpu.memory import Pool
from port.gpu.tensor import NUMPY, Array, DType, Tensor


class _Nothing:
    """Stands in for a runtime's device and its buffers."""

    def create_buffer(self, **_: object) -> "_Nothing":
        return self

    def destroy(self) -> None:
        pass


class DryDevice(Device):
    """Allocates as `real` would, but creates no buffer, compiles nothing and looks at no value.

    It keeps no buffer idle that is in the way, so its `memory.peak` is the least budget that the work fits.
    """

    def __init__(self, real: Device) -> None:
        vars(self).update(vars(real))  # the ops choose tiles and splits by what the real device is
        self.memory = Pool(_Nothing(), self.limits.buffer_bytes)
        self.commands = Commands(_Nothing(), lambda: self.limits.work)
        self._native = self._guards = None

    def empty(self, shape: Sequence[int], dtype: DType) -> Tensor:
        self.memory.trim()
        return super().empty(shape, dtype)

    def write(self, tensor: Tensor, array: Array) -> None:
        pass

    def copy(self, source: Tensor, target: Tensor) -> None:
        pass

    def read_later(self, tensor: Tensor) -> Callable[[], Array]:
        """Every bit is set, which to a monitor means that nothing was found."""
        value = np.full(8, 0xFF, np.uint8).view(NUMPY[tensor.dtype])[0]
        shape = tensor.shape
        return lambda: np.broadcast_to(value, shape)

    def synchronize(self) -> None:
        pass

    def run(
        self, kernel: str | Path, grid: Sequence[int], tensors: Mapping[str, Tensor | None], *_: Any, **__: Any
    ) -> None:
        self._bindable({name: tensor for name, tensor in tensors.items() if tensor is not None})


class CompilingDevice(DryDevice):
    """A dry device that has `real` start compiling each kernel that it meets."""

    def __init__(self, real: Device) -> None:
        super().__init__(real)
        self._real = real

    def run(
        self,
        kernel: str | Path,
        grid: Sequence[int],
        tensors: Mapping[str, Tensor | None],
        params: Mapping[str, float] | None = None,
        given: Mapping[str, Hashable] | None = None,
        *_: Any,
        **options: Any,
    ) -> None:
        self._real._pipeline(kernel, tensors, params or {}, given or {}, options.get("fixed", ()))

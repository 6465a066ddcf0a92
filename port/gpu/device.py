"""An open GPU: makes tensors, runs kernels on them and reads them back."""

import contextlib
import math
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from port.errors import DeviceError
from port.gpu import runtimes, shaders
from port.gpu.adapters import Adapter, choose_adapter
from port.gpu.commands import Commands, Range, Timing, device_faults
from port.gpu.guards import GUARD_BYTES, Guards
from port.gpu.limits import REQUESTED, Limits
from port.gpu.memory import HostAllocation, Pool, buffer_size
from port.gpu.tensor import ITEM_BYTES, NUMPY, Array, DType, Tensor, dtype_of
from port.gpu.uploads import Uploads

_MATRIX_FEATURES = ["subgroups", "chromium-experimental-subgroup-matrix"]


def open_device(
    device: str | None = None, runtime: str = "auto", *, kernels: str | None = None, guarded: bool = False
) -> "Device":
    """Open the best adapter, or the one that `device` names. `kernels` forces "matrix" or "portable"."""
    return Device(choose_adapter(device, runtime), kernels, guarded)


def _words(nbytes: int) -> int:
    return (nbytes + 3) & ~3


class Device:
    """Work is recorded and runs later, in order; only reading a tensor waits.

    A guarded device fills every new tensor with NaN, and raises `OverrunError` at the next read after a kernel has
    written past the end of one.
    """

    def __init__(self, adapter: Adapter, kernels: str | None = None, guarded: bool = False) -> None:
        self.adapter = adapter
        self.kernels = kernels or adapter.kernels
        if self.kernels == "matrix" and adapter.matrix is None:
            raise DeviceError(f"{adapter.name} offers no matrix units through {adapter.runtime}.")
        self.matrix = adapter.matrix if self.kernels == "matrix" else None
        self.f16 = adapter.f16
        self.is_cpu = adapter.kind == "cpu"
        self.limits = Limits.of(adapter, self.kernels)

        features = [name for name in ("shader-f16", "timestamp-query") if name in adapter.native.features]
        if self.matrix:
            features += _MATRIX_FEATURES + ["subgroup-size-control"] * self.matrix.pin_lanes
        limits = {name: adapter.native.limits[name] for name in REQUESTED}
        with device_faults():
            self._native = runtimes.request_device(adapter.runtime, adapter.native, features, limits)
        self.memory = Pool(self._native, self.limits.buffer_bytes)
        self.commands = Commands(self._native, lambda: self.limits.work)
        self._guards = Guards(self._native, self.memory, self.commands) if guarded else None
        self._spare = GUARD_BYTES if guarded else 0
        self._pipelines: dict[Hashable, shaders.Pipeline] = {}
        self._timings: list[Timing] | None = None
        self._uploads = Uploads(self._native)
        self._fence = self.empty((1,), "u32")

    def empty(self, shape: Sequence[int], dtype: DType) -> Tensor:
        nbytes = math.prod(shape) * ITEM_BYTES[dtype]
        if not self.memory.has_room(nbytes + self._spare):
            self.trim()
        allocation = self.memory.take(nbytes, self._spare)
        if self._guards:
            self._guards.poison(allocation)
        return Tensor(self, allocation, 0, tuple(shape), dtype)

    def footprint(self, nbytes: int) -> int:
        """What a tensor of this size adds to `memory.held`."""
        return buffer_size(nbytes + self._spare)

    def offload(self, tensor: Tensor) -> Tensor:
        """A copy in the host's memory, which kernels can read and write: each dispatch moves the part that it names."""
        return Tensor(self, HostAllocation(tensor.numpy()), 0, tensor.shape, tensor.dtype)

    def upload(self, array: Array) -> Tensor:
        """A tensor with the array's shape, type and bits."""
        tensor = self.empty(array.shape, dtype_of(array))
        self.write(tensor, array)
        return tensor

    def write(self, tensor: Tensor, array: Array) -> None:
        """Overwrite a tensor, or a view of whole words, after the work recorded so far."""
        if array.size != tensor.size or dtype_of(array) != tensor.dtype:
            raise ValueError(f"Cannot write {array.dtype}{list(array.shape)} to {tensor}.")
        data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        if isinstance(tensor.allocation, HostAllocation):
            tensor.allocation.span(tensor.offset, tensor.nbytes)[:] = data
            return
        target = self._range(tensor)
        if data.size < target.size:
            data = np.concatenate([data, np.full(target.size - data.size, 0xFF, np.uint8)])
        self._uploads.write(self.commands, data, target.buffer, target.offset)

    def copy(self, source: Tensor, target: Tensor) -> None:
        """Copy bits between two tensors, or views of whole words."""
        if source.nbytes != target.nbytes:
            raise ValueError(f"Cannot copy {source} to {target}.")
        if isinstance(source.allocation, HostAllocation):
            self.write(target, source.allocation.span(source.offset, source.nbytes).view(NUMPY[target.dtype]))
        elif isinstance(target.allocation, HostAllocation):
            self.write(target, source.numpy().reshape(-1).view(NUMPY[target.dtype]))
        else:
            self.commands.copy(self._range(source)._replace(size=self._range(target).size), *self._range(target)[:2])

    def read_later(self, tensor: Tensor) -> Callable[[], Array]:
        """Start copying a tensor to the host. The function returned waits for that, but not for later work."""
        if isinstance(tensor.allocation, HostAllocation):
            values = tensor.allocation.span(tensor.offset, tensor.nbytes).view(NUMPY[tensor.dtype]).copy()
            return lambda: values.reshape(tensor.shape)
        if self._guards:
            self._guards.check()
        skip = tensor.offset % 4
        span = Range(tensor.allocation.buffer, tensor.offset - skip, max(4, _words(skip + tensor.nbytes)))
        wait = self.commands.read_later(span)
        nbytes, dtype, shape = tensor.nbytes, NUMPY[tensor.dtype], tensor.shape
        return lambda: wait()[skip : skip + nbytes].view(dtype).reshape(shape)

    def synchronize(self) -> None:
        self._fence.numpy()

    def trim(self) -> None:
        """Give idle buffers back to the driver, between phases of a run whose tensors differ in size."""
        self.synchronize()
        self.commands.forget_buffers()
        self.memory.trim()

    @contextlib.contextmanager
    def profile(self) -> Iterator[list[Timing]]:
        """Time each dispatch with GPU timestamps. The list has its seconds once the block ends."""
        if "timestamp-query" not in self._native.features:
            raise DeviceError(f"{self.adapter.name} has no timestamp queries, so its kernels cannot be timed.")
        timings: list[Timing] = []
        self._timings = timings
        try:
            yield timings
        finally:
            self._timings = None
        self.commands.resolve_timings(runtimes.seconds_per_tick(self.adapter.runtime, self._native))

    def run(
        self,
        kernel: str | Path,
        grid: Sequence[int],
        tensors: Mapping[str, Tensor | None],
        params: Mapping[str, float] | None = None,
        given: Mapping[str, Hashable] | None = None,
        *,
        fixed: Sequence[str] = (),
        flops: float = 0.0,
        label: str | None = None,
    ) -> None:
        """Record one dispatch of `grid` workgroups.

        The template sees `given`, and `type[name]` for each tensor (None for one left out); each combination is
        compiled once. `params` fill the kernel's `Params`. Those named in `fixed` rarely change, so a GPU compiles
        them in; a CPU adapter, whose compiler is slow, does not. `flops` bounds the work of a submission.
        """
        if not 0 < min(grid) <= max(grid) <= self.limits.workgroups:
            raise ValueError(f"{kernel}: a grid of {tuple(grid)} is outside 1 to {self.limits.workgroups}.")
        params = params or {}
        pipeline = self._pipeline(kernel, tensors, params, given or {}, fixed)
        named = {name: tensor for name in pipeline.tensors if (tensor := tensors.get(name)) is not None}
        if len(named) < len(pipeline.tensors):
            raise ValueError(f"{kernel} needs the tensors {', '.join(pipeline.tensors)}.")
        bound = self._bindable(named)
        timing = None
        if self._timings is not None:
            timing = Timing(label or str(kernel), flops, sum(tensor.nbytes for tensor in bound.values()))
            self._timings.append(timing)
        ranges = [self._binding(kernel, tensor) for tensor in bound.values()]
        self.commands.dispatch(pipeline, ranges, [params[name] for name in pipeline.fields], grid, flops, timing)
        for name in pipeline.written:
            if self._guards:
                self._guards.watch(f"{kernel}: {name}", bound[name].allocation)
            if bound[name] is not named[name]:
                self.copy(bound[name], named[name])

    def _pipeline(
        self,
        kernel: str | Path,
        tensors: Mapping[str, Tensor | None],
        params: Mapping[str, float],
        given: Mapping[str, Hashable],
        fixed: Sequence[str],
    ) -> shaders.Pipeline:
        types = {name: None if tensor is None else tensor.dtype for name, tensor in tensors.items()}
        constants = {} if self.is_cpu else {name: int(params[name]) for name in fixed}
        key = (kernel, *given.items(), None, *types.items(), None, *constants.items())
        pipeline = self._pipelines.get(key)
        if pipeline is None:
            source = shaders.render(kernel, {**given, "type": types, "matrix": self.matrix, "cpu": self.is_cpu})
            own = isinstance(kernel, str)
            if own and self.is_cpu:
                source = shaders.rolled(source)
            unchecked = own and not self.is_cpu  # a porter's kernels, and those under test, keep the index checks
            with runtimes.unchecked_shaders(self.adapter.runtime) if unchecked else contextlib.nullcontext():
                pipeline = self._pipelines[key] = shaders.build(self._native, str(kernel), source, constants)
        return pipeline

    def _bindable(self, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Each tensor, or a copy if it is on the host or is a view that starts where this device cannot bind."""
        bound = dict(tensors)
        for name, tensor in tensors.items():
            if tensor.offset % self.limits.offset_alignment or isinstance(tensor.allocation, HostAllocation):
                bound[name] = self.empty(tensor.shape, tensor.dtype)
                self.copy(tensor, bound[name])
        return bound

    def _binding(self, kernel: str | Path, tensor: Tensor) -> Range:
        """Covers the guard bytes too: a runtime that clamps stray writes would otherwise hide them."""
        size = _words(tensor.nbytes)
        if size > self.limits.binding_bytes:
            raise DeviceError(
                f"{kernel} needs {size / 2**20:.0f} MiB of {tensor} at once, and this device binds at most "
                f"{self.limits.binding_bytes / 2**20:.0f} MiB. Use a smaller --max-area or --chunk-size."
            )
        size = min(max(size, 16) + self._spare, self.limits.binding_bytes & ~3)
        return Range(tensor.allocation.buffer, tensor.offset, min(size, tensor.allocation.buffer.size - tensor.offset))

    @staticmethod
    def _range(tensor: Tensor) -> Range:
        at_end = tensor.offset + tensor.nbytes == tensor.allocation.nbytes
        if tensor.offset % 4 or (tensor.nbytes % 4 and not at_end):
            raise ValueError(f"{tensor} at byte {tensor.offset} does not cover whole words.")
        return Range(tensor.allocation.buffer, tensor.offset, _words(tensor.nbytes))

"""An open GPU: makes tensors, runs kernels on them and reads them back."""

import contextlib
import copy
import math
import threading
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from port.errors import DeviceError, OutOfMemoryError
from port.gpu import loops, runtimes, shaders
from port.gpu.adapters import Adapter
from port.gpu.checked.checker import Checker
from port.gpu.checked.choice import Choice, is_switched_on
from port.gpu.choosing import choose_adapter
from port.gpu.commands import Commands, device_faults
from port.gpu.dispatch import Dispatch
from port.gpu.executor import Action, Copy, Executor, Fresh, Launch, Read, Reading, Span, Timer, Timing, Wait, Write
from port.gpu.guards import GUARD_BYTES, Guards
from port.gpu.limits import REQUESTED
from port.gpu.memory import Allocation, HostAllocation, Pool, buffer_size, whole_words
from port.gpu.runner import Runner
from port.gpu.sandbox import sandboxed
from port.gpu.tensor import ITEM_BYTES, NUMPY, Array, DType, Tensor, dtype_of

_FRESH = Fresh()
_MATRIX_FEATURES = ["subgroups", "chromium-experimental-subgroup-matrix"]


def open_device(
    device: str | None = None, runtime: str = "auto", *, kernels: str | None = None, guarded: bool = False
) -> "Device":
    """Open the best adapter, or the one that `device` names. `kernels` forces "matrix" or "portable".

    It gets the best kernels that pass the self-check. A `guarded` device is for finding faults, so it avoids none.
    """
    choice = Choice(choose_adapter(device, runtime), runtime, kernels)
    checker = choice.checked() if is_switched_on() and not guarded else choice.unchecked()
    return Device(checker.setup.adapter, guarded=guarded, checker=checker)


class Device:
    """Work is recorded and runs later, in order; only reading a tensor waits.

    A guarded device fills every new tensor with NaN, and raises `OverrunError` at the next read after a kernel has
    written past the end of one. Each call holds `lock`; hold it yourself to keep other threads out of several.
    """

    def __init__(
        self, adapter: Adapter, kernels: str | None = None, guarded: bool = False, *, checker: Checker | None = None
    ) -> None:
        """A `checker`'s setup decides the kernels. Without one they are not checked, as they are by `open_device`."""
        self.checker = checker = checker or Choice(adapter, adapter.runtime, kernels or adapter.kernels).unchecked()
        self.adapter, self.hardware = adapter, adapter.hardware
        self.kernels, self.matrix = checker.setup.kernels, checker.setup.matrix
        self.f16 = self.hardware.f16
        self.limits = self.hardware.limits_for(self.kernels)

        features = [name for name in ("shader-f16", "timestamp-query") if name in adapter.native.features]
        if self.matrix:
            features += _MATRIX_FEATURES + ["subgroup-size-control"] * self.matrix.pin_lanes
        limits = {name: adapter.native.limits[name] for name in REQUESTED}
        with device_faults():
            self._native = runtimes.request_device(adapter.runtime, adapter.native, features, limits)
        self._pipelines: dict[Hashable, shaders.Pipeline] = {}
        self.lock = threading.RLock()
        self._equip(guarded)

    def _equip(self, guarded: bool) -> None:
        self.memory = Pool(self._native, self.limits.buffer_bytes)
        self.commands = Commands(self._native, lambda: self.limits.work)
        self.executor: Executor = Runner(self._native, self.commands, self.lock)
        if guarded:
            self.executor = Guards(self.executor, self._native, self.memory, self.commands)
        self._spare = GUARD_BYTES if guarded else 0
        self._fence = self.empty((1,), "u32")

    @property
    def pipelines(self) -> list[shaders.Pipeline]:
        """Those that have compiled or are compiling."""
        return list(self._pipelines.values())

    def twin(self, guarded: bool = False) -> "Device":
        """The same GPU and compiled kernels, with memory of its own."""
        twin = copy.copy(self)
        twin._equip(guarded)
        return twin

    def __deepcopy__(self, memo: object) -> NoReturn:
        raise TypeError("A device and its tensors cannot be copied in depth. Use `Device.clone` or `Tensor.numpy`.")

    def allocate(self, nbytes: int, on_host: bool = False) -> Allocation:
        with self.lock:
            allocation = HostAllocation(nbytes) if on_host else self._take(nbytes)
            self.executor.execute(_FRESH, [Span(allocation, 0, nbytes)])
            return allocation

    def _take(self, nbytes: int) -> Allocation:
        """Idle buffers give way if the budget or the driver refuses a new one."""
        with contextlib.suppress(OutOfMemoryError):
            return self.memory.take(nbytes, self._spare)
        self.trim()
        return self.memory.take(nbytes, self._spare)

    def empty(self, shape: Sequence[int], dtype: DType) -> Tensor:
        return Tensor(self, self.allocate(math.prod(shape) * ITEM_BYTES[dtype]), 0, tuple(shape), dtype)

    def footprint(self, nbytes: int) -> int:
        """What a tensor of this size adds to `memory.held`."""
        return buffer_size(nbytes + self._spare)

    def clone(self, tensor: Tensor, on_host: bool = False) -> Tensor:
        result = Tensor(self, self.allocate(tensor.nbytes, on_host), 0, tensor.shape, tensor.dtype)
        self.copy(tensor, result)
        return result

    def offload(self, tensor: Tensor) -> Tensor:
        """A copy in the host's memory, which kernels can read and write: each dispatch moves the part that it names."""
        return self.clone(tensor, on_host=True)

    def upload(self, array: Array) -> Tensor:
        """A tensor with the array's shape, type and bits."""
        tensor = self.empty(array.shape, dtype_of(array))
        self.write(tensor, array)
        return tensor

    def write(self, tensor: Tensor, array: Array) -> None:
        """Overwrite a tensor, or a view of whole words, after the work recorded so far."""
        if array.size != tensor.size or dtype_of(array) != tensor.dtype:
            raise ValueError(f"Cannot write {array.dtype}{list(array.shape)} to {tensor}.")
        self._execute(Write(array), [_in_words(tensor)])

    def copy(self, source: Tensor, target: Tensor) -> None:
        """Copy bits between two tensors, or views of whole words."""
        if source.nbytes != target.nbytes:
            raise ValueError(f"Cannot copy {source} to {target}.")
        self._execute(Copy(), [Span.of(source) if target.allocation.on_host else _in_words(source), _in_words(target)])

    def read_later(self, tensor: Tensor, then: Callable[[Array], Any] = np.asarray) -> Reading:
        """Start copying a tensor to the host. The function returned waits for that, but not for later work.

        It gives what `then` makes of the array.
        """
        dtype, shape = NUMPY[tensor.dtype], tensor.shape
        reading = self._execute(Read(lambda data: then(data.view(dtype).reshape(shape))), [Span.of(tensor)])
        assert reading is not None
        return reading

    def synchronize(self) -> None:
        with self.lock:
            self.executor.execute(Wait(), [Span.of(self._fence)])

    def trim(self, thorough: bool = False) -> None:
        """Give idle buffers back to the driver, between phases of a run whose tensors differ in size.

        A `thorough` one also has the runtime give back what it keeps for reuse.
        """
        with self.lock:
            self.synchronize()
            self.commands.forget_buffers()
            self.memory.trim()
            self.synchronize()  # a runtime frees a destroyed buffer only once later work has finished
            if thorough:
                runtimes.release_recycled(self.adapter.runtime, self._native)
                self.synchronize()

    @contextlib.contextmanager
    def profile(self) -> Iterator[list[Timing]]:
        """Time each dispatch with GPU timestamps. The list has its seconds once the block ends."""
        if "timestamp-query" not in self._native.features:
            raise DeviceError(f"{self.adapter.name} has no timestamp queries, so its kernels cannot be timed.")
        timings: list[Timing] = []
        with self.lock:
            timer = self.executor = Timer(self.executor, timings)
        try:
            yield timings
        finally:
            with self.lock:
                timer.timings = None
                while isinstance(self.executor, Timer) and self.executor.timings is None:
                    self.executor = self.executor.inner
        with self.lock:
            self.commands.resolve_timings(runtimes.seconds_per_tick(self.adapter.runtime, self._native))

    def run(
        self,
        kernel: str | Path,
        grid: Sequence[int],
        tensors: Mapping[str, Tensor | None],
        params: Mapping[str, float] | None = None,
        defines: Mapping[str, Hashable] | None = None,
        *,
        given: Mapping[str, Hashable] | None = None,
        **options: Any,
    ) -> None:
        """Submit the `Dispatch` that has these fields. `given` is another name for `defines`."""
        self.submit(Dispatch(kernel, grid, tensors, params or {}, defines or given or {}, **options))

    def submit(self, dispatch: Dispatch) -> None:
        grid = tuple(dispatch.grid)
        if not 0 < min(grid) <= max(grid) <= self.limits.workgroups:
            raise ValueError(f"{dispatch.kernel}: a grid of {grid} is outside 1 to {self.limits.workgroups}.")
        with self.lock:
            named = {name: tensor for name, tensor in dispatch.tensors.items() if tensor is not None}
            bound = {name: tensor if self._binds(tensor) else self.clone(tensor) for name, tensor in named.items()}
            if not self.executor.compiles:
                return
            pipeline = self._pipeline(dispatch)
            if not all(name in bound for name in pipeline.tensors):
                raise ValueError(f"{dispatch.kernel} needs the tensors {', '.join(pipeline.tensors)}.")
            tensors = [bound[name] for name in pipeline.tensors]
            params = pipeline.packer.pack(*[dispatch.params[name] for name in pipeline.fields])
            label, nbytes = dispatch.label or pipeline.name, sum(tensor.nbytes for tensor in tensors)
            launch = Launch(pipeline, params, grid, dispatch.flops, label, nbytes)
            self.executor.execute(launch, [self._binding(pipeline.name, tensor) for tensor in tensors])
            for name in pipeline.written:
                if bound[name] is not named[name]:
                    self.copy(bound[name], named[name])

    def _execute(self, action: Action, spans: Sequence[Span]) -> Reading | None:
        runtimes.refuse_fork()
        with self.lock:
            return self.executor.execute(action, spans)

    def _pipeline(self, dispatch: Dispatch) -> shaders.Pipeline:
        types = {name: None if tensor is None else tensor.dtype for name, tensor in dispatch.tensors.items()}
        constants = {} if self.hardware.is_cpu else {name: int(dispatch.params[name]) for name in dispatch.fixed}
        key = (dispatch.kernel, *dispatch.defines.items(), None, *types.items(), None, *constants.items())
        pipeline = self._pipelines.get(key)
        if pipeline is None:
            context = {**dispatch.defines, "type": types, "matrix": self.matrix, "cpu": self.hardware.is_cpu}
            source = shaders.render(dispatch.kernel, context)
            pipeline = self._pipelines[key] = self._build(dispatch.kernel, source, constants)
        return pipeline

    def _build(self, kernel: str | Path, source: str, constants: Mapping[str, int]) -> shaders.Pipeline:
        """A porter's own kernels keep WebGPU's checks. Ours go without them on a GPU."""
        if isinstance(kernel, Path):
            return self._build_sandboxed(str(kernel), source, constants)
        source = loops.unrolled(source)
        if self.hardware.is_cpu:
            return shaders.build(self._native, kernel, loops.rolled(source), constants)
        with runtimes.unchecked_shaders():
            return shaders.build(self._native, kernel, source, constants)

    def _build_sandboxed(self, name: str, source: str, constants: Mapping[str, int]) -> shaders.Pipeline:
        try:
            return shaders.build(self._native, name, sandboxed(source), constants)
        except (DeviceError, ValueError) as error:
            shaders.build(self._native, name, source, constants).wait()  # raises the fault as the porter wrote it
            raise DeviceError(f"The kernel {name} compiles, but not once its indices are clamped: {error}") from error

    def _binds(self, tensor: Tensor) -> bool:
        """Whether it is on the GPU, and starts where this device can bind, wherever it moves."""
        offset = tensor.offset
        if tensor.motion:
            offset = math.gcd(offset, tensor.motion.rows.starts.step * tensor.motion.row_bytes)
        return not (offset % self.limits.offset_alignment or tensor.allocation.on_host)

    def _binding(self, kernel: str, tensor: Tensor) -> Span:
        """Covers the guard bytes too: a runtime that clamps stray writes would otherwise hide them."""
        size = whole_words(tensor.nbytes)
        if size > self.limits.binding_bytes:
            raise DeviceError(
                f"{kernel} needs {size / 2**20:.0f} MiB of {tensor} at once, and this device binds at most "
                f"{self.limits.binding_bytes / 2**20:.0f} MiB. Use a smaller --max-area or --chunk-size."
            )
        size = min(max(size, 16) + self._spare, self.limits.binding_bytes & ~3)
        return Span(tensor.allocation, tensor.offset, size, tensor.motion)


def _in_words(tensor: Tensor) -> Span:
    span = Span.of(tensor)
    at_end = span.offset + span.nbytes == span.allocation.nbytes
    if (span.offset % 4 or (span.nbytes % 4 and not at_end)) and not span.allocation.on_host:
        raise ValueError(f"{tensor} at byte {tensor.offset} does not cover whole words.")
    return span

"""Records dispatches and copies, and submits them in batches of bounded work."""

import contextlib
import itertools
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from port.errors import DeviceError, OutOfMemoryError
from port.gpu.executor import Launch, Timing
from port.gpu.memory import Buffer
from port.gpu.runtimes import is_out_of_memory, is_runtime_error
from port.gpu.shaders import PARAMS_BYTES, Pipeline
from port.gpu.tensor import Array

_BATCH = 128
_PARAMS_KEPT = 8192
_BIND_GROUPS_KEPT = 20_000


class Range(NamedTuple):
    buffer: Buffer
    offset: int
    size: int


class Run(NamedTuple):
    pipeline: Pipeline
    bind_group: Any
    offsets: tuple[int]  # of its parameters
    grid: Sequence[int]
    flops: float
    timing: Timing | None


class Transfer(NamedTuple):
    source: Any
    source_offset: int
    target: Any
    target_offset: int
    size: int

    @classmethod
    def of(cls, source: Range, target: Buffer, offset: int) -> "Transfer":
        return cls(source.buffer.native, source.offset, target.native, offset, source.size)


@contextlib.contextmanager
def device_faults() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if not is_runtime_error(error):
            raise
        if is_out_of_memory(error):
            advice = "Close other GPU programs, or give --memory a budget that the GPU has free."
            raise OutOfMemoryError(f"The GPU is out of memory. {advice} {error}") from error
        raise DeviceError(f"The GPU failed or was lost; check its driver and its free memory. {error}") from error


class Commands:
    """Each distinct block of parameters is uploaded once, to a table that starts afresh when it is full."""

    def __init__(self, native: Any, max_work: Callable[[], float]) -> None:
        self._native, self._max_work = native, max_work
        self._uniforms = native.create_buffer(size=_PARAMS_KEPT * PARAMS_BYTES, usage="UNIFORM|COPY_DST")
        self._params: dict[bytes, tuple[int]] = {}
        self._params_sent = 0
        self._bind_groups: dict[tuple[object, ...], Any] = {}
        self._pending: list[Run | Transfer] = []
        self._closed: deque[list[Run | Transfer]] = deque()
        self._compiling = False
        self._dispatches = 0
        self._work = 0.0
        self._stamps: list[tuple[list[Timing], Any]] = []
        self.epoch = 0  # a `Run` is good until this changes
        self.largest_submission = 0.0
        self.losses = 0  # times that an error or Ctrl-C dropped recorded work, leaving tensors unwritten

    def bind(self, launch: Launch, ranges: Sequence[Range]) -> Run:
        offsets = self._params.get(launch.params) or self._keep_params(launch.params)
        group = self._bind_group(launch.pipeline, ranges)
        return Run(launch.pipeline, group, offsets, launch.grid, launch.flops, launch.timing)

    def add(self, command: Run | Transfer) -> None:
        if isinstance(command, Run):
            if self._dispatches == _BATCH or self._work + command.flops > self._max_work():
                self._close_batch()
                # While a kernel compiles, keep recording: the kernels after it then compile at the same time.
                if not self._compiling:
                    self.submit()
            self._compiling |= command.pipeline.native is None
            self._dispatches += 1
            self._work += command.flops
        self._pending.append(command)

    def copy(self, source: Range, target: Buffer, offset: int) -> None:
        self.add(Transfer.of(source, target, offset))

    def read_later(self, source: Range) -> Callable[[], Array]:
        """Queue a copy to the host. The function returned waits for it and gives the bytes."""
        with device_faults():
            staging = self._native.create_buffer(size=source.size, usage="MAP_READ|COPY_DST")
        self._pending.append(Transfer(source.buffer.native, source.offset, staging, 0, source.size))
        self.submit()
        with device_faults():
            mapping = staging.map_async("READ_NOSYNC")

        def wait() -> Array:
            with device_faults():
                mapping.sync_wait()
                data = np.frombuffer(staging.read_mapped(), np.uint8)
                staging.destroy()
            return data

        return wait

    def forget_buffers(self) -> None:
        self._bind_groups.clear()
        self.epoch += 1

    def _bind_group(self, pipeline: Pipeline, ranges: Sequence[Range]) -> Any:
        key = (pipeline, *[(part.buffer.serial, part.offset, part.size) for part in ranges])
        group = self._bind_groups.get(key)
        if group is None:
            if len(self._bind_groups) == _BIND_GROUPS_KEPT:
                self._bind_groups.clear()
            resources = [{"buffer": self._uniforms, "offset": 0, "size": PARAMS_BYTES}]
            resources += [{"buffer": part.buffer.native, "offset": part.offset, "size": part.size} for part in ranges]
            entries = [{"binding": index, "resource": resource} for index, resource in enumerate(resources)]
            with device_faults():
                group = self._native.create_bind_group(layout=pipeline.layout, entries=entries)
            self._bind_groups[key] = group
        return group

    def _keep_params(self, params: bytes) -> tuple[int]:
        if len(self._params) == _PARAMS_KEPT:
            self.submit()
            self.epoch += 1
            self._params_sent, self._params = 0, {}
        offsets = self._params[params] = (len(self._params) * PARAMS_BYTES,)
        return offsets

    def _send_params(self) -> None:
        if self._params_sent < len(self._params):
            unsent = itertools.islice(self._params, self._params_sent, None)
            data = b"".join(params.ljust(PARAMS_BYTES, b"\0") for params in unsent)
            self._native.queue.write_buffer(self._uniforms, self._params_sent * PARAMS_BYTES, data)
            self._params_sent = len(self._params)

    def _close_batch(self) -> None:
        if self._pending:
            self._closed.append(self._pending)
            self.largest_submission = max(self.largest_submission, self._work)
            self._pending, self._dispatches, self._work = [], 0, 0.0

    def submit(self) -> None:
        self._close_batch()
        self._compiling = False
        try:
            while self._closed:
                with device_faults():
                    self._send_params()
                    self._native.queue.submit([self._encode(self._closed.popleft())])
        except BaseException:
            self._closed.clear()
            self.losses += 1
            raise

    def _encode(self, pending: list[Run | Transfer]) -> Any:
        """Consecutive dispatches share a pass, unless they are timed: timestamps belong to passes."""
        encoder = self._native.create_command_encoder()
        timed = [command.timing for command in pending if isinstance(command, Run) and command.timing]
        queries = self._native.create_query_set(type="timestamp", count=2 * len(timed)) if timed else None
        compute, stamp = None, 0
        for command in pending:
            if compute is not None and (timed or isinstance(command, Transfer)):
                compute.end()
                compute = None
            if isinstance(command, Transfer):
                encoder.copy_buffer_to_buffer(*command)
                continue
            if command.timing:
                writes = {"beginning_of_pass_write_index": stamp, "end_of_pass_write_index": stamp + 1}
                compute = encoder.begin_compute_pass(timestamp_writes={"query_set": queries, **writes})
                stamp += 2
            elif compute is None:
                compute = encoder.begin_compute_pass()
            compute.set_pipeline(command.pipeline.wait())
            compute.set_bind_group(0, command.bind_group, command.offsets)
            compute.dispatch_workgroups(*command.grid)
        if compute is not None:
            compute.end()
        if timed:
            ticks = self._native.create_buffer(size=8 * stamp, usage="QUERY_RESOLVE|COPY_SRC")
            encoder.resolve_query_set(queries, 0, stamp, ticks, 0)
            self._stamps.append((timed, ticks))
        return encoder.finish()

    def resolve_timings(self, seconds_per_tick: float) -> None:
        self.submit()
        stamps, self._stamps = self._stamps, []
        for timings, buffer in stamps:
            with device_faults():
                ticks = np.frombuffer(self._native.queue.read_buffer(buffer), np.int64).reshape(-1, 2)
            for timing, (start, end) in zip(timings, ticks, strict=True):
                timing.seconds = float(end - start) * seconds_per_tick

"""Catches what a comparison alone would miss: outputs left unwritten, and writes past a tensor's end."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from port.gpu.commands import Commands, Range
from port.gpu.executor import Action, Executor, Fresh, Launch, Read, Reading, Span, Wait
from port.gpu.memory import Allocation, Pool
from port.gpu.tensor import Array

GUARD_BYTES = 1024
_POISON_BYTES = 1 << 21
_PATTERNS = 7
_LOG_ENTRIES = 1024


class OverrunError(Exception):
    """A kernel wrote past the end of a tensor."""


def _pattern(serial: int, nbytes: int) -> Array:
    """Bytes that are NaN in every float type. Buffers differ, so that copying one's guard over another's shows."""
    return np.full(nbytes // 2, 0xFFF0 + serial % _PATTERNS, "<u2").view(np.uint8)


class Guards(Executor):
    """Fills new tensors and the bytes behind them with NaN, and watches those bytes."""

    def __init__(self, inner: Executor, native: Any, pool: Pool, commands: Commands) -> None:
        self._inner, self._commands = inner, commands
        self._poison = pool.take(_PATTERNS * _POISON_BYTES)
        self._log = pool.take(_LOG_ENTRIES * GUARD_BYTES)
        self._logged: list[tuple[str, int, int]] = []
        self._losses = commands.losses
        for n in range(_PATTERNS):
            native.queue.write_buffer(self._poison.buffer.native, n * _POISON_BYTES, _pattern(n, _POISON_BYTES))

    def execute(self, action: Action, spans: Sequence[Span]) -> Reading | None:
        if isinstance(action, Fresh) and not spans[0].allocation.on_host:
            self._fill(spans[0].allocation)
        elif isinstance(action, (Read, Wait)):
            self._check()
        reading = self._inner.execute(action, spans)
        if isinstance(action, Launch):
            for name, span in zip(action.pipeline.tensors, spans, strict=True):
                if name in action.pipeline.written:
                    self._watch(f"{action.pipeline.name}: {name}", span.allocation)
        return reading

    def _fill(self, allocation: Allocation) -> None:
        buffer = allocation.buffer
        offset = buffer.serial % _PATTERNS * _POISON_BYTES
        for start in range(0, buffer.size, _POISON_BYTES):
            size = min(_POISON_BYTES, buffer.size - start)
            self._commands.copy(Range(self._poison.buffer, offset, size), buffer, start)

    def _watch(self, what: str, allocation: Allocation) -> None:
        """Keep a copy of the guard bytes as they are now, for the next `_check`."""
        if len(self._logged) == _LOG_ENTRIES:
            self._check()
        inside = allocation.nbytes % 4  # copies start on whole words
        guard = Range(allocation.buffer, allocation.nbytes - inside, GUARD_BYTES)
        self._commands.copy(guard, self._log.buffer, len(self._logged) * GUARD_BYTES)
        self._logged.append((what, inside, allocation.buffer.serial))

    def _check(self) -> None:
        logged, self._logged = self._logged, []
        losses, self._losses = self._losses, self._commands.losses
        if not logged or losses != self._losses:  # dropped work includes the copies to the log
            return
        log = self._commands.read_later(Range(self._log.buffer, 0, len(logged) * GUARD_BYTES))()
        for (what, inside, serial), guard in zip(logged, log.reshape(-1, GUARD_BYTES), strict=True):
            touched = guard != _pattern(serial, GUARD_BYTES)
            if inside:  # an upload or a copy fills the last word with 0xFF, or with another buffer's pattern
                touched[:4] &= guard[:4] < 0xF0
            if touched[inside:].any():
                raise OverrunError(f"{what} was written {np.flatnonzero(touched)[-1] + 1 - inside} bytes past its end.")

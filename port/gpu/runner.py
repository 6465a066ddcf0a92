"""The executor that has the GPU do the work."""

from _thread import RLock
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from port.gpu.commands import Commands, Range, Run, Transfer
from port.gpu.executor import Action, Copy, Executor, Fresh, Launch, Read, Reading, Span, Wait, Write
from port.gpu.memory import HostAllocation, whole_words
from port.gpu.tensor import Array
from port.gpu.uploads import Uploads
from port.io.checksums import bytes_of

# An action on particular buffers. It keeps no allocation alive, and can be performed any number of times.
Command = Run | Transfer | Callable[[], Reading | None]


def on_host(span: Span) -> bool:
    return span.allocation.on_host


def _range(span: Span) -> Range:
    buffer = span.allocation.buffer
    return Range(buffer, span.offset, min(whole_words(span.nbytes), buffer.size - span.offset))


class Runner(Executor):
    def __init__(self, native: Any, commands: Commands, lock: RLock) -> None:
        self.commands, self._lock, self._uploads = commands, lock, Uploads(native)

    def execute(self, action: Action, spans: Sequence[Span]) -> Reading | None:
        if isinstance(action, Fresh):
            return None
        if isinstance(action, Wait):
            self._bytes(spans[0])
            return None
        if not isinstance(action, Launch) and any(map(on_host, spans)):
            return self._with_host(action, spans)
        return self.perform(self.bind(action, spans))

    def bind(self, action: Launch | Copy | Write | Read, spans: Sequence[Span]) -> Command:
        """For spans on the GPU."""
        ranges = [_range(span) for span in spans]
        if isinstance(action, Launch):
            return self.commands.bind(action, ranges)
        if isinstance(action, Copy):
            return Transfer.of(ranges[0], ranges[1].buffer, ranges[1].offset)
        if isinstance(action, Write):
            return partial(self._write, ranges[0], bytes_of(action.array))
        return partial(self._read, ranges[0], spans[0].nbytes, action.decode)

    def perform(self, command: Command) -> Reading | None:
        if isinstance(command, (Run, Transfer)):
            self.commands.add(command)
            return None
        return command()

    def _write(self, target: Range, data: Array) -> None:
        if data.size < target.size:
            data = np.concatenate([data, np.full(target.size - data.size, 0xFF, np.uint8)])
        self._uploads.write(self.commands, data, target.buffer, target.offset)

    def _read(self, source: Range, nbytes: int, decode: Callable[[Array], Any]) -> Reading:
        skip = source.offset % 4
        wait = self.commands.read_later(Range(source.buffer, source.offset - skip, max(4, whole_words(skip + nbytes))))

        def reading() -> Any:
            with self._lock:
                return decode(wait()[skip : skip + nbytes])

        return reading

    def _with_host(self, action: Copy | Write | Read, spans: Sequence[Span]) -> Reading | None:
        if isinstance(action, Read):
            data = self._bytes(spans[0]).copy()
            return lambda: action.decode(data)
        data, target = bytes_of(action.array) if isinstance(action, Write) else self._bytes(spans[0]), spans[-1]
        if not isinstance(target.allocation, HostAllocation):
            self._write(_range(target), data)
        elif not on_host(spans[0]) and target.nbytes == target.allocation.nbytes:
            target.allocation.values = data  # just read, so nothing else has it
        else:
            target.allocation.span(target.offset, target.nbytes)[:] = data
        return None

    def _bytes(self, source: Span) -> Array:
        if isinstance(source.allocation, HostAllocation):
            return source.allocation.span(source.offset, source.nbytes)
        data: Array = self._read(_range(source), source.nbytes, np.asarray)()
        return data

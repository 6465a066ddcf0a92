"""Moves bytes to the GPU. A runtime makes a new staging buffer for each large write, which costs more than the copy."""

from collections import deque
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

import numpy as np
import numpy.typing as npt

from port.gpu import threads
from port.gpu.commands import Commands, Range, device_faults
from port.gpu.memory import Buffer

_SMALL = 1 << 20  # bytes that the runtime's own ring takes
_PIECE = 1 << 25
_RING = 4
_THREADS = 4  # the source is often a mapped file, whose page faults one thread would take in turn


class Uploads:
    """Has a ring of staging buffers in the host's memory, made when they are first needed."""

    def __init__(self, native: Any) -> None:
        self._native = native
        self._ring: deque[Any] = deque()
        self._threads = ThreadPoolExecutor(_THREADS)

    def write(self, commands: Commands, data: npt.NDArray[np.uint8], target: Buffer, offset: int) -> None:
        """After the work recorded so far. `data` is whole words."""
        commands.submit()
        for start in range(0, data.size, _PIECE):
            piece = data[start : start + _PIECE]
            if piece.size < _SMALL:
                with device_faults():
                    self._native.queue.write_buffer(target.native, offset + start, piece)
                continue
            staging = self._filled(piece)
            commands.copy(Range(Buffer(staging, _PIECE, -1), 0, piece.size), target, offset + start)
            commands.submit()
            self._ring.append(staging)

    def _filled(self, piece: npt.NDArray[np.uint8]) -> Any:
        with device_faults():
            if len(self._ring) < _RING:
                staging = self._native.create_buffer(size=_PIECE, usage="MAP_WRITE|COPY_SRC")
            else:
                staging = self._ring.popleft()
            staging.map_sync("WRITE")
            mapped = np.frombuffer(staging._experimental_get_mapped_range(0, piece.size), np.uint8)
        copies = []
        try:
            for target, source in zip(np.array_split(mapped, _THREADS), np.array_split(piece, _THREADS), strict=True):
                copies.append(threads.start(self._threads, np.copyto, target, source))
            for copy in copies:
                copy.result()
        finally:
            wait(copies)  # also after Ctrl-C: the buffer must not go while they write
        with device_faults():
            staging.unmap()
        return staging

"""The Record button: runs the recorder on a thread of its own, from the server's event loop."""

import asyncio
import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from port.play.model import Made
from port.play.recorder import Recorder

logger = logging.getLogger(__name__)


class Recording:
    """`on_change` is called after each piece of work on the disk, with what went wrong or with ""."""

    def __init__(self, recorder: Recorder, on_change: Callable[[str], None]) -> None:
        self.on = False
        self._recorder, self._on_change = recorder, on_change
        self._thread = ThreadPoolExecutor(1, "recorder")
        self._written: asyncio.Future[str] | None = None

    def write(self, made: Made) -> None:
        if self.on:
            self._written = self._queue(partial(self._recorder.write, made))

    async def catch_up(self) -> None:
        """Wait for the last write, so that a slow disk holds the world back and frames do not pile up."""
        if self._written:
            await self._written

    async def finish_file(self) -> None:
        """Frames that follow go to a new one."""
        await self._queue(self._recorder.finish)

    async def close(self) -> None:
        self.on = False
        await self.finish_file()
        self._thread.shutdown()

    def _queue(self, work: Callable[[], None]) -> asyncio.Future[str]:
        """The work is done even if the caller is cancelled."""
        future = asyncio.get_running_loop().run_in_executor(self._thread, _failure_of, work)
        future.add_done_callback(self._done)
        return asyncio.shield(future)

    def _done(self, future: asyncio.Future[str]) -> None:
        if failure := future.result():
            logger.warning("%s", failure)
            self.on = False
        self._on_change(failure)


def _failure_of(work: Callable[[], None]) -> str:
    try:
        work()
    except Exception as error:  # the encoder has errors of its own, and none may end the world
        return " ".join([f"The recording stopped. {error}", *getattr(error, "__notes__", [])])
    return ""

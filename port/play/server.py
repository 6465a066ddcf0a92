"""Runs the server on a thread of its own, so that Ctrl-C cannot land in the middle of its work."""

import asyncio
import logging
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager

from aiohttp import web

from port.io.interrupts import uninterrupted
from port.play.access import Listener
from port.play.model import Model
from port.play.recorder import Recorder
from port.play.routes import application
from port.play.session import Game, Session

_SHUTDOWN_SECONDS = 1


@contextmanager
def serving(game: Game, model: Model, recorder: Recorder, listener: Listener) -> Iterator[Session]:
    """Serve until the block ends. However it ends, a recording is completed."""
    loop, stack = asyncio.new_event_loop(), AsyncExitStack()
    thread = threading.Thread(target=loop.run_forever, name="server", daemon=True)
    thread.start()
    try:
        session = Session(game, model, recorder)
        asyncio.run_coroutine_threadsafe(stack.enter_async_context(_running(session, listener)), loop).result()
        yield session
    finally:
        with uninterrupted():
            asyncio.run_coroutine_threadsafe(stack.aclose(), loop).result()
            loop.call_soon_threadsafe(loop.stop)
            thread.join()
            loop.close()


@asynccontextmanager
async def _running(session: Session, listener: Listener) -> AsyncIterator[None]:
    loop = asyncio.get_running_loop()
    runner = web.AppRunner(application(session, listener), access_log=None, shutdown_timeout=_SHUTDOWN_SECONDS)
    await runner.setup()
    await web.SockSite(runner, listener.socket).start()
    notes = _Notes(lambda message: loop.call_soon_threadsafe(session.note, message))
    logging.getLogger("port.inputs").addHandler(notes)
    playing = asyncio.create_task(session.run())
    playing.add_done_callback(lambda task: task.cancelled() or task.result())  # the loop then prints a bug at once
    try:
        yield
    finally:
        logging.getLogger("port.inputs").removeHandler(notes)
        playing.cancel()
        await runner.cleanup()
        await session.close()


class _Notes(logging.Handler):
    """What the readers remark on a picture or a prompt belongs on the page that it came from."""

    def __init__(self, show: Callable[[str], object]) -> None:
        super().__init__()
        self._show = show

    def emit(self, record: logging.LogRecord) -> None:
        self._show(record.getMessage())

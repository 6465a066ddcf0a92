"""Runs the server on a thread of its own, so that Ctrl-C cannot land in the middle of its work."""

import asyncio
import logging
import os
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from pathlib import Path

from aiohttp import web

from port.io.interrupts import uninterrupted
from port.play.access import Listener
from port.play.game import Game
from port.play.model import Model
from port.play.recorder import Recorder
from port.play.restart import Run
from port.play.routes import application
from port.play.session import Session

_SHUTDOWN_SECONDS = 1
_REMARKING = ("port.models.lingbot.inputs", "port.models.lingbot.advice", "port.io.image", "port.play.quality")


@contextmanager
def serving(
    game: Game, model: Model, listener: Listener, folder: Path, announce: Callable[[Path, int], None]
) -> Iterator[Session]:
    """Serve until the block ends. However it ends, a recording is completed.

    Recordings go to `folder`, and `announce` is told the path and the frames of each.
    """
    run = Run(listener.address, folder)

    def on_recorded(path: Path, frames: int) -> None:
        run.add_recording(path.name, frames)
        announce(path, frames)

    session = Session(game, model, Recorder(folder, on_recorded), run)
    with _private_files(), _on_own_thread(session, listener):
        yield session


@contextmanager
def _private_files() -> Iterator[None]:
    """Other users cannot read what is written, as they could between a file's creation and a `chmod`."""
    before = os.umask(0o077)
    try:
        yield
    finally:
        os.umask(before)


@contextmanager
def _on_own_thread(session: Session, listener: Listener) -> Iterator[None]:
    loop, stack = asyncio.new_event_loop(), AsyncExitStack()
    thread = threading.Thread(target=loop.run_forever, name="server", daemon=True)
    thread.start()
    try:
        asyncio.run_coroutine_threadsafe(stack.enter_async_context(_running(session, listener)), loop).result()
        yield
    finally:
        with uninterrupted():
            asyncio.run_coroutine_threadsafe(stack.aclose(), loop).result()
            loop.call_soon_threadsafe(loop.stop)
            thread.join()
            loop.close()


@asynccontextmanager
async def _running(session: Session, listener: Listener) -> AsyncIterator[None]:
    loop = asyncio.get_running_loop()
    runner = web.AppRunner(application(session), access_log=None, shutdown_timeout=_SHUTDOWN_SECONDS)
    await runner.setup()
    await web.SockSite(runner, listener.socket).start()
    notes = _Notes(lambda message: loop.call_soon_threadsafe(session.note, message))
    readers = [logging.getLogger(name) for name in _REMARKING]
    for reader in readers:
        reader.addHandler(notes)
    playing = asyncio.create_task(session.play())
    playing.add_done_callback(lambda task: task.cancelled() or task.result())  # the loop then prints a bug at once
    try:
        yield
    finally:
        for reader in readers:
            reader.removeHandler(notes)
        playing.cancel()
        await runner.cleanup()
        await session.close()


class _Notes(logging.Handler):
    """What is remarked on a picture, a prompt or the quality belongs on the page too."""

    def __init__(self, show: Callable[[str], object]) -> None:
        super().__init__()
        self._show = show

    def emit(self, record: logging.LogRecord) -> None:
        self._show(record.getMessage())

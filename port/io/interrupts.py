"""Lets a run be stopped at any time, and only between chunks as far as its files can tell."""

import ctypes
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType

_TERMINATIONS = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP")]


@contextmanager
def interrupted_by_termination() -> Iterator[None]:
    """Treat `kill` and a closed terminal like Ctrl-C. A signal that is ignored, as under nohup, stays so.

    Python drops whatever a finaliser raises, so an interrupt that lands in one is raised again by the next call.
    """
    report = sys.unraisablehook

    def rescue(unraisable: "sys.UnraisableHookArgs") -> None:
        if issubclass(unraisable.exc_type, KeyboardInterrupt):
            sys.setprofile(_interrupt_next_call)
        else:
            report(unraisable)

    fatal = [number for number in _TERMINATIONS if signal.getsignal(number) == signal.SIG_DFL]
    sys.unraisablehook = rescue
    try:
        with _handling(fatal, signal.default_int_handler):
            yield
    finally:
        sys.unraisablehook = report


def _interrupt_next_call(frame: FrameType, event: str, argument: object) -> None:
    """Python removes a profile function that raises. A finaliser is left to finish."""
    if event == "call" and not any(caller.f_code.co_name == "__del__" for caller, _ in traceback.walk_stack(frame)):
        raise KeyboardInterrupt


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Hold back those signals and Ctrl-C until the block ends."""
    received: list[int] = []
    try:
        with _handling([signal.SIGINT, *_TERMINATIONS], lambda number, _: received.append(number)):
            yield
    finally:
        if received:
            signal.raise_signal(received[0])


@contextmanager
def explaining_abort(message: Callable[[], str], status: int) -> Iterator[None]:
    """If native code aborts the process, as `wgpu` does over a lost device, print a message and exit with `status`.

    A Python handler would run only once control came back to the interpreter, so this one is given to C.
    """
    if os.name != "posix":
        yield
        return

    def explain(_: int) -> None:
        os.write(2, os.fsencode(f"{message()}\n"))
        os._exit(status)

    install = ctypes.CDLL(None).signal
    install.argtypes, install.restype = [ctypes.c_int, ctypes.c_void_p], ctypes.c_void_p
    handler = ctypes.CFUNCTYPE(None, ctypes.c_int)(explain)
    previous = install(signal.SIGABRT, handler)
    try:
        yield
    finally:
        install(signal.SIGABRT, previous)


@contextmanager
def _handling(numbers: Iterable[int], handler: Callable[[int, FrameType | None], object]) -> Iterator[None]:
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():  # no other thread is ever interrupted
            for number in numbers:
                stack.callback(signal.signal, number, signal.signal(number, handler))
        yield

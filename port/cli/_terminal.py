"""Messages for the person at the terminal. A file name or prompt in one cannot act as markup or an escape."""

import codecs
import io
import logging
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager

from port.io.interrupts import explaining_abort
from port.io.tables import printable

CHECK_FAILED, BAD_INPUT, INTERRUPTED = 1, 2, 130  # exit statuses

_SECONDS_BETWEEN_LINES = 30.0


def tolerate_any_console() -> None:
    """What the console's encoding lacks is spelled out, as Python does by itself only on standard error."""
    codecs.register_error("worldport", _spell_out)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="worldport")


def _spell_out(error: UnicodeError) -> tuple[str, int]:
    text, end = codecs.backslashreplace_errors(error)
    return str(text).replace(r"\xd7", "x"), end  # the × of every picture size


def say(message: str) -> None:
    """Print a remark, on standard error."""
    print(printable(message), file=sys.stderr)


def result(message: str) -> None:
    """Print what a command did, on standard output."""
    print(printable(message), flush=True)


def show(lines: Iterable[str]) -> None:
    for line in lines:
        result(line)


def explaining_lost_gpu(advice: Callable[[], str]) -> AbstractContextManager[None]:
    """A lost device aborts the process. `advice` is asked then what was saved, or how to go on."""
    lost = "Error: The GPU failed or was lost; check its driver and its free memory."
    return explaining_abort(lambda: f"{lost}\n{advice()}".strip(), BAD_INPUT)


@contextmanager
def progress(title: str, total: int, unit: str) -> Iterator[Callable[[int], None]]:
    """A progress bar or, in a log, a line now and then. Yields a function that advances it."""
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn, TimeRemainingColumn

    console = Console(stderr=True)
    if not console.is_terminal:
        yield _progress_lines(title, total, unit)
        return
    columns = (BarColumn(), MofNCompleteColumn(), unit, TimeElapsedColumn(), "so far,", TimeRemainingColumn(), "left")
    with Progress(title, *columns, console=console, transient=True, speed_estimate_period=3600) as bar:
        task = bar.add_task(title, total=total)
        yield lambda steps: bar.advance(task, steps)


def _progress_lines(title: str, total: int, unit: str) -> Callable[[int], None]:
    done, start = 0, time.monotonic()
    last = start

    def advance(steps: int) -> None:
        nonlocal done, last
        done += steps
        if (now := time.monotonic()) - last >= _SECONDS_BETWEEN_LINES:
            last = now
            say(f"{title}: {done}/{total} {unit} in {now - start:.0f} s")

    return advance


class NoteHandler(logging.Handler):
    """Shows what the library logs under `port`: INFO as a note, WARNING as a warning, each text once."""

    def __init__(self) -> None:
        super().__init__()
        self._shown: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        message = f"{'Warning' if record.levelno >= logging.WARNING else 'Note'}: {record.getMessage()}"
        if message not in self._shown:
            self._shown.add(message)
            say(message)

    @contextmanager
    def attached_to(self, logger: logging.Logger) -> Iterator[None]:
        level, propagate = logger.level, logger.propagate
        logger.setLevel(logging.INFO)
        logger.propagate = False
        logger.addHandler(self)
        try:
            yield
        finally:
            logger.removeHandler(self)
            logger.setLevel(level)
            logger.propagate = propagate

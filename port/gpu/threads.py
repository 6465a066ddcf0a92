"""Work for the host's other cores."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")


def start(threads: ThreadPoolExecutor, work: Callable[..., T], *arguments: Any) -> Future[T]:
    """Executors take no work once the main thread has ended, so a thread that outlives it does its own."""
    try:
        return threads.submit(work, *arguments)
    except RuntimeError:
        done: Future[T] = Future()
        done.set_result(work(*arguments))
        return done

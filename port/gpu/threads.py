"""Work for the host's other cores, and objects that must have one owner."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NoReturn, TypeVar

T = TypeVar("T")


class Uncopyable:
    """For what stands for state on the GPU, which a copy would share and corrupt. Refuses `copy` and `pickle` alike."""

    instead = ""

    def __reduce_ex__(self, protocol: object) -> NoReturn:
        raise TypeError(f"A {type(self).__name__} is bound to its GPU and cannot be copied or pickled. {self.instead}")


def start(threads: ThreadPoolExecutor, work: Callable[..., T], *arguments: Any) -> Future[T]:
    """Executors take no work once the main thread has ended, so a thread that outlives it does its own."""
    try:
        return threads.submit(work, *arguments)
    except RuntimeError:
        done: Future[T] = Future()
        done.set_result(work(*arguments))
        return done

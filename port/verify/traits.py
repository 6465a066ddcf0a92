"""What a model tells the verifier about its own dumps. A recording of someone else's module has the defaults."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from port.verify.dump import Golden


@dataclass(frozen=True)
class Traits:
    held_in_f32: Sequence[str] = ()  # patterns of the tensors that the port keeps in f32 at every precision
    whole_run: str | None = None  # the module whose last output carries the noise of the whole run
    look_closer: Callable[[Golden], list[str]] = lambda _: []  # what to dump, given the first tensor that is wrong

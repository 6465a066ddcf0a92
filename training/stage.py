"""What the stages share: a budget of active time, a place in the schedule, and weights that are saved as they go."""

import logging
import signal
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors.torch import save as serialise
from torch import Tensor, nn

from training.optimizer import Optimizer
from training.speed import Step, prepare

logger = logging.getLogger(__name__)

_SAVE_SECONDS, _LOG_SECONDS = 20, 10
_WARM_UP_STEPS = 100
_DECAY_SHARE = 0.7  # the rate is flat, then falls in a line to zero over this share of the schedule


@dataclass(frozen=True)
class Stage:
    """`seconds` of training, which take the schedule from `start` to `end`, both between 0 and 1."""

    seconds: float
    start: float
    end: float
    rate: float
    batch: int


class Clock:
    """Counts seconds, but not those in which the process was stopped, and notes a request to end."""

    def __init__(self) -> None:
        self.ending = self._resumed = False
        self._seconds, self._last = 0.0, time.monotonic()

    def listen(self) -> None:
        signal.signal(signal.SIGCONT, lambda *_: setattr(self, "_resumed", True))
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: setattr(self, "ending", True))

    def read(self) -> float:
        """An interval between two readings is left out whole if a stop fell in it."""
        now = time.monotonic()
        if self._resumed:
            self._resumed, now = False, time.monotonic()
        else:
            self._seconds += now - self._last
        self._last = now
        return self._seconds


def products_type(device: torch.device) -> torch.dtype:
    return torch.bfloat16 if device.type == "cuda" else torch.float32


def save(network: nn.Module, path: Path) -> None:
    """In f16, and whole or not at all."""
    weights = {name: weight.detach().half().cpu().contiguous() for name, weight in network.state_dict().items()}
    if not all(weight.isfinite().all() for weight in weights.values()):
        raise FloatingPointError(f"The weights are no longer finite; {path} is left as it was. Lower the rate.")
    partial = path.with_name(f".{path.name}.tmp")
    partial.write_bytes(serialise(weights))
    partial.replace(path)


def train(
    stage: Stage,
    clock: Clock,
    optimizer: Optimizer,
    step: Step,
    draw: Callable[[], Sequence[Tensor]],
    keep: Callable[[], None],
    figures: str,
    feed_back: Callable[..., None] = lambda *_: None,
) -> None:
    """Runs `step` on batches from `draw` until the time is spent.

    The step's first result holds the `figures` for the log, and `feed_back` gets the others.
    """
    began = time.monotonic()
    step = prepare(step, draw())  # at a rate of zero
    logger.info("The step was ready in %.0f s.", time.monotonic() - began)
    between_readings = 8 if optimizer.rate.is_cuda else 1
    origin, spent, steps, saved = clock.read(), 0.0, 0, 0.0
    logged, recent = 0.0, []
    while spent < stage.seconds and not clock.ending:
        place = stage.start + (stage.end - stage.start) * spent / stage.seconds
        rate = stage.rate * min(1, (1 - place) / _DECAY_SHARE, (steps + between_readings) / _WARM_UP_STEPS)
        optimizer.rate.fill_(rate)
        for _ in range(between_readings):
            measured, *rest = step(*draw())
            feed_back(*rest)
        recent.append(measured.cpu())  # waits for the GPU
        steps, spent = steps + between_readings, clock.read() - origin
        if spent >= min(logged + _LOG_SECONDS, stage.seconds):
            means = figures.format(*torch.stack(recent).mean(0).tolist())
            means += f"  {int(optimizer.skipped)} steps NOT FINITE" if optimizer.skipped else ""
            pace = 1000 * (spent - logged) / (len(recent) * between_readings)
            logger.info("%4.0f s  at %.3f  step %d  %.1f ms a step  %s", spent, place, steps, pace, means)
            logged, recent = spent, []
        if spent >= saved + _SAVE_SECONDS:
            keep()
            saved = spent
    keep()
    reached = stage.start + (stage.end - stage.start) * min(spent / stage.seconds, 1)
    logger.info("Saved at %.3f of the schedule: %d steps, %d not finite.", reached, steps, int(optimizer.skipped))

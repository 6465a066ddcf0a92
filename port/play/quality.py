"""Starts worlds at the quality and precision that the player asks for, or at the best that play in real time."""

import gc
import logging
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple, get_args

import numpy as np

from port.errors import CheckpointError, PortError
from port.gpu import Device
from port.models.lingbot.checkpoint import Checkpoint
from port.models.lingbot.config import QUALITIES, Quality, Settings
from port.models.lingbot.inputs.lens import Lens
from port.models.lingbot.recipe import platform_of
from port.models.lingbot.world import World
from port.numerics import Precision
from port.planner.budget import default_budget
from port.play.measuring import REAL_TIME, Choice, Measured, Remembered, best_choice, steady_rate

if TYPE_CHECKING:
    from port.models.lingbot.live import Live

AUTO = "auto"

logger = logging.getLogger(__name__)


@dataclass
class Worlds:
    """A checkpoint on a device, which has room for the weights of one precision at a time."""

    checkpoint: Checkpoint
    device: Device
    memory: int | None = None
    _open: dict[Precision, World] = field(default_factory=dict)

    def at(self, precision: Precision) -> World:
        if precision not in self._open:
            self._open.clear()
            gc.collect()
            self.device.trim()
            self._open[precision] = World(self.checkpoint, device=self.device, precision=precision, memory=self.memory)
        return self._open[precision]

    def describe(self) -> list[object]:
        """What a rate depends on, but for the settings. The memory is in whole GiB, since what is free wavers."""
        budget = self.memory or default_budget(self.device.hardware, self.device.memory.held) or 0
        return [platform_of(self.device), self.checkpoint.fingerprint, bool(self.checkpoint.decoder), budget >> 30]


class Asked(NamedTuple):
    """None leaves it to the measurement."""

    quality: Quality | None
    precision: Precision | None


class Ladder:
    """`settings` are as the user gave them. `begin` belongs to the GPU's thread, and the rest to any."""

    def __init__(self, worlds: Worlds, settings: Settings, precision: Precision | None, seed: int, lens: Lens) -> None:
        self._worlds, self._given, self._seed, self._lens = worlds, settings, seed, lens
        self._asked = Asked(settings.quality, precision)
        self._chosen: dict[Asked, Choice] = {}
        self._stale = False

    def ask(self, quality: str, precision: str, measure_again: bool) -> bool:
        """Whether the names are known. It applies from the next `begin` on."""
        qualities: dict[str, Quality | None] = {AUTO: None, **{name: name for name in QUALITIES}}
        precisions = {AUTO: None, **{name: name for name in get_args(Precision)}}
        if quality not in qualities or precision not in precisions:
            return False
        self._asked, self._stale = Asked(qualities[quality], precisions[precision]), measure_again
        return True

    def describe(self) -> dict[str, Any]:
        """For the page."""
        asked, chosen = self._asked, self._chosen.get(self._asked)
        names = {name: value or AUTO for name, value in asked._asdict().items()}
        return {"asked": names, "chosen": chosen._asdict() if chosen and not self._stale else None}

    def begin(self, picture: np.ndarray, prompt: str) -> "Live":
        asked, stale, self._stale = self._asked, self._stale, False
        if stale:
            self._chosen = {}
        choice = self._chosen.get(asked) or self._choose(asked, stale, picture, prompt)
        live = self._start(choice, picture, prompt)
        self._chosen[asked] = choice
        return live

    def _choose(self, asked: Asked, stale: bool, picture: np.ndarray, prompt: str) -> Choice:
        if asked.quality:
            return Choice(asked.quality, asked.precision or "f16")
        rungs, precisions = self._rungs(), [asked.precision] if asked.precision else self._precisions()
        if len(rungs) == len(precisions) == 1:
            return Choice(rungs[0], precisions[0])
        remembered = Remembered([self._worlds.describe(), [vars(self._settings(rung)) for rung in rungs], precisions])
        if stale or not (best := remembered.read()):
            best = best_choice(rungs, precisions, lambda choice: self._rate(choice, picture, prompt))
            if best.rate:
                remembered.write(best)
        self._announce(best)
        return best.choice

    def _rungs(self) -> list[Quality]:
        """Those that cut the work of the one before. For a small model, or beside other flags, some do not."""
        rungs: list[Quality] = ["full"]
        for rung in QUALITIES:
            last, this = self._settings(rungs[-1]), self._settings(rung)
            smaller = this.max_area <= last.max_area and 0 < this.window <= last.window
            if smaller and replace(this, quality=last.quality) != last and this.window >= this.sink + this.chunk_size:
                rungs.append(rung)
        return rungs

    def _precisions(self) -> list[Precision]:
        return ["f16"] if self._worlds.device.hardware.is_cpu else ["f16", "int8"]  # a CPU gains nothing by int8

    def _settings(self, quality: Quality) -> Settings:
        return replace(self._given, quality=quality).over(self._worlds.checkpoint.defaults)

    def _start(self, choice: Choice, picture: np.ndarray, prompt: str) -> "Live":
        world, settings = self._worlds.at(choice.precision), self._settings(choice.quality)
        return world.live(picture, prompt, settings, seed=self._seed, intrinsics=self._lens)

    def _rate(self, choice: Choice, picture: np.ndarray, prompt: str) -> float:
        """One that has to keep tensors on the host shows it in its rate."""
        logger.info("Measuring the quality %s on this GPU. The result is remembered.", choice)
        try:
            with self._start(choice, picture, prompt) as live:
                return steady_rate(live, self._settings(choice.quality))
        except CheckpointError:
            raise
        except PortError as error:
            logger.info("The quality %s cannot run. %s", choice, error)
            return 0.0

    def _announce(self, best: Measured) -> None:
        if best.rate >= REAL_TIME:
            logger.info("The quality is %s, which made %.0f frames a second here.", *best)
        elif best.rate:
            hint = "" if self._worlds.checkpoint.decoder else " A tiny --decoder would make it quicker."
            logger.info(
                "No quality plays in real time here. The quickest is %s, at %.1f frames a second.%s", *best, hint
            )

"""A GPU whose speed is whatever a test says, by a clock of its own."""

import itertools
from contextlib import AbstractContextManager
from types import SimpleNamespace

from port.errors import InputError
from port.models.lingbot.config import Settings
from port.play.measuring import Choice
from port.play.quality import Ladder
from tests.play.harness import Panorama

RELEASED = Settings().over(Settings()).as_defaults(one_size=False)
_SERIALS = itertools.count()


class Card:
    """Stands in for `Worlds`. `rates` are with a full cache; a choice without one makes 5, and 0 does not fit."""

    now = 0.0

    def __init__(self, rates, defaults=RELEASED):
        self.rates, self.started, self.serial = rates, [], next(_SERIALS)
        self.checkpoint = SimpleNamespace(defaults=defaults, decoder=None)
        self.device = SimpleNamespace(hardware=SimpleNamespace(is_cpu=False))

    def describe(self):
        return [self.serial]

    def at(self, precision):
        def live(picture, prompt, settings, **_):
            self.started.append(choice := Choice(settings.quality, precision))
            if not (rate := self.rates.get(choice, 5)):
                raise InputError("This run needs more memory.")
            return _Timed(picture, prompt, settings, rate)

        return SimpleNamespace(live=live)


class _Timed(Panorama, AbstractContextManager):
    """Its first two chunks are slow, and the others twice as quick until the cache is full."""

    def __init__(self, picture, prompt, settings, rate):
        super().__init__(picture, prompt)
        self.settings, self.rate = settings, rate

    def step(self, *, poses=None):
        if poses is not None:
            return super().step(poses=poses)
        size, self.index = self.settings.chunk_size, self.index + 1
        share = 100 if self.index <= 2 else 0.5 if self.index * size < self.settings.window else 1
        Card.now += share * 4 * size / self.rate
        return None

    def __exit__(self, *_):
        pass


def ladder_of(card, precision=None, **settings):
    return Ladder(card, Settings(**settings), precision, 0, None)

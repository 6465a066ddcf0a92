"""The short tune: a few tiles race on problems that fill the GPU. `port tune` is the thorough one."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple

from port.gpu import Device, Use
from port.gpu.checked.choice import CLEAR_WIN
from port.selfcheck.probes import Problem
from port.selfcheck.survey import Demand

_LAPS = 3


class Race(NamedTuple):
    problem: str
    use: Use
    laps: dict[object, list[float]]  # each tile's seconds, the default's first

    @property
    def default(self) -> object:
        return next(iter(self.laps))

    def best_seconds(self) -> dict[str, float]:
        return {repr(tile): min(laps) for tile, laps in self.laps.items()}

    def wins(self, tile: object) -> bool:
        """Even its worst lap must clearly beat the default's best, so a clock that changes decides nothing."""
        return tile in self.laps and 0 < max(self.laps[tile]) < CLEAR_WIN * min(self.laps[self.default])


def race(
    device: Device,
    demand: Demand,
    tiles: Sequence[object],
    running: Callable[[Use, object], AbstractContextManager[None]],
) -> Race:
    """Each tile first runs alone, to be blamed if it crashes. Then they take turns, with no pause for the host."""
    assert demand.timed
    run = Problem(demand.use, demand.timed).start(device)
    for tile in tiles:
        with running(demand.use, tile):
            run(tile=tile)
            device.synchronize()
    turns = []
    with device.profile() as timings:
        for tile in [*tiles] * (1 + _LAPS):
            start = len(timings)
            run(tile=tile)
            turns.append((tile, timings[start:]))
    laps: dict[object, list[float]] = {tile: [] for tile in tiles}
    for tile, dispatches in turns[len(tiles) :]:  # the first lap raises the clock
        laps[tile].append(sum(dispatch.seconds for dispatch in dispatches))
    return Race(f"{demand.timed.name}, {demand.use.operands}", demand.use, laps)


def clear_winners(races: Sequence[Race]) -> dict[str, str]:
    """For each default kernel, the fastest tile that won all of its races, if one did."""
    winners = {}
    for first in races:
        alike = [race for race in races if (race.use, race.default) == (first.use, first.default)]
        if better := [tile for tile in first.laps if all(race.wins(tile) for race in alike)]:
            totals = [sum(min(race.laps[tile]) for race in alike) for tile in better]
            winners[first.use.name(first.default)] = repr(better[totals.index(min(totals))])
    return winners

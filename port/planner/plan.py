"""Chooses what leaves the GPU so that a run fits a budget.

There are no formulas for sizes: a model runs its real code on a dry device, and says what that took. A plan makes room
for the pool's idle buffers too, or they would be freed and made again in every step. Only a budget near the floor, the
least that the run can do with, has to put up with that.
"""

import contextlib
import itertools
import logging
import os
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Protocol

from port.errors import InputError
from port.gpu import Hardware
from port.gpu.sizes import format_size
from port.nn.placement import Item, Kind

logger = logging.getLogger(__name__)

_FILL = 127 / 128  # of the budget: a dry run that cuts corners misses a few small buffers


@dataclass(frozen=True)
class Usage:
    """What a dry run took, in bytes."""

    start_peak: int  # before the first step
    steps_peak: int
    weights: int  # what stays loaded for the next run
    buffers: Counter[int]  # how many of each size the pool has once the steps are steady
    items: Mapping[Item, int]
    state: int = 0  # what the run itself holds between steps

    @property
    def peak(self) -> int:
        return max(self.start_peak, self.steps_peak)


class Run(Protocol):
    """A model's run, as the planner sees it."""

    @property
    def hardware(self) -> Hardware: ...

    def dry_run(self, evicted: Collection[Item] = (), thrifty: bool = False) -> Usage:
        """A thrifty one keeps no buffer idle."""


@dataclass(frozen=True)
class Plan:
    """`evicted` has the bytes of each item that does not stay on the GPU."""

    usage: Usage
    evicted: Mapping[Item, int]

    def bytes_of(self, kind: Kind) -> int:
        return sum(size for item, size in self.evicted.items() if item.kind == kind)

    def remedies(self) -> str:
        kinds = sorted({item.kind for item in self.evicted}, key=lambda kind: -kind.cost)
        parts = {kind: f"{format_size(self.bytes_of(kind))} of {kind.description}" for kind in kinds}
        verbs = {
            "recomputes": [part for kind, part in parts.items() if kind.recomputed],
            "keeps on the host": [part for kind, part in parts.items() if not kind.recomputed],
        }
        return " and ".join(f"{verb} {', '.join(objects)}" for verb, objects in verbs.items() if objects)


class BudgetTooSmallError(InputError):
    """Not even the floor fits. The model says what to do about it."""

    def __init__(self, floor: int) -> None:
        super().__init__(f"This run needs {format_size(floor)} of GPU memory.")
        self.floor = floor


def offloads(hardware: Hardware) -> bool:
    """Whether moving a tensor to the host frees memory. A CPU adapter, which is for trials, stands in for a card."""
    return hardware.is_cpu or not hardware.unified_memory


def fits(usage: Usage, budget: int) -> bool:
    return usage.peak <= _FILL * budget


def plan_memory(run: Run, budget: int, whole: Usage) -> Plan:
    """The plan that gives up the least speed. `whole` is the dry run with nothing evicted."""
    plan, candidates = Plan(whole, {}), _evictable(run, whole)
    # Evicting frees less than an item's size, since each use borrows a buffer: so later attempts reach further.
    for reach in itertools.chain([1], itertools.count(1)):
        if fits(plan.usage, budget):
            return plan
        left = {item: size for item, size in candidates.items() if item not in plan.evicted}
        if not (more := _relief(plan.usage, left, int(_FILL * budget), reach)):
            break
        evicted = {**plan.evicted, **more}
        plan = Plan(run.dry_run(evicted), evicted)
    if (least := floor(run, whole)) > budget:
        raise BudgetTooSmallError(least)
    return Plan(replace(plan.usage, start_peak=budget, steps_peak=budget), candidates)


def floor(run: Run, whole: Usage) -> int:
    """The least budget that the run fits."""
    return run.dry_run(_evictable(run, whole), thrifty=True).peak


def warn_if_the_host_is_short(plan: Plan) -> None:
    needed = sum(size for item, size in plan.evicted.items() if not item.kind.recomputed)
    with contextlib.suppress(AttributeError, ValueError, OSError):  # not every system tells its memory
        installed = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
        if 0 < installed < needed:
            sizes = format_size(needed), format_size(installed)
            logger.warning("That takes %s of host memory, and this machine has %s. Make the run smaller.", *sizes)


def _evictable(run: Run, whole: Usage) -> dict[Item, int]:
    return {item: size for item, size in whole.items.items() if item.kind.recomputed or offloads(run.hardware)}


def _relief(usage: Usage, left: Mapping[Item, int], room: int, reach: int) -> dict[Item, int]:
    """What to evict next. The steps come first, since what they give up makes room at the start too."""
    in_steps = {item: size for item, size in left.items() if not item.kind.start_only}
    at_start = {item: size for item, size in left.items() if item.kind.start_only}
    for_steps = _cheapest(in_steps, reach * (usage.steps_peak - room))
    return for_steps or _cheapest(at_start or in_steps, reach * (usage.start_peak - room))


def _cheapest(sizes: Mapping[Item, int], nbytes: int) -> dict[Item, int]:
    """The items that cost least to lose, until they make up `nbytes`."""
    chosen = {}
    for item in sorted(sizes, key=lambda item: item.kind.cost):
        if nbytes > 0:
            chosen[item] = sizes[item]
            nbytes -= sizes[item]
    return chosen

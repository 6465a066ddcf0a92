"""Starts a world's runs within the device's memory."""

import gc
import logging
from collections.abc import Callable
from functools import cache
from typing import TypeVar
from weakref import WeakKeyDictionary

from port.errors import DeviceError, OutOfMemoryError
from port.gpu.sizes import format_size
from port.models.lingbot import advice
from port.models.lingbot.condition import Condition
from port.models.lingbot.config import Settings
from port.models.lingbot.dry_run import Run
from port.models.lingbot.loaded import Networks
from port.models.lingbot.networks.placement import evicting
from port.models.lingbot.simulation import Simulation, Start
from port.nn.placement import Item
from port.planner.budget import default_budget, reserve
from port.planner.plan import BudgetTooSmallError, Plan, Usage, fits, floor, plan_memory

Result = TypeVar("Result")
Build = Callable[[Networks, Start, Settings], Simulation]

logger = logging.getLogger(__name__)

_AFTER_A_FAILURE = 15 / 16  # of what the device held when it refused more: the next budget
_ROOMY = 0.75  # of the budget: below this, another prompt or picture is not worth another dry run


class Memory:
    """Runs that fit whole share the loaded networks. Any other's plan says where its weights lie, so it loads its own,
    unless the run before had the same plan.

    Each run is planned as if it were alone, and refused if it does not fit beside those under way.
    """

    def __init__(self, networks: Networks, budget: int | None) -> None:
        self.networks, self._given, self._device = networks, budget, networks.device
        self._claims: WeakKeyDictionary[Simulation | Condition | Networks, int] = WeakKeyDictionary()
        self._placed: dict[frozenset[Item], Networks] = {}  # at most one: the last run's, if it did not fit whole
        self._measured: dict[tuple[int, int, int, Settings], Usage] = {}

    def budget(self) -> int | None:
        return self._given or default_budget(self._device.hardware, self._device.memory.held)

    def plan(self, start: Start, settings: Settings) -> Plan | None:
        """For the memory as it is now; None on a CPU with no budget. Raises InputError if nothing fits."""
        advice.note_cuts(self.networks.checkpoint, settings)
        with self._device.lock:
            budget = self.budget()
            if budget is None and self._device.hardware.is_cpu:
                return None
            run = self._run(start, settings)
            return self._plan(run, budget, self._whole(run, budget))

    def simulation(self, start: Start, settings: Settings, build: Build = Simulation) -> Simulation:
        return self.begin(start, settings, self.plan(start, settings), lambda simulation: simulation, build)

    def begin(
        self,
        start: Start,
        settings: Settings,
        plan: Plan | None,
        first: Callable[[Simulation], Result],
        build: Build = Simulation,
    ) -> Result:
        """Builds a simulation, takes all the memory that it will ever need, and returns what `first` makes of it.

        Until then nothing is lost by starting again, so a refused allocation leads to a plan for less.
        """
        with self._device.lock:
            if not self.networks.intact:
                self.networks = self.networks.fresh()
            if plan is None:
                return first(build(self.networks, start, settings))
            run, budget, pool = self._run(start, settings), self.budget(), self._device.memory
            whole, least = cache(run.dry_run), cache(lambda: floor(run, whole()))
            while True:
                if budget is not None and self._foreign() + plan.usage.peak > budget:
                    plan = self._plan(run, budget, whole())
                before = pool.budget
                try:
                    return first(self._start(run, plan, budget, build))
                except OutOfMemoryError:
                    pool.budget, granted = before, min(pool.held, self._foreign() + plan.usage.peak)
                    if plan.usage.peak <= least():
                        raise
                self._release()
                budget = max(int(_AFTER_A_FAILURE * granted), self._foreign() + least())
                sizes = format_size(granted), format_size(budget)
                logger.info("The GPU's memory ran out at %s. Starting again with a budget of %s.", *sizes)

    def fork(self, simulation: Simulation) -> Simulation:
        """The copy needs room only for its state: it shares the weights, and takes turns with the steps' buffers."""
        with self._device.lock:
            if (state := self._claims.get(simulation)) is None:  # it has no plan
                return simulation.fork()
            budget = self.budget()
            if budget is not None and self._foreign() + self._claimed() + state > budget:
                gc.collect()
            if budget is not None and (others := self._foreign() + self._claimed()) + state > budget:
                raise DeviceError(
                    f"A fork needs {format_size(state)} of a budget of {format_size(budget)}, and the open worlds "
                    f"hold {format_size(others)}. Close one or raise `memory`; or save this one and resume it later."
                )
            self._device.memory.budget = budget
            fork = simulation.fork()
            self._claims[fork] = state
            return fork

    def _run(self, start: Start, settings: Settings) -> Run:
        return Run(self.networks.checkpoint, self._device, self.networks.precision, start, settings)

    def _whole(self, run: Run, budget: int | None) -> Usage:
        """A CPU's driver compiles nothing before the first dispatch, so it gains nothing by a warm-up."""
        key = run.start.height, run.start.width, run.start.latent_frames, run.settings
        known = self._measured.get(key)
        if known and (budget is None or self._foreign() + known.peak < _ROOMY * budget):
            return known
        self._measured[key] = run.dry_run() if known or run.hardware.is_cpu else run.warm_up()
        return self._measured[key]

    def _plan(self, run: Run, budget: int | None, whole: Usage) -> Plan:
        if budget is None or fits(whole, budget - self._foreign()):
            return Plan(whole, {})
        gc.collect()  # a run that failed may live on in a cycle with its traceback
        foreign = self._foreign()
        try:
            plan = plan_memory(run, budget - foreign, whole)
        except BudgetTooSmallError as error:
            raise advice.refusal(run, foreign + error.floor, budget, given=budget == self._given) from None
        advice.announce(run, plan, budget)
        return plan

    def _start(self, run: Run, plan: Plan, budget: int | None, build: Build) -> Simulation:
        usage, foreign = plan.usage, self._foreign()
        networks = self._networks_for(plan, None if budget is None else budget - foreign)
        others = foreign + self._claimed(beside=networks)
        if budget is not None and others + usage.peak > budget:
            gc.collect()
            others = foreign + self._claimed(beside=networks)
        if budget is not None and others + usage.peak > budget:
            raise DeviceError(
                f"This run needs {format_size(usage.peak)} of a budget of {format_size(budget)}, and others hold "
                f"{format_size(others)}. That is room for one rollout at a time, or one live world: finish, close or "
                "drop the others, or raise --memory."
            )
        self._device.memory.budget = budget
        self._claims[networks] = usage.weights
        simulation = build(networks, run.start, run.settings)
        self._claims[simulation] = usage.state
        # The steps' buffers are needed for as long as any fork lives, and so is the condition that they all share.
        self._claims[simulation.condition] = usage.peak - usage.weights - usage.state
        reserve(self._device, usage, others)
        return simulation

    def _networks_for(self, plan: Plan, room: int | None) -> Networks:
        """Weights that stay loaded lie beside the encoders at the start, which the plan has not counted."""
        evicted, placed, self._placed = frozenset(plan.evicted), self._placed, {}
        if not evicted:
            return self.networks
        self._unload()
        kept = placed.get(evicted)
        networks = kept if kept and kept.intact else self.networks.fresh(evicting(evicted))
        if room is None or plan.usage.weights + plan.usage.start_peak <= room:
            self._placed = {evicted: networks}
        return networks

    def _claimed(self, beside: Networks | None = None) -> int:
        """The bytes that this world's runs and weights may take."""
        return sum(claim for holder, claim in self._claims.items() if holder is not beside)

    def _foreign(self) -> int:
        """The bytes in use on the device that are not this world's."""
        pool = self._device.memory
        return max(0, pool.held - pool.idle - self._claimed())

    def _unload(self) -> None:
        """Runs under way keep the weights that they share; later ones load them anew."""
        if self.networks in self._claims:
            self.networks = self.networks.fresh()

    def _release(self) -> None:
        self._placed = {}
        self._unload()
        gc.collect()
        self._device.trim(thorough=True)

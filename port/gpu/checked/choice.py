"""Chooses how to drive a GPU: the best setup that passes the self-check."""

import logging
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from port.errors import DeviceError
from port.gpu.adapters import Adapter, forced_kernels, list_adapters
from port.gpu.checked.checker import ADVICE, Checker, warn_of_tiles
from port.gpu.checked.child import examine
from port.gpu.checked.findings import Findings, Setup, one_at_a_time

logger = logging.getLogger(__name__)

SWITCH = "WORLDPORT_SELF_CHECK"
CLEAR_WIN = 0.9  # of the default's time. A short timing is noisier than `port tune`, and lacks the fused epilogues.
_TUNED_BY_HAND = re.compile(r"\bG?H[12]00\b")  # the default tiles were timed on these, in whole runs


def is_switched_on() -> bool:
    value = os.environ.get(SWITCH) or "1"
    if value not in ("0", "1"):
        raise DeviceError(f"{SWITCH} is {value!r}; set it to 0 or 1, or unset it.")
    return value == "1"


@dataclass(frozen=True)
class Choice:
    """`kernels` forces a path. `afresh` forgets what was found before, and times the tiles of any GPU."""

    adapter: Adapter
    runtime: str = "auto"
    kernels: str | None = None
    afresh: bool = False

    def unchecked(self) -> Checker:
        """The setup that runs get on a sound driver, whether or not this one is."""
        rivals = [Checker(setup) for setup in next(self._ranks())]
        return _quickest(rivals)

    def checked(self) -> Checker:
        tried = self.tried()
        chosen = best_of(tried)
        failed = [checker for checker in tried if checker.findings.unusable]
        if chosen is None:
            reasons = "; ".join(f"{checker.setup}: {checker.findings.unusable}" for checker in failed)
            raise DeviceError(f"{self.adapter.name} failed the self-check, so nothing is run ({reasons}). {ADVICE}")
        if failed:
            first = failed[0]
            details = self.adapter.name, first.setup, first.findings.unusable, chosen.setup
            logger.warning("On %s, the %s failed the self-check: %s. The %s are used.", *details)
        elif faults := chosen.findings.faults:
            warn_of_tiles(chosen.setup, chosen.findings, list(faults))
        return chosen

    def tried(self) -> list[Checker]:
        """Each setup down to the first rank in which one passes."""
        tried: list[Checker] = []
        for rank in self._ranks():
            tried += [Checker(setup, True, self._survey(setup)) for setup in rank]
            if best_of(tried):
                break
        return tried

    def _ranks(self) -> Iterator[list[Setup]]:
        """Setups of one rank compete by their times, and the first is the default."""
        adapter, forced = self.adapter, self.kernels or forced_kernels()
        if (self.kernels or adapter.kernels) == "matrix":
            if adapter.matrix is None:
                raise DeviceError(f"{adapter.name} offers no matrix units through {adapter.runtime}.")
            yield _on_matrix_units(adapter)
        elif forced or adapter.hardware.is_cpu:
            yield [Setup(adapter, None)]
        else:
            hopeful = [each for each in self._runtimes() if each.hardware.matrix_must_win]
            yield [Setup(adapter, None), *(setup for each in hopeful for setup in _on_matrix_units(each))]
        if forced != "matrix":
            for each in self._runtimes():
                if each.runtime != adapter.runtime or (self.kernels or adapter.kernels) == "matrix":
                    yield [Setup(each, None)]

    def _runtimes(self) -> list[Adapter]:
        """The same GPU under each runtime that may be used, `wgpu` first."""
        same = [each for each in list_adapters(self.runtime) if each.identity == self.adapter.identity]
        return sorted(same, key=lambda each: each.runtime != "wgpu")

    def _survey(self, setup: Setup) -> Findings:
        if not self.afresh and (known := setup.read()).surveyed:
            return known
        with one_at_a_time():
            known = Findings() if self.afresh else setup.read()
            if known.surveyed:
                return known
            if not setup.adapter.hardware.is_cpu:
                logger.info("Checking the %s against NumPy, once for this driver.", setup)
            # Times that cannot be kept would choose other tiles, and so give other bytes, from run to run.
            by_hand = bool(_TUNED_BY_HAND.search(setup.adapter.name))
            timed = setup.keep(setup.read()) and not setup.adapter.hardware.is_cpu and (self.afresh or not by_hand)
            findings = examine(setup, known, timed=timed, thorough=self.afresh)
            if by_hand:
                findings.faster = {}
            setup.keep(findings)
        return findings


def _on_matrix_units(adapter: Adapter) -> list[Setup]:
    return [Setup(adapter, shape) for shape in adapter.hardware.matrix_shapes()]


def best_of(tried: Sequence[Checker]) -> Checker | None:
    usable = [checker for checker in tried if not checker.findings.unusable]
    return _quickest(usable) if usable else None


def _quickest(rivals: Sequence[Checker]) -> Checker:
    """The first, unless another clearly takes less time over the problems that all have timed."""
    times = [checker.findings.seconds for checker in rivals]
    shared = sorted(set(times[0]).intersection(*times[1:]))
    totals = [sum(min(seconds[problem].values()) for problem in shared) for seconds in times]
    return rivals[totals.index(min(totals))] if min(totals) < CLEAR_WIN * totals[0] else rivals[0]

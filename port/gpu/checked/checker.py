"""Says which tiles an open device may use."""

import logging
from collections.abc import Callable, Sequence
from typing import TypeVar

from port.errors import DeviceError
from port.gpu.checked.child import examine
from port.gpu.checked.findings import Findings, Setup, Use, one_at_a_time

T = TypeVar("T")

logger = logging.getLogger(__name__)

ADVICE = "Update the GPU's driver. `port devices --check --json FILE` checks again, and writes a bug report."


class Checker:
    """A `strict` one allows only tiles that have passed.

    Any other is for finding faults, and hides none. It asks for proof only of `lockstep` tiles, which rely on more
    than WGSL promises.
    """

    def __init__(self, setup: Setup, strict: bool = False, findings: Findings | None = None) -> None:
        self.setup, self.strict = setup, strict
        self.findings = findings or setup.read()
        self.faster = dict(self.findings.faster)

    def first_right(self, use: Use, candidates: Sequence[T], choose: Callable[[Sequence[T]], T]) -> T:
        """What `choose` takes from the candidates that are not wrong. One that is new here is checked first."""
        while True:
            allowed = self.allowed(use, candidates)
            if not self.is_unproved(use, tile := choose(allowed)):
                return tile
            self.check([(use, tile) for tile in allowed])  # they compile side by side, and the others may be next

    def allowed(self, use: Use, candidates: Sequence[T]) -> list[T]:
        if allowed := [tile for tile in candidates if not self._is_wrong(use, tile)]:
            return allowed
        raise self._refusal(describe_fault(use.name(candidates[0]), self.findings))

    def is_unproved(self, use: Use, tile: object) -> bool:
        """A CPU takes a second for each kernel, one after the other, so its survey stands for the rest."""
        needs_proof = _is_lockstep(tile) or (self.strict and not self.setup.adapter.hardware.is_cpu)
        return needs_proof and use.name(tile) not in self.findings.kernels

    def _is_wrong(self, use: Use, tile: object) -> bool:
        verdict = self.findings.kernels.get(use.name(tile)) if self.strict or _is_lockstep(tile) else None
        return verdict is not None and verdict.fault is not None

    def check(self, kernels: Sequence[tuple[Use, object]]) -> None:
        """Has one child judge those that are unproved."""
        earlier = self.findings.faults
        with one_at_a_time():
            stored = self.setup.read()  # another process may have added to them
            self.findings = stored.model_copy(update={"kernels": self.findings.kernels | stored.kernels})
            if wanted := [kernel for kernel in kernels if self.is_unproved(*kernel)]:
                self.findings = examine(self.setup, self.findings, wanted)
                self.setup.keep(self.findings)
        if any(self.is_unproved(*kernel) for kernel in kernels):
            raise self._refusal(str(self.findings.unusable))
        if new := [name for name in self.findings.faults if name not in earlier]:
            warn_of_tiles(self.setup, self.findings, new)

    def _refusal(self, why: str) -> DeviceError:
        """An open device cannot change its kernel path, but the next one can."""
        with one_at_a_time():
            self.setup.keep(self.findings.model_copy(update={"surveyed": True, "unusable": why}))
        return DeviceError(
            f"On {self.setup.adapter.name}, the {self.setup} failed the self-check: {why}. "
            f"Run the command again, which will try other kernels. {ADVICE}"
        )


class Gatherer(Checker):
    """For a dry run: takes an unproved tile on trust, lists it in `wanted`, and calls `on_doubt`."""

    def __init__(self, real: Checker, on_doubt: Callable[[], None]) -> None:
        super().__init__(real.setup, real.strict, real.findings)
        self.faster, self._on_doubt = real.faster, on_doubt
        self.wanted: list[tuple[Use, object]] = []

    def first_right(self, use: Use, candidates: Sequence[T], choose: Callable[[Sequence[T]], T]) -> T:
        if self.is_unproved(use, tile := choose(self.allowed(use, candidates))):
            self.wanted.append((use, tile))
            self._on_doubt()
        return tile


def _is_lockstep(tile: object) -> bool:
    return bool(getattr(tile, "lockstep", False))


def describe_fault(kernel: str, findings: Findings) -> str:
    return f"{kernel} {findings.kernels[kernel].fault}"


def warn_of_tiles(setup: Setup, findings: Findings, wrong: Sequence[str]) -> None:
    more = f", and {len(wrong) - 1} more failed" if wrong[1:] else ""
    fault = describe_fault(wrong[0], findings)
    logger.warning("In the self-check of %s, %s%s. Other tiles are used.", setup.adapter.name, fault, more)

"""Does one `Job`, and tells the parent of each step, as port/gpu/checked/child.py describes."""

import contextlib
import json
import os
import pickle
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TextIO

from port.errors import DeviceError, OutOfMemoryError
from port.gpu import Device, OverrunError, list_adapters
from port.gpu.checked.checker import Checker, describe_fault
from port.gpu.checked.child import Job
from port.gpu.checked.findings import Setup, Use, Verdict
from port.gpu.dry import dry_device
from port.selfcheck import probes, survey, timing
from port.selfcheck.survey import Demand

_RIVALS = 3  # the default tile and the next best guesses
_TIMING_SECONDS = 4.0  # after these, a slow GPU times only its defaults, by which whole setups are compared


def main() -> None:
    events = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # drivers print
    examiner = Examiner(pickle.load(sys.stdin.buffer), events)
    try:
        examiner.work()
        examiner.tell("done")
    except (OutOfMemoryError, _NotOpenedError) as error:
        examiner.tell("postponed", str(error), isinstance(error, OutOfMemoryError))
    except DeviceError as error:  # the device may be lost, so another child goes on
        print(" ".join(str(error).split()), file=sys.stderr, flush=True)
        os._exit(1)
    os._exit(0)  # some drivers crash at teardown


class _NotOpenedError(Exception):
    pass


class Examiner:
    def __init__(self, job: Job, events: TextIO) -> None:
        self._job, self._events, self._findings = job, events, job.findings

    def tell(self, *event: object) -> None:
        print(json.dumps(event), file=self._events, flush=True)

    def work(self) -> None:
        self.tell("ready")
        self._device = self._open()
        if self._job.wanted is None:
            self._survey(list(survey.demands(self._device, self._job.thorough)))
        else:
            self._check(self._job.wanted)
        self.tell("found", self._findings.model_dump())

    def _open(self) -> Device:
        job = self._job
        for found in list_adapters(job.runtime):
            if found.identity == job.gpu:
                adapter = replace(found, hardware=job.hardware)
                try:
                    return Device(adapter, checker=Checker(Setup(adapter, job.matrix)))
                except DeviceError as error:
                    raise _NotOpenedError(error) from error
        raise _NotOpenedError(f"{job.gpu[0]} was not found again.")

    def _allowed(self, demand: Demand) -> list[object]:
        faults = self._findings.faults
        return [tile for tile in demand.candidates if demand.use.name(tile) not in faults]

    def _survey(self, demands: Sequence[Demand]) -> None:
        findings, timed = self._findings, [demand for demand in demands if demand.timed and self._job.timed]
        while not (hopeless := [demand for demand in demands if not self._allowed(demand)]):
            wanted = [(demand.use, self._allowed(demand)[0]) for demand in demands]
            wanted += [(demand.use, tile) for demand in timed for tile in self._allowed(demand)[:_RIVALS]]
            if not self._check(wanted):
                self._time(timed)
                break
        else:
            findings.unusable = describe_fault(hopeless[0].use.name(hopeless[0].candidates[0]), findings)
        findings.surveyed = True

    def _check(self, wanted: Sequence[tuple[Use, object]]) -> bool:
        """Whether any was new."""
        new = [(use, tile) for use, tile in dict.fromkeys(wanted) if use.name(tile) not in self._findings.kernels]
        if new and not self._job.serial:
            self._compile_together(new)
        for use, tile in new:
            with self._running(use, tile):
                self._findings.kernels[use.name(tile)] = self._judge(use, tile)
        return bool(new)

    def _judge(self, use: Use, tile: object) -> Verdict:
        """Under guards, a result that was never written is NaN, and a write past its end is an error."""
        try:
            return probes.judge(self._device.twin(guarded=True), use, tile)
        except OutOfMemoryError:
            raise
        except (DeviceError, OverrunError, ValueError) as error:
            self._device.synchronize()  # raises if the device is lost
            return Verdict(fault=f"failed ({' '.join(str(error).split())[:300]})")

    def _compile_together(self, kernels: Sequence[tuple[Use, object]]) -> None:
        """What does not compile is blamed when it runs."""
        self.tell("compiling")
        dry = dry_device(self._device, compiles=True)
        for use, tile in kernels:
            with contextlib.suppress(DeviceError, ValueError):
                probes.first_call(dry, use, tile)()
        for pipeline in self._device.pipelines:
            with contextlib.suppress(DeviceError):
                pipeline.wait()
            self.tell("compiling")

    @contextlib.contextmanager
    def _running(self, use: Use, tile: object) -> Iterator[None]:
        self.tell("running", use.name(tile))
        yield
        self.tell("found", self._findings.model_dump())
        self.tell("ready")

    def _time(self, demands: Sequence[Demand]) -> None:
        """Timing is only for speed, so a GPU that has no memory or no timestamps for it goes without."""
        if not demands or "timestamp-query" not in self._device.adapter.native.features:
            return
        device, races, until = self._device.twin(), [], time.monotonic() + _TIMING_SECONDS
        with contextlib.suppress(OutOfMemoryError):
            for demand in demands:
                tiles = self._allowed(demand)[: _RIVALS if time.monotonic() < until else 1]
                races.append(timing.race(device, demand, tiles, self._running))
                device.trim()
            self._findings.seconds = {race.problem: race.best_seconds() for race in races}
            self._findings.faster = timing.clear_winners(races)

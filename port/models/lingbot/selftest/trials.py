"""Runs the verifier on the unchanged port, seed by seed, and then with each fault planted."""

import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from port.errors import InputError
from port.models.lingbot.checkpoint import Checkpoint
from port.models.lingbot.selftest import int8_faults, kernel_faults, model_faults
from port.models.lingbot.selftest.model import QUICK_STAGES, STAGES, seeded_run
from port.models.lingbot.stages.session import Session
from port.verify.dump import Dump
from port.verify.runner import verify
from port.verify.selftest.outcomes import Finding, Trial
from port.verify.selftest.planting import Fault, StaleFaultError
from port.verify.stage import ModelStage, Target

FAULTS = [*kernel_faults.FAULTS, *model_faults.WEIGHT_FAULTS, *model_faults.LOGIC_FAULTS]
SEEDS = range(20)

_VAE_PARTS = {
    "vae-encode": ["vae.encode"],
    "vae-decode": ["vae.decoder.conv1", "vae.decoder.middle.1", "vae.decoder.upsamples.3"],
}


def choose_stages(names: Sequence[str]) -> list[ModelStage[Session]]:
    known = [stage.name for stage in STAGES]
    if unknown := [name for name in names if name not in known]:
        raise InputError(f"The self-test has no stage {unknown[0]!r}. Its stages are {', '.join(known)}.")
    return [stage for stage in STAGES if stage.name in names]


def run_trials(target: Target, chosen: Sequence[ModelStage[Session]] = ()) -> Iterator[Trial]:
    """`chosen` stages have their own faults planted, and run on every seed. With none, the slow ones run on the first.

    The seeds come last, so that they also show that every fault was taken out again. At int8 the faults are those
    of the 8-bit path: some of the others are finer than its rounding.
    """
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        first = seeded_run(SEEDS[0], STAGES, Path(scratch) / "faults")
        for fault in int8_faults.FAULTS if target.int8 else FAULTS:
            if any(stage.name == fault.stage for stage in chosen or STAGES):
                yield try_fault(fault, target, *first)
        for seed in SEEDS:
            start, stages = time.monotonic(), chosen or (STAGES if seed == SEEDS[0] else QUICK_STAGES)
            checkpoint, dump = first if seed == SEEDS[0] else seeded_run(seed, stages, Path(scratch) / str(seed))
            report = verify(Session(dump, target, checkpoint), stages)
            name = f"seed {seed}: {len(report.results)} tensors, {len(stages)} of {len(STAGES)} stages"
            yield Trial.of(name, None, report, time.monotonic() - start)


def try_fault(fault: Fault, target: Target, checkpoint: Checkpoint, dump: Dump) -> Trial:
    start, expected = time.monotonic(), Finding(fault.stage, fault.module, fault.cause)
    try:
        with fault.plant.planted(target.device, checkpoint) as faulty:
            report = verify(Session(dump, target, faulty, _VAE_PARTS.get(fault.stage, ())), _stages_for(fault))
    except StaleFaultError as error:
        return Trial(fault.name, expected, None, f"It could not be planted: {error}", time.monotonic() - start)
    return Trial.of(fault.name, expected, report, time.monotonic() - start)


def _stages_for(fault: Fault) -> Sequence[ModelStage[Session]]:
    """In the text encoder and the DiT, all the stages before the fault's own run too, and must not take the blame."""
    (own,) = choose_stages([fault.stage])
    return QUICK_STAGES[: QUICK_STAGES.index(own) + 1] if own in QUICK_STAGES else [own]

"""Replays stages against a dump and judges what comes back."""

import itertools
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from port.errors import CheckpointError, GoldenError, PortError, release_frames
from port.gpu import OverrunError, Tensor
from port.verify.cases import replay_cases
from port.verify.causes import OVERRUN
from port.verify.coverage import Coverage
from port.verify.headroom import Headroom
from port.verify.results import Report, Result, StageResult, mark_inherited
from port.verify.session import Session
from port.verify.stage import AnyStage, Check, Stage
from port.verify.tolerances import EXACT


def verify(
    session: Session, stages: Sequence[AnyStage], on_stage: Callable[[StageResult], None] = lambda _: None
) -> Report:
    """A stage that raises is reported as an error, and the others still run. A bad dump or checkpoint stops all."""
    outcomes = []
    for name in dict.fromkeys(stage.name for stage in stages):
        outcome, start = StageResult(name), time.monotonic()
        for stage in (stage for stage in stages if stage.name == name):
            try:
                _run(session, stage, outcome)
            except (GoldenError, CheckpointError):
                raise
            except Exception as error:
                outcome.error = _describe(error)
                release_frames(error)
        outcome.notes, session.lacking = sorted(session.lacking), set()
        outcome.seconds = time.monotonic() - start
        if not (session.only and outcome.verdict == "skipped"):
            outcomes.append(outcome)
            mark_inherited(outcomes)
            on_stage(outcome)
    coverage = Coverage.of(session.dump, (result.golden for done in outcomes for result in done.results), session.only)
    return Report(session.describe(), outcomes, coverage, Headroom.of(session.dump, session.traits.held_in_f32))


def _run(session: Session, stage: AnyStage, outcome: StageResult) -> None:
    for place, check in enumerate(_replay(session, stage)):
        module = check.module or check.golden.call.module
        if not session.wants(module):
            continue
        tolerance = check.tolerance or session.tolerance(check.golden, check.mode)
        if tolerance != EXACT:
            tolerance = tolerance.at_least(session.quantization(check.golden, check.mode))
        result = Result(check.golden, module, check.mode, tolerance, None, label=check.label)
        result = result.capped(session.target.run_precision)
        # A race shows as a second run that differs. Only the first failure is worth replaying the stage for.
        again = partial(_again, session, stage, place) if check.mode == "isolated" and not outcome.explained else None
        judge(outcome, result, check, again)
    session.target.device.trim()


def _replay(session: Session, stage: AnyStage) -> Iterator[Check]:
    return replay_cases(session, stage) if isinstance(stage, Stage) else stage.replay(session)


def judge(outcome: StageResult, result: Result, check: Check, again: Callable[[], Check] | None) -> None:
    """Reads a check's tensor back and adds its result to the stage. `again` runs the check a second time."""
    try:
        got = _fetch(check)
    except OverrunError as error:
        result.problem, result.cause = str(error), OVERRUN
        outcome.results.append(result)
        return
    outcome.judge(result, got, _expected(check), (lambda: _fetch(again())) if again else None)


def _again(session: Session, stage: AnyStage, place: int) -> Check:
    return next(itertools.islice(_replay(session, stage), place, None))


def _fetch(check: Check) -> np.ndarray:
    """The port's tensors have no batch axis and split heads as they please, so only the order of values counts."""
    got = check.got.numpy() if isinstance(check.got, Tensor) else np.asarray(check.got)
    got, expected = check.view(got) if check.view else got, _expected(check)
    return got.reshape(expected.shape) if got.size == expected.size else got


def _expected(check: Check) -> np.ndarray:
    array = check.golden.array
    return array if check.rows is None else array.reshape(-1, array.shape[-1])[: check.rows]


def _describe(error: Exception) -> str:
    """Anything but a `PortError` is a bug in the code under test, so say where it was raised."""
    if isinstance(error, PortError | OverrunError):
        return str(error)
    frames = reversed(traceback.extract_tb(error.__traceback__)[-4:])
    return (
        f"{type(error).__name__}: {error} (at {', from '.join(f'{Path(f.filename).name}:{f.lineno}' for f in frames)})"
    )

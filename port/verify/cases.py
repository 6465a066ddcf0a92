"""Records and replays the cases of a stage that needs no checkpoint."""

from collections.abc import Iterator

from port.errors import GoldenError
from port.verify.dump import Call
from port.verify.session import Session
from port.verify.stage import Case, Check, Stage, Target, by_slot
from port.verify.writer import DumpWriter


def record_cases(writer: DumpWriter, stage: Stage, seed: int) -> None:
    from port.reference.functions import record_function

    for case in stage.cases:
        record_function(writer, stage.module(case), stage.function, case.draw(seed), case.params)


def replay_cases(session: Session, stage: Stage) -> Iterator[Check]:
    calls = {call.module: call for call in session.calls(f"{stage.name}/*")}
    for case in stage.cases:
        call = calls.get(stage.module(case))
        if call is None and session.only:
            continue
        if call is None or call.scalars.get("in.0") != repr(case.params):
            raise GoldenError(
                f"{session.dump.path} is stale: the case {stage.module(case)} is new or has changed. "
                f"Run {session.dump.command_to_add([stage.name])} to refresh it, with --stages if it is your own."
            )
        yield from _replay_case(session.target, stage, case, call)


def _replay_case(target: Target, stage: Stage, case: Case, call: Call) -> Iterator[Check]:
    precision = case.precision or target.precision
    inputs = {golden.slot.removeprefix("in."): golden.array for golden in call.inputs}
    outputs = by_slot("out", stage.kernel(target, **inputs, **case.params))
    for golden in call.outputs:
        if golden.slot not in outputs:
            raise ValueError(f"{call.module}: the kernel returned {', '.join(outputs)}, but not {golden.slot}")
        yield Check(golden, outputs[golden.slot], tolerance=case.tolerance or golden.tolerance(precision))

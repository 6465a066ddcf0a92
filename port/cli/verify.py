"""`port verify`: run the kernels against the goldens."""

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from port.cli._options import PATH, checkpoint_options, device_options
from port.cli._programs import named_program, show_proof
from port.cli._terminal import CHECK_FAILED, show
from port.cli._verdict import DEFAULT_DUMP, ReportFlags, report_options, show_heading, stages_option
from port.errors import GoldenError, InputError
from port.numerics import Precision

if TYPE_CHECKING:
    from port.verify.dump import Dump
    from port.verify.session import Session
    from port.verify.stage import AnyStage


@click.command()
@click.argument("names", metavar="[STAGE]...", nargs=-1)
@click.option(
    "--goldens",
    type=PATH,
    default=DEFAULT_DUMP,
    show_default=True,
    metavar="DIR",
    help="The folder that `port dump-goldens` or `port.record` wrote.",
)
@click.option("--only", multiple=True, metavar="MODULE", help="Replay just this module and its parts, as in blocks.17.")
@click.option("--self-test", is_flag=True, help="Prove the verifier: plant faults in the port and see each caught.")
@stages_option
@checkpoint_options
@device_options
@report_options
def command(
    names: tuple[str, ...],
    goldens: Path,
    only: tuple[str, ...],
    self_test: bool,
    stage_files: tuple[Path, ...],
    checkpoint: str | None,
    assets: str | None,
    device: str | None,
    runtime: str,
    precision: Precision,
    outputs: ReportFlags,
) -> None:
    """Run the kernels against the goldens.

    With no STAGE, every stage in the dump is fed its golden inputs, and then the whole chain runs. Without
    --checkpoint, the one that the dump was made from is used.

    In place of stages, name the folder of a compiled program: each of its modules is then judged against the goldens
    in it, at the precision that it was compiled with unless --precision gives another.
    """
    if program := named_program(names, takes=("only", *vars(outputs))):
        show_proof(program, only, outputs)
        return
    if self_test:
        if only or stage_files or checkpoint or assets or goldens != DEFAULT_DUMP or outputs.report:
            raise InputError("--self-test brings its own model. It takes stages, device flags, --json and --junit.")
        _self_test(names, device, runtime, precision, outputs)
        return

    from port.models import model_stages
    from port.verify.catalogue import select_stages
    from port.verify.reader import open_dump
    from port.verify.runner import verify
    from port.verify.tables import STAGE_HEADER, stage_lines

    stages = select_stages(model_stages(), names, stage_files)
    dump = open_dump(goldens)
    held = [stage for stage in stages if stage.is_in(dump)]
    if lacking := [name for name in names if name not in {stage.name for stage in held}]:
        add = dump.command_to_add([*lacking, *(word for file in stage_files for word in ("--stages", str(file)))])
        flags = ", with the flags that made the dump" if dump.model else ""
        raise GoldenError(f"{goldens} holds nothing for {' '.join(lacking)}. To add that, run {add}{flags}.")
    if not held:
        raise GoldenError(
            f"No stage replays anything in {goldens}. For stages of your own, give --stages; for a recording of "
            "another model, use `port.Replay` or `port compare`."
        )
    session = _open_session(dump, held, checkpoint, assets, device, runtime, precision, only)
    show_heading(session.describe(), STAGE_HEADER)
    report = verify(session, held, lambda stage: show(stage_lines(stage)))
    if only and not report.stages:
        raise GoldenError(
            f"No kernel replays {', '.join(only)} alone from {goldens}. If it is fused with its neighbours, name its "
            "parent; if it is a block whose inside is not stored, dump it with --blocks."
        )
    outputs.finish(report)


def _open_session(
    dump: "Dump",
    stages: Sequence["AnyStage"],
    source: str | None,
    assets: str | None,
    device: str | None,
    runtime: str,
    precision: Precision,
    only: Sequence[str],
) -> "Session":
    """Opens the checkpoint if a stage needs it, and only then the device."""
    from port.models.lingbot.stages import session as lingbot
    from port.models.lingbot.stages.earlier import with_int8_tolerances
    from port.verify.session import Session, open_target
    from port.verify.stage import ModelStage

    dump.check_patterns(only)
    if not any(isinstance(stage, ModelStage) for stage in stages):
        return Session(dump, open_target(device, runtime, precision), only)
    checkpoint = lingbot.open_checkpoint_of(dump, source, assets)
    target = open_target(device, runtime, precision)
    if target.int8:
        dump = with_int8_tolerances(dump, checkpoint, stages)
    return lingbot.Session(dump, target, checkpoint, only)


def _self_test(
    names: tuple[str, ...], device: str | None, runtime: str, precision: Precision, outputs: ReportFlags
) -> None:
    from port.compiler import selftest as compiled
    from port.models.lingbot.selftest.trials import choose_stages, run_trials
    from port.verify.selftest import outcomes
    from port.verify.session import open_target

    chosen = choose_stages([name for name in names if name != compiled.STAGE])
    target, trials = open_target(device, runtime, precision), []
    show_heading(target.describe(), outcomes.HEADER)
    of_compiler = compiled.run_trials(target) if compiled.STAGE in names or not (names or target.int8) else ()
    for trial in itertools.chain(of_compiler, run_trials(target, chosen) if chosen or not names else ()):
        trials.append(trial)
        show(trial.lines())
    show(["", outcomes.conclusion(trials)])
    if outputs.json:
        outcomes.write_json(trials, target.describe(), outputs.json)
    if outputs.junit:
        outcomes.write_junit(trials, outputs.junit)
    if not all(trial.passed for trial in trials):
        click.get_current_context().exit(CHECK_FAILED)

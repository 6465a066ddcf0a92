"""`port verify`: run the kernels against the goldens."""

from pathlib import Path

import click

from port.cli._options import PATH, checkpoint_options, device_options
from port.cli._verdict import CHECK_FAILED, DEFAULT_DUMP, ReportFlags, report_options, show, stages_option
from port.config import Precision
from port.errors import GoldenError, InputError


@click.command()
@click.argument("names", metavar="[STAGE]...", nargs=-1)
@click.option(
    "--goldens",
    type=PATH,
    default=DEFAULT_DUMP,
    show_default=True,
    metavar="DIR",
    help="The dump.",
)
@click.option("--only", multiple=True, metavar="MODULE", help="Replay just this module, such as blocks.17.")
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
    """
    if self_test:
        if only or stage_files or checkpoint or assets or goldens != DEFAULT_DUMP or outputs.report:
            raise InputError("--self-test brings its own model. It takes stages, device flags, --json and --junit.")
        _self_test(names, device, runtime, precision, outputs)
        return

    from port.verify.catalogue import select_stages
    from port.verify.reader import open_dump
    from port.verify.runner import verify
    from port.verify.session import open_session
    from port.verify.tables import STAGE_HEADER, stage_lines

    stages = select_stages(names, stage_files)
    dump = open_dump(goldens)
    held = [stage for stage in stages if stage.is_in(dump)]
    if lacking := [name for name in names if name not in {stage.name for stage in held}]:
        wanted = " ".join(lacking)
        raise GoldenError(f"{goldens} holds nothing for {wanted}. Run `port dump-goldens {wanted}`, or with no stage.")
    if not held:
        raise GoldenError(
            f"No stage replays anything in {goldens}. For stages of your own, give --stages; for a recording of "
            "another model, use `port.Replay` or `port compare`."
        )
    session = open_session(dump, held, checkpoint, assets, device, runtime, precision, only)
    show([*(f"{key}: {value}" for key, value in session.describe().items()), "", STAGE_HEADER])
    report = verify(session, held, lambda stage: show(stage_lines(stage)))
    if only and not report.stages:
        raise GoldenError(
            f"No kernel replays {', '.join(only)} alone from {goldens}. If it is fused with its neighbours, name its "
            "parent; if it is a block whose inside is not stored, dump it with --blocks."
        )
    outputs.finish(report)


def _self_test(
    names: tuple[str, ...], device: str | None, runtime: str, precision: Precision, outputs: ReportFlags
) -> None:
    from port.models.lingbot.selftest.trials import choose_stages, run_trials
    from port.verify.selftest import outcomes
    from port.verify.session import open_target

    chosen = choose_stages(names)
    target, trials = open_target(device, runtime, precision), []
    show([*(f"{key}: {value}" for key, value in target.describe().items()), "", outcomes.HEADER])
    for trial in run_trials(target, chosen):
        trials.append(trial)
        show(trial.lines())
    show(["", outcomes.conclusion(trials)])
    if outputs.json:
        outcomes.write_json(trials, target.describe(), outputs.json)
    if outputs.junit:
        outcomes.write_junit(trials, outputs.junit)
    if not all(trial.passed for trial in trials):
        click.get_current_context().exit(CHECK_FAILED)

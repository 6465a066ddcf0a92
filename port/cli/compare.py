"""`port compare`: judge tensors that something else produced."""

from pathlib import Path

import click

from port.cli._options import PATH
from port.cli._terminal import show
from port.cli._verdict import ReportFlags, report_options

_TYPES = click.Choice(["f32", "f16", "bf16"])


@click.command()
@click.argument("goldens", type=PATH)
@click.argument("other", type=PATH)
@click.option(
    "--precision",
    type=_TYPES,
    help="What OTHER computed in.  [default: the coarsest type among a tensor and those before it in its pass]",
)
@click.option("--bin-dtype", type=_TYPES, help="The type of .bin files.  [default: told from size and values]")
@click.option(
    "--only",
    multiple=True,
    metavar="MODULE",
    help="Judge just this module and its parts, as in blocks.17 or '*.ffn'.",
)
@click.option(
    "--require-all/--no-require-all",
    default=None,
    help="OTHER must hold the inputs too, or may leave outputs out.  [default: it must hold every output]",
)
@report_options
def command(
    goldens: Path,
    other: Path,
    precision: str | None,
    bin_dtype: str | None,
    only: tuple[str, ...],
    require_all: bool | None,
    outputs: ReportFlags,
) -> None:
    """Judge another port's tensors against a dump.

    OTHER is a second dump, or a folder of .safetensors, .npy, .npz or raw .bin files whose tensors have the goldens'
    names: MODULE@CALL.SLOT, MODULE@CALL for that call's first output, or MODULE for that of its first call.
    """
    from port.models.lingbot.stages.traits import traits_of
    from port.verify.compare import compare
    from port.verify.reader import open_dump
    from port.verify.tables import STAGE_HEADER, stage_lines

    dump = open_dump(goldens)
    report = compare(dump, other, traits_of(dump), precision, bin_dtype, only, require_all)
    show([STAGE_HEADER, *stage_lines(report.stages[0])])
    outputs.finish(report)

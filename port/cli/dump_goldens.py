"""`port dump-goldens`: run PyTorch and write each stage's inputs and outputs."""

import time
from pathlib import Path
from typing import TYPE_CHECKING

import click

from port.cli._options import PATH, anchored, checkpoint_options, open_if_ported
from port.cli._scene import scene_options
from port.cli._terminal import say, show
from port.cli._verdict import DEFAULT_DUMP, stages_option

if TYPE_CHECKING:
    from port.models.lingbot.request import Request
    from port.models.lingbot.stages.dumping import ModelRun


@click.command()
@click.argument("names", metavar="[STAGE]...", nargs=-1)
@click.option("-o", "--output", type=PATH, default=DEFAULT_DUMP, show_default=True, metavar="DIR", help="The dump.")
@click.option("--case", type=PATH, metavar="DIR", help="A folder like those of golden/upstream/cases.")
@click.option("--blocks", metavar="LIST", help="Blocks whose insides are stored: 0,2-3, last or all.")
@click.option("--chunks", metavar="LIST", help="Chunks that are stored, listed in the same way.")
@click.option("--steps", metavar="LIST", help="Steps that are stored; the last is the clean pass.")
@click.option(
    "--raw", is_flag=True, help="Also write tensors and weights as little-endian .bin files, listed in raw/index.json."
)
@click.option("--replace", is_flag=True, help="Discard all of an earlier dump in DIR, instead of adding to it.")
@click.option("--torch-device", metavar="NAME", help="Where PyTorch runs.  [default: cuda if there is one, else cpu]")
@stages_option
@checkpoint_options
@scene_options
def command(
    names: tuple[str, ...],
    output: Path,
    raw: bool,
    replace: bool,
    stage_files: tuple[Path, ...],
    checkpoint: str | None,
    assets: str | None,
    request: "Request",
    **choices: str | None,
) -> None:
    """Run PyTorch and write each stage's inputs and outputs.

    With no STAGE, all are written. A small run is stored whole; at full size the default is a sample of a few GB:
    the inside of one block, at the first step of the last chunk.

    Stages that DIR already holds are kept, unless they are named again. If they come from another run of the model,
    and so cannot be kept, nothing is written.
    """
    from port.models import model_stages
    from port.models.lingbot.stages.dumping import prepare
    from port.verify.catalogue import select_stages
    from port.verify.dumping import dump_goldens
    from port.verify.stage import ModelStage

    start = time.monotonic()

    def progress(text: str) -> None:
        say(f"[{time.monotonic() - start:4.0f} s] {text}")

    stages, recording = select_stages(model_stages(), names, stage_files), None
    if any(isinstance(stage, ModelStage) for stage in stages):
        recording = prepare(_model_run(checkpoint, assets, request, **choices), progress)
    show(dump_goldens(output, stages, recording, seed=request.seed, raw=raw, replace=replace, say=progress))
    _summarize(output)


def _summarize(path: Path) -> None:
    from port.models.lingbot.stages.traits import traits_of
    from port.verify.headroom import Headroom
    from port.verify.reader import open_dump

    dump = open_dump(path, check=False)
    if dump.peaks:
        show([Headroom.of(dump, traits_of(dump).held_in_f32).describe()])
    size = sum(file.stat().st_size for file in path.glob("tensors-*.safetensors"))
    show([f"Wrote {len(dump.tensors)} tensors, {size / 1e6:,.0f} MB, to {path}."])


def _model_run(source: str | None, assets: str | None, request: "Request", **choices: str | None) -> "ModelRun":
    """A flag overrides the case, which overrides the checkpoint's defaults."""
    from port.models.lingbot.checkpoint.opening import open_checkpoint, open_seeded
    from port.models.lingbot.stages.dumping import ModelRun

    ported = open_if_ported(source, assets)
    job = request.read(request.case or (ported and ported.example) or open_seeded().example)
    checkpoint = ported or open_checkpoint(source, assets)
    return ModelRun(checkpoint, job.planned(checkpoint.defaults), anchored(source), anchored(assets), **choices)

"""`port dump-goldens`: run PyTorch and write each stage's inputs and outputs."""

import time
from pathlib import Path
from typing import TYPE_CHECKING

import click

from port.cli._options import PATH, checkpoint_options, open_if_ported
from port.cli._scene import SceneFlags, scene_options
from port.cli._terminal import say
from port.cli._verdict import DEFAULT_DUMP, show, stages_option

if TYPE_CHECKING:
    from port.verify.dumping import ModelRun


@click.command()
@click.argument("names", metavar="[STAGE]...", nargs=-1)
@click.option("-o", "--output", type=PATH, default=DEFAULT_DUMP, show_default=True, metavar="DIR", help="The dump.")
@click.option("--case", type=PATH, metavar="DIR", help="A folder like those of golden/upstream/cases.")
@click.option("--blocks", metavar="LIST", help="Blocks whose insides are stored: 0,2-3, last or all.")
@click.option("--chunks", metavar="LIST", help="Chunks that are stored.")
@click.option("--steps", metavar="LIST", help="Steps that are stored; the last is the clean pass.")
@click.option("--raw", is_flag=True, help="Also write each tensor as a little-endian .bin file.")
@click.option("--torch-device", metavar="NAME", help="Where PyTorch runs.  [default: cuda if there is one, else cpu]")
@stages_option
@checkpoint_options
@scene_options
def command(
    names: tuple[str, ...],
    output: Path,
    case: Path | None,
    raw: bool,
    stage_files: tuple[Path, ...],
    checkpoint: str | None,
    assets: str | None,
    flags: SceneFlags,
    **choices: str | None,
) -> None:
    """Run PyTorch and write each stage's inputs and outputs.

    With no STAGE, all are written. A small run is stored whole; at full size the default is a sample of a few GB:
    the inside of one block, at the first step of the last chunk.
    """
    from port.verify.catalogue import select_stages
    from port.verify.dumping import dump_goldens
    from port.verify.headroom import Headroom
    from port.verify.reader import open_dump
    from port.verify.stage import ModelStage

    start = time.monotonic()
    stages = select_stages(names, stage_files)
    run = None
    if any(isinstance(stage, ModelStage) for stage in stages):
        run = _model_run(checkpoint, assets, case, flags, **choices)
    size = dump_goldens(
        output,
        stages,
        run,
        seed=flags.seed,
        raw=raw,
        say=lambda text: say(f"[{time.monotonic() - start:4.0f} s] {text}"),
    )
    dump = open_dump(output, check=False)
    if dump.peaks:
        show([Headroom.of(dump).describe()])
    show([f"Wrote {len(dump.tensors)} tensors, {size / 1e6:,.0f} MB, to {output}."])


def _model_run(
    source: str | None, assets: str | None, case: Path | None, flags: SceneFlags, **choices: str | None
) -> "ModelRun":
    """A flag overrides the case, which overrides the checkpoint's defaults."""
    from port.inputs.scene import read_case
    from port.models.lingbot.checkpoint.opening import open_checkpoint, open_seeded
    from port.verify.dumping import ModelRun

    ported = open_if_ported(source, assets)
    scene = flags.scene(case or (ported and ported.example) or open_seeded().example)
    checkpoint = ported or open_checkpoint(source, assets)
    defaults, noise = checkpoint.defaults, flags.noise
    if case:
        described = read_case(case, defaults)
        defaults, noise = described.settings, noise or described.noise_file
    return ModelRun(checkpoint, scene, flags.settings(defaults), _anchored(source), _anchored(assets), noise, **choices)


def _anchored(source: str | None) -> str | None:
    """A path becomes absolute, so that `port verify` finds it from any folder. A Hugging Face name stays."""
    return str(Path(source).resolve()) if source and Path(source).exists() else source

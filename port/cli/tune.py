"""`port tune`."""

import dataclasses
from typing import Any

import click

from port.cli._options import checkpoint_options, device_options
from port.cli._scene import size_options, take_settings
from port.cli._terminal import result, say
from port.errors import DeviceError, InputError
from port.numerics import Precision

_PICTURE = 720, 1280


@click.command()
@device_options
@checkpoint_options
@click.option("--preset", type=click.Choice(["tiny", "1.3b", "14b"]), help="The model's sizes.  [default: 1.3b]")
@size_options
@click.option(
    "--decoder", type=click.Choice(["wan", "tiny"]), default="wan", show_default=True, help="Whose layers are tuned."
)
def command(
    device: str | None,
    runtime: str,
    precision: Precision,
    checkpoint: str | None,
    assets: str | None,
    preset: str | None,
    decoder: str,
    **flags: Any,
) -> None:
    """Find this GPU's fastest tiles for a model and picture size, and keep them for later runs."""
    from port.bench.tune import fastest, trials
    from port.gpu import open_device
    from port.models.lingbot.bench.tune import workload
    from port.models.lingbot.checkpoint.opening import open_checkpoint
    from port.models.lingbot.checkpoint.synth import PRESETS, synthesize
    from port.models.lingbot.inputs.clip import plan_clip, video_frames
    from port.ops.tuning import tuning_of

    if preset and checkpoint:
        raise InputError("--preset and --checkpoint both give the model's sizes. Leave out one of them.")
    opened = open_device(device, runtime)
    if opened.hardware.is_cpu:
        raise DeviceError(f"{opened.adapter.name} is a CPU, which is never tuned: compiling would outweigh the gain.")
    model = open_checkpoint(checkpoint, assets) if checkpoint or assets else synthesize(PRESETS[preset or "1.3b"])
    settings = take_settings(flags).over(model.defaults)
    settings = dataclasses.replace(settings, frames=video_frames(5 * settings.chunk_size))
    clip = plan_clip(*_PICTURE, settings.frames, settings)

    rounds = []
    for measured in trials(opened, workload(opened, model.config, precision, clip, settings, decoder)):
        rounds.append(measured)
        say(f"Round {len(rounds)}: " + (f"timed {len(measured)} problems." if measured else "wrong results; left out."))
    best = fastest(rounds[0], [measured for later in rounds[1:] for measured in later])
    for default, chosen in zip(rounds[0], best, strict=True):
        result(f"{chosen.problem:44}{default.seconds * 1e3:9.3f} →{chosen.seconds * 1e3:9.3f} ms  {chosen.tile}")
    tuning = tuning_of(opened)
    tuning.save({chosen.problem: chosen.tile for chosen in best})
    result(f"Wrote {tuning.file}")

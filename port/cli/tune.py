"""`port tune`."""

import dataclasses
from typing import Any

import click

from port.cli._options import checkpoint_options, device_options
from port.cli._scene import _area, _setting
from port.cli._terminal import result, say
from port.config import Precision
from port.errors import DeviceError, InputError

_PICTURE = 720, 1280


@click.command()
@device_options
@checkpoint_options
@click.option("--preset", type=click.Choice(["tiny", "1.3b", "14b"]), help="The model's sizes.  [default: 1.3b]")
@_setting("--max-area", kind=_area, metavar="N|H*W", text="Pixels a frame, of a 16:9 picture.")
@_setting("--chunk-size", text="Latent frames made at a time.")
@_setting("--window", text="Latent frames attended to; -1 for all.")
@_setting("--sink", text="First latent frames that stay in the window.")
def command(
    device: str | None,
    runtime: str,
    precision: Precision,
    checkpoint: str | None,
    assets: str | None,
    preset: str | None,
    **flags: Any,
) -> None:
    """Find this GPU's fastest tiles for a model and picture size, and keep them for later runs."""
    from port.bench.tune import fastest, trials
    from port.gpu import open_device
    from port.models.lingbot.checkpoint.opening import open_checkpoint
    from port.models.lingbot.checkpoint.synth import PRESETS, synthesize
    from port.models.lingbot.inputs.clip import plan_clip
    from port.ops.tuning import tuning_of

    if preset and checkpoint:
        raise InputError("--preset and --checkpoint both give the model's sizes. Leave out one of them.")
    opened = open_device(device, runtime)
    if opened.is_cpu:
        raise DeviceError(f"{opened.adapter.name} is a CPU, which is never tuned: compiling would outweigh the gain.")
    model = open_checkpoint(checkpoint, assets) if checkpoint else synthesize(PRESETS[preset or "1.3b"])
    settings = dataclasses.replace(model.defaults, **{name: n for name, n in flags.items() if n is not None})
    settings = dataclasses.replace(settings, frames=4 * settings.chunk_size * 5 - 3)
    clip = plan_clip(*_PICTURE, settings.frames, settings)

    rounds = []
    for measured in trials(opened, model.config, precision, clip, settings):
        rounds.append(measured)
        say(f"Round {len(rounds)}: " + (f"timed {len(measured)} problems." if measured else "wrong results; left out."))
    best = fastest(rounds[0], [measured for later in rounds[1:] for measured in later])
    for default, chosen in zip(rounds[0], best, strict=True):
        result(f"{chosen.problem:44}{default.seconds * 1e3:9.3f} →{chosen.seconds * 1e3:9.3f} ms  {chosen.tile}")
    tuning = tuning_of(opened)
    tuning.save({chosen.problem: chosen.tile for chosen in best})
    result(f"Wrote {tuning.file}")

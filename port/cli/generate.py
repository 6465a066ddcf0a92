"""`port generate`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from port.cli._options import PATH, checkpoint_options, decoder_options, device_options, memory_option, open_if_ported
from port.cli._outputs import Outputs
from port.cli._scene import scene_options
from port.cli._terminal import result
from port.cli._upstream import check_attention_size, note_ignored_flags, upstream_options
from port.models.lingbot.config import FPS, Settings

if TYPE_CHECKING:
    from port.models.lingbot.request import Request


@click.command(epilog="Names with underscores are upstream's: its generate.py command lines work here unchanged.")
@click.option(
    "-o",
    "--output",
    "--save_file",
    "output",
    type=PATH,
    metavar="FILE",
    help="The video: .mp4, .gif or .npy. It records how it was made, in its comment or else in FILE.json.  "
    "[default: worldport-DATE-TIME.mp4]",
)
@click.option("--save_dir", type=PATH, metavar="DIR", help="The folder for a video whose name has none.")
@click.option("--save-latents", type=PATH, metavar="FILE", help="Also write the latents, as safetensors.")
@scene_options
@checkpoint_options
@decoder_options()
@device_options
@memory_option
@upstream_options
def command(
    output: Path | None,
    save_dir: Path | None,
    save_latents: Path | None,
    request: "Request",
    checkpoint: str | None,
    assets: str | None,
    max_attention_size: int | None,
    **options: Any,
) -> None:
    """Turn a picture, a prompt and a camera path, or keys held, into a video.

    Inputs that are left out come from the folder given to --camera, then from the checkpoint's own example.
    """
    from port.models.lingbot.world import World

    note_ignored_flags()
    outputs = Outputs.claim(output, save_dir, save_latents)

    ported = open_if_ported(checkpoint, assets)
    job = request.read(ported.example if ported else None)
    planned = job.planned(ported.defaults if ported else Settings())  # refuses bad input before a download or a GPU
    check_attention_size(max_attention_size, planned)

    rollout = World(ported or checkpoint, assets=assets, **options).run(job)
    video = outputs.record(rollout)
    clip = rollout.clip
    result(f"Wrote {video}: {clip.frames} frames of {clip.width}×{clip.height}, {clip.frames / FPS:.1f} s")

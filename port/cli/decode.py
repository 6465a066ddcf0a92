"""`port decode`."""

from pathlib import Path

import click

from port.cli._options import PATH, checkpoint_options, decoder_options, device_options
from port.cli._terminal import progress, result
from port.models.lingbot.config import FPS
from port.models.taehv.config import Variant
from port.numerics import Precision


@click.command()
@click.argument("latents", type=PATH)
@click.option(
    "-o",
    "--output",
    type=PATH,
    metavar="FILE",
    help="The video: .mp4, .gif or .npy.  [default: worldport-DATE-TIME.mp4]",
)
@checkpoint_options
@decoder_options()
@device_options
def command(
    latents: Path,
    output: Path | None,
    checkpoint: str | None,
    assets: str | None,
    decoder: str | None,
    decoder_kind: Variant | None,
    device: str | None,
    runtime: str,
    precision: Precision,
) -> None:
    """Turn stored latents into a video, with the Wan VAE or a tiny decoder.

    LATENTS is a file from `port generate --save-latents`, or the one beside a recording of `port play`. Give the
    --checkpoint that made it; only a tiny decoder with its --decoder-kind needs none.
    """
    from port.cli._outputs import Outputs
    from port.gpu import open_device
    from port.io.video import open_video
    from port.models.lingbot.advice import open_for
    from port.models.lingbot.decoders import decoder_recipe, read_if_file, with_decoder
    from port.models.lingbot.decoding import check_origin, decoded
    from port.models.lingbot.latents import read_latents
    from port.models.lingbot.loaded import Networks

    outputs = Outputs.claim(output, None, None)
    stored, source = read_latents(latents), read_if_file(decoder, decoder_kind)
    gpu = open_device(device, runtime)
    model = with_decoder(open_for(gpu, device is not None, checkpoint, assets), source, decoder_kind)
    check_origin(stored, latents, model, named=checkpoint is not None)
    recipe = {**(stored.recipe or {}), "decoder": decoder_recipe(model)}
    with (
        open_video(outputs.video, stored, FPS, recipe, unique=not outputs.named) as video,
        progress("Decoding", stored.frames, "frames") as advance,
    ):
        for frames in decoded(Networks(model, gpu, precision), stored):
            video.write(frames)
            advance(len(frames))
    result(f"Wrote {video.path}: {video.frames} frames of {stored.width}×{stored.height}, {video.frames / FPS:.1f} s")

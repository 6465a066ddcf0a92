"""`port synth`"""

from pathlib import Path

import click

from port.cli._options import PATH
from port.cli._terminal import result
from port.cli._weights import byte_progress, describe

_LONG_DTYPE_NAMES = {"float32": "f32", "float16": "f16", "bfloat16": "bf16"}


@click.command()
@click.option(
    "--preset",
    type=click.Choice(["tiny", "1.3b", "14b"], case_sensitive=False),
    default="tiny",
    show_default=True,
    help="A tiny model for tests, or the sizes of a release.",
)
@click.option(
    "--dtype",
    type=click.Choice([*_LONG_DTYPE_NAMES.values(), *_LONG_DTYPE_NAMES], case_sensitive=False),
    metavar="[f32|f16|bf16]",
    default="f32",
    show_default=True,
    help="The DiT's type. The text encoder is bf16 and the VAE f32, as in the releases.",
)
@click.option("--ported", is_flag=True, help="Write the ported format instead of upstream's layout.")
@click.option("--seed", type=int, default=0, show_default=True, help="The same seed gives the same weights.")
@click.option("-o", "--output", type=PATH, required=True, help="The folder to write.")
def command(preset: str, dtype: str, ported: bool, seed: int, output: Path) -> None:
    """Write seeded, untrained weights, for runs without a download."""
    from port.dtypes import DTYPES
    from port.models.lingbot.checkpoint.ported import save_ported
    from port.models.lingbot.checkpoint.synth import PRESETS, synthesize

    checkpoint = synthesize(PRESETS[preset], seed, DTYPES[_LONG_DTYPE_NAMES.get(dtype, dtype)])
    with byte_progress("Writing") as progress:
        if ported:
            save_ported(checkpoint, output, progress)
        else:
            from port.models.lingbot.checkpoint.export import save_upstream  # needs torch, for the .pth files

            save_upstream(checkpoint, output, progress)
    result(f"Wrote {output}: {describe(checkpoint.config)}.")

"""`port convert`"""

from dataclasses import replace
from pathlib import Path

import click

from port.cli._options import PATH, decoder_kind_option
from port.cli._terminal import result
from port.cli._weights import byte_progress, describe
from port.errors import InputError
from port.models.taehv.config import Variant


@click.command()
@click.argument("source", metavar="SRC")
@click.option(
    "--assets",
    "--assets_dir",
    "assets",
    multiple=True,
    metavar="PATH|NAME",
    help="A folder, file or Hugging Face name with the VAE, text encoder or tokenizer. Repeat it if they lie apart.",
)
@click.option(
    "--decoder",
    metavar="FILE",
    help="A tiny decoder to store too: taew2_1 or lighttaew2_1, here or as OWNER/MODEL/FILE on Hugging Face. "
    "`port play` then uses it, and the other commands do with --decoder tiny.",
)
@decoder_kind_option
@click.option(
    "-o", "--output", type=PATH, required=True, help="The folder to write: new, empty or an earlier checkpoint."
)
def command(
    source: str, assets: tuple[str, ...], decoder: str | None, decoder_kind: Variant | None, output: Path
) -> None:
    """Turn an upstream checkpoint into a ported one.

    SRC is a release's folder, the DiT's own file (safetensors, .pth or GGUF) or a Hugging Face NAME[@REVISION].
    Every tensor is checked and keeps its type. A ported SRC is checked against its hash and copied.

    Converting into an earlier checkpoint keeps its example/, its defaults, its tiny decoder and any files of your own.
    """
    from port.io import check_writable_folder
    from port.io.ownership import CHECKPOINT
    from port.models.lingbot.checkpoint.opening import read_source
    from port.models.lingbot.checkpoint.ported import save_ported, with_extras_of
    from port.models.lingbot.decoders import TINY
    from port.models.taehv.checkpoint import read_decoder

    check_writable_folder(output, CHECKPOINT, inputs=[source, *assets])
    if decoder_kind and not decoder:
        raise InputError("--decoder-kind describes a tiny decoder. Give one with --decoder, or leave it out.")
    tiny = {TINY: read_decoder(decoder, decoder_kind)} if decoder else {}
    checkpoint = read_source(source, assets, output)
    checkpoint = with_extras_of(output, replace(checkpoint, extras={**checkpoint.extras, **tiny}))
    with byte_progress("Converting") as progress:
        ported = save_ported(checkpoint, output, progress)
    with_tiny = ", tiny decoder" if TINY in ported.extras else ""
    result(f"Wrote {output}: {describe(ported.config)}{with_tiny}; weights {ported.fingerprint[:12]}.")

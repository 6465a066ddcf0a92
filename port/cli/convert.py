"""`port convert`"""

from pathlib import Path

import click

from port.cli._options import PATH
from port.cli._terminal import result
from port.cli._weights import byte_progress, describe


@click.command()
@click.argument("source", metavar="SRC")
@click.option(
    "--assets",
    "--assets_dir",
    "assets",
    multiple=True,
    metavar="PATH|NAME",
    help="Where the VAE, text encoder and tokenizer are. Repeat it if they lie apart.",
)
@click.option("-o", "--output", type=PATH, required=True, help="The folder to write.")
def command(source: str, assets: tuple[str, ...], output: Path) -> None:
    """Turn an upstream checkpoint into a ported one.

    SRC is a folder, the DiT's own file or a Hugging Face name. Every tensor is checked and keeps its type.
    A ported SRC is checked against its hash and copied.
    """
    from port.checkpoint.ported import check_output, save_ported
    from port.models.lingbot.checkpoint.opening import read_source

    check_output(output)
    checkpoint = read_source(source, *assets)
    with byte_progress("Converting") as progress:
        ported = save_ported(checkpoint, output, progress)
    result(f"Wrote {output}: {describe(ported.config)}; weights {ported.fingerprint[:12]}.")

"""Flags that several commands share."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, get_args

import click

from port.io.paths import user_path
from port.models.taehv.config import Variant
from port.numerics import Precision

if TYPE_CHECKING:
    from port.models.lingbot.checkpoint import Checkpoint

Command = TypeVar("Command", bound=Callable[..., Any])


class _UserPath(click.Path):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Path:
        return user_path(value)


PATH = _UserPath()


def stacked(*options: Callable[[Any], Any]) -> Callable[[Command], Command]:
    """One decorator that applies several, keeping their order in `--help`."""

    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


runtime_option = click.option(
    "--runtime",
    type=click.Choice(["auto", "wgpu", "dawn"]),
    default="auto",
    show_default=True,
    help="WebGPU implementation. Only Dawn reaches the matrix units.",
)

device_option = click.option(
    "--device", metavar="INDEX|NAME", help="An adapter that `port devices` lists.  [default: the best]"
)

device_options = stacked(
    device_option,
    runtime_option,
    click.option(
        "--precision",
        type=click.Choice(get_args(Precision)),
        default="f16",
        show_default=True,
        help="f16 operands with f32 sums; f32 throughout; or as f16, with the DiT's products and cache in 8 bits.",
    ),
)


def _in_bytes(_context: click.Context, _option: click.Parameter, size: str | None) -> int | None:
    from port.gpu.sizes import parse_size

    return None if size is None else parse_size(size)


memory_option = click.option(
    "--memory",
    metavar="SIZE",
    callback=_in_bytes,
    help="Most GPU memory for the run's tensors, such as 7G; the driver needs up to 0.75G more. Less is slower, and "
    "gives the same video.  [default: what is free, less the driver's share]",
)

checkpoint_options = stacked(
    click.option(
        "--checkpoint",
        "--ckpt_dir",
        "checkpoint",
        metavar="PATH|NAME",
        help="A ported folder, an upstream folder or a Hugging Face name.  [default: the built-in one]",
    ),
    click.option(
        "--assets",
        "--assets_dir",
        "assets",
        metavar="PATH|NAME",
        help="Where the VAE, text encoder and tokenizer are, if the checkpoint lacks them.",
    ),
)

decoder_kind_option = click.option(
    "--decoder-kind",
    type=click.Choice(get_args(Variant)),
    help="Which of the two the tiny decoder is.  [default: whichever gives the picture back from its latent]",
)


def decoder_options(tiny: str = "the one that the checkpoint stores", default: str = "wan") -> Callable[[Any], Any]:
    text = (
        "A tiny decoder, much quicker than the Wan VAE's and a little softer: taew2_1 or lighttaew2_1, as a "
        f"safetensors or .pth file, or OWNER/MODEL/FILE on Hugging Face. tiny is {tiny}.  [default: {default}]"
    )
    return stacked(click.option("--decoder", metavar="FILE|tiny|wan", help=text), decoder_kind_option)


def given_flags() -> list[click.Parameter]:
    """Those of the running command that the user typed."""
    context = click.get_current_context()
    source = context.get_parameter_source
    return [flag for flag in context.command.params if source(flag.name or "") != click.core.ParameterSource.DEFAULT]


def anchored(source: str | None) -> str | None:
    """A path becomes absolute, for use from another folder. A Hugging Face name stays.

    Links are not followed: a file in Hugging Face's cache would lose its name, and the release around it.
    """
    return os.path.abspath(user_path(source)) if source and user_path(source).exists() else source  # noqa: PTH100


def open_if_ported(source: str | None, assets: str | None) -> "Checkpoint | None":
    """Only a ported checkpoint brings an example or defaults of its own, and it opens at once.

    Any other may take an hour to download and convert, so a command checks its inputs first.
    """
    from port.checkpoint.ported import is_ported
    from port.models.lingbot.checkpoint.opening import open_checkpoint

    return open_checkpoint(source, assets) if source is None or is_ported(user_path(source)) else None

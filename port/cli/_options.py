"""Flags that several commands share."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

if TYPE_CHECKING:
    from port.checkpoint import Checkpoint

Command = TypeVar("Command", bound=Callable[..., Any])


class _UserPath(click.Path):
    """A shell leaves `~` alone in quotes and after `--flag=`, and a folder of that name is dangerous to remove."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Path:
        return Path(os.path.expanduser(value))  # noqa: PTH111 - Path's own fails on a name such as ~draft.png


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

device_options = stacked(
    click.option("--device", metavar="INDEX|NAME", help="An adapter that `port devices` lists.  [default: the best]"),
    runtime_option,
    click.option(
        "--precision",
        type=click.Choice(["f16", "f32", "int8"]),
        default="f16",
        show_default=True,
        help="f16 operands with f32 sums; f32 throughout; or as f16, with the DiT's products and cache in 8 bits.",
    ),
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


def open_if_ported(source: str | None, assets: str | None) -> "Checkpoint | None":
    """Only a ported checkpoint brings an example or defaults of its own, and it opens at once.

    Any other may take an hour to download and convert, so a command checks its inputs first.
    """
    from port.checkpoint.ported import is_ported
    from port.models.lingbot.checkpoint.opening import open_checkpoint

    return open_checkpoint(source, assets) if source is None or is_ported(PATH.convert(source, None, None)) else None

"""`port play`."""

import logging
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

import click

from port.cli._options import PATH, checkpoint_options, decoder_options, device_options, memory_option, open_if_ported
from port.cli._scene import scene_options
from port.cli._terminal import INTERRUPTED, explaining_lost_gpu, result, say
from port.models.lingbot.config import FPS, QUALITIES, Settings
from port.models.taehv.config import Variant
from port.numerics import Precision

if TYPE_CHECKING:
    from port.models.lingbot.request import Request
    from port.play.access import Listener
    from port.play.game import Game
    from port.play.model import Model

_NO_PATH = ("camera", "actions", "camera_fps", "camera_axes", "camera_direction", "camera_motion", "frames", "noise")
_CHUNK_PATIENCE = 2.0  # seconds

logger = logging.getLogger(__name__)


def _without_path(command: click.Command) -> click.Command:
    """Drop the scene's flags for a path and its length: here the player moves the camera, without end."""
    command.params = [option for option in command.params if option.name not in _NO_PATH]
    for option in command.params:
        if isinstance(option, click.Option) and option.name == "window" and option.help:
            option.help = option.help.replace("; -1 for all", "")
    return command


def _with_auto(command: click.Command) -> click.Command:
    """The quality and the precision are None unless they are given, which leaves them to a measurement."""
    options = {option.name: option for option in command.params if isinstance(option, click.Option)}
    quality, precision = options["quality"], options["precision"]
    quality.type = click.Choice(["auto", *QUALITIES])
    quality.callback = lambda _context, _option, name: None if name == "auto" else name
    quality.help = (quality.help or "").replace(
        " [default: full]",
        "auto measures them once, and takes the best that holds 16 frames a second.  [default: auto]",
    )
    precision.default, precision.show_default = None, False
    precision.help = f"{precision.help}  [default: f16, or int8 if --quality auto gains by it]"
    return command


@_with_auto
@_without_path
@click.command()
@click.option(
    "--host",
    default="127.0.0.1",
    show_default=True,
    metavar="ADDRESS",
    help="Where to listen. Only those who have the printed address, with its secret token, are answered.",
)
@click.option(
    "--port", type=click.IntRange(0, 65535), default=8765, show_default=True, metavar="N", help="0 for any free one."
)
@click.option(
    "--save-dir",
    "--save_dir",
    type=PATH,
    metavar="DIR",
    help="Where recordings go. Only you can read them.  [default: the current folder]",
)
@scene_options
@checkpoint_options
@decoder_options(default="tiny if the checkpoint stores one, else wan")
@device_options
@memory_option
def command(
    host: str,
    port: int,
    save_dir: Path | None,
    request: "Request",
    checkpoint: str | None,
    assets: str | None,
    decoder: str | None,
    decoder_kind: Variant | None,
    device: str | None,
    runtime: str,
    precision: Precision | None,
    memory: int | None,
) -> None:
    """Steer a world live, in a browser.

    The picture and the prompt come from the checkpoint's example unless they are given; the page can change both,
    and the quality. Each recording keeps its latents beside it, for `port decode`.
    """
    from port.gpu import open_device
    from port.io import check_writable
    from port.models.lingbot.advice import open_for
    from port.models.lingbot.decoders import TINY, read_if_file, with_decoder
    from port.play.access import listen
    from port.play.opening import open_game
    from port.play.quality import Worlds

    if save_dir:
        check_writable(save_dir / "worldport.mp4")
    listener = listen(host, port)
    with listener.socket, _model() as model:
        ported = open_if_ported(checkpoint, assets)
        example, defaults = (ported.example, ported.defaults) if ported else (None, Settings())

        def open_worlds() -> Worlds:
            source = read_if_file(decoder, decoder_kind)
            gpu = model.run(partial(open_device, device, runtime))
            opened = open_for(gpu, device is not None, ported or checkpoint, assets)
            source = source or (TINY if TINY in opened.extras else None)
            return Worlds(with_decoder(opened, source, decoder_kind), gpu, memory)

        _serve(open_game(request, example, defaults, open_worlds, precision), model, listener, save_dir or Path())


@contextmanager
def _model() -> Iterator["Model"]:
    """Python would wait at exit for the GPU's thread, and on a slow device one chunk can take minutes."""
    from port.play.model import Model

    model = Model()
    try:
        yield model
    except KeyboardInterrupt:
        ended = False
        with suppress(KeyboardInterrupt):
            ended = model.close(_CHUNK_PATIENCE)
        if not ended:
            with suppress(OSError):
                say("Interrupted.")
            os._exit(INTERRUPTED)
        raise


def _serve(game: "Game", model: "Model", listener: "Listener", folder: Path) -> NoReturn:
    from port.play.recorder import latents_of
    from port.play.server import serving

    def announce(path: Path, frames: int) -> None:
        with suppress(OSError):  # the terminal may have been closed
            result(f"Wrote {path}: {frames} frames, {frames / FPS:.1f} s")
            if latents_of(path).exists():
                result(f"Its latents, for `port decode`: {latents_of(path)}")

    with (
        serving(game, model, listener, folder, announce) as session,
        explaining_lost_gpu(session.recorder.saved),
    ):
        if not listener.is_local:
            logger.warning(
                "Other machines can reach this server, and the connection is not encrypted. Whoever has the whole "
                "address can play, and read the recordings. An SSH tunnel to the default --host is safer."
            )
        elif "SSH_CONNECTION" in os.environ:
            logger.info("To play from your own computer, run there: ssh -L %d:%s HOST", listener.port, listener.address)
        result(f"Open {listener.url(session.run.identity.token)} to play. Ctrl-C ends it.")
        while True:
            time.sleep(0.2)  # a signal that reaches another thread is handled only when this one wakes

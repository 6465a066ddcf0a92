"""`port play`."""

import logging
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

import click

from port.cli import BAD_INPUT, INTERRUPTED
from port.cli._memory import memory_option
from port.cli._options import PATH, checkpoint_options, device_options, open_if_ported
from port.cli._scene import SceneFlags, scene_options
from port.cli._terminal import result, say
from port.config import FPS, Precision, Settings
from port.errors import InputError

if TYPE_CHECKING:
    import numpy as np

    from port.models.lingbot.live import Live
    from port.play.access import Listener
    from port.play.model import Model
    from port.play.session import Game

_NO_PATH = dict.fromkeys(["camera", "actions", "camera_fps", "frames", "noise"]) | {"camera_axes": "opencv"}
_CHUNK_PATIENCE = 2.0  # seconds

logger = logging.getLogger(__name__)


def _without_path(command: click.Command) -> click.Command:
    """Drop the scene's flags for a path and its length: here the player moves the camera, without end."""
    assert command.callback
    command.params = [option for option in command.params if option.name not in _NO_PATH]
    for option in command.params:
        if isinstance(option, click.Option) and option.name == "window" and option.help:
            option.help = option.help.replace("; -1 for all", "")
    command.callback = partial(command.callback, **_NO_PATH)
    return command


@_without_path
@click.command()
@click.option(
    "--host",
    default="127.0.0.1",
    show_default=True,
    metavar="ADDRESS",
    help="Where to listen. If other machines can reach it, the page's address has a secret token.",
)
@click.option(
    "--port", type=click.IntRange(0, 65535), default=8765, show_default=True, metavar="N", help="0 for any free one."
)
@click.option(
    "--save-dir", "--save_dir", type=PATH, metavar="DIR", help="Where recordings go.  [default: the current folder]"
)
@scene_options
@checkpoint_options
@device_options
@memory_option
def command(
    host: str,
    port: int,
    save_dir: Path | None,
    flags: SceneFlags,
    checkpoint: str | None,
    assets: str | None,
    device: str | None,
    runtime: str,
    precision: Precision,
    memory: int | None,
) -> None:
    """Steer a world live, in a browser.

    The picture and the prompt come from the checkpoint's example unless they are given; the page can change both.
    """
    from port.files import check_writable
    from port.inputs.scene import find_image
    from port.io.image import read_image
    from port.models.lingbot.checkpoint.opening import open_checkpoint
    from port.models.lingbot.world import World
    from port.play.access import listen
    from port.play.session import Game, frame_size
    from port.play.starts import remembering

    if save_dir:
        check_writable(save_dir / "worldport.mp4")
    listener = listen(host, port)
    with listener.socket, _model() as model:
        ported = open_if_ported(checkpoint, assets)
        example = ported.example if ported else None
        image = flags.image or (example and find_image(example))
        picture, prompt = read_image(image) if image else None, _prompt(flags, example)
        settings = _settings(flags, ported.defaults if ported else Settings())
        _lens(flags, example, aspect=1)
        if picture is not None:
            frame_size(picture, settings)

        opened = ported or open_checkpoint(checkpoint, assets)
        world = model.run(partial(World, opened, device=device, runtime=runtime, precision=precision, memory=memory))
        settings = _settings(flags, opened.defaults)

        def begin(picture: "np.ndarray", prompt: str) -> "Live":
            lens = _lens(flags, example, aspect=picture.shape[1] / picture.shape[0])
            return world.live(picture, prompt, settings, seed=flags.seed, intrinsics=lens)

        with remembering(begin, world.resume) as start:
            _serve(Game(opened.name, start, settings, picture, prompt), model, listener, save_dir or Path())


def _prompt(flags: SceneFlags, example: Path | None) -> str:
    from port.inputs.scene import find_prompt

    if flags.prompt is not None or flags.prompt_file:
        return flags.read_prompt([])
    return (find_prompt(example) if example else None) or ""


def _settings(flags: SceneFlags, defaults: Settings) -> Settings:
    from port.models.lingbot.inputs.clip import check_settings

    check_settings(settings := flags.settings(defaults))
    if settings.window < 0:
        smallest = settings.sink + settings.chunk_size
        raise InputError(f"A world without end needs a window. Give --window {smallest} or more.")
    return settings


def _lens(flags: SceneFlags, example: Path | None, aspect: float) -> "np.ndarray":
    from port.inputs.camera import read_lens

    return read_lens(flags.intrinsics, example, aspect, fov=flags.fov, size=flags.camera_size)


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
    from port.io.interrupts import explaining_abort
    from port.play.recorder import Recorder
    from port.play.server import serving

    def announce(path: Path, frames: int) -> None:
        with suppress(OSError):  # the terminal may have been closed
            result(f"Wrote {path}: {frames} frames, {frames / FPS:.1f} s")
            sys.stdout.flush()

    recorder = Recorder(folder, announce)
    lost = "Error: The GPU failed or was lost; check its driver and its free memory."
    with (
        explaining_abort(lambda: f"{lost}\n{recorder.saved()}".strip(), BAD_INPUT),
        serving(game, model, recorder, listener),
    ):
        if listener.token:
            logger.warning(
                "Other machines can reach this server, and the connection is not encrypted. Whoever has the whole "
                "address can play, and read the recordings. An SSH tunnel to the default --host is safer."
            )
        elif "SSH_CONNECTION" in os.environ:
            logger.info("To play from your own computer, run there: ssh -L %s HOST", listener.tunnel)
        result(f"Open {listener.url} to play. Ctrl-C ends it.")
        sys.stdout.flush()
        while True:
            time.sleep(0.2)  # a signal that reaches another thread is handled only when this one wakes

"""The flags that say what to generate. A command with `scene_options` receives them all as one `request`."""

import dataclasses
import functools
import logging
import math
import re
import secrets
from collections.abc import Callable
from typing import Any

import click

from port.cli._options import PATH, stacked
from port.errors import InputError
from port.models.lingbot.config import QUALITIES, Settings

_PUBLISHED = Settings()

logger = logging.getLogger(__name__)


def _sides(text: str, counts: tuple[int, ...], example: str) -> tuple[int, ...]:
    parts = re.split("[x×*]", text.lower())
    if len(parts) not in counts or not all(part.strip().isdecimal() for part in parts):
        raise click.BadParameter(f"{text!r} is not a size. Write it like {example}.")
    return tuple(map(int, parts))


def _area(text: str) -> int:
    return math.prod(_sides(text, (1, 2), "480*832 or 399360"))


def _size(text: str) -> tuple[int, ...]:
    return _sides(text, (2,), "1280x720")


def _indices(text: str) -> tuple[int, ...]:
    from port.models.lingbot.inputs.clip import check_rising

    parts = text.strip("[]() ").replace(",", " ").split()
    if not parts or not all(part.isdecimal() for part in parts):
        raise click.BadParameter(f"{text!r} is not a list of indices. Write it like 0,500,750.")
    indices = tuple(map(int, parts))
    try:
        check_rising(indices)
    except InputError as error:
        raise click.BadParameter(str(error)) from error
    return indices


def _seed(_context: click.Context, _option: click.Parameter, seed: int) -> int:
    if seed < 0:
        seed = secrets.randbits(31)
        logger.info("The random seed is %d.", seed)
    return seed


def _setting(*names: str, text: str, kind: Any = int, metavar: str = "N") -> Callable[[Any], Any]:
    """A flag for a field of `Settings`. Left out, it is None, so that the checkpoint's default can apply."""
    field = names[0].removeprefix("--").replace("-", "_")
    default = getattr(_PUBLISHED, field)
    shown = ",".join(map(str, default)) if isinstance(default, tuple) else default
    text = f"{text}  [default: the checkpoint's; {shown} for the 1.3B]"
    return click.option(*names, field, type=kind, metavar=metavar, help=text)


_work_options = stacked(
    click.option(
        "--quality",
        type=click.Choice(list(QUALITIES)),
        help="How much work a second of video takes. full is the checkpoint's defaults. balanced and fast set "
        "--max-area 270336 and 184320, --chunk-size 3, --window 12, --sink 6 and --clean-pass newest; any of those "
        "flags overrides its part. A model that knows only one size keeps it.  [default: full]",
    ),
    _setting(
        "--clean-pass",
        kind=click.Choice(["all", "newest"]),
        metavar="all|newest",
        text="The frames of a finished chunk that go through the DiT once more, for the cache. A checkpoint with "
        "state-space blocks always takes all.",
    ),
    _setting(
        "--timestep-indices",
        kind=_indices,
        metavar="I,J,...",
        text="The denoising steps, as rows of the schedule from 0 (noise) to 999. 0,500,750 saves one.",
    ),
)

size_options = stacked(
    _setting("--max-area", kind=_area, metavar="N|H*W", text="Pixels a frame, of a wide picture."),
    _setting("--chunk-size", text="Latent frames made at a time."),
    _setting("--window", text="Latent frames attended to; -1 for all."),
    _setting("--sink", text="First latent frames that stay in the window."),
    _work_options,
)

camera_options = stacked(
    click.option(
        "--actions",
        metavar="TEXT",
        help='Keys held and for how many frames, in place of a camera path and --frames: "w-16,wl-8,none-4". '
        "W, A, S and D move, J and L turn, I and K look up and down.",
    ),
    click.option("--intrinsics", type=PATH, metavar="FILE", help="The lens, if it is not beside the poses."),
    click.option("--fov", type=float, metavar="DEGREES", help="Horizontal field of view, in place of intrinsics."),
    click.option(
        "--camera-size",
        type=_size,
        metavar="WxH",
        help="Size of the picture that the intrinsics were measured in.  [default: whichever of 832x480, the tracked "
        "video and the picture has the principal point at its centre]",
    ),
    click.option(
        "--camera-fps",
        type=float,
        metavar="FPS",
        help="Frame rate of the poses.  [default: that of the video in ViPE's rgb folder; 16 for a .npy file]",
    ),
    click.option(
        "--camera-axes",
        type=click.Choice(["opencv", "opengl"]),
        help="OpenCV looks along +z with y down; OpenGL and Blender along -z with y up.  [default: opencv]",
    ),
    click.option(
        "--camera-direction",
        type=click.Choice(["camera-to-world", "world-to-camera"]),
        help="Which way the matrices map. Extrinsics from COLMAP, OpenCV or VGGT are world-to-camera.  "
        "[default: camera-to-world, unless the file's name says w2c]",
    ),
    click.option(
        "--camera-motion",
        type=click.Choice(["auto", "moving", "fixed"]),
        help="Follow the path's positions, or only turn, as on a tripod.  [default: auto, which takes positions that "
        "only jitter as fixed]",
    ),
)

_scene_options = stacked(
    click.option("--image", type=PATH, metavar="FILE", help="The first frame."),
    click.option("--prompt", help="What the video shows."),
    click.option("--prompt-file", type=PATH, metavar="FILE", help="A text file that holds the prompt."),
    click.option(
        "--camera",
        "--action_path",
        "camera",
        type=PATH,
        help="A folder or file of poses. A folder's image.jpg and prompt.txt stand in for omitted flags.",
    ),
    camera_options,
    _setting("--max-area", "--size", kind=_area, metavar="N|H*W", text="Pixels a frame; its shape is the picture's."),
    _setting("--frames", "--frame_num", text="Most frames to make, at 16 a second. It cuts a longer camera path."),
    _setting("--chunk-size", "--chunk_size", text="Latent frames made at a time."),
    _setting("--window", "--local_attn_size", text="Latent frames attended to, sink and chunk included; -1 for all."),
    _setting("--sink", "--sink_size", text="First latent frames that always stay in the window."),
    _setting("--shift", "--sample_shift", kind=float, metavar="X", text="Noise schedule shift; the 14B's is 10."),
    _work_options,
    click.option(
        "--seed",
        "--base_seed",
        "seed",
        default=0,
        show_default=True,
        callback=_seed,
        help="Seed of the noise; -1 for a random one.",
    ),
    click.option("--noise", type=PATH, metavar="FILE", help="A safetensors file of noise, in place of the seed."),
)


def scene_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the flags to a command, and hand them to it as `request`."""

    @functools.wraps(command)
    def with_request(**options: Any) -> None:
        from port.models.lingbot.request import Request

        request = Request(settings=take_settings(options), **_take(options, Request))
        command(request=request, **options)

    return _scene_options(with_request)


def take_settings(options: dict[str, Any]) -> Settings:
    """Removes their flags from `options`. Those that were not given are left out."""
    return Settings(**_take(options, Settings))


def _take(options: dict[str, Any], kind: type) -> dict[str, Any]:
    """Remove the options that are fields of the dataclass `kind`, and return those that were given."""
    taken = {field.name: options.pop(field.name, None) for field in dataclasses.fields(kind)}
    return {name: value for name, value in taken.items() if value is not None}

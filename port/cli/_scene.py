"""The flags that say what to generate, and the one place that turns them into inputs.

A command decorated with `scene_options` receives them all as one argument, `flags: SceneFlags`.
"""

import dataclasses
import functools
import logging
import math
import re
import secrets
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeVar

import click

from port.cli._options import PATH, stacked
from port.config import Settings
from port.errors import InputError

if TYPE_CHECKING:
    from port.inputs.scene import Scene
    from port.models.lingbot.inputs.actions import ActionPath

Found = TypeVar("Found")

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


def _seed(_context: click.Context, _option: click.Parameter, seed: int) -> int:
    if seed < 0:
        seed = secrets.randbits(31)
        logger.info("The random seed is %d.", seed)
    return seed


def _setting(*names: str, text: str, kind: Callable[[str], object] = int, metavar: str = "N") -> Callable[[Any], Any]:
    """A flag for a field of `Settings`. Left out, it is None, so that the checkpoint's default can apply."""
    field = names[0].removeprefix("--").replace("-", "_")
    default = getattr(_PUBLISHED, field)
    return click.option(*names, field, type=kind, metavar=metavar, help=f"{text}  [default: {default}]")


def check_actions_alone(path: Path | None, fps: float | None, axes: str) -> None:
    """Refuse the flags that --actions would leave without effect."""
    if path:
        raise InputError(f"--actions and the camera path {path} both move the camera. Give one of them.")
    if fps is not None or axes != "opencv":
        flag = "--camera-axes" if fps is None else "--camera-fps"
        raise InputError(f"{flag} describes a file of poses, and --actions needs none. Leave it out.")


camera_options = stacked(
    click.option(
        "--actions",
        metavar="TEXT",
        help='Keys held and for how many frames, in place of a camera path: "w-16,wl-8,none-4". '
        "W, A, S and D move, J and L turn, I and K look up and down.",
    ),
    click.option("--intrinsics", type=PATH, metavar="FILE", help="The lens, if it is not beside the poses."),
    click.option("--fov", type=float, metavar="DEGREES", help="Horizontal field of view, in place of intrinsics."),
    click.option(
        "--camera-size",
        type=_size,
        metavar="WxH",
        help="Size of the picture that the intrinsics were measured in.  [default: 832x480]",
    ),
    click.option("--camera-fps", type=float, metavar="FPS", help="Frame rate of the poses.  [default: 16]"),
    click.option(
        "--camera-axes",
        type=click.Choice(["opencv", "opengl"]),
        default="opencv",
        show_default=True,
        help="OpenCV looks along +z with y down; OpenGL and Blender along -z with y up.",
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
    _setting("--frames", "--frame_num", text="Most frames to make, at 16 a second; --actions sets its default."),
    _setting("--chunk-size", "--chunk_size", text="Latent frames made at a time."),
    _setting("--window", "--local_attn_size", text="Latent frames attended to, sink and chunk included; -1 for all."),
    _setting("--sink", "--sink_size", text="First latent frames that always stay in the window."),
    _setting("--shift", "--sample_shift", kind=float, metavar="X", text="Noise schedule shift; the 14B's is 10."),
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


@dataclass(frozen=True)
class SceneFlags:
    """The flags as given: None where one was left out."""

    image: Path | None
    prompt: str | None
    prompt_file: Path | None
    camera: Path | None
    actions: str | None
    intrinsics: Path | None
    fov: float | None
    camera_size: tuple[int, int] | None
    camera_fps: float | None
    camera_axes: Literal["opencv", "opengl"]
    max_area: int | None
    frames: int | None
    chunk_size: int | None
    window: int | None
    sink: int | None
    shift: float | None
    seed: int
    noise: Path | None

    def settings(self, defaults: Settings) -> Settings:
        """`defaults`, overridden by the flags that were given. Actions set the length, and --frames may cut it."""
        from port.models.lingbot.inputs.actions import parse_actions
        from port.models.lingbot.inputs.clip import frames_for

        given = {field.name: getattr(self, field.name, None) for field in dataclasses.fields(Settings)}
        settings = dataclasses.replace(defaults, **{name: value for name, value in given.items() if value is not None})
        if self.actions is None:
            return settings
        count = len(parse_actions(self.actions))
        frames = frames_for(count, settings)
        if self.frames is not None and self.frames <= count:
            logger.info("The actions make %d frames, and --frames cuts them at %d.", count + 1, self.frames)
        return dataclasses.replace(settings, frames=min(frames, self.frames or frames))

    def scene(self, example: Path | None) -> "Scene":
        """Read the inputs. One that was left out comes from the camera's folder, else from the folder `example`."""
        from port.inputs.camera import read_camera
        from port.inputs.scene import Scene, find_image
        from port.io.image import read_image

        if self.actions is not None:
            check_actions_alone(self.camera, self.camera_fps, self.camera_axes)
        if self.camera and not self.camera.exists():
            raise InputError(f"The camera path {self.camera} does not exist. Give a folder or a file of poses.")
        folders = [folder for folder in (self.camera, example) if folder and folder.is_dir()]
        image = read_image(self.image or self._first_found(find_image, folders, "picture", "--image"))
        prompt = self.read_prompt(folders)
        if self.prompt is None and not prompt.strip():
            logger.warning("The prompt's file is empty.")
        aspect = image.shape[1] / image.shape[0]
        if self.actions is not None:
            return Scene(image, prompt, self._action_path(self.actions, example, aspect))
        camera = read_camera(
            self.camera or self._first_found(Path, folders, "camera path", "--camera or --actions"),
            intrinsics=self.intrinsics,
            fov=self.fov,
            aspect=aspect,
            size=self.camera_size,
            fps=self.camera_fps,
            axes=self.camera_axes,
        )
        return Scene(image, prompt, camera)

    def _action_path(self, actions: str, example: Path | None, aspect: float) -> "ActionPath":
        from port.inputs.camera import read_lens
        from port.models.lingbot.inputs.actions import ActionPath, parse_actions

        lens = read_lens(self.intrinsics, example, aspect, fov=self.fov, size=self.camera_size)
        return ActionPath(parse_actions(actions), lens)

    def read_prompt(self, folders: list[Path]) -> str:
        """The prompt that the flags give, else that of the first of `folders` to have one."""
        from port.inputs.scene import find_prompt
        from port.models.lingbot.inputs.prompt import read_text

        if self.prompt is not None and self.prompt_file:
            raise InputError("--prompt and --prompt-file both set the prompt. Give one of them.")
        if self.prompt is not None:
            return self.prompt
        if self.prompt_file:
            return read_text(self.prompt_file)
        return self._first_found(find_prompt, folders, "prompt", "--prompt or --prompt-file")

    def _first_found(self, find: Callable[[Path], Found | None], folders: list[Path], what: str, flag: str) -> Found:
        """Someone who brings inputs of their own is told when an example's is mixed in."""
        for folder in folders:
            if (found := find(folder)) is None:
                continue
            if folder != self.camera and (self.image or self.camera or self.prompt or self.prompt_file):
                logger.info("The %s is that of %s, since there is no %s.", what, folder, flag)
            return found
        raise InputError(f"There is no {what}. Give one with {flag}.")


def scene_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the flags to a command, and hand them to it as `flags`."""

    @functools.wraps(command)
    def with_flags(**options: Any) -> None:
        flags = SceneFlags(**{field.name: options.pop(field.name) for field in dataclasses.fields(SceneFlags)})
        command(flags=flags, **options)

    return _scene_options(with_flags)

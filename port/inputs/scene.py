"""A picture, a prompt and a camera path together, and the folders that hold them."""

import dataclasses
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from port.config import Settings
from port.errors import InputError
from port.inputs.camera import CameraPath, read_camera
from port.io.image import read_image
from port.models.lingbot.inputs.actions import ActionPath
from port.models.lingbot.inputs.clip import Clip, check_settings, plan_clip
from port.models.lingbot.inputs.prompt import read_text

_IMAGE_FILES = ("image.jpg", "image.jpeg", "image.png", "image.webp")


@dataclass(frozen=True, eq=False)
class Scene:
    """`image` is uint8 `[H, W, 3]`; `prompt` is as the user wrote it."""

    image: np.ndarray
    prompt: str
    camera: CameraPath | ActionPath

    def clip(self, settings: Settings) -> Clip:
        """A camera that runs out of actions stands still, so they never cut a clip as a path does."""
        poses = settings.frames if isinstance(self.camera, ActionPath) else len(self.camera.poses)
        return plan_clip(self.image.shape[0], self.image.shape[1], poses, settings)


@dataclass(frozen=True)
class Case:
    scene: Scene
    settings: Settings
    noise_file: Path | None


def read_case(folder: str | Path, defaults: Settings | None = None) -> Case:
    """A folder like those of golden/upstream/cases. Settings that it leaves out come from `defaults`."""
    folder = Path(folder)
    image, prompt = find_image(folder), find_prompt(folder)
    if image is None or prompt is None:
        raise InputError(f"{folder} is not a case. Give a folder with case.json, image.png, poses.npy, intrinsics.npy.")
    noise = folder / "noise.safetensors"
    return Case(
        Scene(read_image(image), prompt, read_camera(folder)),
        _settings(folder / "case.json", defaults or Settings()),
        noise if noise.exists() else None,
    )


def find_image(folder: Path) -> Path | None:
    """The picture of an example or a case."""
    found = sorted(path for path in folder.glob("*") if path.name.lower() in _IMAGE_FILES)
    if len(found) > 1:
        raise InputError(f"{folder} has both {found[0].name} and {found[1].name}. Choose one with --image.")
    return found[0] if found else None


def find_prompt(folder: Path) -> str | None:
    """The prompt of an example, from prompt.txt, or of a case, from case.json."""
    if (folder / "prompt.txt").exists():
        return read_text(folder / "prompt.txt")
    prompt = _description(folder / "case.json").get("prompt")
    if not isinstance(prompt, str | None):
        raise InputError(f"{folder / 'case.json'}: the prompt is {prompt!r}. Give a string.")
    return prompt


def _settings(path: Path, defaults: Settings) -> Settings:
    description = _description(path)
    given = {field.name: description[field.name] for field in dataclasses.fields(Settings) if field.name in description}
    indices = given.pop("timestep_indices", defaults.timestep_indices)
    if not isinstance(indices, list | tuple):
        raise InputError(f"{path}: timestep_indices is {indices!r}. Give a list, such as [0, 250, 500, 750].")
    settings = dataclasses.replace(defaults, timestep_indices=tuple(indices), **given)
    try:
        check_settings(settings)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    return settings


def _description(path: Path) -> dict[str, Any]:
    if not path.exists():
        return {}
    try:
        description = json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON ({error}). Correct it.") from error
    if not isinstance(description, dict):
        raise InputError(f"{path} is not a JSON object. Give the prompt and the settings by name.")
    return description

"""How to make a video again: JSON in the comment of an MP4 or a GIF, and in `NAME.npy.json` beside an array."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from port.errors import InputError
from port.io.atomic import check_writable
from port.io.paths import user_path

Recipe = Mapping[str, Any]

_GIF_END = b"\0;"
_MARK = {"software": "worldport"}


def recipe_text(recipe: Recipe) -> str:
    """A lone surrogate, which UTF-8 lacks, becomes its escape in JSON."""
    text = json.dumps({**_MARK, **recipe}, ensure_ascii=False, default=np.generic.item)
    return text.encode(errors="backslashreplace").decode()


def recipe_file(video: Path) -> Path | None:
    """Where the recipe lies, if the video's format has no room for it."""
    return video.with_name(f"{video.name}.json") if video.suffix.lower() == ".npy" else None


def check_recipe_file(video: Path) -> None:
    """The user did not name this file, so it replaces nothing but a recipe."""
    if file := recipe_file(video):
        check_writable(file)
        if file.exists() and parse_recipe(file.read_bytes()) is None:
            raise InputError(
                f"Will not replace {file} with the recipe of {video}. Choose another output, or remove it."
            )


def read_recipe(video: str | Path) -> dict[str, Any]:
    """What a video of worldport's says of how it was made: the prompt, seed, settings, weights and version."""
    import av

    try:
        recipe = parse_recipe(_comment(user_path(video)))
    except (OSError, ValueError, EOFError, av.FFmpegError) as error:
        raise InputError(f"Cannot read the recipe of {video}: {error}. Give a video that worldport wrote.") from error
    if recipe is None:
        raise InputError(f"{video} has no recipe. Give one as worldport wrote it; release 0.1.0 recorded none.")
    return recipe


def _comment(video: Path) -> str | bytes:
    import av

    if file := recipe_file(video):
        np.load(video, mmap_mode="r")  # the recipe outlives an array that was deleted or cut short
        return file.read_bytes()
    if video.suffix.lower() == ".gif":
        with Image.open(video) as gif, video.open("rb") as stream:
            stream.seek(-len(_GIF_END), os.SEEK_END)
            if stream.read() != _GIF_END:
                raise EOFError("the file is cut short")
            return bytes(gif.info.get("comment", b""))
    with video.open("rb") as stream, av.open(stream, "r", format="mp4") as container:
        return container.metadata.get("comment", "")


def parse_recipe(text: str | bytes) -> dict[str, Any] | None:
    try:
        recipe = json.loads(text)
    except (ValueError, RecursionError):
        return None
    return recipe if isinstance(recipe, dict) and _MARK.items() <= recipe.items() else None

"""The size and length of a clip (docs/model.md, section 2), and the checks on the settings behind them."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import get_args

import numpy as np

from port.errors import InputError
from port.models.lingbot.config import CleanPass, Settings

FRAMES_PER_LATENT = 4
MAX_AREA = 3840 * 2160
MAX_FRAMES = 1_000_000
MAX_SHIFT = 1000
TOKEN_PIXELS = 16

_LATENT_PIXELS = 8
_TIMESTEPS = 1000

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Clip:
    """A video of `width` × `height` pixels that follows the first `poses_used` poses of a path."""

    height: int
    width: int
    poses_used: int
    latent_frames: int

    @property
    def frames(self) -> int:
        return video_frames(self.latent_frames)

    @property
    def latent_size(self) -> tuple[int, int]:
        """Rows and columns of one latent frame."""
        return self.height // _LATENT_PIXELS, self.width // _LATENT_PIXELS

    @property
    def token_grid(self) -> tuple[int, int]:
        """Rows and columns of tokens in one latent frame."""
        return self.height // TOKEN_PIXELS, self.width // TOKEN_PIXELS


def plan_clip(image_height: int, image_width: int, n_poses: int, settings: Settings) -> Clip:
    """The clip that these inputs give."""
    check_settings(settings)
    height, width = _frame_size(image_height, image_width, settings.max_area)
    available = (min(settings.frames, n_poses) - 1) // FRAMES_PER_LATENT + 1
    clip = Clip(height, width, video_frames(available), available - available % settings.chunk_size)
    _check_length(clip, n_poses, settings)
    return clip


def plan_chunk(picture: np.ndarray, settings: Settings) -> Clip:
    """The first chunk alone, which tells the size of a world without end."""
    frames = frames_for(0, settings)
    return plan_clip(picture.shape[0], picture.shape[1], frames, replace(settings, frames=frames))


def note_cut(clip: Clip, n_poses: int, settings: Settings) -> None:
    """Say why a clip is shorter than `settings.frames`, if it is."""
    reasons = [f"the camera path has {n_poses} poses"] if n_poses < settings.frames else []
    if clip.frames < min(settings.frames, n_poses):
        reasons.append(f"a clip is whole chunks of {FRAMES_PER_LATENT * settings.chunk_size} frames, less 3")
    if reasons:
        logger.info("The video is cut from %d to %d frames: %s.", settings.frames, clip.frames, ", and ".join(reasons))


def frames_for(actions: int, settings: Settings) -> int:
    """The length of a video of this many actions: one frame more, rounded up to whole chunks."""
    check_settings(settings)
    chunks = math.ceil((actions / FRAMES_PER_LATENT + 1) / settings.chunk_size)
    return min(video_frames(chunks * settings.chunk_size), MAX_FRAMES)


def check_settings(settings: Settings) -> None:
    """Refuse settings that no picture or path could make valid."""
    _check_whole("--max-area", settings.max_area, TOKEN_PIXELS**2, MAX_AREA)
    _check_whole("--frames", settings.frames, 1, MAX_FRAMES)
    _check_whole("--chunk-size", settings.chunk_size, 1, MAX_FRAMES)
    _check_whole("--window", settings.window, -1, MAX_FRAMES)
    _check_whole("--sink", settings.sink, 0, MAX_FRAMES)
    smallest_window = settings.sink + settings.chunk_size
    if -1 < settings.window < smallest_window:
        raise InputError(
            f"A window of {settings.window} cannot hold a sink of {settings.sink} and a chunk of "
            f"{settings.chunk_size}. Give --window {smallest_window} or more, a smaller --sink, or --window -1."
        )
    if not (isinstance(settings.shift, Real) and 0 < settings.shift <= MAX_SHIFT):
        raise InputError(f"--shift is {settings.shift!r}. Give a number above 0, up to {MAX_SHIFT}.")
    if settings.clean_pass not in get_args(CleanPass):
        raise InputError(f"--clean-pass is {settings.clean_pass!r}. Give all or newest.")
    if not settings.timestep_indices:
        raise InputError("There are no timestep indices. Give at least one.")
    for index in settings.timestep_indices:
        _check_whole("A timestep index", index, 0, _TIMESTEPS - 1)


def check_rising(indices: Sequence[int]) -> None:
    """For indices that a user gives. Stored files may hold any order, and must still open."""
    if all(isinstance(index, Integral) for index in indices) and list(indices) != sorted(indices):
        raise InputError(
            "The indices fall, so a step would add noise. They are rows of the schedule, not timesteps: "
            "0 is pure noise. Give them in rising order, such as 0,500,750."
        )


def check_endless(settings: Settings) -> None:
    """`check_settings` for a live world."""
    check_settings(settings)
    if settings.window < 0:
        raise InputError(
            "A live world has no end, so it needs a window: at -1 its memory would grow without limit. "
            f"Give a --window of {settings.sink + settings.chunk_size} latent frames or more."
        )


def _check_whole(name: str, value: object, lowest: int, highest: int) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or not lowest <= int(value) <= highest:
        raise InputError(f"{name} is {value!r}. Give a whole number from {lowest} to {highest}.")


def _frame_size(image_height: int, image_width: int, max_area: int) -> tuple[int, int]:
    """Upstream's order of operations, whose rounding makes 832×464 out of an 832×480 picture."""
    ratio = image_height / image_width
    height = TOKEN_PIXELS * math.floor(math.sqrt(max_area * ratio) / TOKEN_PIXELS)
    width = TOKEN_PIXELS * math.floor(math.sqrt(max_area / ratio) / TOKEN_PIXELS)
    if not height or not width:
        raise InputError(
            f"A {image_width}×{image_height} picture at an area of {max_area} has a side under {TOKEN_PIXELS} "
            "pixels. Raise --max-area or crop the picture."
        )
    return height, width


def _check_length(clip: Clip, n_poses: int, settings: Settings) -> None:
    if clip.latent_frames < 1:
        path_is_short = n_poses < settings.frames
        cause = f"the camera path has {n_poses} poses" if path_is_short else f"--frames is {settings.frames}"
        raise InputError(
            f"One chunk of {settings.chunk_size} needs {video_frames(settings.chunk_size)} frames, but {cause}. "
            "Give more, or lower --chunk-size."
        )


def video_frames(latent_frames: int) -> int:
    return FRAMES_PER_LATENT * (latent_frames - 1) + 1

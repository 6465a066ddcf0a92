"""The lens in the model's convention: `fx, fy, cx, cy` in pixels of an 832×480 picture, whatever the real one is."""

import logging
import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import numpy.typing as npt

from port.errors import InputError
from port.io.image import read_image
from port.models.lingbot.inputs.camera_files import Track, read_track, tracked_video
from port.models.lingbot.inputs.folders import find_image

Size = tuple[int, int]
"""Width and height."""

REFERENCE_SIZE = (832, 480)
DEFAULT_FOV = 80  # degrees, about that of upstream's examples

_NORMALISED = (1, 1)  # intrinsics as fractions of the picture's sides
_PIXEL_RANGE = (1e-6, 1e9)
# How far from a picture's centre, as a fraction of its side, the principal point may lie for it to be that picture's.
_OFF_CENTRE = 0.05
_OFF_CENTRE_OF_A_GUESS = 0.02  # 1280×720 must not pass for 1366×768
_SAME_SHAPE = 1.05  # 16:9 and 832×480 count as one shape, as they do upstream
_USUAL_SHAPES = (16 / 9, 16 / 10, 3 / 2)
_SQUARE_PIXEL = 1.005  # fx against fy, as calibration leaves them
_LONGEST_PIXEL = 1.5  # no camera has pixels longer than this against their width

logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Lens:
    """Checked intrinsics. They suit pictures whose width over height is within a factor of `slack` of `aspect`."""

    intrinsics: np.ndarray
    aspect: float = 1
    slack: float = math.inf

    def fitted(self, picture: np.ndarray) -> "Lens":
        """A picture of another shape would stretch the lens. It gets the same width of view, with square pixels."""
        aspect = picture.shape[1] / picture.shape[0]
        if _ratio(aspect, self.aspect) <= self.slack:
            return Lens(self.intrinsics)
        if self.slack > 1:
            logger.info("The lens is that of a picture of another shape, so only its horizontal field of view is kept.")
        fx, _, cx, cy = self.intrinsics
        return Lens(np.array([fx, fx * aspect * REFERENCE_SIZE[1] / REFERENCE_SIZE[0], cx, cy]))


Intrinsics = str | Path | npt.ArrayLike | Lens


def read_lens(
    intrinsics: Intrinsics | None = None,
    *,
    fov: float | None = None,
    size: Size | None = None,
    picture_size: Size | None = None,
) -> Lens:
    """A file or an array of intrinsics, or `fov` degrees across the picture; with neither, 80 degrees.

    `size` is the picture that the intrinsics were measured in. Left out, it is whichever has the principal point at
    its centre: 832×480, the video or picture that lies with the file, or `picture_size`.
    """
    if intrinsics is None:
        if size is not None:
            raise InputError("--camera-size describes --intrinsics, and there are none. Give them, or leave it out.")
        return _from_fov(DEFAULT_FOV if fov is None else fov)
    if fov is not None:
        raise InputError("--fov and --intrinsics both set the lens. Give one of them.")
    if isinstance(intrinsics, Lens):
        return intrinsics
    track = read_track(intrinsics, "The camera's lens")
    values = _checked(track)
    if size is not None:
        _check_size(values, size, track.name)
        return _measured_in(values, size)
    video = tracked_video(track.file) if track.file else None
    own = video.size if video else _size_of_picture_beside(track.file)
    lens = _measured_in(values, _size_told(values, [own, picture_size], track.name))
    if own and lens.slack == _LONGEST_PIXEL and _ratio(own[0] / own[1], lens.aspect) <= _LONGEST_PIXEL:
        return replace(lens, aspect=own[0] / own[1], slack=_SAME_SHAPE)
    if track.file and _ratio(*values[:2]) <= _SQUARE_PIXEL:  # a real camera's, so its picture's shape is no mere hint
        return replace(lens, slack=_SAME_SHAPE)
    return lens


def _ratio(a: float, b: float) -> float:
    return max(a / b, b / a)


def _from_fov(degrees: float) -> Lens:
    if not 0.01 <= degrees < 180:
        raise InputError(f"--fov is {degrees}. Give the horizontal field of view in degrees, between 0 and 180.")
    width, height = REFERENCE_SIZE
    focal = 0.5 / math.tan(math.radians(degrees) / 2) * width
    return Lens(np.array([focal, focal, width / 2, height / 2]), width / height, slack=1)


def _measured_in(values: np.ndarray, size: Size) -> Lens:
    """832×480 and 1×1 are conventions that say nothing of the picture's shape. The focal lengths then hint at it."""
    intrinsics = values * np.tile(np.divide(REFERENCE_SIZE, size), 2)
    aspect = size[0] / size[1]
    if tuple(size) in (REFERENCE_SIZE, _NORMALISED):
        return Lens(intrinsics, aspect * values[1] / values[0], _LONGEST_PIXEL)
    return Lens(intrinsics, aspect, _SAME_SHAPE)


def _off_centre(values: np.ndarray, size: Size) -> float:
    return float(np.abs(values[2:] / size - 0.5).max())


def _is_centre_of_another(values: np.ndarray) -> bool:
    """Trackers give a video's exact centre. That of a usual size, such as 768×512, may lie near that of 832×480."""
    width, height = 2 * values[2:] + (values[2:] % 1 == 0.5).all()  # some count from the middle of the first pixel
    is_usual = width % 16 == height % 16 == 0 or any(abs(width - height * shape) < 1.5 for shape in _USUAL_SHAPES)
    is_whole = width % 1 == height % 1 == 0
    return bool(is_whole and is_usual and min(width, height) > 2 and (width, height) != REFERENCE_SIZE)


def _size_told(values: np.ndarray, guesses: Sequence[Size | None], name: str) -> Size:
    fitting = [size for size in (REFERENCE_SIZE, _NORMALISED) if _off_centre(values, size) <= _OFF_CENTRE]
    if _is_centre_of_another(values):
        fitting = []
    fitting += [size for size in guesses if size and _off_centre(values, size) <= _OFF_CENTRE_OF_A_GUESS]
    if not fitting:
        cx, cy = values[2:]
        raise InputError(
            f"{name}: the principal point ({cx:.4g}, {cy:.4g}) is not at the centre of the picture, nor of 832×480. "
            f"Give the size that it was measured in, perhaps {2 * cx:.0f}x{2 * cy:.0f}, with --camera-size "
            "(in Python, `size` of port.read_camera or port.read_lens)."
        )
    return min(fitting, key=lambda size: _off_centre(values, size))


def _check_size(values: np.ndarray, size: Size, name: str) -> None:
    width, height = size
    if not (width > 0 and height > 0):
        raise InputError(f"--camera-size is {width}x{height}. Give the size of the tracked video, such as 1280x720.")
    where = f"{name}: the principal point ({values[2]:.4g}, {values[3]:.4g})"
    if _off_centre(values, size) >= 0.5:
        raise InputError(f"{where} is not inside a picture of {width}×{height}. Correct --camera-size.")
    if _off_centre(values, size) > _OFF_CENTRE:
        logger.warning("%s is far from the centre of a picture of %d×%d. Check --camera-size.", where, width, height)


def _size_of_picture_beside(file: Path | None) -> Size | None:
    with suppress(InputError):  # if it is the run's picture too, its fault is reported there
        if file and (image := find_image(file.parent)):
            height, width = read_image(image).shape[:2]
            return width, height
    return None


def _checked(track: Track) -> np.ndarray:
    values = _first_lens(track)
    smallest, largest = _PIXEL_RANGE
    if not (values[:2].min() > smallest and np.abs(values).max() < largest):
        raise InputError(f"{track.name} gives fx, fy, cx, cy = {values.tolist()}. Focal lengths are positive pixels.")
    return values


def _first_lens(track: Track) -> np.ndarray:
    """The model takes one lens for a whole clip: the first frame's."""
    values = track.values
    if not np.isfinite(values).all():
        raise InputError(f"{track.name} holds NaN or infinity. Calibrate again, or give --fov.")
    if values.size and values.shape[-2:] in [(3, 4), (4, 4)] and (values[..., 2, :] == [0, 0, 1, 0]).all():
        values = values[..., :3, :3]  # a padded pinhole matrix: no lens has fx = 0
    if values.size and values.ndim <= 2 and values.shape[-1:] == (4,):
        return np.asarray(values.reshape(-1, 4)[0])
    if values.size and values.ndim <= 3 and values.shape[-2:] == (3, 3):
        matrix = values.reshape(-1, 3, 3)[0]
        if not np.allclose(matrix[2], [0, 0, 1]):
            raise InputError(f"{track.name} does not end in the row 0 0 1. If cx and cy are there, transpose it.")
        return np.asarray(matrix[[0, 1, 0, 1], [0, 1, 2, 2]])
    raise InputError(
        f"{track.name} has shape {list(values.shape)}. Intrinsics are fx, fy, cx, cy as [4] or [P, 4], "
        "or a pinhole matrix [3, 3]."
    )

"""A camera path in the model's conventions, from the forms that trackers and 3D programs write."""

import logging
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import numpy.typing as npt

from port.config import FPS
from port.errors import InputError
from port.models.lingbot.inputs.camera_files import Track, find_intrinsics, find_poses, read_track
from port.models.lingbot.inputs.clip import MAX_FRAMES
from port.models.lingbot.inputs.poses import checked_poses, sample_poses

Axes = Literal["opencv", "opengl"]

REFERENCE_WIDTH, REFERENCE_HEIGHT = 832, 480
DEFAULT_FOV = 80  # degrees, about that of upstream's examples

_AXIS_SIGNS = {"opencv": (1, 1, 1, 1), "opengl": (1, -1, -1, 1)}
_POSES, _LENS = "The camera path", "The camera's lens"  # what messages call an array
_OFF_CENTRE = 0.05  # of the picture's side
_PIXEL_RANGE = (1e-6, 1e9)

logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class CameraPath:
    """A path as the model takes it. Both arrays are checked, and may be in any shape that `read_camera` accepts."""

    poses: np.ndarray
    """f64 `[P, 4, 4]`, camera-to-world, 16 a second, in OpenCV's axes: x right, y down, z forward."""

    intrinsics: np.ndarray
    """f64 `fx, fy, cx, cy`, in pixels of an 832×480 picture whatever the real one is."""

    def __post_init__(self) -> None:
        poses, lens = read_track(np.asarray(self.poses), _POSES), read_track(np.asarray(self.intrinsics), _LENS)
        object.__setattr__(self, "poses", checked_poses(poses.values, poses.name))
        object.__setattr__(self, "intrinsics", _checked_lens(lens))


def read_camera(
    source: str | Path | npt.ArrayLike,
    *,
    intrinsics: str | Path | npt.ArrayLike | None = None,
    fov: float | None = None,
    aspect: float = REFERENCE_WIDTH / REFERENCE_HEIGHT,
    size: tuple[int, int] | None = None,
    fps: float | None = None,
    axes: Axes = "opencv",
) -> CameraPath:
    """Read and check a folder, a file of poses or an array of them.

    The source's own intrinsics give way to `intrinsics`, or to `fov`: degrees across a picture with square pixels
    whose width is `aspect` times its height. `size` is the width and height of the picture that the intrinsics were
    measured in, and `fps` the frame rate of the poses.
    """
    _refuse_two_lenses(intrinsics, fov)
    if isinstance(source, str | Path):
        source = find_poses(Path(source))
    track = read_track(source, _POSES)
    if fps is None and track.frames is not None:
        logger.info("%s is taken to have %d frames a second. --camera-fps gives the video's own rate.", track.name, FPS)
    poses = _poses(track, FPS if fps is None else fps, axes)
    if fov is not None:
        return CameraPath(poses, _from_fov(fov, aspect))
    if intrinsics is None and isinstance(source, Path):
        intrinsics = find_intrinsics(source)
    if intrinsics is None:
        raise InputError(f"{track.name} has no intrinsics.npy beside it. Add one, or give --intrinsics or --fov.")
    return CameraPath(poses, _intrinsics(read_track(intrinsics, _LENS), size))


def read_lens(
    intrinsics: str | Path | npt.ArrayLike | None,
    example: Path | None,
    aspect: float,
    *,
    fov: float | None = None,
    size: tuple[int, int] | None = None,
) -> np.ndarray:
    """The lens of a camera without a path: as for `read_camera`, else that of the folder `example`, else a default."""
    _refuse_two_lenses(intrinsics, fov)
    if intrinsics is not None:
        return _intrinsics(read_track(intrinsics, _LENS), size)
    if size is not None:
        raise InputError("--camera-size describes --intrinsics, and there are none. Give them, or leave it out.")
    if fov is None and example and (found := find_intrinsics(example / "poses.npy")):
        return _intrinsics(read_track(found, _LENS), None)
    return _from_fov(DEFAULT_FOV if fov is None else fov, aspect)


def _refuse_two_lenses(intrinsics: object, fov: float | None) -> None:
    if fov is not None and intrinsics is not None:
        raise InputError("--fov and --intrinsics both set the lens. Give one of them.")


def _poses(track: Track, fps: float, axes: Axes) -> np.ndarray:
    if axes not in _AXIS_SIGNS:
        raise InputError(f"The camera's axes are {axes!r}. Give opencv or opengl.")
    if not 0 < fps < math.inf:
        raise InputError(f"--camera-fps is {fps}. Give the frame rate of the path, such as 30.")
    poses: np.ndarray = checked_poses(track.values, track.name) * _AXIS_SIGNS[axes]
    rows = np.arange(len(poses))
    frames = rows if track.frames is None else track.frames - track.frames[0]
    steps = float(frames[-1]) * FPS / fps
    if steps >= MAX_FRAMES:
        raise InputError(f"{track.name} lasts over {MAX_FRAMES} frames. Cut it, or check --camera-fps.")
    if fps == FPS and np.array_equal(frames, rows):
        return poses
    wanted = np.arange(math.floor(round(steps, 6)) + 1) * fps / FPS
    return sample_poses(poses, np.interp(wanted, frames, rows))


def _from_fov(degrees: float, aspect: float) -> np.ndarray:
    if not 0.01 <= degrees < 180:
        raise InputError(f"--fov is {degrees}. Give the horizontal field of view in degrees, between 0 and 180.")
    focal = 0.5 / math.tan(math.radians(degrees) / 2)
    return np.multiply([focal, focal * aspect, 0.5, 0.5], (REFERENCE_WIDTH, REFERENCE_HEIGHT) * 2)


def _intrinsics(track: Track, size: tuple[int, int] | None) -> np.ndarray:
    width, height = size or (REFERENCE_WIDTH, REFERENCE_HEIGHT)
    if not (width > 0 and height > 0):
        raise InputError(f"--camera-size is {width}x{height}. Give the size of the tracked video, such as 1280x720.")
    lens = _checked_lens(track)
    cx, cy = lens[2:]
    if max(abs(cx / width - 0.5), abs(cy / height - 0.5)) > _OFF_CENTRE:
        logger.warning(
            "%s: the principal point (%.4g, %.4g) is far from the centre of a picture of %d×%d. "
            "If it was measured in one of about %.0fx%.0f, give that size with --camera-size.",
            *(track.name, cx, cy, width, height, 2 * cx, 2 * cy),
        )
    return np.asarray(lens * ((REFERENCE_WIDTH / width, REFERENCE_HEIGHT / height) * 2))


def _checked_lens(track: Track) -> np.ndarray:
    lens = _first_lens(track)
    smallest, largest = _PIXEL_RANGE
    if not (lens[:2].min() > smallest and np.abs(lens).max() < largest):
        raise InputError(f"{track.name} gives fx, fy, cx, cy = {lens.tolist()}. Focal lengths are positive pixels.")
    return lens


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

"""A camera path in the model's conventions, from the forms that trackers and 3D programs write."""

import logging
import math
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, get_args

import numpy as np
import numpy.typing as npt

from port.errors import InputError
from port.models.lingbot.config import FPS
from port.models.lingbot.inputs.camera_files import Track, find_intrinsics, find_poses, read_track, tracked_video
from port.models.lingbot.inputs.clip import MAX_FRAMES
from port.models.lingbot.inputs.jitter import Motion, only_jitters, only_rounds, refuse_drowned
from port.models.lingbot.inputs.lens import Intrinsics, Lens, Size, read_lens
from port.models.lingbot.inputs.poses import checked_poses, sample_poses

Axes = Literal["opencv", "opengl"]
Direction = Literal["camera-to-world", "world-to-camera"]

_AXIS_SIGNS = {"opencv": (1, 1, 1, 1), "opengl": (1, -1, -1, 1)}
_POSES = "The camera path"  # what messages call an array
_WORLD_TO_CAMERA = r"w2cs?|world.?(2|to).?cam(era)?s?|cam(era)?s?(.?from.?|_t_)world|(?<![a-z])t.?(cw|cam(era)?.?world)"
_CAMERA_TO_WORLD = r"c2ws?|cam(era)?s?.?(2|to).?world|world(.?from.?|_t_)cam|(?<![a-z])t.?(wc|world.?cam)"
_EITHER = r"extrinsics?"  # world-to-camera in most programs, and camera-to-world in some
_INVERTED = r"(?<![a-z])inv(erse|erted)?(?![a-z])"
_FAR = 1e5  # steps from the origin, where upstream's rounding of positions to f32 costs 0.2% of a latent frame's move

logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class CameraPath:
    """A path as the model takes it. Both arrays are checked, and may be in any shape that `read_camera` accepts."""

    poses: np.ndarray
    """f64 `[P, 4, 4]`, camera-to-world, 16 a second, in OpenCV's axes: x right, y down, z forward."""

    intrinsics: np.ndarray
    """f64 `fx, fy, cx, cy`, in pixels of an 832×480 picture whatever the real one is. A `Lens` may be given."""

    motion: Motion = "auto"
    """With "fixed" the camera only turns; with "moving" it follows its positions, even if they look like noise."""

    lens: Lens = field(init=False, repr=False)

    def __init__(self, poses: npt.ArrayLike, intrinsics: Intrinsics, motion: Motion = "auto") -> None:
        track, lens = read_track(poses, _POSES), read_lens(intrinsics)
        checked = checked_poses(track.values, track.name)
        vars(self).update(poses=checked, intrinsics=lens.intrinsics, motion=_motion(track, checked, motion), lens=lens)

    def settled(self, count: int) -> np.ndarray:
        """The poses for a clip that uses the first `count`: in place if these only jitter, and near the origin."""
        poses, used = self.poses.copy(), self.poses[:count, :3, 3]
        if self.motion == "fixed" or (self.motion == "auto" and _is_noise(used)):
            poses[:, :3, 3] = 0
            return poses
        if self.motion == "auto":
            refuse_drowned(used)
        if _suffers_in_f32(poses[:, :3, 3]):
            poses[:, :3, 3] -= used[0]
        return poses


def read_camera(
    source: str | Path | npt.ArrayLike,
    *,
    intrinsics: Intrinsics | None = None,
    fov: float | None = None,
    size: Size | None = None,
    picture_size: Size | None = None,
    fps: float | None = None,
    axes: Axes = "opencv",
    direction: Direction | None = None,
    motion: Motion = "auto",
) -> CameraPath:
    """Read and check a folder, a file of poses or an array of them. What is left out is told from the files.

    The source's own intrinsics give way to `intrinsics` or `fov`; these and the sizes are as for `read_lens`.
    `fps` is the frame rate of the poses, and `direction` says which way their matrices map.
    """
    track = read_track(find_poses(Path(source)) if isinstance(source, str | Path) else source, _POSES)
    poses = _in_opencv_axes(_camera_to_world(track, direction), axes)
    motion = _motion(track, poses, motion)  # before resampling, which smooths noise
    poses = _resampled(track, poses, _frame_rate(track) if fps is None else fps)
    if intrinsics is None and fov is None and (intrinsics := track.file and find_intrinsics(track.file)) is None:
        raise InputError(f"{track.name} has no intrinsics.npy beside it. Add one, or give --intrinsics or --fov.")
    return CameraPath(poses, read_lens(intrinsics, fov=fov, size=size, picture_size=picture_size), motion)


def _check_choice(what: str, value: str, choices: object) -> None:
    if value not in get_args(choices):
        raise InputError(f"The camera's {what} cannot be {value!r}. Give {' or '.join(get_args(choices))}.")


def _camera_to_world(track: Track, direction: Direction | None) -> np.ndarray:
    direction = direction or _direction_named(track)
    _check_choice("direction", direction, Direction)
    poses = checked_poses(track.values, track.name)
    return np.linalg.inv(poses) if direction == "world-to-camera" else poses


def _direction_named(track: Track) -> Direction:
    """The numbers cannot tell, since the inverse of a path is a path. A file's name often does."""
    name = _telling_name(track.file) if track.file else ""
    inward, outward = re.search(_WORLD_TO_CAMERA, name), re.search(_CAMERA_TO_WORLD, name)
    if not (inward or outward or re.search(f"{_EITHER}|{_INVERTED}", name)):
        return "camera-to-world"
    is_in_a_word = inward and re.match(r"(?!pos|mat)[a-z]", name[inward.end() :])
    if bool(inward) == bool(outward) or is_in_a_word or re.search(_INVERTED, name):
        raise InputError(
            f"{track.name}: by the name {name}, the poses may be world-to-camera or camera-to-world. "
            "Say which with --camera-direction (in Python, `direction` of port.read_camera)."
        )
    if inward:
        logger.info("%s is read as world-to-camera, as its name says.", track.name)
    return "world-to-camera" if inward else "camera-to-world"


def _telling_name(file: Path) -> str:
    """The file's or, if that says nothing, that of a folder which is named for nothing else."""
    telling = f"{_WORLD_TO_CAMERA}|{_CAMERA_TO_WORLD}|{_EITHER}"
    name, folder = file.stem.lower(), file.absolute().parent.name.lower()
    return folder if re.fullmatch(telling, folder) and not re.search(telling, name) else name


def _in_opencv_axes(poses: np.ndarray, axes: Axes) -> np.ndarray:
    _check_choice("axes", axes, Axes)
    return np.asarray(poses * _AXIS_SIGNS[axes])


def _motion(track: Track, poses: np.ndarray, motion: Motion) -> Motion:
    """`motion`, or "fixed" if the whole path goes nowhere."""
    _check_choice("motion", motion, Motion)
    positions = poses[:, :3, 3]
    if motion == "auto" and (only_rounds(positions, track.resolution, track.name) or _is_noise(positions)):
        return "fixed"
    return motion


def _is_noise(positions: np.ndarray) -> bool:
    if noise := only_jitters(positions):
        logger.info("The camera's positions only jitter, so it turns in place. --camera-motion moving follows them.")
    return noise


def _suffers_in_f32(positions: np.ndarray) -> bool:
    """Paths that f32 holds well are left where they are, to be rounded just as upstream rounds them."""
    longest = np.linalg.norm(np.diff(positions, axis=0), axis=1).max(initial=0)
    return bool((positions != positions.astype(np.float32)).any() or np.abs(positions).max() > _FAR * longest)


def _frame_rate(track: Track) -> float:
    """Upstream's layout has 16 poses a second. ViPE's numbers the frames of a video, and does not record its rate."""
    video = tracked_video(track.file) if track.file else None
    if video and video.fps:
        return video.fps
    if track.frames is None:
        return FPS
    raise InputError(
        f"{track.name} does not say its frame rate, and there is no video in rgb/ to tell it. "
        "Give the rate of the tracked video with --camera-fps (in Python, `fps` of port.read_camera)."
    )


def _resampled(track: Track, poses: np.ndarray, fps: float) -> np.ndarray:
    if not 0 < fps < math.inf:
        raise InputError(f"--camera-fps is {fps}. Give the frame rate of the path, such as 30.")
    rows = np.arange(len(poses))
    frames = rows if track.frames is None else track.frames - track.frames[0]
    steps = float(frames[-1]) * FPS / fps
    if steps >= MAX_FRAMES:
        raise InputError(f"{track.name} lasts over {MAX_FRAMES} frames. Cut it, or check --camera-fps.")
    if fps == FPS and np.array_equal(frames, rows):
        return poses
    wanted = np.arange(math.floor(round(steps, 6)) + 1) * fps / FPS
    return sample_poses(poses, np.interp(wanted, frames, rows))

"""From a camera path to one move a latent frame (docs/model.md, section 5, steps 1 to 4)."""

import itertools

import numpy as np
import numpy.typing as npt

from port.errors import InputError
from port.models.lingbot.inputs.actions import ActionPath, action_poses
from port.models.lingbot.inputs.camera import CameraPath
from port.models.lingbot.inputs.camera_files import read_numbers
from port.models.lingbot.inputs.clip import FRAMES_PER_LATENT, Clip
from port.models.lingbot.inputs.lens import REFERENCE_SIZE, Lens
from port.models.lingbot.inputs.poses import checked_poses, sample_poses

_STILL = 1e-6
_LONGEST_MOVE = 100


def checked_moves(poses: npt.ArrayLike, count: int) -> np.ndarray:
    """Relative poses that a user gives for one chunk, as f32 `[count, 4, 4]`. They are not scaled."""
    name = "The step's `poses`"
    given = read_numbers(poses, name)
    if given.shape not in [(count, 4, 4), (count, 3, 4)]:
        raise InputError(f"{name} has shape {list(given.shape)}. Give [{count}, 4, 4]: one for each latent frame.")
    moves = checked_poses(given, name)
    lengths = np.linalg.norm(moves[:, :3, 3], axis=1)
    if lengths.max() > _LONGEST_MOVE:
        raise InputError(
            f"{name}: pose {lengths.argmax()} moves by {lengths.max():.4g}, where 1 is full speed. "
            "Give each pose relative to the one before, and scale the steps."
        )
    return moves.astype(np.float32)


def scaled_intrinsics(camera: CameraPath | ActionPath | Lens, clip: Clip) -> np.ndarray:
    """f32 `fx, fy, cx, cy` in the clip's pixels."""
    scale = np.tile(np.divide((clip.width, clip.height), REFERENCE_SIZE), 2)
    return np.asarray(camera.intrinsics * scale, dtype=np.float32)


def interpolated_poses(path: CameraPath, clip: Clip) -> np.ndarray:
    """f32 `[F, 4, 4]`, spread evenly over the poses that the clip uses."""
    at = np.linspace(0, clip.poses_used - 1, clip.latent_frames)
    return sample_poses(path.poses[: clip.poses_used], at).astype(np.float32)


def relative_poses(path: CameraPath | ActionPath, clip: Clip) -> np.ndarray:
    """f32 `[F, 4, 4]`: each pose as seen from the one before, scaled so that the longest step is 1.

    Steps too small to be anything but rounding become 0, where upstream would scale them up to full speed.
    Actions are neither resampled nor scaled.
    """
    if isinstance(path, ActionPath):
        return action_poses(path.actions, clip.latent_frames)
    poses = interpolated_poses(path, clip).astype(np.float64)
    rotations, positions = poses[:, :3, :3], poses[:, :3, 3]
    steps = np.einsum("fji,fj->fi", rotations[:-1], np.diff(positions, axis=0))
    longest = np.linalg.norm(steps, axis=1).max(initial=0)
    relative = np.tile(np.eye(4, dtype=np.float32), (len(poses), 1, 1))
    relative[1:, :3, :3] = rotations[:-1].mT @ rotations[1:]
    if longest >= _STILL * max(1, np.linalg.norm(positions, axis=1).max()):
        relative[1:, :3, 3] = steps / longest
    return relative


def poses_along(moves: np.ndarray, before: np.ndarray | None) -> np.ndarray:
    """f64 camera-to-world of each video frame of a chunk. The model is given every fourth, and the rest lie between.

    `before` is the last pose of the chunk before. The first chunk has none, and its first move is the identity.
    """
    start = np.eye(4) if before is None else before
    latent = np.stack(list(itertools.accumulate(moves, np.matmul, initial=start)))
    frames = np.arange(FRAMES_PER_LATENT if before is None else 1, FRAMES_PER_LATENT * len(moves) + 1)
    return sample_poses(latent, frames / FRAMES_PER_LATENT)

"""Camera-to-world matrices: checking them, and sampling a path between them."""

import numpy as np

from port.errors import InputError

_TOLERANCE = 5e-3  # admits a rotation that was printed with three decimals
_LARGEST_VALUE = 1e15  # distances are squared in f32


def checked_poses(poses: np.ndarray, name: str) -> np.ndarray:
    """`[P, 4, 4]` or `[P, 3, 4]` as f64 `[P, 4, 4]`, if each is a rotation and a position."""
    if poses.shape[1:] not in [(4, 4), (3, 4)] or not len(poses):
        raise InputError(f"{name} has shape {list(poses.shape)}. Poses are [P, 4, 4] or [P, 3, 4], one a frame.")
    full = np.tile(np.eye(4), (len(poses), 1, 1))
    full[:, : poses.shape[1]] = poses
    _refuse(
        ~(np.abs(full).max(axis=(1, 2)) < _LARGEST_VALUE),
        name,
        "holds NaN, infinity or a huge value. Cut the path there, or track it again.",
    )
    _refuse(
        np.abs(full[:, 3] - [0, 0, 0, 1]).max(axis=1) > _TOLERANCE,
        name,
        "does not end in the row 0 0 0 1. If the position is in that row, transpose the matrices.",
    )
    rotations = full[:, :3, :3]
    _refuse(
        np.abs(rotations.mT @ rotations - np.eye(3)).max(axis=(1, 2)) > _TOLERANCE,
        name,
        "is not a rotation. Give camera-to-world matrices without scale, shear or projection.",
    )
    _refuse(
        np.linalg.det(rotations) < 0,
        name,
        "is a reflection, not a rotation. Convert the path to right-handed axes.",
    )
    return full


def _refuse(faulty: np.ndarray, name: str, fault: str) -> None:
    if faulty.any():
        raise InputError(f"{name}: pose {faulty.argmax()} {fault}")


def sample_poses(poses: np.ndarray, at: np.ndarray) -> np.ndarray:
    """The poses at the fractional indices `at`: positions along lines, rotations along the shortest arc."""
    index = np.floor(at).astype(np.int64)
    before, after = poses[index], poses[np.minimum(index + 1, len(poses) - 1)]
    fraction = (at - index)[:, None]
    sampled = np.tile(np.eye(4), (len(at), 1, 1))
    sampled[:, :3, 3] = before[:, :3, 3] + fraction * (after[:, :3, 3] - before[:, :3, 3])
    sampled[:, :3, :3] = _matrices(_slerp(_quaternions(before), _quaternions(after), fraction))
    return sampled


def _quaternions(poses: np.ndarray) -> np.ndarray:
    """The nearest unit quaternions `(w, x, y, z)`, as an eigenvector: no angle is a special case."""
    r = poses[:, :3, :3]
    trace = np.trace(r, axis1=1, axis2=2)
    form = np.empty((len(r), 4, 4))
    form[:, 0, 0] = trace
    form[:, 0, 1:] = form[:, 1:, 0] = (r - r.mT)[:, [2, 0, 1], [1, 2, 0]]
    form[:, 1:, 1:] = r + r.mT - trace[:, None, None] * np.eye(3)
    return np.asarray(np.linalg.eigh(form).eigenvectors[:, :, -1])


def _slerp(start: np.ndarray, end: np.ndarray, fraction: np.ndarray) -> np.ndarray:
    cosine = np.sum(start * end, axis=1, keepdims=True)
    end = np.where(cosine < 0, -end, end)
    turn = np.arccos(np.minimum(np.abs(cosine), 1)) / np.pi
    # sin(f·θ)/θ = f·sinc(f·θ/π), which stays finite when the two rotations are equal
    blend = (1 - fraction) * np.sinc((1 - fraction) * turn) * start + fraction * np.sinc(fraction * turn) * end
    return np.asarray(blend / np.linalg.norm(blend, axis=1, keepdims=True))


def _matrices(quaternions: np.ndarray) -> np.ndarray:
    w, axis = quaternions[:, 0, None, None], quaternions[:, None, 1:]
    cross = np.cross(np.eye(3), axis)  # cross @ v = axis × v
    return np.asarray(np.eye(3) + 2 * w * cross + 2 * cross @ cross)

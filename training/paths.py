"""Random walks through the world: some as a keyboard makes them, some as smooth as a mouse or a tracked camera."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from training.design import CHUNK, FOCAL, LOOKS
from training.renderer import PERIOD, render

_STEP, _TURN, _PITCH_LIMIT = 0.25, math.radians(2), math.radians(60)  # as port.models.lingbot.inputs.actions has them
_LOOK_CHANGES = 0.12  # the share of chunks that begin with another look


@dataclass(frozen=True)
class Walks:
    """B clips of F latent frames. The first video frame is there four times, so that every latent frame has four."""

    poses: Tensor  # [B, F, 4, 4, 4], camera-to-world
    focal: Tensor  # [B]
    looks: Tensor  # [B, F]

    def film(self) -> Tensor:
        """[B, F, H, W, 4, 3]"""
        shape = self.poses.shape[:3]
        focal, looks = self.focal[:, None, None].expand(shape), self.looks[..., None].expand(shape)
        pictures = render(self.poses.flatten(0, 2), focal.flatten(), looks.flatten())
        return pictures.view(*shape, *pictures.shape[1:]).permute(0, 1, 3, 4, 2, 5)


def random_walks(random: np.random.Generator, count: int, latent_frames: int, device: torch.device) -> Walks:
    poses = random_poses(random, count, 4 * latent_frames - 3)
    poses = np.concatenate([poses[:, :1].repeat(3, 1), poses], 1).reshape(count, latent_frames, 4, 4, 4)
    focal = FOCAL * np.where(random.random(count) < 0.12, random.uniform(0.85, 1.4, count), 1)
    chunks = (count, -(-latent_frames // CHUNK))
    changes = (random.random(chunks) < _LOOK_CHANGES) * random.integers(1, len(LOOKS), chunks)
    looks = (random.integers(len(LOOKS), size=(count, 1)) + changes.cumsum(1)) % len(LOOKS)
    return Walks(
        torch.tensor(poses, dtype=torch.float32, device=device),
        torch.tensor(focal, dtype=torch.float32, device=device),
        torch.tensor(looks.repeat(CHUNK, 1)[:, :latent_frames], device=device),
    )


def random_poses(random: np.random.Generator, count: int, frames: int) -> np.ndarray:
    """Camera-to-world poses [count, frames, 4, 4]."""
    smooth = random.random((count, 1, 1)) < 0.35
    controls = np.where(smooth, _mouse(random, count, frames), _keys(random, count, frames))
    controls[:, 0] = 0
    forward, right, turn, tilt = controls.transpose(2, 0, 1)
    yaw = random.uniform(-math.pi, math.pi, (count, 1)) + _TURN * turn.cumsum(1)
    pitch = np.zeros((count, frames))
    pitch[:, 0] = np.where(random.random(count) < 0.7, 0, random.normal(0, 0.4, count)).clip(-1, 1)
    for frame in range(1, frames):
        pitch[:, frame] = (pitch[:, frame - 1] + _TURN * tilt[:, frame]).clip(-_PITCH_LIMIT, _PITCH_LIMIT)
    speed = _STEP / np.maximum(np.hypot(forward, right), 1)
    east = (speed * (forward * np.sin(yaw) + right * np.cos(yaw))).cumsum(1) + random.uniform(0, PERIOD, (count, 1))
    north = (speed * (forward * np.cos(yaw) - right * np.sin(yaw))).cumsum(1) + random.uniform(0, PERIOD, (count, 1))
    return pose_at(east, north, yaw, pitch)


def pose_at(east: np.ndarray, north: np.ndarray, yaw: np.ndarray, pitch: np.ndarray) -> np.ndarray:
    """Camera-to-world poses. A positive yaw turns right, and a positive pitch looks up."""
    zero, one = np.zeros_like(yaw), np.ones_like(yaw)
    rows = [
        [np.cos(yaw), np.sin(yaw) * np.sin(pitch), np.sin(yaw) * np.cos(pitch), east],
        [zero, np.cos(pitch), -np.sin(pitch), zero],
        [-np.sin(yaw), np.cos(yaw) * np.sin(pitch), np.cos(yaw) * np.cos(pitch), north],
        [zero, zero, zero, one],
    ]
    return np.moveaxis(np.array(rows), (0, 1), (-2, -1))


def relative(poses: Tensor) -> Tensor:
    """Each of [..., F, 4, 4] as seen from the one before; the first becomes the identity."""
    before = torch.cat([poses[..., :1, :, :], poses[..., :-1, :, :]], -3)
    offset = poses.clone()
    offset[..., :3, 3] -= before[..., :3, 3]
    moved = (before[..., :3, :3, None] * offset[..., :3, None, :]).sum(-3)  # not a product, which may run in TF32
    return torch.cat([moved, poses[..., 3:, :]], -2)


def _keys(random: np.random.Generator, count: int, frames: int) -> np.ndarray:
    """Forward, right, turn and tilt [count, frames, 4], each -1, 0 or 1. Most clips change only with a latent frame."""
    odds = [(0.1, 0.35, 0.55), (0.14, 0.72, 0.14), (0.3, 0.4, 0.3), (0.09, 0.82, 0.09)]
    keys = np.stack([random.choice([-1.0, 0, 1], (count, frames), p=p) for p in odds], -1)
    keys[..., 3] *= random.random((count, 1)) < 0.6
    frame = np.arange(frames)[:, None]
    aligned = random.random((count, 1, 1)) < 0.6
    chance = np.where(aligned, 4.0 * (frame % 4 == 1), 1) / random.uniform(8, 32, (count, 1, 1))
    since = np.maximum.accumulate(np.where(random.random(keys.shape) < chance, frame, 0), axis=1)
    return np.take_along_axis(keys, since, 1)


def _mouse(random: np.random.Generator, count: int, frames: int) -> np.ndarray:
    """The same four controls as sums of slow waves. Half of the clips walk by keys all the same."""
    shape = (count, 1, 4, 3)
    angles = random.uniform(0.02, 0.25, shape) * np.arange(frames)[:, None, None] + random.uniform(0, 7, shape)
    controls = np.sin(angles).sum(-1) * random.random((count, 1, 4)) * [0.6, 0.5, 1.4, 0.6]
    controls[..., 0] += random.random((count, 1))
    by_keys = random.random((count, 1, 1)) < 0.5
    controls[..., :2] = np.where(by_keys, _keys(random, count, frames)[..., :2], controls[..., :2])
    return np.asarray(controls)

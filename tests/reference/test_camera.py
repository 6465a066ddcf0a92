import math

import pytest
import torch

from port.models.lingbot.reference import camera


def turning(angles):
    poses = torch.eye(4, dtype=torch.float64).repeat(len(angles), 1, 1)
    for pose, angle in zip(poses, angles, strict=True):
        pose[0, 0] = pose[2, 2] = math.cos(angle)
        pose[0, 2], pose[2, 0] = math.sin(angle), -math.sin(angle)
    return poses


@pytest.mark.parametrize(("origin", "noise", "longest"), [(0, 1e-7, 0), (1000, 1e-4, 0), (0, 1e-4, 1)])
def test_rounding_noise_is_not_motion(origin, noise, longest):
    torch.manual_seed(0)
    poses = turning([0.1 * i for i in range(9)])
    poses[:, :3, 3] = origin + noise * torch.randn(9, 3, dtype=torch.float64)
    steps = camera.relative(camera.resample(poses, 3))[:, :3, 3]
    assert steps.norm(dim=1).max() == pytest.approx(longest, abs=1e-6)


def test_rotation_takes_the_shorter_arc():
    halfway = camera.resample(turning([3.0, -3.0]), 3)[1]
    torch.testing.assert_close(halfway, turning([math.pi])[0].float())

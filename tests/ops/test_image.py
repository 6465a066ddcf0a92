import numpy as np
import pytest
import torch.nn.functional as F

from port.models.lingbot.reference.camera import Plucker
from port.ops import camera, image
from tests.ops.helpers import error, exact, normal

pytestmark = pytest.mark.kernels


@pytest.mark.parametrize(
    "size", [(301, 203), (5, 7), (1, 1), (32, 16), *np.random.default_rng(0).integers(1, 300, (3, 2)).tolist()]
)
@pytest.mark.parametrize("binding_bytes", [1 << 27, 12_000])
def test_resize(device, limit, size, binding_bytes):
    limit(device, binding_bytes=binding_bytes)
    picture = np.random.default_rng(0).integers(0, 256, (*size, 3), np.uint8)
    expected = F.interpolate(exact(picture).permute(2, 0, 1)[None] / 127.5 - 1, (32, 16), mode="bicubic")[0]
    assert error(image.resize(device, picture, 32, 16, "f32"), F.pad(expected.permute(1, 2, 0), (0, 5))) < 2e-6


@pytest.mark.parametrize("seed", range(3))
def test_rays_on_random_grids(device, seed):
    rng = np.random.default_rng(seed)
    (frames, rows, columns), lens = rng.integers(1, 5, 3).tolist(), rng.uniform(10, 60, 4).astype(np.float32)
    poses = normal(frames, 4, 4, dtype=np.float32)
    expected = Plucker()(exact(poses), exact(lens), 16 * rows, 16 * columns)
    assert error(camera.rays(device, poses, lens, (rows, columns), "f32"), expected) < 2e-6


def test_bytes_are_clamped_and_truncated(device):
    frame, out = normal(6, 16, 8), device.empty((6, 16, 3), "u8")
    image.to_bytes(device.upload(frame), out)
    assert (out.numpy() == ((exact(frame[..., :3]).clamp(-1, 1) + 1) / 2 * 255).byte().numpy()).all()

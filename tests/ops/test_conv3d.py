import numpy as np
import pytest
import torch.nn.functional as F

from port.ops.conv3d import conv3d, pack_weight, padded_channels
from port.ops.conv_tiles import ConvTile
from port.ops.gemm import PortableTile
from tests.ops.helpers import error, exact, normal, running, upload

pytestmark = pytest.mark.kernels


def pad(array):
    return np.pad(array, [(0, 0)] * (array.ndim - 1) + [(0, padded_channels(array.shape[-1]) - array.shape[-1])])


def check(device, size, inputs, outputs, kernel=(3, 3), frames=None, stride=1, upsample=False, add=False, tile=None):
    length, taps = kernel
    x = normal(frames or length, *size, inputs)
    weight = np.round(normal(outputs, inputs, length, taps, taps) * 16) / 16  # merged taps stay exact in f16
    bias = normal(outputs, dtype=np.float32)

    clip = F.pad(exact(x).permute(3, 0, 1, 2), (0, 0, 0, 0, length - len(x), 0))
    if upsample:
        clip = clip.repeat_interleave(2, -1).repeat_interleave(2, -2)
    clip = F.pad(clip, (0, 1, 0, 1) if stride == 2 else (taps // 2,) * 4)
    expected = pad(F.conv3d(clip, exact(weight), exact(bias), (1, stride, stride))[:, 0].permute(1, 2, 0).numpy())
    residual = normal(*expected.shape) if add else None

    W, B, R = upload(device, pack_weight(weight, upsample).astype(np.float16), pad(bias), residual)
    with running(tile):
        got = conv3d(upload(device, *pad(x)), W, B, stride=stride, residual=R, dtype="f32", tile=tile)
    assert error(got, expected + residual if add else expected) < 2e-6


@pytest.mark.parametrize("frames", [1, 2, 3])
def test_causal_start(device, frames):
    check(device, (7, 11), 16, 24, frames=frames)


@pytest.mark.parametrize("seed", range(5))
def test_random_shapes(device, seed):
    height, width, inputs, outputs = map(int, np.random.default_rng(seed).integers(1, 30, 4))
    check(device, (height, width), inputs, outputs)


@pytest.mark.parametrize(
    "options",
    [{"add": True}, {"kernel": (3, 1)}, {"kernel": (1, 3), "stride": 2}, {"kernel": (1, 3), "upsample": True}],
    ids=["residual", "time", "down", "up"],
)
@pytest.mark.parametrize("bands", [False, True])
def test_kinds(device, limit, options, bands):
    if bands:
        limit(device, binding_bytes=8192)
    check(device, (34, 18), 8, 8, **options)


@pytest.mark.parametrize("frames", [1, 3])
def test_portable_tile_that_fetches_ahead(portable_device, frames):
    check(portable_device, (7, 9), 24, 40, frames=frames, tile=PortableTile(32, 48, 16, 4, 12))


def test_relu_comes_after_the_residual(device):
    weight, bias = pack_weight(normal(8, 8, 1, 3, 3)), normal(8, dtype=np.float32)
    X, W, B, R = upload(device, normal(6, 9, 8), weight, bias, normal(6, 9, 8))
    plain, kept = (conv3d([X], W, B, residual=R, relu=relu, dtype="f32").numpy() for relu in (False, True))
    assert plain.min() < 0
    assert np.array_equal(kept, np.maximum(plain, 0))


def test_tile_wider_than_the_channels(matrix_device):
    check(matrix_device, (6, 9), 24, 40, kernel=(2, 3), tile=ConvTile(2, 32, 16, 2, 2))


def test_a_subgroup_with_several_rows(matrix_device):
    tile = ConvTile(4, matrix_device.matrix.n, matrix_device.matrix.k, 2, 1)
    check(matrix_device, (6, 17), 16, 16, kernel=(1, 3), tile=tile)

import ml_dtypes
import numpy as np
import pytest
import torch.nn.functional as F

from port.ops.gemm import MatrixTile, PortableTile
from port.ops.linear import linear
from tests.ops.helpers import error, exact, normal, running, upload

pytestmark = pytest.mark.kernels


def check(device, rows, cols, depth, **options):
    x, weight, bias = normal(rows, depth), normal(cols, depth, seed=1), normal(cols, dtype=np.float32)
    with running(options.get("tile")):
        got = linear(*upload(device, x, weight, bias), dtype="f32", **options)
    assert error(got, F.linear(exact(x), exact(weight), exact(bias))) < 2e-6


@pytest.mark.parametrize("shape", [(64, 64, 64), (1, 8, 8), (70, 36, 88), (300, 44, 32), (33, 7, 13), (5, 1, 1)])
def test_f16_operands_are_summed_in_f32(device, shape):
    check(device, *shape)


@pytest.mark.parametrize("seed", range(6))
def test_random_shapes(device, seed):
    check(device, *map(int, np.random.default_rng(seed).integers(1, 150, 3)))


def test_short_sums_in_f16_do_not_lose_more_as_the_sum_grows(portable_device):
    """The whole sum is past the range of f16."""
    x, weight = np.abs(normal(37, 2000, scale=100)), np.abs(normal(40, 2000, seed=1))
    tile = PortableTile(32, 32, 16, 4, 32, word="f16")
    with running(tile):
        got = linear(*upload(portable_device, x, weight), dtype="f32", tile=tile)
    assert error(got, F.linear(exact(x), exact(weight))) < 2e-4


def check_tile(device, tile):
    assert tile.fits(device)
    check(device, 450, 100, 136, tile=tile)
    check(device, 70, 96, 64, tile=tile)


@pytest.mark.parametrize("tile", [PortableTile(32, 48, 8, 4, 4), PortableTile(16, 32, 16, 4, 8)], ids=repr)
def test_other_portable_tiles(portable_device, tile):
    check_tile(portable_device, tile)


@pytest.mark.parametrize(("fragments", "subgroups"), [((6, 4, 4), (2, 2)), ((4, 3, 2), (2, 1))])
def test_other_matrix_tiles(matrix_device, fragments, subgroups):
    (m, n, k), unit = fragments, matrix_device.matrix
    check_tile(matrix_device, MatrixTile(m * unit.m, n * unit.n, k * unit.k, *subgroups))


def test_fused_epilogue(device):
    x, weight = normal(37, 40), normal(24, 40, scale=0.2)
    bias, gate, residual = (
        normal(*shape, seed=i, dtype=np.float32) for i, shape in enumerate([(24,), (24,), (37, 24)])
    )
    X, W, B, G, R = upload(device, x, weight, bias, gate, residual)
    got = linear(X, W, B, activation="gelu", gate=G, residual=R, scale=0.5)
    inner = F.gelu(0.5 * exact(x) @ exact(weight).T + exact(bias), approximate="tanh")
    assert got.dtype == "f32"
    assert error(got, exact(residual) + exact(gate) * inner) < 2e-6


@pytest.mark.parametrize("depth", [24, 7])
def test_bf16_weights_and_f32_inputs_beyond_f16(portable_device, depth):
    x, weight = normal(9, depth, scale=1e5, dtype=np.float32), normal(12, depth, dtype=ml_dtypes.bfloat16)
    assert error(linear(*upload(portable_device, x, weight)), exact(x) @ exact(weight).T) < 2e-6


def test_long_sums_do_not_overflow(device):
    threes = np.full((8, 8960), 3, np.float16)
    assert (linear(*upload(device, threes, threes), dtype="f32").numpy() == 80640).all()


def test_tensors_over_the_binding_limit_are_split(device, limit):
    limit(device, binding_bytes=40_000)
    check(device, 200, 136, 256)


def test_weights_cut_narrower_than_a_tile(device, limit):
    limit(device, binding_bytes=7 * 128)
    check(device, 3, 20, 64)


def test_work_of_a_submission_is_bounded(device, limit):
    device.synchronize()
    limit(device, work=2e6)
    device.commands.largest_submission = 0
    check(device, 1000, 64, 64)
    assert 0 < device.commands.largest_submission <= 2e6

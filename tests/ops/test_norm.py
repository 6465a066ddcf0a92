import numpy as np
import pytest
import torch
import torch.nn.functional as F

from port.ops import norm
from port.ops.rope import Positions, split_qkv
from tests.ops.helpers import error, exact, normal, upload

pytestmark = pytest.mark.kernels

SHAPES = [(37, 24), (5, 1536), *(tuple(np.random.default_rng(seed).integers(2, 700, 2).tolist()) for seed in range(3))]
SHAPES += [(6, 580)]  # shared by a team that does not divide it, on a CPU too


def operands(rows, width):
    return [normal(*shape, seed=n, dtype=np.float32) for n, shape in enumerate([(rows, width), (width,), (width,)])]


@pytest.mark.parametrize("shape", SHAPES)
def test_modulated_layer_norm_far_from_zero(device, shape):
    x, scale, shift = operands(*shape)
    x += 30
    got = norm.layer_norm(*upload(device, x, scale, shift), modulate=True)
    assert error(got, F.layer_norm(exact(x), shape[1:], 1 + exact(scale), exact(shift), 1e-6)) < 1e-5


def test_film_then_layer_norm_in_pieces(device, limit):
    limit(device, binding_bytes=16384)
    (x, weight, bias), film = operands(300, 24), normal(300, 48)
    X, Film, W, B = upload(device, x, film, weight, bias)
    filmed, normed = norm.film_layer_norm(X, Film, W, B, "f32")
    expected = (1 + exact(film[:, :24])) * exact(x) + exact(film[:, 24:])
    assert error(filmed, expected) < 2e-6
    assert error(normed, F.layer_norm(expected, (24,), exact(weight), exact(bias), 1e-6)) < 2e-6


@pytest.mark.parametrize("shape", SHAPES)
def test_rms_norm_and_softmax(device, shape):
    x, weight, _ = operands(*shape)
    X, W = upload(device, 40 * x, weight)
    assert error(norm.rms_norm(X, W), F.rms_norm(exact(40 * x), shape[1:], exact(weight), 1e-6)) < 2e-6
    assert error(norm.softmax(X), exact(40 * x).softmax(-1)) < 2e-6


def test_the_vae_norm_where_squares_overflow_f16_or_are_all_zero(device):
    x, gamma = np.float16([[50] * 384, [0] * 384]), normal(384, dtype=np.float32)
    got = norm.rms_norm(*upload(device, x, gamma), eps=0.0, activation="silu", dtype="f32")
    assert error(got, F.silu(F.normalize(exact(x), dim=-1) * 384**0.5 * exact(gamma))) < 2e-6


@pytest.mark.parametrize("first_frame", [0, 7, 100_000])
def test_rope_on_random_grids(device, first_frame):
    grid, width = tuple(np.random.default_rng(first_frame).integers(1, 9, 3).tolist()), 256
    tokens = int(np.prod(grid))
    x, (_, q_weight, k_weight) = normal(tokens, 3, width, dtype=np.float32), operands(1, width)
    q, k, v = (device.empty((tokens, width), "f32") for _ in range(3))
    split_qkv(*upload(device, x, q_weight, k_weight), Positions.of(device, first_frame, grid), 0, q, k, v)

    places = np.indices(grid).reshape(3, -1) + np.array([[first_frame], [0], [0]])
    angles = np.hstack([np.outer(at, 1e4 ** (-np.arange(n) / n)) for at, n in zip(places, (22, 21, 21), strict=True)])
    for got, part, weight in [(q, 0, q_weight), (k, 1, k_weight)]:
        pairs = torch.view_as_complex(F.rms_norm(exact(x[:, part]), (width,), exact(weight), 1e-6).view(-1, 2, 64, 2))
        assert error(got, torch.view_as_real(pairs * torch.tensor(np.exp(1j * angles))[:, None]).flatten(1)) < 2e-6
    assert error(v, x[:, 2]) == 0

import dataclasses

import numpy as np
import pytest
import torch

from port.models.lingbot.networks.cache import Balances, ByteCache
from port.ops.linear import linear
from port.ops.quantize import balance_of, quantize, random_signs, restore

pytestmark = pytest.mark.kernels


def normal(seed, *shape):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float16)


def error(got, expected):
    return np.linalg.norm(got.numpy() - expected) / np.linalg.norm(expected)


def values_of(quantized):
    return quantized.values.numpy().astype(np.float64) * quantized.scales.numpy()[..., None]


def quantized_linear(device, x, weight, **options):
    x, weight = device.upload(x), device.upload(weight)
    balance = balance_of(weight)
    left, right = quantize(x, balance), quantize(weight, balance, inverse=True)
    return linear(left, right, **options), values_of(left) @ values_of(right).T


@pytest.fixture(params=["bytes", "widened"])
def units(request, device, monkeypatch):
    """The device, and the same as if its matrix units took no integers."""
    if request.param == "widened":
        if device.matrix is None:
            pytest.skip("The portable kernels always widen.")
        monkeypatch.setattr(device, "matrix", dataclasses.replace(device.matrix, byte_k=None))
    return device


@pytest.mark.parametrize(("rows", "depth", "cols"), [(37, 77, 35), (70, 512, 64)])
def test_a_product_is_exact_for_its_rounded_operands_and_near_the_true_one(units, rows, depth, cols):
    x, weight, bias = normal(0, rows, depth), normal(1, cols, depth), normal(2, cols).astype(np.float32)
    got, rounded = quantized_linear(units, x, weight, bias=units.upload(bias))
    assert error(got, rounded + bias) < 1e-6
    assert error(got, x.astype(np.float64) @ weight.astype(np.float64).T + bias) < 0.012


@pytest.mark.parametrize(("in_x", "in_weight"), [(50, 1), (1, 50), (50, 1 / 50), (1 / 50, 50), (50, 50)])
@pytest.mark.parametrize("outliers", [1, 15])
def test_channels_50_times_the_rest_cost_no_accuracy(portable_device, in_x, in_weight, outliers):
    x, weight = normal(0, 40, 1536), normal(1, 48, 1536)
    channels = np.random.default_rng(2).choice(1536, outliers, replace=False)
    x[:, channels] *= in_x
    weight[:, channels] *= in_weight
    expected = x.astype(np.float64) @ weight.astype(np.float64).T
    assert error(quantized_linear(portable_device, x, weight)[0], expected) < 0.015


def test_a_wide_row_with_a_large_mean_and_a_weight_in_pieces(portable_device, limit):
    limit(portable_device, binding_bytes=1 << 18)
    x, weight = np.abs(normal(0, 9, 8960)), normal(1, 40, 8960)
    weight[:, 5], weight[:20, 6], x[3] = 0, 0, 0
    got, _ = quantized_linear(portable_device, x, weight)
    assert error(got, x.astype(np.float64) @ weight.astype(np.float64).T) < 0.015
    assert not got.numpy()[3].any()


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_value_that_is_not_finite_is_not_hidden(portable_device, value):
    x = normal(0, 4, 512)
    x[2, 300] = value
    finite = np.isfinite(quantized_linear(portable_device, x, normal(1, 8, 512))[0].numpy())
    assert finite.any(axis=1).tolist() == [True, True, False, True]


@pytest.mark.parametrize("inverse", [False, True])
def test_restoring_undoes_quantising_to_half_a_step(portable_device, inverse):
    x, balance = normal(0, 21, 3, 128), np.exp(normal(1, 3, 128).astype(np.float32))
    quantized = quantize(portable_device.upload(x), portable_device.upload(balance), inverse=inverse)
    assert (np.abs(quantized.values.numpy()).max(axis=-1) == 127).all()
    back = restore(quantized, portable_device.upload(balance), "f32", inverse=inverse).numpy()
    steps = (back - x) * balance ** (-1 if inverse else 1) / quantized.scales.numpy()[..., None]
    assert 0.27 < steps.std() < 0.31  # of a uniform rounding error, 12^-1/2


@pytest.mark.parametrize("in_keys", [1, 50, 1 / 50])
def test_attention_over_a_cache_of_bytes(portable_device, limit, in_keys):
    """One channel of the keys is far from the rest, and that of the queries the other way; so is one of the values."""
    limit(portable_device, binding_bytes=1 << 16)
    q, k, v = normal(0, 37, 2, 128), normal(1, 150, 2, 128), normal(2, 150, 2, 128)
    sizes = np.ones((2, 128), np.float32)
    sizes[1, 9] = in_keys
    q, k, v = (x.astype(np.float16) for x in (q / sizes, k * sizes, v * sizes))
    balance = portable_device.upload(random_signs(256).reshape(2, 128) / sizes)
    cache = ByteCache(Balances(balance, balance), frame_tokens=150, slots=1, sink=0, dtype="f16")
    with cache.writing(cache.visible(1)) as targets:
        for target, values in zip(targets, (k, v), strict=True):
            portable_device.write(target, values)
    got = cache.attend(portable_device.upload(q), 1).numpy() / sizes
    by_head = (torch.from_numpy(x.astype(np.float64)).transpose(0, 1) for x in (q, k, v))
    expected = torch.nn.functional.scaled_dot_product_attention(*by_head).transpose(0, 1).numpy() / sizes
    assert np.linalg.norm(got - expected) / np.linalg.norm(expected) < 0.012


def test_operands_are_both_quantised_or_neither(portable_device):
    x = portable_device.upload(normal(0, 4, 128))
    with pytest.raises(ValueError, match="quantised"):
        linear(quantize(x, portable_device.upload(np.ones(128, np.float32))), x)

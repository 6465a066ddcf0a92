import dataclasses

import numpy as np
import pytest
import torch

from port.models.lingbot.networks.quantized import Balances, ByteCache
from port.ops.attention import attention
from port.ops.linear import linear
from port.ops.norm import modulated_norm
from port.ops.quantize import Quantized, balance_of, quantize, random_signs, restore
from port.ops.rope import slow_pairs
from tests.ops.helpers import trained_like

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
            pytest.skip("It has no matrix units.")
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


def attended(q, k, v):
    by_head = (torch.from_numpy(x.astype(np.float64)).transpose(0, 1) for x in (q, k, v))
    return torch.nn.functional.scaled_dot_product_attention(*by_head).transpose(0, 1).numpy()


def cache_of(device, k, v, sizes=1.0):
    balance = device.upload((random_signs(k[0].size).reshape(k[0].shape) / sizes).astype(np.float32))
    cache = ByteCache(Balances(balance, balance), frame_tokens=len(k), slots=1, sink=0, dtype="f16")
    keys = device.upload(k)
    cache.center(keys)
    cache.write(cache.visible(1), keys, device.upload(v))
    return cache


def attend(cache, q):
    """As a block does. The result is in 8 bits, with a scale for each row."""
    device = cache.k.device
    queries, scales = quantize(device.upload(q), cache.balances.keys, inverse=True), device.empty((len(q),), "f32")
    return Quantized(cache.attend_rounded(queries.values, queries.scales, scales, 1), scales)


def attend_unrounded(cache, q):
    queries = quantize(cache.k.device.upload(q), cache.balances.keys, inverse=True)
    rotated = attention(queries, *cache.kept(cache.visible(1)), dtype="f16", sums="f16")
    return restore(rotated, cache.balances.values, "f16")


@pytest.mark.parametrize("in_keys", [1, 50, 1 / 50])
def test_attention_over_a_cache_of_bytes(device, limit, in_keys):
    """One channel of the keys is far from the rest, and that of the queries the other way; so is one of the values."""
    limit(device, binding_bytes=1 << 15)
    q, k, v = normal(0, 37, 2, 128), normal(1, 150, 2, 128), normal(2, 150, 2, 128)
    sizes = np.ones((2, 128), np.float32)
    sizes[1, 9] = in_keys
    q, k, v = (x.astype(np.float16) for x in (q / sizes, k * sizes, v * sizes))
    got = attend_unrounded(cache_of(device, k, v, sizes), q).numpy() / sizes
    expected = attended(q, k, v) / sizes
    assert np.linalg.norm(got - expected) / np.linalg.norm(expected) < 0.012


def test_an_offset_that_all_keys_share_costs_no_accuracy(device):
    q, k, v = normal(0, 37, 2, 128), normal(1, 150, 2, 128), normal(2, 150, 2, 128)
    k += (20 * normal(3, 2, 128) * slow_pairs()).astype(np.float16)
    assert error(attend_unrounded(cache_of(device, k, v), q), attended(q, k, v)) < 0.012


@pytest.mark.parametrize("sums", ["f16", "f32"])
def test_sharp_attention_is_exact_for_its_rounded_operands(units, sums):
    """Values so large that their sums would overflow f16, in two splits that end in a partial step."""
    q, k, v = trained_like(37, 203)
    ones = units.upload(np.ones((2, 128), np.float32))
    operands = [quantize(units.upload(x), ones) for x in (q, k - k.mean(axis=0), np.abs(v) * 2000)]
    got = attention(*operands, sums=sums, splits=2)
    assert error(got, attended(*map(values_of, operands))) < 1e-3


@pytest.mark.parametrize("dtype", ["f16", "f32"])
def test_light_keys_behind_a_heavy_one_all_count(device, dtype):
    """Each head has another gap. A step's keys add from a tenth of an f16 sum's last place to several, all alike."""
    gaps = np.arange(11.25, 17, 0.5)
    shape = 2000, len(gaps), 128
    q, k, v = np.zeros((1, *shape[1:])), 0.01 * normal(1, *shape), 1 + 0.1 * normal(2, *shape)
    q[..., 0], k[0, :, 0] = 8, gaps * np.log(2) * 128**0.5 / 8
    ones = device.upload(np.ones(shape[1:], np.float32))
    operands = [quantize(device.upload(x.astype(np.float16)), ones) for x in (q, k, v)]
    got, expected = attention(*operands, sums="f16", dtype=dtype, splits=1).numpy(), attended(*map(values_of, operands))
    assert np.max(np.linalg.norm(got - expected, axis=-1) / np.linalg.norm(expected, axis=-1)) < 0.025


@pytest.mark.parametrize("heads", [1, 3])
def test_attention_that_rounds_its_result_gives_what_quantising_it_would(device, heads):
    q, k, v = (normal(seed, 21, heads, 128) for seed in range(3))
    cache = cache_of(device, k, v)
    apart = quantize(attend_unrounded(cache, q).reshape(21, -1), cache.balances.values.reshape(-1))
    assert_same_but_for_ties(attend(cache, q), apart)


@pytest.mark.parametrize("width", [300, 2560])
def test_a_norm_that_rounds_its_result_gives_what_quantising_it_would(portable_device, width):
    x, scale, shift, balance = (
        portable_device.upload(normal(seed, *shape).astype(np.float32))
        for seed, shape in enumerate([(5, width), (width,), (width,), (width,)])
    )
    apart = quantize(modulated_norm(x, scale, shift, "f32"), balance)
    assert_same_but_for_ties(modulated_norm(x, scale, shift, "f32", balance), apart)


def assert_same_but_for_ties(got, expected):
    steps = np.abs(got.values.numpy().astype(int) - expected.values.numpy())
    assert steps.max() <= 1 and steps.mean() < 0.05
    np.testing.assert_allclose(got.scales.numpy(), expected.scales.numpy(), rtol=1e-3)


def test_operands_are_both_quantised_or_neither(portable_device):
    x = portable_device.upload(normal(0, 4, 128))
    with pytest.raises(ValueError, match="quantised"):
        linear(quantize(x, portable_device.upload(np.ones(128, np.float32))), x)

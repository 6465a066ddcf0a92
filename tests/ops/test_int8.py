import dataclasses

import numpy as np
import pytest
import torch

from port.ops.attention import attention
from port.ops.int8 import balance_of, quantize, restore
from port.ops.linear import linear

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


@pytest.mark.parametrize(("keys", "spans", "growth"), [(1, 1, 0), (45, 1, 0), (150, 2, 0.2)])
def test_attention_is_exact_for_its_rounded_operands(units, keys, spans, growth):
    """Keys that grow make the kernel rescale; a query of zeros has the smallest scale, and must still see no padding."""
    q, k, v = normal(0, 37, 2, 128), normal(1, keys, 2, 128), normal(2, keys, 2, 128)
    q[5], k = 0, k * (1 + growth * np.arange(keys, dtype=np.float16))[:, None, None]
    ones = units.upload(np.ones((2, 128), np.float32))
    operands = [quantize(units.upload(x), ones) for x in (q, k, v)]
    rounded = (torch.from_numpy(values_of(x)).transpose(0, 1) for x in operands)
    expected = torch.nn.functional.scaled_dot_product_attention(*rounded).transpose(0, 1).numpy()
    assert error(attention(*operands, spans=spans), expected) < 1e-3


def test_operands_are_all_quantised_or_none(portable_device):
    x = portable_device.upload(normal(0, 4, 1, 128))
    quantized = quantize(x, portable_device.upload(np.ones(128, np.float32)))
    with pytest.raises(ValueError, match="quantised"):
        attention(x, quantized, quantized)
    with pytest.raises(ValueError, match="quantised"):
        linear(quantized, x.reshape(4, 128))

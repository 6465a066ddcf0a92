import dataclasses

import numpy as np
import pytest

from port.ops.conv2d import Filter, Geometry, choose_strategy, conv2d
from port.reference import library
from tests.ops.helpers import error, exact, normal, submitted

pytestmark = pytest.mark.kernels

STRATEGIES = ["direct", "depthwise", "gemm"]


def check(device, shape, outputs, taps, geometry, strategy):
    x, bias = normal(*shape), normal(outputs, dtype=np.float32)
    weight = normal(outputs, shape[3] // geometry.groups, *taps, seed=1)
    got = conv2d(device.upload(x), Filter.pack(device, weight, bias, geometry, "f16", strategy), "f32")
    assert error(got, library.conv2d(exact(x), exact(weight), exact(bias), **vars(geometry))) < 2e-6


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_random_problems(device, strategy):
    rng = np.random.default_rng(0)
    for _ in range(3 if strategy == "depthwise" else 12):
        taps, stride, padding, dilation = (tuple(rng.integers(low, 5, 2).tolist()) for low in (1, 1, 0, 1))
        groups, inputs, cols = rng.integers(1, [4, 2 if strategy == "depthwise" else 11, 40]).tolist()
        shape = (2, *rng.integers(13, 20, 2).tolist(), groups * inputs)
        check(device, shape, groups * cols, taps, Geometry(stride, padding, dilation, groups), strategy)


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("limits", [{"binding_bytes": 4000}, {"workgroups": 5}, {"work": 2e4}], ids=str)
def test_work_is_split_across_and_within_images(portable_device, limit, strategy, limits):
    limit(portable_device, **limits)
    check(portable_device, (3, 61, 11, 3), 9, (3, 3), Geometry((2, 1), (3, 1), (2, 1), groups=3), strategy)


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_the_tiles_and_compiled_in_sizes_of_a_gpu(portable_device, monkeypatch, strategy):
    monkeypatch.setattr(portable_device, "hardware", dataclasses.replace(portable_device.hardware, kind="discrete"))
    check(portable_device, (2, 9, 13, 4), 8, (3, 2), Geometry((1, 2), (1, 1), groups=4), strategy)


def test_last_tiles_that_move_back_inside_their_group(matrix_device):
    with submitted() as dispatches:
        check(matrix_device, (3, 13, 9, 128), 2 * 136, (3, 3), Geometry(padding=(1, 1), groups=2), "gemm")
    assert dispatches[-1].defines["WHOLE"]


@pytest.mark.parametrize("taps, stride, outputs", [(1, 1, 136), (1, 2, 136), (3, 2, 22)])
def test_a_batch_norm_residual_and_relu_are_fused(matrix_device, taps, stride, outputs):
    device, geometry = matrix_device, Geometry((stride, stride), (taps // 2, taps // 2))
    x, weight = normal(1, 13 * stride, 21 * stride, 64), normal(outputs, 64, taps, taps, seed=1)
    bias, scale, shift = normal(3, outputs, dtype=np.float32)
    residual = normal(1, 13, 21, outputs, seed=2)
    fused = {"scale": device.upload(scale), "shift": device.upload(shift), "residual": device.upload(residual)}
    with submitted() as dispatches:
        layer = Filter.pack(device, weight, bias, geometry, "f16")
        got = conv2d(device.upload(x), layer, "f32", activation="relu", **fused)
    plain = library.conv2d(exact(x), exact(weight), exact(bias), **vars(geometry))
    assert error(got, (plain * exact(scale) + exact(shift) + exact(residual)).relu()) < 2e-6
    assert dispatches[-1].defines["WHOLE"] == (outputs == 136)


def test_the_bias_is_optional(portable_device):
    x, weight = normal(1, 5, 5, 4), normal(4, 4, 3, 3)
    got = conv2d(portable_device.upload(x), Filter.pack(portable_device, weight, None, Geometry(), "f16"), "f32")
    assert error(got, library.conv2d(exact(x), exact(weight), None)) < 2e-6


def test_the_shape_chooses_the_strategy():
    assert choose_strategy((64, 1, 3, 3), groups=64) == "depthwise"
    assert choose_strategy((128, 4, 3, 3), groups=32) == "direct"
    assert choose_strategy((64, 3, 7, 7), groups=1) == "gemm"


def test_what_does_not_fit_is_refused(portable_device):
    weight = normal(4, 2, 3, 3)
    layer = Filter.pack(portable_device, weight, None, Geometry(), "f16")
    with pytest.raises(ValueError, match="height, width, 2"):
        conv2d(portable_device.empty((1, 5, 5, 3), "f16"), layer)
    with pytest.raises(ValueError, match="smaller than the reach"):
        conv2d(portable_device.empty((1, 2, 5, 2), "f16"), layer)
    with pytest.raises(ValueError, match="cannot take groups of 2"):
        Filter.pack(portable_device, weight, None, Geometry(), "f16", "depthwise")
    with pytest.raises(ValueError, match="3 groups"):
        Filter.pack(portable_device, weight, None, Geometry(groups=3), "f16")
    with pytest.raises(ValueError, match="at least 1"):
        Geometry(stride=(0, 1))

"""Lavapipe takes minutes to compile this kernel for many states, so there it gets few; a GPU gets them all."""

import itertools

import numpy as np
import pytest

from port.ops.ssm_matrix import MatrixScanTile
from port.specs.ssm import INDICES
from tests.conftest import device_for
from tests.ssm.test_scan import assert_close, draw, run

pytestmark = pytest.mark.matrix


@pytest.fixture
def device():
    return device_for("matrix")


def test_it_matches_the_float64_recurrence_and_repeats_its_bits(device):
    all_states = [16, 32] if device.hardware.is_cpu else [16, 32, 64, 128]
    for states, pattern, tokens in itertools.product(all_states, ["dyadic", "slow", "fast"], [1, 2, 3, 7, 33, 257]):
        inputs, expected = draw(2, pattern, tokens, states)
        for strided in (False, True):
            first, second = (run(device, inputs, "matrix", strided=strided) for _ in range(2))
            assert_close(first, expected, 0 if pattern == "dyadic" else 2e-5)
            assert all(first[name].tobytes() == second[name].tobytes() for name in first)


@pytest.mark.parametrize("pattern", ["slow", "fast"])
@pytest.mark.parametrize("tokens", [257, 256])
@pytest.mark.slow
def test_wide_heads_in_several_rounds_batches_and_pieces(device, limit, pattern, tokens):
    tile, states, width = (
        (MatrixScanTile(16, 8, 2, 1), 28, 20) if device.hardware.is_cpu else (None, 128, 72 if tokens % 2 else 64)
    )
    inputs, expected = draw(2, pattern, tokens, states, heads=6 if device.hardware.is_cpu else 58, width=width)
    limit(device, binding_bytes=max(inputs["x"].nbytes // 3, inputs["pool"].nbytes))
    picked = inputs | {"pool": inputs["pool"][INDICES]}
    assert_close(run(device, picked, "matrix", indices=None, tile=tile), expected)


@pytest.mark.parametrize("size", [1e-12, 1e12])
def test_values_far_outside_the_range_of_f16(device, size):
    inputs, expected = draw(2, "slow", 100, 16)
    scaled = inputs | {name: inputs[name] * np.float32(size) for name in ("x", "pool")}
    scaled |= {"b": inputs["b"] * 2**20, "x": scaled["x"] / 2**20}
    assert_close({name: values / size for name, values in run(device, scaled, "matrix").items()}, expected)


def test_mamba_1_is_refused(device):
    with pytest.raises(ValueError, match="needs Mamba-2"):
        run(device, draw(1, "slow", 3, 16)[0], "matrix")

import itertools

import numpy as np
import pytest
import torch

from port.ops.ssm_matrix import MatrixScanTile
from port.ops.ssm_tiles import ScanTile
from port.reference import library
from port.reference.scan_baseline import chunked_scan
from port.specs.spec import OpCase
from port.specs.ssm import INDICES, SCAN, scan_inputs
from tests.ops.helpers import exact, running

LOWERINGS = ["recurrent", "chunked"]


def draw(mamba, pattern, tokens, states, **sizes):
    case = OpCase("scan", scan_inputs(mamba, pattern, tokens, states, **sizes))
    inputs = case.draw(np.random.default_rng([tokens, states]))
    expected = library.scan(**{name: exact(array) for name, array in inputs.items()}, indices=INDICES)
    return inputs, {name: tensor.numpy() for name, tensor in expected.items()}


def run(device, inputs, lowering, indices=INDICES, tile=None, **options):
    with running(tile):
        y, last = SCAN.prepare(device, "f32", **inputs, indices=indices, lowering=lowering, tile=tile, **options)()
    return {"y": y.numpy(), "last": last.numpy()}


def assert_close(got, expected, tolerance=2e-5):
    for name, values in expected.items():
        np.testing.assert_allclose(got[name], values, rtol=tolerance, atol=tolerance, equal_nan=False, err_msg=name)


@pytest.mark.kernels
@pytest.mark.parametrize("states", [16, 32, 64, 128])
@pytest.mark.parametrize("mamba", [1, 2])
def test_both_lowerings_match_the_float64_recurrence_and_repeat_their_bits(portable_device, mamba, states):
    for pattern, tokens in itertools.product(["dyadic", "slow", "fast"], [1, 2, 3, 7, 33, 257]):
        inputs, expected = draw(mamba, pattern, tokens, states)
        for lowering, strided in itertools.product(LOWERINGS, [False, True]):
            first = run(portable_device, inputs, lowering, strided=strided)
            assert_close(first, expected, 0 if pattern == "dyadic" else 2e-5)
            if pattern == "slow":  # whose sums are longest, so that a change of order would show
                second = run(portable_device, inputs, lowering, strided=strided)
                assert all(first[name].tobytes() == second[name].tobytes() for name in first)


@pytest.mark.parametrize("lowering", LOWERINGS)
@pytest.mark.parametrize("mamba", [1, 2])
def test_scanning_in_pieces_equals_scanning_at_once(device, mamba, lowering):
    inputs, _ = draw(mamba, "slow", 257, 16)
    pool, indices, outputs = inputs["pool"], INDICES, []
    for start, stop in itertools.pairwise([0, 1, 8, 141, 257]):
        piece = {name: inputs[name][:, start:stop] for name in ("x", "dt", "b", "c")}
        out = run(device, {**inputs, **piece, "pool": pool}, lowering, indices)
        pool, indices = out["last"], [0, 1]
        outputs.append(out["y"])
    assert_close({"y": np.concatenate(outputs, axis=1), "last": pool}, run(device, inputs, lowering))


@pytest.mark.parametrize("limits", [{"binding_bytes": 4096}, {"work": 5e4}, {"workgroup_bytes": 512}])
def test_a_small_device_gives_the_same_result(portable_device, limit, limits):
    inputs, expected = draw(2, "slow", 257, 16)
    limit(portable_device, **limits)
    assert_close(run(portable_device, inputs, "chunked", strided=True), expected)


@pytest.mark.parametrize(("mamba", "states", "width"), [(2, 128, 64), (2, 10, 37), (1, 10, 1)])
def test_the_tile_of_a_gpu_handles_whole_and_ragged_sizes(portable_device, mamba, states, width):
    inputs, expected = draw(mamba, "fast", 45, states, heads=74 if mamba == 1 else 4, width=width)
    assert_close(run(portable_device, inputs, "recurrent", tile=ScanTile()), expected)


@pytest.mark.parametrize(("lowering", "tile"), [("recurrent", MatrixScanTile()), ("matrix", ScanTile())])
def test_a_tile_of_another_lowering_is_refused(portable_device, lowering, tile):
    with pytest.raises(ValueError, match="is no tile of"):
        run(portable_device, draw(2, "slow", 3, 16)[0], lowering, tile=tile)


@pytest.mark.kernels
def test_a_scan_longer_than_a_drivers_loop_limit(portable_device):
    inputs, _ = draw(2, "slow", 1, 16)
    long = {name: np.repeat(inputs[name], 70_000, axis=1) for name in ("x", "dt", "b", "c")}
    delta = np.logaddexp(0, inputs["dt"][:, 0].astype(np.float64))[..., None, None]
    added = inputs["x"][:, 0, ..., None] * np.repeat(inputs["b"][:, 0], 2, axis=1)[:, :, None] * delta
    steady = added / -np.expm1(-20 * delta)
    out = run(portable_device, {**inputs, **long, "a": np.full((4, 1), -20, np.float32)}, "recurrent")
    assert_close(out, {"last": steady})
    assert_close({"y": out["y"][:, 1000:].min(axis=1)}, {"y": out["y"][:, 1000:].max(axis=1)})


@pytest.mark.parametrize("indices", [[3, 0], [-1, 0], [0]])
def test_indices_must_pick_a_state_for_each_sequence(portable_device, indices):
    with pytest.raises(ValueError, match="needs one of the 3 states"):
        run(portable_device, draw(2, "slow", 3, 16)[0], "recurrent", indices)


@pytest.mark.parametrize("chunk", [1, 16, 64])
@pytest.mark.parametrize("pattern", ["slow", "fast"])
def test_the_pytorch_baseline_matches_the_recurrence(pattern, chunk):
    inputs, expected = draw(2, pattern, 48, 16)
    x, dt, a, b, c, pool = (exact(inputs[name]) for name in ("x", "dt", "a", "b", "c", "pool"))
    y, last = chunked_scan(x, dt, a, b, c, pool[torch.tensor(INDICES)], chunk)
    assert_close({"y": y.numpy(), "last": last.numpy()}, expected, 1e-9)


@pytest.mark.parametrize("seed", range(3))
def test_random_shapes(device, seed):
    tokens, states, heads, width = np.random.default_rng(seed).integers(1, [80, 40, 5, 20]).tolist()
    inputs, expected = draw(2, "fast", tokens, states, heads=2 * heads, width=width)
    assert_close(run(device, inputs, LOWERINGS[seed % 2]), expected)

import numpy as np
import pytest

from port.ops.backward import linear_backward, relu_backward
from port.reference import library
from tests.ops.helpers import error, exact, normal, upload

pytestmark = pytest.mark.kernels


@pytest.mark.parametrize("limits", [{}, {"binding_bytes": 40_000, "loop_iterations": 400}], ids=["whole", "split"])
def test_linear_gradients(device, limit, limits):
    limit(device, **limits)
    operands = normal(2, 152, 136), normal(2, 152, 160), normal(136, 160)
    got = linear_backward(*upload(device, *operands))
    expected = library.linear_backward(*map(exact, operands))
    assert error(got.dx, expected["dx"]) < 6e-4  # it is rounded to f16
    assert error(got.dweight, expected["dweight"]) < 2e-6
    assert error(got.dbias, expected["dbias"]) < 2e-6


@pytest.mark.parametrize("limits", [{}, {"binding_bytes": 1024}, {"workgroups": 2}], ids=str)
@pytest.mark.parametrize(
    "shapes", [((3, 700), (3, 700)), ((5, 1, 9, 32), (4, 9, 32)), ((2, 1, 3, 1, 7, 1), (1, 3, 3, 2, 7, 9)), ((), (99,))]
)
def test_relu_broadcasts_either_operand(portable_device, limit, shapes, limits):
    limit(portable_device, **limits)
    dy, x = (np.asarray(normal(*shape, seed=seed, dtype=np.float32)) for seed, shape in enumerate(shapes))
    got = relu_backward(*upload(portable_device, dy, x)).numpy()
    assert np.array_equal(got, library.relu_backward(exact(dy), exact(x)))


@pytest.mark.parametrize("seed", range(3))
def test_random_shapes(device, seed):
    rng = np.random.default_rng(seed)
    rows, cols, depth = rng.integers(1, 100, 3).tolist()
    operands = normal(rows, cols), normal(rows, depth, seed=1), normal(cols, depth, seed=2)
    got, expected = linear_backward(*upload(device, *operands)), library.linear_backward(*map(exact, operands))
    assert error(got.dx, expected["dx"]) < 6e-4
    assert max(error(got.dweight, expected["dweight"]), error(got.dbias, expected["dbias"])) < 2e-6
    shape = rng.integers(2, 7, 4)
    dy, x = (normal(*np.where(rng.random(4) < 0.3, 1, shape), seed=n, dtype=np.float32) for n in range(2))
    assert np.array_equal(relu_backward(*upload(device, dy, x)).numpy(), library.relu_backward(exact(dy), exact(x)))


def test_relu_blocks_an_infinite_gradient_and_one_at_zero(portable_device):
    dy, x = np.array([np.inf, 1, 2, 3], np.float32), np.array([-1, 0, -0.0, 1], np.float32)
    assert relu_backward(*upload(portable_device, dy, x)).numpy().tolist() == [0, 0, 0, 3]


def test_shapes_that_do_not_match_are_refused(portable_device):
    def empty(*shape):
        return portable_device.empty(shape, "f32")

    with pytest.raises(ValueError, match="not the gradient"):
        linear_backward(empty(4, 8), empty(5, 3), empty(8, 3))
    with pytest.raises(ValueError, match="broadcast"):
        relu_backward(empty(4), empty(3))

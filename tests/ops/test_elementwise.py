import ml_dtypes
import numpy as np
import pytest
import torch.nn.functional as F

from port.ops import elementwise
from tests.ops.helpers import error, exact, normal, upload

pytestmark = pytest.mark.kernels

ACTIVATIONS = {"gelu": lambda x: F.gelu(x, approximate="tanh"), "gelu_erf": F.gelu, "silu": F.silu, "relu": F.relu}


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activations_at_the_extremes(device, name):
    x = np.float32([10.03, -10.03, 11, -11, -13.24, 100, -100, 1e30, -1e30, *np.linspace(-6, 6, 50)])
    got = elementwise.activate(device.upload(x), name).numpy()
    np.testing.assert_allclose(got, ACTIVATIONS[name](exact(x)), rtol=2e-6, atol=1e-6)


@pytest.mark.parametrize("workgroups", [65535, 1000])
def test_more_values_than_one_grid_axis_covers(device, limit, workgroups):
    limit(device, workgroups=workgroups)
    a = (np.arange(4_194_241) % 1021).astype(np.float32)
    A, B = upload(device, a, a[::-1])
    assert (elementwise.add(A, B).numpy() == a + a[::-1]).all()


BROADCASTS = [
    ((4, 4), (4, 1)),
    ((4, 1), (1, 4)),
    ((900, 12), (12,)),
    ((900, 7), (7,)),
    ((2, 3, 8), (2, 1, 8)),
    ((5, 1, 9, 32), (4, 9, 32)),
    ((2, 1, 3, 1, 7, 1, 2, 1), (3, 3, 2, 7, 9, 1, 4)),
    ((), (99,)),
    ((), ()),
    ((0, 3), (3,)),
]


@pytest.mark.parametrize("limits", [{}, {"binding_bytes": 1024}, {"workgroups": 2}], ids=str)
@pytest.mark.parametrize("shapes", BROADCASTS, ids=str)
def test_either_operand_broadcasts_as_in_numpy(portable_device, limit, shapes, limits):
    limit(portable_device, **limits)
    a, b = (np.asarray(normal(*shape, seed=seed, dtype=np.float32)) for seed, shape in enumerate(shapes))
    A, B = upload(portable_device, a, b)
    np.testing.assert_array_equal(elementwise.add(A, B).numpy(), a + b, strict=True)
    np.testing.assert_array_equal(elementwise.multiply(B, A).numpy(), b * a, strict=True)


def test_more_alternating_axes_than_a_dispatch_describes(portable_device):
    a, b = normal(*(2, 1) * 9, dtype=np.float32), normal(*(1, 2) * 9, dtype=np.float32)
    np.testing.assert_array_equal(elementwise.add(*upload(portable_device, a, b)).numpy(), a + b, strict=True)


@pytest.mark.parametrize("types", [(np.float16, np.float32), (np.float32, np.float16), (ml_dtypes.bfloat16,) * 2])
def test_only_two_f16_operands_give_f16(device, types):
    a, b = normal(5, 1, dtype=types[0]), normal(5, 7, dtype=types[1])
    expected = a.astype(np.float32) + b.astype(np.float32)
    np.testing.assert_array_equal(elementwise.add(*upload(device, a, b)).numpy(), expected, strict=True)
    assert elementwise.add(*upload(device, normal(4), normal(4))).dtype == "f16"
    assert elementwise.add(*upload(device, a, b), dtype="f16").dtype == "f16"


def test_what_cannot_be_combined_is_refused_by_name(portable_device):
    a, turned, whole = (portable_device.empty(*each) for each in [((2, 6), "f32"), ((6, 2), "f32"), ((6,), "i32")])
    with pytest.raises(ValueError, match=r"add: `a`, .*\[2, 6\].* and `b`, .*\[6, 2\].* do not broadcast"):
        elementwise.add(a, turned)
    with pytest.raises(ValueError, match=r"multiply: `b` is Tensor\(i32"):
        elementwise.multiply(a, whole)
    with pytest.raises(TypeError, match="`b` is a float"):
        elementwise.multiply(a, 2.0)
    with pytest.raises(ValueError, match="`dtype` is 'bf16'"):
        elementwise.add(a, a, dtype="bf16")


def test_permute_keeps_integers_that_f32_cannot_hold(portable_device):
    x = np.arange(2**30, 2**30 + 6, dtype=np.int32).reshape(2, 3)
    np.testing.assert_array_equal(elementwise.permute(portable_device.upload(x), (1, 0)).numpy(), x.T, strict=True)


@pytest.mark.parametrize(("source", "target"), [(np.float32, "f16"), (ml_dtypes.bfloat16, "f16"), (np.float16, "f32")])
def test_casts_round_to_nearest(device, source, target):
    x = normal(1001, dtype=source)
    got = elementwise.cast(device.upload(x), target).numpy()
    assert (got == x.astype(np.float32).astype(got.dtype)).all()


@pytest.mark.parametrize("seed", range(4))
def test_permute(device, limit, seed):
    limit(device, workgroups=2)
    rng = np.random.default_rng(seed)
    x = normal(*rng.integers(2, 6, 3 + seed), dtype=np.float32)
    axes = rng.permutation(x.ndim).tolist()
    assert error(elementwise.permute(device.upload(x), axes), x.transpose(axes)) == 0


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("size", [4096, 4099])
def test_non_finite_values_are_found_by_their_bits(device, dtype, size):
    def mark(index, value):
        x, first = np.full(size, 60000, dtype), device.upload(np.uint32([99]))
        x[index] = value
        elementwise.mark_non_finite(device.upload(x), first, 7)
        return first.numpy()[0]

    assert [mark(0, -60000), mark(0, np.nan), mark(2001, np.inf), mark(-1, -np.inf)] == [99, 7, 7, 7]

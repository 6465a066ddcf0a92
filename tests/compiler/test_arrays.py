"""The public array functions, and the layouts under them, against NumPy."""

import numpy as np
import pytest

import port
from port.ops.layout import Layout

RNG = np.random.default_rng(0)
X, Y = RNG.standard_normal((3, 5, 8), np.float32), RNG.standard_normal((8, 6), np.float32)
PLACES = np.array([[4, 0], [9, 2]], np.int32)


def test_they_match_numpy(portable_device):
    x, y, places = map(portable_device.upload, (X, Y, PLACES))
    pairs = [
        (port.matmul(x, y), X @ Y),
        (port.where(port.apply("gt", x, 0), x, -1.5), np.where(X > 0, X, -1.5)),
        (port.concatenate([x, port.narrow(x, 1, 1, 2, 2)], -2), np.concatenate([X, X[:, 1::2]], 1)),
        (port.take(x, places, 1), X.take(PLACES, 1, mode="clip")),
        (port.reduce("mean", x, 1, keepdims=True), X.mean(1, keepdims=True)),
        (port.cumsum(x, 0), X.cumsum(0)),
        (port.argsort(x, 1, descending=True), (-X).argsort(1)),
        (port.softmax(x, 0), np.exp(X) / np.exp(X).sum(0)),
        (port.broadcast_to(port.cast(y, "i32"), (2, 8, 6)), np.broadcast_to(Y.astype(int), (2, 8, 6))),
    ]
    for got, expected in pairs:
        assert got.shape == expected.shape
        np.testing.assert_allclose(got.numpy(), expected, atol=1e-5)


def test_a_number_may_stand_for_a_tensor(portable_device):
    x = portable_device.upload(X)
    pairs = [
        (port.multiply(x, 2.0), X * 2),
        (port.add(3, x), X + 3),
        (port.add(x, x), X + X),
        (port.multiply(np.float32(0.5), portable_device.upload(X.astype(np.float16))), X.astype(np.float16) / 2),
        (port.apply("mul", x, 2**40), X * 2**40),
        (port.where(np.False_, x, np.int64(1)), np.ones_like(X)),
    ]
    for got, expected in pairs:
        np.testing.assert_array_equal(got.numpy(), expected, strict=True)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x, y: port.matmul(y, x), "`a` is"),
        (lambda x, y: port.where(x, y, 0), r"`condition`, \[3, 5, 8\], and `a`"),
        (lambda x, y: port.apply("sub", x, Y), r"`operands\[1\]` is a ndarray"),
        (lambda x, y: port.apply("minus", x, x), "`function`"),
        (lambda x, y: port.concatenate([x, y]), r"`tensors\[1\]`"),
        (lambda x, y: port.add(1, 2.0), "at least one operand"),
        (lambda x, y: port.multiply(x, Y), "`b` is a ndarray"),
        (lambda x, y: port.take(x, y), "`indices`"),
        (lambda x, y: port.softmax(y, 2), "`axis`"),
        (lambda x, y: port.narrow(y, 0, 7, 2), "`start`"),
    ],
)
def test_an_error_names_the_argument(portable_device, call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(portable_device.upload(X), portable_device.upload(Y))


def addresses(layout):
    result = np.array([layout.offset])
    for size, stride in layout.axes:
        result = (result[:, None] + stride * np.arange(size)).ravel()
    return result


def test_layouts_compose_invert_and_span_as_their_addresses_do():
    rng, composed = np.random.default_rng(0), 0
    for _ in range(4000):
        sizes, strides = (
            rng.choice([2, 3, 4, 6], (2, 3)).tolist(),
            rng.choice([0, 1, 2, 3, 4, 6, 12, 24], (2, 3)).tolist(),
        )
        base, view = (
            Layout.strided(sizes[0], strides[0]),
            Layout.strided(sizes[1][:2], strides[1][:2], int(rng.integers(4))),
        )
        own = addresses(base)
        if view.fits(base.size) and (through := base.through(view)):
            composed += 1
            np.testing.assert_array_equal(addresses(through), own[addresses(view)])
        if back := base.inverse():
            np.testing.assert_array_equal(own[addresses(back)], np.arange(base.size))
        first, last = sorted(rng.integers(base.size, size=2).tolist())
        span = base.span(slice(first, last + 1))
        assert span.start <= own[first : last + 1].min() <= own[first : last + 1].max() < span.stop
    assert composed > 500

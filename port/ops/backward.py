"""Gradients of the linear layer and of ReLU."""

from typing import NamedTuple

import numpy as np

from port.gpu import Dispatch, Tensor
from port.gpu.tensor import NUMPY
from port.ops.elementwise import combine
from port.ops.gemm import longest_sum
from port.ops.linear import linear
from port.ops.split import bindable_rows, ceil_div, pieces


class LinearGradients(NamedTuple):
    dx: Tensor
    dweight: Tensor
    dbias: Tensor


def linear_backward(dy: Tensor, x: Tensor, weight: Tensor) -> LinearGradients:
    """For y = x·weightᵀ + bias: dx = dy·weight in dy's type; dweight = dyᵀ·x and dbias = Σ dy in f32.

    dy: [..., N]; x: [..., K]; weight: [N, K]. The operands are transposed first, so that all three are linear layers.
    """
    device, (n, k) = dy.device, weight.shape
    if dy.shape != (*x.shape[:-1], n) or x.shape[-1] != k:
        raise ValueError(f"linear_backward: {dy} is not the gradient of {x} times the weight {weight}.")
    dx = linear(dy, _transposed(weight))
    dy, x = dy.reshape(-1, n), x.reshape(-1, k)
    dweight = dbias = None
    for rows in pieces(len(x), longest_sum(device), 128):
        turned, ones = _transposed(dy[rows]), device.upload(np.ones(rows.stop - rows.start, NUMPY[dy.dtype]))
        dweight = linear(turned, _transposed(x[rows]), residual=dweight, dtype="f32")
        dbias = linear(ones, turned, residual=dbias, dtype="f32")
    assert dweight is not None and dbias is not None
    return LinearGradients(dx, dweight, dbias)


def _transposed(x: Tensor) -> Tensor:
    device, (height, width) = x.device, x.shape
    y, most = device.empty((width, height), x.dtype), 32 * device.limits.workgroups
    for rows in pieces(height, min(bindable_rows(x), most), 128):
        for cols in pieces(width, min(bindable_rows(y), most), 128):
            source, target = x[rows], y[cols]
            dispatch = Dispatch(
                "backward/transpose",
                (ceil_div(len(target), 32), ceil_div(len(source), 64)),
                {"x": source, "y": target},
                {"rows": len(source), "cols": len(target), "first_row": rows.start, "first_col": cols.start}
                | {"x_stride": width, "y_stride": height},
                {"WIDE": all(n % 4 == 0 for n in (rows.start, rows.stop, cols.start, cols.stop, height, width))},
            )
            device.submit(dispatch)
    return y


def relu_backward(dy: Tensor, x: Tensor) -> Tensor:
    """dy where the layer's input x is positive, and 0 elsewhere, in dy's type. The two broadcast as in NumPy."""
    return combine("relu_backward", "select(A, vec4f(), B <= vec4f())", {"dy": dy, "x": x}, dy.dtype)

"""Gradients of the linear layer and of ReLU."""

import math

import numpy as np

from port.gpu import Array
from port.ops.backward import linear_backward, relu_backward
from port.specs.samples import Pick, Sample, f64, pick_rows
from port.specs.spec import EXACT, PORTABLE, Benchmark, Input, OpCase, OpSpec, Shape, directly


def _linear(pick: Pick, dy: Array, x: Array, weight: Array) -> list[Sample]:
    rows, columns = pick_rows(pick, x.shape), pick(len(weight), 12)
    some = f64(dy[..., columns]).reshape(-1, len(columns))
    dweight = some.T @ f64(x).reshape(len(some), -1)
    return [(rows, f64(dy[rows]) @ f64(weight)), (columns, dweight), (columns, some.sum(0))]


def _linear_case(name: str, *sizes: int) -> OpCase:
    *m, k, n = sizes
    return OpCase(name, {"dy": Input((*m, n)), "x": Input((*m, k)), "weight": Input.weight(n, k)})


LINEAR_BACKWARD = OpSpec(
    directly(linear_backward),
    _linear,
    pytorch="linear_backward",
    flops=lambda dy, x, weight: 4.0 * x.size * weight.shape[0],
    checks=[
        _linear_case("linear-backward/whole-tiles", 256, 128, 192),
        _linear_case("linear-backward/batched", 4, 272, 72, 64),
        _linear_case("linear-backward/ragged", 131, 77, 67),
    ],
    benchmarks=[Benchmark.of(_linear_case, "linear-backward/ffn-up", (6032, 1536, 8960), (96, 64, 128))],
)


def _relu(pick: Pick, dy: Array, x: Array) -> list[Sample]:
    dy, x = np.broadcast_arrays(dy, x)
    rows = pick_rows(pick, x.shape)
    return [(rows, f64(dy[rows]) * (x[rows] > 0))]


def _relu_check(name: str, dy: Shape, x: Shape) -> OpCase:
    """Its values are eighths, which f16 holds, so the result must be exact. Some of x is exactly 0, and none of dy."""
    gradient = Input(dy, values=lambda rng, shape: rng.integers(1, 1000, shape) * rng.choice([-1, 1], shape) / 8)
    before = Input(x, values=lambda rng, shape: rng.integers(-4, 5, shape) / 8)
    return OpCase(name, {"dy": gradient, "x": before}, tolerance=EXACT)


def _relu_case(name: str, rows: int, width: int, gradient_rows: int) -> OpCase:
    return OpCase(name, {"dy": Input((gradient_rows, width)), "x": Input((rows, width))})


RELU_BACKWARD = OpSpec(
    directly(relu_backward),
    _relu,
    pytorch="relu_backward",
    flops=lambda dy, x: math.prod(np.broadcast_shapes(dy.shape, x.shape)),
    checks=[
        _relu_check("relu-backward/batched", (3, 50, 64), (3, 50, 64)),
        _relu_check("relu-backward/ragged", (7, 143), (7, 143)),
        _relu_check("relu-backward/broadcast-gradient", (1, 64), (3, 50, 64)),
        _relu_check("relu-backward/broadcast-input", (3, 50, 7), (3, 50, 1)),
        _relu_check("relu-backward/rank-6", (2, 1, 4, 1, 3, 5), (1, 3, 4, 2, 1, 5)),
        _relu_check("relu-backward/many-workgroups", (2049, 1), (1, 2049)),  # 65601 workgroups of 64
    ],
    benchmarks=[
        Benchmark.of(_relu_case, "relu-backward/dense", (6032, 8960, 6032), (100, 384, 100)),
        Benchmark.of(_relu_case, "relu-backward/broadcast", (6032, 8960, 1), (100, 384, 1)),
    ],
    variants=PORTABLE,
)

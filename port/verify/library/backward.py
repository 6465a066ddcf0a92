"""Gradients, against autograd."""

from functools import partial

import numpy as np

from port.gpu import Tensor
from port.ops.backward import LinearGradients, linear_backward, relu_backward
from port.verify.library.draws import layer, normal
from port.verify.stage import Case, Stage, Target
from port.verify.tolerances import EXACT

Shape = tuple[int, ...]


def _linear_inputs(x: Shape, outputs: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
    return {"dy": normal(rng, *x[:-1], outputs), "x": normal(rng, *x), "weight": layer(rng, outputs, x[-1])["weight"]}


def _linear(target: Target, dy: np.ndarray, x: np.ndarray, weight: np.ndarray) -> LinearGradients:
    return linear_backward(*map(target.operand, (dy, x, weight)))


LINEAR_BACKWARD = Stage(
    "linear-backward",
    "port.reference.library:linear_backward",
    _linear,
    [
        Case("whole-tiles", partial(_linear_inputs, (256, 128), 192)),
        Case("batched", partial(_linear_inputs, (4, 272, 72), 64)),
        Case("ragged", partial(_linear_inputs, (131, 77), 67)),
    ],
)


def _relu_case(name: str, dy: Shape, x: Shape) -> Case:
    """Its values are eighths, which f16 holds, so the result must be exact. Some of x is exactly 0."""

    def draw(rng: np.random.Generator) -> dict[str, np.ndarray]:
        gradient, before = rng.integers(1, 1000, dy) * rng.choice([-1, 1], dy), rng.integers(-4, 5, x)
        return {"dy": gradient.astype(np.float32) / 8, "x": before.astype(np.float32) / 8}

    return Case(name, draw, limit=EXACT)


def _relu(target: Target, dy: np.ndarray, x: np.ndarray) -> Tensor:
    return relu_backward(target.operand(dy), target.operand(x))


RELU_BACKWARD = Stage(
    "relu-backward",
    "port.reference.library:relu_backward",
    _relu,
    [
        _relu_case("batched", (3, 50, 64), (3, 50, 64)),
        _relu_case("ragged", (7, 143), (7, 143)),
        _relu_case("broadcast-gradient", (1, 64), (3, 50, 64)),
        _relu_case("broadcast-input", (3, 50, 7), (3, 50, 1)),
        _relu_case("rank-6", (2, 1, 4, 1, 3, 5), (1, 3, 4, 2, 1, 5)),
        _relu_case("many-workgroups", (2049, 1), (1, 2049)),  # 65601 workgroups of 64
    ],
)

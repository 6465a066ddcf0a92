"""Matrix units have no f32 mode, so their kernels are also given operands that f16 holds exactly.

Only the order of the sums then differs from PyTorch, and the result, kept in f32, must meet f32's limit.
"""

from collections.abc import Callable

import numpy as np

from port.gpu import Tensor
from port.ops.conv3d import conv3d, pack_weight
from port.ops.linear import linear
from port.verify.stage import Case, Stage, Target
from port.verify.tolerances import nominal


def _case(name: str, x: tuple[int, ...], weight: tuple[int, ...], **params: int) -> Case:
    def draw(rng: np.random.Generator) -> dict[str, np.ndarray]:
        scales = {"x": (x, 1), "weight": (weight, np.prod(weight[1:]) ** -0.5), "bias": (weight[:1], 1)}
        drawn = {key: scale * rng.standard_normal(shape) for key, (shape, scale) in scales.items()}
        return {key: array.astype(np.float16).astype(np.float32) for key, array in drawn.items()}

    return Case(name, draw, params, limit=nominal("f32"))


def _in_f16(target: Target) -> Callable[[np.ndarray], Tensor]:
    return Target(target.device, "f16" if target.device.f16 else "f32").operand


def _linear(target: Target, x: np.ndarray, weight: np.ndarray, bias: np.ndarray) -> Tensor:
    operand = _in_f16(target)
    return linear(operand(x), operand(weight), target.f32(bias), dtype="f32")


def _conv(target: Target, x: np.ndarray, weight: np.ndarray, bias: np.ndarray, stride: int) -> Tensor:
    operand = _in_f16(target)
    return conv3d(list(map(operand, x)), operand(pack_weight(weight)), target.f32(bias), stride=stride, dtype="f32")


EXACT_LINEAR = Stage(
    "exact-linear",
    "port.reference.products:linear",
    _linear,
    [
        _case("ragged", (131, 77), (67, 77)),
        _case("projection", (260, 1536), (264, 1536)),
        _case("deep", (130, 8960), (136, 8960)),
    ],
)
EXACT_CONV = Stage(
    "exact-conv",
    "port.reference.products:conv",
    _conv,
    [
        _case("ragged", (3, 7, 11, 24), (40, 24, 3, 3, 3), stride=1),
        _case("finest", (3, 18, 35, 96), (96, 96, 3, 3, 3), stride=1),
        _case("deep", (3, 6, 18, 384), (96, 384, 3, 3, 3), stride=1),
        _case("down", (1, 18, 36, 96), (96, 96, 1, 3, 3), stride=2),
    ],
)

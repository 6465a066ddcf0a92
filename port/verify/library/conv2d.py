"""The 2D convolution in each of its strategies, and a camera embedding built on it."""

from typing import Any, NamedTuple

import numpy as np

from port.gpu import Tensor
from port.ops.conv2d import Filter, Geometry, Strategy, conv2d
from port.ops.elementwise import permute
from port.verify.library.draws import layer, normal
from port.verify.stage import Case, Stage, Target
from port.verify.tolerances import Limit


class Problem(NamedTuple):
    x: tuple[int, int, int, int]  # images, height, width, channels
    outputs: int
    taps: tuple[int, int]
    geometry: Geometry

    @property
    def strategies(self) -> list[Strategy]:
        return ["direct", "gemm", "depthwise"] if self.geometry.groups == self.x[3] else ["direct", "gemm"]

    def draw(self, rng: np.random.Generator) -> dict[str, np.ndarray]:
        return {"x": normal(rng, *self.x), **layer(rng, self.outputs, self.x[3] // self.geometry.groups, *self.taps)}


PROBLEMS = {
    "3x3": Problem((2, 14, 13, 24), 40, (3, 3), Geometry(padding=(1, 1))),
    "1x1": Problem((1, 9, 11, 40), 72, (1, 1), Geometry()),
    "stem": Problem((1, 31, 29, 3), 32, (7, 7), Geometry(stride=(2, 2), padding=(3, 3))),
    "patches": Problem((2, 32, 48, 3), 48, (16, 16), Geometry(stride=(16, 16))),
    "dilated": Problem((1, 17, 15, 8), 32, (3, 3), Geometry(padding=(4, 2), dilation=(4, 2))),
    "grouped": Problem((2, 10, 9, 32), 16, (3, 3), Geometry(padding=(1, 1), groups=4)),
    "uneven": Problem((3, 13, 17, 15), 21, (2, 5), Geometry((3, 2), (4, 1), (2, 1), groups=3)),
    "depthwise": Problem((2, 14, 13, 12), 12, (3, 3), Geometry(padding=(1, 1), groups=12)),
    "multiplier": Problem((1, 15, 16, 5), 15, (5, 4), Geometry((1, 2), (2, 3), (1, 2), groups=5)),
}


def _conv2d(
    target: Target, x: np.ndarray, weight: np.ndarray, bias: np.ndarray, strategy: Strategy, **geometry: Any
) -> Tensor:
    packed = Filter.pack(target.device, weight, bias, Geometry(**geometry), target.precision, strategy)
    return conv2d(target.operand(x), packed)


CONV2D = Stage(
    "conv2d",
    "port.reference.library:conv2d",
    _conv2d,
    [
        Case(f"{name}-{strategy}", problem.draw, {"strategy": strategy, **vars(problem.geometry)})
        for name, problem in PROBLEMS.items()
        for strategy in problem.strategies
    ],
)

_GRID, _TOKEN_WIDTH = (60, 104), 1536
_ONE_F16_STEP = Limit(l2=6e-4, worst=1e-3)  # only the result is rounded, and a driver may round it towards zero


def _camera_inputs(rng: np.random.Generator) -> dict[str, np.ndarray]:
    rays = normal(rng, 6, *_GRID)
    rays[3:] /= np.linalg.norm(rays[3:], axis=0)
    weight = (17 * np.arange(_TOKEN_WIDTH * 6 * 2 * 2) % 97 - 48) / 41
    bias = (7 * np.arange(_TOKEN_WIDTH) % 11 - 5) / 100
    return {"rays": rays, "weight": weight.reshape(-1, 6, 2, 2).astype(np.float32), "bias": bias.astype(np.float32)}


def _camera_patch(target: Target, rays: np.ndarray, weight: np.ndarray, bias: np.ndarray) -> Tensor:
    """f32 in and f16 out, at either precision."""
    packed = Filter.pack(target.device, weight, bias, Geometry(stride=(2, 2)), "f32")
    pixels = permute(target.f32(rays[None]), (0, 2, 3, 1))
    return conv2d(pixels, packed, "f16" if target.device.f16 else "f32").reshape(-1, len(weight))


CAMERA_PATCH = Stage(
    "camera-patch",
    "port.reference.library:camera_patch",
    _camera_patch,
    [Case("conv-2x2", _camera_inputs, limit=_ONE_F16_STEP)],
)

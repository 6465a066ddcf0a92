"""The 2D convolution in each of its strategies, and a camera embedding built on it."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from port.gpu import Array, Device
from port.numerics import Float
from port.ops.conv2d import Filter, Geometry, Strategy, conv2d
from port.ops.elementwise import permute
from port.specs.samples import Pick, Sample, f64, pick_rows
from port.specs.spec import Benchmark, Input, OpCase, OpSpec, Run, Shape, Variant, upload


def _prepare(
    device: Device,
    operands: Float,
    /,
    x: Array,
    weight: Array,
    strategy: Strategy,
    bias: Array | None = None,
    **geometry: Any,
) -> Run:
    return partial(
        conv2d, upload(device, x), Filter.pack(device, weight, bias, Geometry(**geometry), operands, strategy)
    )


def convolve(x: Array, weight: Array, geometry: Geometry, pixels: Sequence[Array]) -> Array:
    """The output at these (images, rows, columns), without a bias."""
    images, rows, columns = (index[:, None, None] for index in pixels)
    taps_down, taps_across = (np.arange(weight.shape[2 + axis]) * geometry.dilation[axis] for axis in (0, 1))
    down = rows * geometry.stride[0] - geometry.padding[0] + taps_down[:, None]
    across = columns * geometry.stride[1] - geometry.padding[1] + taps_across
    inside = (down >= 0) & (down < x.shape[1]) & (across >= 0) & (across < x.shape[2])
    patches = f64(x[images, down % x.shape[1], across % x.shape[2]]) * inside[..., None]
    grouped = f64(weight).reshape(geometry.groups, -1, *weight.shape[1:])
    sums: Array = np.einsum(
        "pijgk,gokij->pgo", patches.reshape(*inside.shape, len(grouped), -1), grouped, optimize=True
    )
    return sums.reshape(len(sums), -1)


def _output_shape(x: Shape, weight: Shape, strategy: Strategy | None = None, **geometry: Any) -> Shape:
    size = (Geometry(**geometry).output_size(axis, x[1 + axis], weight[2 + axis]) for axis in (0, 1))
    return (x[0], *size, weight[0])


def _reference(
    pick: Pick, x: Array, weight: Array, bias: Array | float = 0.0, strategy: Strategy | None = None, **geometry: Any
) -> list[Sample]:
    pixels = pick_rows(pick, _output_shape(x.shape, weight.shape, **geometry), 24)
    return [(pixels, convolve(x, weight, Geometry(**geometry), pixels) + bias)]


def _flops(x: Input, weight: Input, bias: Input | None = None, **params: Any) -> float:
    return 2.0 * math.prod(_output_shape(x.shape, weight.shape, **params)[:3]) * weight.size


def _checks(name: str, x: Shape, outputs: int, taps: tuple[int, int], geometry: Geometry) -> list[OpCase]:
    """One for each strategy that can take the problem."""
    inputs = {
        "x": Input(x),
        "weight": Input.weight(outputs, x[3] // geometry.groups, *taps),
        "bias": Input.bias(outputs),
    }
    strategies = ["direct", "gemm", "depthwise"] if geometry.groups == x[3] else ["direct", "gemm"]
    return [OpCase(f"conv2d/{name}-{each}", inputs, {"strategy": each, **vars(geometry)}) for each in strategies]


def _square(
    name: str, images: int, side: int, inputs: int, outputs: int, taps: int, stride: int, groups: int
) -> OpCase:
    """Padded to keep its size at stride 1. With no bias, PyTorch's time is cuDNN's alone."""
    tensors = {"x": Input((images, side, side, inputs)), "weight": Input.weight(outputs, inputs // groups, taps, taps)}
    return OpCase(name, tensors, {"stride": (stride, stride), "padding": (taps // 2, taps // 2), "groups": groups})


def _is_depthwise(_: Device, case: OpCase) -> bool:
    return case.inputs["weight"].shape[1] == 1


def _is_product(device: Device, case: OpCase) -> bool:
    return not _is_depthwise(device, case)


CONV2D = OpSpec(
    _prepare,
    _reference,
    pytorch="conv2d",
    flops=_flops,
    checks=[
        *_checks("3x3", (2, 14, 13, 24), 40, (3, 3), Geometry(padding=(1, 1))),
        *_checks("1x1", (1, 9, 11, 40), 72, (1, 1), Geometry()),
        *_checks("stem", (1, 31, 29, 3), 32, (7, 7), Geometry(stride=(2, 2), padding=(3, 3))),
        *_checks("patches", (2, 32, 48, 3), 48, (16, 16), Geometry(stride=(16, 16))),
        *_checks("dilated", (1, 17, 15, 8), 32, (3, 3), Geometry(padding=(4, 2), dilation=(4, 2))),
        *_checks("grouped", (2, 10, 9, 32), 16, (3, 3), Geometry(padding=(1, 1), groups=4)),
        *_checks("uneven", (3, 13, 17, 15), 21, (2, 5), Geometry((3, 2), (4, 1), (2, 1), groups=3)),
        *_checks("depthwise", (2, 14, 13, 12), 12, (3, 3), Geometry(padding=(1, 1), groups=12)),
        *_checks("multiplier", (1, 15, 16, 5), 15, (5, 4), Geometry((1, 2), (2, 3), (1, 2), groups=5)),
    ],
    benchmarks=[
        Benchmark.of(_square, "conv2d/stem-7x7", (32, 224, 3, 64, 7, 2, 1), (1, 30, 3, 32, 7, 2, 1)),
        Benchmark.of(_square, "conv2d/3x3-64", (64, 56, 64, 64, 3, 1, 1), (2, 14, 8, 32, 3, 1, 1)),
        Benchmark.of(_square, "conv2d/3x3-256", (16, 64, 256, 256, 3, 1, 1), (1, 9, 32, 32, 3, 1, 1)),
        Benchmark.of(_square, "conv2d/1x1", (64, 28, 512, 128, 1, 1, 1), (2, 14, 64, 32, 1, 1, 1)),
        Benchmark.of(_square, "conv2d/grouped", (32, 56, 128, 128, 3, 1, 32), (1, 14, 16, 16, 3, 1, 4)),
        Benchmark.of(_square, "conv2d/depthwise-3x3", (64, 56, 144, 144, 3, 1, 144), (2, 14, 16, 16, 3, 1, 16)),
        Benchmark.of(_square, "conv2d/depthwise-7x7", (64, 56, 96, 96, 7, 1, 96), (2, 14, 8, 8, 7, 1, 8)),
    ],
    variants=[
        Variant("direct", "portable", {"strategy": "direct"}),
        Variant("depthwise", "portable", {"strategy": "depthwise"}, _is_depthwise),
        Variant("gemm, matrix", "matrix", {"strategy": "gemm"}, _is_product),
        Variant("gemm, portable", "portable", {"strategy": "gemm"}, _is_product),
    ],
)

_PATCHES = Geometry(stride=(2, 2))
_ONE_F16_STEP = (6e-4, 1e-3)  # only the result is rounded, and a driver may round it towards zero


def _prepare_camera_patch(device: Device, _: Float, /, rays: Array, weight: Array, bias: Array) -> Run:
    """f32 in and f16 out, at either precision."""
    planes, packed = upload(device, rays[None]), Filter.pack(device, weight, bias, _PATCHES, "f32")
    return lambda: conv2d(permute(planes, (0, 2, 3, 1)), packed, "f16" if device.f16 else "f32").reshape(
        -1, len(weight)
    )


def _camera_patch(pick: Pick, rays: Array, weight: Array, bias: Array) -> list[Sample]:
    (((_, rows, columns), values),) = _reference(pick, rays.transpose(1, 2, 0)[None], weight, bias, **vars(_PATCHES))
    return [(rows * (rays.shape[2] // 2) + columns, values)]


def _rays(rng: np.random.Generator, shape: Shape) -> Array:
    origins, directions = np.split(rng.standard_normal(shape), 2)
    return np.concatenate([origins, directions / np.linalg.norm(directions, axis=0)])


def _sawtooth(shape: Shape, step: int, period: int, divisor: int) -> Input:
    values = (step * np.arange(math.prod(shape)) % period - period // 2) / divisor
    return Input(shape, "f32", values=lambda *_: values.reshape(shape))


_CAMERA_INPUTS = {
    "rays": Input((6, 60, 104), "f32", values=_rays),
    "weight": _sawtooth((1536, 6, 2, 2), 17, 97, 41),
    "bias": _sawtooth((1536,), 7, 11, 100),
}

CAMERA_PATCH = OpSpec(
    _prepare_camera_patch,
    _camera_patch,
    pytorch="camera_patch",
    flops=lambda rays, weight, bias: 2.0 * rays.size * bias.size,
    checks=[OpCase("camera-patch/conv-2x2", _CAMERA_INPUTS, tolerance=_ONE_F16_STEP)],
)

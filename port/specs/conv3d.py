"""One output frame of the causal 3D convolution."""

from functools import partial
from typing import Any

import numpy as np

from port.gpu import Array, Device
from port.numerics import Float
from port.ops.conv2d import Geometry
from port.ops.conv3d import conv3d, pack_weight
from port.specs.conv2d import convolve
from port.specs.linear import exact_case
from port.specs.samples import Pick, Sample, pick_rows
from port.specs.spec import Benchmark, Input, OpCase, OpSpec, Run, upload


def _prepare(
    device: Device, _: Float, /, x: Array, weight: Array, bias: Array, upsample: bool = False, **options: Any
) -> Run:
    frames, packed = [upload(device, frame) for frame in x], pack_weight(weight, upsample).astype(weight.dtype)
    return partial(conv3d, frames, upload(device, packed), upload(device, bias), **options)


def _reference(
    pick: Pick, x: Array, weight: Array, bias: Array, stride: int = 1, upsample: bool = False
) -> list[Sample]:
    """Stride 2 pads only the bottom and right."""
    if upsample:
        x = x.repeat(2, axis=1).repeat(2, axis=2)
    pad = weight.shape[-1] // 2 if stride == 1 else 0
    geometry = Geometry((stride, stride), (pad, pad))
    pixels = pick_rows(pick, (1, x.shape[1] // stride, x.shape[2] // stride, len(weight)), 24)
    frames = [convolve(frame[None], weight[:, :, t], geometry, pixels) for t, frame in enumerate(x)]
    return [(pixels[1:], np.sum(frames, axis=0) + bias)]


def _flops(x: Input, weight: Input, bias: Input, stride: int = 1, upsample: bool = False) -> float:
    """Upsampling makes four times the pixels, each from 4 taps in place of 9."""
    return 2.0 * x.shape[1] * x.shape[2] * weight.size * (16 / 9 if upsample else stride**-2)


def _case(
    name: str, height: int, width: int, inputs: int, outputs: int, frames: int = 3, taps: int = 3, **params: bool
) -> OpCase:
    x, weight = Input((frames, height, width, inputs)), Input.weight(outputs, inputs, frames, taps, taps)
    return OpCase(name, {"x": x, "weight": weight, "bias": Input.bias(outputs)}, params)


CONV3D = OpSpec(
    _prepare,
    _reference,
    pytorch="conv3d",
    flops=_flops,
    checks=[
        exact_case("exact-conv/ragged", (3, 7, 11, 24), (40, 24, 3, 3, 3), stride=1),
        exact_case("exact-conv/finest", (3, 18, 35, 96), (96, 96, 3, 3, 3), stride=1),
        exact_case("exact-conv/deep", (3, 6, 18, 384), (96, 384, 3, 3, 3), stride=1),
        exact_case("exact-conv/down", (1, 18, 36, 96), (96, 96, 1, 3, 3), stride=2),
    ],
    benchmarks=[
        Benchmark.of(_case, "conv3d/96", (464, 832, 96, 96), (19, 17, 32, 96)),
        Benchmark.of(_case, "conv3d/192", (232, 416, 192, 192), (19, 17, 64, 96)),
        Benchmark.of(_case, "conv3d/384", (116, 208, 384, 384), (19, 18, 64, 96)),
        Benchmark.of(partial(_case, taps=1), "conv3d/time", (116, 208, 384, 384), (13, 18, 64, 128)),
        Benchmark.of(partial(_case, frames=1, upsample=True), "conv3d/upsample", (232, 416, 192, 96), (19, 17, 64, 96)),
    ],
)

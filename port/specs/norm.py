"""Norms over the last axis."""

from functools import partial

import numpy as np

from port.gpu import Array, Device
from port.numerics import Float
from port.ops.norm import EPS, layer_norm, rms_norm
from port.specs.samples import Pick, Sample, f64, pick_rows
from port.specs.spec import PORTABLE, Benchmark, Input, OpCase, OpSpec, Run, directly


def normalize(x: Array, scale: Array, shift: Array) -> Array:
    x = f64(x)
    normed: Array = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + EPS) * scale + shift
    return normed


def _prepare_layer_norm(device: Device, operands: Float, /, **arrays: Array) -> Run:
    """From the f32 residual stream to the operand of a product."""
    return directly(layer_norm)(device, operands, **arrays, dtype=operands)


def _layer_norm(pick: Pick, x: Array, scale: Array, shift: Array) -> list[Sample]:
    rows = pick_rows(pick, x.shape)
    return [(rows, normalize(x[rows], scale, shift))]


def _layer_case(name: str, rows: int, width: int) -> OpCase:
    vector = Input((width,), "f32")
    return OpCase(name, {"x": Input((rows, width), "f32"), "scale": vector, "shift": vector})


LAYER_NORM = OpSpec(
    _prepare_layer_norm,
    _layer_norm,
    pytorch="layer_norm",
    flops=lambda x, **_: 7.0 * x.size,
    benchmarks=[Benchmark.of(_layer_case, "norm/layer", (6032, 1536), (37, 1536))],
    variants=PORTABLE,
)


def _rms_norm_silu(pick: Pick, x: Array, weight: Array) -> list[Sample]:
    rows = pick_rows(pick, x.shape)
    some = f64(x[rows])
    normed = some / np.sqrt(np.square(some).mean(-1, keepdims=True) + EPS) * weight
    return [(rows, normed / (1 + np.exp(-normed)))]


def _rms_case(name: str, rows: int, width: int) -> OpCase:
    return OpCase(name, {"x": Input((rows, width)), "weight": Input((width,), "f32")})


RMS_NORM_SILU = OpSpec(
    directly(partial(rms_norm, activation="silu")),
    _rms_norm_silu,
    pytorch="rms_norm_silu",
    flops=lambda x, **_: 8.0 * x.size,
    benchmarks=[Benchmark.of(_rms_case, "norm/rms-silu", (464 * 832, 96), (301, 96))],
    variants=PORTABLE,
)

"""The linear layer and attention in 8 bits. Weights and cache are quantised beforehand, and the input in the time."""

from dataclasses import replace
from typing import Any

import numpy as np

from port.gpu import Array, Device
from port.numerics import Float
from port.ops.attention import attention
from port.ops.linear import linear
from port.ops.quantize import balance_of, quantize, restore
from port.specs.attention import ATTENTION
from port.specs.linear import LINEAR
from port.specs.spec import BOTH_PATHS, OpSpec, Run, upload

_ROUNDING = 2e-2  # one rounding costs up to 0.9%; a product has two and attention three, which add in squares


def _linear(device: Device, operands: Float, /, x: Array, weight: Array, bias: Array, **options: Any) -> Run:
    rows, floats, shift = (upload(device, array) for array in (x, weight, bias))
    balance = balance_of(floats)
    kept = quantize(floats, balance, inverse=True)
    return lambda: linear(quantize(rows, balance), kept, shift, dtype=operands, **options)


def _attention(device: Device, operands: Float, /, q: Array, k: Array, v: Array, **options: Any) -> Run:
    queries, balance = upload(device, q), device.upload(np.ones(q.shape[1:], np.float32))
    cache = [quantize(upload(device, array), balance) for array in (k, v)]

    def run() -> Any:
        rounded = quantize(queries, balance, inverse=True)
        return restore(attention(rounded, *cache, dtype=operands, sums=operands, **options), balance, operands)

    return run


def _in_8_bits(spec: OpSpec, **changes: Any) -> OpSpec:
    variants = [variant._replace(name=f"int8, {variant.name}") for variant in BOTH_PATHS]
    return replace(spec, checks=(), variants=variants, only_at="int8", rounding=_ROUNDING, **changes)


QUANTIZED_LINEAR = _in_8_bits(LINEAR, prepare=_linear, quantized=["weight"], integer_products=True)
QUANTIZED_ATTENTION = _in_8_bits(
    ATTENTION, prepare=_attention, quantized=["k", "v"], benchmarks=ATTENTION.benchmarks[:1]
)

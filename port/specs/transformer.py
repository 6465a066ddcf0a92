"""The plain transformer block."""

from functools import partial

import numpy as np

from port.gpu import Array, Device
from port.nn.loader import Loader
from port.nn.transformer import TransformerBlock, weight_shapes
from port.numerics import Float, Numerics
from port.specs.attention import attend
from port.specs.norm import normalize
from port.specs.samples import Pick, Sample, f64
from port.specs.spec import Benchmark, Input, OpCase, OpSpec, Run, upload


def _prepare(device: Device, operands: Float, /, x: Array, heads: int, **weights: Array) -> Run:
    return partial(TransformerBlock(Loader(device, weights, Numerics.of(operands)), heads), upload(device, x))


def _reference(pick: Pick, x: Array, heads: int, **weights: Array) -> list[Sample]:
    def norm(name: str, x: Array) -> Array:
        return normalize(x, weights[f"{name}.weight"], weights[f"{name}.bias"])

    def layer(name: str, x: Array) -> Array:
        product: Array = x @ f64(weights[f"{name}.weight"]).T + weights[f"{name}.bias"]
        return product

    rows = pick(len(x), 12)
    q, k, v = layer("attn.qkv", norm("norm1", x)).reshape(len(x), 3, heads, -1).swapaxes(0, 1)
    x = x[rows] + layer("attn.proj", attend(q[rows], k, v).reshape(len(rows), -1))
    h = layer("mlp.fc1", norm("norm2", x))
    return [(rows, x + layer("mlp.fc2", h / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (h + 0.044715 * h**3)))))]


def _flops(x: Input, heads: int, **weights: Input) -> float:
    return 2.0 * x.shape[0] * (2 * x.size + sum(each.size for each in weights.values() if len(each.shape) == 2))


def _case(name: str, tokens: int, width: int, hidden: int, heads: int) -> OpCase:
    inputs = {"x": Input((tokens, width), "f32")}
    for layer, shape in weight_shapes(width, hidden).items():
        inputs[f"{layer}.weight"] = Input.weight(*shape) if len(shape) > 1 else Input(shape, "f32", std=0.2, mean=1)
        inputs[f"{layer}.bias"] = Input.bias(shape[0])
    return OpCase(name, inputs, {"heads": heads})


_VIT_BASE = (197, 768, 3072, 12)

TRANSFORMER_BLOCK = OpSpec(
    _prepare,
    _reference,
    pytorch="transformer_block",
    flops=_flops,
    checks=[_case("transformer-block/small", 256, 64, 128, 1), _case("transformer-block/vit-base", *_VIT_BASE)],
    benchmarks=[Benchmark.of(_case, "transformer-block/vit-base", _VIT_BASE, (50, 64, 128, 2))],
)

"""The linear layer by itself, and the plain transformer block."""

from functools import partial

import numpy as np

from port.gpu import Tensor
from port.nn.loader import Loader
from port.nn.transformer import TransformerBlock, weight_shapes
from port.ops.linear import linear
from port.verify.library.draws import layer, normal
from port.verify.stage import Case, Stage, Target


def _linear_inputs(
    x: tuple[int, ...], outputs: int, rng: np.random.Generator, bias: bool = True
) -> dict[str, np.ndarray]:
    drawn = {"x": normal(rng, *x), **layer(rng, outputs, x[-1])}
    return {name: array for name, array in drawn.items() if bias or name != "bias"}


def _linear(target: Target, x: np.ndarray, weight: np.ndarray, bias: np.ndarray | None = None) -> Tensor:
    return linear(target.operand(x), target.operand(weight), None if bias is None else target.f32(bias))


LINEAR = Stage(
    "linear",
    "port.reference.library:linear",
    _linear,
    [
        Case("whole-tiles", partial(_linear_inputs, (256, 128), 256)),
        Case("one-row", partial(_linear_inputs, (1, 768), 1000)),
        Case("batched", partial(_linear_inputs, (3, 50, 192), 72, bias=False)),
        Case("ragged", partial(_linear_inputs, (131, 77), 67)),
    ],
)


def _block_inputs(tokens: int, width: int, hidden: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
    drawn = {"x": normal(rng, tokens, width)}
    for name, shape in weight_shapes(width, hidden).items():
        parts = layer(rng, *shape)
        if len(shape) == 1:
            parts["weight"] = 1 + 0.2 * parts["weight"]
        drawn |= {f"{name}.{part}": array for part, array in parts.items()}
    return drawn


def _block(target: Target, x: np.ndarray, heads: int, **weights: np.ndarray) -> Tensor:
    return TransformerBlock(Loader(target.device, weights, target.precision), heads)(target.f32(x))


TRANSFORMER_BLOCK = Stage(
    "transformer-block",
    "port.reference.library:transformer_block",
    _block,
    [
        Case("small", partial(_block_inputs, 256, 64, 128), {"heads": 1}),
        Case("vit-base", partial(_block_inputs, 197, 768, 3072), {"heads": 12}),
    ],
)

"""What a benchmark declares: its inputs, its cost, the ways to run it, and how to check and rival them."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from port.gpu import Array, Device, DType, Tensor
from port.gpu.tensor import ITEM_BYTES, NUMPY

Arrays = Mapping[str, Array]
Run = Callable[[], Sequence[Tensor]]
Sample = tuple[Any, Array]
"""An index into one output, and the float64 values that belong there."""

_PERIOD = 262_139  # a prime, so that no two rows of any shape are alike


class Input(NamedTuple):
    """A tensor of normal values."""

    shape: tuple[int, ...]
    dtype: DType
    std: float = 1.0
    mean: float = 0.0

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * ITEM_BYTES[self.dtype]

    def draw(self, seed: int) -> Array:
        """A short draw, repeated: filling the tensor then costs no more than a copy."""
        values = np.random.default_rng(seed).standard_normal(min(_PERIOD, math.prod(self.shape)), np.float32)
        return np.resize((self.mean + self.std * values).astype(NUMPY[self.dtype]), self.shape)


def weight(shape: tuple[int, ...], dtype: DType) -> Input:
    """[out, ...], scaled to keep its input's size."""
    return Input(shape, dtype, math.prod(shape[1:]) ** -0.5)


class Strategy(NamedTuple):
    """`prepare(device, arrays)` uploads and returns the call to time. The device is on the kernel path `path`.

    One whose products are in 8 bits names the inputs that it keeps so, as `quantized`. `suits` says whether a
    device on that path can run it.
    """

    name: str
    path: str
    prepare: Callable[[Device, Arrays], Run]
    quantized: tuple[str, ...] = ()
    suits: Callable[[Device], object] = bool


def on_both_paths(prepare: Callable[[Device, Arrays], Run], prefix: str = "") -> list[Strategy]:
    return [Strategy(prefix + path, path, prepare) for path in ("matrix", "portable")]


def plain(op: Callable[..., Tensor | Sequence[Tensor]], **keywords: Any) -> Callable[[Device, Arrays], Run]:
    """For an op that takes the inputs as they are, in their order."""

    def prepare(device: Device, arrays: Arrays) -> Run:
        call = functools.partial(op, *map(device.upload, arrays.values()), **keywords)
        return lambda: [result] if isinstance(result := call(), Tensor) else result

    return prepare


@dataclass(frozen=True)
class Problem:
    """`expected(**arrays, **params)` gives a sample of each output.

    `baseline` names a function of port/reference/baselines_kernels.py, which also gets the inputs and `params`.
    """

    name: str  # family/case
    inputs: Mapping[str, Input]
    outputs: Sequence[Input]
    flops: float
    strategies: Sequence[Strategy]
    expected: Callable[..., Sequence[Sample]]
    baseline: str
    params: Mapping[str, Any] = field(default_factory=dict)

    @property
    def precision(self) -> DType:
        """The narrowest type among its tensors."""
        return min((tensor.dtype for tensor in (*self.inputs.values(), *self.outputs)), key=ITEM_BYTES.__getitem__)

    @property
    def nbytes(self) -> int:
        """The least traffic: each input read once and each output written once."""
        return sum(tensor.nbytes for tensor in (*self.inputs.values(), *self.outputs))

    def nbytes_of(self, strategy: Strategy) -> int:
        """A quantised input takes a byte for each value, and an f32 scale for each row."""
        kept = [self.inputs[name] for name in strategy.quantized]
        return self.nbytes + sum(math.prod(x.shape[:-1]) * (x.shape[-1] + 4) - x.nbytes for x in kept)

    def draw(self) -> Arrays:
        return {name: tensor.draw(seed) for seed, (name, tensor) in enumerate(self.inputs.items())}

"""What an op declares: how to call it, what it should give, on which cases, at what cost, and its PyTorch twin."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from port.gpu import Array, Device, Tensor
from port.gpu.tensor import NUMPY
from port.numerics import Float, Precision
from port.specs.samples import Pick, Sample, everything, relative_error

Shape = tuple[int, ...]
Arrays = Mapping[str, Array]
Run = Callable[[], Tensor | Sequence[Tensor]]

EXACT = (0.0, 0.0)
_TOLERANCES = {"f16": 3e-3, "f32": 2e-5}  # relative L2, as `port verify` has for a stage by itself
_PERIOD = 262_139  # a prime, so that no two rows of any shape are alike
_TAIL = 512


class Input(NamedTuple):
    """Normal values, unless `values(rng, shape)` draws others. Without a `dtype` it has the operands' type."""

    shape: Shape
    dtype: Float | None = None
    std: float = 1.0
    mean: float = 0.0
    values: Callable[[np.random.Generator, Shape], Array] | None = None

    @classmethod
    def weight(cls, *shape: int) -> "Input":
        """[out, ...], scaled to keep its input's size."""
        return cls(shape, std=math.prod(shape[1:]) ** -0.5)

    @classmethod
    def bias(cls, size: int) -> "Input":
        return cls((size,), "f32", std=0.3)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def draw(self, rng: np.random.Generator, operands: Float) -> Array:
        """A short draw is repeated, so that filling a large tensor costs no more than a copy."""
        dtype = NUMPY[self.dtype or operands]
        if self.values:
            return self.values(rng, self.shape).astype(dtype)
        values = self.mean + self.std * rng.standard_normal(min(_PERIOD, self.size), np.float32)
        return np.resize(values.astype(dtype), self.shape)


@dataclass(frozen=True)
class OpCase:
    """One problem, named "family/case". The family is its stage in `port verify`, or its name in `port bench`.

    The op, its reference and PyTorch all get `inputs` and `params` as keywords; only the op gets `options`. Dumps
    store `params`, so changing them makes a dump stale. `tolerance` is (relative L2, worst element) for `port verify`,
    in place of what PyTorch's own noise earns.
    """

    name: str
    inputs: Mapping[str, Input]
    params: Mapping[str, Any] = field(default_factory=dict)
    options: Mapping[str, Any] = field(default_factory=dict)
    tolerance: tuple[float, float] | None = None

    @property
    def family(self) -> str:
        return self.name.partition("/")[0]

    def draw(self, rng: np.random.Generator, operands: Float = "f32") -> dict[str, Array]:
        return {name: tensor.draw(rng, operands) for name, tensor in self.inputs.items()}


class Benchmark(NamedTuple):
    """A full-size problem, and a small one that ends in partial tiles and takes the same kernel if given its tile."""

    full: OpCase
    small: OpCase

    @classmethod
    def of(cls, build: Callable[..., OpCase], name: str, full: Shape, small: Shape) -> "Benchmark":
        return cls(build(name, *full), build(name, *small))


class Variant(NamedTuple):
    """One way to run an op: on the kernel path `path`, with `options` as keywords, where `suits` allows."""

    name: str
    path: str
    options: Mapping[str, Any] = {}
    suits: Callable[[Device, OpCase], bool] = lambda device, case: True


BOTH_PATHS = (Variant("matrix", "matrix"), Variant("portable", "portable"))
PORTABLE = BOTH_PATHS[1:]


@dataclass(frozen=True, eq=False)
class OpSpec:
    prepare: Callable[..., Run]
    """(device, the operands' type, **arrays, **params, **options): uploads, and returns the call to check or time."""
    reference: Callable[..., Sequence[Sample]]
    """(pick, **arrays, **params): each output in float64, at the indices that `pick` chooses."""
    pytorch: str
    """Its function in port/reference/library.py, which gives its goldens and is timed beside it."""
    flops: Callable[..., float]
    """(**inputs, **params). A multiply-add counts as 2."""
    checks: Sequence[OpCase] = ()
    benchmarks: Sequence[Benchmark] = ()
    variants: Sequence[Variant] = BOTH_PATHS
    dtype: Float | None = None  # of its operands, if it has only one
    only_at: Precision | None = None  # for an op that no other precision uses
    quantized: Sequence[str] = ()  # the inputs that it keeps in 8 bits
    rounding: float | None = None  # the relative error that those may cost
    integer_products: bool = False  # whether its ceiling is that of the matrix units on integers

    def tolerance(self, operands: Float) -> float:
        return self.rounding or _TOLERANCES[self.dtype or operands]

    def start(self, case: OpCase, device: Device, operands: Float, arrays: Arrays, **options: Any) -> Run:
        """Uploads the arrays in the types that the case names, or in f32 if the device has no f16."""
        types = {name: NUMPY[x.dtype or operands] if device.f16 else np.float32 for name, x in case.inputs.items()}
        typed = {name: arrays[name].astype(dtype, copy=False) for name, dtype in types.items()}
        return self.prepare(device, self.dtype or operands, **{**typed, **case.params, **case.options, **options})

    def expected(self, case: OpCase, arrays: Arrays, pick: Pick = everything) -> Sequence[Sample]:
        return self.reference(pick, **arrays, **case.params)

    def error(self, case: OpCase, device: Device, operands: Float, **options: Any) -> float:
        """Runs a small case on seeded inputs, and compares every output with the reference. It needs no PyTorch."""
        arrays = case.draw(np.random.default_rng(0), operands)
        return relative_error(self.start(case, device, operands, arrays, **options)(), self.expected(case, arrays))


def upload(device: Device, array: Array) -> Tensor:
    """Behind the values lies another NaN than a guarded device's.

    A kernel that runs past the end of its input and its output alike would otherwise copy one guard onto the other.
    """
    padded = np.concatenate([array.reshape(-1), np.full(_TAIL, np.nan, array.dtype)])
    return device.upload(padded)[: array.size].reshape(*array.shape)


def directly(op: Callable[..., Tensor | Sequence[Tensor]]) -> Callable[..., Run]:
    """The `prepare` of an op that takes its inputs as they are."""

    def prepare(device: Device, _: Float, /, **arguments: Any) -> Run:
        tensors = {name: upload(device, value) for name, value in arguments.items() if isinstance(value, np.ndarray)}
        return partial(op, **arguments | tensors)

    return prepare

"""A reference computes only the outputs that it is asked for, so that it is cheap at full size too."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from port.gpu import Array, Tensor

Sample = tuple[Any, Array]
"""An index into one output, and the float64 values that belong there."""
Pick = Callable[[int, int], Array]
"""Chooses among `count` indices, given how many a reference can afford at full size."""


def everything(count: int, _: int) -> Array:
    return np.arange(count)


def a_few(count: int, affordable: int) -> Array:
    """From the first to the last, where the whole and the partial tiles lie."""
    return np.linspace(0, count - 1, min(count, affordable)).astype(int)


def pick_rows(pick: Pick, shape: Sequence[int], affordable: int = 12) -> tuple[Array, ...]:
    """An index of rows of a tensor [..., width] of this shape."""
    return np.unravel_index(pick(math.prod(shape[:-1]), affordable), tuple(shape[:-1]))


def f64(array: Array) -> Array:
    return array.astype(np.float64)


def outputs_of(result: Tensor | Sequence[Tensor]) -> Sequence[Tensor]:
    return [result] if isinstance(result, Tensor) else result


def relative_error(result: Tensor | Sequence[Tensor], samples: Sequence[Sample]) -> float:
    """The largest relative L2 error among an op's outputs; NaN if any sampled value is."""
    pairs = zip(outputs_of(result), samples, strict=True)
    errors = [np.linalg.norm(got.numpy()[index] - values) / np.linalg.norm(values) for got, (index, values) in pairs]
    return float(np.max(errors))

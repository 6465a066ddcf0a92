"""NumPy's array functions on tensors, for a porter's own code. Each call stores its result: f32, f16 or i32.

Operands broadcast as in NumPy, and a number may stand for a tensor. Results are f16 if all tensors of floats are, and
all arithmetic is in f32 or i32. A truth is the i32 0 or 1.
"""

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from port.gpu import DType, Tensor
from port.ops import elementwise, lazy, norm
from port.ops.batched import batched_linear
from port.ops.functions import FUNCTIONS, Kind
from port.ops.layout import Shape
from port.ops.lazy import Lazy
from port.ops.sort import sorted_order

Operand = Tensor | float | np.number | np.bool_
Reduction = Literal["sum", "mean", "prod", "max", "min"]

LOWEST_SCORE = -1e30  # that the softmax kernel takes
_REDUCING = {"sum": "add", "mean": "add", "prod": "mul", "max": "maximum", "min": "minimum"}


def apply(function: str, *operands: Operand, dtype: DType | None = None) -> Tensor:
    """An element-wise function by its PyTorch name, such as "sub", "div", "exp", "tanh", "gelu", "maximum" or "lt"."""
    if function not in FUNCTIONS:
        raise ValueError(f"apply: `function` is {function!r}, but must be one of {', '.join(sorted(FUNCTIONS))}.")
    return _apply(function, {f"operands[{place}]": operand for place, operand in enumerate(operands)}, dtype)


def add(a: Operand, b: Operand, *, dtype: DType | None = None) -> Tensor:
    """a + b. Without a `dtype`, the result is f16 if its tensors are, and otherwise f32."""
    return _combined("add", "+", {"a": a, "b": b}, dtype)


def multiply(a: Operand, b: Operand, *, dtype: DType | None = None) -> Tensor:
    """a ⊙ b, with the types of `add`."""
    return _combined("multiply", "*", {"a": a, "b": b}, dtype)


def where(condition: Operand, a: Operand, b: Operand, *, dtype: DType | None = None) -> Tensor:
    return _apply("where", {"condition": condition, "a": a, "b": b}, dtype)


def cast(x: Tensor, dtype: DType) -> Tensor:
    """To i32, floats are rounded towards zero."""
    return _stored("cast", _array("cast", "x", x), dtype)


def broadcast_to(x: Tensor, shape: Sequence[int]) -> Tensor:
    array = _array("broadcast_to", "x", x)
    if _broadcast("broadcast_to", {"x": x.shape, "shape": tuple(shape)}) != tuple(shape):
        raise ValueError(f"broadcast_to: `x`, {x}, is larger than `shape`, {list(shape)}.")
    return array.expand(tuple(shape)).dense()


def narrow(x: Tensor, axis: int, start: int, count: int, step: int = 1) -> Tensor:
    """`count` slices along an axis, from `start` on."""
    array, axis = _array("narrow", "x", x), _axis("narrow", x, axis)
    if min(count, step) < 1 or not 0 <= start <= start + (count - 1) * step < x.shape[axis]:
        raise ValueError(f"narrow: `start`, `count` and `step`, {start, count, step}, leave axis {axis} of {x}.")
    return array.narrow(axis, start, count, step).dense()


def concatenate(tensors: Sequence[Tensor], axis: int = 0) -> Tensor:
    if not tensors:
        raise ValueError("concatenate: `tensors` is empty.")
    arrays = [_array("concatenate", f"tensors[{place}]", tensor) for place, tensor in enumerate(tensors)]
    first, axis, start = tensors[0], _axis("concatenate", tensors[0], axis), 0
    before, after = first.shape[:axis], first.shape[axis + 1 :]
    for place, tensor in enumerate(tensors):
        if len(tensor.shape) != len(first.shape) or (tensor.shape[:axis], tensor.shape[axis + 1 :]) != (before, after):
            raise ValueError(
                f"concatenate: `tensors[{place}]` is {tensor}, but may differ from {first} only in axis {axis}."
            )
    kind: Kind = "i32" if all(array.kind == "i32" for array in arrays) else "f32"
    result = first.device.empty((*before, sum(x.shape[axis] for x in tensors), *after), _type(kind, tensors))
    for array in arrays:
        array.write(Lazy.of(result).narrow(axis, start, array.shape[axis]))
        start += array.shape[axis]
    return result


def take(x: Tensor, indices: Tensor, axis: int = 0) -> Tensor:
    """As `numpy.take` with `mode="clip"`."""
    array, places, axis = _array("take", "x", x), _array("take", "indices", indices), _axis("take", x, axis)
    if places.kind != "i32":
        raise ValueError(f"take: `indices` is {indices}, but must be i32.")
    taken, rank = _moved(array, axis, 0).take([places]), len(indices.shape)
    return taken.permute([*range(rank, rank + axis), *range(rank), *range(rank + axis, len(taken.shape))]).dense()


def reduce(reduction: Reduction, x: Tensor, axis: int = -1, *, keepdims: bool = False) -> Tensor:
    """The result is f32 or i32."""
    if reduction not in _REDUCING:
        raise ValueError(f"reduce: `reduction` is {reduction!r}, but must be one of {', '.join(_REDUCING)}.")
    array, axis = _array("reduce", "x", x), _axis("reduce", x, axis)
    result = _moved(array.to("f32") if reduction == "mean" else array, axis, -1).reduce(_REDUCING[reduction])
    if reduction == "mean":
        result = lazy.apply("div", result, Lazy.full(x.device, (), x.shape[axis], "f32"))
    return result.dense(result.kind).reshape(*x.shape[:axis], *[1] * keepdims, *x.shape[axis + 1 :])


def cumsum(x: Tensor, axis: int = -1) -> Tensor:
    """The result is f32 or i32."""
    array, axis = _array("cumsum", "x", x), _axis("cumsum", x, axis)
    return _moved(_moved(array, axis, -1).scan("add"), -1, axis).dense()


def argsort(x: Tensor, axis: int = -1, *, descending: bool = False) -> Tensor:
    """Equal values keep their order, and NaN counts as the largest."""
    array, axis = _array("argsort", "x", x), _axis("argsort", x, axis)
    return _moved(Lazy.of(sorted_order(_moved(array, axis, -1).dense(), descending)), -1, axis).dense()


def softmax(x: Tensor, axis: int = -1, *, dtype: DType | None = None) -> Tensor:
    """Entries of minus infinity are masked out."""
    array, axis = _array("softmax", "x", x), _axis("softmax", x, axis)
    rows = lazy.apply("maximum", _moved(array, axis, -1), Lazy.full(x.device, (), LOWEST_SCORE, "f32"))
    return _stored("softmax", _moved(Lazy.of(norm.softmax(rows.dense())), -1, axis), dtype or _type("f32", [x]))


def matmul(a: Tensor, b: Tensor, *, dtype: DType | None = None) -> Tensor:
    """[..., M, K] by [..., K, N], summed in f32. Two f16 operands go to the matrix units where the device has them."""
    left, right = _array("matmul", "a", a), _array("matmul", "b", b)
    if min(len(a.shape), len(b.shape)) < 2 or a.shape[-1] != b.shape[-2]:
        raise ValueError(f"matmul: `a` is {a} and `b` is {b}, but they must be [..., M, K] and [..., K, N].")
    batch, operands = _broadcast("matmul", {"a": a.shape[:-2], "b": b.shape[:-2]}), _type("f32", [a, b])
    if dtype not in (None, "f16", "f32"):
        raise ValueError(f"matmul: `dtype` is {dtype!r}, but must be f16 or f32.")
    x, weight = (
        array.expand((*batch, *array.shape[-2:])).dense(operands).reshape(math.prod(batch), *array.shape[-2:])
        for array in (left, _moved(right, -2, -1))
    )
    return batched_linear(x, weight, dtype or operands).reshape(*batch, a.shape[-2], b.shape[-1])


def _array(op: str, name: str, tensor: Tensor) -> Lazy:
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{op}: `{name}` is a {type(tensor).__name__}. Make it a Tensor with `device.upload`.")
    if tensor.dtype not in ("f32", "f16", "i32") or not tensor.size:
        raise ValueError(f"{op}: `{name}` is {tensor}, but must be f32, f16 or i32, and not empty.")
    return Lazy.of(tensor)


def _axis(op: str, x: Tensor, axis: int) -> int:
    if not -len(x.shape) <= axis < len(x.shape):
        raise ValueError(f"{op}: `axis` is {axis}, which {x} lacks.")
    return axis % len(x.shape)


def _moved(array: Lazy, axis: int, to: int) -> Lazy:
    order = list(range(len(array.shape)))
    order.insert(to % len(array.shape), order.pop(axis))
    return array.permute(order)


def _broadcast(op: str, shapes: dict[str, Shape]) -> Shape:
    try:
        return np.broadcast_shapes(*shapes.values())
    except ValueError:
        named = " and ".join(f"`{name}`, {list(shape)}," for name, shape in shapes.items())
        raise ValueError(f"{op}: {named} do not broadcast. From the last axis on, sizes must be equal or 1.") from None


def _apply(function: str, operands: dict[str, Operand], dtype: DType | None) -> Tensor:
    tensors, numbers = _separated(function, operands)
    arrays = {name: _array(function, name, x) for name, x in tensors.items()}
    _broadcast(function, {name: array.shape for name, array in arrays.items()})
    device = next(iter(arrays.values())).device
    for name, x in numbers.items():
        arrays[name] = Lazy.full(device, (), x, "i32" if isinstance(x, int) and -(2**31) <= x < 2**31 else "f32")
    result = lazy.apply(function, *(arrays[name] for name in operands))
    return _stored(function, result, dtype or _type(result.kind, list(tensors.values())))


def _combined(op: str, sign: str, operands: dict[str, Operand], dtype: DType | None) -> Tensor:
    tensors, numbers = _separated(op, operands)
    if not numbers:
        return elementwise.combine(op, f"A {sign} B", tensors, dtype)
    return elementwise.combine(op, f"A {sign} p.alpha", tensors, dtype, alpha=float(*numbers.values()))


def _separated(op: str, operands: dict[str, Any]) -> tuple[dict[str, Tensor], dict[str, float]]:
    """The tensors and the numbers, which may be NumPy's."""
    plain = {name: x.item() if isinstance(x, np.generic) else x for name, x in operands.items()}
    numbers = {name: x for name, x in plain.items() if isinstance(x, int | float)}
    if len(numbers) == len(operands):
        raise TypeError(f"{op}: at least one operand must be a Tensor.")
    return {name: x for name, x in plain.items() if name not in numbers}, numbers


def _type(kind: Kind, tensors: Sequence[Tensor]) -> DType:
    floats = {tensor.dtype for tensor in tensors} - {"i32"}
    return "f16" if kind == "f32" and floats == {"f16"} else kind


def _stored(op: str, array: Lazy, dtype: DType) -> Tensor:
    if dtype not in ("f32", "f16", "i32"):
        raise ValueError(f"{op}: `dtype` is {dtype!r}, but must be f32, f16 or i32.")
    return array.dense(dtype)

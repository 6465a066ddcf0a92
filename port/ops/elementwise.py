"""Element-wise functions, conversions and changes of layout."""

import itertools
import math
from collections.abc import Mapping, Sequence

import numpy as np

from port.gpu import Dispatch, DType, Tensor
from port.ops.checks import check_floats
from port.ops.linear import Activation
from port.ops.split import bindable_rows, ceil_div, pieces

_PERMUTE_RANK = 6
_MAP_RANK = 16  # after merging axes; the sizes and strides of more would not fit a dispatch's parameters
_OWN_KERNEL = 1 << 22  # elements. From here on a broadcast is worth a kernel that divides by constants.


def cast(x: Tensor, dtype: DType) -> Tensor:
    return x if x.dtype == dtype else convert(x, x.device.empty(x.shape, dtype))


def convert(x: Tensor, out: Tensor) -> Tensor:
    """Write x's values to `out`, in its type and shape."""
    if x.size != out.size:
        raise ValueError(f"convert: {x} does not fill {out}.")
    _map("A", out, {"a": x.reshape(*out.shape)})
    return out


def activate(x: Tensor, activation: Activation) -> Tensor:
    return combine(activation, f"{activation}(A)", {"x": x})


def add(a: Tensor, b: Tensor, *, dtype: DType | None = None) -> Tensor:
    """a + b, broadcast as in NumPy. Without a `dtype`, the result is f16 if both are, and otherwise f32."""
    return combine("add", "A + B", {"a": a, "b": b}, dtype)


def multiply(a: Tensor, b: Tensor, *, dtype: DType | None = None) -> Tensor:
    """a ⊙ b, with the broadcasting and the types of `add`."""
    return combine("multiply", "A * B", {"a": a, "b": b}, dtype)


def weighted_sum(alpha: float, a: Tensor, beta: float, b: Tensor) -> Tensor:
    return combine("weighted_sum", "p.alpha * A + p.beta * B", {"a": a, "b": b}, alpha=alpha, beta=beta)


def combine(
    op: str, formula: str, arguments: Mapping[str, Tensor], dtype: DType | None = None, **scalars: float
) -> Tensor:
    """The WGSL `formula` of A and B, which are the one or two `arguments` of `op`, broadcast as in NumPy."""
    check_floats(op, **arguments)
    tensors = list(arguments.values())
    try:
        shape = np.broadcast_shapes(*(tensor.shape for tensor in tensors))
    except ValueError:
        named = " and ".join(f"`{name}`, {tensor}," for name, tensor in arguments.items())
        raise ValueError(f"{op}: {named} do not broadcast. From the last axis on, sizes must be equal or 1.") from None
    y = tensors[0].device.empty(shape, _result_type(op, dtype, tensors))
    if y.size:
        _map(formula, y, dict(zip("ab", tensors, strict=False)), **scalars)
    return y


def _result_type(op: str, dtype: DType | None, tensors: Sequence[Tensor]) -> DType:
    if dtype not in (None, "f16", "f32"):
        raise ValueError(f"{op}: `dtype` is {dtype!r}, but kernels write only 'f16' and 'f32'.")
    return dtype or ("f16" if all(tensor.dtype == "f16" for tensor in tensors) else "f32")


def _map(formula: str, y: Tensor, operands: Mapping[str, Tensor], **scalars: float) -> None:
    """A broadcast operand is bound whole, so work that one dispatch cannot describe is halved along its first axis."""
    y, operands = _merge_axes(y, operands)
    bindable = all(t.shape == y.shape or t.nbytes <= y.device.limits.binding_bytes for t in operands.values())
    if bindable and len(y.shape) <= _MAP_RANK:
        _submit_map(formula, y, operands, {"alpha": 0.0, "beta": 0.0} | scalars)
        return
    for half in pieces(len(y), ceil_div(len(y), 2), grain=2):
        _map(formula, y[half], {name: t[half] if len(t) > 1 else t for name, t in operands.items()}, **scalars)


def _merge_axes(y: Tensor, operands: Mapping[str, Tensor]) -> tuple[Tensor, dict[str, Tensor]]:
    """Views of one rank, the least possible: neighbouring axes along which the same operands repeat become one."""
    padded = [(1,) * (len(y.shape) - len(t.shape)) + t.shape for t in (y, *operands.values())]
    axes = [sizes for sizes in zip(*padded, strict=True) if sizes[0] > 1] or [(1,) * len(padded)]
    runs = itertools.groupby(axes, key=lambda sizes: [n > 1 for n in sizes])
    merged = [[math.prod(column) for column in zip(*run, strict=True)] for _, run in runs]
    y_shape, *shapes = zip(*merged, strict=True)
    views = {name: t.reshape(*shape) for (name, t), shape in zip(operands.items(), shapes, strict=True)}
    return y.reshape(*y_shape), views


def _submit_map(formula: str, y: Tensor, operands: Mapping[str, Tensor], scalars: Mapping[str, float]) -> None:
    broadcast = {name: t for name, t in operands.items() if t.shape != y.shape}
    dense = {name: t.reshape(-1) for name, t in {**operands, "y": y}.items() if name not in broadcast}
    layout = {f"size{axis}": n for axis, n in enumerate(y.shape)}
    for name, t in broadcast.items():
        layout |= {f"{name}_stride{axis}": math.prod(t.shape[axis + 1 :]) * (n > 1) for axis, n in enumerate(t.shape)}
    wide = all(t.shape[-1] % 4 == 0 for t in operands.values())
    at_once = 1024 if wide else 64
    for span in pieces(y.size, min(bindable_rows(*dense.values()), y.device.limits.workgroups * at_once), 128):
        count = span.stop - span.start
        dispatch = Dispatch(
            "elementwise/map",
            (ceil_div(count, at_once),),
            {"b": None} | broadcast | {name: t[span] for name, t in dense.items()},
            {"first": span.start, "count": count, **scalars, **layout},
            {"FORMULA": formula, "RANK": len(y.shape), "BROADCAST": tuple(broadcast), "WIDE": wide},
            fixed=tuple(layout) if broadcast and y.size >= _OWN_KERNEL else (),
        )
        y.device.submit(dispatch)


def permute(x: Tensor, axes: Sequence[int], dtype: DType | None = None) -> Tensor:
    """A dense copy with the axes reordered, up to rank 6. u32 and i32 stay as they are, and bf16 becomes f32."""
    if sorted(axes) != list(range(len(x.shape))) or len(axes) > _PERMUTE_RANK:
        raise ValueError(
            f"permute: `axes`, {tuple(axes)}, is not an order of the axes of {x}, or has over {_PERMUTE_RANK}."
        )
    if x.dtype in ("u8", "i8"):
        raise ValueError(f"permute: `x` is {x}, but kernels cannot move single bytes. Upload it as f16 or f32.")
    stays_integer = x.dtype in ("u32", "i32") and dtype in (None, x.dtype)
    y = x.device.empty([x.shape[n] for n in axes], x.dtype if stays_integer else _result_type("permute", dtype, [x]))
    sizes = [1] * (_PERMUTE_RANK - len(axes)) + list(y.shape)
    strides = [0] * (_PERMUTE_RANK - len(axes)) + [math.prod(x.shape[axis + 1 :]) for axis in axes]
    layout = {f"size{i}": n for i, n in enumerate(sizes)} | {f"stride{i}": n for i, n in enumerate(strides)}
    flat = y.reshape(-1)
    for span in pieces(y.size, min(bindable_rows(flat), x.device.limits.workgroups * 256), 128):
        n = span.stop - span.start
        params = {"first": span.start, "count": n, **layout}
        x.device.submit(Dispatch("elementwise/permute", (ceil_div(n, 256),), {"x": x, "y": flat[span]}, params))
    return y


def mark_non_finite(x: Tensor, first: Tensor, mark: int) -> None:
    """Lower the u32 `first` to `mark` if x holds NaN, infinity or f16's largest value."""
    flat = x.reshape(-1)
    for span in pieces(x.size, min(bindable_rows(flat), x.device.limits.workgroups * 1024), 128):
        piece = flat[span]
        dispatch = Dispatch(
            "elementwise/finite",
            (ceil_div(piece.nbytes, 4096),),
            {"x": piece, "first": first},
            {"count": piece.size, "mark": mark},
            {"WIDE": piece.nbytes % 16 == 0},
        )
        x.device.submit(dispatch)

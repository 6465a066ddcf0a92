"""Arrays that are not computed yet. Views and element-wise functions only grow an expression; one kernel runs it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from port.gpu import Device, DType, Tensor
from port.gpu.tensor import ITEM_BYTES
from port.ops import fused
from port.ops.codegen import ALIGNED
from port.ops.expression import Apply, Expression, Load, Number, Pick, loads, parts, with_layouts
from port.ops.functions import FUNCTIONS, Kind
from port.ops.layout import Layout, Shape, broadcast, dense_strides, permuted, sliced

MOST_ELEMENTS = 2**31 - 1
_MOST_LOADS = 7  # with the result, the storage buffers that every device can bind
_MOST_PARTS = 48
_SHORT_ROW = 16  # terms


@dataclass(frozen=True, eq=False)
class Lazy:
    device: Device
    shape: Shape
    expression: Expression  # of the row-major index

    def __post_init__(self) -> None:
        if not 0 < self.size <= MOST_ELEMENTS:
            raise ValueError(f"An array of {list(self.shape)} must have from 1 to {MOST_ELEMENTS:,} elements.")

    @classmethod
    def of(cls, tensor: Tensor) -> "Lazy":
        return cls(tensor.device, tensor.shape, Load(tensor.reshape(-1), Layout.dense(tensor.size)))

    @classmethod
    def full(cls, device: Device, shape: Shape, value: float, kind: Kind) -> "Lazy":
        return cls(device, shape, Number(value, kind))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def kind(self) -> Kind:
        return self.expression.kind

    @property
    def is_stored(self) -> bool:
        return isinstance(self.expression, Load) and not self.expression.picks

    @property
    def is_cheap(self) -> bool:
        """Whether computing it again costs no more than reading it would."""
        return len(loads(self.expression)) <= 1 and len(parts(self.expression)) <= 6

    def viewed(self, layout: Layout, shape: Shape) -> "Lazy | None":
        """The elements at the indices that `layout` gives, if that needs no work."""
        if not layout.fits(self.size) or layout.size != math.prod(shape):
            raise ValueError(f"{layout} is no view {list(shape)} of {list(self.shape)}.")
        expression = with_layouts(self.expression, lambda own: own.through(layout))
        return None if expression is None else Lazy(self.device, shape, expression)

    def view(self, layout: Layout, shape: Shape) -> "Lazy":
        source = self if layout.size <= self.size or self.is_cheap else self.stored()
        view = source.viewed(layout, shape) or Lazy.of(source.dense()).viewed(layout, shape)
        assert view is not None
        return view

    def reshape(self, *shape: int) -> "Lazy":
        return self.view(Layout.dense(self.size), shape)

    def permute(self, order: Sequence[int]) -> "Lazy":
        return self.view(permuted(self.shape, order), tuple(self.shape[axis] for axis in order))

    def expand(self, shape: Shape) -> "Lazy":
        return self if shape == self.shape else self.view(broadcast(self.shape, shape), shape)

    def narrow(self, axis: int, start: int, count: int, step: int = 1) -> "Lazy":
        shape = (*self.shape[:axis], count, *self.shape[axis + 1 :])
        return self.view(sliced(self.shape, axis, start, count, step), shape)

    def to(self, kind: Kind) -> "Lazy":
        return self if kind == self.kind else replace(self, expression=Apply(f"to_{kind}", (self.expression,), kind))

    def tensor(self) -> Tensor | None:
        """The tensor that holds it in row-major order, if there is one that can be bound."""
        load = self.expression
        if not isinstance(load, Load) or load.picks or not load.layout.is_dense or load.layout.offset % ALIGNED:
            return None
        return load.tensor[load.layout.span()].reshape(*self.shape)

    def dense(self, dtype: DType | None = None) -> Tensor:
        """In row-major order. Without a `dtype`, what is stored keeps its own, and the rest is f32 or i32."""
        tensor = self.tensor()
        if tensor is None or dtype not in (None, tensor.dtype):
            own = self.expression.tensor.dtype if isinstance(self.expression, Load) else self.kind
            tensor = self.device.empty(self.shape, dtype or own)
            self.write(Lazy.of(tensor))
        return tensor

    def stored(self, dtype: DType | None = None) -> "Lazy":
        """Computed, in the order that reads its operands best: what was channels last stays so."""
        if self.is_stored:
            return self
        order = _memory_order(self.expression, self.size)
        ordered, back = self.viewed(order, (self.size,)), order.inverse()
        if ordered is None or back is None:
            return Lazy.of(self.dense(dtype))
        return Lazy.of(ordered.dense(dtype)).view(back, self.shape)

    def write(self, target: "Lazy") -> None:
        """`target` is a view of a tensor, or a `take` from one."""
        place = target.expression
        assert isinstance(place, Load) and target.size == self.size
        fused.store(_beside(self.to(target.kind), place).expression, place)

    def accumulate(self, function: str, target: "Lazy") -> None:
        """As `write`, but combines with what is there. Only places that differ along the first axis may coincide."""
        place, terms = target.expression, self.shape[0]
        assert isinstance(place, Load) and target.shape == self.shape
        source = _beside(self.to(target.kind), place).expression
        fused.accumulate_columns(function, source, place, terms, self.size // terms)

    def take(self, indices: Sequence["Lazy"]) -> "Lazy":
        """self[indices[0], indices[1], ...], as NumPy has it, but each index is clamped to its axis."""
        count = len(indices)
        outer, rest = np.broadcast_shapes(*(index.shape for index in indices)), self.shape[count:]
        shape, load = (*outer, *rest), self._strided(count)
        if not fused.is_bindable(load) and self.shape[0] > 1:
            return self._take_by_halves(indices)
        strides = [_stride(load.layout, self.shape, axis) or 0 for axis in range(count)]
        inner = load.layout.through(Layout.of([(math.prod(outer), 0), (math.prod(rest), 1)]))
        assert inner is not None
        places = _within_limits([_spread(index.to("i32"), outer, rest) for index in indices], spare=2)
        picks = (Pick(place.expression, *axis) for place, *axis in zip(places, self.shape, strides, strict=False))
        return Lazy(self.device, shape, Load(load.tensor, inner, tuple(picks)))

    def reduce(self, function: str) -> "Lazy":
        """Over the last axis."""
        *outer, terms = self.shape
        rows = self.size // terms
        if terms == 1:
            return self.reshape(*outer)
        columns, order = self._as_columns()
        if columns:
            partial = fused.reduce_columns(self.device, function, columns.expression, terms, rows)
        else:
            partial = fused.reduce_rows(self.device, function, self.expression, rows, terms)
        back = order.inverse()
        assert back is not None
        return Lazy.of(partial).permute((1, 0)).reduce(function).view(back, tuple(outer))

    def scan(self, function: str) -> "Lazy":
        """The running reduction along the last axis."""
        terms = self.shape[-1]
        rows, result = self.size // terms, Lazy.of(self.device.empty(self.shape, self.kind))
        source, target = (array.reshape(rows, terms).permute((1, 0)).expression for array in (self, result))
        assert isinstance(target, Load)
        fused.scan_columns(function, source, target, terms, rows)
        return result

    def _as_columns(self) -> tuple["Lazy | None", Layout]:
        """As [terms, rows], with the order that the rows then have, if neighbours in memory are in different rows."""
        terms, rows = self.shape[-1], self.size // self.shape[-1]
        firsts = self.viewed(Layout.of([(rows, terms)]), (rows,))
        largest = _largest_load(self.expression)
        along = not largest or not largest.layout.axes or largest.layout.axes[-1][1] == 1
        if firsts and (terms <= _SHORT_ROW or not along) and all(map(fused.is_bindable, loads(self.expression))):
            order = _memory_order(firsts.expression, rows)
            layout = Layout.of([(terms, 1), *((size, stride * terms) for size, stride in order.axes)])
            if columns := self.viewed(layout, (terms, rows)):
                return columns, order
        return None, Layout.dense(rows)

    def _strided(self, count: int) -> Load:
        """Stored so that each of the first `count` axes has one stride."""
        load = self.stored().expression
        assert isinstance(load, Load)
        strides = [_stride(load.layout, self.shape, axis) for axis in range(count)]
        rest = load.layout.through(Layout.dense(math.prod(self.shape[count:])))
        if rest and None not in strides:
            outer = [(size, stride or 0) for size, stride in zip(self.shape, strides, strict=False)]
            if Layout.of([*outer, *rest.axes], rest.offset) == load.layout:
                return load
        return Load(self.dense().reshape(-1), Layout.dense(self.size))

    def _take_by_halves(self, indices: Sequence["Lazy"]) -> "Lazy":
        """From a table too large to bind."""
        (first, *others), half = indices, self.shape[0] // 2
        later = apply("sub", first, Lazy.full(self.device, (), half, "i32"))
        low = self.narrow(0, 0, half).take(indices)
        high = self.narrow(0, half, self.shape[0] - half).take([later, *others])
        rest = self.shape[len(indices) :]
        is_low = apply("lt", later, Lazy.full(self.device, (), 0, "i32"))
        return apply("where", _spread(is_low, low.shape[: len(low.shape) - len(rest)], rest), low, high)


def apply(function: str, *operands: Lazy) -> Lazy:
    """One of `FUNCTIONS`, broadcast as in NumPy."""
    declared, condition = FUNCTIONS[function], int(function == "where")
    if len(operands) != declared.arity:
        raise ValueError(f"{function} takes {declared.arity} operands, not {len(operands)}.")
    values = operands[condition:]
    kind: Kind = "i32" if declared.integers and all(value.kind == "i32" for value in values) else "f32"
    shape = np.broadcast_shapes(*(operand.shape for operand in operands))
    typed = [*operands[:condition], *(value.to(kind) for value in values)]
    ready = _within_limits([operand.expand(shape) for operand in typed])
    expression = Apply(function, tuple(operand.expression for operand in ready), declared.gives or kind)
    return Lazy(operands[0].device, shape, expression)


def _spread(index: Lazy, outer: Shape, rest: Shape) -> Lazy:
    return index.reshape(*index.shape, *[1] * len(rest)).expand((*outer, *rest))


def _within_limits(operands: list[Lazy], spare: int = 0) -> list[Lazy]:
    """Computes the largest of them until one kernel can hold them all."""
    for place in sorted(range(len(operands)), key=lambda place: -len(parts(operands[place].expression))):
        roots = [operand.expression for operand in operands]
        if len(loads(*roots)) + spare <= _MOST_LOADS and len(parts(*roots)) <= _MOST_PARTS:
            break
        operands[place] = operands[place].stored()
    return operands


def _beside(source: Lazy, target: Load) -> Lazy:
    """Small enough to share a kernel with the target's picks, and apart from the tensor that is written."""
    used = loads(source.expression)
    if any(load.tensor.allocation is target.tensor.allocation for load in used):
        copy = Lazy.of(source.device.empty(source.shape, source.kind))
        source.write(copy)
        return copy
    return source if len(used) + len(loads(target)) <= _MOST_LOADS + 1 else source.stored()


def _stride(layout: Layout, shape: Shape, axis: int) -> int | None:
    line = layout.through(Layout.of([(shape[axis], dense_strides(shape)[axis])]))
    return None if line is None or len(line.axes) > 1 else line.axes[0][1] if line.axes else 0


def _largest_load(expression: Expression) -> Load | None:
    def bytes_read(load: Load) -> int:
        sizes = [size for size, stride in load.layout.axes if stride] + [pick.size for pick in load.picks]
        return math.prod(sizes) * ITEM_BYTES[load.tensor.dtype]

    return max(loads(expression), key=bytes_read, default=None)


def _memory_order(expression: Expression, size: int) -> Layout:
    """The indices in an order that moves through the largest operand: its axis of stride 1 comes last."""
    largest = _largest_load(expression)
    if largest is None:
        return Layout.dense(size)
    axes = sorted(zip(largest.layout.axes, largest.layout.steps, strict=True), key=lambda pair: pair[0][1] == 1)
    return Layout.of((count, step) for (count, _), step in axes)

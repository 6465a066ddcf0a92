"""Runs a graph, or a part of it, on a device. This is where nodes are fused into kernels."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from port.compiler import epilogue
from port.compiler.epilogue import Pending
from port.compiler.graph import PRODUCTS, Node, base_of, needed
from port.compiler.precision import Storage, operand_type
from port.compiler.weights import Weights
from port.errors import DeviceError
from port.gpu import DType, Tensor
from port.numerics import Float
from port.ops.attention import attention
from port.ops.batched import batched_linear
from port.ops.conv2d import Filter, Geometry, conv2d
from port.ops.elementwise import mark_non_finite
from port.ops.expression import Load
from port.ops.lazy import Lazy, apply
from port.ops.linear import linear
from port.ops.norm import layer_norm, rms_norm, softmax
from port.ops.sort import sorted_order

Value = Lazy | Pending | list[Tensor]
Replacement = Callable[[list[Tensor]], list[Tensor]]

_FUSING = ("view", "apply", "reduce", "update")  # these read an expression as well as they read a tensor


@dataclass(frozen=True)
class Machine:
    """What all evaluations of one program share. `replacements` are the porter's functions, by their numbers."""

    nodes: Sequence[Node]
    weights: Weights
    precision: Float
    replacements: Mapping[int, Replacement]


class Evaluation:
    """Computes the `wanted` nodes from those `given`. It may update the `writable` among them in place.

    `status`, a u32, is lowered to the number of any node that is given an index out of range. `enter` is told the
    module that the coming work belongs to.
    """

    def __init__(
        self,
        machine: Machine,
        wanted: Sequence[int],
        given: Mapping[int, Tensor],
        *,
        writable: Sequence[int] = (),
        status: Tensor | None = None,
        enter: Callable[[str], None] = lambda module: None,
    ) -> None:
        self._machine, self._nodes, self._weights = machine, machine.nodes, machine.weights
        self._device, self._wanted, self._status, self._enter = machine.weights.device, wanted, status, enter
        self._users: dict[int, list[int]] = {place: [] for place in needed(self._nodes, wanted, given)}
        self._order = [place for place in self._users if place not in given]
        for place in self._order:
            for source in self._nodes[place].inputs:
                self._users[source].append(place)
        self._storage = Storage(self._nodes, self._users, wanted, machine.precision)
        self._values: dict[int, Value] = {n: Lazy.of(tensor) for n, tensor in given.items() if n in self._users}
        self._copies: dict[int, dict[DType | None, Tensor]] = {}  # in row-major order, for the tuned kernels
        self._writable = set(writable)
        self._module = ""

    def run(self) -> list[Lazy]:
        left = Counter({place: len(users) + (place in self._wanted) for place, users in self._users.items()})
        for place in self._order:
            node = self._nodes[place]
            self._switch(node.module)
            if node.op != "constant":
                self._values[place] = self._settled(place, getattr(self, f"_{node.op}")(place, node))
            for source in node.inputs:
                left[source] -= 1
                if not left[source]:
                    self._values.pop(source, None)
                    self._copies.pop(source, None)
        return [self._array(place) for place in self._wanted]

    def _switch(self, module: str) -> None:
        self._module = module
        self._enter(module)

    def _has_one_user(self, place: int) -> bool:
        return len(self._users[place]) + (place in self._wanted) == 1

    def _settled(self, place: int, value: Value) -> Value:
        """Work that several nodes read is done once, unless it is cheaper to repeat than to store."""
        if isinstance(value, list):
            return value
        if value.shape != self._nodes[place].shape:
            raise ValueError(f"Node {place} gives {list(value.shape)}, and not the shape that it declares.")
        if self._has_one_user(place):
            return value
        if isinstance(value, Pending):
            return self._finish(place, value)
        is_fused = all(self._nodes[user].op in _FUSING for user in self._users[place])
        return value if value.is_cheap and is_fused else value.stored(self._storage.of(place))

    def _finish(self, place: int, pending: Pending) -> Lazy:
        kernel, module = self._nodes[pending.node], self._module
        dtype = self._storage.of(place)
        if kernel.op in PRODUCTS:
            dtype = self._storage.of_product(pending.node, pending.last, is_stream="residual" in pending.fused)
        self._switch(kernel.module)
        result = pending.run(dtype=dtype, **pending.fused)
        self._switch(module)
        if result.shape != pending.stored:
            raise ValueError(f"Node {pending.node} gives {result}, and not the shape that it declares.")
        return Lazy.of(result).view(pending.layout, pending.shape)

    def _array(self, place: int) -> Lazy:
        node = self._nodes[place]
        value = self._values[place] if place in self._values else Lazy.of(self._weights.tensor(node.name, node.kind))
        if isinstance(value, Pending):
            value = self._values[place] = self._finish(place, value)
        assert isinstance(value, Lazy)
        return value

    def _arrays(self, places: Sequence[int]) -> list[Lazy]:
        return [self._array(place) for place in places]

    def _dense(self, place: int, dtype: DType | None = None) -> Tensor:
        node = self._nodes[place]
        if node.op == "constant":
            return self._weights.tensor(node.name, dtype or node.kind)
        copies = self._copies.setdefault(place, {})
        if dtype not in copies:
            copies[dtype] = self._array(place).dense(dtype)
        return copies[dtype]

    def _operands(self, node: Node, count: int) -> list[Tensor]:
        dtype = operand_type(self._nodes, node, self._machine.precision)
        return [self._dense(source, dtype) for source in node.inputs[:count]]

    def _full(self, place: int, node: Node) -> Lazy:
        return Lazy.full(self._device, node.shape, node.value, node.kind)

    def _empty(self, place: int, node: Node) -> Lazy:
        self._writable.add(place)
        return Lazy.of(self._device.empty(node.shape, self._storage.of(place)))

    def _view(self, place: int, node: Node) -> Value:
        (source,) = node.inputs
        value = self._values.get(source)
        if isinstance(value, Pending) and (viewed := value.viewed(node.layout, node.shape)):
            return viewed
        return self._array(source).view(node.layout, node.shape)

    def _apply(self, place: int, node: Node) -> Value:
        for own, others in ((node.inputs[-1], node.inputs[:-1]), (node.inputs[0], node.inputs[1:])):
            pending = self._values.get(own)
            if isinstance(pending, Pending) and pending.shape == node.shape and len(others) < 2:
                operands = self._arrays(others)
                fused = pending.combined(place, node.name, *operands) if others else pending.activated(place, node.name)
                if fused:
                    return fused
        return apply(node.name, *self._arrays(node.inputs))

    def _own_copy(self, place: int, source: int) -> Lazy:
        """Of the node `source`, for the node `place` to write to. It is the same memory if nothing else reads that."""
        self._writable.add(place)
        array = self._array(source)
        if source in self._writable and self._has_one_user(source):
            return array
        copy = Lazy.of(self._device.empty(array.shape, self._storage.of(place)))
        array.write(copy)
        return copy

    def _update(self, place: int, node: Node) -> Lazy:
        base, value = self._own_copy(place, node.inputs[0]), self._array(node.inputs[1])
        value.write(base.view(node.layout, value.shape))
        return base

    def _indices(self, place: int, sources: Sequence[int], sizes: Sequence[int]) -> list[Lazy]:
        for source, size in zip(sources, sizes, strict=False):
            if self._status and self._nodes[base_of(self._nodes, source)].op not in ("constant", "full"):
                index = self._array(source)
                zero, end = (Lazy.full(self._device, (), bound, "i32") for bound in (0, size))
                outside = apply("bitwise_or", apply("lt", index, zero), apply("ge", index, end))
                alarm = apply("where", outside, Lazy.full(self._device, (), math.inf, "f32"), zero)
                mark_non_finite(alarm.dense(), self._status, place)
        return self._arrays(sources)

    def _take(self, place: int, node: Node) -> Lazy:
        table = self._array(node.inputs[0])
        return table.take(self._indices(place, node.inputs[1:], table.shape))

    def _put(self, place: int, node: Node) -> Lazy:
        base, value = self._own_copy(place, node.inputs[0]), self._array(node.inputs[1])
        target = base.take(self._indices(place, node.inputs[2:], base.shape))
        if not isinstance(target.expression, Load):
            raise DeviceError(f"{node.module} scatters into {list(base.shape)}, which is more than this device binds.")
        if node.name:
            value.expand(target.shape).accumulate(node.name, target)
        else:
            value.expand(target.shape).write(target)
        return base

    def _reduce(self, place: int, node: Node) -> Lazy:
        return self._array(node.inputs[0]).reduce(node.name)

    def _scan(self, place: int, node: Node) -> Lazy:
        return self._array(node.inputs[0]).scan(node.name)

    def _argsort(self, place: int, node: Node) -> Lazy:
        return Lazy.of(sorted_order(self._dense(node.inputs[0]), descending=bool(node.value)))

    def _linear(self, place: int, node: Node) -> Pending:
        return Pending.of(place, node.shape, partial(linear, *self._operands(node, 2)), epilogue.LINEAR)

    def _product(self, place: int, node: Node) -> Lazy:
        x, weight = self._operands(node, 2)
        return Lazy.of(batched_linear(x, weight, self._storage.of(place)))

    def _conv(self, place: int, node: Node) -> Pending:
        (x,), (*pairs, groups) = self._operands(node, 1), node.numbers
        stride, padding, dilation = zip(pairs[::2], pairs[1::2], strict=True)
        layer = self._weights.filter(
            self._nodes[node.inputs[1]].name, Geometry(stride, padding, dilation, groups), x.dtype
        )
        return Pending.of(place, node.shape, partial(_convolve, x, layer), epilogue.CONV)

    def _attention(self, place: int, node: Node) -> Lazy:
        q, k, v = self._operands(node, 3)
        bias = self._dense(node.inputs[3], "f32") if node.inputs[3:] else None
        dtype = self._storage.of_product(place, place, is_stream=False)
        return Lazy.of(attention(q, k, v, bias=bias, scale=node.value, dtype=dtype))

    def _layer_norm(self, place: int, node: Node) -> Pending:
        x = self._dense(node.inputs[0])
        return Pending.of(place, node.shape, partial(layer_norm, x, eps=node.value), epilogue.LAYER_NORM)

    def _rms_norm(self, place: int, node: Node) -> Pending:
        x = self._dense(node.inputs[0])
        run = partial(rms_norm, x, weight=self._weights.ones(x.shape[-1]), eps=node.value)
        return Pending.of(place, node.shape, run, epilogue.RMS_NORM)

    def _softmax(self, place: int, node: Node) -> Lazy:
        return Lazy.of(softmax(self._dense(node.inputs[0]), self._storage.of(place)))

    def _override(self, place: int, node: Node) -> list[Tensor]:
        tensors = [self._dense(source, self._nodes[source].kind) for source in node.inputs]
        return self._machine.replacements[node.numbers[0]](tensors)

    def _result(self, place: int, node: Node) -> Lazy:
        results = self._values[node.inputs[0]]
        assert isinstance(results, list)
        tensor = results[node.numbers[0]]
        if tensor.size != node.size:
            raise ValueError(
                f"The override of {node.module} returns {tensor}, where the module gives {list(node.shape)}."
            )
        return Lazy.of(tensor).reshape(*node.shape).to(node.kind)


def _convolve(x: Tensor, layer: Filter, bias: Tensor | None = None, **fused: Any) -> Tensor:
    return conv2d(x, replace(layer, bias=bias) if bias else layer, **fused)

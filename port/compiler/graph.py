"""A model as a list of plain nodes with static shapes. It is the saved form too, so it holds numbers and names alone.

A node is a row-major array of f32 or i32. Truths are 0 and 1, and a complex array has a last axis of 2.

    input, constant, full, empty    `name` is a constant's among the weights; `value` is what fills
    view(x)                         x at the row-major indices that `layout` gives
    update(x, v)                    x, with v in place of that view
    apply(...)                      the function `name` of port/ops/functions.py, broadcast
    take(x, i...)                   x[i...]
    put(x, v, i...)                 x, with x[i...] set to v or, with a `name`, combined with v by that function
    reduce(x), scan(x)              by the function `name`, along the last axis
    argsort(x)                      along the last axis; descending if `value` is 1
    linear(x, w), product(x, w)     [M, K] by [N, K]; a product has one more axis in front, the batch
    conv(x, w)                      channels last; `numbers` are the strides, paddings, dilations and groups
    attention(q, k, v, [bias])      [tokens, heads, D]; `value` is the scale
    layer_norm(x), rms_norm(x)      over the last axis and without weights; `value` is epsilon
    softmax(x)                      over the last axis
    override(...), result(o, x)     the call of `overrides[numbers[0]]`; and its tensor numbers[0], which replaces x
    unsupported(...)                `name` is PyTorch's op. Only an override can take its place.
"""

import math
from collections.abc import Container, Iterable, Sequence
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from port.compiler.trees import Scalar, Tree
from port.ops.functions import Kind
from port.ops.layout import Layout

Op = Literal[
    "input", "constant", "full", "empty", "view", "update", "apply", "take", "put", "reduce", "scan", "argsort",
    "linear", "product", "conv", "attention", "layer_norm", "rms_norm", "softmax", "override", "result", "unsupported",
]  # fmt: skip
Count = Annotated[int, Field(ge=0, lt=2**31)]
HostType = Literal["float32", "complex64", "bool", "int64", "int32", "int16", "int8", "uint8"]

PRODUCTS = ("linear", "product", "conv", "attention")


class _Plain(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", ser_json_inf_nan="constants")


class Node(_Plain):
    op: Op
    inputs: tuple[Count, ...] = ()  # earlier nodes
    shape: tuple[Count, ...] = ()
    kind: Kind = "f32"
    module: str = ""
    name: str = ""
    value: float = 0
    numbers: tuple[Count, ...] = ()
    layout: Layout = Layout(())
    peaks: tuple[float, ...] = ()  # the largest magnitudes on the example: a product's operands', then its own

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class Slot(_Plain):
    """An argument or a result. `finite` says that a result was so on the example, and must stay so."""

    node: Count
    dtype: HostType
    finite: bool = False


class Change(_Plain):
    """An input that the model updates in place. One with an `initial` constant is the model's own state."""

    input: Count
    final: Count
    initial: str | None = None


class Call(_Plain):
    """The `index`-th call of a module, with its tensors by the slots of a dump. The calls inside it are `children`."""

    module: str
    index: Count
    inputs: dict[str, Count]
    outputs: dict[str, Count]
    children: tuple["Call", ...] = ()


class Override(_Plain):
    """What a porter's function gets in place of one call of a module."""

    module: str
    arguments: Tree
    result: Tree
    weights: dict[str, str]  # each one's constant, by its path in the module
    states: tuple[str, ...] = ()  # the paths of its tensors that change, whose nodes follow those of the arguments
    attributes: dict[str, Scalar | tuple[int, ...]]


class Graph(_Plain):
    nodes: tuple[Node, ...]
    positional: tuple[str, ...]  # the names of the arguments that may go by place
    arguments: Tree
    inputs: tuple[Slot, ...]
    result: Tree
    outputs: tuple[Slot, ...]
    changes: tuple[Change, ...]
    root: Call
    overrides: tuple[Override, ...]

    @model_validator(mode="after")
    def _check_references(self) -> Self:
        if any(source >= place for place, node in enumerate(self.nodes) for source in node.inputs):
            raise ValueError("a node reads one that does not come before it")
        boundaries = [n for call in calls_in(self.root) for n in (*call.inputs.values(), *call.outputs.values())]
        given = [*(slot.node for slot in self.inputs), *(change.input for change in self.changes)]
        if max([*self.results, *boundaries, *given], default=-1) >= len(self.nodes):
            raise ValueError("it names a node that it lacks")
        if (len(self.arguments.names()), len(self.result.names())) != (len(self.inputs), len(self.outputs)):
            raise ValueError("its arguments or results are not those of its nodes")
        return self

    @property
    def results(self) -> list[int]:
        return [*(slot.node for slot in self.outputs), *(change.final for change in self.changes)]

    def updated_arguments(self) -> list[str]:
        changed = {change.input for change in self.changes}
        return [name for name, slot in zip(self.arguments.names(), self.inputs, strict=True) if slot.node in changed]


def calls_in(call: Call) -> list[Call]:
    return [call, *(inner for child in call.children for inner in calls_in(child))]


def needed(nodes: Sequence[Node], wanted: Iterable[int], known: Container[int] = ()) -> list[int]:
    """In order, the nodes that `wanted` depend on, back to those that are known."""
    found, waiting = set(), list(wanted)
    while waiting:
        if (place := waiting.pop()) not in found:
            found.add(place)
            waiting += () if place in known else nodes[place].inputs
    return sorted(found)


def base_of(nodes: Sequence[Node], place: int) -> int:
    """The node whose values a view shows."""
    while nodes[place].op == "view":
        place = nodes[place].inputs[0]
    return place

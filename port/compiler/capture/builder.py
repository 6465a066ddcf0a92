"""A graph while it grows: equal nodes are shared, views of views are merged, and what nothing needs is dropped."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from port.compiler.graph import Node, needed
from port.gpu import Array
from port.io.checksums import checksum
from port.ops.functions import Kind
from port.ops.layout import Layout, Shape

_NEVER_SHARED = ("input", "empty", "update", "override", "unsupported")


class Builder:
    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.weights: dict[str, Array] = {}
        self.module = ""
        self._places: dict[Node, int] = {}
        self._names: dict[tuple[object, ...], str] = {}

    def add(self, op: Any, inputs: Iterable[int], shape: Shape, kind: Kind, **fields: Any) -> int:
        node = Node(op=op, inputs=tuple(inputs), shape=shape, kind=kind, **fields)
        if op in _NEVER_SHARED or node not in self._places:
            self._places[node] = len(self.nodes)
            self.nodes.append(node.model_copy(update={"module": self.module}))
        return self._places[node]

    def view(self, source: int, layout: Layout, shape: Shape) -> int:
        node = self.nodes[source]
        if node.shape == shape and layout == Layout.dense(node.size):
            return source
        if node.op == "full":
            return self.add("full", (), shape, node.kind, value=node.value)
        if node.op == "view" and (merged := node.layout.through(layout)):
            return self.view(node.inputs[0], merged, shape)
        return self.add("view", [source], shape, node.kind, layout=layout)

    def constant(self, array: Array, kind: Kind, name: str | None = None, *, may_be_full: bool = True) -> int:
        """One of equal values takes no memory, unless it is a vector, which the tuned kernels take as a tensor."""
        may_be_full &= array.size == 1 or array.size > max(array.shape)
        if may_be_full and array.flat[0] == array.flat[-1] and np.all(array == array.flat[0]):
            return self.add("full", (), array.shape, kind, value=float(array.flat[0]))
        return self.add("constant", (), array.shape, kind, name=self.keep(array, name))

    def keep(self, array: Array, name: str | None = None) -> str:
        """Its name among the weights. Layers often make the same table, and then share it."""
        key = (array.shape, array.dtype, checksum(array))
        if key not in self._names:
            name = name if name and name not in self.weights else f"{name or 'constant'}#{len(self.weights)}"
            self._names[key], self.weights[name] = name, array
        return self._names[key]

    def unsupported(self, name: str, inputs: Iterable[int], shape: Shape, kind: Kind) -> int:
        return self.add("unsupported", inputs, shape if math.prod(shape) < 2**31 else (), kind, name=name)

    def pruned(self, wanted: Iterable[int]) -> tuple[list[Node], dict[int, int]]:
        """The nodes that are needed, and the new place of each."""
        places = {old: new for new, old in enumerate(needed(self.nodes, wanted))}
        nodes = (self.nodes[old] for old in places)
        return [node.model_copy(update={"inputs": tuple(places[n] for n in node.inputs)}) for node in nodes], places

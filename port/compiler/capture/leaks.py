"""Finds what a trace took for a constant although it depends on the inputs.

The tracer cannot follow a value through another thread, a C extension, a pickle or text. So the model is traced again
on other values: whatever then differs between the two graphs came by such a way.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from port.compiler.graph import Node
from port.compiler.saved import Compiled
from port.gpu import Array

Variation = Callable[[Tensor], Tensor]

_LEAK = "a value computed outside PyTorch (by a thread, a C extension, a pickle or text) and first used"


def _stirred(x: Tensor) -> Tensor:
    """Indices stay in range and in order, and a positive definite matrix stays so."""
    if x.dtype == torch.bool:
        return ~x
    if x.is_floating_point() or x.is_complex():
        return _shrunk(x.flip(list(range(x.ndim)))) + 0.125
    return x // 2 if x.any() else x + 1


def _shrunk(x: Tensor) -> Tensor:
    return x * 0.75 if x.is_floating_point() or x.is_complex() else x


VARIATIONS: tuple[Variation, ...] = (_stirred, _shrunk)
"""Ways to make other inputs of the example. The second is for a model that raises on the first."""


def with_leaks_refused(compiled: Compiled, other: Compiled) -> Compiled:
    """Equal nodes are shared, so the graphs are walked side by side from their results, and not compared by place."""
    nodes = list(compiled.graph.nodes)
    waiting, seen = list(zip(compiled.graph.results, other.graph.results, strict=False)), set()
    while waiting:
        if (pair := waiting.pop()) in seen:
            continue
        seen.add(pair)
        node, twin = compiled.graph.nodes[pair[0]], other.graph.nodes[pair[1]]
        if _is_like(node, twin) and agree(_numbers(compiled, node), _numbers(other, twin)):
            waiting += zip(node.inputs, twin.inputs, strict=True)
        elif node.op != "unsupported":
            name = twin.name if twin.op == "unsupported" else _LEAK
            nodes[pair[0]] = Node(op="unsupported", shape=node.shape, kind=node.kind, module=node.module, name=name)
    return compiled._replace(graph=compiled.graph.model_copy(update={"nodes": tuple(nodes)}))


def _is_like(node: Node, twin: Node) -> bool:
    apart = {"inputs", "module", "peaks", "value", *(["name"] if node.op == "constant" else [])}
    is_same = all(getattr(node, field) == getattr(twin, field) for field in Node.model_fields.keys() - apart)
    return is_same and len(node.inputs) == len(twin.inputs)


def _numbers(compiled: Compiled, node: Node) -> Array:
    return compiled.weights[node.name] if node.op == "constant" else np.array(node.value)


def agree(first: Array, second: Array) -> bool:
    """A GPU may add in another order each time."""
    if (is_equal := np.array_equal(first, second)) or first.shape != second.shape or first.dtype.kind in "biu":
        return is_equal
    first, second = first.astype(np.complex64), second.astype(np.complex64)
    size = np.abs(first[np.isfinite(first)]).max(initial=0)
    return np.allclose(first, second, 0, 1e-4 * size, equal_nan=True)

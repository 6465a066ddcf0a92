"""Puts a porter's own functions in place of modules."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from port.compiler.evaluation import Machine
from port.compiler.graph import Graph, Node, Override, needed
from port.compiler.weights import Weights
from port.errors import InputError, UnsupportedError, did_you_mean
from port.gpu import DType, Tensor
from port.numerics import Float
from port.ops.layout import Layout
from port.verify.patterns import matcher

Overrides = Mapping[str, Callable[..., Any]]

_MODULES_SHOWN = 4

logger = logging.getLogger(__name__)


class ModuleView:
    """What an override gets in place of `self`: the module's weights as tensors, its plain attributes and its parts.

    Weights of two axes or more have the type `dtype`, that of the program's products. Other floats are f32.
    """

    def __init__(
        self, override: Override, weights: Weights, dtype: Float, states: Mapping[str, Tensor], prefix: str = ""
    ) -> None:
        self._override, self._weights, self._states, self._prefix = override, weights, states, prefix
        self.device, self.dtype, self.path = weights.device, dtype, f"{override.module}.{prefix}".rstrip(".")

    def __getattr__(self, name: str) -> Any:
        override, path = self._override, self._prefix + name
        if path in self._states:
            return self._states[path]
        if path in override.weights:
            array = self._weights.arrays[override.weights[path]]
            dtype: DType = "i32" if array.dtype.kind in "biu" else self.dtype if array.ndim > 1 else "f32"
            return self._weights.tensor(override.weights[path], dtype)
        if path in override.attributes:
            return override.attributes[path]
        known = [*override.weights, *override.states, *override.attributes]
        if not any(other.startswith(f"{path}.") for other in known):
            raise AttributeError(
                f"{override.module} has no weight or plain attribute {path!r}.{did_you_mean(path, known)}"
            )
        return ModuleView(override, self._weights, self.dtype, self._states, f"{path}.")

    def __getitem__(self, index: int | str) -> Any:
        return getattr(self, str(index))


def choose(overrides: Overrides, modules: Iterable[str]) -> dict[str, Callable[..., Any]]:
    """The function for each module that a pattern matches. Where several do, the first counts."""
    chosen, modules = dict[str, Callable[..., Any]](), list(modules)
    for pattern, function in overrides.items():
        if not callable(function):
            raise InputError(f"The override for {pattern!r} is a {type(function).__name__}, but must be a function.")
        if not (matches := list(filter(matcher([pattern]), modules))):
            raise InputError(
                f"The override {pattern!r} matches no module that the model calls or, in a saved program, none that "
                f"was overridden when it was compiled.{did_you_mean(pattern, modules)}"
            )
        chosen = dict.fromkeys(matches, function) | chosen
    return chosen


def assemble(graph: Graph, weights: Weights, precision: Float, chosen: Overrides) -> Machine:
    """A module that was compiled with an override, and now has none, runs as the compiler lowered it."""
    replacements = {
        number: partial(_call, chosen[override.module], override, partial(ModuleView, override, weights, precision))
        for number, override in enumerate(graph.overrides)
        if override.module in chosen
    }
    nodes = [_resolved(node, node.module in chosen) for node in graph.nodes]
    refuse_unsupported(nodes[place] for place in needed(nodes, graph.results))
    if lacking := sorted({override.module for override in graph.overrides}.difference(chosen)):
        logger.warning("No override was given for %s, so the compiler's own kernels run there.", _some(lacking))
    return Machine(nodes, weights, precision, replacements)


def _resolved(node: Node, is_overridden: bool) -> Node:
    if node.op != "result":
        return node
    lowered = {"op": "view", "inputs": node.inputs[1:], "layout": Layout.dense(node.size)}
    return node.model_copy(update={"inputs": node.inputs[:1]} if is_overridden else lowered)


def _call(
    function: Callable[..., Any], override: Override, view: Callable[..., ModuleView], tensors: list[Tensor]
) -> list[Tensor]:
    args, kwargs = override.arguments.build(rest := iter(tensors))
    module = view(dict(zip(override.states, rest, strict=True)))
    result, names = function(module, *args, **kwargs), override.result.names("its result")
    is_lone = isinstance(result, Tensor) and len(names) == 1
    results = [result] if is_lone else list(override.result.tensors(result, f"{override.module}'s result"))
    for name, tensor in zip(names, results, strict=True):
        if not isinstance(tensor, Tensor):
            raise InputError(f"The override of {override.module} gives a {type(tensor).__name__} as {name}: no Tensor.")
    return results


def refuse_unsupported(nodes: Iterable[Node]) -> None:
    modules: dict[str, dict[str, None]] = defaultdict(dict)
    for node in nodes:
        if node.op == "unsupported":
            modules[node.name][node.module] = None
    if modules:
        lines = "".join(f"\n  {name}, in {_some(list(paths))}" for name, paths in modules.items())
        raise UnsupportedError(
            f"These cannot be compiled:{lines}\nWrite those modules with other ops, or give them `overrides`."
        )


def _some(modules: Sequence[str]) -> str:
    more = len(modules) - _MODULES_SHOWN
    return ", ".join(modules[:_MODULES_SHOWN]) + (f" and {more} more" if more > 0 else "")

"""Notes each call of a module while the tracer runs: its tensors for `verify`, and the place of an override."""

from collections import Counter
from collections.abc import Container, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from torch import Tensor, nn

from port.compiler.capture.memory import host_array, kind_of, shape_of
from port.compiler.capture.tracer import Tracer, paused
from port.compiler.graph import Call, Override
from port.compiler.trees import Scalar, Tree, replaced
from port.reference import trees
from port.verify.dump import ROOT


def is_tensor(value: Any) -> bool:
    return isinstance(value, Tensor)


@dataclass
class OpenCall:
    module: str
    index: int
    inputs: dict[str, int]
    outputs: dict[str, int] = field(default_factory=dict)
    children: list["OpenCall"] = field(default_factory=list)
    arguments: tuple[Tree, list[int], int] | None = None  # of an override, and the count of escapes before it

    def boundaries(self) -> Iterator[int]:
        yield from (*self.inputs.values(), *self.outputs.values())
        for child in self.children:
            yield from child.boundaries()

    def closed(self, places: Mapping[int, int]) -> Call:
        inputs, outputs = ({s: places[n] for s, n in own.items() if n in places} for own in (self.inputs, self.outputs))
        children = tuple(child.closed(places) for child in self.children)
        return Call(module=self.module, index=self.index, inputs=inputs, outputs=outputs, children=children)


class Calls:
    def __init__(self, tracer: Tracer, overridden: Container[str]) -> None:
        self._tracer, self._overridden = tracer, overridden
        self._counts: Counter[str] = Counter()
        self._stack = [OpenCall(ROOT, 0, {})]
        self.overrides: list[Override] = []

    @property
    def root(self) -> OpenCall:
        return self._stack[0].children[0]

    @contextmanager
    def watching(self, root: nn.Module) -> Iterator[None]:
        with ExitStack() as hooks:
            for path, module in root.named_modules():
                before = partial(self._before, path or ROOT)
                hooks.callback(module.register_forward_pre_hook(before, with_kwargs=True).remove)
                hooks.callback(module.register_forward_hook(self._after).remove)
            yield

    def _nodes(self, leaves: Mapping[str, Any], constants_too: bool = False) -> dict[str, int]:
        tensors = trees.tensors(leaves).items()
        return {slot: self._tracer.read(x) for slot, x in tensors if constants_too or self._tracer.varies(x)}

    def _before(self, path: str, module: nn.Module, args: Any, kwargs: Any) -> None:
        call = OpenCall(path, self._counts[path], self._nodes(trees.arguments(args, kwargs)))
        if path in self._overridden:
            tree = Tree.of((args, kwargs), is_tensor)
            call.arguments = tree, list(map(self._tracer.read, tree.tensors((args, kwargs)))), len(self._tracer.escapes)
        self._counts[path] += 1
        self._stack[-1].children.append(call)
        self._stack.append(call)
        self._tracer.builder.module = path

    def _after(self, module: nn.Module, args: Any, output: Any) -> Any:
        call = self._stack.pop()
        if call.arguments:
            output = self._override(call.module, module, output, *call.arguments)
        call.outputs = self._nodes(trees.results(output), constants_too=len(self._stack) == 1)
        self._tracer.builder.module = self._stack[-1].module
        return output

    def _override(self, path: str, module: nn.Module, output: Any, arguments: Tree, given: list[int], seen: int) -> Any:
        """Each result keeps its lowered form as well, for a saved program that is loaded without the function."""
        tracer, builder = self._tracer, self._tracer.builder
        node, results = builder.add("override", given, (), "f32", numbers=(len(self.overrides),)), list[int]()
        escapes, tracer.escapes = tracer.escapes[seen:], tracer.escapes[:seen]

        def result(tensor: Tensor) -> Tensor:
            inputs = [node, escapes[0] if escapes else tracer.read(tensor)]
            results.append(builder.add("result", inputs, shape_of(tensor), kind_of(tensor), numbers=(len(results),)))
            return tracer.tensor_of(results[-1], tensor)

        with paused():
            named = (*module.named_parameters(remove_duplicate=False), *module.named_buffers(remove_duplicate=False))
            weights = {name: builder.keep(host_array(tensor), f"{path}.{name}") for name, tensor in named}
        tree = Tree.of(output, is_tensor)
        self.overrides.append(
            Override(module=path, arguments=arguments, result=tree, weights=weights, attributes=_attributes(module))
        )
        return replaced(output, is_tensor, result)


def _attributes(root: nn.Module) -> dict[str, Scalar]:
    return {
        f"{path}.{name}".lstrip("."): value
        for path, module in root.named_modules()
        for name, value in (vars(module) | module._parameters).items()
        if isinstance(value, Scalar) and not name.startswith("_")
    }

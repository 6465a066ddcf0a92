"""Notes each call of a module while the tracer runs: its tensors for `verify`, and the place of an override."""

from collections import Counter
from collections.abc import Container, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from torch import Tensor, nn

from port.compiler.capture.memory import host_array, kind_of, shape_of
from port.compiler.capture.state import tensor_attributes
from port.compiler.capture.tracer import Tracer, paused
from port.compiler.graph import Call, Override
from port.compiler.trees import Scalar, Tree, replaced
from port.reference import trees
from port.verify.dump import ROOT


def is_tensor(value: Any) -> bool:
    return isinstance(value, Tensor)


class _Entry(NamedTuple):
    """What an overridden module starts from."""

    arguments: Tree
    given: list[int]
    weights: dict[str, str]
    states: dict[str, int]  # its own tensors that depend on an input
    escapes: int  # how many came before


@dataclass
class OpenCall:
    module: str
    index: int
    inputs: dict[str, int]
    outputs: dict[str, int] = field(default_factory=dict)
    children: list["OpenCall"] = field(default_factory=list)
    entry: _Entry | None = None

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
                hooks.callback(module.register_forward_hook(partial(self._after, path or ROOT)).remove)
            yield

    def _nodes(self, leaves: Mapping[str, Any], constants_too: bool = False) -> dict[str, int]:
        tensors = trees.tensors(leaves).items()
        return {slot: self._tracer.read(x) for slot, x in tensors if constants_too or self._tracer.varies(x)}

    def _before(self, path: str, module: nn.Module, args: Any, kwargs: Any) -> None:
        call = OpenCall(path, self._counts[path], self._nodes(trees.arguments(args, kwargs)))
        if path in self._overridden:
            call.entry = self._entry(path, module, (args, kwargs))
        self._counts[path] += 1
        self._stack[-1].children.append(call)
        self._stack.append(call)
        self._tracer.builder.module = path

    def _entry(self, path: str, module: nn.Module, arguments: Any) -> _Entry:
        tracer, tree = self._tracer, Tree.of(arguments, is_tensor)
        own = dict[str, Tensor](module.named_parameters(remove_duplicate=False))
        own |= dict(module.named_buffers(remove_duplicate=False)) | {
            a.path: a.tensor for a in tensor_attributes(module)
        }
        states = {name: tracer.read(tensor) for name, tensor in own.items() if tracer.varies(tensor)}
        with paused():
            fixed = {name: host_array(tensor) for name, tensor in own.items() if name not in states}
        weights = {name: tracer.builder.keep(array, f"{path}.{name}") for name, array in fixed.items()}
        return _Entry(tree, list(map(tracer.read, tree.tensors(arguments))), weights, states, len(tracer.escapes))

    def _after(self, path: str, module: nn.Module, args: Any, output: Any) -> Any:
        while (call := self._stack.pop()).module != path:  # a part raised, and the model caught that
            self._stack[-1].children.extend(call.children)
            call.children = []
        if call.entry:
            output = self._override(call.module, module, output, call.entry)
        call.outputs = self._nodes(trees.results(output), constants_too=len(self._stack) == 1)
        self._tracer.builder.module = self._stack[-1].module
        return output

    def _override(self, path: str, module: nn.Module, output: Any, entry: _Entry) -> Any:
        """Each result keeps its lowered form as well, for a saved program that is loaded without the function."""
        tracer, builder = self._tracer, self._tracer.builder
        given, seen = [*entry.given, *entry.states.values()], entry.escapes
        node, results = builder.add("override", given, (), "f32", numbers=(len(self.overrides),)), list[int]()
        escapes, tracer.escapes = tracer.escapes[seen:], tracer.escapes[:seen]

        def result(tensor: Tensor) -> Tensor:
            inputs = [node, escapes[0] if escapes else tracer.read(tensor)]
            results.append(builder.add("result", inputs, shape_of(tensor), kind_of(tensor), numbers=(len(results),)))
            return tracer.tensor_of(results[-1], tensor)

        override = Override(
            module=path,
            arguments=entry.arguments,
            result=Tree.of(output, is_tensor),
            weights=entry.weights,
            states=tuple(entry.states),
            attributes=_attributes(module),
        )
        self.overrides.append(override)
        return replaced(output, is_tensor, result)


def _is_sizes(value: object) -> bool:
    return isinstance(value, tuple) and all(isinstance(part, int) for part in value)


def _attributes(root: nn.Module) -> dict[str, Scalar | tuple[int, ...]]:
    return {
        f"{path}.{name}".lstrip("."): value
        for path, module in root.named_modules()
        for name, value in (vars(module) | module._parameters).items()
        if (isinstance(value, Scalar) or _is_sizes(value)) and not name.startswith("_")
    }

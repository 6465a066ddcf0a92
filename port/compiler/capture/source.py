"""A model with its example: what is captured as a graph, and what is recorded to verify that."""

import inspect
import logging
from collections import Counter
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple, get_args
from unittest import mock

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from port.compiler.aliases import refuse_shared
from port.compiler.capture.attributes import are_only_overwritten, changed, snapshot
from port.compiler.capture.calls import Calls, is_tensor
from port.compiler.capture.leaks import VARIATIONS, Variation, agree, with_leaks_refused
from port.compiler.capture.memory import host_array, kind_of, saturated
from port.compiler.capture.rules import RULES
from port.compiler.capture.rules.reductions import topk
from port.compiler.capture.state import State, States, putting_back, tensor_attributes, was_replaced
from port.compiler.capture.tracer import Tracer, tensors_in
from port.compiler.graph import Change, Graph, HostType, Slot, base_of, needed
from port.compiler.host import device_array
from port.compiler.overrides import refuse_unsupported
from port.compiler.saved import Compiled
from port.compiler.trees import Tree, replaced
from port.errors import InputError, UnsupportedError
from port.gpu import Array
from port.reference.arithmetic import tf32
from port.reference.recorder import restoring
from port.verify.dump import ROOT
from port.verify.recording import record

_NAMES_SHOWN = 4

logger = logging.getLogger(__name__)


def _unchanged(x: Tensor) -> Tensor:
    return x


class _Traced(NamedTuple):
    compiled: Compiled
    states: list[State]
    reshapes_arguments: bool


class Source:
    """The model is left as it was found, and so is the example."""

    def __init__(self, model: nn.Module, args: Any, kwargs: Mapping[str, Any]) -> None:
        _check_model(model)
        self._model = model
        self._given = (tuple(args) if isinstance(args, tuple | list) else (args,), dict(kwargs))
        self._example = _copied(self._given)
        self._states = States()
        self.modules = [path or ROOT for path, _ in model.named_modules()]

    def capture(self, overridden: Container[str]) -> Compiled:
        """Only a run shows which of the model's tensors are state, so a model that has any is run again."""
        compiled, states, reshapes_arguments = self._first_trace(overridden)
        self._refuse_shared(compiled.graph, states)
        if reshapes_arguments:
            logger.warning(
                "The model grows an argument, or changes a plain value in one. A program changes only the values of "
                "tensors, so take the rest from its result."
            )
        self._states = States(states)
        self._check_repeatable(may_be_random=any(node.op == "unsupported" for node in compiled.graph.nodes))
        if states:
            compiled = self._trace(overridden).compiled
        for vary in VARIATIONS:
            with suppress(Exception):  # the model does not accept such inputs
                other = self._trace(overridden, vary).compiled
                break
        else:
            return compiled
        return with_leaks_refused(compiled, other)

    def record(self, folder: Path) -> None:
        """Measuring noise runs each module again. A model that this disturbs gets the nominal tolerances."""
        model, state = self._model, self._states.paths(self._model)
        with _inference(model):
            undisturbed = self._results()
        for measure_noise in (False,) if state is None else (True, False):
            with _inference(model), record(model, folder, measure_noise=measure_noise, state=state or ()):
                results = self._results()
            if _all_agree(results, undisturbed):
                return

    def _arguments(self, vary: Variation = _unchanged) -> Any:
        return replaced(self._example, is_tensor, lambda x: torch.empty_like(x).copy_(vary(x)))

    def _first_trace(self, overridden: Container[str]) -> _Traced:
        """The example keeps its order in memory, on which `view` depends, unless the model needs it contiguous."""
        try:
            return self._trace(overridden)
        except RuntimeError:
            if all(x.is_contiguous() for x in Tree.of(self._example, is_tensor).tensors(self._example)):
                raise
        self._example = replaced(self._example, is_tensor, Tensor.contiguous)
        return self._trace(overridden)

    def _refuse_shared(self, graph: Graph, states: Sequence[State]) -> None:
        """An argument may also be one of the model's own tensors."""
        named = _by_name(_positional(self._model), *self._given)
        arguments = dict(zip(graph.arguments.names(), graph.arguments.tensors(named), strict=True))
        attributes = [*self._model.named_parameters(), *((a.path, a.tensor) for a in tensor_attributes(self._model))]
        own = {f"self.{path}": tensor for path, tensor in attributes if tensor.layout == torch.strided}
        refuse_shared(arguments | own, graph.updated_arguments())
        for whole in (state.tensor for state in states if not state.table):
            name = next((name for name, x in own.items() if _shares_storage(x, [whole])), "self")
            refuse_shared(arguments | {name: whole}, [name])

    def _results(self, vary: Variation = _unchanged) -> list[Array]:
        args, kwargs = self._arguments(vary)
        with self._states.rewound():
            output = self._model(*args, **kwargs)
            return [host_array(tensor) for tensor in Tree.of(output, is_tensor).tensors(output)]

    def _check_repeatable(self, may_be_random: bool) -> None:
        """What a model remembers besides `_states`, such as a counter, would be compiled in as a constant."""
        with _inference(self._model):
            first, before = self._results(), snapshot(self._model)

        def repeats() -> bool:
            return _all_agree(first, self._results()) or may_be_random

        with _inference(self._model):
            for vary in (*VARIATIONS, _unchanged):  # the example itself is a fixed point of an average over calls
                with suppress(Exception):
                    self._results(vary)
                    break
            is_repeated, carried = repeats(), changed(before, snapshot(self._model))
            if is_repeated and (not carried or are_only_overwritten(self._model, carried, repeats)):
                return
        names = ", ".join(f"`{attribute.name}`" for attribute in carried[:_NAMES_SHOWN])
        raise UnsupportedError(
            f"The model keeps {names or 'state or draws random numbers'} in Python, so a second call or a later one "
            "can give another result, which it would not in a program. Pass such values as arguments, or keep them in "
            "buffers of fixed shapes."
        )

    def _trace(self, overridden: Container[str], vary: Variation = _unchanged) -> _Traced:
        model, (args, kwargs) = self._model, self._arguments(vary)
        named = {**dict(model.named_buffers()), **dict(model.named_parameters())}
        tracer = Tracer(RULES, named, _main_type(list(model.parameters()) or tensors_in((args, kwargs))))
        with _inference(model), self._states.rewound(vary), putting_back(tracer.overwritten):
            calls, trace = Calls(tracer, overridden), _Trace(tracer, _positional(model), args, kwargs, self._states.all)
            attributes = tensor_attributes(model)
            with _as_if_exporting(), calls.watching(model), tracer.tracing():
                output = model(*args, **kwargs)
            own = [State(whole) for whole, _ in tracer.overwritten if not trace.is_argument(whole)]
            compiled = trace.finish(output, calls)
            own += [state for state in attributes if was_replaced(tracer, state)]
            return _Traced(compiled, own, trace.arguments_afterwards() is None)


class _Trace:
    """The inputs of one traced run and, once it has ended, its graph."""

    def __init__(self, tracer: Tracer, positional: list[str], args: Any, kwargs: Any, states: Sequence[State]) -> None:
        self._tracer, self._positional, self._states = tracer, positional, states
        named = _by_name(positional, args, kwargs)
        self._named, self._arguments = named, Tree.of(named, is_tensor)
        self._given: list[Tensor] = list(self._arguments.tensors(named))
        self._example = [_example_array(*pair) for pair in zip(self._arguments.names(), self._given, strict=True)]
        self._inputs = [tracer.adopt(tensor) for tensor in self._given]
        self._initial = [tracer.builder.keep(host_array(s.tensor), tracer.memory.name_of(s.tensor)) for s in states]
        self._state_inputs = [tracer.adopt(state.tensor) for state in states]

    def is_argument(self, tensor: Tensor) -> bool:
        return _shares_storage(tensor, self._given)

    def finish(self, output: Any, calls: Calls) -> Compiled:
        tracer, builder, result = self._tracer, self._tracer.builder, Tree.of(output, is_tensor)
        tensors: list[Tensor] = list(result.tensors(output))
        if not tensors:
            raise InputError(f"The model returns a {type(output).__name__} that holds no tensor: nothing to compile.")
        outputs, changes = [tracer.read(tensor) for tensor in tensors], self._changes()
        results = [*outputs, *(final for _, final, _ in changes)]
        if tracer.escapes:
            refuse_unsupported(builder.nodes[place] for place in needed(builder.nodes, [*results, *tracer.escapes]))
        live = set(needed(builder.nodes, results))
        boundaries = [place for place in calls.root.boundaries() if base_of(builder.nodes, place) in live]
        nodes, places = builder.pruned([*live, *boundaries, *self._inputs, *self._state_inputs])
        graph = Graph(
            nodes=tuple(nodes),
            positional=tuple(self._positional),
            arguments=self._arguments,
            inputs=tuple(
                Slot(node=places[n], dtype=_host_type(x)) for n, x in zip(self._inputs, self._given, strict=True)
            ),
            result=result,
            outputs=tuple(_result_slot(places[n], x) for n, x in zip(outputs, tensors, strict=True)),
            changes=tuple(Change(input=places[n], final=places[final], initial=name) for n, final, name in changes),
            root=calls.root.closed(places),
            overrides=tuple(calls.overrides),
        )
        used = {node.name for node in nodes if node.op == "constant"}.union(self._initial)
        used.update(name for override in graph.overrides for name in override.weights.values())
        return Compiled(graph, {name: array for name, array in builder.weights.items() if name in used}, self._example)

    def _changes(self) -> list[tuple[int, int, str | None]]:
        """Each input that changes, its final node, and the name of its first value if it is state."""
        changes: list[tuple[int, int, str | None]] = []
        written = [whole for whole, _ in self._tracer.overwritten]
        for node, tensor in zip(self._inputs, self.arguments_afterwards() or self._given, strict=True):
            if tensor.numel() and ((final := self._tracer.read(tensor)) != node or _shares_storage(tensor, written)):
                changes.append((node, final, None))
        for node, name, (tensor, table, key, _) in zip(self._state_inputs, self._initial, self._states, strict=True):
            changes.append((node, self._tracer.read(table[key] if table else tensor), name))
        return changes

    def arguments_afterwards(self) -> list[Tensor] | None:
        """None if more than their values changed. A tensor that is replaced by one like it counts as updated."""
        if Tree.of(self._named, is_tensor) == self._arguments:
            now: list[Tensor] = list(self._arguments.tensors(self._named))
            if all((a.shape, a.dtype) == (b.shape, b.dtype) for a, b in zip(now, self._given, strict=True)):
                return now
        return None


def _check_model(model: nn.Module) -> None:
    if not isinstance(model, nn.Module):
        raise InputError(f"`model` is a {type(model).__name__}, but must be a torch.nn.Module. Wrap it in one.")
    for path, module in model.named_modules():
        if isinstance(module, torch.jit.ScriptModule):
            raise InputError(f"{path or 'The model'} is TorchScript, which hides its parts. Use the Python module.")
    for name, tensor in (*model.named_parameters(), *model.named_buffers()):
        if nn.parameter.is_lazy(tensor) or tensor.is_meta:
            raise InputError(f"{name} has no values yet. Load the model's weights first, or call a lazy model once.")


def _shares_storage(tensor: Tensor, others: Sequence[Tensor]) -> bool:
    return any(tensor.untyped_storage() is other.untyped_storage() for other in others)


def _main_type(tensors: Sequence[Tensor]) -> torch.dtype:
    """The type of most of their floats."""
    sizes = Counter({torch.float32: 0})
    for tensor in filter(Tensor.is_floating_point, tensors):
        sizes[tensor.dtype] += tensor.numel() * (tensor.dtype.itemsize > 1)
    return sizes.most_common(1)[0][0]


def _copied(example: Any) -> Any:
    def copy(value: Tensor | Array) -> Tensor:
        tensor = value.detach() if isinstance(value, Tensor) else torch.tensor(value.copy())
        return tensor.resolve_conj().clone()

    return replaced(example, lambda value: isinstance(value, Tensor | np.ndarray), copy)


def _all_agree(first: Sequence[Array], second: Sequence[Array]) -> bool:
    return len(first) == len(second) and all(map(agree, first, second))


def _positional(model: nn.Module) -> list[str]:
    parameters = inspect.signature(model.forward).parameters.values()
    return [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]


def _by_name(positional: Sequence[str], args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    names = [*positional, *map(str, range(len(positional), len(args)))]
    return {**dict(zip(names, args, strict=False)), **kwargs}


def _example_array(name: str, tensor: Tensor) -> Array:
    array = host_array(tensor)
    if kind_of(tensor) == "i32" and saturated(array) is None:
        raise InputError(f"`{name}` has values beyond 32 bits, in which integers are run.")
    return device_array(array, kind_of(tensor))


def _host_type(tensor: Tensor) -> Any:
    name = str(tensor.dtype).removeprefix("torch.")
    others = "complex64" if tensor.is_complex() else "float32" if tensor.is_floating_point() else "int64"
    return name if name in get_args(HostType) else others


def _result_slot(node: int, tensor: Tensor) -> Slot:
    return Slot(node=node, dtype=_host_type(tensor), finite=kind_of(tensor) == "f32" and bool(tensor.isfinite().all()))


class _StableSorts(TorchFunctionMode):
    """PyTorch may put equal keys, or an unsorted top k, in any order. The recording must take ours."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (torch.sort, torch.argsort, Tensor.sort, Tensor.argsort):
            named = dict(zip(("dim", "descending"), args[1:], strict=False)) | (kwargs or {})
            return func(*args[:1], **named | {"stable": True})
        if func in (torch.topk, Tensor.topk) and "out" not in (kwargs or {}):
            return _stable_topk(*args, **kwargs or {})
        return func(*args, **kwargs or {})


def _stable_topk(input: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> Any:
    values, indices = topk(input, k, dim, largest)
    return torch.return_types.topk((values, indices))


@contextmanager
def _inference(model: nn.Module) -> Iterator[None]:
    """Eval mode and true f32. The modules get their attributes back afterwards, their mode among them."""
    with restoring(model), torch.no_grad(), tf32(False), _StableSorts(), ExitStack() as stack:
        stack.callback(torch.backends.mha.set_fastpath_enabled, torch.backends.mha.get_fastpath_enabled())
        torch.backends.mha.set_fastpath_enabled(False)  # it passes nested tensors between modules
        stack.enter_context(torch.compiler.set_stance("force_eager"))  # for parts under torch.compile
        model.eval()
        yield


@contextmanager
def _as_if_exporting() -> Iterator[None]:
    """Libraries ask these before they look at a tensor's values, for instance to leave out a mask of ones."""
    with ExitStack() as flags:
        for flag in ("_is_compiling_flag", "_is_exporting_flag"):
            flags.enter_context(mock.patch.object(torch.compiler, flag, True, create=True))
        # nn.Transformer does not ask. Unless it is told that a mask is causal, the mask alone gives the same result.
        hint = "torch.nn.modules.transformer._detect_is_causal_mask"
        flags.enter_context(mock.patch(hint, lambda mask, is_causal=None, size=None: is_causal is True))
        yield

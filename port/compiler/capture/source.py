"""A model with its example: what is captured as a graph, and what is recorded to verify that."""

import inspect
import logging
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple, get_args
from unittest import mock

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from port.compiler.capture.calls import Calls, is_tensor
from port.compiler.capture.leaks import VARIATIONS, Variation, agree, with_leaks_refused
from port.compiler.capture.memory import host_array, kind_of, saturated
from port.compiler.capture.rules import RULES
from port.compiler.capture.rules.reductions import topk
from port.compiler.capture.state import State, States, putting_back, tensor_attributes, was_replaced
from port.compiler.capture.tracer import Tracer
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
        self._example = _copied((tuple(args) if isinstance(args, tuple | list) else (args,), dict(kwargs)))
        self._states = States()
        self.modules = [path or ROOT for path, _ in model.named_modules()]

    def capture(self, overridden: Container[str]) -> Compiled:
        """Only a run shows which of the model's tensors are state, so a model that has any is run again."""
        compiled, states, reshapes_arguments = self._trace(overridden)
        if reshapes_arguments:
            logger.warning(
                "The model grows an argument, or changes a plain value in one. A program changes only the values of "
                "tensors, so take the rest from its result."
            )
        self._states = States(states)
        if all(node.op != "unsupported" for node in compiled.graph.nodes):  # random numbers would never repeat
            self._check_repeatable()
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
        return _copied(replaced(self._example, is_tensor, vary))

    def _results(self, vary: Variation = _unchanged) -> list[Array]:
        args, kwargs = self._arguments(vary)
        with self._states.rewound():
            output = self._model(*args, **kwargs)
            return [host_array(tensor) for tensor in Tree.of(output, is_tensor).tensors(output)]

    def _check_repeatable(self) -> None:
        """What a model remembers besides `_states`, such as a counter, would be compiled in as a constant."""
        with _inference(self._model):
            first = self._results()
        with _inference(self._model):
            for vary in (*VARIATIONS, _unchanged):  # the example itself is a fixed point of an average over calls
                with suppress(Exception):
                    self._results(vary)
                    break
            second = self._results()
        if not _all_agree(first, second):
            raise UnsupportedError(
                "The example gives another result in a second call of the model, which it would not in a program. It "
                "keeps state in Python, such as a counter, a list or an attribute that starts as None, or draws random "
                "numbers there. Pass those as arguments, or keep the state in a buffer of a fixed shape."
            )

    def _trace(self, overridden: Container[str], vary: Variation = _unchanged) -> _Traced:
        model, (args, kwargs) = self._model, self._arguments(vary)
        tracer = Tracer(RULES, {**dict(model.named_buffers()), **dict(model.named_parameters())})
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
        names = [*positional, *map(str, range(len(positional), len(args)))]
        named = dict(zip(names, args, strict=False)) | kwargs
        self._named, self._arguments = named, Tree.of(named, is_tensor)
        self._given: list[Tensor] = list(self._arguments.tensors(named))
        self._example = [_example_array(*pair) for pair in zip(self._arguments.names(), self._given, strict=True)]
        self._inputs = [tracer.adopt(tensor) for tensor in self._given]
        self._initial = [tracer.builder.keep(host_array(s.tensor), tracer.memory.name_of(s.tensor)) for s in states]
        self._state_inputs = [tracer.adopt(state.tensor) for state in states]

    def is_argument(self, tensor: Tensor) -> bool:
        return any(tensor.untyped_storage() is given.untyped_storage() for given in self._given)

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
        for node, tensor in zip(self._inputs, self.arguments_afterwards() or self._given, strict=True):
            if tensor.numel() and (final := self._tracer.read(tensor)) != node:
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


def _copied(example: Any) -> Any:
    def copy(value: Tensor | Array) -> Tensor:
        tensor = value.detach() if isinstance(value, Tensor) else torch.tensor(value)
        return tensor.resolve_conj().clone(memory_format=torch.contiguous_format)

    return replaced(example, lambda value: isinstance(value, Tensor | np.ndarray), copy)


def _all_agree(first: Sequence[Array], second: Sequence[Array]) -> bool:
    return len(first) == len(second) and all(map(agree, first, second))


def _positional(model: nn.Module) -> list[str]:
    parameters = inspect.signature(model.forward).parameters.values()
    return [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]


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

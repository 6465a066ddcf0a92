"""Watches any `nn.Module` through hooks, and hands each call's tensors to a sink as they appear."""

import contextvars
import logging
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from port.reference import trees
from port.reference.arithmetic import ARITHMETICS, Arithmetic, Noise, RoundedToF16, each_leaf, noise_between

Measured = Mapping[str, Mapping[str, Noise]]
"""Noise by mode (`isolated` or `accumulated`), then by precision."""

_Modules = Mapping[int, nn.Module]

logger = logging.getLogger(__name__)


class Sink(Protocol):
    def begin(
        self,
        module: str,
        index: int,
        kind: str,
        parent: int | None,
        where: Mapping[str, int],
        scalars: Mapping[str, trees.Scalar],
    ) -> int:
        """Opens the `index`-th call of a module and returns its number."""

    def add(self, call: int, slot: str, array: np.ndarray, noise: Measured) -> None: ...


@dataclass(frozen=True)
class Twin:
    """A copy of a network that computes as a port does at `precision`, and otherwise in f16.

    Only its modules at the paths in `changed` are worth running by themselves.
    """

    precision: str
    root: nn.Module
    changed: Collection[str]


@dataclass
class _Rerun:
    """A second run of one call, in another arithmetic."""

    follows_inner_calls: bool
    outputs: dict[str, Tensor] = field(default_factory=dict)
    inner: dict[tuple[str, str], deque[Tensor]] = field(default_factory=lambda: defaultdict(deque))


@dataclass
class _OpenCall:
    number: int
    reruns: dict[str, _Rerun] = field(default_factory=dict)
    isolated: dict[str, dict[str, Noise]] = field(default_factory=dict)  # of each output, by precision

    def next_inner(self, name: str, slot: str) -> dict[str, Tensor]:
        """By precision, a tensor of the next call inside this one, from the reruns that followed it."""
        return {key: queue.popleft() for key, rerun in self.reruns.items() if (queue := rerun.inner[name, slot])}


class Recorder:
    """Stores the calls of the modules that `wanted` names, and notes the largest magnitude in every module.

    With `measure`, each stored call is first run again from its own inputs in each arithmetic. That gives its
    outputs their *isolated* noise. The reruns of the outermost stored call give every tensor inside it its
    *accumulated* noise. A twin also gives a call's inputs an isolated noise, from the rerun of the call around it.
    """

    def __init__(self, sink: Sink, wanted: Callable[[str], bool], measure: bool) -> None:
        self.wanted = wanted
        self.where: dict[str, int] = {}
        self.state: list[tuple[nn.Module, str]] = []  # attributes that calls update, of which a rerun gets copies
        self._warned: set[str] = set()
        self._sink = sink
        self._measure = measure
        self._counts: Counter[str] = Counter()
        self._stack: list[_OpenCall | None] = []
        self._rerun: _Rerun | None = None
        self._peaks: dict[str, Tensor] = {}
        self._twin: Twin | None = None
        self._twins: dict[str, nn.Module] = {}

    @contextmanager
    def watching(self, root: nn.Module, name: str, prefix: str = "") -> Iterator[None]:
        """`root` is recorded as `name`, and the modules in it by their paths after `prefix`."""
        modules = {id(module): module for module in root.modules()}
        with ExitStack() as hooks:
            for path, module in root.named_modules():
                path = prefix + path if path else name
                before, after = partial(self._before, path, modules), partial(self._after, path)
                hooks.callback(module.register_forward_pre_hook(before, with_kwargs=True).remove)
                hooks.callback(module.register_forward_hook(after, always_call=True).remove)
                hooks.callback(module.register_forward_hook(self._after_forward, prepend=True).remove)
            yield

    @contextmanager
    def with_twin(self, twin: Twin, name: str) -> Iterator[None]:
        """Also measures against the twin of the network that is watched as `name`, without a prefix."""
        self._twin, self._twins = twin, {name: twin.root} | {p: twin.root.get_submodule(p) for p in twin.changed}
        with ExitStack() as hooks:
            for path, module in twin.root.named_modules():
                hooks.enter_context(module.register_forward_hook(partial(self._after_twin, path or name)))
            yield
        self._twin, self._twins = None, {}

    def note(self, name: str, tensors: Mapping[str, Tensor], noise: Mapping[str, Measured] | None = None) -> None:
        """Stores tensors that no module returns, by slot, as one call of `name`."""
        call = self._begin(name, "", {})
        for slot, tensor in tensors.items():
            self._sink.add(call, slot, trees.to_array(tensor), (noise or {}).get(slot, {}))
        self._counts[name] += 1

    def peaks(self) -> dict[str, float]:
        """The largest magnitude seen, stored or not, in each module's outputs and in each product's inputs."""
        return {name: float(peak) for name, peak in self._peaks.items()}

    def _begin(self, name: str, kind: str, scalars: Mapping[str, trees.Scalar]) -> int:
        parent = next((call.number for call in reversed(self._stack) if call), None)
        return self._sink.begin(name, self._counts[name], kind, parent, self.where, scalars)

    def _before(self, name: str, shared: _Modules, module: nn.Module, args: Any, kwargs: Any) -> None:
        leaves = trees.arguments(args, kwargs)
        if self._rerun:
            self._follow(self._rerun, name, leaves)
            return
        if getattr(getattr(module, "weight", None), "ndim", 0) >= 2:
            self._note_peak(f"{name}.in", leaves)
        call = None
        if self.wanted(name):
            call = _OpenCall(self._begin(name, type(module).__name__, trees.scalars(leaves)))
            self._store(name, call, leaves)
            if self._measure:
                call.reruns = self._reruns(name, shared, module, (args, kwargs))
        self._counts[name] += 1
        self._stack.append(call)

    def _after_forward(self, module: nn.Module, args: Any, output: Any) -> None:
        """A rerun leaves out the module's own hooks, so it is compared with what they have not yet changed."""
        if not self._rerun and self._stack and (call := self._stack[-1]):
            for slot, tensor in trees.tensors(trees.results(output)).items():
                again = {key: rerun.outputs[slot] for key, rerun in call.reruns.items() if slot in rerun.outputs}
                call.isolated[slot] = noises(tensor, again)

    def _after(self, name: str, module: nn.Module, args: Any, output: Any) -> None:
        leaves = trees.results(output)
        if self._rerun:
            self._follow(self._rerun, name, leaves)
            return
        self._note_peak(f"{name}.out", leaves)
        if self._stack and (call := self._stack.pop()):
            self._store(name, call, leaves)

    def _after_twin(self, name: str, module: nn.Module, args: Any, output: Any) -> None:
        if self._rerun:
            self._follow(self._rerun, name, trees.arguments(args, {}) | trees.results(output))

    def _reruns(self, name: str, shared: _Modules, module: nn.Module, given: Any) -> dict[str, _Rerun]:
        reruns = {key: self._run_again(kind(), shared, module, given, False) for key, kind in ARITHMETICS.items()}
        if self._twin and name in self._twins:
            reruns[self._twin.precision] = self._run_again(RoundedToF16(), shared, self._twins[name], given, True)
        return reruns

    def _run_again(self, arithmetic: Arithmetic, shared: _Modules, module: nn.Module, given: Any, twin: bool) -> _Rerun:
        """Not all code runs in another arithmetic. Where it fails, its tensors get the nominal tolerance."""
        self._rerun = rerun = _Rerun(follows_inner_calls=twin or not any(self._stack))
        try:
            args, kwargs = arithmetic.copy(given, shared)
            with restoring(module), self._on_copied_state(arithmetic), torch.no_grad(), arithmetic:
                run = module if twin else module.forward  # a twin's hooks are a part of it
                output = _context_apart().run(run, *args, **kwargs)
        except torch.OutOfMemoryError:
            raise
        except Exception as error:
            self._warn(module, arithmetic, error)
            return _Rerun(follows_inner_calls=False)
        finally:
            self._rerun = None
        rerun.outputs = {slot: arithmetic.convert(out) for slot, out in trees.tensors(trees.results(output)).items()}
        return rerun

    @contextmanager
    def _on_copied_state(self, arithmetic: Arithmetic) -> Iterator[None]:
        with ExitStack() as stack:
            for owner, name in self.state:
                stack.callback(setattr, owner, name, getattr(owner, name))
                setattr(owner, name, arithmetic.given(getattr(owner, name)))
            yield

    def _warn(self, module: nn.Module, arithmetic: Arithmetic, error: Exception) -> None:
        if (cause := repr(error)) not in self._warned:
            self._warned.add(cause)
            kinds = type(module).__name__, type(arithmetic).__name__
            logger.warning("%s cannot run in %s, so it gets the nominal tolerance: %s", *kinds, cause)

    def _follow(self, rerun: _Rerun, name: str, leaves: Mapping[str, Any]) -> None:
        if rerun.follows_inner_calls and self.wanted(name):
            for slot, tensor in trees.tensors(leaves).items():
                if tensor.is_floating_point():
                    rerun.inner[name, slot].append(tensor.to(torch.float32, copy=True))

    def _store(self, name: str, call: _OpenCall, leaves: Mapping[str, Any]) -> None:
        enclosing = list(filter(None, self._stack))
        for slot, tensor in trees.tensors(leaves).items():
            noise = dict.fromkeys(("isolated", "accumulated"), call.isolated.get(slot, {}))
            if enclosing:
                inside = [outer.next_inner(name, slot) for outer in enclosing]
                noise["accumulated"] = noises(tensor, inside[0])
                if slot.startswith("in."):
                    noise["isolated"] = noises(tensor, {k: t for k, t in inside[-1].items() if k not in ARITHMETICS})
            self._sink.add(call.number, slot, trees.to_array(tensor), noise)

    def _note_peak(self, name: str, leaves: Mapping[str, Any]) -> None:
        for tensor in trees.tensors(leaves).values():
            if tensor.is_floating_point() and tensor.numel() and tensor.dtype.itemsize > 1 and not tensor.is_sparse:
                peak = tensor.detach().abs().max().float()  # it stays on the device, which need not be waited for
                self._peaks[name] = torch.maximum(self._peaks.get(name, peak).to(peak.device), peak)


def _context_apart() -> contextvars.Context:
    """With copies of its lists and dicts: hooks collect the real run's results in those, as in `transformers`."""
    context = contextvars.copy_context()
    for variable, value in list(context.items()):
        context.run(variable.set, each_leaf(lambda leaf: leaf, value))
    return context


@contextmanager
def restoring(module: nn.Module) -> Iterator[None]:
    """Takes back what a run sets, such as a table that a module builds or hooks that it installs on its first call."""
    own = ((vars(part), part._buffers, part._forward_pre_hooks, part._forward_hooks) for part in module.modules())
    tables: list[dict[Any, Any]] = [table for tables in own for table in tables]
    before = [dict(table) for table in tables]
    try:
        yield
    finally:
        for table, entries in zip(tables, before, strict=True):
            table.clear()
            table.update(entries)


def noises(golden: Tensor, others: Mapping[str, Tensor]) -> dict[str, Noise]:
    """The noise of each precision, given the same tensor from that precision's arithmetic."""
    return {key: noise for key, other in others.items() if (noise := noise_between(golden, other))}

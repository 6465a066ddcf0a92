"""Calls a whole graph. Inputs and results have fixed buffers, so that a call only replays recorded dispatches."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from port.compiler import host
from port.compiler.aliases import refuse_shared
from port.compiler.evaluation import Evaluation, Machine
from port.compiler.graph import Graph
from port.errors import InputError, NonFiniteError
from port.gpu import Tensor
from port.gpu.executor import Action, Executor, Read, Reading, Span
from port.gpu.recording import Recording
from port.ops.elementwise import mark_non_finite
from port.ops.lazy import Lazy

_ALL_IS_WELL = 2**32 - 1


class _ReadWatcher(Executor):
    """Notes an override that reads a tensor back. What it makes of that on the host cannot be replayed."""

    def __init__(self, inner: Executor) -> None:
        self.inner, self.has_read = inner, False

    def execute(self, action: Action, spans: Sequence[Span]) -> Reading | None:
        self.has_read |= isinstance(action, Read)
        return self.inner.execute(action, spans)


class Runner:
    def __init__(self, graph: Graph, machine: Machine) -> None:
        self._graph, self._machine, self._device = graph, machine, machine.weights.device
        inputs = [*(slot.node for slot in graph.inputs), *(change.input for change in graph.changes)]
        self._inputs = {place: self._buffer(place) for place in dict.fromkeys(inputs)}
        self._outputs = [self._buffer(slot.node) for slot in graph.outputs]
        self._names = graph.arguments.names()
        self._updated = graph.updated_arguments()
        self._well = self._device.upload(np.array([_ALL_IS_WELL], np.uint32))
        self._status = self._device.clone(self._well)
        self._recording: Recording | None = None
        self._may_record = False
        self.reset()

    def reset(self) -> None:
        for change in self._graph.changes:
            if change.initial:
                initial, kind = self._machine.weights.arrays[change.initial], self._graph.nodes[change.input].kind
                self._device.write(self._inputs[change.input], host.device_array(initial, kind))

    def __call__(self, given: Sequence[Any], enter: Callable[[str], None] | None = None) -> list[Tensor]:
        """With `enter`, the op code runs again and tells it each module."""
        graph, device = self._graph, self._device
        if self._updated:
            refuse_shared(dict(zip(self._names, given, strict=True)), self._updated)
        with device.lock:
            for name, value, slot in zip(self._names, given, graph.inputs, strict=True):
                host.feed(name, value, slot, graph.nodes[slot.node], self._inputs[slot.node])
            self._work(enter) if enter else self._run()
            results = [device.clone(buffer) if buffer.size else buffer for buffer in self._outputs]
            self._check()
            for name, value, slot in zip(self._names, given, graph.inputs, strict=True):
                if name in self._updated:
                    host.write_back(value, slot, self._inputs[slot.node])
        return [host.Result.of(result, slot.dtype) for result, slot in zip(results, graph.outputs, strict=True)]

    def _buffer(self, place: int) -> Tensor:
        return self._device.empty(self._graph.nodes[place].shape, self._graph.nodes[place].kind)

    def _run(self) -> None:
        """The first run uploads the weights, which a recording would do again each time."""
        if self._recording:
            self._recording.replay()
        elif self._may_record:
            self._recording = Recording(self._device, self._work)
        else:
            watcher = self._device.executor = _ReadWatcher(self._device.executor)
            try:
                self._work()
            finally:
                self._device.executor = watcher.inner
            self._may_record = not watcher.has_read

    def _work(self, enter: Callable[[str], None] = lambda module: None) -> None:
        graph, device = self._graph, self._device
        outputs = [(number, slot) for number, slot in enumerate(graph.outputs) if self._outputs[number].size]
        wanted = [*(slot.node for _, slot in outputs), *(change.final for change in graph.changes)]
        given = {place: buffer for place, buffer in self._inputs.items() if buffer.size}
        device.copy(self._well, self._status)
        writable = [change.input for change in graph.changes]
        arrays = Evaluation(self._machine, wanted, given, writable=writable, status=self._status, enter=enter).run()
        for (number, slot), array in zip(outputs, arrays, strict=False):
            enter(graph.nodes[slot.node].module)
            array.write(Lazy.of(self._outputs[number]))
            if slot.finite:
                mark_non_finite(self._outputs[number], self._status, len(graph.nodes) + number)
        self._keep(arrays[len(outputs) :])

    def _keep(self, finals: Sequence[Lazy]) -> None:
        """One input's new value may be another's old one, so all are computed before any is written."""
        moves = []
        for change, final in zip(self._graph.changes, finals, strict=True):
            buffer, tensor = self._inputs[change.input], final.tensor()
            if tensor is None or tensor.allocation is not buffer.allocation:
                moves.append((self._buffer(change.input), buffer))
                final.write(Lazy.of(moves[-1][0]))
        for source, buffer in moves:
            self._device.copy(source, buffer)

    def _check(self) -> None:
        mark, nodes = int(self._status.numpy()[0]), self._graph.nodes
        if mark < len(nodes):
            shape = list(nodes[nodes[mark].inputs[0]].shape)
            raise InputError(f"{nodes[mark].module} was given an index out of range for {shape}. Check the inputs.")
        if mark != _ALL_IS_WELL and not self._only_passes_on_a_mask():
            name = self._graph.result.names("result")[mark - len(nodes)]
            is_f16 = self._machine.precision == "f16"
            advice = " If they are far larger than the example, compile with them or at f32." if is_f16 else ""
            raise NonFiniteError(f"The model's {name} holds NaN or infinity. Check the inputs.{advice}")

    def _only_passes_on_a_mask(self) -> bool:
        """A result that was finite on the example may hold minus infinity if an input does."""
        inputs = (self._inputs[slot.node] for slot in self._graph.inputs)
        results = (buffer for buffer, slot in zip(self._outputs, self._graph.outputs, strict=True) if slot.finite)
        has_mask = any(np.isneginf(buffer.numpy()).any() for buffer in inputs if buffer.size)
        return has_mask and all((buffer.numpy() < np.inf).all() for buffer in results if buffer.size)

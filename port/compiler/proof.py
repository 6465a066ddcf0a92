"""Judges each module of a compiled graph against a recording of PyTorch, as `Replay` judges a port by hand."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from port.compiler.evaluation import Evaluation, Machine
from port.compiler.graph import PRODUCTS, Call, Graph, base_of, needed
from port.compiler.host import device_array
from port.compiler.precision import fits_f16, operand_type
from port.errors import GoldenError
from port.gpu import Array, Tensor
from port.gpu.tensor import NUMPY
from port.ops.layout import Layout
from port.verify.dump import Golden
from port.verify.headroom import Headroom, Peak
from port.verify.replay import Replay
from port.verify.results import Report


class Proof(Replay):
    """The verdict on a program. Modules that the compiler folded into constants are judged as parts of their parents.

    Each module runs twice. In the chain, it is computed from its children's results, so a fault between two children
    shows in the next one's input. Alone, it gets golden inputs, and is fused as the program fuses it.
    """

    def __init__(
        self, graph: Graph, machine: Machine, example: Sequence[Array], goldens: Path, only: Sequence[str] = ()
    ):
        super().__init__(goldens, machine.precision, only=only, require_all=False)
        self._machine, self._nodes, self._device = machine, machine.nodes, machine.weights.device
        self._overridden = {graph.overrides[number].module for number in machine.replacements}
        self._start = dict(zip((slot.node for slot in graph.inputs), example, strict=True))
        self._start |= {
            change.input: machine.weights.arrays[change.initial] for change in graph.changes if change.initial
        }
        self._chain = dict(self._start)
        self._results = graph.results
        with self._device.lock:
            self._visit(graph.root, is_root=True)
        self._chain.clear()

    def _visit(self, call: Call, is_root: bool = False) -> None:
        recorded = self._dump.call(call.module, call.index)
        slots = [
            slot for slot in call.outputs if recorded and self._matches(call.outputs[slot], recorded.tensors.get(slot))
        ]
        if is_root and (not recorded or len(slots) < sum(golden.array.size > 0 for golden in recorded.outputs)):
            raise GoldenError(f"{self._dump.path} holds other results than this program gives. Compile it again.")
        if not recorded or not slots:
            self._visit_children(call)
            return
        places = [
            call.inputs.get(g.slot) if self._matches(call.inputs.get(g.slot), g) else None for g in recorded.inputs
        ]
        wanted, runs = [call.outputs[slot] for slot in slots], 0

        def run(*inputs: Array) -> object:
            nonlocal runs
            runs += 1
            if runs == 1:
                self._visit_children(call)
                results: Sequence[Array | Tensor] = self._in_chain(wanted)
            else:
                given = {place: array for place, array in zip(places, inputs, strict=True) if place is not None}
                results = self._alone(wanted, self._start if is_root else given)
            by_key = {slot.removeprefix("out."): result for slot, result in zip(slots, results, strict=True)}
            return by_key.get("out", by_key)

        own = [
            g.array if place is None else self._in_chain([place])[0]
            for place, g in zip(places, recorded.inputs, strict=True)
        ]
        self._counts[call.module] = call.index
        self.watch(call.module, run)(*own)

    def _visit_children(self, call: Call) -> None:
        for child in () if call.module in self._overridden else call.children:
            self._visit(child)

    def _matches(self, place: int | None, golden: Golden | None) -> bool:
        """Code may take another way when it is captured, for instance making a mask that it otherwise leaves out."""
        return place is not None and golden is not None and 0 < golden.array.size == self._nodes[place].size

    def _evaluate(self, wanted: Sequence[int], known: Mapping[int, Array]) -> list[Tensor]:
        used = [place for place in needed(self._nodes, wanted, known) if place in known]
        given = {
            n: self._device.upload(device_array(known[n], self._nodes[n].kind).reshape(self._nodes[n].shape))
            for n in used
        }
        return [array.dense(array.kind) for array in Evaluation(self._machine, wanted, given).run()]

    def _in_chain(self, wanted: Sequence[int]) -> list[Array]:
        """Views are taken on the host, which spares the device a kernel for each."""
        bases = [base for base in {base_of(self._nodes, place) for place in wanted} if base not in self._chain]
        self._chain |= {n: tensor.numpy() for n, tensor in zip(bases, self._evaluate(bases, self._chain), strict=True)}
        return [self._viewed(place) for place in wanted]

    def _viewed(self, place: int) -> Array:
        node = self._nodes[place]
        if node.op != "view":
            return device_array(self._chain[place], node.kind)
        return _strided(np.ascontiguousarray(self._viewed(node.inputs[0])), node.layout).reshape(node.shape)

    def _alone(self, wanted: Sequence[int], inputs: Mapping[int, Array]) -> list[Tensor]:
        """What a module reads besides its arguments, such as a cache, comes from the chain."""
        known: dict[int, Array] = {}
        for place, array in inputs.items():
            self._plant(known, place, array)
        inside = set(known)
        for place in (used := needed(self._nodes, wanted, known)):
            if inside.intersection(self._nodes[place].inputs):
                inside.add(place)
        outside = {place: self._chain[place] for place in used if place in self._chain and place not in inside}
        return self._evaluate(wanted, outside | known)

    def _plant(self, known: dict[int, Array], place: int, array: Array) -> None:
        """The nodes inside a module view the base of its argument, and not the argument, so that gets the values."""
        node = self._nodes[place]
        if node.op != "view":
            known[place] = array
            return
        source, base = node.inputs[0], base_of(self._nodes, place)
        whole = known[source] if source == base and base in known else self._viewed(source)
        whole = np.array(whole, NUMPY[node.kind], order="C")
        view = _strided(whole, node.layout)
        view[...] = array.reshape(view.shape)
        self._plant(known, source, whole)

    def _report(self) -> Report:
        """Only the operands and results of products are held in f16. What was folded or dropped is not missing."""
        products = [self._nodes[n] for n in needed(self._nodes, self._results) if self._nodes[n].op in PRODUCTS]
        peaks = [
            Peak(f"{node.module} ({node.op})", max(node.peaks), operand_type(self._nodes, node, "f16") == "f16")
            for node in products
            if node.peaks
        ]
        kept = [node.module for node in products if not fits_f16(node) and self._precision == "f16"]
        report, headroom = super()._report(), Headroom(sorted(peaks, key=lambda peak: -peak.magnitude))
        return replace(report, missing=[], headroom=replace(headroom, kept_in_f32=tuple(dict.fromkeys(kept))))

    def __bool__(self) -> bool:
        return self.passed

    @property
    def report(self) -> Report:
        return self._report()


def _strided(array: Array, layout: Layout) -> Array:
    if not layout.fits(array.size):
        raise ValueError(f"{layout} is no view of {list(array.shape)}.")
    shape, strides = [size for size, _ in layout.axes], [stride * array.itemsize for _, stride in layout.axes]
    return np.lib.stride_tricks.as_strided(array.reshape(-1)[layout.offset :], shape, strides)

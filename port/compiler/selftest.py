"""Plants faults in a compiled graph, above all a parent's own between its children, and sees who is blamed."""

import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from port.compiler.graph import Node
from port.compiler.program import Program
from port.compiler.saved import Compiled
from port.verify.selftest.outcomes import Finding, Trial
from port.verify.stage import Target

STAGE = "compiled"


class Fault(NamedTuple):
    """`change` gives new fields for the `nth` node of `module` that has this op or function, given all nodes."""

    name: str
    module: str
    function: str
    nth: int
    change: Callable[[Node, Sequence[Node]], dict[str, Any]]
    cause: str

    def planted(self, compiled: Compiled) -> Compiled:
        nodes = list(compiled.graph.nodes)
        places = [
            n for n, node in enumerate(nodes) if node.module == self.module and self.function in (node.op, node.name)
        ]
        node = nodes[places[self.nth]]
        nodes[places[self.nth]] = node.model_copy(update=self.change(node, nodes))
        return compiled._replace(graph=compiled.graph.model_copy(update={"nodes": tuple(nodes)}))


def _only(operand: int) -> Callable[[Node, Sequence[Node]], dict[str, Any]]:
    return lambda node, _: {"name": "to_f32", "inputs": (node.inputs[operand],)}


def _normed_residual(node: Node, nodes: Sequence[Node]) -> dict[str, Any]:
    normed = max(
        n for n, other in enumerate(nodes) if other.module == f"{node.module}.norm1" and other.shape == node.shape
    )
    return {"inputs": (normed, node.inputs[1])}


FAULTS = [
    Fault("a residual is left out between children", "blocks.1", "add", 0, _only(1), "residual"),
    Fault("the residual is taken after the norm", "blocks.0", "add", 0, _normed_residual, "residual"),
    Fault("the last branch is subtracted", "blocks.1", "add", 1, lambda *_: {"name": "sub"}, "residual"),
    Fault("a scale between children is left out", "blocks.1", "mul", 0, _only(0), "scale"),
    Fault("a branch's scale is left out", "blocks.1", "mul", 1, _only(0), "residual"),
    Fault("attention is not scaled", "blocks.1.attn", "attention", 0, lambda *_: {"value": 1.0}, "attention"),
    Fault("a compiled layer loses its bias", "blocks.0.mlp.2", "add", 0, _only(0), "bias"),
    Fault("SiLU in place of GELU", "blocks.1.mlp.1", "gelu_erf", 0, lambda *_: {"name": "silu"}, "activation"),
]


def run_trials(target: Target) -> Iterator[Trial]:
    from port.compiler.capture import Source
    from port.compiler.capture.sample import sample

    source = Source(*sample(), {})
    compiled = source.capture(())
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        source.record(Path(scratch))
        for fault in (*FAULTS, None):
            start, faulty = time.monotonic(), fault.planted(compiled) if fault else compiled
            report = Program(faulty, target.precision, target.device, {}, Path(scratch)).verify().report
            expected = fault and Finding(STAGE, fault.module, fault.cause)
            trial = Trial.of(fault.name if fault else "the compiled model", expected, report, time.monotonic() - start)
            yield replace(trial, found=trial.found and replace(trial.found, stage=STAGE))

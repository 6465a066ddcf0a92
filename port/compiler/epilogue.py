"""A tuned kernel that is held back, so that the bias, activation, gate or residual after it can be fused in."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, get_args

from port.gpu import Tensor
from port.ops.expression import loads
from port.ops.layout import Layout, Shape, broadcast
from port.ops.lazy import Lazy
from port.ops.linear import Activation

# What a kernel can do to its result, in the order in which it does so, each with the keyword that asks for it.
Step = Literal["add a row", "mul a row", "add", "activate"]
Steps = tuple[tuple[Step, str], ...]

LINEAR: Steps = (("add a row", "bias"), ("activate", "activation"), ("mul a row", "gate"), ("add", "residual"))
LAYER_NORM: Steps = (("mul a row", "scale"), ("add a row", "shift"))
RMS_NORM: Steps = (("mul a row", "weight"), ("activate", "activation"))
CONV: Steps = (("add a row", "bias"), *LAYER_NORM, ("add", "residual"), ("activate", "activation"))


@dataclass(frozen=True)
class Pending:
    """`run(dtype=, **fused)` gives a tensor of `stored`, which `layout` views as `shape`."""

    node: int  # the kernel's own
    last: int  # the latest node that it computes
    run: Callable[..., Tensor]
    steps: Steps  # those still open
    stored: Shape
    shape: Shape
    layout: Layout
    fused: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, node: int, shape: Shape, run: Callable[..., Tensor], steps: Steps) -> "Pending":
        return cls(node, node, run, steps, shape, shape, Layout.dense(math.prod(shape)))

    def viewed(self, view: Layout, shape: Shape) -> "Pending | None":
        """If the view only rearranges it."""
        if view.size != self.layout.size or not view.fits(view.size):
            return None
        layout = self.layout.through(view)
        return replace(self, shape=shape, layout=layout) if layout and layout.inverse() else None

    def activated(self, node: int, function: str) -> "Pending | None":
        return self._with(node, "activate", lambda: function) if function in get_args(Activation) else None

    def combined(self, node: int, function: str, other: Lazy) -> "Pending | None":
        """With `other`, whose shape broadcasts to this one's."""
        back = self.layout.inverse()
        spread = other.viewed(broadcast(other.shape, self.shape), self.shape)
        arranged = back and spread and spread.viewed(back, self.stored)
        if not arranged or function not in ("add", "mul") or other.kind != "f32":
            return None
        if row := _repeated_row(arranged):
            return self._with(node, "add a row" if function == "add" else "mul a row", lambda: row.dense("f32"))
        return self._with(node, "add", arranged.dense) if function == "add" and arranged.tensor() else None

    def _with(self, node: int, step: Step, argument: Callable[[], object]) -> "Pending | None":
        for place, (offered, keyword) in enumerate(self.steps):
            if offered == step:
                fused = {**self.fused, keyword: argument()}
                return replace(self, last=node, steps=self.steps[place + 1 :], fused=fused)
        return None


def _repeated_row(array: Lazy) -> Lazy | None:
    width = array.shape[-1]
    repeated = Layout.of([(array.size // width, 0), (width, 1)])
    if all(load.layout.through(repeated) == load.layout for load in loads(array.expression)):
        return array.viewed(Layout.dense(width), (width,))
    return None

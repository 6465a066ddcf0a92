"""What a fused kernel computes for each index: a tree of functions over loads and numbers."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from port.gpu import Tensor
from port.ops.functions import Kind
from port.ops.layout import Layout


class Pick(NamedTuple):
    """Moves an address by `stride` times an index that is itself computed. The index is clamped to `size`."""

    place: "Expression"
    size: int
    stride: int


@dataclass(frozen=True, eq=False)
class Load:
    tensor: Tensor  # flat
    layout: Layout
    picks: tuple[Pick, ...] = ()

    @property
    def kind(self) -> Kind:
        return "i32" if self.tensor.dtype in ("i32", "u32") else "f32"

    def span(self, indices: slice | None = None) -> slice:
        """A range of the tensor that holds all that these indices may reach."""
        span = self.layout.span(indices)
        return slice(span.start, span.stop + sum((pick.size - 1) * pick.stride for pick in self.picks))


@dataclass(frozen=True, eq=False)
class Number:
    value: float
    kind: Kind


@dataclass(frozen=True, eq=False)
class Apply:
    function: str
    operands: tuple["Expression", ...]
    kind: Kind


Expression = Load | Number | Apply


def parts(*roots: Expression) -> list[Expression]:
    """Each part once, after those that it is made of."""
    seen: dict[Expression, None] = {}

    def visit(expression: Expression) -> None:
        if expression not in seen:
            for operand in _operands(expression):
                visit(operand)
            seen[expression] = None

    for root in roots:
        visit(root)
    return list(seen)


def loads(*roots: Expression) -> list[Load]:
    return [part for part in parts(*roots) if isinstance(part, Load)]


def _operands(expression: Expression) -> Iterator[Expression]:
    if isinstance(expression, Apply):
        yield from expression.operands
    elif isinstance(expression, Load):
        yield from (pick.place for pick in expression.picks)


def with_layouts(root: Expression, change: Callable[[Layout], Layout | None]) -> Expression | None:
    """The same tree with each load's layout changed, or None if one cannot be."""
    new: dict[Expression, Expression] = {}
    for part in parts(root):
        if isinstance(part, Load):
            if (layout := change(part.layout)) is None:
                return None
            new[part] = Load(part.tensor, layout, tuple(pick._replace(place=new[pick.place]) for pick in part.picks))
        elif isinstance(part, Apply):
            new[part] = replace(part, operands=tuple(new[operand] for operand in part.operands))
        else:
            new[part] = part
    return new[root]

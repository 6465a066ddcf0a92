"""What is held in f16. Only the operands and results of products are, and only where the example leaves room."""

from collections.abc import Mapping, Sequence

from port.compiler.graph import PRODUCTS, Node
from port.gpu import DType
from port.numerics import Float

_LARGEST = 65504 / 4  # other inputs than the example may be larger
_SMALLEST = 2.0**-10  # of a tensor's largest value. Below it, the usual ones lose bits as subnormals.
_FEWEST_TERMS = 16  # shorter sums gain nothing, and are often of positions or angles


def fits_f16(node: Node) -> bool:
    return bool(node.peaks) and all(_SMALLEST <= peak <= _LARGEST or not peak for peak in node.peaks)


def operand_type(nodes: Sequence[Node], node: Node, precision: Float) -> Float:
    if node.op not in PRODUCTS or not fits_f16(node):
        return "f32"
    is_short = node.op in ("linear", "product") and nodes[node.inputs[0]].shape[-1] < _FEWEST_TERMS
    return "f32" if is_short else precision


class Storage:
    """The type in which each node of one evaluation is stored, if it is stored. `users` are those that read it."""

    def __init__(
        self, nodes: Sequence[Node], users: Mapping[int, list[int]], wanted: Sequence[int], precision: Float
    ) -> None:
        self._nodes, self._precision = nodes, precision
        self._readers: dict[int, set[str]] = {}
        for place in sorted(users, reverse=True):
            readers = [self._read_as(place, user) for user in users[place]]
            self._readers[place] = ({"result"} if place in wanted else set[str]()).union(*readers)

    def _read_as(self, place: int, user: int) -> set[str]:
        node = self._nodes[user]
        if node.op in ("view", "update"):
            return self._readers[user]
        return {"f32" if place in node.inputs[3:] else operand_type(self._nodes, node, self._precision)}

    def of(self, place: int) -> DType:
        """f16 if all that read it would round it anyway."""
        kind = self._nodes[place].kind
        return "f16" if kind == "f32" and self._readers[place] == {"f16"} else kind

    def of_product(self, place: int, last: int, is_stream: bool) -> DType:
        """For the product at `place`, with all up to `last` fused in. A residual stream stays in f32."""
        readers = self._readers[last]
        is_narrow = operand_type(self._nodes, self._nodes[place], self._precision) == "f16"
        may_round = is_narrow and fits_f16(self._nodes[last]) and "result" not in readers
        return "f16" if may_round and ("f16" in readers or not is_stream) else self.of(last)

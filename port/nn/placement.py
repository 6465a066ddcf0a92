"""Which of a run's long-lived tensors stay on the GPU. The networks ask by name; a memory plan gives the answers."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

from port.gpu import Tensor


@dataclass(frozen=True)
class Kind:
    """Tensors that cost alike when they leave the GPU. Each model declares its own."""

    description: str
    cost: float  # about how often a byte then crosses the bus in each step of the run; the cheapest leave first
    recomputed: bool = False  # made again at each use, not kept on the host
    start_only: bool = False  # gone before the first step


WEIGHTS = Kind("the weights", cost=5)


@dataclass(frozen=True)
class Item:
    kind: Kind
    name: str


class Placement:
    """Keeps everything on the GPU but the `evicted`. No choice changes any arithmetic.

    `sizes` has the GPU bytes that each item asked about takes, or would take.
    """

    def __init__(
        self, evicted: Collection[Item] = (), kind_of_weight: Callable[[str], Kind] = lambda _: WEIGHTS
    ) -> None:
        self._evicted, self._kind_of_weight = frozenset(evicted), kind_of_weight
        self.sizes: dict[Item, int] = {}

    def keeps(self, item: Item, like: Tensor, copies: int = 1) -> bool:
        """Whether to keep `item`, which is as large as `copies` of the tensor."""
        self.sizes[item] = copies * like.device.footprint(like.nbytes)
        return item not in self._evicted

    def place(self, kind: Kind, name: str, tensor: Tensor, copies: int = 1) -> Tensor:
        """The tensor, or its copy on the host. At most `copies` tensors of this name are alive between uses."""
        return tensor if self.keeps(Item(kind, name), tensor, copies) else tensor.device.offload(tensor)

    def weight(self, name: str, tensor: Tensor) -> Tensor:
        return self.place(self._kind_of_weight(name), name, tensor)

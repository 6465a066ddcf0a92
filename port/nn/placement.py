"""Which of a run's long-lived tensors stay on the GPU. The networks ask by name; a memory plan gives the answers."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum

from port.gpu import Tensor

Film = Callable[[], Tensor]

_READ_AT_START = re.compile(r"(^|\.)(cross_attn\.[kv]|text_embedding|time_embedding|time_projection)\.")


class Kind(Enum):
    """Listed by the time that a byte of each saves by staying on the GPU, most first."""

    ENCODER_FRAMES = "the VAE encoder's carried frames"
    DECODER_FRAMES = "the VAE decoder's carried frames"  # moved three times for each video frame
    CACHE = "the key-value cache"  # uploaded in each of a chunk's passes, and its newest part read back
    WEIGHTS = "the DiT's weights"  # uploaded in each pass
    FILMS = "the camera's scales and shifts"  # computed again in each pass
    START_WEIGHTS = "the prompt's and timesteps' weights"  # unused after the first chunk


@dataclass(frozen=True)
class Item:
    kind: Kind
    name: str


class Placement:
    """Keeps everything on the GPU but the `evicted`. No choice changes any arithmetic."""

    def __init__(self, evicted: frozenset[Item] = frozenset()) -> None:
        self._evicted = evicted

    def keeps(self, item: Item, like: Tensor, copies: int = 1) -> bool:
        """Whether to keep `item`, which is as large as `copies` of the tensor."""
        return item not in self._evicted

    def place(self, kind: Kind, name: str, tensor: Tensor, copies: int = 1) -> Tensor:
        """The tensor, or its copy on the host. At most `copies` tensors of this name are alive between uses."""
        return tensor if self.keeps(Item(kind, name), tensor, copies) else tensor.device.offload(tensor)

    def weight(self, name: str, tensor: Tensor) -> Tensor:
        return self.place(Kind.START_WEIGHTS if _READ_AT_START.search(name) else Kind.WEIGHTS, name, tensor)

    def film(self, name: str, prepare: Callable[[Tensor], Film], camera: Tensor, copies: int) -> Film:
        """A block's scale and shift: prepared now, in at most `copies` of the camera's size, or else at each use."""
        return prepare(camera) if self.keeps(Item(Kind.FILMS, name), camera, copies) else lambda: prepare(camera)()


class Census(Placement):
    """Keeps nothing, and notes the GPU bytes that keeping each item would take."""

    def __init__(self) -> None:
        super().__init__()
        self.sizes: dict[Item, int] = {}

    def keeps(self, item: Item, like: Tensor, copies: int = 1) -> bool:
        self.sizes[item] = copies * like.device.footprint(like.nbytes)
        return False

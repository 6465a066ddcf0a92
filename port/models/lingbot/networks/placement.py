"""The DiT's tensors that may leave the GPU when memory is short."""

import re
from collections.abc import Callable, Collection

from port.gpu import Tensor
from port.nn.placement import Item, Kind, Placement

Film = Callable[[], Tensor]

START_WEIGHTS = Kind("the prompt's and timesteps' weights", cost=0)  # unused after the first chunk
FILMS = Kind("the camera's scales and shifts", cost=1, recomputed=True)  # computed again in each pass
WEIGHTS = Kind("the DiT's weights", cost=5)  # uploaded in each of a chunk's passes
CACHE = Kind("the key-value cache", cost=6)  # likewise, and its newest part is read back

_READ_AT_START = re.compile(r"(^|\.)(cross_attn\.[kv]|text_embedding|time_embedding|time_projection)\.")


def evicting(items: Collection[Item]) -> Placement:
    return Placement(items, lambda name: START_WEIGHTS if _READ_AT_START.search(name) else WEIGHTS)


def film(placement: Placement, name: str, prepare: Callable[[Tensor], Film], camera: Tensor, copies: int) -> Film:
    """A block's scale and shift: prepared now, in at most `copies` of the camera's size, or else at each use."""
    return prepare(camera) if placement.keeps(Item(FILMS, name), camera, copies) else lambda: prepare(camera)()

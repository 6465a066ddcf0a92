"""How a port orders the values of a module's tensors, where that is not as PyTorch does."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from port.errors import InputError
from port.verify.dump import Call, Golden

Order = str | Sequence[int] | Callable[[np.ndarray], np.ndarray] | None
"""`"channels_last"`, the recorded axes in the port's order, or a function that rearranges a recorded array."""

_CHOICES = 'Give "channels_last", axes such as (0, 2, 3, 1), or a function that only rearranges an array.'


@dataclass(frozen=True)
class Layout:
    """One order for all of a module's tensors that have the axes for it, or one for each slot, such as `in.0`."""

    orders: Order | Mapping[str, Order] = None

    def check(self, calls: Sequence[Call]) -> None:
        """Refuses a layout that would be ignored."""
        goldens = [golden for call in calls for golden in call.tensors.values()]
        orders = self.orders if isinstance(self.orders, Mapping) else {None: self.orders}
        for slot, order in orders.items():
            meant = (golden for golden in goldens if slot in (None, golden.slot))
            if order is not None and all(self._places(golden) is None for golden in meant):
                shapes = {golden.slot: list(golden.array.shape) for golden in calls[0].tensors.values()}
                raise InputError(
                    f"The layout {self.orders!r} does not fit {calls[0].module}, which has {shapes}. {_CHOICES}"
                )

    def to_port(self, golden: Golden) -> np.ndarray:
        places = self._places(golden)
        return golden.array if places is None else golden.array.reshape(-1)[places]

    def to_recorded(self, golden: Golden, got: np.ndarray) -> np.ndarray:
        places = self._places(golden)
        if places is None or got.size != places.size:
            return got
        values = np.empty(got.size, got.dtype)
        values[places] = got.reshape(-1)
        return values

    def _places(self, golden: Golden) -> np.ndarray | None:
        """For each of the port's values, its place among the golden's."""
        order = self.orders.get(golden.slot) if isinstance(self.orders, Mapping) else self.orders
        if order is None:
            return None
        places = np.arange(golden.array.size).reshape(golden.array.shape)
        if callable(order):
            return _rearranged(order, places, golden)
        if isinstance(order, str):
            return np.moveaxis(places, 1, -1).ravel() if order == "channels_last" and places.ndim > 2 else None
        axes = [axis + places.ndim if axis < 0 else axis for axis in order]
        return places.transpose(axes).ravel() if sorted(axes) == list(range(places.ndim)) else None


def _rearranged(order: Callable[[np.ndarray], np.ndarray], places: np.ndarray, golden: Golden) -> np.ndarray:
    moved = np.ravel(order(places))
    if moved.dtype != places.dtype or not np.array_equal(np.sort(moved), places.ravel()):
        raise InputError(f"The layout changes, drops or repeats values of {golden.name}. {_CHOICES}")
    return moved

"""A program gives each argument memory of its own, so one that is updated may share none with another."""

from collections.abc import Iterable, Mapping
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds

from port.errors import InputError
from port.gpu import Array, Tensor

_MOST_WORK: Any = 10_000  # that NumPy spends on telling interleaved views apart


class _Place(NamedTuple):
    space: object  # within which addresses can be compared
    outline: Array  # has the addresses, and must never be read

    def __repr__(self) -> str:
        return f"_Place({self.space})"


def refuse_shared(tensors: Mapping[str, Any], updated: Iterable[str]) -> None:
    """`tensors` are arrays, torch tensors or ours, by name."""
    places = {name: place for name, tensor in tensors.items() if (place := _place(tensor))}
    bounds = {name: byte_bounds(place.outline) for name, place in places.items()}
    for name in filter(places.__contains__, updated):
        low, high = bounds[name]
        if _repeats(places[name]):
            raise InputError(f"The model updates `{name}`, whose elements share memory. Pass a contiguous copy.")
        for other, (start, end) in bounds.items():
            if start < high and low < end and other != name and _overlap(places[name], places[other]):
                raise InputError(
                    f"The model updates `{name}`, which shares memory with `{other}`. A program keeps them apart, so "
                    "its result could differ. Pass a copy for one of them."
                )


def _place(tensor: Any) -> _Place | None:
    if isinstance(tensor, np.ndarray):
        return _Place("cpu", tensor)
    if isinstance(tensor, Tensor):
        return _outlined(id(tensor.allocation), 1 + tensor.offset, (tensor.nbytes,), (1,), 1)  # 0 is no address
    if not hasattr(tensor, "data_ptr") or str(tensor.layout) != "torch.strided" or not tensor.numel():
        return None
    strides = tuple(stride * tensor.element_size() for stride in tensor.stride())
    return _outlined(str(tensor.device), tensor.data_ptr(), tuple(tensor.shape), strides, tensor.element_size())


def _outlined(space: object, address: int, shape: tuple[int, ...], strides: tuple[int, ...], item: int) -> _Place:
    fields = {"data": (address, True), "shape": shape, "strides": strides, "typestr": f"|V{item}", "version": 3}
    return _Place(space, np.asarray(SimpleNamespace(__array_interface__=fields)))


def _overlap(first: _Place, second: _Place) -> bool:
    try:
        return first.space == second.space and np.shares_memory(first.outline, second.outline, _MOST_WORK)
    except np.exceptions.TooHardError:
        return True


def _repeats(place: _Place) -> bool:
    """As an expanded tensor does, or a sliding window."""
    array, reach = place.outline, 0
    for stride, size in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if size > 1 and stride <= reach:
            return array.size > 0
        reach += stride * (size - 1)
    return False

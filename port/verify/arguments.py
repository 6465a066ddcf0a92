"""The arguments of a watched function, matched with the recorded inputs of its module."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from port.errors import InputError
from port.gpu import Tensor
from port.gpu.tensor import NUMPY
from port.verify.dump import Call, Golden
from port.verify.layouts import Layout
from port.verify.stage import Check, by_slot

Array = Tensor | np.ndarray


@dataclass(frozen=True)
class Arguments:
    call: Call
    args: Sequence[Any]
    kwargs: Mapping[str, Any]
    layout: Layout

    def positional(self) -> Iterator[tuple[int, Golden]]:
        """The places of the positional tensors, which stand for the recorded inputs in order."""
        goldens = iter(self.call.inputs)
        for place, own in enumerate(self.args):
            if not isinstance(own, Array):
                continue
            golden = next(goldens, None)
            if golden is None or golden.array.size != own.size:
                shapes = [list(golden.array.shape) for golden in self.call.inputs]
                raise InputError(
                    f"The port gives {self.call.module} a tensor {list(own.shape)} as argument {place}, but it was "
                    f"recorded with {shapes}. Pass tensors in the recorded order and sizes, and any others by keyword."
                )
            yield place, golden

    def named(self) -> dict[Golden, Array]:
        """The tensors in keywords, lists and dicts that have the place and the size of a recorded input."""
        nested = {place: own for place, own in enumerate(self.args) if not isinstance(own, Array)}
        leaves = by_slot("in", {**nested, **self.kwargs}).items()
        pairs = ((self.call.tensors.get(slot), own) for slot, own in leaves if isinstance(own, Array))
        return {golden: own for golden, own in pairs if golden and golden.array.size == own.size}

    def tensors(self) -> dict[Golden, Array]:
        return self.named() | {golden: self.args[place] for place, golden in self.positional()}

    def golden(self, named_too: bool) -> tuple[list[Any], dict[str, Any]]:
        """The same arguments, with golden values in the tensors."""
        named = {id(own): self._like(own, golden) for golden, own in self.named().items()} if named_too else {}
        args = [_swapped(own, named) for own in self.args]
        for place, golden in self.positional():
            args[place] = self._like(self.args[place], golden)
        return args, {key: _swapped(own, named) for key, own in self.kwargs.items()}

    def check(self, golden: Golden, got: Array) -> Check:
        return Check(golden, got, partial(self.layout.to_recorded, golden))

    def _like(self, own: Array, golden: Golden) -> Array:
        array = self.layout.to_port(golden).reshape(own.shape)
        return own.device.upload(array.astype(NUMPY[own.dtype])) if isinstance(own, Tensor) else array.astype(own.dtype)


def _swapped(value: Any, by_id: Mapping[int, Array]) -> Any:
    """A container is rebuilt only if something in it is swapped."""
    if not any(id(leaf) in by_id for leaf in by_slot("", value).values()):
        return value
    if isinstance(value, Mapping):
        return {key: _swapped(part, by_id) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return getattr(value, "_make", type(value))(_swapped(part, by_id) for part in value)
    return by_id[id(value)]

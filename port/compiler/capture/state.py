"""The tensors of a model's own that a call changes, and which a program therefore carries from call to call."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from port.compiler.capture.tracer import Tracer


class State(NamedTuple):
    """It changes in place, or by a new tensor being given to the attribute `table[key]`, whose name is `path`."""

    tensor: Tensor
    table: dict[str, Any] | None = None
    key: str = ""
    path: str = ""


def tensor_attributes(model: nn.Module) -> list[State]:
    return [
        State(value, table, key, f"{path}.{key}".lstrip("."))
        for path, module in model.named_modules()
        for table in (vars(module), module._buffers)
        for key, value in table.items()
        if isinstance(value, Tensor) and value.layout == torch.strided
    ]


def was_replaced(tracer: Tracer, state: State) -> bool:
    old, new = state.tensor, state.table and state.table.get(state.key)
    if not isinstance(new, Tensor) or new is old or (new.shape, new.dtype) != (old.shape, old.dtype):
        return False
    return tracer.varies(new) or not torch.equal(new, old)


@contextmanager
def putting_back(contents: Sequence[tuple[Tensor, Tensor]]) -> Iterator[None]:
    try:
        yield
    finally:
        for tensor, before in contents:
            tensor.copy_(before)


class States:
    """An attribute that is replaced starts from a copy, since others that go their own ways may share its tensor."""

    def __init__(self, found: Sequence[State] = ()) -> None:
        self.all = [state._replace(tensor=_dense_copy(state.tensor)) if state.table else state for state in found]
        self._first = [state.tensor.clone() for state in self.all]

    @contextmanager
    def rewound(self, vary: Callable[[Tensor], Tensor] = lambda x: x) -> Iterator[None]:
        """Afterwards the tensors have their values back. The attributes are for the caller to restore."""
        with putting_back([(state.tensor, state.tensor.clone()) for state in self.all]):
            for state, first in zip(self.all, self._first, strict=True):
                state.tensor.copy_(vary(first))
                if state.table:
                    state.table[state.key] = state.tensor
            yield

    def paths(self, model: nn.Module) -> list[str] | None:
        """The attribute that holds each; None if one lies elsewhere, as in a list, or in several."""
        attributes, paths = tensor_attributes(model), []
        for state in self.all:
            holders = [a.path for a in attributes if a.tensor.untyped_storage() is state.tensor.untyped_storage()]
            if not state.table and len(holders) != 1:
                return None
            paths.append(state.path or holders[0])
        return paths


def _dense_copy(tensor: Tensor) -> Tensor:
    return tensor.detach().clone(memory_format=torch.contiguous_format)

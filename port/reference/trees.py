"""Finds the tensors and numbers in any arguments or result, and names them by their place."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from port.checkpoint.pth import to_numpy

Scalar = bool | int | float | str


def arguments(args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """`in.0`, `in.1`, `in.mask` and so on. Objects such as caches are left closed."""
    return dict(_leaves("in", {**dict(enumerate(args)), **kwargs}, open_dataclasses=False))


def results(output: Any) -> dict[str, Any]:
    """`out`, or `out.0`, `out.logits` and so on."""
    return dict(_leaves("out", output, open_dataclasses=True))


def tensors(leaves: Mapping[str, Any]) -> dict[str, Tensor]:
    """Inside `torch.vmap` and its like, tensors have no values of their own, and are left out."""
    found = {slot: value for slot, value in leaves.items() if isinstance(value, Tensor)}
    return {slot: x for slot, x in found.items() if not torch._C._functorch.is_functorch_wrapped_tensor(x)}


def scalars(leaves: Mapping[str, Any]) -> dict[str, Scalar]:
    return {slot: value for slot, value in leaves.items() if isinstance(value, Scalar)}


def to_array(tensor: Tensor) -> np.ndarray:
    """On the host and row-major. A complex tensor gains a last axis of 2."""
    tensor = tensor.detach().to_dense().resolve_conj()
    tensor = (torch.view_as_real(tensor) if tensor.is_complex() else tensor).contiguous()
    return to_numpy(tensor.float() if tensor.is_floating_point() and tensor.dtype.itemsize == 1 else tensor)


def _leaves(slot: str, value: Any, open_dataclasses: bool) -> Iterator[tuple[str, Any]]:
    if isinstance(value, Mapping):
        parts = [(key, part) for key, part in value.items() if isinstance(key, str | int)]
    elif isinstance(value, list | tuple):
        parts = list(zip(getattr(value, "_fields", range(len(value))), value, strict=True))
    elif open_dataclasses and dataclasses.is_dataclass(value):
        parts = [(field.name, getattr(value, field.name)) for field in dataclasses.fields(value)]
    else:
        yield slot, value
        return
    for key, part in parts:
        yield from _leaves(f"{slot}.{key}", part, open_dataclasses)

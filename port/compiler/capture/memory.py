"""Which node each of PyTorch's storages holds.

A tensor is a strided view of a storage, so every view op and every update in place needs no rule of its own. A
storage without a node depends on no input: PyTorch has folded it, and it becomes a constant when it is first read.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from port.compiler.capture.builder import Builder
from port.gpu import Array
from port.ops.functions import Kind
from port.ops.layout import Layout, Shape
from port.reference.trees import to_array

_I32, _I64 = np.iinfo(np.int32), np.iinfo(np.int64)


class _Held(NamedTuple):
    node: int  # whose row-major order is the storage's
    dtype: torch.dtype


def kind_of(tensor: Tensor) -> Kind:
    return "f32" if tensor.is_floating_point() or tensor.is_complex() else "i32"


def shape_of(tensor: Tensor) -> Shape:
    return (*tensor.shape, 2) if tensor.is_complex() else tuple(tensor.shape)


def whole_storage(tensor: Tensor) -> Tensor:
    return tensor.new_empty(0).set_(tensor.untyped_storage())


def saturated(values: Array) -> Array | None:
    """Integers as i32, or None if they do not fit. The ends of int64 stand for "no limit", and become those of i32."""
    fitting = values.clip(_I32.min, _I32.max) if values.dtype == np.int64 else values
    is_kept = (fitting.astype(np.int32) == values) | (values == _I64.max) | (values == _I64.min)
    return np.asarray(fitting, np.int32) if np.all(is_kept) else None


def host_array(tensor: Tensor) -> Array:
    """A copy, in a type that the weights may have."""
    array = np.array(to_array(tensor.resolve_neg()))
    with np.errstate(over="ignore"):
        return array.astype(np.float32) if array.dtype == np.float64 else array


class Memory:
    """Its methods run torch, so the tracer must be paused."""

    def __init__(self, builder: Builder, named: Mapping[str, Tensor]) -> None:
        self._builder = builder
        self._held: Any = WeakIdKeyDictionary()
        self._constants: Any = WeakIdKeyDictionary()
        named = {name: tensor for name, tensor in named.items() if tensor.layout == torch.strided}
        self._names = {id(tensor.untyped_storage()): name for name, tensor in named.items()}
        self._named = [tensor.untyped_storage() for tensor in named.values()]  # so that the ids stay theirs

    def varies(self, tensor: Tensor) -> bool:
        return tensor.numel() > 0 and tensor.layout == torch.strided and tensor.untyped_storage() in self._held

    def read(self, tensor: Tensor) -> int:
        if not self.varies(tensor):
            return self._constant(tensor)
        held, shape, kind = self._held[tensor.untyped_storage()], shape_of(tensor), kind_of(tensor)
        if held.dtype != tensor.dtype.to_real():
            return self._builder.unsupported(f"a view of {held.dtype} as {tensor.dtype}", [held.node], shape, kind)
        node = self._builder.view(held.node, _layout(tensor), shape)
        if tensor.is_conj() or tensor.is_neg():
            signs = np.array([1, -1] if tensor.is_conj() else [1], np.float32) * np.float32(1 - 2 * tensor.is_neg())
            node = self._builder.add("apply", [node, self._builder.constant(signs, kind)], shape, kind, name="mul")
        return node

    def write(self, tensor: Tensor, node: int) -> None:
        """From now on, the tensor's elements are the node's."""
        if not tensor.numel():
            return
        storage, layout, dtype = tensor.untyped_storage(), _layout(tensor), tensor.dtype.to_real()
        size = storage.nbytes() // dtype.itemsize
        if layout.size == size and (back := layout.inverse()):
            node = node if layout.is_dense else self._builder.view(node, back, (size,))
        else:
            base = self._held[storage].node if storage in self._held else self._constant(_surroundings(tensor))
            node = self._builder.add(
                "update", [base, node], self._builder.nodes[base].shape, kind_of(tensor), layout=layout
            )
        self._held[storage] = _Held(node, dtype)

    def forget_constant(self, tensor: Tensor) -> None:
        self._constants.pop(tensor.untyped_storage(), None)

    def name_of(self, tensor: Tensor) -> str | None:
        return self._names.get(id(tensor.untyped_storage()))

    def _constant(self, tensor: Tensor) -> int:
        tensor = tensor.to_dense()
        known = self._constants.setdefault(tensor.untyped_storage(), {})
        key = (tensor.shape, tensor.stride(), tensor.storage_offset(), tensor.dtype, tensor.is_conj(), tensor.is_neg())
        if key not in known:
            known[key] = self._new_constant(tensor)
        node: int = known[key]
        return node

    def _new_constant(self, tensor: Tensor) -> int:
        """What is broadcast is stored once."""
        shape, kind = shape_of(tensor), kind_of(tensor)
        array: Array | None = host_array(tensor[tuple(slice(None if stride else 1) for stride in tensor.stride())])
        if array is not None and kind == "i32" and array.dtype != np.bool_:
            array = saturated(array)
        if array is None:
            return self._builder.unsupported("an integer beyond 32 bits", (), shape, kind)
        node = self._builder.constant(array, kind, self.name_of(tensor))
        if array.shape == shape:
            return node
        strides = [stride // array.itemsize for stride in np.broadcast_to(array, shape).strides]
        return self._builder.view(node, Layout.strided(shape, strides), shape)


def _surroundings(tensor: Tensor) -> Tensor:
    """Its storage without its own values, which are the example's. One value all around is stored once."""
    whole = whole_storage(tensor).clone()
    inside = torch.zeros_like(whole, dtype=torch.bool)
    inside.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset()).fill_(True)
    whole[inside] = 0 if inside.all() else whole[~inside][0]
    return whole[:1].expand_as(whole) if (whole == whole[0]).all() else whole


def _layout(tensor: Tensor) -> Layout:
    if not tensor.is_complex():
        return Layout.strided(tensor.shape, tensor.stride(), int(tensor.storage_offset()))
    return Layout.strided(shape_of(tensor), [*(2 * n for n in tensor.stride()), 1], 2 * int(tensor.storage_offset()))

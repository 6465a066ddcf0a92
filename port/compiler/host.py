"""Moves a program's arguments and results between the host's types and the device's f32 and i32."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from port.compiler.graph import HostType, Node, Slot
from port.errors import InputError
from port.gpu import Array, Tensor
from port.gpu.tensor import NUMPY
from port.ops.functions import Kind
from port.ops.lazy import Lazy


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Result(Tensor):
    """A tensor that reads back in the model's own type: bool and int64 are i32 on the device, and complex is pairs."""

    host_type: HostType = "float32"

    @classmethod
    def of(cls, tensor: Tensor, host_type: HostType) -> "Result":
        return cls(tensor.device, tensor.allocation, tensor.offset, tensor.shape, tensor.dtype, None, host_type)

    def numpy(self) -> Array:
        values = Tensor.numpy(self)
        return (
            values.view(np.complex64)[..., 0]
            if self.host_type == "complex64"
            else values.astype(self.host_type, copy=False)
        )


def device_array(array: Array, kind: Kind) -> Array:
    """Complex numbers become pairs."""
    if array.dtype.kind == "c":
        array = np.stack([array.real, array.imag], axis=-1)
    return array.astype(NUMPY[kind], copy=False)


def feed(name: str, given: Any, slot: Slot, node: Node, buffer: Tensor) -> None:
    """Copies an array, a tensor of PyTorch's or one of ours to an input's buffer."""
    if isinstance(given, Tensor):
        if given.device is not buffer.device or given.dtype in ("u8", "i8", "bf16"):
            raise InputError(
                f"`{name}` is {given}, but must be f32, f16 or i32 and on `program.device`. Pass an array."
            )
        _check(name, given.shape, "i" if given.dtype in ("i32", "u32") else "f", node.shape, slot.dtype)
        if buffer.size:
            Lazy.of(given).write(Lazy.of(buffer))
        return
    array = _as_array(name, given)
    _check(name, array.shape, array.dtype.kind, node.shape[: len(node.shape) - (slot.dtype == "complex64")], slot.dtype)
    if slot.dtype == "complex64":
        array = array.astype(np.complex64)
    elif node.kind == "i32" and not np.array_equal(array, array.astype(slot.dtype).astype(np.int32)):
        raise InputError(f"`{name}` has values that do not fit {slot.dtype.replace('64', '32')}, as which it is run.")
    if buffer.size:
        buffer.device.write(buffer, device_array(array, node.kind))


def _as_array(name: str, given: Any) -> Array:
    if hasattr(given, "detach"):
        given = given.detach().cpu().resolve_conj()
        given = given.float() if given.is_floating_point() else given
    try:
        array = np.asarray(given)
    except ValueError as error:
        raise InputError(f"`{name}` must be an array or a tensor: {error}") from error
    if array.dtype.kind not in "biufc" and array.dtype != NUMPY["bf16"]:
        raise InputError(f"`{name}` is a {type(given).__name__}, but must be an array of numbers or a tensor.")
    return array


def _check(name: str, shape: tuple[int, ...], kind: str, compiled: tuple[int, ...], dtype: HostType) -> None:
    if shape != compiled:
        raise InputError(
            f"`{name}` has the shape {list(shape)}, but the model was compiled for {list(compiled)}. Shapes are "
            "static: pad the input, or compile again for this one."
        )
    if kind not in {"float32": "biufV", "complex64": "biufVc"}.get(dtype, "biu"):
        raise InputError(f"`{name}` holds {'complex numbers' if kind == 'c' else 'floats'}, but must be {dtype}.")


def write_back(given: Any, slot: Slot, buffer: Tensor) -> None:
    """Updates the caller's array or tensor, as the model does."""
    if isinstance(given, Tensor):
        Lazy.of(buffer).write(Lazy.of(given))
    elif hasattr(given, "detach"):
        given.detach().copy_(given.new_tensor(Result.of(buffer, slot.dtype).numpy()))
    elif isinstance(given, np.ndarray) and given.flags.writeable:
        given[...] = Result.of(buffer, slot.dtype).numpy()

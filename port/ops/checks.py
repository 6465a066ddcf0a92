"""Checks of an op's arguments. A kernel sees only sizes, so a tensor of the right size and another shape would pass."""

from collections.abc import Sequence

from port.gpu import Tensor

_FLOATS = ("f32", "f16", "bf16")


def check_floats(op: str, **tensors: Tensor | None) -> None:
    for name, tensor in tensors.items():
        if tensor is not None and not isinstance(tensor, Tensor):
            raise TypeError(f"{op}: `{name}` is a {type(tensor).__name__}. Make it a Tensor with `device.upload`.")
        if tensor is not None and tensor.dtype not in _FLOATS:
            raise ValueError(f"{op}: `{name}` is {tensor}, but must be one of {', '.join(_FLOATS)}.")


def check_shape(op: str, shape: Sequence[int], **tensors: Tensor | None) -> None:
    """Each tensor that is given has this shape, apart from leading axes of 1."""
    for name, tensor in tensors.items():
        if tensor is not None and _without_leading_ones(tensor.shape) != _without_leading_ones(shape):
            raise ValueError(f"{op}: `{name}` is {tensor}, but must have the shape {list(shape)}.")


def _without_leading_ones(shape: Sequence[int]) -> tuple[int, ...]:
    first = next((axis for axis, n in enumerate(shape) if n != 1), len(shape))
    return tuple(shape[first:])

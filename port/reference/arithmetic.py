"""Runs any PyTorch code in another arithmetic, to measure how much of its result is rounding noise."""

import copy
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode

Noise = tuple[float, float]
"""Relative L2 error, and the worst element's error as a share of its own size plus the tensor's RMS."""

_PLAIN_PRODUCTS = {torch.matmul, torch.mm, torch.bmm, Tensor.matmul, Tensor.__matmul__}
_PRODUCTS = {
    *(functional.linear, functional.conv1d, functional.conv2d, functional.conv3d, functional.conv_transpose2d),
    *(*_PLAIN_PRODUCTS, torch.addmm, torch.baddbmm, torch.einsum),
}
_F32_BITS_BEYOND_F16 = 13
_MEASURABLE = (torch.float32, torch.float16, torch.bfloat16)
_WIDER = dict.fromkeys(_MEASURABLE, torch.float64) | {torch.complex64: torch.complex128}


@contextmanager
def tf32(allowed: bool) -> Iterator[None]:
    before = torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.allow_tf32
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = allowed
    try:
        yield
    finally:
        torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.allow_tf32 = before


@contextmanager
def true_f32() -> Iterator[None]:
    """Keeps f32 off the tensor cores, which CUDA's fused attention would use even with TF32 off."""
    with tf32(False), sdpa_kernel(SDPBackend.MATH):
        yield


class Arithmetic(TorchFunctionMode):
    """While active, changes how the functions of torch compute."""

    def convert(self, tensor: Tensor) -> Tensor:
        """A copy of a tensor as this arithmetic would hold it."""
        raise NotImplementedError

    def given(self, tensor: Tensor) -> Tensor:
        """A copy of an input, as a port in this arithmetic would be given it."""
        return self.convert(tensor)

    def copy(self, value: Any, shared: Mapping[int, nn.Module]) -> Any:
        """A converted copy of any arguments, so that a second run cannot disturb a cache among them.

        `shared` are the modules, by id, that the arguments may refer to and that must not be copied.
        """
        with _Converting(self.given):
            return copy.deepcopy(value, dict(shared))


class Float64(Arithmetic):
    """Widens each weight as it is used, so that no second copy of a model is held.

    The code that runs is not told: its casts to narrower types keep float64, and such a tensor calls itself f32,
    since models assert that type and take constants from it.
    """

    def convert(self, tensor: Tensor) -> Tensor:
        return tensor.to(_WIDER.get(tensor.dtype, tensor.dtype), copy=True)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        if name == "__get__":
            value = func(*args)
            return torch.float32 if value is torch.float64 else value
        if name in ("float", "half", "bfloat16"):
            return args[0].double()
        if name == "__setitem__" or (name.endswith("_") and not name.endswith("__")):  # it changes its first argument
            return func(*args[:1], *each_leaf(_widened, args[1:]), **each_leaf(_widened, kwargs))
        return _each_tensor(_widened, func(*each_leaf(_widened, args), **each_leaf(_widened, kwargs)))


class RoundedToF16(Arithmetic):
    """Rounds the operands and the result of every product to f16's 11 bits, and sums in f32.

    Outside attention the range stays f32's: overflow is for the headroom report, and no reason for a wide limit.
    """

    def convert(self, tensor: Tensor) -> Tensor:
        if tensor.dtype != torch.float32:
            return tensor.clone()
        bits = tensor.detach().view(torch.int32) + (1 << _F32_BITS_BEYOND_F16 - 1)
        rounded = bits.bitwise_and_(-1 << _F32_BITS_BEYOND_F16).view(torch.float32)
        return tensor + (rounded - tensor).detach() if tensor.requires_grad else rounded

    def given(self, tensor: Tensor) -> Tensor:
        """Whole numbers are positions or counts, which no right port rounds."""
        is_whole = tensor.dtype == torch.float32 and torch.equal(tensor, tensor.round())
        return tensor.clone() if is_whole else self.convert(tensor)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is functional.scaled_dot_product_attention and _has_huge_mask(args, kwargs or {}):
            args = (*map(self.convert, args[:3]), *args[3:])
            return self.convert(func(*args, **kwargs or {}))
        if func is functional.scaled_dot_product_attention:
            operands, kwargs = _each_tensor(partial(_cast, torch.float16), (args, kwargs or {}))
            with sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]):
                return func(*operands, **kwargs).to(args[0].dtype if args else torch.float32)
        if func not in _PRODUCTS or _sums_nothing(func, args):
            return func(*args, **kwargs or {})
        args, kwargs = _each_tensor(self.convert, (args, kwargs or {}))
        with tf32(True):  # the tensor cores multiply such operands exactly, and far faster
            return self.convert(func(*args, **kwargs))


ARITHMETICS: dict[str, type[Arithmetic]] = {"f32": Float64, "f16": RoundedToF16}
"""For each precision, the arithmetic whose distance from an f32 run is that precision's noise."""


def noise_between(golden: Tensor, other: Tensor) -> Noise | None:
    """None where there is nothing to measure: integers, float64, an empty tensor, or runs that differ in kind."""
    if golden.dtype not in _MEASURABLE or golden.shape != other.shape or not golden.numel():
        return None
    golden = golden.detach().float()
    error = (other.detach() - golden).float().abs_()
    size = golden.square().mean().sqrt_().clamp_(min=1e-30)
    l2, worst = torch.stack([(error / size).square_().mean().sqrt_(), (error / golden.abs().add_(size)).max()]).tolist()
    return (l2, worst) if l2 < 1 else None


def _has_huge_mask(args: Any, kwargs: Any) -> bool:
    """In f16 such a mask becomes infinite, which is no rounding: a row that it hides wholly would give no result."""
    mask = args[3] if len(args) > 3 else kwargs.get("attn_mask")
    if mask is None or not mask.is_floating_point() or not mask.numel():
        return False
    top = mask.amax(-1)
    return bool((top.isfinite() & top.half().isinf()).any())


def _sums_nothing(func: Any, args: Any) -> bool:
    """An outer product makes angles of positions, which no right port rounds to f16."""
    if func is torch.einsum and isinstance(args[0], str):
        operands, arrow, result = args[0].partition("->")
        letters = [letter for letter in operands if letter.isalpha()]
        return set(letters) <= set(result) if arrow else len(set(letters)) == len(letters)
    return func in _PLAIN_PRODUCTS and bool(args) and args[0].shape[-1] == 1


def each_leaf(change: Callable[[Any], Any], value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(each_leaf(change, part) for part in value)
    if type(value) is dict:
        return {key: each_leaf(change, part) for key, part in value.items()}
    return change(value)


def _each_tensor(change: Callable[[Tensor], Tensor], value: Any) -> Any:
    return each_leaf(lambda leaf: change(leaf) if isinstance(leaf, Tensor) else leaf, value)


def _widened(leaf: Any) -> Any:
    """A tensor or a type in float64. Anything else is unchanged."""
    if isinstance(leaf, Tensor):
        return leaf.to(_WIDER.get(leaf.dtype, leaf.dtype))
    return _WIDER.get(leaf, leaf) if isinstance(leaf, torch.dtype) else leaf


def _cast(dtype: torch.dtype, tensor: Tensor) -> Tensor:
    return tensor.to(dtype) if tensor.is_floating_point() else tensor


class _Converting(TorchFunctionMode):
    """Makes `copy.deepcopy` convert the tensors that it meets."""

    def __init__(self, convert: Callable[[Tensor], Tensor]) -> None:
        self.convert = convert

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self.convert(args[0].detach()) if func is Tensor.__deepcopy__ else func(*args, **kwargs or {})

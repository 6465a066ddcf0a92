"""Element-wise functions, conversions and complex arithmetic."""

import math
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from port.compiler.capture.memory import kind_of, saturated
from port.compiler.capture.rules.table import RULES, rewrite, rule
from port.compiler.capture.tracer import Tracer, tensors_in
from port.ops.functions import FUNCTIONS

_LONGEST_POWER = 8  # whole powers up to this one are products


def emit(tracer: Tracer, function: str, result: Tensor, *operands: Any) -> Any:
    if any(isinstance(x, complex) or (isinstance(x, Tensor) and x.is_complex()) for x in operands):
        on_complex = _ON_COMPLEX.get(function)
        return on_complex(*operands) if on_complex else NotImplemented
    on_floats = result.is_floating_point() or any(x.is_floating_point() for x in tensors_in(operands))
    inputs = [x if isinstance(x, Tensor) else _number(tracer, x, on_floats) for x in operands]
    return tracer.emit("apply", inputs, result, name=function)


def _number(tracer: Tracer, value: float, on_floats: bool) -> int:
    if on_floats or isinstance(value, float):
        return tracer.builder.add("full", (), (), "f32", value=value)
    if (fitting := saturated(np.array(value))) is None:
        return tracer.builder.unsupported("an integer beyond 32 bits", (), (), "i32")
    return tracer.builder.add("full", (), (), "i32", value=int(fitting))


def _directly(function: str, tracer: Tracer, result: Tensor, *operands: Any, **options: Any) -> Any:
    is_plain = not options and len(operands) == FUNCTIONS[function].arity
    return emit(tracer, function, result, *operands) if is_plain else NotImplemented


RULES.update({name: partial(_directly, name) for name in FUNCTIONS if hasattr(torch.ops.aten, name)})
RULES.update(__lshift__=RULES["bitwise_left_shift"], __rshift__=RULES["bitwise_right_shift"])


@rule("add")
def add(tracer: Tracer, result: Tensor, a: Any, b: Any, alpha: float = 1) -> Any:
    function = "bitwise_or" if result.dtype == torch.bool else "add"
    return emit(tracer, function, result, a, b if alpha == 1 else b * alpha)


@rule("sub")
def sub(tracer: Tracer, result: Tensor, a: Any, b: Any, alpha: float = 1) -> Any:
    return emit(tracer, "sub", result, a, b if alpha == 1 else b * alpha)


@rule("rsub")
def rsub(tracer: Tracer, result: Tensor, a: Any, b: Any, alpha: float = 1) -> Any:
    return sub(tracer, result, b, a, alpha)


@rule("div")
def div(tracer: Tracer, result: Tensor, a: Any, b: Any, rounding_mode: str | None = None) -> Any:
    if rounding_mode is None:
        return emit(tracer, "div", result, a, b)
    if result.is_floating_point():
        return torch.round((a - (torch.remainder if rounding_mode == "floor" else torch.fmod)(a, b)) / b)
    return emit(tracer, "quotient", result, a - torch.remainder(a, b) if rounding_mode == "floor" else a, b)


@rewrite("remainder")
def remainder(a: Any, b: Any) -> Tensor:
    rest = torch.fmod(a if isinstance(a, Tensor) else torch.tensor(a, device=b.device), b)
    return torch.where((rest != 0) & ((rest < 0) != (b < 0)), rest + b, rest)


@rule("pow")
def power(tracer: Tracer, result: Tensor, a: Any, b: Any) -> Any:
    if isinstance(b, Tensor | complex) or not (b in (0.5, -0.5) or (b % 1 == 0 and abs(b) <= _LONGEST_POWER)):
        return emit(tracer, "pow", result, a, b)
    a = a.to(result.dtype)
    if b % 1:
        return a.sqrt() if b > 0 else a.rsqrt()
    product: Any = math.prod([a] * (int(abs(b)) - 1), start=a) if b else torch.ones_like(a)
    return 1 / product if b < 0 else product


@rule("where")
def where(tracer: Tracer, result: Tensor, condition: Tensor, *values: Any) -> Any:
    if len(values) != 2:
        return NotImplemented
    if result.is_complex():
        return _in_pairs(partial(torch.where, condition[..., None]), *(torch.as_tensor(x) for x in values))
    return emit(tracer, "where", result, condition, *values)


@rule("gelu")
def gelu(tracer: Tracer, result: Tensor, x: Tensor, approximate: str = "none") -> Any:
    return emit(tracer, "gelu" if approximate == "tanh" else "gelu_erf", result, x)


@rule("round")
def rounded(tracer: Tracer, result: Tensor, x: Tensor, decimals: int = 0) -> Any:
    return (x * 10.0**decimals).round() / 10.0**decimals if decimals else emit(tracer, "round", result, x)


@rule("_to_copy")
def convert(tracer: Tracer, result: Tensor, x: Tensor, **_: Any) -> Any:
    """All floats are held in f32. The tracer rounds a result of a shorter type."""
    if result.dtype == torch.bool:
        return x if x.dtype == torch.bool else x != 0
    if result.is_complex() != x.is_complex():
        return torch.view_as_complex(pairs(x, x)) if result.is_complex() else x.real
    return x if kind_of(x) == kind_of(result) else emit(tracer, f"to_{kind_of(result)}", result, x)


@rewrite("clamp")
def clamp(x: Tensor, low: Any = None, high: Any = None) -> Tensor:
    for function, bound in ((torch.maximum, low), (torch.minimum, high)):
        x = x if bound is None else function(x, torch.as_tensor(bound, device=x.device))
    return x


@rewrite("softplus")
def softplus(x: Tensor, beta: float = 1, threshold: float = 20) -> Tensor:
    return torch.where(x * beta > threshold, x, (x * beta).exp().log1p() / beta)


@rewrite("erfc")
def erfc(x: Tensor) -> Tensor:
    """1 - erf would lose the tail. This fit in t = 1 / (1 + |x| / 2) has a relative error of about 1e-7."""
    t, fit = 1 / (1 + x.abs() / 2), torch.zeros((), device=x.device)
    for coefficient in _ERFC:
        fit = fit * t + coefficient
    tail = t * (fit - x * x).exp()
    return torch.where(x < 0, 2 - tail, tail)


_ERFC = (
    *(0.17087277, -0.82215223, 1.48851587, -1.13520398, 0.27886807),
    *(-0.18628806, 0.09678418, 0.37409196, 1.00002368, -1.26551223),
)
_BY_OTHERS: dict[str, Any] = {
    "clone": lambda x, **_: x,
    "copy": lambda x, source, *_: source.to(x.dtype).expand(x.shape),
    "fill": lambda x, value: torch.as_tensor(value, dtype=x.dtype, device=x.device).expand(x.shape),
    "masked_fill": lambda x, mask, value: torch.where(mask, torch.as_tensor(value, dtype=x.dtype, device=x.device), x),
    "clamp_min": lambda x, low: clamp(x, low),
    "clamp_max": lambda x, high: clamp(x, None, high),
    "hardtanh": lambda x, low=-1, high=1: clamp(x, low, high),
    "floor_divide": lambda a, b: torch.div(a, b, rounding_mode="floor"),
    "reciprocal": lambda x: torch.div(torch.ones((), device=x.device), x),
    "logical_not": lambda x: x == 0,
    "logical_and": lambda a, b: a.bool() & b.bool(),
    "logical_or": lambda a, b: a.bool() | b.bool(),
    "logical_xor": lambda a, b: a.bool() ^ b.bool(),
    "bitwise_not": lambda x: x == 0 if x.dtype == torch.bool else x ^ -1 if x.dtype.is_signed else 255 - x,
    "isinf": lambda x: x.abs() == math.inf,
    "signbit": lambda x: (x < 0) | (1 / x < 0),
    "fmax": lambda a, b: torch.where(b.isnan() | (a > b), a, b),
    "fmin": lambda a, b: torch.where(b.isnan() | (a < b), a, b),
    "hypot": lambda a, b: (a * a + b * b).sqrt(),
    "log2": lambda x: x.log() / math.log(2),
    "log10": lambda x: x.log() / math.log(10),
    "tan": lambda x: x.sin() / x.cos(),
    "atan": lambda x: torch.atan2(x, torch.ones((), device=x.device)),
    "asin": lambda x: torch.atan2(x, ((1 - x) * (1 + x)).sqrt()),
    "acos": lambda x: torch.atan2(((1 - x) * (1 + x)).sqrt(), x),
    "sinh": lambda x: (x.expm1() - (-x).expm1()) / 2,
    "cosh": lambda x: (x.exp() + (-x).exp()) / 2,
    "asinh": lambda x: x.sign() * (x.abs() + x * x / (1 + (1 + x * x).sqrt())).log1p(),
    "acosh": lambda x: (x - 1 + (x - 1).sqrt() * (x + 1).sqrt()).log1p(),
    "atanh": lambda x: (x.log1p() - (-x).log1p()) / 2,
    "complex": lambda real, imag: torch.view_as_complex(torch.stack(torch.broadcast_tensors(real, imag), -1)),
    "polar": lambda size, angle: torch.complex(size * angle.cos(), size * angle.sin()),
    "angle": lambda z: torch.atan2(*pairs(z, z).flip(-1).unbind(-1)),
    "_conj_physical": lambda z: z.conj(),
}
for _name, _function in _BY_OTHERS.items():
    rewrite(_name)(_function)


def pairs(z: Any, near: Tensor) -> Tensor:
    """Any number or tensor as real and imaginary parts, along a last axis."""
    z = torch.as_tensor(z, device=near.device)
    if z.is_complex():
        return torch.view_as_real(z.resolve_conj())
    return torch.where(torch.tensor([True, False], device=z.device), z.float()[..., None], 0.0)


def _in_pairs(function: Any, *operands: Any) -> Tensor:
    near = tensors_in(operands)[0]
    return torch.view_as_complex(function(*(pairs(x, near) for x in operands)).contiguous())


def _times(a: Tensor, b: Tensor) -> Tensor:
    """b is usually the constant, and then all is one kernel."""
    return a[..., :1] * b + a[..., 1:] * (b.flip(-1) * torch.tensor([-1, 1], device=b.device))


def _over(a: Tensor, b: Tensor) -> Tensor:
    return _times(a, b * torch.tensor([1, -1], device=b.device)) / (b * b).sum(-1, keepdim=True)


_ON_COMPLEX: dict[str, Any] = {
    **{name: partial(_in_pairs, getattr(torch, name)) for name in ("add", "sub", "neg")},
    "mul": partial(_in_pairs, _times),
    "div": partial(_in_pairs, _over),
    "abs": lambda z: torch.hypot(z.real, z.imag),
    "exp": lambda z: torch.polar(z.real.exp(), z.imag),
}

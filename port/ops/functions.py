"""The element-wise functions and the reductions that a fused kernel can hold, as WGSL of the vectors {0}, {1} and {2}.

A value is f32 or i32, and a truth is the integer 0 or 1. layers/fused/functions.wgsl has what WGSL lacks.
"""

import math
from typing import Literal, NamedTuple

Kind = Literal["f32", "i32"]


class Function(NamedTuple):
    """Its formula on floats and on integers. Without one for a kind, operands of that kind are converted."""

    floats: str | None
    integers: str | None = None
    gives: Kind | None = None  # if not the kind of its operands

    @property
    def arity(self) -> int:
        return sum(f"{{{place}}}" in (self.floats or self.integers or "") for place in range(3))


def _both(formula: str, gives: Kind | None = None) -> Function:
    return Function(formula, formula, gives)


_OF_ONE_FLOAT = ("sqrt", "exp", "exp2", "log", "log1p", "expm1", "erf", "sigmoid", "silu", "gelu", "gelu_erf")
_COMPARISONS = {"eq": "==", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}

FUNCTIONS = {
    **{name: Function(name + "({0})") for name in _OF_ONE_FLOAT},
    **{name: Function(name + "({0})", "{0}") for name in ("floor", "ceil", "round", "trunc")},
    **{name: _both(f"vec4i({{0}} {sign} {{1}})", "i32") for name, sign in _COMPARISONS.items()},
    "ne": _both("1 - vec4i({0} == {1})", "i32"),
    "isnan": Function("vec4i(is_nan({0}))", gives="i32"),
    "to_f32": Function("{0}", "vec4f({0})", "f32"),
    "to_i32": Function("vec4i({0})", "{0}", "i32"),
    "round_f16": Function("shortened({0}, 10u, 0x1p-14f, 65504.0)"),
    "round_bf16": Function("without_last_bits({0}, 16u)"),
    "round_e5m2": Function("shortened({0}, 2u, 0x1p-14f, 57344.0)"),
    "round_e4m3": Function("shortened(-greater(-greater({0}, vec4f(-448.0)), vec4f(-448.0)), 3u, 0x1p-6f, 448.0)"),
    "neg": _both("-{0}"),
    "abs": _both("abs({0})"),
    "sign": _both("sign({0})"),
    "relu": Function("relu({0})", "max({0}, vec4i())"),
    "rsqrt": Function("inverseSqrt({0})"),
    "sin": Function("sine({0}, 0)"),
    "cos": Function("sine({0}, 1)"),
    "tanh": Function("tanh_of({0})"),
    "atan2": Function("angle_of({0}, {1})"),
    "add": _both("{0} + {1}"),
    "sub": _both("{0} - {1}"),
    "mul": _both("{0} * {1}"),
    "div": Function("{0} / {1}"),
    "quotient": Function("trunc({0} / {1})", "{0} / {1}"),
    "fmod": Function("remainder_of({0}, {1})", "{0} - {0} / {1} * {1}"),
    "pow": Function("power({0}, {1})", "whole_power({0}, {1})"),
    "maximum": Function("greater({0}, {1})", "max({0}, {1})"),
    "minimum": Function("-greater(-{0}, -{1})", "min({0}, {1})"),
    "bitwise_and": Function(None, "{0} & {1}"),
    "bitwise_or": Function(None, "{0} | {1}"),
    "bitwise_xor": Function(None, "{0} ^ {1}"),
    "bitwise_left_shift": Function(None, "{0} << vec4u({1})"),
    "bitwise_right_shift": Function(None, "{0} >> vec4u({1})"),
    "where": _both("select({2}, {1}, vec4<bool>({0}))"),  # the condition keeps its own kind
}

# The functions that can reduce, scan or accumulate, and what each starts from.
IDENTITIES: dict[str, dict[Kind, float]] = {
    "add": {"f32": 0, "i32": 0},
    "mul": {"f32": 1, "i32": 1},
    "maximum": {"f32": -math.inf, "i32": -(2**31)},
    "minimum": {"f32": math.inf, "i32": 2**31 - 1},
}


def formula(function: str, kind: Kind) -> str:
    text = FUNCTIONS[function].floats if kind == "f32" else FUNCTIONS[function].integers
    if text is None:
        raise ValueError(f"{function} does not take {kind}.")
    return text

"""The rules, by the name of ATen's op or another op's full name. Each takes the arguments under their own names."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor

from port.compiler.capture.tracer import Rule

Function = TypeVar("Function", bound=Callable[..., Any])

RULES: dict[str, Rule] = {}


def rule(*names: str) -> Callable[[Function], Function]:
    """For a function that first takes the tracer and PyTorch's result."""

    def declare(function: Function) -> Function:
        RULES.update(dict.fromkeys(names, function))
        return function

    return declare


def rewrite(*names: str) -> Callable[[Function], Function]:
    """For a function that needs neither."""

    def declare(function: Function) -> Function:
        rule(*names)(lambda tracer, result, *args, **kwargs: function(*args, **kwargs))
        return function

    return declare


def with_defaults(given: Sequence[Any], *defaults: Any) -> list[Any]:
    """ATen leaves out the last arguments if they have their default values."""
    return [*given, *defaults[len(given) :]]


def along(x: Tensor, axis: int, values: Tensor) -> Tensor:
    """A vector, shaped to broadcast along that axis of x."""
    return values.reshape(-1, *[1] * (x.ndim - 1 - axis % x.ndim))


def counting(x: Tensor, count: int) -> Tensor:
    return torch.arange(count, device=x.device)

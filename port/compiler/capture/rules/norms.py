"""Norms and softmax. Their weights are plain products and sums here, which the kernel before them takes in later."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from port.compiler.capture.rules.table import along, rewrite, rule
from port.compiler.capture.tracer import Tracer
from port.ops.arrays import LOWEST_SCORE

_WIDEST_ROW = 16384  # the norm kernels keep a row in registers


def _affine(x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    x = x if weight is None else x * weight
    return x if bias is None else x + bias


def _standardized(x: Tensor, eps: float) -> tuple[Tensor, Tensor, Tensor]:
    """Over the last axis, with the mean and the inverse of the deviation."""
    variance, mean = torch.var_mean(x, -1, correction=0, keepdim=True)
    return (x - mean) * (variance + eps).rsqrt(), mean, (variance + eps).rsqrt()


@rule("layer_norm")
def layer_norm(
    tracer: Tracer,
    result: Tensor,
    x: Tensor,
    shape: Sequence[int],
    weight: Any = None,
    bias: Any = None,
    eps: float = 1e-5,
    *_: Any,
) -> Tensor:
    if weight is not None or bias is not None:
        return _affine(functional.layer_norm(x, shape, eps=eps), weight, bias)
    rows = x.reshape(-1, math.prod(shape))
    if rows.shape[1] > _WIDEST_ROW:
        return _standardized(rows, eps)[0].reshape(x.shape)
    return tracer.emit("layer_norm", [rows], result.reshape(rows.shape), value=eps).reshape(x.shape)


@rule("rms_norm")
def rms_norm(
    tracer: Tracer, result: Tensor, x: Tensor, shape: Sequence[int], weight: Any = None, eps: Any = None
) -> Any:
    eps = torch.finfo(torch.promote_types(x.dtype, torch.float32)).eps if eps is None else eps
    if weight is not None:
        return functional.rms_norm(x, list(shape), eps=eps) * weight
    rows = x.reshape(-1, math.prod(shape))
    if rows.shape[1] > _WIDEST_ROW:
        return (rows * (rows.square().mean(1, keepdim=True) + eps).rsqrt()).reshape(x.shape)
    return tracer.emit("rms_norm", [rows], result.reshape(rows.shape), value=eps).reshape(x.shape)


@rewrite("group_norm")
def group_norm(x: Tensor, groups: int, weight: Any = None, bias: Any = None, eps: float = 1e-5, *_: Any) -> Tensor:
    normed = _standardized(x.reshape(len(x), groups, -1), eps)[0].reshape(x.shape)
    return _affine(normed, *(None if vector is None else along(x, 1, vector) for vector in (weight, bias)))


@rewrite("batch_norm")
def batch_norm(
    x: Tensor, weight: Any, bias: Any, mean: Any, variance: Any, training: bool, momentum: float, eps: float, *_: Any
) -> Any:
    if training and mean is not None:
        return NotImplemented
    if training:
        variance, mean = torch.var_mean(x, [0, *range(2, x.ndim)], correction=0)
        x, mean = x - along(x, 1, mean), torch.zeros_like(mean)
    scale = _affine((variance.float() + eps).rsqrt(), weight, None)
    return x * along(x, 1, scale) + along(x, 1, _affine(-mean * scale, None, bias))


@rule("_softmax")
def softmax(tracer: Tracer, result: Tensor, x: Tensor, dim: int, *_: Any) -> Tensor:
    if x.ndim and dim % x.ndim == x.ndim - 1 and x.shape[-1] <= _WIDEST_ROW:
        scores = torch.where(x == -math.inf, 2 * LOWEST_SCORE, x.float().clamp(min=LOWEST_SCORE))
        return tracer.emit("softmax", [scores], result)
    powers = (x - x.amax(dim, keepdim=True)).exp()
    return powers / powers.sum(dim, keepdim=True)


@rewrite("_log_softmax")
def log_softmax(x: Tensor, dim: int, *_: Any) -> Tensor:
    x = x - x.amax(dim, keepdim=True)
    return x - x.exp().sum(dim, keepdim=True).log()

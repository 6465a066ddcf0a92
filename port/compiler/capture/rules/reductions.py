"""Reductions, scans and sorts. The nodes work along the last axis, and views bring the others there."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from port.compiler.capture.rules.table import RULES, along, counting, rewrite, rule
from port.compiler.capture.tracer import Tracer, paused
from port.ops.layout import permuted

Axes = Sequence[int] | int | None

_FUNCTIONS = {"sum": "add", "prod": "mul", "amax": "maximum", "amin": "minimum", "cumsum": "add", "cumprod": "mul"}
_SCAN_BLOCK = 512  # one invocation walks along a row, so a longer row is scanned in blocks


def axes_of(x: Tensor, dim: Axes) -> list[int]:
    axes = [dim] if isinstance(dim, int) else dim or range(x.ndim)
    return sorted(axis % x.ndim for axis in axes) if x.ndim else []


def _reduce(name: str, tracer: Tracer, result: Tensor, x: Tensor, dim: Axes = None, *_: Any, **__: Any) -> Any:
    x, axes = x.to(result.dtype), axes_of(x, dim)
    if x.is_complex():
        parts = torch.view_as_real(x.resolve_conj()).sum(axes) if name == "sum" else None
        return NotImplemented if parts is None else torch.view_as_complex(parts).reshape(result.shape)
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    shape = (*result.shape, x.numel() // result.numel())
    rows = tracer.builder.view(tracer.read(x), permuted(tuple(x.shape), [*kept, *axes]), shape)
    return tracer.emit("reduce", [rows], result, name=_FUNCTIONS[name])


def _scan(name: str, tracer: Tracer, result: Tensor, x: Tensor, dim: int, **_: Any) -> Any:
    if x.is_complex() or not x.ndim:
        return NotImplemented if x.is_complex() else x
    rows, length = x.to(result.dtype).transpose(dim, -1), x.shape[dim]
    if length <= _SCAN_BLOCK:
        return tracer.emit("scan", [rows], result.transpose(dim, -1), name=_FUNCTIONS[name]).transpose(dim, -1)
    scan, identity = getattr(torch, name), int(name == "cumprod")
    blocks = scan(functional.pad(rows, (0, -length % _SCAN_BLOCK)).unflatten(-1, (-1, _SCAN_BLOCK)), -1)
    before = functional.pad(scan(blocks[..., :-1, -1], -1), (1, 0), value=identity)[..., None]
    return (blocks * before if identity else blocks + before).flatten(-2)[..., :length].transpose(dim, -1)


RULES.update({name: partial(_scan if name.startswith("cum") else _reduce, name) for name in _FUNCTIONS})


@rule("mean")
def mean(tracer: Tracer, result: Tensor, x: Tensor, dim: Axes = None, keepdim: bool = False, **_: Any) -> Tensor:
    return _widened(x).sum(axes_of(x, dim), keepdim) / (x.numel() // result.numel())


def _widened(x: Tensor) -> Tensor:
    return x if x.is_complex() or x.dtype == torch.float64 else x.float()


@rewrite("var_mean")
def var_mean(x: Tensor, dim: Any = None, *more: Any, correction: Any = None, keepdim: bool = False) -> Any:
    if more or isinstance(dim, bool):
        return NotImplemented
    axes = axes_of(x, dim)
    centre = _widened(x).mean(axes, True)
    count = x.numel() // centre.numel() - (1 if correction is None else correction)
    variance = (x - centre).abs().square().sum(axes, keepdim) / max(count, 0)
    return variance, centre.reshape(variance.shape)


@rewrite("var")
def var(*args: Any, **kwargs: Any) -> Any:
    both = var_mean(*args, **kwargs)
    return both if both is NotImplemented else both[0]


@rewrite("linalg_vector_norm")
def vector_norm(x: Tensor, order: float = 2, dim: Axes = None, keepdim: bool = False, **_: Any) -> Any:
    size, axes = x.abs(), axes_of(x, dim)
    if math.isinf(order):
        return size.amax(axes, keepdim) if order > 0 else size.amin(axes, keepdim)
    return (size**order).sum(axes, keepdim) ** (1 / order) if order else (size != 0).sum(axes, keepdim)


def _truth(extreme: Any, x: Tensor, dim: Axes = None, keepdim: bool = False) -> Any:
    return x.bool() if dim == [] else extreme(x.bool(), axes_of(x, dim), keepdim)


def _first_extreme(extreme: Any, x: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    if dim is None or not x.ndim:
        return _first_extreme(extreme, x.flatten(), 0).reshape([1] * x.ndim * keepdim)
    is_extreme = (x == extreme(x, dim, True)) | x.isnan()
    return torch.where(is_extreme, along(x, dim, counting(x, x.shape[dim])), x.shape[dim]).amin(dim, keepdim)


def _extreme(extreme: Any, x: Tensor, dim: Any = None, keepdim: bool = False) -> Any:
    if isinstance(dim, Tensor):
        return NotImplemented
    return extreme(x) if dim is None else (extreme(x, dim, keepdim), _first_extreme(extreme, x, dim, keepdim))


for _end, _truth_name, _amax in (("max", "any", torch.amax), ("min", "all", torch.amin)):
    rewrite(_truth_name)(partial(_truth, _amax))
    rewrite(f"arg{_end}")(partial(_first_extreme, _amax))
    rewrite(_end)(partial(_extreme, _amax))


def _running_extreme(function: str, tracer: Tracer, result: Any, x: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    def scan(name: str, rows: Tensor, like: Tensor) -> Tensor:
        return tracer.emit("scan", [rows.transpose(dim, -1)], like.transpose(dim, -1), name=name).transpose(dim, -1)

    if not x.ndim:
        return x, torch.zeros_like(result[1])
    values = scan(function, x, result[0])
    places = torch.where((x == values) | x.isnan(), along(x, dim, counting(x, x.shape[dim])), 0)
    return values, scan("maximum", places, result[1])


RULES.update(cummax=partial(_running_extreme, "maximum"), cummin=partial(_running_extreme, "minimum"))


@rule("sort")
def sort(tracer: Tracer, result: Any, x: Tensor, dim: int = -1, descending: bool = False, **_: Any) -> Any:
    rows = x.transpose(dim, -1)
    with paused():
        like = rows.argsort(dim=-1, descending=descending, stable=True)
    order = tracer.emit("argsort", [rows], like, value=descending).transpose(dim, -1)
    return x.gather(dim, order), order


@rewrite("topk")
def topk(x: Tensor, k: int, dim: int = -1, largest: bool = True, *_: Any) -> list[Tensor]:
    if not x.ndim:
        return [x, torch.zeros_like(x, dtype=torch.long)]
    order = x.sort(dim=dim, descending=largest, stable=True).indices.narrow(dim, 0, k)
    return [x.gather(dim, order), order]


@rewrite("searchsorted")
def searchsorted(
    edges: Tensor, x: Any, right: bool = False, side: str | None = None, sorter: Any = None, **_: Any
) -> Any:
    x = torch.as_tensor(x, device=edges.device)[..., None]
    edges = edges[..., None, :] if edges.ndim > 1 else edges
    return (~(edges > x if right or side == "right" else edges >= x)).sum(-1)


@rewrite("histc")
def histogram(x: Tensor, bins: int = 100, low: float = 0, high: float = 0) -> Any:
    if low == high:
        return NotImplemented
    x = x.flatten()
    places = torch.where(x == high, bins - 1, ((x - low) * bins / (high - low)).floor())
    return (places == counting(x, bins)[:, None]).sum(1)


@rewrite("bucketize")
def bucketize(x: Any, edges: Tensor, right: bool = False, **_: Any) -> Any:
    return searchsorted(edges, x, right)

"""Gathers, scatters, joins and padding."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from port.compiler.capture.memory import kind_of, shape_of
from port.compiler.capture.rules.table import RULES, along, counting, rewrite, rule, with_defaults
from port.compiler.capture.tracer import Tracer, paused
from port.ops.layout import sliced

_COMBINING = {"sum": "add", "add": "add", "mean": "add", "prod": "mul", "multiply": "mul"}
_COMBINING |= {"amax": "maximum", "amin": "minimum"}


def take(tracer: Tracer, x: Tensor, indices: Sequence[Tensor]) -> Tensor:
    """x[indices], of which none is negative."""
    with paused():
        like = x[tuple(index.reshape(index.shape or (1,)) for index in indices)]
        like = like.reshape(*torch.broadcast_shapes(*(index.shape for index in indices)), *x.shape[len(indices) :])
    return tracer.emit("take", [x, *indices], like)


def _put(tracer: Tracer, like: Tensor, x: Tensor, indices: Sequence[Tensor], values: Tensor, function: str) -> Tensor:
    return tracer.emit("put", [x, values.to(x.dtype), *indices], like, name=function)


def _indexed_first(x: Tensor, indices: Sequence[Tensor | None]) -> Any:
    """The order of x's axes with those indexed first, their indices, and where NumPy puts the indices' own axes."""
    by_axis: dict[int, Tensor] = {}
    axis = 0
    for index in indices:
        is_mask = index is not None and index.dtype in (torch.bool, torch.uint8)
        for part in index.nonzero().unbind(1) if index is not None and is_mask else [index]:
            if part is not None:
                by_axis[axis] = torch.where(part < 0, part + x.shape[axis], part).to(x.device)
            axis += 1
    axes = list(by_axis)
    place = axes[0] if axes[-1] - axes[0] == len(axes) - 1 else 0
    return [*axes, *(axis for axis in range(x.ndim) if axis not in by_axis)], list(by_axis.values()), place


@rule("index", "_unsafe_index")
def index(tracer: Tracer, result: Tensor, x: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    order, places, place = _indexed_first(x, indices)
    rank = max(part.ndim for part in places)
    return take(tracer, x.permute(order), places).movedim(list(range(rank)), list(range(place, place + rank)))


@rule("index_put", "_unsafe_index_put")
def index_put(tracer: Tracer, result: Tensor, x: Tensor, indices: Any, values: Tensor, accumulate: bool = False) -> Any:
    *whole, mask = indices
    if mask is not None and mask.dtype == torch.bool and all(part is None for part in whole):
        rest = x.ndim - len(whole) - mask.ndim
        if values.numel() == 1 or values.ndim <= rest:  # the same for each place, so their number does not matter
            values = values.reshape(()) if values.numel() == 1 else values
            return torch.where(mask.reshape(*mask.shape, *[1] * rest), x + values if accumulate else values, x)
    order, places, place = _indexed_first(x, indices)
    places = list(torch.broadcast_tensors(*places))
    outer, rest = places[0].shape, [x.shape[axis] for axis in order[len(places) :]]
    if not places[0].numel():
        return x
    shape = [*rest[:place], *outer, *rest[place:]]
    values = values.reshape(values.shape[max(0, values.ndim - len(shape)) :]).expand(shape)
    values = values.movedim(list(range(place, place + len(outer))), list(range(len(outer)))).reshape(-1, *rest)
    function = ("maximum" if x.dtype == torch.bool else "add") if accumulate else ""
    put = _put(tracer, result.permute(order), x.permute(order), [p.reshape(-1) for p in places], values, function)
    return put.movedim(list(range(x.ndim)), order)


@rule("embedding")
def embedding(tracer: Tracer, result: Tensor, table: Tensor, indices: Tensor, *_: Any) -> Tensor:
    return take(tracer, table, [indices])


@rule("index_select")
def index_select(tracer: Tracer, result: Tensor, x: Tensor, dim: int, indices: Tensor) -> Tensor:
    return take(tracer, x.movedim(dim, 0), [indices.reshape(-1)]).movedim(0, dim) if x.ndim else x


def _grid(indices: Tensor) -> list[Tensor]:
    """Indices along the first axis, with each element's own place along the others."""
    return [indices, *(along(indices, axis, counting(indices, indices.shape[axis])) for axis in range(1, indices.ndim))]


@rule("gather")
def gather(tracer: Tracer, result: Tensor, x: Tensor, dim: int, indices: Tensor, **_: Any) -> Tensor:
    x, places = torch.atleast_1d(x).transpose(dim, 0), torch.atleast_1d(indices).transpose(dim, 0)
    return take(tracer, x, _grid(places)).transpose(dim, 0).reshape(result.shape)


@rule("scatter")
def scatter(tracer: Tracer, result: Tensor, x: Tensor, dim: int, indices: Tensor, values: Any, reduce: str = "") -> Any:
    if not indices.numel():
        return x
    x, indices = torch.atleast_1d(x, indices)
    if isinstance(values, Tensor):
        values = torch.atleast_1d(values)[tuple(map(slice, indices.shape))].transpose(dim, 0)
    values, places = torch.as_tensor(values, device=x.device), _grid(indices.transpose(dim, 0))
    put = _put(
        tracer,
        result.reshape(x.shape).transpose(dim, 0),
        x.transpose(dim, 0),
        places,
        values,
        _COMBINING.get(reduce, ""),
    )
    return put.transpose(dim, 0).reshape(result.shape)


RULES["scatter_add"] = partial(scatter, reduce="add")


@rule("scatter_reduce")
def scatter_reduce(
    tracer: Tracer,
    result: Tensor,
    x: Tensor,
    dim: int,
    indices: Tensor,
    values: Tensor,
    how: str,
    include_self: bool = True,
) -> Any:
    if not include_self:
        limits: Any = torch.finfo(x.dtype) if x.is_floating_point() else torch.iinfo(x.dtype)
        low, high = (-torch.inf, torch.inf) if x.is_floating_point() else (limits.min, limits.max)
        x = x.scatter(dim, indices, {"prod": 1, "amax": low, "amin": high}.get(how, 0))
    total = scatter(tracer, result, x, dim, indices, values, how)
    if how != "mean":
        return total
    counts = torch.full_like(x, int(include_self)).scatter_add(dim, indices, torch.ones_like(values)).clamp(min=1)
    return total / counts if x.is_floating_point() else total // counts


@rewrite("index_reduce")
def index_reduce(x: Tensor, dim: int, indices: Tensor, values: Tensor, how: str, include_self: bool = True) -> Tensor:
    places = along(values, dim, indices.long()).expand_as(values) if values.ndim else indices.long().reshape(())
    return x.scatter_reduce(dim, places, values, how, include_self=include_self)


@rewrite("masked_scatter")
def masked_scatter(x: Tensor, mask: Tensor, values: Tensor) -> Tensor:
    x, mask = torch.broadcast_tensors(x, mask)
    places = (mask.flatten().cumsum(0) - 1).clamp(min=0).reshape(x.shape)
    return torch.where(mask, values.take(places), x) if values.numel() else x


@rewrite("take")
def take_flat(x: Tensor, indices: Tensor) -> Tensor:
    return x.flatten()[indices.flatten()].reshape(indices.shape)


@rule("_embedding_bag", "_embedding_bag_forward_only")
def embedding_bag(tracer: Tracer, result: Any, table: Tensor, indices: Tensor, starts: Tensor, *options: Any) -> Any:
    _, mode, _, weights, _, padding = with_defaults(options, False, 0, False, None, False, -1)
    rows, spare = table[indices] if weights is None else table[indices] * weights[:, None], len(result[0])
    bags = torch.where(indices == padding, spare, (starts <= counting(indices, len(indices))[:, None]).sum(1) - 1)
    zeros, how = table.new_zeros(spare + 1, table.shape[1]), ("sum", "mean", "amax")[mode]
    return zeros.scatter_reduce(0, bags[:, None].expand_as(rows), rows, how, include_self=False)[:spare], *[None] * 3


@rewrite("flip")
def flip(x: Tensor, dims: Sequence[int]) -> Tensor:
    for axis in dims if x.ndim else ():
        x = x.index_select(axis, counting(x, x.shape[axis]).flip(0))
    return x


@rewrite("repeat")
def repeat(x: Tensor, repeats: Sequence[int]) -> Tensor:
    sizes = list(zip(repeats, [1] * (len(repeats) - x.ndim) + list(x.shape), strict=True))
    tiled = x.reshape([n for _, size in sizes for n in (1, size)]).expand([n for pair in sizes for n in pair])
    return tiled.reshape([count * size for count, size in sizes])


@rule("cat")
def cat(tracer: Tracer, result: Tensor, tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    parts = [part.to(result.dtype) for part in tensors if part.numel()]
    if len(parts) == 1:
        return parts[0]
    shape, kind, axis, start = shape_of(result), kind_of(result), dim % result.ndim, 0
    node = tracer.builder.add("empty", (), shape, kind)
    for part in parts:
        layout = sliced(shape, axis, start, part.shape[axis])
        node, start = (
            tracer.builder.add("update", [node, tracer.read(part)], shape, kind, layout=layout),
            start + part.shape[axis],
        )
    return tracer.tensor_of(node, result)


def _with_view_set(view: Any, x: Tensor, values: Tensor, *args: Any) -> Tensor:
    x = x.clone()
    view(x, *args).copy_(values)
    return x


for _view in ("slice", "select", "diagonal", "as_strided"):
    rewrite(f"{_view}_scatter")(partial(_with_view_set, getattr(torch.ops.aten, _view)))


@rule("constant_pad_nd")
def constant_pad(tracer: Tracer, result: Tensor, x: Tensor, widths: Sequence[int], value: float = 0) -> Tensor:
    padded = inside = torch.full(result.shape, value, dtype=x.dtype, device=x.device)
    for place, (before, after) in enumerate(zip(widths[::2], widths[1::2], strict=True)):
        axis, cut = -1 - place, max(0, -before)
        count = x.shape[axis] - cut - max(0, -after)
        if count <= 0:
            return padded
        x, inside = x.narrow(axis, cut, count), inside.narrow(axis, max(0, before), count)
    inside.copy_(x)
    return padded


def _pad_from_within(reflects: bool, x: Tensor, widths: Sequence[int]) -> Tensor:
    for place, (before, after) in enumerate(zip(widths[::2], widths[1::2], strict=True)):
        last = x.shape[-1 - place] - 1
        places = torch.arange(-before, last + 1 + after, device=x.device)
        places = last - (last - places.abs()).abs() if reflects else places.clamp(0, last)
        x = x.index_select(-1 - place, places) if before or after else x
    return x


for _rank in (1, 2, 3):
    rewrite(f"reflection_pad{_rank}d")(partial(_pad_from_within, True))
    rewrite(f"replication_pad{_rank}d")(partial(_pad_from_within, False))


@rewrite("one_hot")
def one_hot(x: Tensor, classes: int = -1) -> Any:
    return (x[..., None] == counting(x, classes)).long() if classes > 0 else NotImplemented

"""Convolutions, pooling and resampling."""

import itertools
import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from port.compiler.capture.memory import host_array
from port.compiler.capture.rules.table import RULES, along, counting, rewrite, rule, with_defaults
from port.compiler.capture.tracer import Tracer, paused, peak

Sizes = Sequence[int]


def _each(values: Sizes | int, rank: int) -> list[int]:
    return [values] * rank if isinstance(values, int) else list(values) * (rank // len(values))


def _convolve(x: Tensor, weight: Tensor, stride: Sizes, padding: Sizes, dilation: Sizes, groups: int) -> Tensor:
    return torch.convolution(x, weight, None, stride, padding, dilation, False, [0] * len(stride), groups)


@rule("convolution")
def convolution(tracer: Tracer, result: Tensor, x: Tensor, weight: Tensor, bias: Tensor | None, *geometry: Any) -> Any:
    """Every kind becomes the kernel's own: two axes, channels last."""
    if bias is not None:
        return torch.convolution(x, weight, None, *geometry) + along(result, 1, bias)
    rank, is_transposed, groups = x.ndim - 2, geometry[3], geometry[5]
    stride, padding, dilation = (_each(values, rank) for values in geometry[:3])
    if not x.is_floating_point():
        return NotImplemented
    if is_transposed:
        return _transposed(x, weight, result.shape[2:], stride, padding, dilation, groups)
    if tracer.varies(weight):
        return _by_patches(x, weight, stride, padding, dilation, groups)
    if rank == 1:
        return _convolve(x[:, :, None], weight[:, :, None], [1, *stride], [0, *padding], [1, *dilation], groups)[
            :, :, 0
        ]
    if rank == 3:
        return _frame_by_frame(x, weight, stride, padding, dilation, groups)
    with paused():
        taps = tracer.builder.constant(host_array(weight), "f32", tracer.memory.name_of(weight), may_be_full=False)
        peaks = (peak(x), peak(weight), peak(result))
    inputs: list[Tensor | int] = [x.permute(0, 2, 3, 1), taps]
    numbers = (*stride, *padding, *dilation, groups)
    return tracer.emit("conv", inputs, result.permute(0, 2, 3, 1), numbers=numbers, peaks=peaks).permute(0, 3, 1, 2)


def _transposed(
    x: Tensor, weight: Tensor, size: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes, groups: int
) -> Tensor:
    """A plain convolution, with flipped taps, of the input spread out by zeros."""
    spread = x.new_zeros(*x.shape[:2], *((n - 1) * step + 1 for n, step in zip(x.shape[2:], stride, strict=True)))
    spread[tuple(slice(None, None, step) for step in (1, 1, *stride))] = x
    widths: list[int] = []
    for axis, (taps, pad, step) in enumerate(zip(weight.shape[2:], padding, dilation, strict=True)):
        widths = [(taps - 1) * step - pad, size[axis] + pad - spread.shape[2 + axis], *widths]
    flipped = weight.unflatten(0, (groups, -1)).transpose(1, 2).flatten(0, 1).flip(list(range(2, x.ndim)))
    return _convolve(functional.pad(spread, widths), flipped, [1] * len(stride), [0] * len(stride), dilation, groups)


def _windows(x: Tensor, axis: int, taps: int, stride: int, padding: int, dilation: int) -> Tensor:
    """The axis then counts windows, and a new last one their taps."""
    x = functional.pad(x, [0, 0] * (x.ndim - 1 - axis) + [padding, padding]) if padding else x
    return x.unfold(axis, (taps - 1) * dilation + 1, stride)[..., ::dilation]


def _frame_by_frame(x: Tensor, weight: Tensor, stride: Sizes, padding: Sizes, dilation: Sizes, groups: int) -> Tensor:
    """The taps along time become channels, and the frames a batch."""
    windows = _windows(x, 2, weight.shape[2], stride[0], padding[0], dilation[0]).unflatten(1, (groups, -1))
    frames = windows.permute(0, 3, 4, 5, 1, 6, 2).flatten(4).flatten(0, 1).permute(0, 3, 1, 2)
    y = _convolve(frames, weight.transpose(1, 2).flatten(1, 2), stride[1:], padding[1:], dilation[1:], groups)
    return y.unflatten(0, (len(x), -1)).transpose(1, 2)


def _by_patches(x: Tensor, weight: Tensor, stride: Sizes, padding: Sizes, dilation: Sizes, groups: int) -> Tensor:
    """For weights that are computed, and so cannot be packed ahead."""
    rank = x.ndim - 2
    for axis, sizes in enumerate(zip(weight.shape[2:], stride, padding, dilation, strict=True), 2):
        x = _windows(x, axis, *sizes)
    patches = x.unflatten(1, (groups, -1)).movedim(2, 2 + rank).transpose(0, 1).reshape(groups, -1, weight[0].numel())
    y = patches @ weight.reshape(groups, -1, weight[0].numel()).mT
    return y.transpose(0, 1).reshape(len(x), *x.shape[2 : 2 + rank], -1).movedim(-1, 1)


def _gathered(x: Tensor, axis: int, places: Tensor) -> Tensor:
    """x at the [windows, taps] places along an axis, which then counts windows. The taps come last."""
    return x.index_select(axis, places.flatten()).unflatten(axis, places.shape).movedim(axis + 1, -1)


def _table(x: Tensor, axis: int, table: Tensor) -> Tensor:
    return table.reshape(len(table), *[1] * (x.ndim - 1 - axis), -1)


def _weighted(x: Tensor, axis: int, places: Tensor, weights: Tensor) -> Tensor:
    windows = _gathered(x, axis, places.clamp(0, x.shape[axis] - 1))
    if not bool(weights.all()):
        windows = torch.where(_table(x, axis, weights != 0), windows, 0)
    return (windows * _table(x, axis, weights.float())).sum(-1)


def _sliding(x: Tensor, count: int, taps: int, stride: int, padding: int, dilation: int = 1) -> Tensor:
    return counting(x, count)[:, None] * stride - padding + counting(x, taps) * dilation


def _adaptive(x: Tensor, size: int, count: int) -> Tensor:
    """Windows are of several lengths, and the spare taps lie outside."""
    starts, ends = counting(x, count) * size // count, -(-(counting(x, count) + 1) * size // count)
    places = starts[:, None] + counting(x, int((ends - starts).max()))
    return places.where(places < ends[:, None], size)


def _largest(x: Tensor, windows: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """The largest in each window over the last axes, and its row-major place among them."""
    first, where = x.ndim - len(windows), torch.zeros((), dtype=torch.long, device=x.device).expand(x.shape)
    steps = [math.prod(x.shape[axis + 1 :]) for axis in range(x.ndim)]
    for axis, places in reversed(list(enumerate(windows, first))):
        inside = (places >= 0) & (places < x.shape[axis])
        places = places.where(inside, places.gather(1, inside.int().argmax(1, keepdim=True)))
        candidates = _gathered(where, axis, places) + _table(x, axis, places) * steps[axis]
        x, tap = _gathered(x, axis, places).max(-1)
        where = candidates.gather(-1, tap[..., None])[..., 0]
    return x, where


def _max_pool(rank: int, tracer: Tracer, result: Any, x: Tensor, taps: Sizes, stride: Sizes = (), *more: Any) -> Any:
    padding, dilation = with_defaults(more, 0, 1)[:2]
    counts = (result if isinstance(result, Tensor) else result[0]).shape[-rank:]
    sizes = zip(counts, *(_each(values, rank) for values in (taps, stride or taps, padding, dilation)), strict=True)
    largest = _largest(x, [_sliding(x, *axis) for axis in sizes])
    return largest[0] if isinstance(result, Tensor) else largest


def _adaptive_max_pool(rank: int, x: Tensor, counts: Sizes) -> tuple[Tensor, Tensor]:
    return _largest(x, [_adaptive(x, *axis) for axis in zip(x.shape[-rank:], counts, strict=True)])


def _avg_pool(rank: int, tracer: Tracer, result: Tensor, x: Tensor, taps: Sizes, stride: Sizes = (), *more: Any) -> Any:
    padding, _, counts_padding, divisor = with_defaults(more, 0, False, True, None)
    sizes = zip(*(_each(values, rank) for values in (taps, stride or taps, padding)), strict=True)
    for axis, (count, step, pad) in enumerate(sizes, x.ndim - rank):
        places = _sliding(x, result.shape[axis], count, step, pad)
        inside = (places >= 0) & (places < x.shape[axis])
        counted = (places < x.shape[axis] + pad if counts_padding else inside).sum(1, keepdim=True)
        x = _weighted(x, axis, places, inside / (1 if divisor else counted))
    return x / divisor if divisor else x


def _adaptive_avg_pool(rank: int, x: Tensor, counts: Sizes) -> Tensor:
    for axis, count in enumerate(counts, x.ndim - rank):
        places = _adaptive(x, x.shape[axis], count)
        inside = places < x.shape[axis]
        x = _weighted(x, axis, places, inside / inside.sum(1, keepdim=True))
    return x


def _resample(name: str, tracer: Tracer, result: Tensor, x: Tensor, size: Sizes | None, *options: Any) -> Any:
    """Each kind is linear and separable. PyTorch itself tells each axis's weights, by resampling an identity."""
    rank, has_corners = x.ndim - 2, "nearest" not in name
    corners, scales = options[:has_corners], list(options[has_corners:])
    if size is None or any(isinstance(scale, list) for scale in scales) or (has_corners and not x.is_floating_point()):
        return NotImplemented
    scales += [None] * (rank - len(scales))
    for axis, length in enumerate(x.shape[2:]):
        if length == size[axis] and scales[axis] in (None, 1):
            continue
        own = [axis == other for other in range(rank)]
        identity = torch.eye(length).reshape(1, length, *(length if is_own else 1 for is_own in own))
        identity = identity.expand(1, length, *(length if is_own else 2 for is_own in own))
        sizes = [size[axis] if is_own else 2 for is_own in own]
        factors = [scales[axis] if is_own else None for is_own in own]
        resampled = getattr(torch.ops.aten, name).default(identity.contiguous(), sizes, *corners, *factors)
        x = _by_matrix(
            x, 2 + axis, resampled[(0, ..., *(slice(None) if is_own else 0 for is_own in own))].T.to(x.device)
        )
    return x


def _by_matrix(x: Tensor, axis: int, matrix: Tensor) -> Tensor:
    taps, count = int((matrix != 0).sum(1).max()), len(matrix) // x.shape[axis]
    places = matrix.abs().topk(taps, 1).indices
    if taps > 1 or not bool((matrix.gather(1, places) == 1).all()):
        return _weighted(x, axis, places, matrix.gather(1, places))
    if count and torch.equal(places[:, 0], counting(x, x.shape[axis]).repeat_interleave(count)):
        return x.repeat_interleave(count, axis)
    return x.index_select(axis, places[:, 0])


for _rank in (1, 2, 3):
    rule(f"max_pool{_rank}d", f"max_pool{_rank}d_with_indices")(partial(_max_pool, _rank))
    rule(f"avg_pool{_rank}d")(partial(_avg_pool, _rank))
    rewrite(f"adaptive_max_pool{_rank}d")(partial(_adaptive_max_pool, _rank))
    rewrite(f"_adaptive_avg_pool{_rank}d")(partial(_adaptive_avg_pool, _rank))

_NEAREST = (
    f"{kind}{rank}d" for kind, rank in itertools.product(("upsample_nearest", "_upsample_nearest_exact"), "123")
)
_SMOOTH = ("upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d", "upsample_bicubic2d")
RULES.update({name: partial(_resample, name) for name in (*_NEAREST, *_SMOOTH)})
RULES.update({name: partial(_resample, name) for name in ("_upsample_bilinear2d_aa", "_upsample_bicubic2d_aa")})

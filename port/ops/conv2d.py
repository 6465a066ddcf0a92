"""The 2D convolution, channels last, with any kernel size, stride, padding, dilation and groups."""

import math
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from port.gpu import Array, Device, Dispatch, DType, Tensor, Use
from port.gpu.tensor import ITEM_BYTES, NUMPY
from port.ops import gemm
from port.ops.checks import check_floats, check_shape
from port.ops.gemm import MatrixTile
from port.ops.linear import Activation, check_activation
from port.ops.split import bindable_rows, ceil_div, check_loops, pieces
from port.ops.tiles import matrix_tiles
from port.ops.tuning import pick

Strategy = Literal["direct", "depthwise", "gemm"]
Pair = tuple[int, int]

_ALIGNED = 128  # elements; every device can bind a view that starts on a multiple
_THREADS = 128  # of the direct and depthwise kernels
_NARROWEST_PRODUCT = 16  # output channels a group


@dataclass(frozen=True)
class Geometry:
    """PyTorch's arguments, each pair as (rows, columns)."""

    stride: Pair = (1, 1)
    padding: Pair = (0, 0)
    dilation: Pair = (1, 1)
    groups: int = 1

    def __post_init__(self) -> None:
        if min(*self.stride, *self.dilation, self.groups) < 1 or min(self.padding) < 0:
            raise ValueError(f"conv2d: in {self} padding must be at least 0, and the rest at least 1.")

    def reach(self, axis: int, taps: int) -> int:
        return (taps - 1) * self.dilation[axis] + 1

    def output_size(self, axis: int, size: int, taps: int) -> int:
        return (size + 2 * self.padding[axis] - self.reach(axis, taps)) // self.stride[axis] + 1


@dataclass(frozen=True)
class Filter:
    """A convolution's weights on the device, in the order that its strategy reads. `shape` is PyTorch's."""

    weight: Tensor
    bias: Tensor
    shape: tuple[int, ...]
    geometry: Geometry
    strategy: Strategy

    @classmethod
    def pack(
        cls,
        device: Device,
        weight: Array,
        bias: Array | None,
        geometry: Geometry,
        dtype: DType,
        strategy: Strategy | None = None,
    ) -> "Filter":
        """From PyTorch's weight [out, in / groups, rows, columns]. Without a `strategy`, the shape decides."""
        outputs, inputs, *taps = weight.shape
        if len(taps) != 2 or outputs % geometry.groups or (bias is not None and bias.shape != (outputs,)):
            raise ValueError(f"conv2d: the weight {weight.shape} does not suit its bias or {geometry.groups} groups.")
        strategy = strategy or choose_strategy(weight.shape, geometry.groups)
        grouped = weight.reshape(geometry.groups, -1, inputs, *taps).astype(NUMPY[dtype])
        if strategy == "gemm":
            packed = _padded(grouped.transpose(0, 1, 3, 4, 2), -1, 8 if device.matrix and dtype == "f16" else 4)
        elif strategy == "direct":
            packed = _padded(_padded(grouped.transpose(3, 4, 2, 0, 1), 2, 4), -1, 4)
        elif strategy == "depthwise" and inputs == 1:
            packed = _padded(grouped.reshape(outputs, *taps).transpose(1, 2, 0), -1, 4)
        else:
            raise ValueError(f"conv2d: the strategy {strategy!r} cannot take groups of {inputs} input channels.")
        bias = np.zeros(outputs, np.float32) if bias is None else bias.astype(np.float32)
        return cls(device.upload(packed), device.upload(bias), weight.shape, geometry, strategy)

    @property
    def cols(self) -> int:
        """The output channels of one group."""
        return self.shape[0] // self.geometry.groups


def choose_strategy(weight_shape: tuple[int, ...], groups: int) -> Strategy:
    if weight_shape[1] == 1:
        return "depthwise"
    return "gemm" if weight_shape[0] // groups >= _NARROWEST_PRODUCT else "direct"


def _padded(array: Array, axis: int, grain: int) -> Array:
    widths = [(0, 0)] * array.ndim
    widths[axis] = (0, -array.shape[axis] % grain)
    return np.pad(array, widths)


def conv2d(
    x: Tensor,
    layer: Filter,
    dtype: DType | None = None,
    *,
    scale: Tensor | None = None,
    shift: Tensor | None = None,
    residual: Tensor | None = None,
    activation: Activation | None = None,
) -> Tensor:
    """activation(scale ⊙ convolution + shift + residual), where `scale` and `shift` are [out], as a batch norm's.

    x: [images, height, width, in]; residual and the result: [images, height', width', out], of `dtype` or else x's
    type. The "gemm" strategy goes to the matrix units where the device has them and both operands are f16.
    """
    geometry, (outputs, inputs, *taps) = layer.geometry, layer.shape
    if len(x.shape) != 4 or x.shape[3] != inputs * geometry.groups:
        raise ValueError(f"conv2d: {x} is not [images, height, width, {inputs * geometry.groups}].")
    size = [geometry.output_size(axis, x.shape[1 + axis], taps[axis]) for axis in (0, 1)]
    if min(size) < 1:
        raise ValueError(f"conv2d: {x} is smaller than the reach of its {taps[0]}×{taps[1]} taps.")
    y = x.device.empty((len(x), *size, outputs), dtype or x.dtype)
    check_floats("conv2d", x=x, scale=scale, shift=shift, residual=residual)
    check_shape("conv2d", (outputs,), scale=scale, shift=shift)
    check_shape("conv2d", y.shape, residual=residual)
    check_activation("conv2d", activation)
    if layer.strategy == "gemm":
        x = _pad_groups(x, inputs, layer.weight.shape[-1])
    _submit(x, y, layer, {"scale": scale, "shift": shift}, residual and residual.reshape(*y.shape), activation)
    return y


def _submit(
    x: Tensor,
    y: Tensor,
    layer: Filter,
    vectors: dict[str, Tensor | None],
    residual: Tensor | None,
    activation: Activation | None,
) -> None:
    """In pieces of whole lines of output, which run on from one image into the next."""
    device, (images, height, width, _), sizes = x.device, y.shape, _sizes(x, y, layer)
    plan = (_gemm_plan if layer.strategy == "gemm" else _thread_plan)(x, y, layer, sizes["k"])
    line_work = 2.0 * width * math.prod(layer.shape)
    bindable = min(_bindable_lines(x, like_y, layer) for like_y in (y, residual or y))
    most = min(bindable, device.limits.work / line_work, device.limits.workgroups / plan.per_line)
    for lines in pieces(images * height, most):
        count = lines.stop - lines.start
        x_start, x_part = _rows(x, _input_rows(x, y, layer, lines))
        y_start, y_part = _rows(y, lines)
        dispatch = Dispatch(
            f"conv/conv2d_{layer.strategy}",
            plan.grid(count),
            {"x": x_part, "weight": layer.weight, "bias": layer.bias, **vectors}
            | {"residual": residual and _rows(residual, lines)[1], "y": y_part},
            sizes
            | {"first_line": lines.start, "lines": count, "m": count * width}
            | {"x_start": x_start, "y_start": y_start},
            plan.defines | {"WHOLE": plan.even and count * plan.jobs >= plan.at_once, "ACTIVATION": activation},
            fixed=tuple(sizes),
            flops=line_work * count,
            label=f"conv2d {layer.strategy}",
        )
        device.submit(dispatch)


def _sizes(x: Tensor, y: Tensor, layer: Filter) -> dict[str, int]:
    geometry, taps = layer.geometry, layer.shape[2:]
    inputs = x.shape[3] // geometry.groups
    pairs = {"taps": taps, "stride": geometry.stride, "dilation": geometry.dilation, "pad": geometry.padding}
    return (
        {"height": x.shape[1], "width": x.shape[2], "out_height": y.shape[1], "out_width": y.shape[2]}
        | {"groups": geometry.groups, "inputs": inputs, "n": layer.cols, "k": inputs * math.prod(taps)}
        | {f"{name}_{axis}": n for name, pair in pairs.items() for axis, n in zip("yx", pair, strict=True)}
    )


class _Plan(NamedTuple):
    """A line of output is `jobs` jobs, and a workgroup takes `at_once`. A product's grid has two more axes."""

    defines: dict[str, Hashable]
    jobs: int
    at_once: int
    columns_and_groups: Pair | None = None
    even: bool = False  # whether a product on the matrix units has whole steps, and columns for a whole tile

    @property
    def per_line(self) -> float:
        return self.jobs / self.at_once

    def grid(self, lines: int) -> tuple[int, ...]:
        along = ceil_div(lines * self.jobs, self.at_once)
        return (self.columns_and_groups[0], along, self.columns_and_groups[1]) if self.columns_and_groups else (along,)


def _gemm_plan(x: Tensor, y: Tensor, layer: Filter, k: int) -> _Plan:
    device, m, n, groups = x.device, math.prod(y.shape[:3]), layer.cols, layer.geometry.groups
    on_matrix = device.matrix is not None and x.dtype == layer.weight.dtype == "f16"
    own_tiles = [MatrixTile(*tile) for tile in matrix_tiles(device).conv2d] if on_matrix else []
    preferred = gemm.ranked(device, own_tiles, m, n, groups)
    use = Use.of("linear", x, layer.weight)  # both kernels are built on layers/gemm
    tile = pick(device, "conv2d", preferred or gemm.candidates(device, on_matrix, m, n, k), use)
    defines: dict[str, Hashable] = {"tile": tile, "MATRIX": on_matrix, "WIDE_OUT": n % 4 == 0}
    even = isinstance(tile, MatrixTile) and k % tile.k == n % 4 == 0 and n >= tile.n
    return _Plan(defines, y.shape[2], tile.m, (ceil_div(n, tile.n), groups), even)


def _thread_plan(x: Tensor, y: Tensor, layer: Filter, k: int) -> _Plan:
    """For the direct and depthwise kernels, whose invocations take runs of up to eight pixels."""
    device, geometry, (_, _, width, outputs) = x.device, layer.geometry, y.shape
    run = 3 if device.hardware.is_cpu else ceil_div(width, ceil_div(width, 8))
    defines: dict[str, Hashable]
    if layer.strategy == "direct":
        check_loops(device, k / 4 + 4 * math.prod(layer.shape[2:]), f"A direct convolution of {k} terms")
        quads = geometry.groups * ceil_div(layer.cols, 4)
        defines = {"WIDE_IN": layer.shape[1] % 4 == 0, "WIDE_OUT": layer.cols % 4 == 0}
    else:
        quads = ceil_div(outputs, 4)
        defines = {"WIDE_IN": layer.cols == 1 and outputs % 4 == 0, "WIDE_OUT": outputs % 4 == 0}
        defines |= {"TAPS": layer.shape[3], "STRIDE": geometry.stride[1], "DILATION": geometry.dilation[1]}
    return _Plan(defines | {"RUN": run}, ceil_div(width, run) * quads, _THREADS)


def _pad_groups(x: Tensor, inputs: int, padded: int) -> Tensor:
    if inputs == padded:
        return x
    source = x.reshape(-1, inputs)
    y = x.device.empty((len(source), padded), x.dtype)
    for rows in pieces(len(y), min(bindable_rows(y), x.device.limits.workgroups * 1024 // padded), _ALIGNED):
        params = {"rows": rows.stop - rows.start, "inputs": inputs, "padded": padded}
        grid = (ceil_div(y[rows].size, 1024),)
        dispatch = Dispatch(
            "conv/conv2d_pad", grid, {"x": source[rows], "y": y[rows]}, params, fixed=("inputs", "padded")
        )
        x.device.submit(dispatch)
    return y.reshape(*x.shape[:3], -1)


def _bindable_lines(x: Tensor, y: Tensor, layer: Filter) -> float:
    """How many lines one dispatch can bind, with the rows of x under them."""
    x_rows, y_rows = (
        (x.device.limits.binding_bytes / ITEM_BYTES[t.dtype] - _ALIGNED) // math.prod(t.shape[2:]) for t in (x, y)
    )
    if x_rows >= len(x) * x.shape[1]:
        return y_rows
    geometry = layer.geometry
    margin = 2 * (geometry.reach(0, layer.shape[2]) + geometry.padding[0])
    return min(y_rows, (x_rows - margin) / max(geometry.stride[0], x.shape[1] / y.shape[1]))


def _input_rows(x: Tensor, y: Tensor, layer: Filter, lines: slice) -> slice:
    """The rows of x, counted through all its images, that these lines read; at least one."""
    geometry, height = layer.geometry, x.shape[1]

    def under(line: int, offset: int) -> int:
        image, row = divmod(line, y.shape[1])
        return image * height + min(max(row * geometry.stride[0] - geometry.padding[0] + offset, 0), height - 1)

    return slice(under(lines.start, 0), under(lines.stop - 1, geometry.reach(0, layer.shape[2]) - 1) + 1)


def _rows(images: Tensor, rows: slice) -> tuple[int, Tensor]:
    """A flat view that holds these rows and starts where it can be bound, and the index of its first element."""
    row = math.prod(images.shape[2:])
    start = rows.start * row // _ALIGNED * _ALIGNED
    return start, images.reshape(-1)[start : rows.stop * row]

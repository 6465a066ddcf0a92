"""The causal 3D convolution, one output frame at a time, channels last.

Earlier frames are separate tensors, so a stream's state is the tensors that it keeps and nothing is copied.
"""

from collections.abc import Hashable, Iterator, Sequence

import numpy as np

from port.gpu import Array, Device, Dispatch, DType, Tensor, Use
from port.numerics import Float
from port.ops import conv_tiles, gemm
from port.ops.checks import check_shape
from port.ops.conv_tiles import ConvTile
from port.ops.split import bindable_rows, ceil_div, part, pieces
from port.ops.tiles import half_word
from port.ops.tuning import pick

Tile = ConvTile | gemm.GemmTile

CHANNEL_GRAIN = 8
_OWN_KERNEL = 1e11  # operations. Smaller layers share kernels, each of which takes a driver a second to compile.


def padded_channels(channels: int) -> int:
    return ceil_div(channels, CHANNEL_GRAIN) * CHANNEL_GRAIN


def pack_weight(weight: Array, upsample: bool = False) -> Array:
    """PyTorch's [out, in, frames, taps, taps] as [phases, frames, in, taps, taps, out], with channels padded by zeros.

    With `upsample`, a 3×3 convolution of the frame with each pixel repeated 2×2 becomes four 2×2 convolutions of the
    frame itself, one for each position in a block of 2×2 output pixels.
    """
    phases = weight[None]
    if upsample:
        merge = np.array([[[1, 0, 0], [0, 1, 1]], [[1, 1, 0], [0, 0, 1]]], np.float32)  # [phase, new tap, old tap]
        merged = np.einsum("aiu,bjv,ontuv->abontij", merge, merge, weight.astype(np.float32), optimize=True)
        phases = merged.reshape(4, *merged.shape[2:])
    outputs, inputs = (padded_channels(n) - n for n in weight.shape[:2])
    return np.pad(phases.transpose(0, 3, 2, 4, 5, 1), [(0, 0), (0, 0), (0, inputs), (0, 0), (0, 0), (0, outputs)])


def conv3d(
    frames: Sequence[Tensor],
    weight: Tensor,
    bias: Tensor,
    *,
    stride: int = 1,
    residual: Tensor | None = None,
    relu: bool = False,
    dtype: DType | None = None,
    sums: Float = "f32",
    tile: Tile | None = None,
) -> Tensor:
    """The output frame for `frames`, oldest first, each [height, width, in]. Missing earlier frames count as zeros.

    `weight` comes from `pack_weight`, and `bias` is padded like it. At stride 1 the frame keeps its size, or doubles
    it if the weight has four phases. At stride 2 it is halved, with zeros added at the bottom and right only.
    `relu` comes after the residual. `sums` is as for `linear`.
    """
    x = frames[-1]
    device, (height, width, inputs), (phases, length, _, taps, _, n) = x.device, x.shape, weight.shape
    if len(frames) > length or weight.shape[2] != inputs or any(frame.shape != x.shape for frame in frames):
        raise ValueError(f"conv3d: the frames {list(frames)} do not suit the weight {weight}.")
    grow, pad = 2 if phases == 4 else 1, taps // 2 if stride == 1 else 0
    out_width, k, first_frame = width // stride, len(frames) * taps * taps * inputs, length - len(frames)
    y = device.empty((grow * (height // stride), grow * out_width, n), dtype or x.dtype)
    check_shape("conv3d", y.shape, residual=residual)
    check_shape("conv3d", (n,), bias=bias)
    problem = f"conv {length}×{taps}×{taps} {height}×{width}×{inputs}→{n}"
    use = Use.of("conv3d", x, weight, form=(taps, stride))
    tile = tile or pick(device, problem, _candidates(x, weight, stride, k, sums), use)
    row_work = 2.0 * phases * out_width * n * k
    for rows in _pieces(x, y, residual, stride, row_work):
        count = rows.stop - rows.start
        top = min(pad, rows.start * stride)  # the rows of padding that are real rows of the frame
        band = slice(rows.start * stride - top, min(height, rows.stop * stride + 1))
        target = slice(grow * rows.start, grow * rows.stop)
        kernel, grid, defines = _launch(device, tile, count, out_width, inputs, n)
        dispatch = Dispatch(
            kernel,
            (*grid, phases),
            {f"x{t}": source[band] for t, source in enumerate([*[x] * first_frame, *frames])}
            | {"weight": weight, "bias": bias, "residual": part(residual, target), "y": y[target]},
            {"height": band.stop - band.start, "width": width, "inputs": inputs, "top": pad - top, "left": pad}
            | {"out_height": count, "out_width": out_width, "first_frame": first_frame}
            | {"m": count * out_width, "n": n, "k": k},
            {"tile": tile, "FRAMES": length, "TAPS": taps, "STRIDE": stride, "UPSAMPLE": phases == 4, "RELU": relu}
            | defines,
            fixed=("inputs", "n") if 2 * y.size * length * taps * taps * inputs > _OWN_KERNEL else (),
            flops=row_work * count,
            label=problem,
        )
        device.submit(dispatch)
    return y


def _candidates(x: Tensor, weight: Tensor, stride: int, k: int, sums: Float) -> Sequence[Tile]:
    device, size = x.device, (x.shape[0] // stride, x.shape[1] // stride)
    halves = x.dtype == weight.dtype == "f16"
    on_matrix = conv_tiles.candidates(device, size, weight, stride) if halves else []
    word = half_word(device, sums) if halves else "f32"
    return on_matrix or gemm.candidates(device, False, size[0] * size[1], weight.shape[-1], k, word)


def _pieces(x: Tensor, y: Tensor, residual: Tensor | None, stride: int, row_work: float) -> Iterator[slice]:
    """The output rows of each dispatch, before any upsampling."""
    limits, height, width = x.device.limits, x.shape[0] // stride, x.shape[1] // stride
    bindable = min((bindable_rows(x) - 2) // stride, bindable_rows(y, residual) // (len(y) // height))
    return pieces(height, min(bindable, limits.work / row_work, limits.workgroups * 64 / width), 16)


def _launch(
    device: Device, tile: Tile, height: int, width: int, inputs: int, n: int
) -> tuple[str, tuple[int, int], dict[str, Hashable]]:
    """The tile's kernel, with its grid and defines for this many output pixels."""
    if isinstance(tile, gemm.PortableTile):
        return "conv/frame_portable", (ceil_div(n, tile.n), ceil_div(height * width, tile.m)), {}
    if not isinstance(tile, ConvTile) or device.matrix is None:
        raise ValueError(f"conv3d: {tile} cannot run on this device.")
    even = inputs % tile.k == n % tile.n == 0
    grid = ceil_div(n, tile.n) * ceil_div(width, device.matrix.m), ceil_div(height, tile.rows)
    return "conv/frame_matrix", grid, {"EVEN": even, "WHOLE": even and height >= tile.rows and width >= device.matrix.m}

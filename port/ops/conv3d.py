"""The causal 3D convolution, one output frame at a time, channels last.

Earlier frames are separate tensors, so a stream's state is the tensors that it keeps and nothing is copied.
"""

from collections.abc import Sequence

import numpy as np

from port.gpu import Array, Device, DType, Tensor
from port.ops import gemm
from port.ops.split import bindable_rows, ceil_div, part, pieces
from port.ops.tiles import ConvTile, rounds
from port.ops.tuning import pick

CHANNEL_GRAIN = 8
_OWN_KERNEL = 1e11  # operations. Smaller layers share kernels, each of which takes a driver a second to compile.
_BUSY_ROWS = 16  # a tile with fewer waits for its weights, and is hardly quicker

_TILES = [
    ConvTile(16, 96, 64, 4, 2),
    ConvTile(16, 96, 32, 4, 2),
    ConvTile(16, 96, 16, 4, 3),
    ConvTile(18, 96, 16, 6, 2),
    ConvTile(16, 96, 16, 4, 2),
    ConvTile(12, 96, 16, 4, 2),
    ConvTile(8, 96, 16, 2, 2),
    ConvTile(4, 96, 16, 2, 2),
    ConvTile(16, 32, 16, 4, 1),
    ConvTile(16, 16, 16, 4, 1),
    ConvTile(16, 16, 32, 8, 1),
    ConvTile(4, 16, 16, 2, 1),
]
_TILES_CPU = [ConvTile(4, 8, 8, 4, 1), ConvTile(4, 8, 16, 4, 1)]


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


def _matrix_tiles(device: Device, size: tuple[int, int], weight: Tensor, stride: int) -> list[ConvTile]:
    """The tiles that waste the least on padding channels, in the table's order; of those alike, the quickest first."""
    phases, _, inputs, taps, _, cols = weight.shape
    fitting = [tile for tile in (_TILES_CPU if device.is_cpu else _TILES) if tile.fits(device, taps, stride)]
    kinds = [(tile.cols, tile.depth) for tile in fitting]
    strips = phases * ceil_div(size[1], device.matrix.m) if device.matrix else 0

    def rank(tile: ConvTile) -> tuple[int, ...]:
        padded = ceil_div(cols, tile.cols) * tile.cols * ceil_div(inputs, tile.depth) * tile.depth
        grid = strips * ceil_div(size[0], tile.rows) * ceil_div(cols, tile.cols)
        return padded, kinds.index((tile.cols, tile.depth)), rounds(device, grid) * max(tile.rows, _BUSY_ROWS)

    return sorted(fitting, key=rank)[:4]


def conv3d(
    frames: Sequence[Tensor],
    weight: Tensor,
    bias: Tensor,
    *,
    stride: int = 1,
    residual: Tensor | None = None,
    dtype: DType | None = None,
    tile: ConvTile | gemm.GemmTile | None = None,
) -> Tensor:
    """The output frame for `frames`, oldest first, each [height, width, in]. Missing earlier frames count as zeros.

    `weight` comes from `pack_weight`, and `bias` is padded like it. At stride 1 the frame keeps its size, or doubles
    it if the weight has four phases. At stride 2 it is halved, with zeros added at the bottom and right only.
    """
    x = frames[-1]
    device, (height, width, inputs) = x.device, x.shape
    phases, length, _, taps, _, cols = weight.shape
    if len(frames) > length or weight.shape[2] != inputs or any(frame.shape != x.shape for frame in frames):
        raise ValueError(f"conv3d: the frames {list(frames)} do not suit the weight {weight}.")
    grow = 2 if phases == 4 else 1
    pad = taps // 2 if stride == 1 else 0
    out_height, out_width = height // stride, width // stride
    y = device.empty((grow * out_height, grow * out_width, cols), dtype or x.dtype)
    if residual is not None and residual.shape != y.shape:
        raise ValueError(f"conv3d: the residual {residual} does not suit the result {y}.")
    depth = len(frames) * taps * taps * inputs
    problem = f"conv {length}×{taps}×{taps} {height}×{width}×{inputs}→{cols}"
    if tile is None:
        halves = x.dtype == weight.dtype == "f16"
        tiles = _matrix_tiles(device, (out_height, out_width), weight, stride) if halves else []
        tile = pick(device, problem, tiles or gemm.candidates(device, False, out_height * out_width, cols, depth))
    given = {"tile": tile, "FRAMES": length, "TAPS": taps, "STRIDE": stride, "UPSAMPLE": phases == 4}
    sources = [x] * (length - len(frames)) + list(frames)

    row_work = 2.0 * phases * out_width * cols * depth
    most = min(
        (bindable_rows(x) - 2) // stride,
        bindable_rows(y, residual) // grow,
        device.limits.work / row_work,
        device.limits.workgroups * 64 / out_width,
    )
    for rows in pieces(out_height, most, 16):
        count = rows.stop - rows.start
        top = min(pad, rows.start * stride)  # the rows of padding that are real rows of the frame
        band = slice(rows.start * stride - top, min(height, rows.stop * stride + 1))
        target = slice(grow * rows.start, grow * rows.stop)
        if isinstance(tile, ConvTile) and device.matrix:
            even = inputs % tile.depth == cols % tile.cols == 0
            whole = even and count >= tile.rows and out_width >= device.matrix.m
            kernel, extra = "conv/frame_matrix", {"EVEN": even, "WHOLE": whole}
            grid = ceil_div(cols, tile.cols) * ceil_div(out_width, device.matrix.m), ceil_div(count, tile.rows)
        else:
            kernel, extra = "conv/frame_portable", {}
            grid = ceil_div(cols, tile.cols), ceil_div(count * out_width, tile.rows)
        device.run(
            kernel,
            (*grid, phases),
            {f"x{t}": source[band] for t, source in enumerate(sources)}
            | {"weight": weight, "bias": bias, "residual": part(residual, target), "y": y[target]},
            {"height": band.stop - band.start, "width": width, "inputs": inputs, "top": pad - top, "left": pad}
            | {"out_height": count, "out_width": out_width, "cols": cols, "rows": count * out_width}
            | {"first_frame": length - len(frames), "depth": depth},
            given | extra,
            fixed=("inputs", "cols") if 2 * y.size * length * taps * taps * inputs > _OWN_KERNEL else (),
            flops=row_work * count,
            label=problem,
        )
    return y

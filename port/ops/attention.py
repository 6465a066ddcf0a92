"""Flash attention: the score matrix is never stored."""

import math
from collections.abc import Sequence

from port.gpu import Device, DType, Tensor
from port.ops.split import bindable_rows, ceil_div, pieces
from port.ops.tiles import MatrixAttentionTile, PortableAttentionTile
from port.ops.tuning import pick

AttentionTile = MatrixAttentionTile | PortableAttentionTile
MAX_HEAD_DIM = 128

_MATRIX = [
    MatrixAttentionTile(*tile)
    for tile in [(4, 2, 32, 32), (8, 1, 16, 32), (2, 2, 32, 32), (2, 1, 16, 16), (2, 1, 16, 32)]
]
_MATRIX_CPU = [MatrixAttentionTile(2, 4, 8, 32)]
_PORTABLE = [PortableAttentionTile(128, 128, 16), PortableAttentionTile(64, 64, 16)]
_PORTABLE_CPU = [PortableAttentionTile(32, 32, 8)]

_FEW_KEYS = 512
_BUSY_GRID = 2560  # workgroups that keep a large GPU evenly loaded until near the end
_MOST_SPANS = 8  # each has a result of its own until they are merged
_SHORTEST_SPAN = 2048  # keys; below this, merging costs more than an even load gains
_LOOPS_A_KEY = 16  # an upper bound, over both kernels' CPU tiles


def _candidates(device: Device, on_matrix: bool, head_dim: int) -> list[AttentionTile]:
    def fitting(tiles: Sequence[AttentionTile]) -> list[AttentionTile]:
        return [tile for tile in tiles if tile.fits(device, head_dim)]

    matrix = fitting(_MATRIX_CPU if device.is_cpu else _MATRIX) if on_matrix else []
    return matrix or fitting(_PORTABLE_CPU if device.is_cpu else _PORTABLE)


def _span(q: Tensor, k: Tensor, tile: AttentionTile, spans: int | None) -> int:
    """How many keys one workgroup takes."""
    device = q.device
    if spans is None:
        grid = ceil_div(len(q), tile.queries) * q.shape[1]
        dispatches = math.ceil(4.0 * q.size * len(k) / device.limits.work)  # each needs a busy grid of its own
        wanted = min(ceil_div(_BUSY_GRID, grid) * dispatches, _MOST_SPANS)
        spans = 1 if device.is_cpu else max(1, min(wanted, len(k) // _SHORTEST_SPAN))
    most = min(bindable_rows(k), (device.limits.loop_iterations or math.inf) / _LOOPS_A_KEY)
    return min(ceil_div(ceil_div(len(k), spans), tile.keys), max(1, int(most) // tile.keys)) * tile.keys


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    bias: Tensor | None = None,
    scale: float | None = None,
    last_key_count: int = 1,
    dtype: DType | None = None,
    tile: AttentionTile | None = None,
    spans: int | None = None,
) -> Tensor:
    """softmax(scale · q·kᵀ + bias) · v in each head, with no mask.

    q and the result: [queries, heads, D]; k, v: [keys, heads, D], D up to 128; bias: f32 [heads, queries, keys].
    `scale` defaults to 1/√D. The last key and value stand for `last_key_count` equal ones. f16 operands go to the
    matrix units where the device has them. Keys are cut into `spans`, or more if the device's limits demand it.
    """
    device, (queries, heads, head_dim) = q.device, q.shape
    if k.shape != v.shape or k.shape[1:] != q.shape[1:] or not len(k) or head_dim > MAX_HEAD_DIM:
        raise ValueError(f"attention: {q}, {k} and {v} must share heads of at most {MAX_HEAD_DIM}, and have a key.")
    if bias is not None and (bias.shape, bias.dtype) != ((heads, queries, len(k)), "f32"):
        raise ValueError(f"attention: the bias {bias} must be f32 [{heads}, {queries}, {len(k)}].")
    if scale is not None and not scale > 0:
        raise ValueError(f"attention: the scale must be positive, not {scale}.")
    on_matrix = device.matrix is not None and q.dtype == k.dtype == v.dtype == "f16"
    problem = f"attention {queries}×{heads}×{head_dim}, {'many' if len(k) > _FEW_KEYS else 'few'} keys"
    tile = tile or pick(device, problem, _candidates(device, on_matrix, head_dim))
    kernel = "attention/matrix" if isinstance(tile, MatrixAttentionTile) else "attention/portable"
    double = isinstance(tile, PortableAttentionTile) and tile.doubles(device, head_dim)
    span = _span(q, k, tile, spans)
    spans = ceil_div(len(k), span)
    result = device.empty(q.shape, dtype or q.dtype)

    work = 4.0 * heads * head_dim  # of one query and one key
    affordable = max(tile.queries, device.limits.work / (work * span))
    most = min(bindable_rows(q, result) / spans, affordable, device.limits.workgroups * 1024 / (heads * MAX_HEAD_DIM))
    for rows in pieces(queries, most, tile.queries):
        count = rows.stop - rows.start
        parts = result[rows] if spans == 1 else device.empty((spans, count, heads, head_dim), result.dtype)
        mass = None if spans == 1 else device.empty((spans, count, heads), "f32")
        step = span * max(1, int(min(bindable_rows(k), device.limits.work / (work * count))) // span)
        for start in range(0, len(k), step):
            keys = min(step, len(k) - start)
            device.run(
                kernel,
                (ceil_div(count, tile.queries), heads, ceil_div(keys, span)),
                {"q": q[rows], "k": k[start : start + keys], "v": v[start : start + keys]}
                | {"bias": bias, "o": parts, "mass": mass},
                {"queries": count, "keys": keys, "heads": heads, "span": span, "first_span": start // span}
                | {"scale": scale or head_dim**-0.5}
                | {"last_bias": math.log(last_key_count) if start + keys == len(k) else 0.0}
                | {"bias_start": rows.start * len(k) + start, "bias_head": queries * len(k), "bias_row": len(k)},
                {"D": head_dim, "tile": tile, "DOUBLE": double},
                fixed=("heads",),
                flops=work * count * keys,
                label=problem,
            )
        if mass is not None:
            device.run(
                "attention/merge",
                (ceil_div(count * heads * ceil_div(head_dim, 4), 256),),
                {"mass": mass, "parts": parts, "o": result[rows]},
                {"rows": count * heads, "spans": spans},
                {"D": head_dim},
                fixed=("spans",),
                label=problem,
            )
    return result


def position_bias(table: Tensor, length: int) -> Tensor:
    """T5's bias for `attention`, [heads, length, length], from its f32 table [32, heads]."""
    heads = table.shape[1]
    bias = table.device.empty((heads, length, length), "f32")
    grid = (ceil_div(length, 64), length, heads)
    table.device.run("attention/position_bias", grid, {"table": table, "y": bias}, {"length": length, "heads": heads})
    return bias

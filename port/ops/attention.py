"""Flash attention: the score matrix is never stored."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from port.gpu import Device, Dispatch, DType, Tensor, Use
from port.gpu.tensor import NUMPY
from port.numerics import Float
from port.ops.attention_tiles import MatrixAttentionTile, PortableAttentionTile, RowAttentionTile
from port.ops.checks import check_floats
from port.ops.quantize import Operand, Quantized, parts_of, rounding_team
from port.ops.split import bindable_rows, ceil_div, part, pieces
from port.ops.tiles import byte_word, half_word, matrix_tiles, rounds
from port.ops.tuning import pick

AttentionTile = RowAttentionTile | MatrixAttentionTile | PortableAttentionTile
MAX_HEAD_DIM = 128

_FEW_KEYS = 512
_BUSY_ROUNDS = 20  # workgroups for each compute unit, which keep a GPU evenly loaded until near the end
_MOST_SPLITS = 8  # each has a result of its own until they are merged
_ROW_SPLITS = 5  # the most that are tried; these fill 132 compute units evenly with the standard chunk
_SHORTEST_SPLIT = 2048  # keys; below this, merging costs more than an even load gains
# The keys that are summed in f16 before f32 takes over. That costs 0.3% of error, where 8-bit operands cost 1%. The
# worst case found, 1.3%, is values with a large common offset behind a few sink keys; both grow with this length.
_LONGEST_IN_F16 = 5504
_START_KEYS = 96  # a workgroup's start, its end and the merging of its result take as long as this many keys
_LOOPS_A_KEY = 32  # an upper bound, over the kernels' CPU tiles


def attention(
    q: Operand,
    k: Operand,
    v: Operand,
    *,
    bias: Tensor | None = None,
    scale: float | None = None,
    last_key_count: int = 1,
    dtype: DType | None = None,
    sums: Float = "f32",
    tile: AttentionTile | None = None,
    splits: int | None = None,
) -> Tensor:
    """softmax(scale · q·kᵀ + bias) · v in each head, with no mask.

    q and the result: [queries, heads, D]; k, v: [keys, heads, D], D up to 128; bias: f32 [heads, queries, keys].
    `scale` defaults to 1/√D. The last key and value stand for `last_key_count` equal ones. Operands in f16 go to the
    matrix units where the device has them, and so do three that are quantised to 8 bits, whose result is f32 unless
    told otherwise. With `sums="f16"`, short runs of P·V may be summed in f16. Keys are cut into `splits`, or more if
    the device's limits demand it.
    """
    problem = _Problem(q, k, v, bias, scale, last_key_count)
    problem.check()
    values, scales = parts_of(q)
    result = values.device.empty(values.shape, dtype or (scales or values).dtype)
    plan = problem.plan(sums, tile, splits)
    for rows in problem.pieces(plan, result.dtype):
        if plan.splits == 1:
            problem.run(plan, rows, result[rows], None)
        else:
            _merge(*problem.run_splits(plan, rows, result.dtype), result[rows], problem.label)
    return result


def attend_and_round(q: Quantized, k: Quantized, v: Quantized, dtype: Float, out: Quantized) -> None:
    """`attention` of 8-bit operands, whose rows [queries, heads · 128] are quantised for the product that follows.

    That product's balance must be the values'. Splits are summed, and kept until they are merged, in `dtype`.
    """
    problem = _Problem(q, k, v, None, None, 1)
    problem.check()
    plan, team = problem.plan(dtype, None, None), rounding_team(problem.device, q.values[0].size)
    for rows in problem.pieces(plan, dtype):
        parts, row_sums = problem.run_splits(plan, rows, dtype)
        tensors = {"parts": parts, "row_sums": row_sums, "y": out.values[rows], "scales": out.scales[rows]}
        grid, params = (ceil_div(parts.shape[1], team["ROWS"]),), {"rows": parts.shape[1], "splits": plan.splits}
        merge = Dispatch("attention/merge_rounded", grid, tensors, params, team, fixed=("splits",), label=problem.label)
        problem.device.submit(merge)


@dataclass(frozen=True)
class _Plan:
    tile: AttentionTile
    split: int  # the keys that one workgroup takes
    splits: int


class _Problem:
    def __init__(
        self, q: Operand, k: Operand, v: Operand, bias: Tensor | None, scale: float | None, last_key_count: int
    ) -> None:
        (self.q, self.q_scales), (self.k, self.k_scales), (self.v, self.v_scales) = map(parts_of, (q, k, v))
        self.bias, self.scale, self.last_key_count = bias, scale, last_key_count
        self.quantized = self.q_scales is not None

    @property
    def device(self) -> Device:
        return self.q.device

    @property
    def label(self) -> str:
        keys = "many" if len(self.k) > _FEW_KEYS else "few"
        return f"attention {'×'.join(map(str, self.q.shape))}, {keys} keys" + (", int8" if self.quantized else "")

    @property
    def pair_flops(self) -> float:
        """Of one query and one key."""
        return 4.0 * math.prod(self.q.shape[1:])

    def check(self) -> None:
        q, k, v, bias = self.q, self.k, self.v, self.bias
        if not self.quantized:
            check_floats("attention", q=q, k=k, v=v)
        elif not (self.k_scales and self.v_scales) or bias or self.last_key_count != 1 or q.shape[-1] != MAX_HEAD_DIM:
            raise ValueError("attention: 8-bit queries need 8-bit keys and values, heads of 128 and no bias.")
        if len(q.shape) != 3 or k.shape != v.shape or k.shape[1:] != q.shape[1:] or not len(k):
            raise ValueError(f"attention: {q}, {k} and {v} must be [tokens, heads, D] alike, and have a key.")
        if q.shape[2] > MAX_HEAD_DIM:
            raise ValueError(f"attention: the heads of {q} are wider than {MAX_HEAD_DIM}.")
        if bias is not None and (bias.shape, bias.dtype) != ((q.shape[1], len(q), len(k)), "f32"):
            raise ValueError(f"attention: the bias {bias} must be f32 [{q.shape[1]}, {len(q)}, {len(k)}].")
        if self.scale is not None and not self.scale > 0:
            raise ValueError(f"attention: the scale must be positive, not {self.scale}.")

    def plan(self, sums: Float, tile: AttentionTile | None, splits: int | None) -> _Plan:
        use = Use.of("attention", self.q, self.k, self.v, form=self.q.shape[2:])
        tile = tile or pick(self.device, self.label, self._candidates(sums), use)
        loops = (self.device.limits.loop_iterations or math.inf) / _LOOPS_A_KEY
        accurate = _LONGEST_IN_F16 if isinstance(tile, RowAttentionTile) and tile.sums == "f16" else math.inf
        longest = max(1, int(min(bindable_rows(self.k), loops, accurate)) // tile.keys)

        def cut(count: int) -> _Plan:
            split = min(ceil_div(ceil_div(len(self.k), count), tile.keys), longest) * tile.keys
            return _Plan(tile, split, ceil_div(len(self.k), split))

        if splits or not isinstance(tile, RowAttentionTile):
            return cut(splits or self._busy_splits(tile))
        return min(map(cut, range(1, _ROW_SPLITS + 1)), key=self._duration)

    def _duration(self, plan: _Plan) -> int:
        """In keys, of the busiest compute unit."""
        grid = ceil_div(len(self.q), plan.tile.queries) * self.q.shape[1] * plan.splits
        return rounds(self.device, grid) * (plan.split + _START_KEYS)

    def _candidates(self, sums: Float) -> Sequence[AttentionTile]:
        device = self.device
        narrow = self.q.dtype == self.k.dtype == self.v.dtype in ("f16", "i8")
        score_word = byte_word(device) if self.quantized else "f32"
        value_word = half_word(device, sums) if narrow else "f32"
        portable = [
            PortableAttentionTile(queries, keys, across, score_word, value_word, *others)
            for queries, keys, across, *others in device.hardware.family.attention
        ]
        matrix: list[AttentionTile] = [*self._row_tiles(sums)]
        matrix += [MatrixAttentionTile(*tile) for tile in matrix_tiles(device).attention]
        return self._fitting(matrix if narrow else [])[:4] or self._fitting(portable)

    def _row_tiles(self, sums: Float) -> list[RowAttentionTile]:
        offered, plain = matrix_tiles(self.device), self.bias is None and self.last_key_count == 1
        in_f16 = offered.rows_f16 if plain and len(self.k) > _SHORTEST_SPLIT else ()
        tiles = [RowAttentionTile(*tile) for tile in (offered.rows_i8 if self.quantized else in_f16)]
        return [tile for tile in tiles if tile.sums in ("f32", sums)]

    def _fitting(self, tiles: Sequence[AttentionTile]) -> list[AttentionTile]:
        return [tile for tile in tiles if tile.fits(self.device, self.q.shape[2], self.quantized)]

    def _busy_splits(self, tile: AttentionTile) -> int:
        hardware = self.device.hardware
        if hardware.is_cpu:
            return 1
        busy = hardware.family.busy_grid or _BUSY_ROUNDS * hardware.assumed_units
        grid = ceil_div(len(self.q), tile.queries) * self.q.shape[1]
        dispatches = math.ceil(self.pair_flops * len(self.q) * len(self.k) / self.device.limits.work)
        wanted = min(ceil_div(busy, grid) * dispatches, _MOST_SPLITS)  # each needs a busy grid of its own
        return max(1, min(wanted, len(self.k) // _SHORTEST_SPLIT))

    def pieces(self, plan: _Plan, dtype: DType) -> list[slice]:
        """The queries that are taken together."""
        limits, heads = self.device.limits, self.q.shape[1]
        affordable = max(plan.tile.queries, limits.work / (self.pair_flops * plan.split))
        mergeable = limits.workgroups * min(1, 1024 / (heads * MAX_HEAD_DIM))
        bindable = limits.binding_bytes // (self.q[0].size * NUMPY[dtype].itemsize * plan.splits)
        most = min(bindable_rows(self.q), bindable, affordable, mergeable)
        return list(pieces(len(self.q), most, plan.tile.queries))

    def run_splits(self, plan: _Plan, rows: slice, dtype: DType) -> tuple[Tensor, Tensor]:
        """Each split's result, and the log2 of its softmax's denominator."""
        # While a cache fills, the pool would keep a buffer for each count of splits.
        grain = _ROW_SPLITS if isinstance(plan.tile, RowAttentionTile) else 1
        room = ceil_div(plan.splits, grain) * grain
        parts = self.device.empty((room, *self.q[rows].shape), dtype)[: plan.splits]
        row_sums = self.device.empty((room, *parts.shape[1:3]), "f32")[: plan.splits]
        self.run(plan, rows, parts, row_sums)
        return parts, row_sums

    def run(self, plan: _Plan, rows: slice, out: Tensor, row_sums: Tensor | None) -> None:
        count, (queries, heads, head_dim), all_keys = rows.stop - rows.start, self.q.shape, len(self.k)
        most = min(bindable_rows(self.k), self.device.limits.work / (self.pair_flops * count))
        step = plan.split * max(1, int(most) // plan.split)
        for start in range(0, all_keys, step):
            keys = slice(start, min(start + step, all_keys))
            kernel, defines = self._kernel(plan.tile)
            dispatch = Dispatch(
                kernel,
                (ceil_div(count, plan.tile.queries), heads, ceil_div(keys.stop - start, plan.split)),
                {"q": self.q[rows], "k": self.k[keys], "v": self.v[keys], "q_scales": part(self.q_scales, rows)}
                | {"k_scales": part(self.k_scales, keys), "v_scales": part(self.v_scales, keys)}
                | {"bias": self.bias, "o": out, "row_sums": row_sums},
                {"queries": count, "keys": keys.stop - start, "heads": heads}
                | {"split": plan.split, "first_split": start // plan.split, "scale": self.scale or head_dim**-0.5}
                | {"last_bias": math.log(self.last_key_count) if keys.stop == all_keys else 0.0}
                | {"bias_start": rows.start * all_keys + start, "bias_head": queries * all_keys, "bias_row": all_keys},
                {"D": head_dim, "tile": plan.tile, **defines},
                fixed=("heads",),
                flops=self.pair_flops * count * (keys.stop - start),
                label=self.label,
            )
            self.device.submit(dispatch)

    def _kernel(self, tile: AttentionTile) -> tuple[str, dict[str, int]]:
        if isinstance(tile, PortableAttentionTile):
            return "attention/portable", {"COPIES": tile.copies(self.device, self.q.shape[2])}
        if not tile.fits(self.device, self.q.shape[2], self.quantized):
            raise ValueError(f"attention: {tile} cannot run {self.label} on this device.")
        if isinstance(tile, RowAttentionTile) and self.device.matrix:
            if self.bias or self.last_key_count != 1:
                raise ValueError(f"attention: {tile} takes no bias, and no key that stands for many.")
            return "attention/rows", {"BYTES": self.quantized and self.device.matrix.byte_k is not None}
        return "attention/matrix", {}


def _merge(parts: Tensor, row_sums: Tensor, out: Tensor, label: str) -> None:
    (splits, count, heads, head_dim), tensors = parts.shape, {"row_sums": row_sums, "parts": parts, "o": out}
    grid, params = (ceil_div(count * heads * ceil_div(head_dim, 4), 256),), {"rows": count * heads, "splits": splits}
    out.device.submit(
        Dispatch("attention/merge", grid, tensors, params, {"D": head_dim}, fixed=("splits",), label=label)
    )


def position_bias(table: Tensor, length: int) -> Tensor:
    """T5's bias for `attention`, [heads, length, length], from its f32 table [32, heads]."""
    heads = table.shape[1]
    bias = table.device.empty((heads, length, length), "f32")
    grid, params = (ceil_div(length, 64), length, heads), {"length": length, "heads": heads}
    table.device.submit(Dispatch("attention/position_bias", grid, {"table": table, "y": bias}, params))
    return bias

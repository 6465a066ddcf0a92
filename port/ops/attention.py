"""Flash attention: the score matrix is never stored."""

import math
from collections.abc import Sequence

from port.gpu import Device, Dispatch, DType, Tensor, Use
from port.gpu.tensor import NUMPY
from port.numerics import Float
from port.ops.attention_plans import SHORTEST_SPLIT, Plan, Planner
from port.ops.attention_tiles import (
    MAX_HEAD_DIM,
    AttentionTile,
    MatrixAttentionTile,
    PortableAttentionTile,
    RowAttentionTile,
)
from port.ops.checks import check_floats
from port.ops.quantize import Operand, Quantized, parts_of, rounding_team
from port.ops.split import ceil_div, part
from port.ops.tiles import byte_word, half_word, matrix_tiles
from port.ops.tuning import pick

_FEW_KEYS = 512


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
    for plan in problem.plans(sums, result.dtype, tile, splits):
        if plan.splits == 1:
            problem.run(plan, result[plan.rows], None)
        else:
            _merge(*problem.run_splits(plan, result.dtype), result[plan.rows], problem.label)
    return result


def attend_and_round(q: Quantized, k: Quantized, v: Quantized, dtype: Float, out: Quantized) -> None:
    """`attention` of 8-bit operands, whose rows [queries, heads · 128] are quantised for the product that follows.

    That product's balance must be the values'. Splits are summed, and kept until they are merged, in `dtype`.
    """
    problem = _Problem(q, k, v, None, None, 1)
    problem.check()
    team = rounding_team(problem.device, q.values[0].size)
    for plan in problem.plans(dtype, dtype, None, None):
        parts, row_sums = problem.run_splits(plan, dtype)
        tensors = {"parts": parts, "row_sums": row_sums, "y": out.values[plan.rows], "scales": out.scales[plan.rows]}
        grid, params = (ceil_div(parts.shape[1], team["ROWS"]),), {"rows": parts.shape[1], "splits": plan.splits}
        merge = Dispatch("attention/merge_rounded", grid, tensors, params, team, fixed=("splits",), label=problem.label)
        problem.device.submit(merge)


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

    def plans(self, sums: Float, dtype: DType, tile: AttentionTile | None, splits: int | None) -> list[Plan]:
        use = Use.of("attention", self.q, self.k, self.v, form=self.q.shape[2:])
        tile = tile or pick(self.device, self.label, self._candidates(sums), use)
        return Planner(self.q, self.k, NUMPY[dtype].itemsize, tile).plans(splits)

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
        in_f16 = offered.rows_f16 if plain and len(self.k) > SHORTEST_SPLIT else ()
        tiles = [RowAttentionTile(*tile) for tile in (offered.rows_i8 if self.quantized else in_f16)]
        return [tile for tile in tiles if tile.sums in ("f32", sums)]

    def _fitting(self, tiles: Sequence[AttentionTile]) -> list[AttentionTile]:
        return [tile for tile in tiles if tile.fits(self.device, self.q.shape[2], self.quantized)]

    def run_splits(self, plan: Plan, dtype: DType) -> tuple[Tensor, Tensor]:
        """Each split's result, and the log2 of its softmax's denominator."""
        parts = self.device.empty((plan.room, *self.q[plan.rows].shape), dtype)[: plan.splits]
        row_sums = self.device.empty((plan.room, *parts.shape[1:3]), "f32")[: plan.splits]
        self.run(plan, parts, row_sums)
        return parts, row_sums

    def run(self, plan: Plan, out: Tensor, row_sums: Tensor | None) -> None:
        rows, (queries, heads, head_dim), all_keys = plan.rows, self.q.shape, len(self.k)
        for keys in plan.dispatches:
            count, start = rows.stop - rows.start, keys.start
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
                flops=4.0 * heads * head_dim * count * (keys.stop - start),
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

"""Rotary positions over frame, row and column."""

from dataclasses import dataclass

import numpy as np

from port.gpu import Array, Device, Dispatch, Tensor
from port.ops.norm import EPS
from port.ops.quantize import Quantized, rounding_team
from port.ops.rows import row_team, run_rows
from port.ops.split import ceil_div, part, row_pieces

_PAIRS = (22, 21, 21)
_SLOW_RATE = 6e-4  # radians a latent frame: one radian in seven minutes of video


@dataclass(frozen=True)
class Positions:
    """Where a chunk's tokens lie: `grid` is (frames, rows, columns), and `first_frame` counts from the clip's start."""

    first_frame: int
    grid: tuple[int, int, int]
    turns: Tensor

    @classmethod
    def of(cls, device: Device, first_frame: int, grid: tuple[int, int, int]) -> "Positions":
        return cls(first_frame, grid, device.upload(turn_table(first_frame, grid)))

    def params(self, first_token: int) -> dict[str, float]:
        """Those of layers/norm/turns.wgsl, and of the norm before it."""
        frames, height, width = self.grid
        return {"first": first_token, "frames": frames, "height": height, "width": width, "eps": EPS}


def turn_table(first_frame: int, grid: tuple[int, int, int]) -> Array:
    """Cosines and sines. The angles are float64, which WGSL lacks: late frames would lose their phase in f32."""
    rates = [10000.0 ** (-np.arange(max(_PAIRS)) / pairs) for pairs in _PAIRS]
    places = [first_frame + np.arange(grid[0]), np.arange(grid[1]), np.arange(grid[2])]
    angles = np.concatenate([np.outer(place, rate) for place, rate in zip(places, rates, strict=True)])
    return np.stack([np.cos(angles), np.sin(angles)], -1).astype(np.float32)


def split_qkv(
    x: Tensor,
    q_weight: Tensor | None,
    k_weight: Tensor,
    positions: Positions,
    first_token: int,
    q: Tensor | None,
    k: Tensor,
    v: Tensor,
) -> None:
    """From x = [tokens, (q, k, v)], write RoPE(RMS(q)), RoPE(RMS(k)) and v. Without `q`, x is [tokens, (k, v)]."""
    width, parts = k_weight.size, 2 if q is None else 3
    if x.size != parts * k.size or k.size != len(x) * width or v.size != k.size:
        raise ValueError(f"split_qkv: {x} does not split into {q}, {k} and {v}.")
    team = row_team(x.device, width)
    for rows in row_pieces(team["ROWS"], x, q, k, v):
        count = rows.stop - rows.start
        dispatch = Dispatch(
            "norm/rope",
            (ceil_div(count, team["ROWS"]), parts),
            {"turns": positions.turns, "x": x[rows], "q_weight": q_weight, "k_weight": k_weight}
            | {"q": part(q, rows), "k": k[rows], "v": v[rows]},
            {"rows": count, **positions.params(first_token + rows.start)},
            team,
            fixed=("height", "width"),
        )
        x.device.submit(dispatch)


def quantize_part(
    x: Tensor,
    index: int,
    balance: Tensor,
    out: Quantized,
    turned: tuple[Tensor, Positions, int] | None = None,
    *,
    inverse: bool = False,
    mean: Tensor | None = None,
) -> None:
    """`quantize` by head of one part of x = [tokens, (q, k, v)] or [tokens, (k, v)].

    With `turned` = (weight, positions, x's first token), RoPE(RMS(part) ⊙ weight) is quantised.
    """
    weight, positions, first_token = turned or (None, None, 0)
    parts = x[0].size // balance.size

    def params(rows: slice) -> dict[str, float]:
        turning = positions.params(first_token + rows.start) if positions else {}
        return {"part": index % parts, "parts": parts, **turning}

    team, fixed = rounding_team(x.device, balance.size, per_head=True), ("height", "width") if turned else ()
    rowwise = {"x": x, "y": out.values, "scales": out.scales}
    shared = {"balance": balance, "mean": mean, "weight": weight, "turns": positions.turns if positions else None}
    run_rows("quantize/rows", team, rowwise, shared, params, {"INVERSE": inverse}, fixed)


def slow_pairs() -> Array:
    """[128]: 1 in the channels that hardly turn from frame to frame, so that one mean suits a whole run; else 0."""
    rates = 10000.0 ** (-np.arange(_PAIRS[0]) / _PAIRS[0])
    return np.repeat(np.concatenate([rates < _SLOW_RATE, np.ones(sum(_PAIRS[1:]))]), 2).astype(np.float32)

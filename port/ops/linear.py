"""The linear layer, with bias, activation, gate and residual fused in."""

from collections.abc import Hashable, Iterator
from typing import Literal, get_args

from port.gpu import Device, Dispatch, DType, Tensor, Use
from port.numerics import Float
from port.ops import gemm
from port.ops.checks import check_floats, check_shape
from port.ops.gemm import GemmTile, MatrixTile
from port.ops.quantize import Operand, parts_of
from port.ops.split import bindable_rows, ceil_div, part, pieces
from port.ops.tiles import IN_WORD, Word, byte_word, half_word
from port.ops.tuning import pick

Activation = Literal["gelu", "gelu_erf", "silu", "relu"]

_OWN_KERNEL = 2e10  # operations. Smaller products share kernels, each of which takes a driver a second to compile.


def linear(
    x: Operand,
    weight: Operand,
    bias: Tensor | None = None,
    *,
    activation: Activation | None = None,
    gate: Tensor | None = None,
    residual: Tensor | None = None,
    scale: float = 1.0,
    dtype: DType | None = None,
    sums: Float = "f32",
    tile: GemmTile | None = None,
) -> Tensor:
    """residual + gate ⊙ activation(scale · x·weightᵀ + bias), summed in f32.

    x: [..., K]; weight: [N, K]; bias, gate: [N]; residual and the result: [..., N]. The result has type `dtype`, or
    else that of `residual`, or else that of `x`. Two f16 operands go to the matrix units where the device has them,
    and so do two that are quantised to 8 bits, whose result is f32 unless told otherwise. With `sums="f16"`, a GPU
    without matrix units may sum runs of 32 terms in f16.
    """
    (x, x_scales), (weight, weight_scales) = parts_of(x), parts_of(weight)
    _check(x, weight, x_scales, weight_scales, activation, bias=bias, gate=gate, residual=residual)
    device, (n, k) = x.device, weight.shape
    result = device.empty((*x.shape[:-1], n), dtype or (residual or x_scales or x).dtype)
    x, y = x.reshape(-1, k), result.reshape(-1, n)
    residual, x_scales = residual and residual.reshape(*y.shape), x_scales and x_scales.reshape(-1)
    problem = f"linear {len(x)}×{k}→{n}" + (", int8" if x_scales else "")
    tile = tile or pick(device, problem, _candidates(x, weight, sums), Use.of("linear", x, weight))
    own_kernel = isinstance(tile, MatrixTile) and 2 * y.size * k > _OWN_KERNEL
    factors = {"weight_scales": weight_scales, "bias": bias, "gate": gate}
    given = tuple(name for name, factor in factors.items() if factor is not None)
    for rows, cols in _pieces(tile, x, weight, y, residual):
        height, width = rows.stop - rows.start, cols.stop - cols.start
        wide_out = n % 4 == cols.start % 4 == width % 4 == 0  # a small binding limit may cut anywhere
        dispatch = Dispatch(
            "linear/linear",
            (ceil_div(width, tile.n), ceil_div(height, tile.m)),
            {"x": x[rows], "weight": weight[cols], "x_scales": part(x_scales, rows), **factors}
            | {"residual": part(residual, rows), "y": y[rows]},
            {"m": height, "n": width, "k": k, "first": cols.start, "stride": n, "scale": scale},
            _defines(device, tile, x.dtype, (height, width, k), wide_out, given) | {"ACTIVATION": activation},
            fixed=("k",) if own_kernel else (),
            flops=2.0 * height * width * k,
            label=problem,
        )
        device.submit(dispatch)
    return result


def check_activation(op: str, activation: str | None) -> None:
    if activation not in (None, *get_args(Activation)):
        raise ValueError(f"{op}: `activation` is {activation!r}, but must be one of {', '.join(get_args(Activation))}.")


def _check(
    x: Tensor,
    weight: Tensor,
    x_scales: Tensor | None,
    weight_scales: Tensor | None,
    activation: str | None,
    **others: Tensor | None,
) -> None:
    if (x_scales is None) != (weight_scales is None):
        raise ValueError(f"linear: {x} and the weight {weight} must both be quantised, or neither.")
    check_floats("linear", **others, **({} if x_scales else {"x": x, "weight": weight}))
    if len(weight.shape) != 2 or x.shape[-1:] != weight.shape[1:]:
        raise ValueError(f"linear: `x` is {x}, so `weight` must be [N, {x.shape[-1]}], not {weight}.")
    check_shape("linear", weight.shape[:1], bias=others["bias"], gate=others["gate"])
    check_shape("linear", (*x.shape[:-1], len(weight)), residual=others["residual"])
    check_activation("linear", activation)


def _candidates(x: Tensor, weight: Tensor, sums: Float) -> list[GemmTile]:
    device, (n, k) = x.device, weight.shape
    narrow = x.dtype == weight.dtype in ("f16", "i8")
    word: Word = "f32"
    if narrow and k % 16 == 0:
        word = byte_word(device) if x.dtype == "i8" else half_word(device, sums)
    return gemm.candidates(device, narrow and device.matrix is not None, len(x), n, k, word)


def _pieces(
    tile: GemmTile, x: Tensor, weight: Tensor, y: Tensor, residual: Tensor | None
) -> Iterator[tuple[slice, slice]]:
    """The rows and columns of each dispatch, within the limits on a binding, a grid and a submission's work."""
    limits, (n, k) = x.device.limits, weight.shape
    for cols in pieces(n, min(bindable_rows(weight), limits.workgroups * tile.n), tile.n):
        affordable = max(tile.m, limits.work / (2 * (cols.stop - cols.start) * k))
        for rows in pieces(len(x), min(bindable_rows(x, y, residual), limits.workgroups * tile.m, affordable), tile.m):
            yield rows, cols


def _defines(
    device: Device,
    tile: GemmTile,
    operands: DType,
    size: tuple[int, int, int],
    wide_out: bool,
    factors: tuple[str, ...],
) -> dict[str, Hashable]:
    (m, n, k), matrix = size, device.matrix
    if isinstance(tile, MatrixTile) and matrix:
        on_bytes = operands == "i8" and matrix.byte_k is not None
        load = matrix.vector_bytes if on_bytes else 8
        whole = wide_out and m >= tile.m and n >= tile.n and k % (tile.k // 8 * load) == 0
        preloads = whole and bool(factors) and tile.can_preload(device, len(factors))
    elif isinstance(tile, gemm.PortableTile) and tile.word in ("f32", operands):
        on_bytes, load, whole, preloads = tile.word == "i8", 4 * IN_WORD[tile.word], False, False
    else:
        raise ValueError(f"linear: {tile} cannot multiply {operands} on this device.")
    kind = {"tile": tile, "MATRIX": isinstance(tile, MatrixTile), "BYTES": on_bytes, "LOAD": load}
    return kind | {
        "WIDE_IN": k % load == 0,
        "WIDE_OUT": wide_out,
        "WHOLE": whole,
        "FACTORS": factors,
        "PRELOADS": preloads,
    }

"""The linear layer, with bias, activation, gate and residual fused in."""

from typing import Literal

from port.gpu import DType, Tensor
from port.ops import gemm
from port.ops.quantize import Operand, parts_of
from port.ops.split import bindable_rows, ceil_div, part, pieces
from port.ops.tiles import MatrixTile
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
    tile: gemm.GemmTile | None = None,
) -> Tensor:
    """residual + gate ⊙ activation(scale · x·weightᵀ + bias), summed in f32.

    x: [..., K]; weight: [N, K]; bias, gate: [N]; residual and the result: [..., N]. The result has type `dtype`, or
    else that of `residual`, or else that of `x`. Two f16 operands go to the matrix units where the device has them,
    and so do two that are quantised to 8 bits, whose result is f32 unless told otherwise.
    """
    (x, x_scales), (weight, weight_scales) = parts_of(x), parts_of(weight)
    if (x_scales is None) != (weight_scales is None):
        raise ValueError(f"linear: {x} and the weight {weight} must both be quantised, or neither.")
    device, (cols, depth) = x.device, weight.shape
    if x.shape[-1] != depth or any(v is not None and v.size != cols for v in (bias, gate)):
        raise ValueError(f"linear: {x} does not suit the weight {weight}, bias {bias} or gate {gate}.")
    result = device.empty((*x.shape[:-1], cols), dtype or (residual or x_scales or x).dtype)
    x, y = x.reshape(-1, depth), result.reshape(-1, cols)
    if residual is not None:
        residual = residual.reshape(*y.shape)
    x_scales = x_scales and x_scales.reshape(-1)
    problem = f"linear {len(x)}×{depth}→{cols}" + (", int8" if x_scales else "")
    if tile is None:
        on_matrix = device.matrix is not None and x.dtype == weight.dtype in ("f16", "i8")
        tile = pick(device, problem, gemm.candidates(device, on_matrix, len(x), cols, depth))
    on_matrix = isinstance(tile, MatrixTile)
    bytes_ = device.matrix.vector_bytes if on_matrix and x_scales and device.matrix and device.matrix.byte_k else 0
    even = on_matrix and depth % (tile.depth // 8 * (bytes_ or 8)) == 0
    given = {
        "tile": tile,
        "MATRIX": on_matrix,
        "BYTES": bytes_ > 0,
        "ACTIVATION": activation,
        "WIDE_IN": depth % (8 if on_matrix else 4) == 0,
    }
    for columns in pieces(cols, min(bindable_rows(weight), device.limits.workgroups * tile.cols), tile.cols):
        width = columns.stop - columns.start
        wide = cols % 4 == columns.start % 4 == width % 4 == 0  # a small binding limit may cut anywhere
        affordable = max(tile.rows, device.limits.work / (2 * width * depth))
        most = min(bindable_rows(x, y, residual), device.limits.workgroups * tile.rows, affordable)
        for rows in pieces(len(x), most, tile.rows):
            height = rows.stop - rows.start
            device.run(
                "linear/linear",
                (ceil_div(width, tile.cols), ceil_div(height, tile.rows)),
                {"x": x[rows], "weight": weight[columns], "bias": bias, "gate": gate}
                | {"x_scales": part(x_scales, rows), "weight_scales": weight_scales}
                | {"residual": part(residual, rows), "y": y[rows]},
                {"rows": height, "cols": width, "depth": depth, "first": columns.start, "stride": cols, "scale": scale},
                given | {"WIDE_OUT": wide, "WHOLE": even and wide and height >= tile.rows and width >= tile.cols},
                fixed=("depth",) if on_matrix and 2 * len(x) * cols * depth > _OWN_KERNEL else (),
                flops=2.0 * height * width * depth,
                label=problem,
            )
    return result

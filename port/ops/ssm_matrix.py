"""Mamba-2's scan as products on the matrix units, at the precision of f32.

A chunk shares one scale (layers/ssm/halves.wgsl), so values under 2⁻¹⁷ of its largest gradually lose bits, and a value
that is not finite spoils its whole chunk.
"""

from collections.abc import Hashable
from dataclasses import dataclass

from port.gpu import Device, Dispatch, MatrixShape, Tensor
from port.ops.split import ceil_div
from port.ops.ssm_views import View, view_params

_MOST_STATES = 256  # more would not fit the registers
_PRODUCTS = 3  # of halves, for each product of f32


@dataclass(frozen=True)
class MatrixScanTile:
    """The sizes of layers/ssm/matrix.wgsl and of the kernels that prepare for it."""

    chunk: int = 64  # tokens; a multiple of 16
    width: int = 32  # a workgroup's channels
    heads: int = 24  # that share one computation of c·b
    at_once: int = 12  # of those, whose decays are staged together

    def padded(self, states: int) -> int:
        return ceil_div(states, self.chunk) * self.chunk

    @property
    def weight_vectors(self) -> int:
        blocks = self.chunk // 16
        return 32 * blocks * (blocks + 1)

    def unrolled(self, matrix: MatrixShape, states: int) -> dict[str, range]:
        """The loops of layers/ssm/matrix.wgsl over values that it keeps in registers."""
        items = matrix.m * self.width // (8 * matrix.lanes)
        return {
            "ROUNDS": range(self.padded(states) // self.chunk),  # of `chunk` states
            "DEPTHS": range(self.chunk // matrix.k),  # fragments along a sum
            "ACROSS": range(self.width // matrix.n),  # and across the channels
            "ITEMS": range(items),  # an invocation's groups of eight channels
            "Y_ITEMS": range(2 * items),  # and its vectors of y
        }

    def fits(self, device: Device, states: int) -> bool:
        matrix, limits = device.matrix, device.limits
        if matrix is None or matrix.operand != "f16" or not matrix.m == matrix.n == matrix.k or states > _MOST_STATES:
            return False
        vectors = max(self.weight_vectors, self.chunk * (self.width // 4 + 2), self.at_once * self.chunk)
        return (
            self.width % matrix.n == matrix.m * self.width % (8 * matrix.lanes) == 0
            and self.chunk // matrix.m * matrix.lanes <= limits.workgroup_size
            and 16 * (vectors + self.chunk) <= limits.workgroup_bytes
        )

    def scratch_bytes(self, sequences: int, tokens: int, heads: int, groups: int, states: int) -> int:
        """The largest tensor that the scan makes for itself."""
        each = max(16 * heads * self.weight_vectors, 4 * groups * self.chunk * self.padded(states))
        return sequences * ceil_div(tokens, self.chunk) * each


def matrix_scan_tile(device: Device, states: int) -> MatrixScanTile | None:
    tile = MatrixScanTile(32, 8, 2, 1) if device.hardware.is_cpu else MatrixScanTile()
    return tile if tile.fits(device, states) else None


def matrix_scan(
    tile: MatrixScanTile, views: dict[str, View], a: Tensor, bias: Tensor | None, states_of: dict[str, Tensor | None]
) -> None:
    """`views` has x, dt, b, c and y; `states_of` has initial, indices and last."""
    device, (sequences, tokens, heads), (groups, states) = a.device, views["dt"].shape, views["b"].shape[2:]
    assert device.matrix is not None
    width, chunks = views["x"].shape[2] // heads, ceil_div(tokens, tile.chunk)
    whole = not device.hardware.is_cpu and tokens % tile.chunk == states % tile.chunk == width % tile.width == 0
    defines: dict[str, Hashable] = {"tile": tile, "STATES": tile.padded(states), "WHOLE": whole}
    sizes = {"heads": heads, "groups": groups, "group_heads": heads // groups}
    params = sizes | {"tokens": tokens, "chunks": chunks, "states": states} | view_params(views)

    matrices = (sequences, groups, chunks)
    operands = {name: device.empty((*matrices, tile.chunk, tile.padded(states)), "u32") for name in "bc"}
    operands["units"] = device.empty((*matrices, 2), "f32")
    sources = {f"{name}_source": views[name].tensor for name in "bc"}
    wide = {"WIDE": views["c"].wide}
    dispatch = Dispatch(
        "ssm/operands", (chunks, 2 * groups, sequences), operands | sources, params, defines | wide, fixed=("states",)
    )
    device.submit(dispatch)

    operands["weights"] = device.empty((sequences, heads, chunks, tile.weight_vectors, 4), "u32")
    operands["factors"] = device.empty((sequences, heads, chunks, tile.chunk, 4), "f32")
    tensors = {**operands, "dt": views["dt"].tensor, "bias": bias, "a": a}
    grid = (chunks, groups * ceil_div(heads // groups, tile.heads), sequences)
    device.submit(Dispatch("ssm/weights", grid, tensors, params, defines, fixed=tuple(sizes)))

    sizes |= {"states": states, "width": width, "blocks": ceil_div(width, tile.width)}
    dispatch = Dispatch(
        "ssm/matrix",
        (heads * sizes["blocks"], sequences),
        {**operands, **states_of, "x": views["x"].tensor, "y": views["y"].tensor},
        params | sizes,
        defines | tile.unrolled(device.matrix, states) | {"WIDE": views["x"].wide and width % 4 == 0},
        fixed=tuple(sizes),
        flops=float(_PRODUCTS) * sequences * tokens * heads * width * (4 * states + tile.chunk),
    )
    device.submit(dispatch)

"""Mamba-2's scan as products on the matrix units, at the precision of f32."""

from dataclasses import dataclass

from port.gpu import Device, Tensor
from port.ops.split import ceil_div
from port.ops.ssm_views import View, view_params

_MOST_STATES = 256  # more would not fit the registers
_PRODUCTS = 3  # of halves, for each product of f32


@dataclass(frozen=True)
class MatrixScanTile:
    """The sizes of layers/ssm/matrix.wgsl and of the kernels that prepare for it."""

    chunk: int = 64  # tokens; a multiple of 16
    width: int = 32  # a workgroup's channels
    heads: int = 12  # that share one computation of c·b
    early: bool = False

    def padded(self, states: int) -> int:
        return ceil_div(states, self.chunk) * self.chunk

    @property
    def weight_vectors(self) -> int:
        blocks = self.chunk // 16
        return 32 * blocks * (blocks + 1)

    def fits(self, device: Device, states: int) -> bool:
        matrix, limits = device.matrix, device.limits
        if matrix is None or not matrix.m == matrix.n == matrix.k or states > _MOST_STATES:
            return False
        vectors = max(self.weight_vectors, self.chunk * self.width // 4 + 2 * max(self.chunk, self.width))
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
    tile = MatrixScanTile(32, 8, 2) if device.is_cpu else MatrixScanTile()
    return tile if tile.fits(device, states) else None


def matrix_scan(
    tile: MatrixScanTile, views: dict[str, View], delta: Tensor, a: Tensor, states_of: dict[str, Tensor | None]
) -> None:
    """`views` has x, b, c and y; `states_of` has initial, indices and last."""
    device, (sequences, tokens, heads), (groups, states) = a.device, delta.shape, views["b"].shape[2:]
    width, chunks = views["x"].shape[2] // heads, ceil_div(tokens, tile.chunk)
    given = {"tile": tile, "STATES": tile.padded(states)}
    sizes = {"heads": heads, "groups": groups, "group_heads": heads // groups}
    params = sizes | {"tokens": tokens, "chunks": chunks, "states": states}

    operands = {}
    for name in "bc":
        view = views[name]
        halves = operands[name] = device.empty((sequences, groups, chunks, tile.chunk, tile.padded(states)), "u32")
        units = operands[f"{name}_units"] = device.empty((sequences, groups, chunks), "f32")
        device.run(
            "ssm/operand",
            (chunks, groups, sequences),
            {"source": view.tensor, "halves": halves, "units": units},
            params | view_params({"source": view}),
            given | {"TRANSPOSED": name == "b", "WIDE": name == "c" and view.wide},
            fixed=("states",),
        )

    operands["weights"] = device.empty((sequences, heads, chunks, tile.weight_vectors, 4), "u32")
    operands["factors"] = device.empty((sequences, heads, chunks, tile.chunk, 4), "f32")
    grid = (chunks, groups * ceil_div(heads // groups, tile.heads), sequences)
    device.run("ssm/weights", grid, {**operands, "delta": delta, "a": a}, params, given, fixed=tuple(sizes))

    sizes |= {"states": states, "width": width, "blocks": ceil_div(width, tile.width)}
    device.run(
        "ssm/matrix",
        (heads * sizes["blocks"], sequences),
        {**operands, **states_of, "x": views["x"].tensor, "y": views["y"].tensor},
        params | sizes | view_params({"x": views["x"], "y": views["y"]}),
        given | {"WIDE_X": views["x"].wide and width % 4 == 0, "WIDE_STATE": states % 4 == 0},
        fixed=tuple(sizes),
        flops=float(_PRODUCTS) * sequences * tokens * heads * width * (4 * states + tile.chunk),
    )

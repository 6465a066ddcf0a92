"""The tiles of the causal convolution on the matrix units."""

from dataclasses import dataclass

from port.gpu import Device, MatrixShape, Tensor
from port.ops.split import ceil_div
from port.ops.tiles import Constants, drain_constants, least_drained, matrix_tiles, rounds, within


@dataclass(frozen=True)
class ConvTile:
    """For layers/conv/frame_matrix.wgsl: `rows` of pixels, n output channels, and k input channels a step."""

    rows: int
    n: int
    k: int
    down: int
    across: int

    @property
    def cost(self) -> int:
        """Of one step, fitted to timings: its products, and the staging of its patch and its weights."""
        return (self.rows + 8) * (self.n + 32)

    def constants(self, matrix: MatrixShape, taps: int, stride: int) -> Constants:
        subgroups, across = self.down * self.across, self.n // self.across // matrix.n
        halo_rows, halo_cols = (self.rows - 1) * stride + taps, (matrix.m - 1) * stride + taps
        channel_vectors, slices = taps * taps * self.n // 8, self.k // matrix.k * taps * taps
        operands = halo_rows * halo_cols * (self.k // matrix.in_vector | 1)
        operands += self.k * (channel_vectors * matrix.spread | 1)
        return drain_constants(matrix, subgroups, across, operands) | {
            "THREADS": subgroups * matrix.lanes,
            "SUBGROUPS_ACROSS": self.across,
            "ROWS": self.rows,
            "BN": self.n,
            "BK": self.k,
            "DOWN": self.rows // self.down,
            "ACROSS": across,
            "HALO_ROWS": halo_rows,
            "HALO_COLS": halo_cols,
            "SLICES": slices,
            "EARLY_SLICES": slices - 2,
            "PATCH_ROUNDS": ceil_div(halo_rows * halo_cols * self.k // 8, subgroups * matrix.lanes),
            "WEIGHT_ROUNDS": ceil_div(self.k * channel_vectors, subgroups * matrix.lanes),
        }

    def fits(self, device: Device, taps: int, stride: int) -> bool:
        matrix = device.matrix
        if matrix is None or self.k % matrix.k or self.k * taps < 2 * matrix.k:
            return False
        if self.n % (self.across * matrix.n * least_drained(matrix)):
            return False
        constants = self.constants(matrix, taps, stride)
        return within(device, constants["THREADS"], constants["STAGED"])


def candidates(device: Device, size: tuple[int, int], weight: Tensor, stride: int) -> list[ConvTile]:
    """The tiles that waste the least on padding channels, by the table's order of their steps; the quickest first."""
    phases, _, inputs, taps, _, n = weight.shape
    tiles = [ConvTile(*tile) for tile in matrix_tiles(device).conv]
    fitting = [tile for tile in tiles if tile.fits(device, taps, stride)]
    strips = phases * ceil_div(size[1], device.matrix.m) if device.matrix else 0

    def kind(tile: ConvTile) -> tuple[int, int]:
        return ceil_div(n, tile.n) * tile.n * ceil_div(inputs, tile.k) * tile.k, tile.k

    def rank(tile: ConvTile) -> tuple[int, ...]:
        grid = strips * ceil_div(size[0], tile.rows) * ceil_div(n, tile.n)
        return kind(tile)[0], kinds.index(kind(tile)), rounds(device, grid) * tile.cost

    kinds = list(map(kind, fitting))
    return sorted(fitting, key=rank)[:4]

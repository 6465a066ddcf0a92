"""The tiles of the kernels built on layers/gemm."""

import math

from port.gpu import Device
from port.ops.split import ceil_div, check_loops
from port.ops.tiles import MatrixTile, PortableTile

GemmTile = MatrixTile | PortableTile

_MATRIX = [
    MatrixTile(192, 128, 64, 4, 2),
    MatrixTile(128, 192, 64, 2, 4),
    MatrixTile(128, 128, 64, 2, 4),
    MatrixTile(128, 128, 32, 2, 2),
    MatrixTile(64, 64, 64, 2, 2),
    MatrixTile(32, 32, 32, 2, 2),
]
_MATRIX_CPU = [MatrixTile(32, 32, 16, 4, 4)]  # one fragment a subgroup compiles four times faster than four
_PORTABLE = [
    PortableTile(128, 128, 16),
    PortableTile(64, 128, 16),
    PortableTile(128, 96, 16),
    PortableTile(128, 128, 8),
    PortableTile(64, 64, 16, 4, 4),
    PortableTile(128, 16, 16, 4, 4),
]
_PORTABLE_CPU = [PortableTile(32, 32, 16, 4, 32), PortableTile(32, 8, 16, 4, 8)]  # each one SIMD vector of invocations
_LOOPS_A_TERM = 2.5  # an upper bound for the CPU's tiles


def longest_sum(device: Device) -> float:
    return (device.limits.loop_iterations or math.inf) / _LOOPS_A_TERM


def candidates(device: Device, on_matrix: bool, rows: int, cols: int, depth: int) -> list[GemmTile]:
    """The four tiles that fit the device and load the fewest operands for this product, best first."""
    check_loops(device, depth * _LOOPS_A_TERM, f"A sum of {depth} terms")
    tiles: list[GemmTile] = []
    if on_matrix:
        tiles += _MATRIX_CPU if device.is_cpu else _MATRIX
    else:
        tiles += _PORTABLE_CPU if device.is_cpu else _PORTABLE

    def loads(tile: GemmTile) -> int:
        return ceil_div(rows, tile.rows) * ceil_div(cols, tile.cols) * (tile.rows + tile.cols)

    return sorted((tile for tile in tiles if tile.fits(device)), key=loads)[:4]

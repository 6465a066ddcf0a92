"""The tiles of the kernels built on layers/gemm."""

import math
from collections.abc import Sequence

from port.gpu import Device
from port.ops.split import ceil_div, check_loops
from port.ops.tiles import MatrixTile, PortableTile, rounds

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
    PortableTile(128, 96, 16, 8, 12),
    PortableTile(128, 128, 8),
    PortableTile(64, 64, 16, 4, 4),
    PortableTile(128, 16, 16, 4, 4),
]
_PORTABLE_CPU = [PortableTile(32, 32, 16, 4, 32), PortableTile(32, 8, 16, 4, 8)]  # each one SIMD vector of invocations
_LOOPS_A_TERM = 2.5  # an upper bound for the CPU's tiles


def longest_sum(device: Device) -> float:
    return (device.limits.loop_iterations or math.inf) / _LOOPS_A_TERM


def candidates(device: Device, on_matrix: bool, rows: int, cols: int, depth: int) -> list[GemmTile]:
    check_loops(device, depth * _LOOPS_A_TERM, f"A sum of {depth} terms")
    if on_matrix:
        return ranked(device, _MATRIX_CPU if device.is_cpu else _MATRIX, rows, cols)
    return ranked(device, _PORTABLE_CPU if device.is_cpu else _PORTABLE, rows, cols)


def ranked(device: Device, tiles: Sequence[GemmTile], rows: int, cols: int, batches: int = 1) -> list[GemmTile]:
    """The four tiles that fit the device and should end this product soonest, best first."""

    def duration(tile: GemmTile) -> float:
        return rounds(device, ceil_div(rows, tile.rows) * ceil_div(cols, tile.cols) * batches) * tile.cost

    return sorted((tile for tile in tiles if tile.fits(device)), key=duration)[:4]

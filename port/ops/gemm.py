"""The tiles of the kernels built on layers/gemm."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from port.gpu import Device, MatrixShape
from port.ops.split import ceil_div, check_loops
from port.ops.tiles import IN_WORD, Constants, Word, drain_constants, least_drained, matrix_tiles, rounds, within


@dataclass(frozen=True)
class PortableTile:
    """For layers/gemm/portable.wgsl: m × n outputs, of which an invocation has own_m × own_n, and `step` words of k."""

    m: int
    n: int
    step: int
    own_m: int = 8
    own_n: int = 8
    word: Word = "f32"

    @property
    def cost(self) -> float:
        """Of one term, fitted to timings: its products, its reads of workgroup memory, and its staging."""
        return self.m * self.n * (1 + 1 / self.own_m + 1 / self.own_n) + 10 * (self.m + self.n)

    @property
    def threads(self) -> int:
        return self.m // self.own_m * (self.n // self.own_n)

    def constants(self, cpu: bool) -> Constants:
        blocks = self.own_m * self.own_n // 16
        return {
            "THREADS": self.threads,
            "TX": self.n // self.own_n,
            "TY": self.m // self.own_m,
            "A_QUADS": self.m // 4,
            "B_QUADS": self.n // 4,
            "DOWN": self.own_m // 4,
            "ACROSS": self.own_n // 4,
            "BLOCKS": blocks,
            "OWN_QUADS": 4 * blocks,
            "EACH": IN_WORD[self.word],
            "STEP": self.step,
            "UNROLL": (2 if self.word == "f32" else 1) if cpu else self.step,
            "ROUNDS": ceil_div((self.m + self.n) * self.step // 16, self.threads),
        }

    def fits(self, device: Device) -> bool:
        return within(device, self.threads, self.step * ((self.m + self.n) // 4 + 1))


@dataclass(frozen=True)
class MatrixTile:
    """For layers/gemm/matrix.wgsl: m × n outputs shared by down × across subgroups, and `k` halves a step.

    A `frugal` tile loads its ragged edges without a branch, around which Intel's compiler would spill.
    """

    m: int
    n: int
    k: int
    down: int
    across: int
    frugal: bool = False

    @property
    def cost(self) -> float:
        """The matrix units wait for their operands."""
        return self.m + self.n

    def constants(self, matrix: MatrixShape, on_bytes: bool = False) -> Constants:
        subgroups, vectors, across = self.down * self.across, self.k // 8, self.n // self.across // matrix.n
        each, depth = (matrix.vector_bytes, matrix.byte_k or 0) if on_bytes else (8, matrix.k)
        lines = subgroups * matrix.lanes // vectors
        return drain_constants(matrix, subgroups, across, (self.m + self.n) * (vectors * matrix.spread | 1)) | {
            "THREADS": subgroups * matrix.lanes,
            "SUBGROUPS_ACROSS": self.across,
            "BM": self.m,
            "BN": self.n,
            "DOWN": self.m // self.down // matrix.m,
            "ACROSS": across,
            "VECTORS": vectors,
            "EACH": each,
            "SLICE_VECTORS": depth // each * matrix.spread,
            "SLICES": vectors * each // depth,
            "EARLY_SLICES": vectors * each // depth - 2,
            "A_ROUNDS": ceil_div(self.m, lines),
            "B_ROUNDS": ceil_div(self.n, lines),
        }

    def fits(self, device: Device) -> bool:
        matrix = device.matrix
        if matrix is None:
            return False
        threads = self.down * self.across * matrix.lanes
        columns = self.across * matrix.n * least_drained(matrix)
        fragments = self.m % (self.down * matrix.m) == self.n % columns == self.k % matrix.k == 0
        loads = self.k >= 2 * matrix.k and threads % self.k == 0
        return fragments and loads and within(device, threads, self.constants(matrix)["STAGED"])

    def can_preload(self, device: Device, factors: int) -> bool:
        """Whether it has the invocations and the memory for a float of each row, and so many of each column."""
        assert device.matrix
        sizes, vectors = self.constants(device.matrix), (self.m + factors * self.n) // 4
        covers = sizes["THREADS"] >= max(self.m, self.n // 4)
        return covers and within(device, sizes["THREADS"], sizes["STAGED"] + vectors)


GemmTile = MatrixTile | PortableTile

_LOOPS_A_TERM = 2.5  # an upper bound for the CPU's tiles


def longest_sum(device: Device) -> float:
    return (device.limits.loop_iterations or math.inf) / _LOOPS_A_TERM


def candidates(device: Device, on_matrix: bool, m: int, n: int, k: int, word: Word = "f32") -> list[GemmTile]:
    check_loops(device, k * _LOOPS_A_TERM, f"A sum of {k} terms")
    if on_matrix:
        return ranked(device, [MatrixTile(*tile) for tile in matrix_tiles(device).gemm], m, n)
    family = device.hardware.family
    tiles = family.gemm if word == "f32" else family.packed
    return ranked(device, [replace(PortableTile(*tile), word=word) for tile in tiles], m, n)


def ranked(device: Device, tiles: Sequence[GemmTile], m: int, n: int, batches: int = 1) -> list[GemmTile]:
    """The four tiles that fit the device and should end this product soonest, best first."""

    def duration(tile: GemmTile) -> float:
        return rounds(device, ceil_div(m, tile.m) * ceil_div(n, tile.n) * batches) * tile.cost

    return sorted((tile for tile in tiles if tile.fits(device)), key=duration)[:4]

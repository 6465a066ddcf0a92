"""The table of GPU families: which kernel path, subgroup sizes and tiles suit each.

Only NVIDIA's row was timed, on an H200. The others hold tiles that Mesa's compilers keep in registers, which
scripts/spills counts; Apple's matrix tiles have no such compiler, and were sized by counting their fragments.
The self-check times the first few tiles that fit, and `port tune` more of them.

A tile is given as the leading fields of its class in port/ops.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

Tiles = Sequence[tuple[Any, ...]]
FRUGAL = LOCKSTEP = True


@dataclass(frozen=True)
class MatrixTiles:
    lanes: int | None  # the subgroup size that they are for; None is the largest
    gemm: Tiles = ()  # MatrixTile: m, n, k, down, across, frugal
    conv: Tiles = ()  # ConvTile: rows, n, k, down, across
    attention: Tiles = ()  # MatrixAttentionTile: down, across, rows, keys, frugal
    rows_i8: Tiles = ()  # RowAttentionTile: subgroups, rows, keys, sums, lockstep, steps
    rows_f16: Tiles = ()
    conv2d: Tiles = ()  # MatrixTile, where a compiled model's convolutions prefer others than `gemm`


@dataclass(frozen=True)
class Family:
    name: str
    compute_units: tuple[int, int]  # of a card, and of any other kind, if the driver does not tell
    gemm: Tiles  # PortableTile on words of f32: m, n, step, own_m, own_n
    packed: Tiles  # the same, on words of f16 or i8
    attention: Tiles  # PortableAttentionTile without its words: queries, keys, across, own, frugal
    matrix: Sequence[MatrixTiles] = ()  # the default first. With none, matrix units are left unused.
    operand: str = "f16"  # of the matrix instruction
    matrix_must_win: bool = False  # against the portable kernels, in the self-check's timing
    busy_grid: int | None = None  # workgroups that keep it evenly loaded, if that was timed


# fmt: off
_NARROW = [(64, 64, 16, 4, 4), (128, 16, 16, 4, 4)]

NVIDIA = Family(
    "NVIDIA", (132, 132), busy_grid=2560,
    gemm=[(128, 128, 16), (64, 128, 16), (128, 96, 16, 8, 12), (128, 128, 8), *_NARROW],
    # Workgroups of 128 invocations overlap each other's barriers, which count for more when the products are quick.
    packed=[(128, 96, 16, 8, 12), (128, 64, 16), *_NARROW],
    attention=[(128, 128, 16, 8), (64, 64, 16, 8)],
    matrix=[MatrixTiles(
        None,
        gemm=[(192, 128, 64, 4, 2), (128, 192, 64, 2, 4), (128, 128, 64, 2, 4), (128, 128, 32, 2, 2),
              (64, 64, 64, 2, 2), (32, 32, 32, 2, 2)],
        # With more rows, the 3×3 of 128 channels would not fit 48 KiB.
        conv=[(12, 128, 64, 4, 2), (16, 96, 64, 4, 2), (16, 96, 32, 4, 2), (16, 96, 16, 4, 3), (18, 96, 16, 6, 2),
              (16, 96, 16, 4, 2), (12, 96, 16, 4, 2), (8, 96, 16, 2, 2), (4, 96, 16, 2, 2), (16, 64, 32, 4, 2),
              (24, 64, 16, 6, 2), (20, 64, 16, 4, 2), (16, 64, 16, 4, 2), (8, 64, 16, 2, 2), (8, 128, 16, 2, 4),
              (16, 32, 16, 4, 1), (16, 16, 16, 4, 1), (16, 16, 32, 8, 1), (4, 16, 16, 2, 1)],
        attention=[(4, 2, 32, 32), (8, 1, 16, 32), (2, 2, 32, 32), (2, 1, 16, 16), (2, 1, 16, 32)],
        rows_i8=[(8, 32, 16, "f16", LOCKSTEP, 2), (8, 32, 16, "f32", LOCKSTEP, 2), (4, 32, 16, "f16"), (4, 32, 16),
                 (4, 16, 16)],
        rows_f16=[(8, 32, 16, "f32", LOCKSTEP)],  # with barriers, the general kernel is faster
        # Each load of a patch keeps its pixel's place in registers, so a subgroup owns fewer sums than in `gemm`.
        conv2d=[(128, 128, 64, 2, 4), (256, 64, 64, 4, 2), (128, 64, 32, 4, 2), (128, 32, 64, 4, 1),
                (64, 64, 64, 2, 2)],
    )],
)

# Windows drivers have offered matrix instructions on these, which have none.
RDNA2 = replace(NVIDIA, name="AMD RDNA2 and older", compute_units=(40, 8), busy_grid=None, matrix=())

# Each lane holds a whole row of an operand, and the more subgroups a workgroup has, the fewer registers each gets.
RDNA3 = replace(
    RDNA2, name="AMD RDNA3", compute_units=(48, 12),
    matrix=[
        MatrixTiles(
            32,
            gemm=[(128, 128, 64, 2, 4), (128, 128, 32, 4, 2), (64, 64, 64, 2, 2), (32, 32, 32, 2, 2)],
            conv=[(12, 96, 16, 4, 2), (8, 96, 16, 4, 2), (8, 64, 16, 4, 2), (8, 32, 16, 4, 1), (8, 16, 16, 4, 1),
                  (8, 16, 32, 4, 1), (4, 32, 32, 4, 2), (4, 16, 16, 2, 1)],
            attention=[(4, 2, 16, 32), (4, 2, 16, 32, FRUGAL), (2, 2, 16, 32, FRUGAL)],
            rows_i8=[(4, 16, 16, "f16"), (4, 16, 16)],
        ),
        MatrixTiles(
            64,
            gemm=[(128, 128, 32, 2, 2), (64, 64, 64, 2, 2), (32, 32, 32, 2, 2)],
            conv=[(8, 96, 16, 2, 2), (8, 64, 16, 2, 2), (8, 32, 16, 4, 1), (8, 16, 16, 4, 1), (8, 16, 32, 4, 1),
                  (4, 16, 16, 2, 1)],
            attention=[(4, 1, 16, 32, FRUGAL), (2, 1, 16, 32, FRUGAL)],
            rows_i8=[(4, 16, 32, "f16"), (4, 16, 32)],
        ),
    ],
)

RDNA4 = replace(
    RDNA3, name="AMD RDNA4",
    matrix=[
        replace(NVIDIA.matrix[0], lanes=64, rows_i8=[(4, 32, 16, "f16"), (4, 32, 16)], rows_f16=()),
        RDNA3.matrix[0],
    ],
)

# An invocation has 128 registers at best. Alchemist's matrix units have made other programs slower, and spill here.
INTEL = Family(
    "Intel before Xe2", (28, 6),
    gemm=[(128, 64, 16, 4, 8), *_NARROW],
    packed=[(128, 64, 16, 4, 8), *_NARROW],
    attention=[(64, 128, 32, 4, FRUGAL), (32, 128, 32, 4, FRUGAL), (32, 64, 16, 4, FRUGAL)],
)

# Dawn runs the portable kernels at 32 lanes here, which leaves an invocation 64 registers.
XE2 = Family(
    "Intel Xe2 and later", (20, 8),
    gemm=[(128, 64, 16, 4, 4), *_NARROW],
    packed=[(128, 64, 16, 4, 4), *_NARROW],
    attention=INTEL.attention[1:],
    matrix=[MatrixTiles(
        16,
        gemm=[(128, 128, 32, 8, 4, FRUGAL), (128, 64, 32, 8, 4), (64, 64, 32, 4, 4), (32, 32, 32, 2, 2)],
        conv=[(16, 32, 16, 16, 2), (8, 32, 16, 8, 2), (16, 16, 16, 16, 1), (8, 32, 32, 8, 2), (8, 16, 16, 8, 1)],
        attention=[(4, 4, 8, 64, FRUGAL), (8, 2, 8, 32, FRUGAL), (4, 1, 8, 16, FRUGAL)],
        rows_i8=[(16, 8, 16, "f16"), (8, 8, 16, "f16"), (16, 8, 16)],
    )],
)

# Metal sums f16 only in f16, which overflows; so its f32 instruction is used, which may not beat packed f16.
APPLE = Family(
    "Apple", (10, 10), operand="f32", matrix_must_win=True,
    gemm=[(128, 128, 16), (128, 64, 16), *_NARROW],
    packed=[(128, 96, 16, 4, 12), (128, 64, 16, 4, 8), *_NARROW],
    attention=[(64, 128, 32, 8, FRUGAL), (64, 64, 16, 4, FRUGAL)],
    matrix=[MatrixTiles(
        32,
        gemm=[(64, 64, 16, 2, 2), (64, 64, 32, 2, 2), (64, 32, 16, 2, 2), (32, 32, 16, 2, 2)],
        conv=[(16, 48, 8, 4, 1), (8, 48, 8, 4, 1), (16, 32, 8, 4, 1), (16, 16, 8, 4, 1), (8, 32, 16, 4, 1),
              (4, 16, 16, 2, 1)],
        attention=[(8, 1, 8, 16, FRUGAL), (4, 1, 8, 16, FRUGAL)],
    )],
)

# Nothing is known of these, so they get the smallest tiles.
OTHER = replace(
    INTEL, name="other", compute_units=(16, 8), matrix_must_win=True,
    matrix=[replace(RDNA3.matrix[1], lanes=None)],
)

# Each portable workgroup is one SIMD vector of invocations.
CPU = Family(
    "CPU", (1, 1),
    gemm=[(32, 32, 16, 4, 32), (32, 8, 16, 4, 8)],
    packed=[(32, 32, 16, 4, 32), (32, 8, 16, 4, 8)],
    attention=[(32, 32, 8, 8)],
    matrix=[MatrixTiles(
        None,
        gemm=[(32, 32, 16, 4, 4)],
        conv=[(4, 8, 8, 4, 1), (4, 8, 16, 4, 1)],
        attention=[(2, 4, 8, 32)],
        rows_i8=[(4, 8, 16, "f16"), (4, 8, 16)],
    )],
)
# fmt: on

# The vendor, how Dawn's name for the architecture starts, and the family. The first that matches holds.
_BY_NAME = [
    ("nvidia", ("",), NVIDIA),
    ("amd", ("gcn", "terascale", "rdna-1", "rdna-2"), RDNA2),
    ("amd", ("rdna-4",), RDNA4),
    ("amd", ("",), RDNA3),
    ("intel", ("gen", "xe-lpg"), INTEL),
    ("intel", ("",), XE2),
    ("apple", ("",), APPLE),
]


def of(vendor: str, architecture: str) -> Family:
    matching = (family for name, starts, family in _BY_NAME if name == vendor and architecture.startswith(starts))
    return next(matching, OTHER)

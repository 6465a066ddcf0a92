"""What the tiles of the product kernels share. A tile divides a kernel's work, and gives it its constants."""

from typing import Literal

from port.gpu import Device, MatrixShape
from port.gpu.families import MatrixTiles
from port.ops.split import ceil_div

Constants = dict[str, int]
Word = Literal["f32", "f16", "i8"]  # what a portable kernel multiplies at once: see layers/common/words.wgsl

IN_WORD: dict[Word, int] = {"f32": 1, "f16": 2, "i8": 4}
VECTOR_BYTES = 16


def rounds(device: Device, workgroups: int) -> int:
    """How many workgroups the busiest compute unit gets."""
    return ceil_div(workgroups, device.hardware.assumed_units)


def matrix_tiles(device: Device) -> MatrixTiles:
    """Those for the subgroup size that the device was opened with."""
    offered = device.hardware.family.matrix
    same = [tiles for tiles in offered if device.matrix and tiles.lanes in (None, device.matrix.lanes)]
    return same[0] if same else MatrixTiles(None)


def within(device: Device, threads: int, vectors: int) -> bool:
    """Whether a workgroup of this size, with this many vectors of memory, can run."""
    return threads <= device.limits.workgroup_size and vectors * VECTOR_BYTES <= device.limits.workgroup_bytes


def byte_word(device: Device) -> Word:
    """How the portable kernels multiply i8. Apple's GPUs and Metal have no instruction for `dot4I8Packed`."""
    return "f32" if device.hardware.backend == "Metal" or device.hardware.vendor == "apple" else "i8"


def half_word(device: Device, sums: str) -> Word:
    """How the portable kernels multiply f16, if they may keep short sums in `sums`. A CPU only emulates f16."""
    return "f16" if sums == "f16" and device.f16 and not device.hardware.is_cpu else "f32"


def least_drained(matrix: MatrixShape) -> int:
    """The fragments that give each lane a vector of four sums."""
    return ceil_div(4 * matrix.lanes, matrix.m * matrix.n)


def drain_constants(matrix: MatrixShape, subgroups: int, across: int, operand_vectors: int) -> Constants:
    """For layers/common/drain.wgsl, which takes as many fragments at once as the operands' memory holds."""

    def vectors(group: int) -> int:
        return subgroups * matrix.m * (group * matrix.n // 4 + 2)

    least = least_drained(matrix)
    staged = max(operand_vectors, vectors(least))
    group = max(n for n in range(least, across + 1, least) if across % n == 0 and vectors(n) <= staged)
    spill_rounds = matrix.m * group * matrix.n // 4 // matrix.lanes
    return {"STAGED": staged, "GROUP": group, "GROUPS": across // group, "SPILL_ROUNDS": spill_rounds}

"""How the product kernels divide their work, and the resources that each choice takes."""

from dataclasses import dataclass

from port.gpu import Device, MatrixShape
from port.ops.split import ceil_div

_VECTOR = 16  # bytes
_MULTIPROCESSORS = 132  # WebGPU does not tell. This many ran the defaults' timings; `port tune` suits them to others.


def rounds(device: Device, workgroups: int) -> int:
    """How many workgroups the busiest multiprocessor gets."""
    return workgroups if device.is_cpu else ceil_div(workgroups, _MULTIPROCESSORS)


def _spill_bytes(matrix: MatrixShape, subgroups: int) -> int:
    """The least that `drain` in layers/common/fragments.wgsl needs."""
    return subgroups * matrix.m * (matrix.n // 4 + 2) * _VECTOR


@dataclass(frozen=True)
class PortableTile:
    """For layers/gemm/portable.wgsl."""

    rows: int
    cols: int
    depth: int
    own_rows: int = 8
    own_cols: int = 8

    @property
    def cost(self) -> float:
        """Of one term, fitted to timings: its products, its reads of workgroup memory, and its staging."""
        return self.rows * self.cols * (1 + 1 / self.own_rows + 1 / self.own_cols) + 10 * (self.rows + self.cols)

    def fits(self, device: Device) -> bool:
        threads = self.rows // self.own_rows * (self.cols // self.own_cols)
        return _within(device, threads, self.depth * ((self.rows + self.cols) // 4 + 1) * _VECTOR)


@dataclass(frozen=True)
class MatrixTile:
    """For layers/gemm/matrix.wgsl."""

    rows: int
    cols: int
    depth: int
    down: int
    across: int

    @property
    def cost(self) -> float:
        """The matrix units wait for their operands."""
        return self.rows + self.cols

    def workgroup_bytes(self, matrix: MatrixShape) -> int:
        operands = (self.rows + self.cols) * (self.depth // 8 | 1) * _VECTOR
        return max(operands, _spill_bytes(matrix, self.down * self.across))

    def fits(self, device: Device) -> bool:
        matrix = device.matrix
        return (
            matrix is not None
            and self.rows % (self.down * matrix.m) == self.cols % (self.across * matrix.n) == self.depth % matrix.k == 0
            and self.depth >= 2 * matrix.k
            and self.down * self.across * matrix.lanes % self.depth == 0
            and _within(device, self.down * self.across * matrix.lanes, self.workgroup_bytes(matrix))
        )


@dataclass(frozen=True)
class ConvTile:
    """For layers/conv/frame_matrix.wgsl."""

    rows: int
    cols: int
    depth: int
    down: int
    across: int

    def workgroup_bytes(self, matrix: MatrixShape, taps: int, stride: int) -> int:
        halo = ((self.rows - 1) * stride + taps) * ((matrix.m - 1) * stride + taps)
        operands = halo * (self.depth // 8 | 1) + self.depth * (taps * taps * self.cols // 8 | 1)
        return max(operands * _VECTOR, _spill_bytes(matrix, self.down * self.across))

    def fits(self, device: Device, taps: int, stride: int) -> bool:
        matrix = device.matrix
        return (
            matrix is not None
            and self.cols % (self.across * matrix.n) == self.depth % matrix.k == 0
            and self.depth * taps >= 2 * matrix.k
            and _within(device, self.down * self.across * matrix.lanes, self.workgroup_bytes(matrix, taps, stride))
        )


@dataclass(frozen=True)
class PortableAttentionTile:
    """For layers/attention/portable.wgsl."""

    queries: int
    keys: int
    across: int

    @property
    def threads(self) -> int:
        return self.queries // 8 * self.across

    def fits(self, device: Device, head_dim: int, copies: int = 1) -> bool:
        right = max(self.keys // 4, ceil_div(head_dim, 4 * self.across) * self.across)
        return _within(device, self.threads, copies * self.across * (self.queries // 4 + right + 2) * _VECTOR)

    def doubles(self, device: Device, head_dim: int) -> bool:
        """A second copy of the slices saves barriers, but costs smaller workgroups their company."""
        return self.threads >= 256 and self.fits(device, head_dim, copies=2)


@dataclass(frozen=True)
class MatrixAttentionTile:
    """For layers/attention/matrix.wgsl."""

    down: int
    across: int
    rows: int
    keys: int

    @property
    def queries(self) -> int:
        return self.down * self.rows

    def width(self, head_dim: int) -> int:
        """The head, padded so that each subgroup gets whole fragments of it."""
        return ceil_div(head_dim, 16 * self.across) * 16 * self.across

    def fits(self, device: Device, head_dim: int) -> bool:
        matrix = device.matrix
        if matrix is None:
            return False
        threads = self.down * self.across * matrix.lanes
        fragments = self.rows % matrix.m == self.keys % (self.across * matrix.n) == self.keys % matrix.k == 0
        lanes = threads % self.queries == self.keys * self.queries % (8 * threads) == 0
        staged = 2 * self.keys * (self.width(head_dim) // 8 + 1)
        scores = self.queries * (self.keys // 4 + 2 + (self.keys // 8 | 1))
        return fragments and lanes and _within(device, threads, (staged + scores + 1) * _VECTOR)


def _within(device: Device, threads: int, nbytes: int) -> bool:
    return threads <= device.limits.workgroup_size and nbytes <= device.limits.workgroup_bytes

"""What an adapter offers, as one plain value. Kernels, tiles and memory budgets are chosen from it."""

from dataclasses import dataclass, replace

from port.gpu import families, vulkan
from port.gpu.limits import Limits

# A card with matrix units may get more work in one submission than `Limits.work` allows its portable kernels.
_MATRIX_WORK = 2e12


@dataclass(frozen=True)
class MatrixUnit:
    """One instruction that the adapter lists: [m, k] · [k, n] of type `operand`, summed in `result`."""

    operand: str
    result: str
    m: int
    n: int
    k: int
    min_lanes: int
    max_lanes: int


@dataclass(frozen=True)
class MatrixShape:
    """The instruction that the matrix kernels use: [m, k] · [k, n], shared by a subgroup of `lanes` invocations."""

    m: int
    n: int
    k: int
    lanes: int
    pin_lanes: bool = False  # the device has several subgroup sizes, so a kernel must ask for this one
    byte_k: int | None = None  # k of the same instruction on 8-bit integers, if there is one
    operand: str = "f16"  # with "f32", halves are widened as they are staged. Sums are always f32.

    @property
    def spread(self) -> int:
        """The staged vectors that eight operands fill."""
        return 2 if self.operand == "f32" else 1

    @property
    def in_vector(self) -> int:
        """The operands that a staged vector holds."""
        return 8 // self.spread

    @property
    def vector_bytes(self) -> int:
        """The 8-bit integers that a staged vector holds. A fragment starts on a vector, so a short one fills half."""
        return min(16, self.byte_k or 16)

    def __str__(self) -> str:
        return f"{self.m}×{self.n}×{self.k}"


@dataclass(frozen=True)
class Hardware:
    """None stands for what neither the runtime nor the driver tells."""

    vendor: str  # "nvidia", "amd", "intel", "apple", ...
    kind: str  # "discrete", "integrated", "cpu" or "other"
    backend: str  # "Vulkan", "Metal" or "D3D12"
    f16: bool
    limits: Limits
    architecture: str | None = None  # Dawn's name, such as "rdna-3"
    matrix_units: tuple[MatrixUnit, ...] = ()  # only Dawn reaches them
    subgroup_sizes: tuple[int, int] | None = None  # the least and the most
    pins_subgroup_size: bool = False  # whether a kernel may ask for one
    compute_units: int | None = None
    total_memory: int | None = None  # on Metal, the working set that the system recommends
    vulkan_uuid: bytes | None = None  # tells two identical cards apart

    @property
    def is_cpu(self) -> bool:
        return self.kind == "cpu"

    @property
    def unified_memory(self) -> bool:
        """Whether its memory is the host's."""
        return self.kind in ("integrated", "cpu")

    def memory_use(self) -> vulkan.MemoryUse | None:
        """As it is now. Only Vulkan tells."""
        return vulkan.memory_use(self.vulkan_uuid) if self.vulkan_uuid else None

    def free_memory(self) -> int | None:
        use = self.memory_use()
        return None if use is None else use.free

    def limits_for(self, kernels: str) -> Limits:
        fast = self.kind == "discrete" and kernels == "matrix"
        return replace(self.limits, work=_MATRIX_WORK) if fast else self.limits

    @property
    def family(self) -> families.Family:
        return families.CPU if self.is_cpu else families.of(self.vendor, self.architecture or "")

    @property
    def assumed_units(self) -> int:
        """Its compute units, or else those of a common GPU of its kind."""
        on_a_card, elsewhere = self.family.compute_units
        told = None if self.is_cpu else self.compute_units
        return told or (on_a_card if self.kind == "discrete" else elsewhere)

    def matrix_shape(self) -> MatrixShape | None:
        return next(iter(self.matrix_shapes()), None)

    def matrix_shapes(self) -> list[MatrixShape]:
        """For each subgroup size that has tiles, the largest instruction. The first is the default."""
        units = sorted(self.matrix_units, key=lambda unit: -unit.m * unit.n * unit.k)
        shapes = []
        for tiles in self.family.matrix:
            offered = [(unit, tiles.lanes or unit.max_lanes) for unit in units]
            shapes += [self._shape(*each) for each in offered if self._suits_kernels(*each)][:1]
        return shapes

    @property
    def matrix_must_win(self) -> bool:
        """Whether the matrix kernels are used only where the self-check finds them faster than the portable ones."""
        return self.family.matrix_must_win and bool(self.matrix_shapes())

    def sums_in_f16(self, shape: MatrixShape) -> bool:
        """Whether that instruction can also sum in f16."""
        wanted = "f16", "f16", shape.m, shape.n, shape.k
        return any((unit.operand, unit.result, unit.m, unit.n, unit.k) == wanted for unit in self.matrix_units)

    def _suits_kernels(self, unit: MatrixUnit, lanes: int) -> bool:
        """The kernels give each row of a fragment whole lanes, and each lane four sums, or two with f32 operands."""
        own_sums = 2 if unit.operand == "f32" else 4
        return (
            (unit.operand, unit.result) == (self.family.operand, "f32")
            and {unit.m, unit.n, unit.k} <= {8, 16}
            and unit.min_lanes <= lanes <= unit.max_lanes
            and lanes % unit.m == unit.m * unit.n // own_sums % lanes == 0
            and (unit.min_lanes == unit.max_lanes or self.pins_subgroup_size)
        )

    def _shape(self, unit: MatrixUnit, lanes: int) -> MatrixShape:
        on_bytes = replace(unit, operand="i8", result="i32")
        depths = [k for k in (8, 16, 32) if k <= 2 * unit.k and replace(on_bytes, k=k) in self.matrix_units]
        byte_k = max(depths, default=None) if unit.operand == "f16" else None
        return MatrixShape(unit.m, unit.n, unit.k, lanes, unit.min_lanes < unit.max_lanes, byte_k, unit.operand)

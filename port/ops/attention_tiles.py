"""The tiles of the attention kernels."""

from dataclasses import dataclass

from port.gpu import Device, MatrixShape
from port.numerics import Float
from port.ops.split import ceil_div
from port.ops.tiles import IN_WORD, Constants, Word, within

MAX_HEAD_DIM = 128


@dataclass(frozen=True)
class PortableAttentionTile:
    """For layers/attention/portable.wgsl: `across` invocations share `own` queries, four or eight.

    A `frugal` tile spares registers: its loops stay rolled, and nothing is fetched ahead.
    """

    queries: int
    keys: int
    across: int
    score_word: Word = "f32"
    value_word: Word = "f32"
    own: int = 8
    frugal: bool = False

    @property
    def threads(self) -> int:
        return self.queries // self.own * self.across

    def constants(self, head_dim: int, cpu: bool) -> Constants:
        channel_quads = ceil_div(head_dim, 4 * self.across)
        return {
            "THREADS": self.threads,
            "TX": self.across,
            "TY": self.queries // self.own,
            "KEYS": self.keys,
            "KEY_QUADS": self.keys // 4 // self.across,
            "CHANNEL_QUADS": channel_quads,
            "QK_EACH": IN_WORD[self.score_word],
            "V_EACH": IN_WORD[self.value_word],
            "LATER_KEYS": self.keys // self.across - IN_WORD[self.value_word],
            "QK_ROUNDS": ceil_div((self.queries + self.keys) * self.across // 16, self.threads),
            "V_ROUNDS": ceil_div(self.across**2 * channel_quads, self.threads),
            "UNROLL": 1 if cpu else 2 if self.frugal else self.across,
        }

    def fits(self, device: Device, head_dim: int, quantized: bool = False, copies: int = 1) -> bool:
        right = max(self.keys // 4, ceil_div(head_dim, 4 * self.across) * self.across)
        return within(device, self.threads, copies * self.across * (self.queries // 4 + right + 2))

    def copies(self, device: Device, head_dim: int) -> int:
        """A second copy of the slices saves barriers, but costs smaller workgroups their company."""
        return 2 if self.threads >= 256 and self.fits(device, head_dim, copies=2) else 1


@dataclass(frozen=True)
class RowAttentionTile:
    """For layers/attention/rows.wgsl: each of the `subgroups` owns `rows` queries, and sums P·V in `sums`.

    A step has `keys` keys, and `steps` of them, one or two, are staged at a time. With `lockstep`, a subgroup's own
    steps have no barriers between them.
    """

    subgroups: int
    rows: int
    keys: int
    sums: Float = "f32"
    lockstep: bool = False
    steps: int = 1

    @property
    def queries(self) -> int:
        return self.subgroups * self.rows

    def constants(self, matrix: MatrixShape, quantized: bool) -> Constants:
        on_bytes = quantized and matrix.byte_k
        threads, own = self.subgroups * matrix.lanes, self.keys * self.rows // matrix.lanes
        each, depth = (matrix.vector_bytes, matrix.byte_k or 0) if on_bytes else (8, matrix.k)
        k_vectors, v_vectors, score_vectors = MAX_HEAD_DIM // each, MAX_HEAD_DIM // 8, self.keys // 4
        loaders = min(1 << threads.bit_length() - 1, self.keys * v_vectors)
        out_vectors = matrix.n // (8 if self.sums == "f16" else 4)  # of one row of a fragment
        return {
            "THREADS": threads,
            "QUERIES": self.queries,
            "ROWS": self.rows,
            "SHARERS": matrix.lanes // self.rows,
            "DOWN": self.rows // matrix.m,
            "KEYS": self.keys,
            "STEPS": self.steps,
            "KEY_FRAGMENTS": self.keys // matrix.n,
            "SLICES": self.keys // matrix.k,
            # A lane's keys in one step, and those in fours and eights.
            "OWN": own,
            "QUADS": own // 4,
            "OCTETS": own // 8,
            # A staged line has a key, then a value. Odd pitches keep eight rows in different banks.
            "K_VECTORS": k_vectors,
            "V_VECTORS": v_vectors,
            "KV_PITCH": (k_vectors + v_vectors) | 1,
            "LOADERS": loaders,
            "ROUNDS": self.keys * v_vectors // loaders,
            # A row of `scores` has its scores, and P in their place or after them.
            "P_START": 0 if self.lockstep else score_vectors,
            "PITCH": (score_vectors if self.lockstep else score_vectors * 3 // 2) | 1,
            # Queries and results pass through `scores` too, in groups of fragments.
            "DEPTHS": MAX_HEAD_DIM // depth,
            "DEPTH_VECTORS": depth // each,
            "Q_GROUPS": k_vectors // score_vectors,
            "GROUP_DEPTHS": score_vectors * each // depth,
            "CHANNEL_FRAGMENTS": MAX_HEAD_DIM // matrix.n,
            "HALF_FRAGMENTS": MAX_HEAD_DIM // matrix.n // 2,
            "OUT_VECTORS": out_vectors,
            "GROUP_FRAGMENTS": score_vectors // out_vectors,
            "OUT_GROUPS": MAX_HEAD_DIM // matrix.n * out_vectors // score_vectors,
        }

    def fits(self, device: Device, head_dim: int, quantized: bool = False) -> bool:
        matrix = device.matrix
        if matrix is None or matrix.operand != "f16":
            return False
        if head_dim != MAX_HEAD_DIM or self.rows % matrix.m or matrix.lanes % self.rows:
            return False
        if self.sums == "f16" and not (quantized and device.hardware.sums_in_f16(matrix)):
            return False
        sizes = self.constants(matrix, quantized)
        scales = 2 * self.keys + 2
        vectors = 2 * self.steps * self.keys * sizes["KV_PITCH"] + self.queries * sizes["PITCH"] + scales
        return sizes["OCTETS"] > 0 and sizes["THREADS"] % 16 == 0 and within(device, sizes["THREADS"], vectors)


@dataclass(frozen=True)
class MatrixAttentionTile:
    """For layers/attention/matrix.wgsl. A `frugal` tile spares registers: it loads fragments at their use."""

    down: int
    across: int
    rows: int
    keys: int
    frugal: bool = False

    @property
    def queries(self) -> int:
        return self.down * self.rows

    def width(self, head_dim: int) -> int:
        """The head, padded so that each subgroup gets whole fragments of it."""
        return ceil_div(head_dim, 16 * self.across) * 16 * self.across

    def constants(self, matrix: MatrixShape, head_dim: int) -> Constants:
        threads, width = self.down * self.across * matrix.lanes, self.width(head_dim)
        quads = self.keys // 4 * self.queries // threads
        key_fragments, channel_fragments = (n // self.across // matrix.n for n in (self.keys, width))
        group_depths = min(width, self.keys // 4 * matrix.in_vector) // matrix.k
        return {
            "THREADS": threads,
            "QUERIES": self.queries,
            "KEYS": self.keys,
            "ACROSS": self.across,
            "DOWN": self.rows // matrix.m,
            "VECTORS": width // 8,
            "ROUNDS": ceil_div(self.keys * width // 8, threads),
            "OCTETS": quads // 2,
            "QUADS": quads,
            "DEPTHS": width // matrix.k,
            "SLICES": self.keys // matrix.k,
            "KEY_FRAGMENTS": key_fragments,
            "CHANNEL_FRAGMENTS": channel_fragments,
            # Queries and results pass through `scores` too, in groups of fragments.
            "GROUP_DEPTHS": group_depths,
            "Q_GROUPS": ceil_div(width // matrix.k, group_depths),
            "Q_ROUNDS": ceil_div(self.queries * group_depths * matrix.k // 8, threads),
            "OUT_GROUPS": ceil_div(channel_fragments, key_fragments),
        }

    def fits(self, device: Device, head_dim: int, quantized: bool = False) -> bool:
        matrix = device.matrix
        if matrix is None or quantized:
            return False
        threads = self.down * self.across * matrix.lanes
        fragments = self.rows % matrix.m == self.keys % (self.across * matrix.n) == self.keys % matrix.k == 0
        lanes = threads % self.queries == self.keys * self.queries % (matrix.in_vector * threads) == 0
        staged = 2 * self.keys * (self.width(head_dim) // matrix.in_vector + 1)
        scores = self.queries * (self.keys // 4 + 2 + (self.keys // matrix.in_vector | 1))
        return fragments and lanes and within(device, threads, staged + scores + 1)


AttentionTile = RowAttentionTile | MatrixAttentionTile | PortableAttentionTile

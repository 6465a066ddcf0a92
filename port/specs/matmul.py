"""The batched matrix product."""

from port.gpu import Array
from port.ops.arrays import matmul
from port.specs.samples import Pick, Sample, f64
from port.specs.spec import Benchmark, Input, OpCase, OpSpec, directly


def _matmul(pick: Pick, a: Array, b: Array) -> list[Sample]:
    batches = pick(len(a), 2)
    return [(batches, f64(a[batches]) @ f64(b[batches]))]


def _case(name: str, batches: int, m: int, k: int, n: int) -> OpCase:
    return OpCase(name, {"a": Input((batches, m, k)), "b": Input((batches, k, n), std=k**-0.5)})


MATMUL = OpSpec(
    directly(matmul),
    _matmul,
    pytorch="matmul",
    flops=lambda a, b: 2.0 * a.size * b.shape[-1],
    benchmarks=[Benchmark.of(_case, "matmul/wide-heads", (8, 2048, 256, 2048), (3, 37, 64, 44))],
)

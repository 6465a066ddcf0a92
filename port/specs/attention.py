"""Flash attention."""

import numpy as np

from port.gpu import Array
from port.ops.attention import attention
from port.specs.samples import Pick, Sample, f64
from port.specs.spec import Benchmark, Input, OpCase, OpSpec, directly


def attend(q: Array, k: Array, v: Array) -> Array:
    q, k, v = (f64(x).swapaxes(0, 1) for x in (q, k, v))
    weights = np.exp(q @ k.swapaxes(1, 2) / np.sqrt(q.shape[-1]))
    mixed: Array = (weights @ v / weights.sum(-1, keepdims=True)).swapaxes(0, 1)
    return mixed


def _reference(pick: Pick, q: Array, k: Array, v: Array) -> list[Sample]:
    rows, heads = pick(len(q), 12), pick(q.shape[1], 2)
    return [(np.ix_(rows, heads), attend(q[rows][:, heads], k[:, heads], v[:, heads]))]


def _case(name: str, queries: int, keys: int, heads: int, head_dim: int) -> OpCase:
    q, k = Input((queries, heads, head_dim)), Input((keys, heads, head_dim))
    return OpCase(name, {"q": q, "k": k, "v": k})


ATTENTION = OpSpec(
    directly(attention),
    _reference,
    pytorch="attention",
    flops=lambda q, k, v: 4.0 * q.size * k.shape[0],
    benchmarks=[
        Benchmark.of(_case, "attention/self", (6032, 27144, 12, 128), (139, 270, 2, 128)),
        Benchmark.of(_case, "attention/cross", (6032, 512, 12, 128), (139, 45, 2, 128)),
    ],
)

"""The linear layer."""

from port.gpu import Array
from port.ops.linear import linear
from port.specs.samples import Pick, Sample, f64, pick_rows
from port.specs.spec import Benchmark, Input, OpCase, OpSpec, Shape, directly

F32_TOLERANCE = (2e-5, 2e-4)


def _reference(pick: Pick, x: Array, weight: Array, bias: Array | float = 0.0) -> list[Sample]:
    rows = pick_rows(pick, x.shape)
    return [(rows, f64(x[rows]) @ f64(weight).T + bias)]


def _case(name: str, m: int, k: int, n: int) -> OpCase:
    return OpCase(name, {"x": Input((m, k)), "weight": Input.weight(n, k), "bias": Input.bias(n)})


def exact_case(name: str, x: Shape, weight: Shape, **params: int) -> OpCase:
    """Matrix units have no f32 mode, so their kernels are also given operands that f16 holds exactly.

    Only the order of the sums then differs from PyTorch, and the result, kept in f32, must meet f32's tolerance.
    """
    inputs = {
        "x": Input(x, "f16"),
        "weight": Input.weight(*weight)._replace(dtype="f16"),
        "bias": Input.bias(weight[0]),
    }
    return OpCase(name, inputs, params, {"dtype": "f32"}, F32_TOLERANCE)


LINEAR = OpSpec(
    directly(linear),
    _reference,
    pytorch="linear",
    flops=lambda x, weight, **_: 2.0 * x.size * weight.shape[0],
    checks=[
        _case("linear/whole-tiles", 256, 128, 256),
        _case("linear/one-row", 1, 768, 1000),
        OpCase("linear/batched", {"x": Input((3, 50, 192)), "weight": Input.weight(72, 192)}),
        _case("linear/ragged", 131, 77, 67),
        exact_case("exact-linear/ragged", (131, 77), (67, 77)),
        exact_case("exact-linear/projection", (260, 1536), (264, 1536)),
        exact_case("exact-linear/deep", (130, 8960), (136, 8960)),
    ],
    benchmarks=[  # M, K, N
        Benchmark.of(_case, "linear/qkv", (6032, 1536, 4608), (267, 256, 276)),
        Benchmark.of(_case, "linear/projection", (6032, 1536, 1536), (267, 256, 260)),
        Benchmark.of(_case, "linear/ffn-up", (6032, 1536, 8960), (267, 256, 300)),
        Benchmark.of(_case, "linear/ffn-down", (6032, 8960, 1536), (267, 512, 260)),
    ],
)

"""The selective scan of Mamba-1 and Mamba-2, in each lowering. It is f32 at every precision."""

import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from port.gpu import Array, Device, Tensor
from port.numerics import Float
from port.ops.ssm import selective_scan
from port.ops.ssm_matrix import matrix_scan_tile
from port.ops.ssm_views import View
from port.specs.samples import Pick, Sample, f64
from port.specs.spec import EXACT, Benchmark, Input, OpCase, OpSpec, Run, Shape, Variant, upload

INDICES = [2, 0]
_POOL, _GROUPS = 3, 2


class Scanned(NamedTuple):
    y: Tensor
    last: Tensor


def _prepare(device: Device, _: Float, /, b: Array, c: Array, strided: bool = False, **arguments: Any) -> Run:
    x, dt, a, pool = (upload(device, arguments.pop(name)) for name in ("x", "dt", "a", "pool"))
    b_view, c_view = (_with_gaps(device, array) if strided else View.of(upload(device, array)) for array in (b, c))
    channels = View.of(x.reshape(*x.shape[:2], -1))

    def run() -> Scanned:
        y, last = selective_scan(channels, View.of(dt), a, b_view, c_view, pool, **arguments)
        return Scanned(y.tensor.reshape(*x.shape), last)

    return run


def _with_gaps(device: Device, array: Array) -> View:
    """A view of the array within a larger buffer, at an odd offset. The rest of the buffer is ±1000."""
    room = tuple(n + 1 for n in array.shape)
    buffer = np.resize(np.array([1000, -1000], np.float32), 3 + math.prod(room))
    buffer[3:].reshape(room)[tuple(slice(n) for n in array.shape)] = array
    return View(upload(device, buffer), array.shape, tuple(math.prod(room[axis:]) for axis in (1, 2, 3)), 3)


def _reference(
    pick: Pick,
    x: Array,
    dt: Array,
    a: Array,
    b: Array,
    c: Array,
    pool: Array,
    indices: list[int] | None = None,
    **_: Any,
) -> list[Sample]:
    sequences, heads = np.ix_(pick(len(x), 2), pick(len(a), 2))
    groups = heads // (len(a) // b.shape[2])
    state, y = f64(pool[sequences if indices is None else np.take(indices, sequences), heads]), []
    for t in range(x.shape[1]):
        delta = np.logaddexp(0, f64(dt[sequences, t, heads]))[..., None, None]
        added = delta * x[sequences, t, heads, :, None] * b[sequences, t, groups, None]
        state = state * np.exp(delta * a[heads, None]) + added
        y.append((state * c[sequences, t, groups, None]).sum(-1))
    return [(np.s_[sequences, :, heads], np.stack(y, axis=2)), ((sequences, heads), state)]


def scan_inputs(mamba: int, pattern: str, tokens: int, states: int, heads: int = 4, width: int = 3) -> dict[str, Input]:
    """Patterns: "dyadic" has x = 0 and A = 0, "slow" Mamba's own small steps, and "fast" decays down to nothing."""
    size, width = (len(INDICES), tokens), 1 if mamba == 1 else width
    x, dt, a = (*size, heads, width), (*size, heads), (heads, states if mamba == 1 else 1)
    shapes = {"x": x, "dt": dt, "a": a, "b": (*size, _GROUPS, states), "c": (*size, _GROUPS, states)}
    shapes["pool"] = (_POOL, heads, width, states)
    if pattern == "dyadic":
        inputs = {name: Input(shape, "f32", values=_eighths) for name, shape in shapes.items()}
        return inputs | {"x": Input(x, "f32", std=0), "a": Input(a, "f32", std=0)}
    inputs = {name: Input(shape, "f32", std=0.5) for name, shape in shapes.items()}
    if pattern == "slow":
        return inputs | {"dt": Input(dt, "f32", mean=-3), "a": Input(a, "f32", values=_slow_decays)}
    return inputs | {"dt": Input(dt, "f32", std=2), "a": Input(a, "f32", values=_fast_decays)}


def _eighths(rng: np.random.Generator, shape: Shape) -> Array:
    return rng.integers(-16, 17, shape) / 8


def _slow_decays(rng: np.random.Generator, shape: Shape) -> Array:
    return -rng.lognormal(-1, 1, shape)


def _fast_decays(_: np.random.Generator, shape: Shape) -> Array:
    return -np.geomspace(0.5, 40, math.prod(shape)).reshape(shape)


def _check(name: str, mamba: int, pattern: str, tokens: int, states: int, **params: Any) -> OpCase:
    inputs = scan_inputs(mamba, pattern, tokens, states, width=3 if params.get("strided") else 64)
    return OpCase(name, inputs, {"indices": INDICES, **params}, tolerance=EXACT if pattern == "dyadic" else None)


_IN_EACH_LOWERING = [
    _check(f"ssm/mamba{mamba}-{pattern}-{lowering}", mamba, pattern, tokens, states, lowering=lowering, strided=strided)
    for mamba, (pattern, tokens, states, strided), lowering in itertools.product(
        (1, 2), [("dyadic", 33, 16, True), ("slow", 257, 128, False), ("fast", 257, 16, True)], ("recurrent", "chunked")
    )
]
# At these sizes the op chooses the matrix units, on a GPU that has them.
_LONG = [
    _check(f"ssm-long/mamba2-{pattern}", 2, pattern, tokens, 128, lowering=None)
    for pattern, tokens in [("dyadic", 65), ("slow", 256), ("fast", 257)]
]


def _one_group(name: str, sequences: int, tokens: int, heads: int, width: int, states: int) -> OpCase:
    x, shared = Input((sequences, tokens, heads, width), "f32"), Input((sequences, tokens, 1, states), "f32")
    dt, a = Input(x.shape[:3], "f32", mean=-3), Input((heads, 1), "f32", std=0.2, mean=-1)
    pool = Input((sequences, heads, width, states), "f32")
    return OpCase(name, {"x": x, "dt": dt, "a": a, "b": shared, "c": shared, "pool": pool})


def _fits_matrix_units(device: Device, case: OpCase) -> bool:
    return matrix_scan_tile(device, case.inputs["b"].shape[-1]) is not None


SCAN = OpSpec(
    _prepare,
    _reference,
    pytorch="scan",
    flops=lambda x, b, **_: 5.0 * x.size * b.shape[-1],
    checks=[*_IN_EACH_LOWERING, *_LONG],
    benchmarks=[Benchmark.of(_one_group, "ssm/long", (8, 4096, 24, 64, 128), (2, 200, 2, 8, 16))],
    variants=[
        Variant("matrix", "matrix", {"lowering": "matrix"}, _fits_matrix_units),
        Variant("recurrent", "portable", {"lowering": "recurrent"}),
        Variant("chunked", "portable", {"lowering": "chunked"}),
    ],
    dtype="f32",
)

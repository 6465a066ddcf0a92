"""Small ragged problems that take a given tile, and NumPy's results for them."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from port.gpu import Array, Device
from port.gpu.checked.findings import Use, Verdict
from port.numerics import Float
from port.ops.attention import attention
from port.ops.linear import linear
from port.ops.quantize import Quantized
from port.specs.attention import ATTENTION
from port.specs.conv3d import CONV3D
from port.specs.linear import LINEAR
from port.specs.spec import Input, OpCase, Run, Shape, upload

_SPECS = {"linear": LINEAR, "attention": ATTENTION, "conv3d": CONV3D}
# Relative L2 of each row. Rounding costs a tenth of it or less, and one wrong element of a row costs several times it.
_TOLERANCES = {"f16": 2e-2, "i8": 2e-2, "f32": 1e-3}
_CROWD, _REPEATS = 64, 3  # copies of the queries that load every compute unit, and runs of them


@dataclass(frozen=True, eq=False)
class Problem:
    """Seeded inputs for a case. 8-bit operands are rounded here, so that the reference has the very same values."""

    use: Use
    case: OpCase

    @property
    def floats(self) -> Float:
        return "f16" if self.use.operands == "f16" else "f32"

    @cached_property
    def arrays(self) -> dict[str, Array]:
        return self.case.draw(np.random.default_rng(0), self.floats)

    def _in_8_bits(self, name: str) -> bool:
        return self.use.operands == "i8" and name != "bias"

    def start(self, device: Device, arrays: dict[str, Array] | None = None) -> Callable[..., Any]:
        """Uploads the inputs. The call takes the op's options."""
        arrays = arrays or self.arrays
        if self.use.operands != "i8":
            return _SPECS[self.use.op].start(self.case, device, self.floats, arrays)
        operands: dict[str, Any] = {
            name: Quantized(*map(device.upload, _rounded(array))) if self._in_8_bits(name) else upload(device, array)
            for name, array in arrays.items()
        }
        op = linear if self.use.op == "linear" else attention
        return partial(op, **operands, **self.case.options, dtype="f16" if device.f16 else "f32")

    @cached_property
    def expected(self) -> tuple[Any, Array]:
        exact = {name: _restored(array) if self._in_8_bits(name) else array for name, array in self.arrays.items()}
        return _SPECS[self.use.op].expected(self.case, exact)[0]

    def error(self, result: Array) -> float:
        """That of the worst row; NaN if any value is."""
        index, values = self.expected
        return float(np.max(np.linalg.norm(result[index] - values, axis=-1) / np.linalg.norm(values, axis=-1)))


def _rounded(array: Array) -> tuple[Array, Array]:
    scales = np.abs(array).max(-1) / np.float32(127)
    return np.rint(array / scales[..., None]).astype(np.int8), scales


def _restored(array: Array) -> Array:
    values, scales = _rounded(array)
    restored: Array = values * scales[..., None].astype(np.float64)
    return restored


def linear_case(m: int, k: int, n: int) -> OpCase:
    return OpCase(f"linear {m}×{k}→{n}", {"x": Input((m, k)), "weight": Input.weight(n, k), "bias": Input.bias(n)})


def attention_case(queries: int, keys: int, heads: int, width: int) -> OpCase:
    q, k = Input((queries, heads, width)), Input((keys, heads, width))
    return OpCase(f"attention {queries}×{heads}×{width}, {keys} keys", {"q": q, "k": k, "v": k})


def conv_case(height: int, width: int, inputs: int, n: int, taps: int = 3, stride: int = 1) -> OpCase:
    """Two taps are those of an upsampling 3×3. Only a plain 3×3 spans several frames."""
    frames, side = 3 if (taps, stride) == (3, 1) else 1, 3 if taps == 2 else taps
    x, weight = Input((frames, height, width, inputs)), Input.weight(n, inputs, frames, side, side)
    name = f"conv {frames}×{taps}×{taps} {height}×{width}×{inputs}→{n}"
    return OpCase(name, {"x": x, "weight": weight, "bias": Input.bias(n)}, {"stride": stride, "upsample": taps == 2})


def _sharp_queries(rng: np.random.Generator, shape: Shape) -> Array:
    """Each follows the keys' first channel to its own degree, or shuns it."""
    q = 3 * rng.standard_normal(shape)
    q[..., 0] = rng.uniform(-1.0, 1.5, shape[:-1]) * np.sqrt(shape[-1])
    return q


def _rising_keys(rng: np.random.Generator, shape: Shape) -> Array:
    """Scores leap by up to 21 within each half, past all that f16 holds of P, so the sums must be rescaled."""
    k = rng.standard_normal(shape)
    for leap in (0.3, 0.85):
        k[int(leap * len(k)) :, :, 0] += 14
    return k


@functools.cache
def _problems(use: Use, small: bool) -> list[Problem]:
    """Each has whole tiles, partial ones and several steps, for the `small` tiles of a CPU or for any."""
    if use.op == "linear":
        return [Problem(use, linear_case(*((75, 128, 44) if small else (523, 512, 276))))]
    if use.op == "conv3d":
        taps, stride = use.form
        height, width, inputs, n = (7, 11, 16, 16) if small else (19, 19, 64, 192)
        return [Problem(use, conv_case(stride * height, stride * width, inputs, n, taps, stride))]
    plain = replace(attention_case(*((45, 141) if small else (421, 621)), 2, *use.form), options={"splits": 2})
    q, k = plain.inputs["q"]._replace(values=_sharp_queries), plain.inputs["k"]._replace(values=_rising_keys)
    return [Problem(use, plain), Problem(use, replace(plain, inputs={**plain.inputs, "q": q, "k": k}))]


def first_call(device: Device, use: Use, tile: object) -> Run:
    """It meets every kernel that `judge` needs."""
    return partial(_problems(use, device.hardware.is_cpu)[0].start(device), tile=tile)


def judge(device: Device, use: Use, tile: object) -> Verdict:
    error = float(np.max(list(_errors(device, use, tile))))
    if not np.isfinite(error):
        return Verdict(fault="gave values that are not finite")
    return Verdict(error=error, fault=None if error <= _TOLERANCES[use.operands] else f"was off by {error:.2g}")


def _errors(device: Device, use: Use, tile: object) -> Iterator[float]:
    for problem in _problems(use, device.hardware.is_cpu):
        yield problem.error(problem.start(device)(tile=tile).numpy())
    if getattr(tile, "lockstep", False):
        yield from _errors_in_a_crowd(device, problem, tile)


def _errors_in_a_crowd(device: Device, problem: Problem, tile: object) -> Iterator[float]:
    """Lanes that fall out of step may do so only now and then, when subgroups compete. Copies mostly agree."""
    q, copies = problem.arrays["q"], 2 if device.hardware.is_cpu else _CROWD
    run = problem.start(device, problem.arrays | {"q": np.tile(q, (copies, 1, 1))})
    for _ in range(_REPEATS):
        results = run(tile=tile).numpy().reshape(copies, *q.shape)
        yield from map(problem.error, {result.tobytes(): result for result in results}.values())

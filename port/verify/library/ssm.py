"""The selective scan in each lowering, and the whole Mamba mixers."""

import itertools
from functools import partial

import numpy as np

from port.gpu import Tensor
from port.models.mamba.mixers import Mamba1Mixer, Mamba2Mixer, MixerState
from port.nn.loader import Loader
from port.ops.ssm import selective_scan
from port.ops.ssm_matrix import MatrixScanTile
from port.ops.ssm_tiles import Lowering, ScanTile
from port.ops.ssm_views import View
from port.verify.library.draws import layer, normal
from port.verify.stage import Case, Stage, Target
from port.verify.tolerances import EXACT

INDICES = [2, 0]
_POOL, _GROUPS = 3, 2


def scan_inputs(
    mamba: int, pattern: str, tokens: int, states: int, rng: np.random.Generator, heads: int = 4, width: int = 3
) -> dict[str, np.ndarray]:
    """Patterns: "dyadic" has x = 0 and A = 0, "slow" Mamba's own small steps, and "fast" decays down to nothing."""
    size, width = (len(INDICES), tokens), 1 if mamba == 1 else width
    shapes = {"x": (*size, heads, width), "dt": (*size, heads), "a": (heads, states if mamba == 1 else 1)}
    shapes |= dict.fromkeys("bc", (*size, _GROUPS, states)) | {"pool": (_POOL, heads, width, states)}
    if pattern == "dyadic":
        drawn = {name: rng.integers(-16, 17, shape).astype(np.float32) / 8 for name, shape in shapes.items()}
        return drawn | {name: np.zeros(shapes[name], np.float32) for name in ("x", "a")}
    drawn = {name: normal(rng, *shape, scale=0.5) for name, shape in shapes.items()}
    if pattern == "slow":
        return drawn | {"dt": 2 * drawn["dt"] - 3, "a": -np.exp(2 * drawn["a"] - 1)}
    rates = np.geomspace(0.5, 40, drawn["a"].size, dtype=np.float32).reshape(shapes["a"])
    return drawn | {"dt": 4 * drawn["dt"], "a": -rates}


def _with_gaps(target: Target, array: np.ndarray) -> View:
    """A view of the array within a larger buffer, at an odd offset. The rest of the buffer is ±1000."""
    room = tuple(n + 1 for n in array.shape)
    buffer = np.resize(np.array([1000, -1000], np.float32), 3 + np.prod(room))
    buffer[3:].reshape(room)[tuple(slice(n) for n in array.shape)] = array
    return View(target.f32(buffer), array.shape, tuple(int(np.prod(room[axis:])) for axis in (1, 2, 3)), 3)


def scan(
    target: Target,
    indices: list[int],
    lowering: Lowering | None,
    strided: bool = False,
    tile: ScanTile | None = None,
    matrix_tile: MatrixScanTile | None = None,
    **inputs: np.ndarray,
) -> dict[str, Tensor]:
    x, dt, a, pool = (target.f32(inputs[name]) for name in ("x", "dt", "a", "pool"))
    b, c = (_with_gaps(target, inputs[name]) if strided else View.of(target.f32(inputs[name])) for name in "bc")
    channels = View.of(x.reshape(*x.shape[:2], -1))
    y, last = selective_scan(
        channels, View.of(dt), a, b, c, pool, indices, lowering=lowering, tile=tile, matrix_tile=matrix_tile
    )
    return {"y": y.tensor.reshape(*x.shape), "last": last}


_PROBLEMS = [("dyadic", 33, 16, True), ("slow", 257, 128, False), ("fast", 257, 16, True)]

SCAN = Stage(
    "ssm",
    "port.reference.library_ssm:scan",
    scan,
    [
        Case(
            f"mamba{mamba}-{pattern}-{lowering}",
            partial(scan_inputs, mamba, pattern, tokens, states, width=3 if strided else 64),
            {"indices": INDICES, "lowering": lowering, "strided": strided},
            precision="f32",
            limit=EXACT if pattern == "dyadic" else None,
        )
        for mamba, (pattern, tokens, states, strided), lowering in itertools.product(
            (1, 2), _PROBLEMS, ("recurrent", "chunked")
        )
    ],
)

LONG_SCAN = Stage(
    "ssm-long",
    "port.reference.library_ssm:scan",
    scan,
    [
        Case(
            f"mamba2-{pattern}",
            partial(scan_inputs, 2, pattern, tokens, 128, width=64),
            {"indices": INDICES, "lowering": None},
            precision="f32",
            limit=EXACT if pattern == "dyadic" else None,
        )
        for pattern, tokens in [("dyadic", 65), ("slow", 256), ("fast", 257)]
    ],
)
"""At sizes for which the op chooses the matrix units, on a GPU that has them."""


def _mixer_inputs(groups: int | None, rng: np.random.Generator) -> dict[str, np.ndarray]:
    sequences, tokens, dim, inner, states, taps, rank = 3, 19, 64, 128, 16, 4, 4
    heads, channels = (4, inner + 2 * groups * states) if groups else (inner, inner)
    layers: dict[str, tuple[int, ...]] = {"out_proj": (dim, inner), "conv1d": (channels, 1, taps)}
    drawn = {"x": normal(rng, sequences, tokens, dim), "D": normal(rng, heads), "conv1d.bias": normal(rng, channels)}
    if groups:
        layers |= {"in_proj": (inner + channels + heads, dim)}
        drawn |= {"A_log": normal(rng, heads), "dt_bias": normal(rng, heads) - 2, "norm.weight": normal(rng, inner)}
    else:
        layers |= {"in_proj": (2 * inner, dim), "x_proj": (rank + 2 * states, inner), "dt_proj": (inner, rank)}
        drawn |= {"A_log": normal(rng, heads, states), "dt_proj.bias": normal(rng, heads) - 2}
    drawn["conv"] = normal(rng, sequences, taps - 1, channels)
    drawn["scan"] = normal(rng, sequences, heads, inner // heads, states)
    return drawn | {f"{name}.weight": layer(rng, *shape)["weight"] for name, shape in layers.items()}


def _mixer(
    target: Target, x: np.ndarray, conv: np.ndarray, scan: np.ndarray, groups: int | None, **weights: np.ndarray
) -> dict[str, Tensor]:
    w, state = Loader(target.device, weights, target.precision), MixerState(target.f32(conv), target.f32(scan))
    y = (Mamba2Mixer(w, groups) if groups else Mamba1Mixer(w))(target.operand(x), state)
    return {"y": y, "conv": state.conv, "scan": state.scan}


MIXERS = Stage(
    "ssm",
    "port.reference.library_ssm:mixer",
    _mixer,
    [
        Case("mamba1-mixer", partial(_mixer_inputs, None), {"groups": None}),
        Case("mamba2-mixer", partial(_mixer_inputs, 2), {"groups": 2}),
    ],
)

"""Which tensors 8-bit rounding reaches, and their limits, derived from the f16 noise that a dump holds.

A balanced product passes on an operand's 8-bit rounding just as it does an f16 rounding, so f16's noise already says
how sensitive each tensor is. Only the size of one rounding differs.
"""

import numpy as np

from port.gpu import Tensor
from port.verify import tolerances as limits
from port.verify.dump import ROOT, Golden
from port.verify.measure import Distance, is_integer
from port.verify.patterns import matcher
from port.verify.tolerances import Limit, Mode, from_l2

# One rounding costs 0.63% of a row of 128 and 0.93% of a row of 14,000: up to 45 times f16's 0.021%. A weight that
# f16 holds exactly adds nothing to f16's noise, which is another √2.
_OVER_F16 = 64
_NOMINAL = {"isolated": 2e-2, "accumulated": 3e-2}

ONE_ROUNDING = Limit(1e-2, 0.2)
"""For a head that was only put into the cache. It is the tight check of the quantiser: 7 bits would cost 1.3%."""

_ROUNDING = [
    *("blocks.#", "blocks.#.cam_*_layer*", "blocks.#.ffn", "blocks.#.ffn.#"),
    *("blocks.#.self_attn", "blocks.#.self_attn.?", "blocks.#.self_attn.attend"),
    *("blocks.#.cross_attn", "blocks.#.cross_attn.?"),
]
_rounds, _inherits = matcher(_ROUNDING), matcher(["blocks.#.ssm", "head", "dit", ROOT, "rollout"])


def reaches(module: str, mode: Mode) -> bool:
    """Whether a module rounds to 8 bits or, in a chain, comes after one that does."""
    return _rounds(module) or (mode == "accumulated" and _inherits(module) and module != "blocks.0.ssm")


def nominal(mode: Mode) -> Limit:
    return from_l2(_NOMINAL[mode])


def limit(golden: Golden, mode: Mode) -> Limit:
    """A rollout's is a promise, not an estimate. Its video's is wider than f16's by as much as its latents' is."""
    if is_integer(golden.array):
        return golden.limit("f16", mode).times(nominal(mode).l2 / limits.nominal("f16", mode).l2)
    return nominal(mode) if golden.call.module == "rollout" else _expected(golden, mode)


def explains(golden: Golden, mode: Mode, distance: Distance) -> bool:
    """A rollout's limit is fixed, so a correct port can miss it on weights that magnify every error."""
    return golden.call.module == "rollout" and distance.within(_expected(golden, mode))


def _expected(golden: Golden, mode: Mode) -> Limit:
    """The most that 8-bit rounding can explain."""
    noise = golden.f16_noise.get(mode)
    if noise is None:
        return nominal(mode)
    return from_l2(_OVER_F16 * noise.l2).at_least(Limit(0, _OVER_F16 * noise.worst))


def gain(before: Golden, after: Golden) -> float:
    """By how much an activation between two tensors enlarges a relative error, as it did f16's."""
    first, second = (golden.f16_noise.get("accumulated") for golden in (before, after))
    return max(1.0, second.l2 / first.l2) if first and second and first.l2 else 1.0


def in_cache(limit: Limit, golden: Golden, balance: Tensor) -> Limit:
    """The cache rounds each head of x ⊙ balance evenly, and so x more coarsely in the channels that count for less."""
    squares = np.square(balance.numpy().astype(np.float64)).clip(1e-24)
    power = np.square(golden.array.reshape(-1, *squares.shape)).mean(axis=0, dtype=np.float64)
    variances = (power * squares).mean(axis=1, keepdims=True) / squares / max(power.mean(), 1e-30)
    return limit.at_least(Limit(limit.l2 * float(variances.mean()) ** 0.5, limit.worst * float(variances.max()) ** 0.5))

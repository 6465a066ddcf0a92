"""Faults in the 8-bit path: its scales, its balances, its rotation and its rounding."""

from collections.abc import Callable
from typing import Any

import numpy as np

from port.config import HEAD_DIM
from port.gpu import Tensor
from port.models.lingbot.networks import cache
from port.models.lingbot.selftest.model import CONFIG
from port.nn import layers
from port.ops.quantize import Operand, Quantized
from port.verify.selftest.planting import Fault, InKernel, InLogic

_FFN_IN = {"cols": CONFIG.dit.ffn_dim, "x_scales": True}
_INTO_CACHE = {"WIDTH": HEAD_DIM, "RESTORE": False}
_ROUNDING_DOWN = {f"fma(own[e][{n}], unit,": f"fma(own[e][{n}] - 0.5 / unit, unit," for n in range(4)}


def _unbalanced(sound: Callable[..., Quantized], x: Tensor, balance: Tensor) -> Quantized:
    return sound(x, x.device.upload(np.ones(balance.shape, np.float32)))


def _with_first_scale(sound: Callable[..., Quantized], x: Tensor, balance: Tensor) -> Quantized:
    rounded = sound(x, balance)
    if x.shape[-1] == CONFIG.dit.ffn_dim:
        x.device.write(rounded.scales, np.full(rounded.scales.shape, rounded.scales.numpy().flat[0]))
    return rounded


def _left_rotated(sound: Callable[..., Tensor], x: Operand, *rest: Any) -> Tensor:
    return x if isinstance(x, Tensor) else sound(x, *rest)


FAULTS = [
    Fault("8-bit values are rounded down", "rope", "blocks.0.self_attn.rope_k", None,
          InKernel("int8/rotate", _ROUNDING_DOWN, _INTO_CACHE)),
    Fault("only the weight is balanced", "attention", "blocks.0.self_attn.q", None,
          InLogic(layers, "quantize", _unbalanced)),
    Fault("queries are balanced as keys are", "attention", "blocks.0.self_attn.attend", None,
          InLogic(cache, "rotate", lambda sound, *args, inverse=False, **given: sound(*args, **given))),
    Fault("cached heads take their neighbours' scales", "attention", "blocks.0.self_attn.attend", None,
          InKernel("int8/widen", {f"scales[i{n} /": f"scales[(i{n} ^ {HEAD_DIM}u) /" for n in range(4)})),
    Fault("attention's result is not rotated back", "attention", "blocks.0.self_attn.attend", None,
          InLogic(cache, "restore", _left_rotated)),
    Fault("a product reads its neighbour's scale", "ffn", "blocks.0.ffn.0", None,
          InKernel("linear/", {"x_scales[row]": "x_scales[row ^ 1u]"}, _FFN_IN)),
    Fault("all rows have the first one's scale", "ffn", "blocks.0.ffn.2", None,
          InLogic(layers, "quantize", _with_first_scale)),
]  # fmt: skip

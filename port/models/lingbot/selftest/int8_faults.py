"""Faults in the 8-bit path: its scales, its balances, its rotation and its rounding."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from port.gpu import Tensor
from port.models.lingbot.networks import quantized
from port.models.lingbot.networks.quantized import ByteCache, QuantizedSelfAttention
from port.models.lingbot.selftest.model import CONFIG
from port.nn import layers
from port.ops.quantize import Quantized
from port.ops.rope import Positions
from port.verify.selftest.planting import Fault, InKernel, InLogic

_FFN_IN = {"n": CONFIG.dit.ffn_dim, "x_scales": True}
_WITH_ROPE = {"weight": True}
_SEVEN_BITS = {"127.0 / most": "63.0 / most", "(NORM / 127.0)": "(NORM / 63.0)"}


def _unbalanced(sound: Callable[..., Quantized], x: Tensor, balance: Tensor) -> Quantized:
    return sound(x, x.device.upload(np.ones(balance.shape, np.float32)))


def _with_first_scale(sound: Callable[..., Quantized], x: Tensor, balance: Tensor) -> Quantized:
    rounded = sound(x, balance)
    if x.shape[-1] == CONFIG.dit.ffn_dim:
        x.device.write(rounded.scales, np.full(rounded.scales.shape, rounded.scales.numpy().flat[0]))
    return rounded


def _with_neighbours_scales(operand: int, sound: Callable[..., None], *args: Any) -> None:
    given = list(args)
    values, scales = given[operand].values, given[operand].scales
    given[operand] = Quantized(values, scales.device.upload(np.roll(scales.numpy(), 1, axis=0)))
    sound(*given)


def _centering_each_chunk(
    sound: Callable[..., None], layer: QuantizedSelfAttention, x: Tensor, positions: Positions, past: ByteCache
) -> None:
    past.center(layer._float_keys(x, positions))
    sound(layer, x, positions, past)


FAULTS = [
    Fault("a norm rounds to 7 bits", "norm", "blocks.0.norm1", None,
          InKernel("norm/layer", _SEVEN_BITS, {"balance": True, "film": False})),
    Fault("a norm rounds without its balance", "norm", "blocks.0.norm3", None,
          InKernel("norm/layer", {"value * balance4(c, WIDTH - c)": "value"}, {"balance": True, "film": True})),
    Fault("8-bit values are rounded down", "rope", "blocks.0.self_attn.rope_q", None,
          InKernel("quantize/rows", {"fma(four, ": "fma(four - 0.5 / unit, "}, _WITH_ROPE)),
    Fault("queries are balanced as keys are", "rope", "blocks.0.self_attn.rope_q", None,
          InLogic(quantized, "quantize_part", lambda sound, *args, inverse=False, **given: sound(*args, **given))),
    Fault("only the weight is balanced", "attention", "blocks.0.self_attn.q", None,
          InLogic(layers, "quantize", _unbalanced)),
    Fault("each chunk's keys lose their own mean", "attention", "blocks.0.self_attn", None,
          InLogic(QuantizedSelfAttention, "keep", _centering_each_chunk)),
    Fault("keys take their neighbours' scales", "attention", "blocks.0.self_attn.attend", None,
          InLogic(quantized, "attend_and_round", partial(_with_neighbours_scales, 1))),
    Fault("values take their neighbours' scales", "attention", "blocks.0.self_attn.attend", None,
          InLogic(quantized, "attend_and_round", partial(_with_neighbours_scales, 2))),
    Fault("the merge leaves its rotation unfinished", "attention", "blocks.0.self_attn.attend", None,
          InKernel("attention/merge_rounded", {"block = mix_halves(block);": "block *= sqrt(2.0);"})),
    Fault("a product reads its neighbour's scale", "ffn", "blocks.0.ffn.0", None,
          InKernel("linear/", {"x_scales[row]": "x_scales[row ^ 1u]"}, _FFN_IN)),
    Fault("all rows have the first one's scale", "ffn", "blocks.0.ffn.2", None,
          InLogic(layers, "quantize", _with_first_scale)),
]  # fmt: skip

"""The DiT as it runs in 8 bits. Its distance from the f32 one gives the tolerances of that precision.

Each operand is rounded where and as the port rounds it, and then taken back to floats and to its own basis. So the
products stay PyTorch's own, and every tensor can be held against its golden.
"""

import copy
import hashlib
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from port.models.lingbot.config import HEAD_DIM
from port.models.lingbot.reference.block import Block, Place, SelfAttention
from port.models.lingbot.reference.cache import BlockCache, KVCache, TextCache
from port.models.lingbot.reference.dit import DiT
from port.reference.recorder import Twin
from port.verify.tolerances import QUANTIZED

_LARGEST_KEPT = 1 << 20  # values of a weight; a larger one is rounded at each call, so that no second model is held
_FAST_PAIRS = 18  # of RoPE's 22 along time, those that turn too fast for one mean to suit a whole run


def quantized_twin(dit: DiT) -> Twin:
    """For one run at a time, with one prompt. It shares the weights of `dit`."""
    twin = copy.deepcopy(dit, {id(weight): weight for weight in dit.parameters()})
    twin.register_forward_pre_hook(partial(_with_own_cache, []))
    changed = {module for block in twin.blocks if isinstance(block, Block) for module in _quantize_block(block)}
    paths = {path for path, module in twin.named_modules() if path and not changed.isdisjoint(module.modules())}
    return Twin(QUANTIZED, twin, paths)


@dataclass(frozen=True)
class Rounding:
    """Balances a row, rotates each block of it, and rounds it with one scale, or with one for each head."""

    balance: Tensor  # [channels]
    by_head: bool = False

    def __call__(self, x: Tensor) -> Tensor:
        width = len(self.balance)
        block = HEAD_DIM if self.by_head or width <= HEAD_DIM else 2 * HEAD_DIM
        rotation = _hadamard(block, x.device)  # applied with `inner`, which the f16 arithmetic does not round
        rows = functional.pad(x.reshape(-1, width) * self.balance, (0, -width % block))
        rotated = torch.inner(rows.view(-1, block), rotation).view(-1, block if self.by_head else rows.shape[1])
        step = rotated.abs().amax(1, keepdim=True).clamp(min=1e-10) / 127
        rounded = torch.inner(((rotated / step).round() * step).view(-1, block), rotation)
        return (rounded.view(rows.shape)[:, :width] / self.balance).reshape(x.shape)

    def inverse(self) -> "Rounding":
        """For the other operand of the product."""
        return Rounding(1 / self.balance, self.by_head)


def _quantize_block(block: Block) -> list[nn.Module]:
    """Returns the modules that it changed."""
    cross, ffn = block.cross_attn, block.ffn
    cross.register_forward_pre_hook(partial(_with_own_text, TextCache()))
    alone = [block.cam_injector_layer1, block.cam_injector_layer2, cross.k, cross.v, cross.o, ffn[2]]
    changed = [module for layer in alone for module in _quantize_product(None, layer)]
    changed += _quantize_product(None, block.cam_scale_layer, block.cam_shift_layer)
    changed += _quantize_product(block.norm3, cross.q) + _quantize_product(block.modulate2, ffn[0])
    if attention := getattr(block, "self_attn", None):
        changed += _quantize_product(block.modulate1, attention.q, attention.k, attention.v)
        changed += _quantize_product(attention.attend, attention.o) + _QuantizedAttention(attention).install()
    return changed


def _quantize_product(source: nn.Module | None, *layers: Any) -> list[nn.Module]:
    """Linear layers that share their input. `source` is the module that makes it, if that also rounds it."""
    rounding = Rounding(_column_lengths(*layers))
    for layer in layers:
        layer.forward = partial(_product, layer, rounding, _rounded_weight(layer.weight, rounding.inverse()))
    if source is None:
        return list(layers)
    source.register_forward_hook(lambda _, __, out: rounding(out))
    return [source, *layers]


def _rounded_weight(weight: Tensor, rounding: Rounding) -> Tensor | None:
    return rounding(weight) if weight.numel() <= _LARGEST_KEPT else None


def _product(layer: nn.Linear, rounding: Rounding, weight: Tensor | None, x: Tensor) -> Tensor:
    return functional.linear(rounding(x), rounding.inverse()(layer.weight) if weight is None else weight, layer.bias)


class _QuantizedAttention:
    """Rounds queries, keys and values by head. Keys are rounded less the first chunk's mean."""

    def __init__(self, layer: SelfAttention) -> None:
        q_gain, k_gain = (norm.weight.view(-1, 2).norm(dim=1).clamp(min=1e-6) for norm in (layer.norm_q, layer.norm_k))
        balance = (q_gain / k_gain).sqrt().repeat_interleave(2)
        self.layer = layer
        self.mean: Tensor = balance.new_zeros(())
        self.keys = Rounding(balance * _signs(balance), by_head=True)
        self.queries, self.values = self.keys.inverse(), Rounding(_column_lengths(layer.o), by_head=True)

    def install(self) -> list[nn.Module]:
        """Attention rounds its operands again: that changes only those which came from an exact cache."""
        layer = self.layer
        layer.rope_q.register_forward_hook(lambda _, __, q: self.queries(q))
        layer.rope_k.register_forward_hook(lambda _, args, k: self._new_keys(k, args[1]))
        layer.attend.register_forward_pre_hook(lambda _, args: self._operands(*args))
        return [layer.rope_q, layer.rope_k]

    def _new_keys(self, k: Tensor, place: Place) -> Tensor:
        if place.first_frame == 0:
            self.mean = k.mean(0)
            self.mean[:, : 2 * _FAST_PAIRS] = 0
        return self.keys(k - self.mean) + self.mean

    def _operands(self, q: Tensor, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return self.queries(q), self.keys(k - self.mean) + self.mean, self.values(v)


def _with_own_cache(own: list[BlockCache], _: nn.Module, args: tuple[Any, ...]) -> tuple[Any, ...]:
    """From the first chunk on, the twin remembers its own results, whatever cache it is handed."""
    *inputs, given, first_frame, clean = args
    if first_frame == 0:
        own[:] = map(_copy_in_f16, given)
    return *inputs, own, first_frame, clean


def _copy_in_f16(cache: BlockCache) -> BlockCache:
    past = cache.past
    if isinstance(past, KVCache):
        past = KVCache(past.keys.half(), past.values.half(), past.sink)
    return BlockCache(past, cache.text)


def _with_own_text(own: TextCache, _: nn.Module, args: tuple[Any, ...]) -> tuple[Any, ...]:
    return *args[:2], own


def _column_lengths(*layers: nn.Linear) -> Tensor:
    lengths = torch.stack([layer.weight.square().sum(0) for layer in layers]).sum(0).sqrt().clamp(min=1e-3)
    return lengths * _signs(lengths)


def _signs(like: Tensor) -> Tensor:
    """The port's own, so that both round a weight to the same integers."""
    return like.new_tensor([1 - 2 * (byte & 1) for byte in hashlib.shake_128(b"signs").digest(len(like))])


@cache
def _hadamard(size: int, device: torch.device) -> Tensor:
    """Orthogonal and symmetric, so its own inverse."""
    if size == 1:
        return torch.ones(1, 1, device=device)
    return torch.kron(torch.tensor([[1.0, 1.0], [1.0, -1.0]], device=device) / 2**0.5, _hadamard(size // 2, device))

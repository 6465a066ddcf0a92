"""PyTorch at its best: the reference's blocks under `torch.compile`, and its VAE with channels last.

Each kind of block is compiled once and shared. Caches and streams stay outside the graphs, where the compiler can
neither copy them nor specialise on them.
"""

from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from port.models.lingbot.reference.cache import BlockCache, KVCache
from port.models.lingbot.reference.dit import DiT
from port.models.wan_vae.reference import Decoder, Layers, Res, Stream

_Frames = Tensor  # [frames, height, width, channels]


class _EagerCache(KVCache):
    update = torch.compiler.disable(KVCache.update)  # type: ignore[no-untyped-call]


def compile_dit(dit: DiT, cache: list[BlockCache]) -> None:
    """A recurrent block stays eager: its loop over tokens would be unrolled."""
    for block, memory in zip(dit.blocks, cache, strict=True):
        if isinstance(memory.past, KVCache):
            memory.past = _EagerCache(memory.past.keys, memory.past.values, memory.past.sink)
            block.compile(dynamic=False)


def compile_decoder(decoder: Decoder) -> None:
    """From now on the decoder needs a stream that has already seen a frame."""
    for module in decoder.modules():
        if isinstance(module, nn.Conv2d | nn.Conv3d):
            layout = torch.channels_last if isinstance(module, nn.Conv2d) else torch.channels_last_3d
            module.weight.data = module.weight.data.contiguous(memory_format=layout)
        elif isinstance(module, Res):
            module.forward = partial(_run_res, module)  # type: ignore[method-assign]
    decoder.head.forward = partial(_run_head, decoder.head)  # type: ignore[method-assign]


def _run_res(res: Res, x: Tensor, stream: Stream) -> Tensor:
    first, second = res.residual[2], res.residual[6]
    y, *pasts = _res(res, _last(x), _last(stream[first]), _last(stream[second]))
    stream[first], stream[second] = map(_first, pasts)
    return _first(y)


def _run_head(head: Layers, x: Tensor, stream: Stream) -> Tensor:
    y, past = _head(head, _last(x), _last(stream[head[2]]))
    stream[head[2]] = _first(past)
    return _first(y)


@torch.compile(dynamic=False)
def _res(res: Res, x: _Frames, first_past: _Frames, second_past: _Frames) -> tuple[_Frames, _Frames, _Frames]:
    y, first_past = _norm_silu_conv(res.residual[0], res.residual[2], x, first_past)
    y, second_past = _norm_silu_conv(res.residual[3], res.residual[6], y, second_past)
    if isinstance(res.shortcut, nn.Conv3d):
        x = functional.linear(x, res.shortcut.weight.flatten(1), res.shortcut.bias)
    return x + y, first_past, second_past


@torch.compile(dynamic=False)
def _head(head: Layers, x: _Frames, past: _Frames) -> tuple[_Frames, _Frames]:
    return _norm_silu_conv(head[0], head[2], x, past)


def _norm_silu_conv(norm: nn.Module, conv: nn.Module, x: _Frames, past: _Frames) -> tuple[_Frames, _Frames]:
    gamma, weight, bias = norm.gamma, conv.weight, conv.bias
    assert isinstance(gamma, Tensor) and isinstance(weight, Tensor) and isinstance(bias, Tensor)
    scale = torch.rsqrt(x.float().square().mean(-1, keepdim=True) + 1e-24)
    frames = torch.cat([past, functional.silu(x * scale * gamma.flatten()).to(x.dtype)])
    y = functional.conv3d(frames[None].permute(0, 4, 1, 2, 3), weight, bias, padding=(0, 1, 1))
    return y[0].permute(1, 2, 3, 0), frames[-2:]


def _last(x: Tensor) -> _Frames:
    """Dense, and with the same strides even on an axis of one, so that no graph is compiled twice."""
    frames = x.permute(1, 2, 3, 0)
    return frames.reshape(-1).view(frames.shape)


def _first(x: _Frames) -> Tensor:
    return x.permute(3, 0, 1, 2)

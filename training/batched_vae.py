"""The reference's VAE over a batch of whole clips, with its parameters.

Tensors are [clips, latent frames, H, W, n, C], where n counts the frames that make one latent frame at that level. Of
a clip's first n, only the last is real. Folding n into the channels turns each 3D convolution of a few channels into
a 2D one that is wide enough for tensor cores. Everything runs in the type of the input.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from port.models.wan_vae import reference as reference
from port.models.wan_vae.config import LATENT_CHANNELS
from training.speed import fused

Pair = tuple[Tensor, Tensor]


def latent_constants(like: Tensor) -> Pair:
    """The fixed mean and deviation of each latent channel."""
    return like.new_tensor(reference._MEAN), like.new_tensor(reference._STD)


class BatchedVae:
    def __init__(self, vae: reference.Vae) -> None:
        self.vae = vae
        self.mean, self.std = latent_constants(vae.conv1.weight)

    def encode(self, clips: Tensor) -> Tensor:
        """[B, F, H, W, 4, 3] to f32 latents [B, F, h, w, 16]."""
        encoder = self.vae.encoder
        weight, bias = _weights(encoder.conv1)
        x = _conv(functional.pad(clips, (0, 1)), functional.pad(weight, (0, 0, 0, 0, 0, 0, 0, 1)), bias)
        for layer in (*encoder.downsamples, *encoder.middle):
            x = _apply(layer, x)
        x = _head(x, *_unit(encoder.head, 0, 2)).squeeze(4).float()
        return (_pointwise(self.vae.conv1, x)[..., :LATENT_CHANNELS] - self.mean) / self.std

    def decode(self, latents: Tensor, dtype: torch.dtype) -> Tensor:
        """[B, F, h, w, 16] to [B, F, H, W, 4, 3]."""
        decoder = self.vae.decoder
        x = _pointwise(self.vae.conv2, latents * self.std + self.mean).to(dtype).unsqueeze(4)
        x = _conv(x, *_weights(decoder.conv1))
        for layer in (*decoder.middle, *decoder.upsamples):
            x = _apply(layer, x)
        gamma, weight, bias = _unit(decoder.head, 0, 2)
        return _head(x, gamma, functional.pad(weight, (0, 0) * 4 + (0, 1)), functional.pad(bias, (0, 1)))[..., :3]


def _apply(layer: nn.Module, x: Tensor) -> Tensor:
    if isinstance(layer, reference.Res):
        shortcut = None if isinstance(layer.shortcut, nn.Identity) else _weights(layer.shortcut)
        return _res(x.contiguous(), _unit(layer.residual, 0, 2), _unit(layer.residual, 3, 6), shortcut)
    if isinstance(layer, reference.Attention):
        qkv = _pointwise(layer.to_qkv, _norm(x, layer.norm.gamma).to(x.dtype))
        q, k, v = qkv.flatten(2, 4).flatten(0, 1).chunk(3, -1)
        mixed = (q @ k.mT * q.shape[-1] ** -0.5).softmax(-1) @ v
        return x + _pointwise(layer.proj, mixed.view(x.shape))
    if isinstance(layer, reference.Down):
        x = _conv(functional.pad(x, (0, 0, 0, 0, 0, 1, 0, 1)), *_weights(layer.resample[1]), stride=2)
        if layer.time_conv is None:
            return x
        return torch.cat([x[:, :1], _conv(x, *_weights(layer.time_conv))[:, 1:]], 1)[..., 1::2, :]
    assert isinstance(layer, reference.Up)
    if layer.time_conv is not None:
        later = _conv(torch.cat([torch.zeros_like(x[:, :1]), x[:, 1:]], 1), *_weights(layer.time_conv))[:, 1:]
        x = torch.cat([torch.cat([x[:, :1]] * 2, -1), later], 1).view(*x.shape[:4], -1, x.shape[5])
    return _enlarge(x.contiguous(), *_weights(layer.resample[1]))


@fused
def _enlarge(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    clips, frames, height, width, n, channels = x.shape
    x = x[:, :, :, None, :, None].expand(clips, frames, height, 2, width, 2, n, channels)
    return _conv(x.reshape(clips, frames, 2 * height, 2 * width, n, channels), weight, bias)


@fused
def _res(x: Tensor, first: tuple[Tensor, ...], second: tuple[Tensor, ...], shortcut: Pair | None) -> Tensor:
    y = x
    for gamma, weight, bias in (first, second):
        y = _conv(functional.silu(_norm(y, gamma)).to(x.dtype), weight, bias)
    return y + (x if shortcut is None else _conv(x, *shortcut))


@fused
def _head(x: Tensor, gamma: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return _conv(functional.silu(_norm(x, gamma)).to(x.dtype), weight, bias)


def _norm(x: Tensor, gamma: Tensor) -> Tensor:
    scale = (x.float().square().mean(-1, keepdim=True) + 1e-12).rsqrt()
    return x * scale.to(x.dtype) * gamma.flatten().to(x.dtype)


def _conv(x: Tensor, weight: Tensor, bias: Tensor, stride: int = 1) -> Tensor:
    """A causal convolution by `weight` [out, in, taps, size, size], as a 2D one with a banded weight."""
    clips, frames, _, _, n, _ = x.shape
    outputs, _, taps, size, _ = weight.shape
    if taps > 1:
        x = _with_history(x)
    weight = weight.to(x.dtype).permute(0, 3, 4, 2, 1)
    banded = torch.stack([functional.pad(weight, (0, 0, i, n - 1 - i)) for i in range(n)]).flatten(4).flatten(0, 1)
    y = functional.conv2d(
        x.flatten(4).flatten(0, 1).permute(0, 3, 1, 2),
        banded.permute(0, 3, 1, 2),
        stride=stride,
        padding=size // 2 if stride == 1 else 0,
    )
    return (y.permute(0, 2, 3, 1) + bias.to(x.dtype).repeat(n)).reshape(clips, frames, *y.shape[2:], n, outputs)


def _with_history(x: Tensor) -> Tensor:
    """Puts the two frames before in front of each n. All that comes before a clip's first frame is zero."""
    frames, n = x.shape[1], x.shape[4]
    if n == 1:
        return torch.cat([_delayed(x, 2), _delayed(x, 1), x], 4)
    x = x * (torch.arange(frames * n, device=x.device) >= n - 1).view(frames, 1, 1, n, 1)
    return torch.cat([_delayed(x[..., -2:, :], 1), x], 4)


def _delayed(x: Tensor, frames: int) -> Tensor:
    return functional.pad(x, (0, 0) * 4 + (frames, 0))[:, : x.shape[1]]


def _pointwise(layer: nn.Module, x: Tensor) -> Tensor:
    weight, bias = _weights(layer)
    return functional.linear(x, weight.flatten(1).to(x.dtype), bias.to(x.dtype))


def _weights(layer: nn.Module) -> Pair:
    weight = layer.get_parameter("weight")
    return weight if weight.ndim == 5 else weight[:, :, None], layer.get_parameter("bias")


def _unit(layers: nn.Sequential, norm: int, conv: int) -> tuple[Tensor, Tensor, Tensor]:
    return layers[norm].get_parameter("gamma"), *_weights(layers[conv])

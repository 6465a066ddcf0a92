"""The Wan 2.1 video VAE. Tensors are [channels, frames, height, width], and every layer looks only backwards."""

import math
from collections.abc import Iterable, Iterator

import torch
from torch import Tensor, nn

from port.models.wan_vae.config import LATENT_CHANNELS, VaeConfig
from port.reference.layers import Attend

Stream = dict[nn.Module, Tensor]
"""The frames that each layer carries from one piece of a clip to the next. A clip starts with an empty one."""

# fmt: off
_MEAN = (-0.7571, -0.7089, -0.9113, 0.1075, -0.1745, 0.9653, -0.1517, 1.5508,
         0.4134, -0.0715, 0.5517, -0.3632, -0.1922, -0.9497, 0.2503, -0.2921)
_STD = (2.8184, 1.4541, 2.3275, 2.6558, 1.2196, 1.7708, 2.6052, 2.0743,
        3.2687, 2.1526, 2.8652, 1.5579, 1.6382, 1.1253, 2.8251, 1.9160)
# fmt: on


class CausalConv(nn.Conv3d):
    """Three taps in time, with zeros before the first frame. It carries its last two input frames."""

    def __init__(self, inputs: int, outputs: int, size: int = 3) -> None:
        super().__init__(inputs, outputs, (3, size, size), padding=(0, size // 2, size // 2))

    def forward(self, x: Tensor, stream: Stream) -> Tensor:  # type: ignore[override]
        past = stream[self] if self in stream else x.new_zeros(len(x), 2, *x.shape[2:])
        x = torch.cat([past, x], dim=1)
        stream[self] = x[:, -2:].clone()
        return super().forward(x)


class Norm(nn.Module):
    def __init__(self, channels: int, axes: int = 3) -> None:
        super().__init__()
        self.gamma = nn.Parameter(torch.ones(channels, *[1] * axes))

    def forward(self, x: Tensor) -> Tensor:
        return x / x.square().sum(0).sqrt().clamp(min=1e-12) * (self.gamma.view(-1, 1, 1, 1) * math.sqrt(len(x)))


class Layers(nn.Sequential):
    """Runs its layers in order, handing the stream to those that carry frames."""

    def forward(self, x: Tensor, stream: Stream) -> Tensor:  # type: ignore[override]
        for layer in self:
            x = layer(x, stream) if isinstance(layer, CausalConv | Res | Down | Up) else layer(x)
        return x


class Res(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.residual = Layers(
            Norm(inputs),
            nn.SiLU(),
            CausalConv(inputs, outputs),
            Norm(outputs),
            nn.SiLU(),
            nn.Identity(),  # training's dropout, which holds index 5
            CausalConv(outputs, outputs),
        )
        self.shortcut = nn.Conv3d(inputs, outputs, 1) if inputs != outputs else nn.Identity()

    def forward(self, x: Tensor, stream: Stream) -> Tensor:
        out: Tensor = self.residual(x, stream) + self.shortcut(x)
        return out


class Attention(nn.Module):
    """One head over the pixels of each frame."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.norm = Norm(channels, axes=2)
        self.to_qkv = nn.Conv2d(channels, 3 * channels, 1)
        self.attend = Attend()
        self.proj = nn.Conv2d(channels, channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        qkv = _each_frame(self.to_qkv, self.norm(x))
        q, k, v = (part.contiguous() for part in qkv.flatten(2).permute(2, 1, 0).chunk(3, dim=2))  # frames act as heads
        mixed = self.attend(q, k, v).unflatten(1, (x.shape[1], -1)).permute(2, 1, 0).reshape(x.shape)
        return x + _each_frame(self.proj, mixed)


class Down(nn.Module):
    """Halves height and width and, if `in_time`, the frames after the first. It carries the last frame."""

    def __init__(self, channels: int, in_time: bool) -> None:
        super().__init__()
        self.resample = nn.Sequential(nn.ZeroPad2d((0, 1, 0, 1)), nn.Conv2d(channels, channels, 3, stride=2))
        self.time_conv = nn.Conv3d(channels, channels, (3, 1, 1), stride=(2, 1, 1)) if in_time else None

    def forward(self, x: Tensor, stream: Stream) -> Tensor:
        x = _each_frame(self.resample, x)
        if self.time_conv is None:
            return x
        past, stream[self.time_conv] = stream.get(self.time_conv), x[:, -1:].clone()
        return x if past is None else self.time_conv(torch.cat([past, x], dim=1))


class Up(nn.Module):
    """Doubles height and width and, if `in_time`, the frames after the first, which stays out of the history."""

    def __init__(self, channels: int, in_time: bool) -> None:
        super().__init__()
        self.time_conv = CausalConv(channels, 2 * channels, size=1) if in_time else None
        self.resample = nn.Sequential(nn.Upsample(scale_factor=2.0), nn.Conv2d(channels, channels // 2, 3, padding=1))

    def forward(self, x: Tensor, stream: Stream) -> Tensor:
        if self.time_conv in stream:
            x = torch.stack(self.time_conv(x, stream).chunk(2), dim=2).flatten(1, 2)
        elif self.time_conv is not None:
            stream[self.time_conv] = x.new_zeros(len(x), 2, *x.shape[2:])
        return _each_frame(self.resample, x)


class Encoder(nn.Module):
    def __init__(self, d: int) -> None:
        super().__init__()
        self.conv1 = CausalConv(3, d)
        self.downsamples = Layers(
            *_level(d, d, 2), Down(d, in_time=False),
            *_level(d, 2 * d, 2), Down(2 * d, in_time=True),
            *_level(2 * d, 4 * d, 2), Down(4 * d, in_time=True),
            *_level(4 * d, 4 * d, 2),
        )  # fmt: skip
        self.middle = _middle(4 * d)
        self.head = _head(4 * d, 2 * LATENT_CHANNELS)

    def forward(self, x: Tensor, stream: Stream) -> Tensor:
        for part in (self.conv1, self.downsamples, self.middle, self.head):
            x = part(x, stream)
        return x


class Decoder(nn.Module):
    def __init__(self, d: int) -> None:
        super().__init__()
        self.conv1 = CausalConv(LATENT_CHANNELS, 4 * d)
        self.middle = _middle(4 * d)
        self.upsamples = Layers(
            *_level(4 * d, 4 * d, 3), Up(4 * d, in_time=True),
            *_level(2 * d, 4 * d, 3), Up(4 * d, in_time=True),
            *_level(2 * d, 2 * d, 3), Up(2 * d, in_time=False),
            *_level(d, d, 3),
        )  # fmt: skip
        self.head = _head(d, 3)

    def forward(self, x: Tensor, stream: Stream) -> Tensor:
        for part in (self.conv1, self.middle, self.upsamples, self.head):
            x = part(x, stream)
        return x


class Vae(nn.Module):
    def __init__(self, config: VaeConfig) -> None:
        super().__init__()
        self.encoder = Encoder(config.dim)
        self.conv1 = nn.Conv3d(2 * LATENT_CHANNELS, 2 * LATENT_CHANNELS, 1)
        self.conv2 = nn.Conv3d(LATENT_CHANNELS, LATENT_CHANNELS, 1)
        self.decoder = Decoder(config.dim)

    def encode(self, pieces: Iterable[Tensor], stream: Stream) -> Iterator[Tensor]:
        """One latent frame [16, 1, h, w] for each piece of a clip: its first frame, then four at a time."""
        for piece in pieces:
            z = self.conv1(self.encoder(piece, stream))[:LATENT_CHANNELS]
            yield (z - _by_channel(_MEAN, z)) / _by_channel(_STD, z)

    def decode(self, latents: Tensor, stream: Stream) -> Iterator[Tensor]:
        """The pixels of each latent frame in turn, unclamped: one video frame for a clip's first, then four each."""
        for z in torch.split(denormalized(latents), 1, dim=1):
            yield self.decoder(self.conv2(z), stream)


def denormalized(latents: Tensor) -> Tensor:
    """The DiT's latents [16, F, h, w] as the VAE's own."""
    return latents * _by_channel(_STD, latents) + _by_channel(_MEAN, latents)


def _level(inputs: int, outputs: int, count: int) -> list[Res]:
    return [Res(outputs if index else inputs, outputs) for index in range(count)]


def _middle(channels: int) -> Layers:
    return Layers(Res(channels, channels), Attention(channels), Res(channels, channels))


def _head(inputs: int, outputs: int) -> Layers:
    return Layers(Norm(inputs), nn.SiLU(), CausalConv(inputs, outputs))


def _each_frame(layer: nn.Module, x: Tensor) -> Tensor:
    out: Tensor = layer(x.transpose(0, 1))
    return out.transpose(0, 1)


def _by_channel(values: tuple[float, ...], like: Tensor) -> Tensor:
    return like.new_tensor(values).view(-1, 1, 1, 1)

"""The tiny decoder in PyTorch, layer by layer as it is specified, on a whole clip at once."""

import torch
from torch import Tensor, nn
from torch.func import functional_call

from port.models.taehv.config import TaehvConfig, Variant
from port.models.wan_vae.config import LATENT_CHANNELS
from port.models.wan_vae.reference import denormalized


def _conv(inputs: int, outputs: int, bias: bool = True) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, 3, padding=1, bias=bias)


class SoftClamp(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return 3 * torch.tanh(x / 3)


class Mem(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        convs = _conv(2 * width, width), nn.ReLU(), _conv(width, width), nn.ReLU(), _conv(width, width)
        self.conv = nn.Sequential(*convs)

    def forward(self, x: Tensor) -> Tensor:
        past = torch.cat([torch.zeros_like(x[:1]), x[:-1]])
        return torch.relu(x + self.conv(torch.cat([x, past], dim=1)))


class Grow(nn.Module):
    """Makes `frames` frames of each."""

    def __init__(self, width: int, frames: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(width, frames * width, 1, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return torch.reshape(self.conv(x), (-1, *x.shape[1:]))


class Taehv(nn.Module):
    def __init__(self, config: TaehvConfig) -> None:
        super().__init__()
        widths, self.variant = config.widths, config.variant
        layers: list[nn.Module] = [SoftClamp(), _conv(LATENT_CHANNELS, widths[0]), nn.ReLU()]
        for width, narrower, frames in zip(widths[:-1], widths[1:], (1, 2, 2), strict=True):
            layers += [Mem(width), Mem(width), Mem(width), nn.Upsample(scale_factor=2), Grow(width, frames)]
            layers.append(_conv(width, narrower, bias=False))
        self.decoder = nn.Sequential(*layers, nn.ReLU(), _conv(widths[-1], 3))

    def forward(self, latents: Tensor) -> Tensor:
        """[16, F, h, w] → [4F - 3, H, W, 3], before the clamp to [0, 1]."""
        z = denormalized(latents) if self.variant == "lighttae" else latents
        frames: Tensor = self.decoder(z.transpose(0, 1))
        return frames[3:].permute(0, 2, 3, 1)


def decode(latents: Tensor, widths: tuple[int, ...], variant: Variant, **weights: Tensor) -> Tensor:
    frames: Tensor = functional_call(Taehv(TaehvConfig(widths, variant)), weights, (latents,), strict=True)
    return frames

"""Trains the VAE: to rebuild clips from latents of unit scale, with noise on them as large as the DiT's errors."""

import logging
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from port.models.wan_vae.config import LATENT_CHANNELS
from port.models.wan_vae.reference import Vae
from training.batched_vae import BatchedVae, latent_constants
from training.design import MODEL
from training.optimizer import Optimizer
from training.paths import random_walks
from training.renderer import to_bytes
from training.stage import Clock, Stage, products_type, save, train

logger = logging.getLogger(__name__)

LATENT_FRAMES = 7
_LATENT_NOISE = 0.3
_CLIPS_A_SECOND = 30  # of training: how many are rendered beforehand


def new_vae() -> Vae:
    """Each residual branch starts small and looks mostly at the present frame. conv1 and conv2 undo the constants."""
    vae = Vae(MODEL.vae)
    with torch.no_grad():
        for name, layer in vae.named_modules():
            if isinstance(layer, nn.Conv2d | nn.Conv3d) and layer.bias is not None:
                weight = layer.weight.normal_()
                if weight.shape[2:] == (3, 3, 3):
                    weight[:, :, :2] *= 0.2
                if weight.shape[-1] == 3:
                    weight[..., 1, 1] *= 4
                gain = 0.2 if name.endswith(("residual.6", "proj", "decoder.head.2")) else 1
                weight *= gain / weight.square().flatten(1).sum(1).mean().sqrt()
                layer.bias.normal_(0, 0.5 if name.endswith("conv1") else 0.1 * gain)
        mean, std = latent_constants(vae.conv1.weight)
        vae.conv1.weight.copy_(std.repeat(2).diag()[..., None, None, None])
        vae.conv1.get_parameter("bias").copy_(mean.repeat(2))
        vae.conv2.weight.copy_((1 / std).diag()[..., None, None, None])
        vae.conv2.get_parameter("bias").copy_(-mean / std)
    return vae


def train_vae(
    vae: Vae, stage: Stage, clock: Clock, random: np.random.Generator, clips_at_once: int, path: Path
) -> None:
    device = vae.conv1.weight.device
    dtype, batched = products_type(device), BatchedVae(vae)
    clips_at_once *= 3  # as many frames as the pool of latents renders at once
    batches = range(1 + int(stage.seconds * _CLIPS_A_SECOND / clips_at_once) if device.type == "cuda" else 4)
    films = torch.cat([to_bytes(random_walks(random, clips_at_once, LATENT_FRAMES, device).film()) for _ in batches])
    logger.info("Rendered %d clips for the VAE.", len(films))

    learnt = {name: weight for name, weight in vae.named_parameters() if name.startswith(("encoder.", "decoder."))}
    hidden = [name for name in learnt if name.endswith("weight") and name != "decoder.head.2.weight"]
    optimizer = Optimizer([learnt.pop(name) for name in hidden], list(learnt.values()), decay=0.05)
    real = (torch.arange(4 * LATENT_FRAMES, device=device) >= 3).view(LATENT_FRAMES, 1, 1, 4, 1).float()
    real /= real.mean()

    def draw() -> tuple[Tensor, Tensor]:
        clips = films[torch.randint(len(films), (stage.batch,), device=device)]
        shape = (stage.batch, LATENT_FRAMES, clips.shape[2] // 8, clips.shape[3] // 8, LATENT_CHANNELS)
        level = _LATENT_NOISE * torch.rand(*shape[:2], 1, 1, 1, device=device)
        return clips.contiguous(), level * torch.randn(shape, device=device)

    def step(clips: Tensor, noise: Tensor) -> tuple[Tensor]:
        clips = clips / 127.5 - 1
        latents = batched.encode(clips.to(dtype))
        error = batched.decode(latents + noise, dtype) - clips
        square, power = (error.square() * real).mean(), latents.square().mean()
        off_centre = latents.mean((0, 1, 2, 3)).square().mean()
        optimizer.minimise(square.sqrt() + (error.abs() * real).mean() + 0.05 * power.log() ** 2 + 0.01 * off_centre)
        return (torch.stack([-10 * (square / 4).log10(), power.sqrt()]).detach(),)

    train(stage, clock, optimizer, step, draw, lambda: save(vae, path), "PSNR {:.2f} dB  latents' RMS {:.2f}")

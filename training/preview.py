"""A quick look at a stage's result, through the plain PyTorch reference."""

import logging
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from port.models.lingbot.reference import camera
from port.models.lingbot.reference.dit import DiT
from port.models.lingbot.reference.sampler import Sampler
from port.models.wan_vae.reference import Vae
from training.batched_dit import STEPS
from training.design import CHUNK, FOCAL, HEIGHT, SETTINGS, WIDTH
from training.prompts import encode
from training.renderer import to_bytes
from training.sheets import write_sheet
from training.trials import LONG, SHORT, psnr, score_long, score_short

logger = logging.getLogger(__name__)

_STEADY_FRAMES = 30


@torch.no_grad()
def preview_vae(vae: Vae, path: Path) -> None:
    clips = []
    for trial in (*SHORT[1:4], LONG[0]):
        truth = trial.rendered()
        frames = _decode(vae, _encode(vae, truth / 127.5 - 1))
        logger.info("VAE alone, first 29 frames %.2f dB, last 29 %.2f dB", *(
            psnr(frames[part], truth[part]) for part in (slice(29), slice(-29, None))
        ))  # fmt: skip
        clips += [truth, frames]
    write_sheet(clips, path)


@torch.no_grad()
def preview(vae: Vae, dit: DiT, path: Path) -> None:
    model = partial(generate, vae, dit)
    _, short = score_short(model, SHORT[:4], logger.info)
    long = score_long(model, LONG, logger.info)
    write_sheet([*short, *long], path)
    peaks: list[Tensor] = []
    layers = [
        layer for network in (vae, dit) for layer in network.modules() if isinstance(layer, nn.Linear | nn.Conv3d)
    ]
    hooks = [
        layer.register_forward_hook(lambda _, x, y: peaks.extend([x[0].abs().max(), y.abs().max()])) for layer in layers
    ]
    SHORT[0].generated(model, short[0][0])
    for hook in hooks:
        hook.remove()
    logger.info("The largest value into or out of a layer is %.0f; f16 ends at 65504.", torch.stack(peaks).max())


@torch.no_grad()
def generate(vae: Vae, dit: DiT, picture: np.ndarray, prompts: Sequence[str], moves: np.ndarray) -> np.ndarray:
    """As `Reference.rollout`, but with a prompt for each chunk."""
    like, random = vae.conv1.weight, torch.Generator().manual_seed(0)
    clip = np.zeros((4 * min(len(moves), _STEADY_FRAMES) - 3, *picture.shape), np.float32)
    clip[0] = picture / 127.5 - 1
    given = _encode(vae, clip)[:, [min(frame, _STEADY_FRAMES - 1) for frame in range(len(moves))]]
    condition = torch.cat([torch.zeros_like(given[:4]), given])
    condition[:4, 0] = 1
    lens = like.new_tensor([FOCAL, FOCAL, WIDTH / 2, HEIGHT / 2])
    cache, chunks = dit.new_cache(len(moves), HEIGHT * WIDTH // 256, SETTINGS), []
    for index, text in enumerate(encode(list(prompts))):
        first, text = index * CHUNK, text.to(like)
        for block in cache:
            block.text.kv = None
        known = condition[:, first : first + CHUNK]
        rays = camera.fold(camera.rays(like.new_tensor(moves[first : first + CHUNK]), lens, HEIGHT, WIDTH))
        x, *fresh = torch.randn(len(STEPS), *known[4:].shape, generator=random).to(like)
        for step, following, noise in zip(STEPS, [*STEPS[1:], None], [*fresh, None], strict=True):
            flow = dit(torch.cat([x, known]), step.t, rays, text, cache, first, False)
            x = Sampler()(x, flow, noise, step, following)
        dit(torch.cat([x, known]), 0, rays, text, cache, first, True)
        chunks.append(x)
    return _decode(vae, torch.cat(chunks, 1))


def _encode(vae: Vae, frames: np.ndarray) -> Tensor:
    clip = torch.tensor(frames).to(vae.conv1.weight).permute(3, 0, 1, 2)
    return torch.cat(list(vae.encode([clip[:, :1], *torch.split(clip[:, 1:], 4, 1)], {})), 1)


def _decode(vae: Vae, latents: Tensor) -> np.ndarray:
    return to_bytes(torch.cat(list(vae.decode(latents, {})), 1).permute(1, 2, 3, 0)).cpu().numpy()

"""A pool of encoded clips on the GPU, and training batches cut from it. Encoding costs more than the DiT's step."""

import logging
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from port.models.lingbot.reference import camera
from port.models.wan_vae.reference import Vae
from training.batched_dit import STEPS, to_tokens
from training.batched_vae import BatchedVae
from training.design import CHUNK, HEIGHT, LOOKS, WIDTH
from training.paths import Walks, random_walks, relative
from training.prompts import NO_LOOK, prompt_bank
from training.renderer import render
from training.speed import uncompiled
from training.stage import Clock, products_type

logger = logging.getLogger(__name__)

FRAMES = 12  # latent frames of a training sequence
CLIP_FRAMES = 21  # encoded; a multiple of the VAE stage's, so that one compiled renderer serves both
_PICTURE_FRAMES = 3  # of the condition, encoded for each clip. Later ones come from other pictures
_STEADY_FROM = 29  # the latent frame from which the condition no longer changes
_RAY_FEATURES = 12
_STEP_ODDS = (0.35, 0.2, 0.2, 0.25)
_FROM_THE_START, _OTHER_PICTURE, _NO_LOOK_NAMED, _DREAMT = 0.2, 0.45, 0.25, 0.5  # shares of sequences
_HISTORY_NOISE = 0.4


class Batch(NamedTuple):
    """Each is [B, chunks, ...]."""

    history: Tensor
    noisy: Tensor
    condition: Tensor
    rays: Tensor
    text: Tensor
    steps: Tensor
    flow: Tensor
    blind: Tensor  # a first chunk cut from mid-clip, which has neither a picture nor a past


def folded_rays(walks: Walks) -> Tensor:
    """[B, F, tokens, 1536]"""
    moves = relative(walks.poses[:, :, -1])[:, :, None, None]
    rows, columns = (torch.arange(size, device=moves.device) + 0.5 - size / 2 for size in (HEIGHT, WIDTH))
    y, x, z = (
        part.expand(len(moves), 1, HEIGHT, WIDTH) for part in (rows[:, None], columns, walks.focal.view(-1, 1, 1, 1))
    )
    towards = functional.normalize(torch.stack([x, y, z], -1), dim=-1)
    direction = sum(moves[..., :3, axis] * towards[..., axis, None] for axis in range(3))
    assert isinstance(direction, Tensor)
    rays = torch.cat([moves[..., :3, 3].expand_as(direction), direction], -1)
    return camera.fold(rays.flatten(0, 1)).view(*moves.shape[:2], -1, 1536)


def ray_basis() -> Tensor:
    """[features, 1536]: the rays' principal components, scaled to unit variance unless rounding would drown them.

    A token's 1536 values are nearly all the same few numbers, on which a plain linear layer learns badly.
    """
    rays = folded_rays(random_walks(np.random.default_rng(0), 24, 6, torch.device("cpu"))).flatten(0, 2).double()
    variances, directions = torch.linalg.eigh(rays.T @ rays / len(rays))
    basis: Tensor = (directions / (variances + 0.15**2).sqrt()).T[-_RAY_FEATURES:]
    return basis.float().contiguous()


class Pool:
    @torch.no_grad()
    def __init__(
        self, vae: Vae, basis: Tensor, seconds: float, clock: Clock, random: np.random.Generator, clips_at_once: int
    ) -> None:
        self._vae, self._basis, self._device = BatchedVae(vae), basis, basis.device
        self._dtype, self._clips_at_once = products_type(self._device), clips_at_once
        parts, origin = [self._encode(random)], clock.read()
        while clock.read() < origin + seconds and not clock.ending:
            parts.append(self._encode(random))
        self.latents, self.rays, self.pictures, self.looks = (torch.cat(part) for part in zip(*parts, strict=True))
        self.dreamt = self.latents.clone()
        self.tails = self._tails(random)
        self.prompts = prompt_bank(random, 128).to(self._device)
        self._sigmas = basis.new_tensor([1.0, *(step.sigma_noise for step in STEPS[1:])])
        self._thresholds = basis.new_tensor(_STEP_ODDS).cumsum(0)[:-1]
        logger.info("Encoded %d clips of %d latent frames.", len(self.latents), CLIP_FRAMES)

    def draw(self, count: int) -> Batch:
        chunks = FRAMES // CHUNK
        clip = self._integers(len(self.latents), count, 1)
        first = CHUNK * self._integers((CLIP_FRAMES - FRAMES) // CHUNK + 1, count, 1)
        frame = first * (self._uniform(count, 1) > _FROM_THE_START) + torch.arange(FRAMES, device=self._device)
        truth, dreamt = (_chunked(source[clip, frame]) for source in (self.latents, self.dreamt))

        history = torch.where(self._uniform(count, 1, 1, 1) < _DREAMT, dreamt, truth)
        tint = 0.3 * torch.randn(count, chunks, 1, 16, device=self._device).repeat(1, 1, 1, 4)
        level = _HISTORY_NOISE * self._uniform(count, 1, 1, 1) ** 2
        history = history + level * (torch.randn_like(truth) + tint)

        steps = (self._uniform(count, chunks, 1) > self._thresholds).sum(-1)
        flow = torch.randn_like(truth) - truth
        noisy = truth + self._sigmas[steps][..., None, None] * flow
        blind = (frame == first)[:, ::CHUNK] & (frame[:, :1] > 0)
        self._drawn = clip, frame, truth, blind
        condition, rays = _chunked(self._condition(clip, frame)), _chunked(self.rays[clip, frame])
        return Batch(history, noisy, condition, rays, self._text(clip, frame), steps, flow, blind)

    def remember(self, predicted: Tensor) -> None:
        """Keeps the model's latents for the last batch. As later history, they teach it to mend its own errors."""
        clip, frame, truth, blind = self._drawn
        kept = torch.where(blind[..., None, None] | ~predicted.isfinite(), truth, predicted.clamp(-20, 20))
        self.dreamt[clip, frame] = kept.view(*frame.shape, *self.dreamt.shape[2:]).half()

    def _condition(self, clip: Tensor, frame: Tensor) -> Tensor:
        count = len(clip)
        later = self._integers(_STEADY_FROM + 10, count, 1) * (frame[:, :1] >= _PICTURE_FRAMES)
        tail = self.tails[self._integers(len(self.tails), count, 1), (frame + later).clamp(max=_STEADY_FROM)]
        own = self.pictures[clip, frame.clamp(max=_PICTURE_FRAMES - 1)]
        latents = torch.unflatten(torch.where((frame < _PICTURE_FRAMES)[..., None, None], own, tail), -1, (4, -1))
        mask = (frame == 0)[..., None, None, None].to(latents.dtype).expand(*latents.shape[:-1], 4)
        return torch.cat([mask, latents], -1).flatten(-2)

    def _text(self, clip: Tensor, frame: Tensor) -> Tensor:
        """A prompt that names no look stands for the one that the picture or the past already has."""
        before, look = self.looks[clip, frame[:, ::CHUNK]], self.looks[clip, frame[:, ::CHUNK] + 1]
        unnamed = (before == look) & (self._uniform(len(clip), 1) < _NO_LOOK_NAMED)
        return self.prompts[look.masked_fill(unnamed, NO_LOOK), self._integers(self.prompts.shape[1], *look.shape)]

    def _encode(self, random: np.random.Generator) -> tuple[Tensor, ...]:
        """Latents, rays, the condition's first frames, and looks: the picture's and then each frame's."""
        count = self._clips_at_once
        walks = random_walks(random, count, CLIP_FRAMES, self._device)
        latents = self._vae.encode(walks.film().to(self._dtype))
        other = self._integers(len(LOOKS), count)
        look = torch.where(self._uniform(count) < _OTHER_PICTURE, other, walks.looks[:, 0])
        pictures = self._encode_pictures(walks, look, _PICTURE_FRAMES)
        rays = folded_rays(walks).double() @ self._basis.double().T
        return to_tokens(latents).half(), rays.half(), pictures, torch.cat([look[:, None], walks.looks], 1)

    def _tails(self, random: np.random.Generator) -> Tensor:
        walks = random_walks(random, self._clips_at_once, 1, self._device)
        return self._encode_pictures(walks, walks.looks[:, 0], _STEADY_FROM + 1)

    @uncompiled()
    def _encode_pictures(self, walks: Walks, looks: Tensor, frames: int) -> Tensor:
        pictures = render(walks.poses[:, 0, 0], walks.focal, looks)
        clips = pictures.new_zeros(len(pictures), frames, HEIGHT, WIDTH, 4, 3, dtype=self._dtype)
        clips[:, 0, :, :, -1] = pictures
        return to_tokens(self._vae.encode(clips)).half()

    def _uniform(self, *shape: int) -> Tensor:
        return torch.rand(shape, device=self._device)

    def _integers(self, end: int, *shape: int) -> Tensor:
        return torch.randint(end, shape, device=self._device)


def _chunked(frames: Tensor) -> Tensor:
    return frames.float().reshape(len(frames), FRAMES // CHUNK, -1, frames.shape[-1])

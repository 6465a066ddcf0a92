"""One sitting of training: the VAE, then the DiT, each resumed from a folder of weights if it is there."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file
from torch import nn

from training.dit_stage import new_dit, train_dit
from training.pool import Pool, ray_basis
from training.preview import preview, preview_vae
from training.stage import Clock, Stage
from training.vae_stage import new_vae, train_vae

logger = logging.getLogger(__name__)

VAE_FILE, DIT_FILE, SHEET = "vae.safetensors", "dit.safetensors", "sheet.png"


@dataclass(frozen=True)
class Sitting:
    source: Path
    output: Path
    vae: Stage | None
    dit: Stage | None
    pool_seconds: float


def run(sitting: Sitting, device: torch.device) -> None:
    """A stage that starts its schedule at 0 starts from new weights; any other needs them in the source folder."""
    clock, random = Clock(), np.random.default_rng()
    clock.listen()
    clips_at_once = 32 if device.type == "cuda" else 1
    basis, vae = ray_basis().to(device), new_vae()
    dit = new_dit(basis)
    if sitting.vae is None or sitting.vae.start > 0:
        _load(vae, sitting.source / VAE_FILE)
    if sitting.dit is not None and sitting.dit.start > 0:
        _load(dit, sitting.source / DIT_FILE)
    vae, dit = vae.to(device), dit.to(device)
    sitting.output.mkdir(parents=True, exist_ok=True)

    if sitting.vae is not None:
        train_vae(vae, sitting.vae, clock, random, clips_at_once, sitting.output / VAE_FILE)
        _load(vae, sitting.output / VAE_FILE)  # rounded, as later sittings will have it
        if not clock.ending:
            _look(lambda: preview_vae(vae, sitting.output / SHEET))
    if sitting.dit is not None and not clock.ending:
        pool = Pool(vae.requires_grad_(False), basis, sitting.pool_seconds, clock, random, clips_at_once)
        if not clock.ending:
            train_dit(dit, basis, pool, sitting.dit, clock, sitting.output / DIT_FILE)
        if not clock.ending:
            _look(lambda: preview(vae, dit, sitting.output / SHEET))


def _load(network: nn.Module, path: Path) -> None:
    network.load_state_dict(load_file(path))


def _look(at: Callable[[], None]) -> None:
    """A preview that fails must not cost the stage after it."""
    began, tuning = time.monotonic(), torch.backends.cudnn.benchmark
    torch.backends.cudnn.benchmark = False
    try:
        at()
        logger.info("The preview took %.0f s.", time.monotonic() - began)
    except Exception:
        logger.exception("The preview failed. The weights are saved.")
    torch.backends.cudnn.benchmark = tuning

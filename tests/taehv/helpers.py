"""A tiny decoder made by hand that gives one picture back, as a trained one gives back any."""

from pathlib import Path

import numpy as np

from port import Settings
from port.models.lingbot.checkpoint.opening import open_checkpoint
from port.models.lingbot.condition import Condition
from port.models.lingbot.loaded import Networks
from port.models.taehv.checkpoint import decoder_shapes
from port.models.taehv.config import TaehvConfig
from port.models.wan_vae.config import LATENT_MEAN, LATENT_STD
from port.ops.image import resize
from tests.cli.harness import picture

CHECKPOINT = Path(__file__).parents[1] / "checkpoint" / "format-1"
NARROW = TaehvConfig((16, 16, 16, 16))
PICTURE = picture(32, 48)
SETTINGS = Settings(max_area=1600, chunk_size=1, window=3, sink=1, timestep_indices=(0,))
FLAGS = ["--max-area", 1600, "--chunk-size", 1, "--window", 3, "--sink", 1, "--timestep-indices", 0]


def picture_latent(device):
    """[pixels of the latent, 16]."""
    encoder = Networks(open_checkpoint(CHECKPOINT), device, "f16").encoder()
    return Condition(encoder, resize(device, PICTURE, 32, 48, "f16"), 1).picture.numpy().reshape(16, -1).T


def fitted_weights(latent, variant):
    """Every layer hands its input on, and the last is a regression from that to the colours of PICTURE."""
    weights = {name: np.zeros(shape, np.float32) for name, shape in decoder_shapes(NARROW).items()}
    for n in (1, 8, 14, 20):
        weights[f"decoder.{n}.weight"][:, :, 1, 1] = np.eye(16)
    for n in (7, 13, 19):
        weights[f"decoder.{n}.conv.weight"].reshape(-1, 16, 16)[:] = np.eye(16)
    weights["decoder.1.bias"][:] = 3  # above the ReLUs
    features = 3 + 3 * np.tanh((latent * LATENT_STD + LATENT_MEAN if variant == "lighttae" else latent) / 3)
    colours = PICTURE.reshape(4, 8, 6, 8, 3).mean(axis=(1, 3)).reshape(-1, 3) / 255
    slopes = np.linalg.lstsq(features - features.mean(0), colours - colours.mean(0), rcond=1e-2)[0]
    weights["decoder.22.weight"][:, :, 1, 1] = slopes.T
    weights["decoder.22.bias"][:] = colours.mean(0) - features.mean(0) @ slopes
    return weights

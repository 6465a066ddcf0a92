"""Tells TAEHV from LightTAE. A mix-up raises no error and only spoils the colours, so they are what is compared."""

import logging
from dataclasses import replace
from typing import get_args

import numpy as np
from PIL import Image

from port.errors import CheckpointError
from port.gpu import Array, Tensor
from port.models.taehv.config import Variant
from port.models.taehv.decoder import Decoder
from port.models.wan_vae.layers import Stream
from port.nn.loader import Loader
from port.ops.image import to_bytes

# Pictures are compared by the mean colour of each latent's 8×8 pixels, which no decoder's softness changes.
_UNEXPLAINED = 1 / 3  # of the picture's variance: a larger mean squared error does not give it back
_NEGLIGIBLE = 1e-3  # a mean squared error that passes however plain the picture is: 30 dB
_CLEAR_LEAD = 1.25  # the wrong variant's error is at least this many times the right one's

logger = logging.getLogger(__name__)


def tell_variant(w: Loader, name: str, latent: Tensor, picture: Array) -> Variant:
    """The variant that decodes `latent`, [16, 1, h, w] from the Wan VAE, to `picture`, uint8 RGB of any size."""
    wanted = _colours(picture, latent)
    errors: dict[Variant, float] = {
        variant: float(np.mean((_colours(_decoded(w, variant, latent), latent) - wanted) ** 2))
        for variant in get_args(Variant)
    }
    best, other = sorted(errors, key=errors.__getitem__)
    figures = ", ".join(f"{-10 * np.log10(error + 1e-10):.0f} dB as {variant}" for variant, error in errors.items())
    if errors[best] > max(_UNEXPLAINED * wanted.var(axis=(0, 1)).mean(), _NEGLIGIBLE):
        raise CheckpointError(
            f"{name} does not give the picture back from its latent ({figures}), so it is a decoder for another "
            "model. Use taew2_1 or lighttaew2_1 with the Wan 2.1 VAE, or skip this test with --decoder-kind."
        )
    if errors[other] <= _CLEAR_LEAD * errors[best]:
        raise CheckpointError(f"This picture does not tell which kind {name} is ({figures}). Give --decoder-kind.")
    logger.info("%s is of the kind %s (%s).", name, best, figures)
    return best


def _decoded(w: Loader, variant: Variant, latent: Tensor) -> Array:
    [frame] = Decoder(replace(w, monitor=None), variant)(latent, Stream())  # the wrong variant may overflow
    pixels = w.device.empty((*frame.shape[:2], 3), "u8")
    to_bytes(frame, pixels, unit_range=True)
    return pixels.numpy()


def _colours(picture: Array, latent: Tensor) -> Array:
    _, _, height, width = latent.shape
    colours: Array = np.array(Image.fromarray(picture).resize((width, height), Image.Resampling.BOX), np.float64)
    colours /= 255
    return colours

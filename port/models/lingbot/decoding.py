"""Stored latents to video, with no DiT."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from port.errors import InputError
from port.gpu import Array, Tensor
from port.models.lingbot.checkpoint import Checkpoint
from port.models.lingbot.latents import Stored
from port.models.lingbot.loaded import Networks
from port.models.wan_vae.layers import Stream

logger = logging.getLogger(__name__)


def check_origin(stored: Stored, path: Path, checkpoint: Checkpoint, named: bool) -> None:
    """Another VAE gives nonsense and no error. Releases share theirs, so a checkpoint that was `named` may pass."""
    recipe, uses_vae = stored.recipe or {}, not (checkpoint.decoder and checkpoint.decoder.variant)
    if not uses_vae or recipe.get("fingerprint") == checkpoint.fingerprint:
        return
    maker = recipe.get("checkpoint")
    if maker and not named:
        raise InputError(f"{path} was made with the checkpoint {maker}. Give that one with --checkpoint.")
    if maker:
        logger.warning("%s was made with other weights (%s). The video is right only if they share a VAE.", path, maker)
    elif not named:
        logger.warning("%s names no checkpoint. Unless the built-in one made it, give --checkpoint.", path)


def decoded(networks: Networks, stored: Stored) -> Iterator[Array]:
    """Each latent frame's video frames in turn, uint8 [n, H, W, 3]."""
    _tell_decoder(networks, stored)
    for lead_in, latents in stored.stretches:
        stream = Stream()
        for index in range(lead_in.shape[1]):
            _decode(networks, _frame(networks, lead_in, index), stream)
        for index in range(latents.shape[1]):
            yield _decode(networks, _frame(networks, latents, index), stream)


def _tell_decoder(networks: Networks, stored: Stored) -> None:
    """There is no picture, so the Wan VAE makes one of the first latent frame."""
    if (tiny := networks.checkpoint.decoder) and tiny.variant is None:
        lead_in, latents = stored.stretches[0]
        first = _frame(networks, lead_in if lead_in.size else latents, 0)
        wan = Networks(replace(networks.checkpoint, decoder=None), networks.device, networks.precision)
        [picture] = _decode(wan, first, Stream())
        del wan
        networks.tell_decoder(first, picture)


def _frame(networks: Networks, latents: Array, index: int) -> Tensor:
    return networks.device.upload(np.ascontiguousarray(latents[:, index : index + 1], np.float32))


def _decode(networks: Networks, latent: Tensor, stream: Stream) -> Array:
    video = networks.decode(latent, stream)
    networks.monitor.check_later("VAE")()
    return video.numpy()

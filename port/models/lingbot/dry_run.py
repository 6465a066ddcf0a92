"""Finds out what memory and kernels a run takes by running the real code on a dry device."""

import itertools
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from types import SimpleNamespace
from typing import Any

import numpy as np

from port.checkpoint import Weights
from port.checkpoint.weights import Entry, LazyWeights, entries_of
from port.dtypes import DTYPES, FP8
from port.gpu import Device, Hardware
from port.gpu.dry import dry_device, warmed_up
from port.models.lingbot.checkpoint import Checkpoint
from port.models.lingbot.config import TEXT_ROWS, Settings
from port.models.lingbot.loaded import Networks
from port.models.lingbot.networks.placement import evicting
from port.models.lingbot.simulation import ENDLESS, Simulation, Start
from port.models.wan_vae.config import LATENT_CHANNELS
from port.nn.placement import Item
from port.numerics import Precision
from port.planner.plan import Usage

# By then each of the VAE's layers carries all the frames that it ever will.
_STEADY_LATENTS = 3
_STEADY_FRAMES = 4 * _STEADY_LATENTS - 3


@dataclass(frozen=True)
class Run:
    """All that decides how much memory a run takes."""

    checkpoint: Checkpoint
    device: Device
    precision: Precision
    start: Start
    settings: Settings

    @property
    def hardware(self) -> Hardware:
        return self.device.hardware

    def dry_run(self, evicted: Collection[Item] = (), thrifty: bool = False) -> Usage:
        """No weight is read, and the GPU is not touched. A thrifty run has no slack, so it cuts no corners."""
        return self._act(dry_device(self.device, thrifty=thrifty), evicted, brief=not thrifty)

    def warm_up(self) -> Usage:
        """A dry run with nothing evicted, which also has all the kernels start compiling, while the weights load."""
        return warmed_up(self.device, lambda dry: self._act(dry, (), brief=True))

    def _act(self, device: Device, evicted: Collection[Item], brief: bool) -> Usage:
        """A brief run leaves out work that only repeats the buffers and kernels of the work before."""
        start, pool, placement = self.start, device.memory, evicting(evicted)
        kind = _BriefNetworks if brief else Networks
        networks = kind(_blank_checkpoint(self.checkpoint), device, self.precision, placement=placement)
        thrifty, pool.thrifty = pool.thrifty, True  # the start does nothing twice, so it needs no idle buffers
        simulation = Simulation(networks, start, self.settings)
        simulation.replays = False  # a replay borrows no more than the code that it recorded
        start_peak, pool.peak, pool.thrifty = pool.peak, pool.held, thrifty

        count = self.settings.chunk_size
        poses = np.tile(np.eye(4), (count, 1, 1))
        noise = np.zeros((len(simulation.steps), LATENT_CHANNELS, count, start.height // 8, start.width // 8), "f4")
        if brief:
            del simulation.steps[1:]
        # A live world's prompt may become the longest at any time, and be held while the next is read.
        longest_prompt = np.zeros(TEXT_ROWS, np.int32) if start.latent_frames == ENDLESS else None
        for first_frame in _telling_chunks(start.latent_frames, count, brief):
            simulation.frame = first_frame
            simulation.advance(poses, noise)
            buffers = pool.sizes()
            if longest_prompt is not None:
                simulation.text = simulation.read_prompt(longest_prompt)
        in_use = pool.held - pool.idle
        del simulation
        weights = pool.held - pool.idle
        return Usage(start_peak, pool.peak, weights, buffers, placement.sizes, state=in_use - weights)


def _telling_chunks(latent_frames: int, count: int, brief: bool) -> list[int]:
    """Their first frames. The first chunks fill the decoder's past, and the last ones see the fullest cache."""
    chunks = range(0, latent_frames, count)
    return sorted({*range(0, min(latent_frames, _STEADY_LATENTS), count), *chunks[-1 if brief else -2 :]})


class _BriefNetworks(Networks):
    """The VAE's encoder stops once it is steady. From then on, its decoder does one latent frame of each chunk."""

    @cached_property
    def decoder(self) -> Any:
        decode = super().decoder
        return lambda latents, stream: itertools.islice(decode(latents, stream), 4 if stream.frames else _STEADY_FRAMES)

    def encoder(self) -> Any:
        encoder = super().encoder()
        return SimpleNamespace(
            fine=lambda *arguments: itertools.islice(encoder.fine(*arguments), _STEADY_LATENTS + 1),
            coarse=lambda *arguments: itertools.islice(encoder.coarse(*arguments), _STEADY_LATENTS + 1),
        )


def _blank_checkpoint(real: Checkpoint) -> Checkpoint:
    """The text encoder holds one block at a time, so two show all that it does."""
    config = replace(real.config, text=replace(real.config.text, layers=min(2, real.config.text.layers)))
    tiny = real.decoder and replace(real.decoder, weights=_blank(real.decoder.weights), variant="taehv")
    blank = replace(real, dit=_blank(real.dit), text=_blank(real.text), vae=_blank(real.vae))
    return replace(blank, config=config, decoder=tiny)


def _blank(weights: Weights) -> Weights:
    """The same names, shapes and types, as zeros that take no memory."""
    return LazyWeights({name: _zeros_like(entry) for name, entry in entries_of(weights, "").items()})


def _zeros_like(entry: Entry) -> Entry:
    """fp8 is widened when it is read: to f32 if it has a scale, else to bf16."""
    widened = DTYPES["bf16"] if entry.dtype in FP8 else entry.dtype
    dtype = widened if entry.scale is None else DTYPES["f32"]
    return Entry.of(np.broadcast_to(np.zeros((), dtype), entry.shape), entry.origin)

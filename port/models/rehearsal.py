"""Finds out what memory and kernels a run takes by running the real code on a dry device."""

from dataclasses import dataclass, replace

import numpy as np

from port.checkpoint import Checkpoint, Weights
from port.checkpoint.weights import DTYPES, FP8, Entry, LazyWeights, entries_of
from port.config import LATENT_CHANNELS, TEXT_ROWS, Precision, Settings
from port.gpu import Device
from port.gpu.dry import CompilingDevice, DryDevice
from port.models.simulation import ENDLESS, Networks, Simulation, Start
from port.nn.placement import Placement


@dataclass(frozen=True)
class Run:
    """All that decides how much memory a run takes."""

    checkpoint: Checkpoint
    device: Device
    precision: Precision
    start: Start
    settings: Settings
    held_before: int = 0  # bytes that the device has in use already


def rehearse(run: Run, placement: Placement) -> int:
    """The most bytes in use at once. No weight is read, and the GPU is not touched."""
    device = DryDevice(run.device)
    _act(run, device, placement)
    return run.held_before + device.memory.peak


def begin(networks: Networks, start: Start, settings: Settings) -> Simulation:
    """A new run. A CPU's driver compiles nothing before the first dispatch, so it gains nothing by a rehearsal."""
    if not networks.device.is_cpu and not networks.loaded:
        compile_ahead(networks, start, settings)
    return Simulation(networks, start, settings)


def compile_ahead(networks: Networks, start: Start, settings: Settings) -> None:
    """Has the kernels of all the networks compile at once, while the first one loads. A few blocks have them all."""
    config = networks.checkpoint.config
    hybrid = [n in config.dit.ssm_blocks for n in range(config.dit.layers)]
    blocks = min(len(hybrid), 2 + max(hybrid.index(kind) for kind in set(hybrid)))  # each kind, and one after them
    few = replace(config, dit=replace(config.dit, layers=blocks), text=replace(config.text, layers=1))
    brief = replace(start, latent_frames=min(start.latent_frames, 2 * settings.chunk_size))
    run = Run(replace(networks.checkpoint, config=few), networks.device, networks.precision, brief, settings)
    _act(run, CompilingDevice(networks.device), Placement())


def _act(run: Run, device: DryDevice, placement: Placement) -> None:
    real, start, count = run.checkpoint, run.start, run.settings.chunk_size
    blank = replace(real, dit=_blank(real.dit), text=_blank(real.text), vae=_blank(real.vae))
    simulation = Simulation(Networks(blank, device, run.precision, placement=placement), start, run.settings)
    poses = np.tile(np.eye(4), (count, 1, 1))
    noise = np.zeros((len(simulation.steps), LATENT_CHANNELS, count, start.height // 8, start.width // 8), np.float32)
    # A live world's prompt may become the longest at any time, and be held while the next is read.
    longest_prompt = np.zeros(TEXT_ROWS, np.int32) if start.latent_frames == ENDLESS else None
    # The first chunks fill the decoder's past, and the last ones see the fullest cache.
    first_frames = range(0, start.latent_frames, count)
    for first_frame in sorted({*first_frames[:2], *first_frames[-2:]}):
        simulation.frame = first_frame
        simulation.advance(poses, noise)
        if longest_prompt is not None:
            simulation.text = simulation.read_prompt(longest_prompt)


def _blank(weights: Weights) -> Weights:
    """The same names, shapes and types, as zeros that take no memory."""
    return LazyWeights({name: _zeros_like(entry) for name, entry in entries_of(weights, "").items()})


def _zeros_like(entry: Entry) -> Entry:
    """fp8 is widened when it is read: to f32 if it has a scale, else to bf16."""
    widened = DTYPES["bf16"] if entry.dtype in FP8 else entry.dtype
    dtype = widened if entry.scale is None else DTYPES["f32"]
    return Entry.of(np.broadcast_to(np.zeros((), dtype), entry.shape), entry.origin)

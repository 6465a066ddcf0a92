"""The sampler's noise, drawn from a seed or read from a file, one chunk at a time."""

from pathlib import Path
from typing import Protocol

import numpy as np

from port.errors import InputError
from port.io import read_tensors
from port.models.lingbot.config import Settings
from port.models.lingbot.inputs.clip import Clip
from port.models.wan_vae.config import LATENT_CHANNELS


class Noise(Protocol):
    def chunk(self, index: int) -> np.ndarray:
        """f32 `[steps, 16, C, h, w]`: the chunk's initial noise, then the draw after each step but the last."""


def checked_seed(seed: object) -> int:
    if not isinstance(seed, int | np.integer) or seed < 0:
        raise InputError(f"The seed is {seed!r}. Give a whole number, 0 or more.")
    return int(seed)


class SeededNoise:
    """Each chunk has a generator of its own, so its noise depends on neither the clip's length nor what ran before."""

    def __init__(self, seed: int, clip: Clip, settings: Settings) -> None:
        self._seed = checked_seed(seed)
        self._shape = (len(settings.timestep_indices), LATENT_CHANNELS, settings.chunk_size, *clip.latent_size)

    def chunk(self, index: int) -> np.ndarray:
        generator = np.random.default_rng(np.random.SeedSequence(self._seed, spawn_key=[index]))
        return generator.standard_normal(self._shape, dtype=np.float32)


class _StoredNoise:
    def __init__(self, initial: np.ndarray, renoise: np.ndarray) -> None:
        self._initial = initial
        self._renoise = renoise

    def chunk(self, index: int) -> np.ndarray:
        size = self._renoise.shape[3]
        initial = self._initial[None, :, index * size : (index + 1) * size]
        return np.concatenate([initial.astype(np.float32), self._renoise[index].astype(np.float32)])


def read_noise(path: str | Path, clip: Clip, settings: Settings) -> Noise:
    """Map a safetensors file with `initial [16, F, h, w]` and `renoise [chunks, steps - 1, 16, C, h, w]`."""
    tensors = read_tensors(Path(path))
    chunks = clip.latent_frames // settings.chunk_size
    draws = len(settings.timestep_indices) - 1
    shapes = {
        "initial": (LATENT_CHANNELS, clip.latent_frames, *clip.latent_size),
        "renoise": (chunks, draws, LATENT_CHANNELS, settings.chunk_size, *clip.latent_size),
    }
    for name, shape in shapes.items():
        if name not in tensors:
            raise InputError(f"{path} has no tensor named {name}. A noise file holds initial and renoise.")
        if tensors[name].shape != shape:
            raise InputError(
                f"{path}: {name} is {list(tensors[name].shape)}, but this clip needs {list(shape)}. "
                "Give the --max-area, --frames, --chunk-size and --timestep-indices that the noise was drawn for."
            )
    noise = _StoredNoise(tensors["initial"], tensors["renoise"])
    for index in range(chunks):
        if not np.isfinite(noise.chunk(index)).all():
            raise InputError(f"{path}: the noise of chunk {index} holds NaN or infinity. Draw it again.")
    return noise

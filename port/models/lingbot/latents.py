"""The latents of a run, as a safetensors file. Its metadata has the run's recipe, and so names their VAE.

`latents` is f32 [16, F, h, w]. A recording of play may have two more tensors: `lead_in`, the latents just before its
first, which a decoder must go through to give the same frames; and `restarts`, the places at which a new world began.
"""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from port.dtypes import FLOATS
from port.errors import InputError
from port.io import TensorWriter, read_metadata, read_tensors
from port.io.paths import real
from port.io.recipes import Recipe, parse_recipe, recipe_text
from port.models.lingbot.inputs.clip import FRAMES_PER_LATENT, MAX_AREA
from port.models.wan_vae.config import LATENT_CHANNELS

LEAD_IN = 40  # latent frames. No frame of the Wan VAE's depends on more than the 38 before its own.

_PIXELS = 8
_USE = "Give a file from `port generate --save-latents`, or from a recording of `port play`."


class Latents:
    """Chunks arrive by time but are stored by channel, so they wait in a scratch file until the last is there."""

    def __init__(self, scratch: IO[bytes], path: Path) -> None:
        self._scratch, self._path = scratch, path
        self._frames = 0
        self.lead_in: np.ndarray | None = None
        self._restarts: list[int] = []
        self._frame_shape: tuple[int, ...] = (0, 0, 0)

    def write(self, latents: np.ndarray) -> None:
        """Append f32 `[16, C, h, w]`."""
        by_frame = latents.astype(np.float32).swapaxes(0, 1)
        rest = memoryview(by_frame.tobytes())
        try:
            while rest:
                rest = rest[self._scratch.write(rest) :]
        except OSError as error:
            error.filename = str(self._path)  # or the video, which is open too, would take the blame
            raise
        self._frames += len(by_frame)
        self._frame_shape = by_frame.shape[1:]

    def restart(self) -> None:
        """What is written next begins a world."""
        self._restarts += [self._frames] if self._frames else []

    def store(self, writer: TensorWriter) -> None:
        channels, height, width = self._frame_shape
        order = (frame * channels + channel for channel in range(channels) for frame in range(self._frames))
        planes = (self._plane(index, height * width) for index in order)
        writer.add_parts("latents", (channels, self._frames, height, width), np.float32, planes)
        if self.lead_in is not None:
            writer.add("lead_in", self.lead_in)
        if self._restarts:
            writer.add("restarts", np.array(self._restarts, np.int32))

    def _plane(self, index: int, size: int) -> np.ndarray:
        size *= np.float32().itemsize
        self._scratch.seek(index * size)
        return np.frombuffer(self._scratch.read(size), np.float32)


@contextmanager
def open_latents(path: Path, recipe: Recipe | None = None) -> Iterator[Latents]:
    """Write `latents [16, F, h, w]` to `path`, only if the block succeeds."""
    # Unbuffered, or closing it on a full disk would raise a second error in place of the first.
    writer = TensorWriter(path, {"recipe": recipe_text(recipe)} if recipe else None)
    with writer, tempfile.TemporaryFile(dir=real(path).parent, buffering=0) as scratch:
        latents = Latents(scratch, path)
        yield latents
        latents.store(writer)


class Stretch(NamedTuple):
    """What one stream of a decoder takes, each [16, n, h, w]. The frames of `lead_in` are not shown."""

    lead_in: np.ndarray
    latents: np.ndarray


@dataclass(frozen=True)
class Stored:
    """A file of latents, mapped and checked. One from another program has no `recipe`."""

    stretches: list[Stretch]
    recipe: Recipe | None

    @property
    def height(self) -> int:
        return _PIXELS * int(self.stretches[0].latents.shape[2])

    @property
    def width(self) -> int:
        return _PIXELS * int(self.stretches[0].latents.shape[3])

    @property
    def frames(self) -> int:
        return sum(FRAMES_PER_LATENT * shown.shape[1] - 3 * (not before.size) for before, shown in self.stretches)


def read_latents(path: Path) -> Stored:
    tensors, metadata = read_tensors(path), read_metadata(path)
    if "latents" not in tensors:
        raise InputError(f"{path} has no tensor named latents. {_USE}")
    latents = _checked(path, "latents", tensors["latents"])
    nothing, restarts = latents[:, :0], tensors.get("restarts", np.empty(0, np.int32))
    lead_in = _checked(path, "lead_in", tensors["lead_in"]) if "lead_in" in tensors else nothing
    in_order = restarts.ndim == 1 and restarts.dtype.kind == "i" and min(np.diff([0, *restarts, latents.shape[1]])) > 0
    if lead_in.shape[2:] != latents.shape[2:] or not in_order:
        raise InputError(f"{path}: its lead_in or restarts do not suit its latents. {_USE}")
    first, *others = np.split(latents, restarts, axis=1)
    recipe = parse_recipe(metadata.get("recipe", ""))
    return Stored([Stretch(lead_in, first), *(Stretch(nothing, other) for other in others)], recipe)


def _checked(path: Path, name: str, latents: np.ndarray) -> np.ndarray:
    shaped = latents.ndim == 4 and len(latents) == LATENT_CHANNELS and latents.size
    if not shaped or latents.shape[2] % 2 or latents.shape[3] % 2 or latents.dtype not in FLOATS.values():
        raise InputError(
            f"{path}: {name} is {latents.dtype} {list(latents.shape)}, not floats [16, frames, h, w] with even h "
            f"and w. {_USE}"
        )
    if latents[0, 0].size * _PIXELS**2 > MAX_AREA:
        raise InputError(f"{path} is of frames with over {MAX_AREA} pixels, which is the limit. {_USE}")
    if not all(np.isfinite(channel).all() for channel in latents):
        raise InputError(f"{path}: {name} holds NaN or infinity. {_USE}")
    return latents

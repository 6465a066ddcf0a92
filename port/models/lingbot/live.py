"""A world without end, steered one chunk at a time."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import numpy.typing as npt

from port.errors import CheckpointError, InputError, NonFiniteError, PortError
from port.gpu.threads import Uncopyable
from port.io.paths import user_path
from port.models.lingbot.chunk import Chunk
from port.models.lingbot.config import Settings
from port.models.lingbot.decoders import adopt_decoder, decoder_used
from port.models.lingbot.inputs.actions import Actions, pitch_after, read_actions, relative_moves
from port.models.lingbot.inputs.clip import FRAMES_PER_LATENT, Clip
from port.models.lingbot.inputs.motion import checked_moves, poses_along
from port.models.lingbot.inputs.noise import SeededNoise, checked_seed
from port.models.lingbot.inputs.prompt import checked_prompt, tokenize
from port.models.lingbot.loaded import Networks
from port.models.lingbot.memory import Memory
from port.models.lingbot.recipe import asked_for, made_by, platform_of
from port.models.lingbot.saved import Description, write_saved
from port.models.lingbot.simulation import Simulation, Start
from port.models.lingbot.state import state_of
from port.ops.tuning import tiles_fixed, tiles_of

logger = logging.getLogger(__name__)

_IDENTITY = np.eye(4, dtype=np.float32)


class Live(Uncopyable):
    """Made by `World.live` or `World.resume`. Bad input changes nothing; a failed or interrupted step ends it.

    Threads take turns: a call waits for whatever else is using the device. Tiles decide the order of sums, so a world
    keeps those that it began with, whatever `port tune` finds later.
    """

    instead = "Fork it; or save it, and resume the file as often as you like."

    def __init__(self, memory: Memory, simulation: Simulation, description: Description) -> None:
        self._memory: Memory | None = memory
        self._simulation: Simulation | None = simulation
        self._now, self._ended, self._lock = description, "", simulation.device.lock
        self.height, self.width = description.height, description.width

    @property
    def index(self) -> int:
        """How many chunks have been made."""
        return self._now.frame // self._now.settings.chunk_size

    @property
    def next_actions(self) -> int:
        """The video frames of actions that the next step takes. The very first frame is the picture, and takes none."""
        return FRAMES_PER_LATENT * (self._now.settings.chunk_size - (self.index == 0))

    @property
    def pose(self) -> npt.NDArray[np.float64]:
        """Where the camera is: the last of the latest chunk's `poses`, and before that the identity."""
        return np.array(self._now.pose or _IDENTITY, np.float64)

    @property
    def recipe(self) -> dict[str, Any]:
        """What a recording that begins with the next chunk says of this world."""
        with self._lock:
            networks, now = self._running().networks, self._now
            recipe = asked_for(networks.checkpoint, now.precision, now.prompt, now.seed, now.settings)
            place = {"width": self.width, "height": self.height, "first_chunk": self.index}
            return recipe | place | made_by(networks.checkpoint, networks.device)

    @property
    def prompt(self) -> str:
        """Setting it runs the text encoder at once, and applies from the next chunk on."""
        return self._now.prompt

    @prompt.setter
    def prompt(self, prompt: str) -> None:
        with self._lock:
            simulation = self._running()
            if checked_prompt(prompt) == self._now.prompt:
                return
            with tiles_fixed(self._now.tiles):
                text = simulation.read_prompt(tokenize(prompt, simulation.networks.checkpoint.tokenizer))
            with self._changing():
                simulation.text, self._now = text, replace(self._now, prompt=prompt)

    def step(self, actions: Actions | None = None, *, poses: npt.ArrayLike | None = None) -> Chunk:
        """Make the next chunk. With neither argument the camera stands still.

        `actions` is text such as "w-8,wl-8", or the keys held in each video frame; fewer than `next_actions` are
        padded with none. `poses` is [chunk size, 4, 4], each as seen from the latent frame before.
        """
        with self._lock:
            simulation, index = self._running(), self.index
            if actions is not None and poses is not None:
                raise InputError("A step takes actions or poses, not both. Give one of them.")
            moves, pitch = self._from_actions(actions) if poses is None else self._from_poses(poses)
            noise = SeededNoise(self._now.seed, Clip(self.height, self.width, 0, 0), self._now.settings).chunk(index)
            cameras = poses_along(moves, self.pose if index else None)
            with self._changing(), tiles_fixed(self._now.tiles):
                chunk = Chunk(index, *simulation.advance(moves, noise), cameras)
                self._now = replace(self._now, frame=simulation.frame, pitch=float(pitch), pose=cameras[-1].tolist())
            return chunk

    def fork(self) -> "Live":
        """A copy, made on the GPU, that goes on by itself: the same steps give both the same bytes.

        It shares the weights. One that the memory has no room for is refused, and this world stays as it is.
        """
        with self._lock:
            simulation = self._checked()
            assert self._memory
            return Live(self._memory, self._memory.fork(simulation), self._now)

    def reset(self, seed: int | None = None) -> None:
        """Go back to the picture, with the prompt as it is now and the same seed or this one. No encoder runs."""
        with self._lock:
            simulation, seed = self._running(), self._now.seed if seed is None else checked_seed(seed)
            with self._changing():
                simulation.restart()
                self._now = replace(self._now, seed=seed, frame=0, pitch=0.0, pose=None)

    def save(self, path: str | Path) -> None:
        """Write one file, for `World.resume`. It replaces an earlier saved world only once it is complete."""
        with self._lock, tiles_fixed(self._now.tiles):
            write_saved(user_path(path), self._now, state_of(self._checked()))

    def close(self) -> None:
        """Give up this world's GPU memory, as dropping it does."""
        with self._lock:
            self._simulation, self._memory, self._ended = None, None, "is closed"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _from_actions(self, actions: Actions | None) -> tuple[np.ndarray, float]:
        held = [] if actions is None or (isinstance(actions, str) and not actions.strip()) else read_actions(actions)
        if len(held) > self.next_actions:
            raise InputError(
                f"The actions last {len(held)} frames, and chunk {self.index} takes {self.next_actions}. "
                "Give at most `next_actions`, and keep the rest for the next step."
            )
        moves, pitch = relative_moves(held, self.next_actions // FRAMES_PER_LATENT, self._now.pitch)
        return moves if self.index else np.concatenate([_IDENTITY[None], moves]), pitch

    def _from_poses(self, poses: npt.ArrayLike) -> tuple[np.ndarray, float]:
        moves = checked_moves(poses, self._now.settings.chunk_size)
        if not self.index:
            if not np.allclose(moves[0], _IDENTITY, atol=1e-4):
                logger.warning("The first pose of the first chunk is the picture's own, so it is taken as no move.")
            moves[0] = _IDENTITY
        return moves, pitch_after(moves, self._now.pitch)

    def _running(self) -> Simulation:
        if self._simulation is None:
            raise PortError(f"This live world {self._ended}. Resume a saved one, or start another.")
        return self._simulation

    def _checked(self) -> Simulation:
        """The simulation, once its last clean pass has proved finite."""
        simulation = self._running()
        try:
            simulation.check()
        except NonFiniteError:
            self._simulation, self._ended = None, "ended when its state ceased to be finite"
            raise
        return simulation

    @contextmanager
    def _changing(self) -> Iterator[None]:
        """The world counts as ended until the block is complete, so that no way out of it leaves half a change."""
        self._ended = f"ended when an error or an interrupt left it half changed, at chunk {self.index}"
        simulation, self._simulation = self._simulation, None
        yield
        self._simulation = simulation


def described(networks: Networks, start: Start, settings: Settings, seed: int, prompt: str) -> Description:
    """A world before its first chunk."""
    return Description(
        checkpoint=networks.checkpoint.name,
        fingerprint=networks.checkpoint.fingerprint,
        precision=networks.precision,
        platform=platform_of(networks.device),
        tiles=tiles_of(networks.device),
        settings=settings,
        height=start.height,
        width=start.width,
        intrinsics=start.intrinsics.tolist(),
        seed=seed,
        prompt=prompt,
        frame=0,
        pitch=0.0,
        decoder=decoder_used(networks.checkpoint),
    )


def adopted(saved: Description, networks: Networks, path: Path) -> Description:
    """A saved world as it goes on with these networks, if it can."""
    checkpoint, platform = networks.checkpoint, platform_of(networks.device)
    if saved.fingerprint != checkpoint.fingerprint:
        raise CheckpointError(
            f"{path} was saved with the checkpoint {saved.checkpoint} ({saved.fingerprint[:8]}), and this is "
            f"{checkpoint.name} ({checkpoint.fingerprint[:8]}). Resume it with the one that it was saved with."
        )
    if saved.precision != networks.precision:
        raise InputError(
            f"{path} was saved in {saved.precision}, and this world runs in {networks.precision}. "
            f"Resume it with precision={saved.precision!r}, on a device that has it."
        )
    adopt_decoder(checkpoint, saved.decoder, path)
    if saved.platform == platform:
        return saved
    logger.warning("%s was saved by %s, and this is %s: rounding may differ.", path, saved.platform, platform)
    return replace(saved, platform=platform, tiles=tiles_of(networks.device))

"""The streaming pipeline: a picture, a prompt and a camera path in, video frames out."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from port.errors import InputError
from port.gpu import Device, open_device
from port.gpu.sizes import parse_size
from port.gpu.threads import Uncopyable
from port.io.guard import refuse_same
from port.io.paths import real, user_path
from port.models.lingbot import advice
from port.models.lingbot.checkpoint import Checkpoint
from port.models.lingbot.chunk import Chunk
from port.models.lingbot.config import Settings
from port.models.lingbot.decoders import DecoderSource, read_if_file, with_decoder
from port.models.lingbot.inputs.actions import Actions
from port.models.lingbot.inputs.camera import CameraPath
from port.models.lingbot.inputs.clip import TOKEN_PIXELS, check_endless, check_rising, frames_for, plan_chunk
from port.models.lingbot.inputs.lens import Intrinsics
from port.models.lingbot.inputs.motion import poses_along, relative_poses, scaled_intrinsics
from port.models.lingbot.inputs.noise import checked_seed
from port.models.lingbot.inputs.prompt import checked_prompt, tokenize
from port.models.lingbot.inputs.trained import read_trained
from port.models.lingbot.live import Live, adopted, described
from port.models.lingbot.loaded import Networks
from port.models.lingbot.memory import Memory
from port.models.lingbot.outputs import open_outputs
from port.models.lingbot.recipe import asked_for_by, made_by
from port.models.lingbot.request import Job, Request
from port.models.lingbot.saved import damaged, read_saved
from port.models.lingbot.simulation import ENDLESS, Simulation, Start
from port.models.lingbot.state import StateError, restored
from port.models.taehv.config import Variant
from port.numerics import Numerics, Precision
from port.ops.tuning import tiles_fixed

__all__ = ["Chunk", "Live", "Rollout", "World"]


class Rollout(Uncopyable):
    """One clip, made by `World.rollout`. Each iteration over it runs the model from the start.

    `plan` says how it fits the device's memory, as that was when it was made. `recipe` is what its video records
    of how to make it again.
    """

    instead = "Iterate over it again, or call `World.rollout` again."

    def __init__(self, memory: Memory, job: Job, recipe: dict[str, Any]) -> None:
        scene, clip = job.scene, job.clip
        ids, lens = tokenize(scene.prompt, memory.networks.checkpoint.tokenizer), scaled_intrinsics(scene.camera, clip)
        self._start = Start(scene.image, ids, lens, clip.height, clip.width, clip.latent_frames)
        self._memory, self._noise, self._settings = memory, job.draws(), job.settings
        self.clip, self.plan, self.recipe = clip, memory.plan(self._start, job.settings), recipe
        self._inputs = [file.absolute() for file in job.files]
        self._poses = np.split(relative_poses(scene.camera, clip), len(self))

    def __len__(self) -> int:
        return self.clip.latent_frames // self._settings.chunk_size

    def __iter__(self) -> Iterator[Chunk]:
        simulation, chunk = self._memory.begin(self._start, self._settings, self.plan, self._with_first_chunk)
        for index in range(1, len(self)):
            pose = chunk.poses[-1].copy()
            yield chunk
            chunk = self._chunk(simulation, index, pose)
        yield chunk

    def save(self, path: str | Path, *, latents: str | Path | None = None) -> Path:
        """Run the model into a video, .mp4, .gif or .npy, as `port generate` does, and return its path."""
        path, latents = user_path(path), None if latents is None else user_path(latents)
        if latents and real(latents) == real(path):
            raise InputError(f"{path} is named for both the video and the latents. Give each a name of its own.")
        for output, file in itertools.product(filter(None, (path, latents)), self._inputs):
            refuse_same(output, file)
        with open_outputs(self.clip, self.recipe, path, latents) as (_, write):
            for chunk in self:
                write(chunk)
        return path

    def _with_first_chunk(self, simulation: Simulation) -> tuple[Simulation, Chunk]:
        return simulation, self._chunk(simulation, 0, None)

    def _chunk(self, simulation: Simulation, index: int, pose: np.ndarray | None) -> Chunk:
        moves = self._poses[index]
        return Chunk(index, *simulation.advance(moves, self._noise.chunk(index)), poses_along(moves, pose))


class World(Uncopyable):
    """A model on a GPU.

    `checkpoint` is a ported folder, an upstream folder or a Hugging Face name; None is the built-in one. `assets`
    holds the VAE, text encoder and tokenizer if they lie elsewhere. `device` is an index or part of a name from
    `port devices`, and `runtime` is "auto", "wgpu" or "dawn". `memory`, such as "8G" or a number of bytes, is the
    most GPU memory that the device may hold; by default, what is free. Less costs time and changes no result.

    `decoder` is a tiny decoder to use in place of the Wan VAE's: a file, here or on Hugging Face, or "tiny" for the
    one that the checkpoint stores. The first run finds out its `decoder_kind`, "taehv" or "lighttae", if not given.
    """

    instead = "Make another `World` with the same arguments."

    def __init__(
        self,
        checkpoint: str | Path | Checkpoint | None = None,
        *,
        assets: str | Path | None = None,
        device: str | int | Device | None = None,
        runtime: str = "auto",
        precision: Precision = "f16",
        memory: str | int | None = None,
        decoder: DecoderSource = None,
        decoder_kind: Variant | None = None,
    ) -> None:
        budget = None if memory is None else parse_size(memory)
        asked, decoder = Numerics.of(precision), read_if_file(decoder, decoder_kind)
        gpu = device if isinstance(device, Device) else open_device(None if device is None else str(device), runtime)
        opened = advice.open_for(gpu, device is not None, checkpoint, assets)
        self.checkpoint = with_decoder(opened, decoder, decoder_kind)
        self._memory = Memory(Networks(self.checkpoint, gpu, precision), budget)
        self._precision = precision
        advice.note_precision(self._memory.networks, asked)

    def rollout(
        self,
        image: str | Path | Image.Image | np.ndarray,
        prompt: str,
        camera: str | Path | CameraPath | None = None,
        settings: Settings | None = None,
        *,
        seed: int = 0,
        noise: str | Path | None = None,
        actions: Actions | None = None,
        intrinsics: Intrinsics | None = None,
    ) -> Rollout:
        """Check the inputs now; the work starts when the result is iterated.

        Settings left out are the checkpoint's. `noise` names a safetensors file to use in place of `seed`.
        `actions`, such as "w-16,wl-8", take the place of both `camera` and `settings.frames`; `intrinsics` are then
        as for `live`.
        """
        if camera is None and actions is None:
            raise InputError('Nothing moves the camera. Give `camera`, or `actions` such as "w-16,wl-8".')
        settings = _checked(settings)
        request = Request(
            image=image,
            prompt=checked_prompt(prompt),
            camera=camera,
            actions=actions,
            intrinsics=intrinsics,
            settings=settings if actions is None else settings.without("frames"),
            seed=seed,
            noise=noise,
        )
        return self.run(request.read(self.checkpoint.example))

    def run(self, job: Job) -> Rollout:
        """As `rollout`, for a request that has been read."""
        job = job.planned(self.checkpoint.defaults)
        recipe = asked_for_by(job, self.checkpoint, self._precision)
        return Rollout(self._memory, job, recipe | made_by(self.checkpoint, self._memory.networks.device))

    def live(
        self,
        image: str | Path | Image.Image | np.ndarray | None = None,
        prompt: str | None = None,
        settings: Settings | None = None,
        *,
        seed: int = 0,
        intrinsics: Intrinsics | None = None,
    ) -> Live:
        """Encode the picture and the prompt now, and return a world to steer chunk by chunk, without end.

        What is left out comes from the checkpoint's example. `intrinsics` are fx, fy, cx, cy in pixels of an 832×480
        picture; with no example, the lens is 80° wide. `settings.frames` is not used.
        """
        settings, seed = _checked(settings).over(self.checkpoint.defaults), checked_seed(seed)
        settings = replace(settings, frames=frames_for(0, settings))
        check_endless(settings)
        request, example = Request(image, prompt, intrinsics=intrinsics), self.checkpoint.example
        if (picture := request.read_picture(example)) is None:
            raise InputError(f"The checkpoint {self.checkpoint.name} has no example picture. Give an image.")
        if (prompt := request.read_prompt(example)) is None:
            raise InputError(f"The checkpoint {self.checkpoint.name} has no example prompt. Give a prompt.")
        ids = tokenize(prompt, self.checkpoint.tokenizer)
        given, picture = request.read_lens(example, picture), read_trained(example).fit(picture)
        clip = plan_chunk(picture, settings)
        lens = scaled_intrinsics(given.fitted(picture), clip)
        start = Start(picture, ids, lens, clip.height, clip.width, ENDLESS)
        simulation = self._memory.simulation(start, settings)
        return Live(self._memory, simulation, described(simulation.networks, start, settings, seed, prompt))

    def resume(self, path: str | Path) -> Live:
        """Go on from a file that `Live.save` wrote, with the same checkpoint and precision."""
        path = user_path(path)
        saved, state = read_saved(path)
        saved = adopted(saved, self._memory.networks, path)
        # The encoders do not run again. A plan still runs them dry, on these stand-ins.
        picture = np.zeros((saved.height // TOKEN_PIXELS, saved.width // TOKEN_PIXELS, 3), np.uint8)
        lens = np.array(saved.intrinsics, np.float32)
        start = Start(picture, np.zeros(1, np.int32), lens, saved.height, saved.width, ENDLESS)
        restore = partial(restored, frame=saved.frame, state=state)
        with tiles_fixed(saved.tiles):
            try:
                return Live(self._memory, self._memory.simulation(start, saved.settings, restore), saved)
            except StateError as error:
                raise damaged(path, str(error)) from error


def _checked(settings: object) -> Settings:
    if not isinstance(settings, Settings | None):
        raise InputError(f"The settings are {settings!r}. Give a `port.Settings`, such as Settings(quality='fast').")
    settings = settings or Settings()
    check_rising(settings.timestep_indices)
    return settings

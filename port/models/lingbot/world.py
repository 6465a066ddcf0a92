"""The streaming pipeline: a picture, a prompt and a camera path in, video frames out."""

import gc
import logging
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from weakref import WeakKeyDictionary

import numpy as np
import numpy.typing as npt
from PIL import Image

from port.checkpoint import Checkpoint
from port.config import Precision, Settings, float_type
from port.errors import DeviceError, InputError
from port.gpu import Device, open_device
from port.gpu.sizes import format_size, parse_size
from port.inputs.camera import CameraPath, read_camera, read_lens
from port.inputs.scene import Scene, find_image, find_prompt
from port.io.image import read_image
from port.models.lingbot.checkpoint.opening import open_checkpoint
from port.models.lingbot.inputs.actions import ActionPath, Actions, read_actions
from port.models.lingbot.inputs.clip import TOKEN_PIXELS, Clip, frames_for, plan_clip
from port.models.lingbot.inputs.motion import relative_poses, scaled_intrinsics
from port.models.lingbot.inputs.noise import Noise, SeededNoise, checked_seed, read_noise
from port.models.lingbot.inputs.prompt import checked_prompt, tokenize
from port.models.lingbot.live import Live, adopted, described, tiles_fixed, user_path
from port.models.lingbot.saved import damaged, read_saved
from port.models.lingbot.state import StateError, restored
from port.models.planner import Plan, plan_memory
from port.models.rehearsal import Run, begin
from port.models.simulation import ENDLESS, Chunk, Networks, Start

__all__ = ["Chunk", "Live", "Rollout", "World"]

logger = logging.getLogger(__name__)


class Rollout:
    """One clip, made by `World.rollout`. Each iteration over it runs the model from the start.

    `plan` says how it fits the world's memory budget, if there is one.
    """

    def __init__(
        self,
        networks: Callable[[Plan | None], Networks],
        clip: Clip,
        start: Start,
        poses: np.ndarray,
        noise: Noise,
        settings: Settings,
        plan: Plan | None,
    ) -> None:
        self.clip, self.plan = clip, plan
        self._networks, self._start, self._poses, self._noise, self._settings = networks, start, poses, noise, settings

    def __len__(self) -> int:
        return self.clip.latent_frames // self._settings.chunk_size

    def __iter__(self) -> Iterator[Chunk]:
        simulation = begin(self._networks(self.plan), self._start, self._settings)
        for index, poses in enumerate(np.split(self._poses, len(self))):
            yield Chunk(index, *simulation.advance(poses, self._noise.chunk(index)))


class World:
    """A model on a GPU.

    `checkpoint` is a ported folder, an upstream folder or a Hugging Face name; None is the built-in one. `assets`
    holds the VAE, text encoder and tokenizer if they lie elsewhere. `device` is an index or part of a name from
    `port devices`, and `runtime` is "auto", "wgpu" or "dawn". `memory`, such as "8G" or a number of bytes, is the
    most GPU memory that the device may hold; it costs time and changes no result.
    """

    def __init__(
        self,
        checkpoint: str | Path | Checkpoint | None = None,
        *,
        assets: str | Path | None = None,
        device: str | int | Device | None = None,
        runtime: str = "auto",
        precision: Precision = "f16",
        memory: str | int | None = None,
    ) -> None:
        self._budget = None if memory is None else parse_size(memory)
        if precision not in ("f16", "f32", "int8"):
            raise InputError(f"There is no precision {precision!r}; choose f16, f32 or int8.")
        if not isinstance(device, Device):
            device = open_device(None if device is None else str(device), runtime)
        self.checkpoint = checkpoint if isinstance(checkpoint, Checkpoint) else open_checkpoint(checkpoint, assets)
        self._networks = Networks(self.checkpoint, device, precision)
        self._held_before = device.memory.held - device.memory.idle
        self._claims: WeakKeyDictionary[Networks, int] = WeakKeyDictionary()  # on the budget, by runs under way
        if self._networks.dtype != float_type(precision):
            logger.warning("%s has no f16, so this runs in f32 and takes twice the memory.", device.adapter.name)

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
        intrinsics: str | Path | npt.ArrayLike | None = None,
    ) -> Rollout:
        """Check the inputs now; the work starts when the result is iterated.

        `settings` default to the checkpoint's. `noise` names a safetensors file to use in place of `seed`.
        `actions`, such as "w-16,wl-8", take the place of both `camera` and `settings.frames`; `intrinsics` are then
        as for `live`.
        """
        checked_prompt(prompt)
        settings = settings or self.checkpoint.defaults
        picture = read_image(image)
        path = self._path(picture, camera, actions, intrinsics)
        if isinstance(path, ActionPath):
            settings = replace(settings, frames=frames_for(len(path.actions), settings))
        clip = Scene(picture, prompt, path).clip(settings)
        draws = SeededNoise(seed, clip, settings) if noise is None else read_noise(noise, clip, settings)
        ids = tokenize(prompt, self.checkpoint.tokenizer)
        start = Start(picture, ids, scaled_intrinsics(path, clip), clip.height, clip.width, clip.latent_frames)
        return Rollout(
            self._networks_for, clip, start, relative_poses(path, clip), draws, settings, self._plan(start, settings)
        )

    def live(
        self,
        image: str | Path | Image.Image | np.ndarray | None = None,
        prompt: str | None = None,
        settings: Settings | None = None,
        *,
        seed: int = 0,
        intrinsics: str | Path | npt.ArrayLike | None = None,
    ) -> Live:
        """Encode the picture and the prompt now, and return a world to steer chunk by chunk, without end.

        What is left out comes from the checkpoint's example. `intrinsics` are fx, fy, cx, cy in pixels of an 832×480
        picture; with no example, the lens is 80° wide. `settings.frames` is not used.
        """
        settings, seed = settings or self.checkpoint.defaults, checked_seed(seed)
        settings = replace(settings, frames=frames_for(0, settings))
        if settings.window < 0:
            raise InputError(
                "A live world has no end, so with a window of -1 its memory would grow without limit. "
                f"Give a window of {settings.sink + settings.chunk_size} latent frames or more."
            )
        example = self.checkpoint.example
        if image is None and (image := example and find_image(example)) is None:
            raise InputError(f"The checkpoint {self.checkpoint.name} has no example picture. Give an image.")
        if prompt is None and (prompt := find_prompt(example) if example else None) is None:
            raise InputError(f"The checkpoint {self.checkpoint.name} has no example prompt. Give a prompt.")
        picture, ids = read_image(image), tokenize(checked_prompt(prompt), self.checkpoint.tokenizer)
        clip = plan_clip(picture.shape[0], picture.shape[1], settings.frames, settings)
        lens = scaled_intrinsics(self._path(picture, None, [], intrinsics), clip)
        start = Start(picture, ids, lens, clip.height, clip.width, ENDLESS)
        networks = self._networks_for(self._plan(start, settings))
        return Live(begin(networks, start, settings), described(networks, start, settings, seed, prompt))

    def resume(self, path: str | Path) -> Live:
        """Go on from a file that `Live.save` wrote, with the same checkpoint and precision."""
        path, device = user_path(path), self._networks.device
        saved, state = read_saved(path)
        saved = adopted(saved, self._networks, path)
        # The encoders do not run again. A plan still rehearses them, on these stand-ins.
        picture = np.zeros((saved.height // TOKEN_PIXELS, saved.width // TOKEN_PIXELS, 3), np.uint8)
        lens = np.array(saved.intrinsics, np.float32)
        start = Start(picture, np.zeros(1, np.int32), lens, saved.height, saved.width, ENDLESS)
        with tiles_fixed(device, saved.tiles):
            networks = self._networks_for(self._plan(start, saved.settings))
            try:
                return Live(restored(networks, start, saved.settings, saved.frame, state), saved)
            except StateError as error:
                raise damaged(path, str(error)) from error

    def _path(
        self,
        picture: np.ndarray,
        camera: str | Path | CameraPath | None,
        actions: Actions | None,
        intrinsics: str | Path | npt.ArrayLike | None,
    ) -> CameraPath | ActionPath:
        if actions is not None:
            if camera is not None:
                raise InputError("`camera` and `actions` both move the camera. Give one of them.")
            aspect = picture.shape[1] / picture.shape[0]
            return ActionPath(read_actions(actions), read_lens(intrinsics, self.checkpoint.example, aspect))
        if camera is None:
            raise InputError('Nothing moves the camera. Give `camera`, or `actions` such as "w-16,wl-8".')
        if not isinstance(camera, CameraPath):
            return read_camera(camera, intrinsics=intrinsics)
        if intrinsics is not None:
            raise InputError("A CameraPath has intrinsics of its own. Leave `intrinsics` out.")
        return camera

    def _networks_for(self, plan: Plan | None) -> Networks:
        if plan:  # where the weights lie depends on the plan, so they are loaded for one run alone
            claim = self._claim(plan)
            networks = self._networks.fresh(plan.placement)
            self._claims[networks] = claim
            return networks
        if not self._networks.intact:
            self._networks = self._networks.fresh()
        return self._networks

    def _claim(self, plan: Plan) -> int:
        """The bytes that a run may take, if they are free: it must not take those that another is about to need."""
        claim = plan.floor + plan.kept - self._held_before
        room = plan.budget - self._held_before - claim
        if sum(self._claims.values()) > room:
            gc.collect()  # a run that failed may live on in a cycle with its traceback
        if (taken := sum(self._claims.values())) > room:
            raise DeviceError(
                f"This run needs {format_size(claim)} of a budget of {format_size(plan.budget)}, and others hold "
                f"{format_size(taken)}. That is room for one rollout at a time, or one live world: finish, close or "
                "drop the others, or raise --memory."
            )
        return claim

    def _plan(self, start: Start, settings: Settings) -> Plan | None:
        if self._budget is None:
            return None
        device = self._networks.device
        run = Run(self.checkpoint, device, self._networks.precision, start, settings, self._held_before)
        plan = plan_memory(run, self._budget)
        device.memory.budget = self._budget
        return plan

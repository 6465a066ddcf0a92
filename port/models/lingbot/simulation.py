"""The networks chained: one chunk's camera poses and noise in, its video frames out."""

import contextlib
import copy
from collections.abc import Hashable
from dataclasses import dataclass, replace

import numpy as np

from port.errors import OutOfMemoryError
from port.gpu import Array, Tensor
from port.gpu.executor import Reading
from port.gpu.recording import Place, Recording
from port.io.checksums import checksum
from port.models.lingbot import sampler
from port.models.lingbot.condition import Condition, condition_shape, finishes_late
from port.models.lingbot.config import Settings
from port.models.lingbot.loaded import Networks
from port.models.lingbot.networks.attention import TextKV
from port.models.lingbot.networks.block import Memory
from port.models.mamba.mixers import MixerState
from port.models.wan_vae.config import LATENT_CHANNELS
from port.models.wan_vae.layers import Stream
from port.models.wan_vae.vae import Decoder
from port.nn.monitor import Findings
from port.ops import camera, image
from port.ops.rope import turn_table
from port.ops.tuning import tiles_of

ENDLESS = 2**53  # the latent frames of a live world: more than any run will reach
_READS = 4  # of a chunk, all before its clean pass


@dataclass(frozen=True)
class Start:
    """What a run begins with. `picture` is uint8 [H₀, W₀, 3]; `intrinsics` are in pixels of the video."""

    picture: Array
    token_ids: Array
    intrinsics: Array
    height: int
    width: int
    latent_frames: int


@dataclass(frozen=True)
class Encoded:
    """The encoders' results from an earlier run, which stand in for the prompt and the picture of a `Start`."""

    text: Array
    condition: Array


@dataclass(frozen=True)
class Prompt:
    """The text encoder's output, kept on the host, and what each block makes of it."""

    encoded: Array
    blocks: list[TextKV]


class Simulation:
    """The state of one run. Its memory is allocated at the start and does not grow.

    Between calls it has no work waiting and none left to share, so work that another run drops cannot harm it. Once
    the decoder's past is full, a chunk is recorded, and the later ones replay it.
    """

    replays = True  # a dry run, which skips chunks, turns this off

    def __init__(self, networks: Networks, start: Start, settings: Settings, encoded: Encoded | None = None) -> None:
        self.networks, self.start, self.device = networks, start, networks.device
        self.steps = sampler.schedule(settings.shift, settings.timestep_indices)
        self.grid = settings.chunk_size, start.height // 16, start.width // 16
        self._cleans_newest = settings.cleans_newest(networks.checkpoint.config.dit)
        self._slots, self._sink = settings.slots(start.latent_frames), settings.sink
        with self.device.lock:
            networks.monitor.findings = Findings(self.device)
            self._load(encoded)
            self.restart()

    def restart(self) -> None:
        """Go back to before the first chunk, with the picture and the prompt as they are encoded now."""
        with self.device.lock:
            self.frame, self.stream = 0, Stream(placement=self.networks.placement)
            self.past: list[Memory] = []  # the old ones go first
            self._forget_work()
            self.past = self.networks.dit.new_memory(self.grid[1] * self.grid[2], self._slots, self._sink)
            self._new_inputs()

    def fork(self) -> "Simulation":
        """A copy that shares only what never changes. `check` first: the copy knows nothing of the last clean pass."""
        with self.device.lock:
            fork = copy.copy(self)
            fork.past = [copy.copy(memory) for memory in self.past]
            for memory in fork.past:
                vars(memory).update({name: _clone(tensor) for name, tensor in memory.tensors().items()})
            carried = {path: list(map(_clone, frames)) for path, frames in self.stream.frames.items()}
            fork.stream = replace(self.stream, frames=carried)
            fork._forget_work()
            fork._new_inputs()
            return fork

    def _forget_work(self) -> None:
        self._recording: Recording | None = None
        self._continues = False  # whether a clean pass of its own is among the findings, as it is for every replay
        self._findings = self.networks.monitor.findings = Findings(self.device)

    def _new_inputs(self) -> None:
        count, rows, columns = self.grid
        noise = len(self.steps), LATENT_CHANNELS, count, 2 * rows, 2 * columns
        shapes = (count, 4, 4), turn_table(0, self.grid).shape, noise
        self._poses, self._turns, self._noise = (self.device.empty(shape, "f32") for shape in shapes)
        self.device.commands.submit()

    @property
    def text(self) -> Prompt:
        return self._text

    @text.setter
    def text(self, prompt: Prompt) -> None:
        self._text, self._recording = prompt, None  # its length is part of the dispatches

    def read_prompt(self, token_ids: Array) -> Prompt:
        """Another value for `text`. The encoder runs beside all that is loaded, and changes nothing of the run."""
        with self.device.lock:
            self.networks.monitor.findings = Findings(self.device)
            self.device.trim()
            text = self._encode_text(token_ids)
            prompt = Prompt(text.numpy(), self.networks.dit.read(text))
            self._end_phase("DiT")
            return prompt

    def advance(self, poses: Array, noise: Array) -> tuple[Array, Array]:
        """The next chunk's video, uint8 [n, H, W, 3], and its latents.

        poses: [C, 4, 4], each relative to the one before. noise: f32 [steps, 16, C, h, w].
        """
        with self.device.lock:
            if self.frame:
                self.finish_encoding()
            self.networks.monitor.findings = self._findings
            self.device.write(self._poses, poses.astype(np.float32))
            self.device.write(self._turns, turn_table(self.frame, self.grid))
            self.device.write(self._noise, noise)
            check_dit, check_vae, read_video, read_latents = self._submit_chunk()
            self.device.commands.submit()
            self.frame, self._continues = self.frame + len(poses), True
            check_dit()
            check_vae()
            return read_video(), read_latents()

    def finish_encoding(self) -> None:
        """Encode the picture for the chunks after the first, in the room of the steps' idle buffers."""
        networks, pool = self.networks, self.device.memory
        with self.device.lock:
            if self.condition.finished:
                return
            buffers, networks.monitor.findings = pool.sizes(), Findings(self.device)
            self.device.trim()
            self.condition.encode(networks.encoder(), networks.placement)
            self._end_phase("VAE")
            self.condition.finish()
            networks.encodings.keep(self._picture_key, self.condition.frames.numpy())
            with contextlib.suppress(OutOfMemoryError):  # the step that needs one will ask again
                for size in (buffers - pool.sizes()).elements():
                    pool.add(size)

    def check(self) -> None:
        """Wait for the last clean pass, which the next chunk would otherwise be the first to check."""
        with self.device.lock:
            self.networks.monitor.findings = self._findings
            self.networks.monitor.peek("DiT")()

    def _submit_chunk(self) -> list[Reading]:
        last = self.frame + self.grid[0] >= self.start.latent_frames
        if self._recording:
            return self._recording.replay(self.frame, reads=_READS if last else None)
        steady = self._continues and self.frame >= Decoder.FILLED_AFTER and not last
        if not (steady and self.replays):
            return self._chunk(last)
        readings: list[Reading] = []
        self._recording = Recording(self.device, lambda: readings.extend(self._chunk(last)), self.frame, self._carried)
        return readings

    def _chunk(self, last: bool) -> list[Reading]:
        """The clean pass is queued behind the reads, so that the GPU has work while the caller has the frames."""
        device, dit, monitor, count = self.device, self.networks.dit, self.networks.monitor, self.grid[0]
        rays = camera.rays(device, self._poses, self.start.intrinsics, self.grid[1:], self.networks.dtype)
        chunk = dit.context(self.frame, self.condition.chunk(self.frame, count), rays, self.text.blocks, self._turns)
        latents = sampler.sample(lambda x, t: dit(x, t, chunk, self.past), self._noise, self.steps)
        check_dit = monitor.check_later("DiT")

        video = self.networks.decode(latents, self.stream)
        readings = [check_dit, monitor.check_later("VAE"), device.read_later(video), device.read_later(latents)]
        if not last:
            (dit.remember_newest if self._cleans_newest else dit.remember)(latents, chunk, self.past)
        return readings

    def _carried(self) -> list[Place]:
        """The tensors that a chunk replaces. The caches are written in place."""
        places = [Place(frames, index) for frames in self.stream.frames.values() for index in range(len(frames))]
        states = [memory for memory in self.past if isinstance(memory, MixerState)]
        return places + [Place(vars(state), name) for state in states for name in state.tensors()]

    def _load(self, encoded: Encoded | None) -> None:
        """One phase at a time, so that the encoders' memory is gone before the DiT's is taken."""
        device, networks = self.device, self.networks
        device.trim()
        if encoded:
            text, self.condition = device.upload(encoded.text), Condition.of(device.upload(encoded.condition))
        else:
            text, self.condition = self._first_text(), self._encode_picture()
            networks.tell_decoder(self.condition.picture, self.start.picture)
        self.text = Prompt(text.numpy(), networks.dit.read(text))
        for timestep in (*(step.timestep for step in self.steps), 0):
            networks.dit.modulation(timestep)
        self.decoder = networks.decoder
        self._end_phase("DiT")

    def _first_text(self) -> Tensor:
        key = self._key(self.start.token_ids)
        if (known := self.networks.encodings.find(key)) is not None:
            return self.device.upload(known)
        text = self._encode_text(self.start.token_ids)
        self.networks.encodings.keep(key, text.numpy())
        return text

    def _encode_text(self, token_ids: Array) -> Tensor:
        text = self.networks.text_encoder()(token_ids)
        self._end_phase("Text encoder")
        return text

    def _encode_picture(self) -> Condition:
        networks, start = self.networks, self.start
        shape = condition_shape(start.latent_frames, start.height, start.width)
        self._picture_key = self._key(start.picture), shape[1:]
        known = networks.encodings.find(self._picture_key)
        if known is not None and len(known) >= shape[0]:
            return Condition.of(self.device.upload(known[: shape[0]]))
        picture = image.resize(networks.device, start.picture, start.height, start.width, networks.dtype)
        first = self.grid[0] if finishes_late(start.height, start.width, networks.checkpoint.config.vae) else None
        condition = Condition(networks.encoder(), picture, start.latent_frames, networks.placement, first)
        self._end_phase("VAE")
        if condition.finished:
            networks.encodings.keep(self._picture_key, condition.frames.numpy())
        return condition

    def _key(self, source: Array) -> Hashable:
        """All that decides the bytes of its encoding by these networks."""
        return checksum(source), source.shape, *tiles_of(self.device).items()

    def _end_phase(self, network: str) -> None:
        self.networks.monitor.check_later(network)()
        self.networks.device.trim()


def _clone(tensor: Tensor) -> Tensor:
    return tensor.device.clone(tensor, tensor.allocation.on_host)

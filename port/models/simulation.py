"""The networks chained: one chunk's camera poses and noise in, its video frames out."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import numpy.typing as npt

from port.checkpoint import Checkpoint, Weights
from port.config import Float, Precision, Settings, float_type
from port.gpu import Array, Device, Tensor
from port.models.lingbot import sampler
from port.models.lingbot.condition import Condition
from port.models.lingbot.networks.attention import TextKV
from port.models.lingbot.networks.dit import DiT
from port.models.t5.encoder import TextEncoder
from port.models.wan_vae.layers import Stream
from port.models.wan_vae.vae import Decoder, Encoder
from port.nn.loader import Loader
from port.nn.monitor import Findings, Monitor
from port.nn.placement import Placement
from port.ops import camera, image

ENDLESS = 2**53  # the latent frames of a live world: more than any run will reach

_ADVICE = {
    "f16": "It may have overflowed f16: run again with --precision f32.",
    "f32": "This is f32 already, so check the weights and inputs; `port verify` checks the kernels on this device.",
}


class Networks:
    """A checkpoint on a device. The DiT and the decoder stay once loaded; the encoders are loaded for each use."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        device: Device,
        precision: Precision,
        monitor: Monitor | None = None,
        placement: Placement | None = None,
    ):
        self.checkpoint, self.device, self.placement = checkpoint, device, placement or Placement()
        self.dtype: Float = float_type(precision) if device.f16 else "f32"
        self.precision: Precision = "int8" if precision == "int8" else self.dtype
        self.monitor = monitor or Monitor(device, _ADVICE[self.dtype])
        self._losses = device.commands.losses

    @property
    def intact(self) -> bool:
        """Whether the device has run all that was recorded since these networks were made."""
        return self._losses == self.device.commands.losses

    @property
    def loaded(self) -> bool:
        return "dit" in vars(self)

    def fresh(self, placement: Placement | None = None) -> "Networks":
        """The same networks, with nothing loaded."""
        return Networks(self.checkpoint, self.device, self.precision, placement=placement)

    def loader(self, weights: Weights) -> Loader:
        return Loader(self.device, weights, self.dtype, self.monitor, int8=self.precision == "int8")

    @cached_property
    def dit(self) -> DiT:
        return DiT(replace(self.loader(self.checkpoint.dit), placement=self.placement), self.checkpoint.config.dit)

    @cached_property
    def decoder(self) -> Decoder:
        return Decoder(self.loader(self.checkpoint.vae))

    def text_encoder(self) -> TextEncoder:
        return TextEncoder(self.loader(self.checkpoint.text), self.checkpoint.config.text)

    def encoder(self) -> Encoder:
        return Encoder(self.loader(self.checkpoint.vae))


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


@dataclass(frozen=True, eq=False)
class Chunk:
    """`frames` is RGB `[n, H, W, 3]`: four for each latent frame, less three in the first chunk."""

    index: int
    frames: npt.NDArray[np.uint8]
    latents: npt.NDArray[np.float32]  # [16, chunk_size, H / 8, W / 8]


class Simulation:
    """The state of one run. Its memory is allocated at the start and does not grow.

    Between calls it has no work waiting and none left to share, so work that another run drops cannot harm it.
    """

    def __init__(self, networks: Networks, start: Start, settings: Settings, encoded: Encoded | None = None) -> None:
        self.networks, self.start = networks, start
        self.steps = sampler.schedule(settings.shift, settings.timestep_indices)
        self.grid = start.height // 16, start.width // 16
        device = networks.device
        self._findings = networks.monitor.findings = Findings(device)

        # One phase at a time, so that the encoders' memory is gone before the DiT's is taken.
        device.trim()
        if encoded:
            text, self.condition = device.upload(encoded.text), Condition.of(device.upload(encoded.condition))
        else:
            text, self.condition = self._encode_text(start.token_ids), self._encode_picture()
        self.text = Prompt(text.numpy(), networks.dit.read(text))
        for timestep in (*(step.timestep for step in self.steps), 0):
            networks.dit.modulation(timestep)
        self.decoder = networks.decoder
        self._end_phase("DiT")

        slots = start.latent_frames if settings.window < 0 else min(settings.window, start.latent_frames)
        self.past = networks.dit.new_memory(self.grid[0] * self.grid[1], slots, settings.sink)
        self.stream = Stream(placement=networks.placement)
        self.frame = 0
        device.commands.submit()

    def read_prompt(self, token_ids: Array) -> Prompt:
        """Another value for `text`. The encoder runs beside all that is loaded, and changes nothing of the run."""
        self.networks.monitor.findings = Findings(self.networks.device)
        self.networks.device.trim()
        text = self._encode_text(token_ids)
        prompt = Prompt(text.numpy(), self.networks.dit.read(text))
        self._end_phase("DiT")
        return prompt

    def advance(self, poses: Array, noise: Array) -> tuple[Array, Array]:
        """The next chunk's video, uint8 [n, H, W, 3], and its latents.

        poses: [C, 4, 4], each relative to the one before. noise: f32 [steps, 16, C, h, w]. The clean pass is queued
        behind the decoder, so that the GPU has work while the caller deals with the frames.
        """
        self.networks.monitor.findings = self._findings
        device, dit, count = self.networks.device, self.networks.dit, len(poses)
        rays = camera.rays(device, poses, self.start.intrinsics, self.grid, self.networks.dtype)
        chunk = dit.context(self.frame, self.condition.chunk(self.frame, count), rays, self.text.blocks)
        latents = sampler.sample(lambda x, t: dit(x, t, chunk, self.past), device.upload(noise), self.steps)
        check_dit = self.networks.monitor.check_later("DiT")

        video = device.empty((4 * count - (0 if self.frame else 3), self.start.height, self.start.width, 3), "u8")
        for index, frame in enumerate(self.decoder(latents, self.stream)):
            image.to_bytes(frame, video[index])
        check_vae = self.networks.monitor.check_later("VAE")
        read_video, read_latents = device.read_later(video), device.read_later(latents)

        self.frame += count
        if self.frame < self.start.latent_frames:
            dit.remember(latents, chunk, self.past)
            device.commands.submit()
        check_dit()
        check_vae()
        return read_video(), read_latents()

    def check(self) -> None:
        """Wait for the last clean pass, which the next chunk would otherwise be the first to check."""
        self.networks.monitor.findings = self._findings
        self.networks.monitor.check_later("DiT")()

    def _encode_text(self, token_ids: Array) -> Tensor:
        text = self.networks.text_encoder()(token_ids)
        self._end_phase("Text encoder")
        return text

    def _encode_picture(self) -> Condition:
        networks, start = self.networks, self.start
        picture = image.resize(networks.device, start.picture, start.height, start.width, networks.dtype)
        condition = Condition(networks.encoder(), picture, start.latent_frames, networks.placement)
        self._end_phase("VAE")
        return condition

    def _end_phase(self, network: str) -> None:
        self.networks.monitor.check_later(network)()
        self.networks.device.trim()

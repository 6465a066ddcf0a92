"""The networks of a checkpoint, loaded onto a device as they are needed."""

from dataclasses import replace
from functools import cached_property

from port.checkpoint import Weights
from port.gpu import Array, Device, Tensor
from port.models.lingbot.checkpoint import Checkpoint
from port.models.lingbot.encodings import Encodings
from port.models.lingbot.networks.dit import DiT
from port.models.t5.encoder import TextEncoder
from port.models.taehv.decoder import Decoder as TinyDecoder
from port.models.taehv.variants import tell_variant
from port.models.wan_vae.layers import Stream
from port.models.wan_vae.vae import Decoder, Encoder
from port.nn.loader import Loader
from port.nn.monitor import Monitor
from port.nn.placement import Placement
from port.numerics import Numerics, Precision
from port.ops import image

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
        self.numerics = Numerics.of(precision, device.f16)
        self.dtype, self.precision = self.numerics.operands, self.numerics.precision
        self.monitor = monitor or Monitor(device, _ADVICE[self.dtype])
        self.encodings = Encodings()
        self._losses = device.commands.losses

    @property
    def intact(self) -> bool:
        """Whether the device has run all that was recorded since these networks were made."""
        return self._losses == self.device.commands.losses

    def fresh(self, placement: Placement | None = None) -> "Networks":
        """The same networks, with nothing loaded."""
        fresh = Networks(self.checkpoint, self.device, self.precision, placement=placement)
        fresh.encodings = self.encodings
        return fresh

    def loader(self, weights: Weights) -> Loader:
        return Loader(self.device, weights, self.numerics, self.monitor)

    @cached_property
    def dit(self) -> DiT:
        return DiT(replace(self.loader(self.checkpoint.dit), placement=self.placement), self.checkpoint.config.dit)

    @cached_property
    def decoder(self) -> Decoder | TinyDecoder:
        """Of a tiny one, `tell_decoder` must have found out the variant."""
        if (tiny := self.checkpoint.decoder) is None:
            return Decoder(self.loader(self.checkpoint.vae))
        assert tiny.variant
        return TinyDecoder(self.loader(tiny.weights), tiny.variant)

    def tell_decoder(self, latent: Tensor, picture: Array) -> None:
        """Find out a tiny decoder's variant, if that is not known, from a picture and its latent [16, 1, h, w]."""
        if (tiny := self.checkpoint.decoder) and tiny.variant is None:
            tiny.variant = tell_variant(self.loader(tiny.weights), tiny.name, latent, picture)
            self.device.trim()

    def decode(self, latents: Tensor, stream: Stream) -> Tensor:
        """[16, n, h, w] → u8 [4n, H, W, 3], less three frames at the stream's start."""
        _, count, height, width = latents.shape
        video = self.device.empty((4 * count - (0 if stream.frames else 3), 8 * height, 8 * width, 3), "u8")
        for index, frame in enumerate(self.decoder(latents, stream)):
            image.to_bytes(frame, video[index], unit_range=self.checkpoint.decoder is not None)
        return video

    def text_encoder(self) -> TextEncoder:
        return TextEncoder(self.loader(self.checkpoint.text), self.checkpoint.config.text)

    def encoder(self) -> Encoder:
        return Encoder(self.loader(self.checkpoint.vae))

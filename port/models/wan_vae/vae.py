"""The Wan 2.1 video VAE, one frame at a time."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from port.gpu import Tensor
from port.models.wan_vae.config import LATENT_CHANNELS, LATENT_MEAN, LATENT_STD
from port.models.wan_vae.layers import ENCODER_FRAMES, Attention, Down, Head, Layer, Pointwise, Res, Stem, Stream, Up
from port.nn.loader import Loader
from port.nn.placement import Placement
from port.ops.elementwise import permute


class _Level(NamedTuple):
    """The encoder's layers at one resolution. They give a frame for every `stride`, from it and `lookback` before."""

    layers: slice
    lookback: int  # two for each causal convolution
    stride: int


_FINE = _Level(slice(0, 4), 10, 1), _Level(slice(4, 7), 10, 2)
_COARSE = _Level(slice(7, 10), 10, 2), _Level(slice(10, None), 18, 1)


def _middle(w: Loader) -> list[Layer]:
    return [Res(w.at("middle.0")), Attention(w.at("middle.1")), Res(w.at("middle.2"))]


def _pointwise_in_float64(w: Loader) -> tuple[np.ndarray, np.ndarray]:
    weight = w.array("weight").astype(np.float64)
    return weight.reshape(weight.shape[:2]), w.array("bias").astype(np.float64)


def feed(layers: Sequence[Layer], frame: Tensor, stream: Stream) -> Iterator[Tensor]:
    """Depth first, so that only one frame of the finest level is in flight."""
    waiting = [(0, frame)]
    while waiting:
        depth, frame = waiting.pop()
        if depth == len(layers):
            yield frame
        else:
            waiting += [(depth + 1, result) for result in reversed(layers[depth](frame, stream))]


class Encoder:
    """Built from the VAE's root. The latents' mean and deviation are folded into `conv1`.

    `fine` and then `coarse` encode a clip whose last frame repeats for ever, as does the last one that each gives. A
    level stops once it sees only that frame, so a picture and 116 grey frames take 12 at full size, to the same bytes.
    """

    def __init__(self, w: Loader) -> None:
        net = w.at("encoder")
        downsamples = [(Down if n in (2, 5, 8) else Res)(net.at(f"downsamples.{n}")) for n in range(11)]
        self.layers: list[Layer] = [Stem(net.at("conv1")), *downsamples, *_middle(net), Head(net.at("head"))]
        weight, bias = (array[:LATENT_CHANNELS] for array in _pointwise_in_float64(w.at("conv1")))
        self.conv1 = Pointwise(w, weight / LATENT_STD[:, None], (bias - LATENT_MEAN) / LATENT_STD)

    def __call__(self, frame: Tensor, stream: Stream) -> Tensor | None:
        """A frame [H, W, 8] → f32 [16, h, w] for the stream's first frame and every fourth after it."""
        for hidden in feed(self.layers, frame, stream):
            return self._latent(hidden)
        return None

    def fine(self, frames: Iterable[Tensor], placement: Placement) -> Iterable[Tensor]:
        """Frames [H, W, 8] → one of a quarter of the size for the first and every second after it."""
        for level in _FINE:
            frames = self._until_settled(level, frames, placement)
        return frames

    def coarse(self, frames: Iterable[Tensor], placement: Placement) -> Iterable[Tensor]:
        """What `fine` gives → f32 [16, h, w] for the first and every second after it."""
        for level in _COARSE:
            frames = self._until_settled(level, frames, placement)
        return map(self._latent, frames)

    def _until_settled(self, level: _Level, frames: Iterable[Tensor], placement: Placement) -> Iterator[Tensor]:
        layers, stream, last = self.layers[level.layers], Stream(placement=placement, kind=ENCODER_FRAMES), -1
        for frame in frames:
            last += 1
            yield from feed(layers, frame, stream)
        for _ in range(level.lookback + -(last + level.lookback) % level.stride):
            yield from feed(layers, frame, stream)

    def _latent(self, hidden: Tensor) -> Tensor:
        return permute(self.conv1(hidden, "f32"), (2, 0, 1))


class Decoder:
    """Built from the VAE's root. The latents' mean and deviation are folded into `conv2`."""

    FILLED_AFTER = 3  # latent frames, from which on every layer carries two

    def __init__(self, w: Loader) -> None:
        net = w.at("decoder")
        upsamples = [(Up if n in (3, 7, 11) else Res)(net.at(f"upsamples.{n}")) for n in range(15)]
        self.layers: list[Layer] = [Stem(net.at("conv1")), *_middle(net), *upsamples, Head(net.at("head"))]
        weight, bias = _pointwise_in_float64(w.at("conv2"))
        self.conv2, self.dtype = Pointwise(w, weight * LATENT_STD, bias + weight @ LATENT_MEAN), w.dtype

    def __call__(self, latents: Tensor, stream: Stream) -> Iterator[Tensor]:
        """[16, n, h, w] → frames [H, W, 8], before the clamp: four a latent frame, but one for the stream's first."""
        frames = self.conv2(permute(latents, (1, 2, 3, 0), self.dtype))
        for index in range(len(frames)):
            yield from feed(self.layers, frames[index], stream)

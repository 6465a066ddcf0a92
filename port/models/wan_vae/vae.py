"""The Wan 2.1 video VAE, one frame at a time."""

from collections.abc import Iterator, Sequence

import numpy as np

from port.config import LATENT_CHANNELS
from port.gpu import Tensor
from port.models.wan_vae.layers import Attention, Down, Head, Layer, Pointwise, Res, Stem, Stream, Up
from port.nn.loader import Loader
from port.ops.elementwise import permute

# fmt: off
_MEAN = np.array([-0.7571, -0.7089, -0.9113, 0.1075, -0.1745, 0.9653, -0.1517, 1.5508,
                  0.4134, -0.0715, 0.5517, -0.3632, -0.1922, -0.9497, 0.2503, -0.2921])
_STD = np.array([2.8184, 1.4541, 2.3275, 2.6558, 1.2196, 1.7708, 2.6052, 2.0743,
                 3.2687, 2.1526, 2.8652, 1.5579, 1.6382, 1.1253, 2.8251, 1.9160])
# fmt: on


def _middle(w: Loader) -> list[Layer]:
    return [Res(w.at("middle.0")), Attention(w.at("middle.1")), Res(w.at("middle.2"))]


def _pointwise_in_float64(w: Loader) -> tuple[np.ndarray, np.ndarray]:
    weight = w.array("weight").astype(np.float64)
    return weight.reshape(weight.shape[:2]), w.array("bias").astype(np.float64)


def _feed(layers: Sequence[Layer], frame: Tensor, stream: Stream) -> Iterator[Tensor]:
    """Depth first, so that only one frame of the finest level is in flight."""
    waiting = [(0, frame)]
    while waiting:
        depth, frame = waiting.pop()
        if depth == len(layers):
            yield frame
        else:
            waiting += [(depth + 1, result) for result in reversed(layers[depth](frame, stream))]


class Encoder:
    """Built from the VAE's root. The latents' mean and deviation are folded into `conv1`."""

    def __init__(self, w: Loader) -> None:
        net = w.at("encoder")
        downsamples = [(Down if n in (2, 5, 8) else Res)(net.at(f"downsamples.{n}")) for n in range(11)]
        self.layers: list[Layer] = [Stem(net.at("conv1")), *downsamples, *_middle(net), Head(net.at("head"))]
        weight, bias = (array[:LATENT_CHANNELS] for array in _pointwise_in_float64(w.at("conv1")))
        self.conv1 = Pointwise(w, weight / _STD[:, None], (bias - _MEAN) / _STD)

    def __call__(self, frame: Tensor, stream: Stream) -> Tensor | None:
        """A frame [H, W, 8] → f32 [16, h, w] for the stream's first frame and every fourth after it."""
        for hidden in _feed(self.layers, frame, stream):
            return permute(self.conv1(hidden, "f32"), (2, 0, 1))
        return None


class Decoder:
    """Built from the VAE's root. The latents' mean and deviation are folded into `conv2`."""

    def __init__(self, w: Loader) -> None:
        net = w.at("decoder")
        upsamples = [(Up if n in (3, 7, 11) else Res)(net.at(f"upsamples.{n}")) for n in range(15)]
        self.layers: list[Layer] = [Stem(net.at("conv1")), *_middle(net), *upsamples, Head(net.at("head"))]
        weight, bias = _pointwise_in_float64(w.at("conv2"))
        self.conv2, self.dtype = Pointwise(w, weight * _STD, bias + weight @ _MEAN), w.dtype

    def __call__(self, latents: Tensor, stream: Stream) -> Iterator[Tensor]:
        """[16, n, h, w] → frames [H, W, 8], before the clamp: four a latent frame, but one for the stream's first."""
        frames = self.conv2(permute(latents, (1, 2, 3, 0), self.dtype))
        for index in range(len(frames)):
            yield from _feed(self.layers, frames[index], stream)

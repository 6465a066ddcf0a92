"""The tiny decoder on the GPU, one frame at a time. Every layer is one convolution, with its ReLU and residual."""

from collections.abc import Iterator

import numpy as np

from port.gpu import Array, Tensor
from port.models.taehv.config import HEAD, LEVELS, Variant
from port.models.wan_vae.config import LATENT_MEAN, LATENT_STD
from port.models.wan_vae.layers import Layer, Stream, padded
from port.models.wan_vae.vae import feed
from port.nn.loader import Loader
from port.ops.conv3d import conv3d, pack_weight
from port.ops.elementwise import combine, multiply, permute

_DROPPED = 3  # frames at a stream's start
_SOFT_CLAMP = "6.0 * sigmoid((A + B) * (2.0 / 3.0)) - 3.0"  # 3 tanh(x / 3)


class Conv:
    """3×3. `weight`, [out, in, frames, 3, 3], takes the place of the stored one."""

    def __init__(self, w: Loader, weight: Array | None = None, *, relu: bool = True, upsample: bool = False) -> None:
        weight = w.array("weight")[:, :, None] if weight is None else weight
        self.weight, self.sums = w.operand(pack_weight(weight, upsample)), w.sums_for("weight")
        self.bias = w.device.upload(padded(w.array("bias") if w.has("bias") else np.zeros(len(weight))))
        self.relu = relu

    def __call__(self, *frames: Tensor, residual: Tensor | None = None) -> Tensor:
        return conv3d(frames, self.weight, self.bias, residual=residual, relu=self.relu, sums=self.sums)


class Mem:
    """The stored weight takes [x_j; x_{j-1}] along its channels; here the two frames are taps in time."""

    def __init__(self, w: Loader) -> None:
        self.watch, self.path = w.watch, w.path
        present, past = np.split(w.array("conv.0.weight"), 2, axis=1)
        self.first = Conv(w.at("conv.0"), np.stack([past, present], axis=2))
        self.second, self.third = Conv(w.at("conv.2")), Conv(w.at("conv.4"))

    def __call__(self, x: Tensor, stream: Stream) -> list[Tensor]:
        past = stream.frames.get(self.path, [])
        stream.frames[self.path] = [stream.placement.place(stream.kind, self.path, x)]
        return [self.watch(self.third(self.second(self.first(*past, x)), residual=x))]


class Enlarge:
    """Up, Grow and Conv, which are all linear, as one convolution of the small frame for each frame that Grow makes."""

    def __init__(self, grow: Loader, conv: Loader, relu: bool) -> None:
        weight, mixing = conv.array("weight").astype(np.float32), grow.array("conv.weight")[:, :, 0, 0]
        parts = np.split(mixing.astype(np.float32), len(mixing) // weight.shape[1])
        folded = (np.einsum("omij,mc->ocij", weight, part, optimize=True)[:, :, None] for part in parts)
        self.convs = [Conv(conv, each, relu=relu, upsample=True) for each in folded]

    def __call__(self, x: Tensor, stream: Stream) -> list[Tensor]:
        return [conv(x) for conv in self.convs]


class Decoder:
    """Built from the file's root. It is used as the Wan VAE's is, but its pixels lie in [0, 1]."""

    def __init__(self, w: Loader, variant: Variant) -> None:
        net, light = w.at("decoder"), variant == "lighttae"
        self.std = w.device.upload((LATENT_STD if light else np.ones_like(LATENT_STD)).astype(np.float32))
        self.mean = w.device.upload((LATENT_MEAN if light else np.zeros_like(LATENT_MEAN)).astype(np.float32))
        self.stem, self.dtype = Conv(net.at(1)), w.dtype
        self.layers: list[Layer] = []
        for first in LEVELS:
            self.layers += [Mem(net.at(n)) for n in range(first, first + 3)]
            self.layers.append(Enlarge(net.at(first + 4), net.at(first + 5), relu=first == LEVELS[-1]))
        self.head, self.watch = Conv(net.at(HEAD), relu=False), net.at(HEAD).watch

    def __call__(self, latents: Tensor, stream: Stream) -> Iterator[Tensor]:
        """[16, n, h, w] → frames [H, W, 8], before the clamp: four a latent frame, but one for the stream's first."""
        scaled = multiply(permute(latents, (1, 2, 3, 0)), self.std)
        frames = combine("soft_clamp", _SOFT_CLAMP, {"a": scaled, "b": self.mean}, self.dtype)
        for index in range(len(frames)):
            dropped = 0 if stream.frames else _DROPPED
            for count, hidden in enumerate(feed(self.layers, self.stem(frames[index]), stream)):
                if count >= dropped:
                    yield self.watch(self.head(hidden))

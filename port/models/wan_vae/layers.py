"""The layers of the video VAE. Each takes one frame, [height, width, channels], and is handed its past."""

from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from port.gpu import Array, DType, Tensor
from port.nn.loader import Loader
from port.nn.placement import Kind, Placement
from port.ops.conv3d import conv3d, pack_weight, padded_channels
from port.ops.linear import Activation, linear
from port.ops.norm import rms_norm, softmax
from port.ops.split import pieces

_SCORES_BYTES = 1 << 26  # of the attention scores held at once

# On the host, each is moved three times for every video frame.
DECODER_FRAMES = Kind("the VAE decoder's carried frames", cost=24)
ENCODER_FRAMES = Kind("the VAE encoder's carried frames", cost=24, start_only=True)


@dataclass
class Stream:
    """What a network carries from frame to frame: each causal layer's latest inputs, oldest first, by its path."""

    frames: dict[str, list[Tensor]] = field(default_factory=dict)
    placement: Placement = field(default_factory=Placement)
    kind: Kind = DECODER_FRAMES

    def push(self, path: str, x: Tensor) -> list[Tensor]:
        """The layer's last three inputs, or all of them if fewer, now that x has come."""
        earlier = self.frames.get(path, [])
        self.frames[path] = [*earlier[-1:], self.placement.place(self.kind, path, x, copies=2)]
        return [*earlier, x]


class Layer(Protocol):
    def __call__(self, x: Tensor, stream: Stream) -> list[Tensor]:
        """The frames that are complete once x has come: none, one or two."""


def padded(array: Array) -> Array:
    """An f32 copy with zeros added to each axis, up to whole vectors of channels."""
    return np.pad(array.astype(np.float32), [(0, padded_channels(n) - n) for n in array.shape])


class Conv:
    """A convolution's weights, or those of some of its output channels."""

    def __init__(self, w: Loader, *, upsample: bool = False, outputs: slice = slice(None)) -> None:
        weight = w.array("weight")[outputs]
        self.path, self.sums = w.path, w.sums_for("weight")
        self.weight = w.operand(pack_weight(weight if weight.ndim == 5 else weight[:, :, None], upsample))
        self.bias = w.device.upload(padded(w.array("bias")[outputs]))

    def __call__(self, frames: list[Tensor], stride: int = 1, residual: Tensor | None = None) -> Tensor:
        return conv3d(frames, self.weight, self.bias, stride=stride, residual=residual, sums=self.sums)

    def causal(self, x: Tensor, stream: Stream, residual: Tensor | None = None) -> Tensor:
        return self(stream.push(self.path, x), residual=residual)


class Pointwise:
    """A 1×1×1 convolution, from a weight [out, in, ...] and a bias."""

    def __init__(self, w: Loader, weight: Array, bias: Array) -> None:
        self.weight = w.operand(padded(weight.reshape(weight.shape[:2])))
        self.bias = w.device.upload(padded(bias))

    def __call__(self, x: Tensor, dtype: DType | None = None) -> Tensor:
        return linear(x, self.weight, self.bias, dtype=dtype)


class Norm:
    def __init__(self, w: Loader, activation: Activation | None = "silu") -> None:
        gamma = w.array("gamma").ravel()
        self.gamma, self.channels, self.activation = w.device.upload(padded(gamma)), len(gamma), activation

    def __call__(self, x: Tensor) -> Tensor:
        return rms_norm(x, self.gamma, eps=0.0, channels=self.channels, activation=self.activation)


class Stem:
    def __init__(self, w: Loader) -> None:
        self.conv = Conv(w)

    def __call__(self, x: Tensor, stream: Stream) -> list[Tensor]:
        return [self.conv.causal(x, stream)]


class Res:
    def __init__(self, w: Loader) -> None:
        self.watch = w.watch
        self.norm1, self.conv1 = Norm(w.at("residual.0")), Conv(w.at("residual.2"))
        self.norm2, self.conv2 = Norm(w.at("residual.3")), Conv(w.at("residual.6"))
        widens = w.has("shortcut.weight")
        self.shortcut = Pointwise(w, w.array("shortcut.weight"), w.array("shortcut.bias")) if widens else None

    def __call__(self, x: Tensor, stream: Stream) -> list[Tensor]:
        h = self.norm2(self.conv1.causal(self.norm1(x), stream))
        return [self.watch(self.conv2.causal(h, stream, residual=self.shortcut(x) if self.shortcut else x))]


class Attention:
    """One head as wide as the frame's channels, as two products and a softmax."""

    def __init__(self, w: Loader) -> None:
        self.watch, self.norm = w.watch, Norm(w.at("norm"), activation=None)
        thirds = zip(np.split(w.array("to_qkv.weight"), 3), np.split(w.array("to_qkv.bias"), 3), strict=True)
        self.q, self.k, self.v = (Pointwise(w, weight, bias) for weight, bias in thirds)
        self.proj = Pointwise(w, w.array("proj.weight"), w.array("proj.bias"))

    def __call__(self, x: Tensor, stream: Stream) -> list[Tensor]:
        a = self.norm(x).reshape(-1, x.shape[-1])
        q, k = self.q(a), self.k(a)
        values = linear(self.v.weight, a)  # transposed; its bias comes after the sum, whose weights add up to 1
        attended = x.device.empty(a.shape, a.dtype)
        for rows in pieces(len(a), _SCORES_BYTES // (4 * len(a)), 128):
            weights = softmax(linear(q[rows], k, scale=self.norm.channels**-0.5, dtype="f32"), a.dtype)
            x.device.copy(linear(weights, values, self.v.bias), attended[rows])
        return [self.watch(linear(attended.reshape(*x.shape), self.proj.weight, self.proj.bias, residual=x))]


class Down:
    """Halves the frame, and time too if it has a `time_conv`. The first frame skips that."""

    def __init__(self, w: Loader) -> None:
        self.watch, self.resample = w.watch, Conv(w.at("resample.1"))
        self.time_conv = Conv(w.at("time_conv")) if w.has("time_conv.weight") else None

    def __call__(self, x: Tensor, stream: Stream) -> list[Tensor]:
        x = self.watch(self.resample([x], stride=2))
        if self.time_conv is None:
            return [x]
        recent = stream.push(self.time_conv.path, x)
        if len(recent) == 2:
            return []
        stream.frames[self.time_conv.path] = [x]
        return [x if len(recent) == 1 else self.watch(self.time_conv(recent))]


class Up:
    """Doubles the frame, and time too if it has a `time_conv`. The first frame skips that and stays out of its past."""

    def __init__(self, w: Loader) -> None:
        self.watch, self.resample = w.watch, Conv(w.at("resample.1"), upsample=True)
        self.time_conv: list[Conv] = []
        if w.has("time_conv.weight"):
            half = len(w.array("time_conv.bias")) // 2
            self.time_conv = [Conv(w.at("time_conv"), outputs=part) for part in (slice(half), slice(half, None))]

    def __call__(self, x: Tensor, stream: Stream) -> list[Tensor]:
        frames = [x]
        if self.time_conv:
            path = self.time_conv[0].path
            if path in stream.frames:
                recent = stream.push(path, x)
                frames = [conv(recent) for conv in self.time_conv]
            else:
                stream.frames[path] = []
        return [self.watch(self.resample([frame])) for frame in frames]


class Head:
    def __init__(self, w: Loader) -> None:
        self.watch, self.norm, self.conv = w.watch, Norm(w.at(0)), Conv(w.at(2))

    def __call__(self, x: Tensor, stream: Stream) -> list[Tensor]:
        return [self.watch(self.conv.causal(self.norm(x), stream))]

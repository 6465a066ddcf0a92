"""Both halves of the VAE: each stored layer by itself, then the stream and the frames that it carries."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from port.gpu import Tensor
from port.models.lingbot.condition import Condition
from port.models.lingbot.stages.session import Session
from port.models.wan_vae.layers import Conv, Head, Layer, Norm, Res, Stream
from port.models.wan_vae.vae import Decoder
from port.ops.conv3d import padded_channels
from port.ops.image import resize
from port.verify.dump import Call, Golden
from port.verify.stage import Check
from port.verify.tolerances import Tolerance

_MIDDLE = [f"middle.{n}" for n in range(3)]
_ENCODER = ["conv1", *(f"downsamples.{n}" for n in range(11)), *_MIDDLE, "head"]
_DECODER = ["conv1", *_MIDDLE, *(f"upsamples.{n}" for n in range(15)), "head"]


def encode(session: Session) -> Iterator[Check]:
    if not session.calls("vae.enc*"):
        return
    encoder, target = session.networks.encoder(), session.target
    yield from _layers(session, "vae.encoder", _ENCODER, encoder.layers)
    for call in session.calls("vae.encode"):
        image = session.dump.tensors["inputs@0.out.image"].array
        _, height, width = call.input.array.shape
        picture = resize(target.device, image, height, width, target.precision)
        yield _check(call.input, [picture], label="resize")

        stream, grey = Stream(), target.operand(np.zeros(picture.shape, np.float16))
        for frame in range(_frames_with_state(session, "encoder")):
            for x in [grey] * 4 if frame else [picture]:
                encoder(x, stream)
            yield from _state(session, "encoder", frame, stream)
        frames = call.output.array.shape[1]
        yield Check(call.output, Condition(encoder, picture, frames).chunk(0, frames))


def decode(session: Session) -> Iterator[Check]:
    if not session.calls("vae.dec*"):
        return
    decoder = Decoder(session.networks.loader(session.checkpoint.vae))
    yield from _layers(session, "vae.decoder", _DECODER, decoder.layers)
    for call in session.calls("vae.decode"):
        stream, pixels = Stream(), list[Tensor]()
        for frame in range(call.input.array.shape[1]):
            pixels += decoder(session.target.f32(call.input.array[:, frame : frame + 1]), stream)
            yield from _state(session, "decoder", frame, stream)
        yield _check(call.output, pixels)


def _layers(session: Session, half: str, names: Sequence[str], layers: Sequence[Layer]) -> Iterator[Check]:
    for name, layer in zip(names, layers, strict=True):
        path = f"{half}.{name}"
        if isinstance(layer, Res):
            yield from _norm_and_conv(session, f"{path}.residual.0", layer.norm1, f"{path}.residual.2", layer.conv1)
            yield from _norm_and_conv(session, f"{path}.residual.3", layer.norm2, f"{path}.residual.6", layer.conv2)
        if isinstance(layer, Head):
            yield from _norm_and_conv(session, f"{path}.0", layer.norm, f"{path}.2", layer.conv)
        else:
            yield from _streamed(session, path, layer)


def _norm_and_conv(session: Session, norm_path: str, norm: Norm, conv_path: str, conv: Conv) -> Iterator[Check]:
    """The norm's kernel includes the SiLU, so it is judged by what the convolution was given."""
    for call in _calls(session, norm_path):
        if taker := session.beside(call, conv_path):
            normed = [norm(x) for x in _upload(session, call.input)]
            yield _check(taker.input, normed, tolerance=session.tolerance_over(call.output), module=norm_path)
    yield from _streamed(session, conv_path, lambda x, stream: [conv.causal(x, stream)])


def _streamed(session: Session, path: str, layer: Callable[[Tensor, Stream], list[Tensor]]) -> Iterator[Check]:
    """A layer's calls in order, each from its golden input, with the layer carrying its own past."""
    stream = Stream()
    for call in _calls(session, path):
        yield _check(call.output, [y for x in _upload(session, call.input) for y in layer(x, stream)])


def _calls(session: Session, path: str) -> list[Call]:
    return session.dump.modules.get(path, []) if session.wants(path) else []


def _frames_with_state(session: Session, half: str) -> int:
    return max((call.where["frame"] + 1 for call in session.dump.modules.get(f"vae.{half}.state", [])), default=0)


def _state(session: Session, half: str, frame: int, stream: Stream) -> Iterator[Check]:
    for call in session.dump.modules.get(f"vae.{half}.state", []):
        for golden in call.outputs if call.where["frame"] == frame else ():
            path = f"{half}.{golden.slot.removeprefix('out.')}"
            channels, count, height, width = golden.array.shape
            held = [x.numpy() for x in stream.frames[path]]
            zeros = [np.zeros((height, width, padded_channels(channels)), np.float32)] * (count - len(held))
            view = partial(_channels_first, channels)
            yield Check(
                golden, np.stack(zeros + held), view, "accumulated", label="carried frames", module=f"vae.{path}"
            )


def _upload(session: Session, golden: Golden) -> list[Tensor]:
    """[channels, frames, H, W] as the port's frames, whose channels come last and are padded."""
    frames: np.ndarray = np.moveaxis(golden.array.reshape(golden.array.shape[-4:]), 0, -1)
    channels = frames.shape[-1]
    padding = [(0, 0), (0, 0), (0, padded_channels(channels) - channels)]
    return [session.target.operand(np.pad(frame, padding)) for frame in frames]


def _check(
    golden: Golden,
    frames: Sequence[Tensor],
    tolerance: Tolerance | None = None,
    label: str = "",
    module: str | None = None,
) -> Check:
    view = partial(_channels_first, len(golden.array.reshape(golden.array.shape[-4:])))
    return Check(
        golden, np.stack([frame.numpy() for frame in frames]), view, tolerance=tolerance, label=label, module=module
    )


def _channels_first(channels: int, frames: np.ndarray) -> np.ndarray:
    return frames[..., :channels].transpose(3, 0, 1, 2)

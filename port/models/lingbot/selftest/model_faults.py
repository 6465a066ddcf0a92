"""Faults in the weights, and in the logic of caches, streams and the sampler."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import ml_dtypes
import numpy as np

from port.checkpoint import Weights
from port.gpu import Device, Tensor
from port.models.lingbot import sampler
from port.models.lingbot.checkpoint import Checkpoint
from port.models.lingbot.config import HEAD_DIM
from port.models.lingbot.networks.cache import KVCache
from port.models.lingbot.networks.dit import DiT
from port.models.mamba.mixers import Mamba2Mixer
from port.models.wan_vae.layers import Stream, Up
from port.ops.rope import Positions
from port.verify.selftest.planting import Fault, InLogic, StaleFaultError


@dataclass(frozen=True)
class InWeights:
    """Replaces the tensor `name` of the DiT, text encoder or VAE by `change(tensor, all of that part's weights)`."""

    part: str
    name: str
    change: Callable[[np.ndarray, Weights], np.ndarray]

    @contextmanager
    def planted(self, device: Device, checkpoint: Checkpoint) -> Iterator[Checkpoint]:
        parts = checkpoint.parts
        weights = parts[self.part]
        if self.name not in weights:
            raise StaleFaultError(f"The {self.part} weights have no {self.name}.")
        sound = weights[self.name]
        parts[self.part] = {**weights, self.name: self.change(sound, weights).astype(sound.dtype)}
        yield replace(checkpoint, dit=parts["dit"], text=parts["text"], vae=parts["vae"])


def _without_last_row(weight: np.ndarray, _: Weights) -> np.ndarray:
    return np.concatenate([weight[:-1], np.zeros_like(weight[:1])])


def _first_head_twice(weight: np.ndarray, _: Weights) -> np.ndarray:
    return np.concatenate([weight[:HEAD_DIM], weight[:HEAD_DIM], weight[2 * HEAD_DIM :]])


def _from_frame_zero(
    sound: Callable[..., Positions], device: Device, first_frame: int, grid: tuple[int, int, int]
) -> Positions:
    return replace(sound(device, 0, grid), first_frame=first_frame)


def _remembering_first_frame(sound: Callable[..., list[Tensor]], up: Up, x: Tensor, stream: Stream) -> list[Tensor]:
    frames = sound(up, x, stream)
    if up.time_conv and not stream.frames[up.time_conv[0].path]:
        stream.push(up.time_conv[0].path, x)
    return frames


def _one_sigma(sound: Callable[..., list[sampler.Step]], *settings: object) -> list[sampler.Step]:
    return [replace(step, noise_sigma=step.sigma) for step in sound(*settings)]


WEIGHT_FAULTS = [
    Fault("a weight is cut one row short", "camera-patch", "patch_embedding_wancamctrl", "channel",
          InWeights("dit", "patch_embedding_wancamctrl.weight", _without_last_row)),
    Fault("a patch's rows and columns are swapped", "patch-embed", "patch_embedding", None,
          InWeights("dit", "patch_embedding.weight", lambda w, _: w.swapaxes(-1, -2))),
    Fault("sines come before cosines", "time-embed", "time_embedding.0", None,
          InWeights("dit", "time_embedding.0.weight", lambda w, _: np.roll(w, w.shape[1] // 2, axis=1))),
    Fault("an fp8 weight loads without its scale", "text-encoder", "text.blocks.0.attn.o", "scale",
          InWeights("text", "blocks.0.attn.o.weight", lambda w, _: w * 128)),
    Fault("umT5 shares a position table, as T5 does", "text-encoder", "text.blocks.1.pos_embedding", None,
          InWeights("text", "blocks.1.pos_embedding.embedding.weight",
                    lambda _, rest: rest["blocks.0.pos_embedding.embedding.weight"])),
    Fault("block 1 has block 0's modulation", "norm", "blocks.1.norm1", None,
          InWeights("dit", "blocks.1.modulation", lambda _, rest: rest["blocks.0.modulation"])),
    Fault("two heads share their values", "attention", "blocks.0.self_attn.v", "head",
          InWeights("dit", "blocks.0.self_attn.v.weight", _first_head_twice)),
    Fault("a square weight is transposed", "cross-attention", "blocks.1.cross_attn.o", None,
          InWeights("dit", "blocks.1.cross_attn.o.weight", lambda w, _: w.T)),
    Fault("the camera's shift has its scale's weight", "camera-inject", "blocks.1.cam_shift_layer", None,
          InWeights("dit", "blocks.1.cam_shift_layer.weight", lambda _, rest: rest["blocks.1.cam_scale_layer.weight"])),
    Fault("a weight went through fp8", "ffn", "blocks.1.ffn.0", None,
          InWeights("dit", "blocks.1.ffn.0.weight", lambda w, _: w.astype(ml_dtypes.float8_e4m3fn))),
    Fault("a bias is not loaded", "head", "head.head", "bias",
          InWeights("dit", "head.head.bias", lambda w, _: np.zeros_like(w))),
    Fault("a convolution's time taps are reversed", "vae-decode", "vae.decoder.conv1", None,
          InWeights("vae", "decoder.conv1.weight", lambda w, _: w[:, :, ::-1])),
]  # fmt: skip

LOGIC_FAULTS = [
    Fault("each chunk's positions start at frame 0", "rope", "blocks.0.self_attn.rope_q", None,
          InLogic(Positions, "of", _from_frame_zero)),
    Fault("the cache evicts its sink", "attention", "blocks.0.self_attn", None,
          InLogic(KVCache, "slot", lambda _, cache, frame: frame % cache.slots)),
    Fault("the cache evicts its newest frame", "attention", "blocks.0.self_attn", None,
          InLogic(KVCache, "slot", lambda _, cache, frame: min(frame, cache.slots - 1))),
    Fault("the clean pass runs at a noisy timestep", "forward", "blocks.0.self_attn", None,
          InLogic(DiT, "modulation", lambda sound, dit, timestep: sound(dit, timestep or 833))),
    Fault("the SSM's state is never kept", "ssm-block", "blocks.1.ssm", None,
          InLogic(Mamba2Mixer, "__call__", lambda sound, *args, **given: sound(*args, **given | {"commit": False}))),
    Fault("the SSM's state moves on at every step", "forward", "blocks.1.ssm", None,
          InLogic(Mamba2Mixer, "__call__", lambda sound, *args, **given: sound(*args, **given | {"commit": True}))),
    Fault("renoising takes the neighbouring σ", "sampler", "sampler", None,
          InLogic(sampler, "schedule", _one_sigma)),
    Fault("the VAE carries one frame, not two", "vae-decode", "vae.decoder.conv1", None,
          InLogic(Stream, "push", lambda sound, *args: sound(*args)[-2:])),
    Fault("the first frame enters upsampling's past", "vae-decode", "vae.decoder.upsamples.3", None,
          InLogic(Up, "__call__", _remembering_first_frame)),
]  # fmt: skip

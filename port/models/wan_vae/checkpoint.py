"""The Wan VAE's tensors: their names here and in `diffusers`, their shapes, and the width in those."""

from port.checkpoint.components import Component, Stated
from port.checkpoint.names import Naming, Rules
from port.checkpoint.shapes import Shapes, common_size, first_tensors, layer, sequence, under
from port.checkpoint.weights import Entries
from port.errors import CheckpointError
from port.models.wan_vae.config import LATENT_CHANNELS, VaeConfig

_RESIDUAL = {"norm1": 0, "conv1": 2, "norm2": 3, "conv2": 6}
_RULES: Rules = {
    r"\.down_blocks\.": ".downsamples.",
    r"\.up_blocks\.([0-9])\.resnets\.([0-2])\.": lambda match: f".upsamples.{4 * int(match[1]) + int(match[2])}.",
    r"\.up_blocks\.([0-9])\.upsamplers\.0\.": lambda match: f".upsamples.{4 * int(match[1]) + 3}.",
    r"\.mid_block\.resnets\.([01])\.": lambda match: f".middle.{2 * int(match[1])}.",
    r"\.mid_block\.attentions\.0\.": ".middle.1.",
    r"(?<=\d)\.((norm|conv)[12])\.": lambda match: f".residual.{_RESIDUAL[match[1]]}.",
    r"\.conv_shortcut\.": ".shortcut.",
    r"\.conv_in\.": ".conv1.",
    r"\.norm_out\.": ".head.0.",
    r"\.conv_out\.": ".head.2.",
    r"^quant_conv\.": "conv1.",
    r"^post_quant_conv\.": "conv2.",
}


def vae_shapes(config: VaeConfig) -> Shapes:
    return {
        **under("encoder", _encoder(config.dim)),
        **layer("conv1", 2 * LATENT_CHANNELS, 2 * LATENT_CHANNELS, 1, 1, 1),
        **layer("conv2", LATENT_CHANNELS, LATENT_CHANNELS, 1, 1, 1),
        **under("decoder", _decoder(config.dim)),
    }


def _encoder(d: int) -> Shapes:
    layers = [
        *(_res(d, d), _res(d, d), _resample(d, d)),
        *(_res(d, 2 * d), _res(2 * d, 2 * d), _resample(2 * d, 2 * d, time=2 * d)),
        *(_res(2 * d, 4 * d), _res(4 * d, 4 * d), _resample(4 * d, 4 * d, time=4 * d)),
        *(_res(4 * d, 4 * d), _res(4 * d, 4 * d)),
    ]
    stem = layer("conv1", d, 3, 3, 3, 3)
    return stem | sequence("downsamples", layers) | _middle(4 * d) | _head(4 * d, 2 * LATENT_CHANNELS)


def _decoder(d: int) -> Shapes:
    wide = _res(4 * d, 4 * d)
    layers = [
        *(wide, wide, wide, _resample(4 * d, 2 * d, time=8 * d)),
        *(_res(2 * d, 4 * d), wide, wide, _resample(4 * d, 2 * d, time=8 * d)),
        *[_res(2 * d, 2 * d)] * 3,
        _resample(2 * d, d),
        *[_res(d, d)] * 3,
    ]
    stem = layer("conv1", 4 * d, LATENT_CHANNELS, 3, 3, 3)
    return stem | _middle(4 * d) | sequence("upsamples", layers) | _head(d, 3)


def _res(inputs: int, outputs: int) -> Shapes:
    return {
        "residual.0.gamma": (inputs, 1, 1, 1),
        **layer("residual.2", outputs, inputs, 3, 3, 3),
        "residual.3.gamma": (outputs, 1, 1, 1),
        **layer("residual.6", outputs, outputs, 3, 3, 3),
        **(layer("shortcut", outputs, inputs, 1, 1, 1) if inputs != outputs else {}),
    }


def _resample(inputs: int, outputs: int, time: int = 0) -> Shapes:
    return layer("resample.1", outputs, inputs, 3, 3) | (layer("time_conv", time, inputs, 3, 1, 1) if time else {})


def _middle(width: int) -> Shapes:
    attention: Shapes = {
        "norm.gamma": (width, 1, 1),
        **layer("to_qkv", 3 * width, width, 1, 1),
        **layer("proj", width, width, 1, 1),
    }
    return sequence("middle", [_res(width, width), attention, _res(width, width)])


def _head(inputs: int, outputs: int) -> Shapes:
    return {"head.0.gamma": (inputs, 1, 1, 1), **layer("head.2", outputs, inputs, 3, 3, 3)}


def _sizes(entries: Entries, where: object, stated: Stated) -> VaeConfig:
    if "conv2.bias" in entries and entries["conv2.bias"].shape == (48,):
        raise CheckpointError(f"{where} is the Wan 2.2 VAE (48 latent channels), not supported. Use Wan2.1_VAE.pth.")
    if not any(".time_conv." in name for name in entries):
        raise CheckpointError(f"{where} is not the Wan 2.1 VAE: {first_tensors(entries)}. Use Wan2.1_VAE.pth.")
    width = r"encoder\.conv1\..+|decoder\.head\.0\.gamma"
    return VaeConfig(common_size(entries, where, width, "encoder.conv1.weight"))


WAN_VAE = Component(
    kind="wan-vae",
    title="VAE",
    naming=Naming(anchor=r"encoder\.|decoder\.", rules=_RULES),
    sizes=_sizes,
    shapes=vae_shapes,
    folders=("vae",),
    file_pattern="vae",
)

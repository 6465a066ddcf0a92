"""The tiny decoder's tensors: their shapes, where they are read from, and seeded ones."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self, get_args

import numpy as np

from port.checkpoint import Weights
from port.checkpoint.components import Component, Network, Stated
from port.checkpoint.digest import digest, fingerprint
from port.checkpoint.names import Naming
from port.checkpoint.shapes import Shapes, common_size, first_tensors, layer, under
from port.checkpoint.stores import fetch_file
from port.checkpoint.tensor_files import read_file
from port.checkpoint.weights import Entries
from port.errors import CheckpointError, InputError
from port.models.taehv.config import HEAD, LEVELS, TaehvConfig, Variant
from port.models.wan_vae.config import LATENT_CHANNELS

_USE = "Use taew2_1 or lighttaew2_1, as safetensors or .pth."


def decoder_shapes(config: TaehvConfig) -> Shapes:
    widths = config.widths
    shapes = layer("1", widths[0], LATENT_CHANNELS, 3, 3)
    for first, width, narrower, frames in zip(LEVELS, widths[:-1], widths[1:], (1, 2, 2), strict=True):
        for mem in range(first, first + 3):
            for conv, inputs in ((0, 2 * width), (2, width), (4, width)):
                shapes |= layer(f"{mem}.conv.{conv}", width, inputs, 3, 3)
        shapes[f"{first + 4}.conv.weight"] = frames * width, width, 1, 1
        shapes[f"{first + 5}.weight"] = narrower, width, 3, 3
    return under("decoder", shapes | layer(str(HEAD), 3, widths[-1], 3, 3))


def _sizes(entries: Entries, where: object, stated: Stated) -> TaehvConfig:
    if "decoder.1.weight" not in entries:
        raise CheckpointError(f"{where} is not a tiny decoder: {first_tensors(entries)}. {_USE}")
    if (channels := common_size(entries, where, r"decoder\.1\.weight", "decoder.1.weight", 1)) != LATENT_CHANNELS:
        raise CheckpointError(f"{where} is for another model: it takes {channels} latent channels, not 16. {_USE}")
    last = [f"decoder.{n}.weight" for n in (1, *(first + 5 for first in LEVELS))]
    variant = stated.get("variant")
    widths = tuple(common_size(entries, where, name, name) for name in last)
    return TaehvConfig(widths, variant if variant in get_args(Variant) else None)


TAEHV = Component(
    kind="taehv-decoder",
    title="tiny decoder",
    naming=Naming(anchor=r"encoder\.|decoder\.", unused=r"encoder\."),
    sizes=_sizes,
    shapes=decoder_shapes,
    folders=(),
    file_pattern="(?!)",  # it is only ever named: folders of these hold one for each of several models
    optional=True,
)


@dataclass(eq=False)
class TinyWeights:
    """A tiny decoder that runs are to use. If `variant` is None, the first of them fills it in."""

    name: str
    weights: Weights
    variant: Variant | None

    def __post_init__(self) -> None:
        self.stated_variant = self.variant

    @classmethod
    def of(cls, name: str, network: Network[TaehvConfig], variant: Variant | None = None) -> Self:
        return cls(name, network.weights, _checked(variant) or network.config.variant)

    @cached_property
    def fingerprint(self) -> str:
        return fingerprint({name: digest(self.weights[name]) for name in self.weights})


def read_decoder(source: str | Path, variant: Variant | None = None) -> Network[TaehvConfig]:
    """From a file here or on the Hub."""
    _checked(variant)
    path = fetch_file(source, "taew2_1")
    network = TAEHV.read(read_file(path), path)
    return replace(network, config=replace(network.config, variant=variant))


def seeded_weights(config: TaehvConfig, seed: int = 0) -> dict[str, np.ndarray]:
    """Untrained, in f16, and scaled so that few pixels are clamped."""
    weights = {}
    for index, (name, shape) in enumerate(sorted(decoder_shapes(config).items())):
        scale = 0.05 if len(shape) == 1 else math.prod(shape[1:]) ** -0.5
        weights[name] = np.random.default_rng([seed, index]).standard_normal(shape) * scale
    weights[f"decoder.{HEAD}.weight"] *= 0.15
    weights[f"decoder.{HEAD}.bias"] += 0.5
    return {name: array.astype(np.float16) for name, array in weights.items()}


def _checked(variant: Variant | None) -> Variant | None:
    if variant not in (None, *get_args(Variant)):
        raise InputError(f"There is no decoder kind {variant!r}; choose taehv or lighttae.")
    return variant

"""The sizes of the tiny decoder."""

from dataclasses import dataclass
from typing import Literal

Variant = Literal["taehv", "lighttae"]
"""TAEHV decodes the DiT's latents as they are, and LightTAE those of the Wan VAE. Their tensors look alike."""

LEVELS = (3, 9, 15)  # the first layer of each: three Mem, then Up, Grow and Conv
HEAD = 22


@dataclass(frozen=True)
class TaehvConfig:
    """`widths` are those of the three levels and of the full-size frame. Without a `variant`, a run finds it out."""

    widths: tuple[int, ...] = (256, 128, 64, 64)
    variant: Variant | None = None

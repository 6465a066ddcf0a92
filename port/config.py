"""The sizes of a model and the settings of a run: plain data, shared by the port and the reference."""

from dataclasses import dataclass
from typing import Literal

Precision = Literal["f16", "f32", "int8"]
Float = Literal["f16", "f32"]

HEAD_DIM = 128
LATENT_CHANNELS = 16
TEXT_ROWS = 512
FPS = 16


def float_type(precision: Precision) -> Float:
    """The type of the operands that are not quantised."""
    return "f32" if precision == "f32" else "f16"


@dataclass(frozen=True)
class TextConfig:
    """A T5 encoder. Its attention is `heads * head_dim` wide, which need not be `dim`."""

    vocab: int
    dim: int
    heads: int
    head_dim: int
    ffn_dim: int
    layers: int
    shared_positions: bool = False  # T5 keeps one position table, in block 0; umT5 has one a block


@dataclass(frozen=True)
class SsmConfig:
    """A Mamba-2 mixer of inner width `expand * dim`, in heads of `head_dim`."""

    state: int
    groups: int
    head_dim: int
    conv: int
    expand: int


@dataclass(frozen=True)
class DiTConfig:
    """The diffusion transformer. Blocks listed in `ssm_blocks` have `ssm.*` in place of `self_attn.*`."""

    dim: int
    ffn_dim: int
    layers: int
    text_dim: int
    ssm: SsmConfig | None = None
    ssm_blocks: tuple[int, ...] = ()

    @property
    def heads(self) -> int:
        return self.dim // HEAD_DIM


@dataclass(frozen=True)
class VaeConfig:
    """The video VAE, of base width `dim`."""

    dim: int


@dataclass(frozen=True)
class ModelConfig:
    dit: DiTConfig
    text: TextConfig
    vae: VaeConfig


@dataclass(frozen=True)
class Settings:
    """How a clip is sized and sampled. `window` and `sink` count latent frames; a window of -1 means none."""

    max_area: int = 480 * 832
    frames: int = 81
    chunk_size: int = 4
    window: int = 18
    sink: int = 6
    shift: float = 5.0
    timestep_indices: tuple[int, ...] = (0, 250, 500, 750)

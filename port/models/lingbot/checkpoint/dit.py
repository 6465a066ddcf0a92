"""The DiT's tensors: their names and shapes, and the sizes in those."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from port.checkpoint.components import Component, Stated
from port.checkpoint.documents import validated
from port.checkpoint.names import Naming
from port.checkpoint.shapes import Shapes, common_size, count_blocks, first_tensors, layer, under
from port.checkpoint.weights import Entries
from port.errors import CheckpointError
from port.models.lingbot.config import HEAD_DIM, DiTConfig
from port.models.mamba.checkpoint import mixer_shapes
from port.models.mamba.config import SsmConfig
from port.models.wan_vae.config import LATENT_CHANNELS

INPUT_CHANNELS = 36
RAY_FEATURES = 1536
TIME_FEATURES = 256
SUPPORTED = "worldport runs LingBot-World v2 causal-fast, such as robbyant/lingbot-world-v2-1.3b-causal-fast."

_Size = Annotated[int, Field(gt=0, le=65536)]


class _SsmSizes(BaseModel):
    """What shapes do not determine of a state-space block."""

    model_config = ConfigDict(strict=True, extra="forbid")

    state: _Size
    groups: _Size
    head_dim: _Size
    conv: _Size
    expand: _Size


class _StatedSizes(BaseModel):
    ssm: _SsmSizes


def dit_shapes(config: DiTConfig) -> Shapes:
    dim = config.dim
    shapes = {
        **layer("patch_embedding", dim, INPUT_CHANNELS, 1, 2, 2),
        **layer("patch_embedding_wancamctrl", dim, RAY_FEATURES),
        **layer("c2ws_hidden_states_layer1", dim, dim),
        **layer("c2ws_hidden_states_layer2", dim, dim),
        **layer("text_embedding.0", dim, config.text_dim),
        **layer("text_embedding.2", dim, dim),
        **layer("time_embedding.0", dim, TIME_FEATURES),
        **layer("time_embedding.2", dim, dim),
        **layer("time_projection.1", 6 * dim, dim),
    }
    for index in range(config.layers):
        shapes |= under(f"blocks.{index}", _dit_block(config, config.ssm if index in config.ssm_blocks else None))
    return shapes | {"head.modulation": (1, 2, dim)} | layer("head.head", 4 * LATENT_CHANNELS, dim)


def _dit_block(config: DiTConfig, ssm: SsmConfig | None) -> Shapes:
    dim = config.dim
    return {
        "modulation": (1, 6, dim),
        **(under("ssm", mixer_shapes(dim, ssm)) if ssm else under("self_attn", _attention(dim))),
        "norm3.weight": (dim,),
        "norm3.bias": (dim,),
        **under("cross_attn", _attention(dim)),
        **layer("ffn.0", config.ffn_dim, dim),
        **layer("ffn.2", dim, config.ffn_dim),
        **layer("cam_injector_layer1", dim, dim),
        **layer("cam_injector_layer2", dim, dim),
        **layer("cam_scale_layer", dim, dim),
        **layer("cam_shift_layer", dim, dim),
    }


def _attention(dim: int) -> Shapes:
    projections = {name: shape for letter in "qkvo" for name, shape in layer(letter, dim, dim).items()}
    return projections | {"norm_q.weight": (dim,), "norm_k.weight": (dim,)}


def _sizes(entries: Entries, where: object, stated: Stated) -> DiTConfig:
    _require_supported(entries, where)
    dim = common_size(entries, where, r"patch_embedding\.bias|blocks\.\d+\.norm3\..+", "patch_embedding.bias")
    if dim % HEAD_DIM:
        raise CheckpointError(f"{where}: the DiT's width {dim} is not a multiple of {HEAD_DIM}. {SUPPORTED}")
    layers = count_blocks(entries, where)
    mixers = {name.partition(".ssm.")[0] for name in entries if ".ssm." in name}
    ssm_blocks = tuple(index for index in range(layers) if f"blocks.{index}" in mixers)
    return DiTConfig(
        dim=dim,
        ffn_dim=common_size(entries, where, r"blocks\.\d+\.ffn\.0\..+", "blocks.0.ffn.0.weight"),
        layers=layers,
        text_dim=common_size(entries, where, r"text_embedding\.0\.weight", "text_embedding.0.weight", axis=1),
        ssm=_ssm_sizes(stated, dim, f"{where} has a state-space block") if ssm_blocks else None,
        ssm_blocks=ssm_blocks,
    )


def _ssm_sizes(stated: Stated, dim: int, where: str) -> SsmConfig:
    advice = 'A config.json beside the weights must give "ssm" with exactly state, groups, head_dim, conv and expand.'
    ssm = SsmConfig(**dict(validated(_StatedSizes, stated, where, advice).ssm))
    if ssm.expand * dim % (ssm.head_dim * ssm.groups):
        raise CheckpointError(
            f"{where}, whose inner width of {ssm.expand * dim} cannot be cut into {ssm.groups} groups of heads "
            f'{ssm.head_dim} wide. Correct "ssm" in config.json.'
        )
    return ssm


def _require_supported(entries: Entries, where: object) -> None:
    patch, rays = entries.get("patch_embedding.weight"), entries.get("patch_embedding_wancamctrl.weight")
    if not any(name.startswith("patch_embedding") for name in entries):
        cause = f"it has no patch_embedding, and {first_tensors(entries)}"
    elif not any("cam" in name for name in entries):
        cause = "it has no camera layers, like a plain Wan model"
    elif patch and len(patch.shape) == 5 and patch.shape[1] != INPUT_CHANNELS:
        cause = f"patch_embedding.weight takes {patch.shape[1]} channels, not {INPUT_CHANNELS}"
    elif rays and len(rays.shape) == 2 and rays.shape[1] != RAY_FEATURES:
        cause = f"patch_embedding_wancamctrl.weight takes {rays.shape[1]} features, not {RAY_FEATURES} of camera rays"
    else:
        return
    raise CheckpointError(f"{where} is not a supported model: {cause}. {SUPPORTED}")


DIT = Component(
    kind="lingbot-dit",
    title="DiT",
    naming=Naming(anchor=r"blocks\.\d"),
    sizes=_sizes,
    shapes=dit_shapes,
    folders=("transformers", "transformer", "diffusion_models"),
    file_pattern="",  # any file that is no other component's
)

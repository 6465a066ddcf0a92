"""Reads a network's sizes off its tensors' shapes, and checks every tensor against those sizes."""

import re
from collections import Counter

from port.checkpoint.shapes import INPUT_CHANNELS, RAY_FEATURES, Shapes, dit_shapes, text_shapes, vae_shapes
from port.checkpoint.weights import DTYPES, FP8, Entries
from port.config import HEAD_DIM, DiTConfig, SsmConfig, TextConfig, VaeConfig
from port.errors import CheckpointError

REDOWNLOAD = "Download it again, or check that it belongs to LingBot-World v2."
SUPPORTED = "worldport runs LingBot-World v2 causal-fast; docs/checkpoints.md names the releases."
_MOST_BLOCKS = 1024


def dit_config(entries: Entries, where: object, ssm: SsmConfig | None) -> DiTConfig:
    """The sizes of a complete, well-formed DiT; anything else is an error. Shapes do not determine `ssm`."""
    _require_supported_dit(entries, where)
    layers = _count_blocks(entries, where)
    ssm_blocks = tuple(index for index in range(layers) if any(n.startswith(f"blocks.{index}.ssm.") for n in entries))
    config = DiTConfig(
        dim=_size(entries, where, r"patch_embedding\.bias|blocks\.\d+\.norm3\..+", "patch_embedding.bias"),
        ffn_dim=_size(entries, where, r"blocks\.\d+\.ffn\.0\..+", "blocks.0.ffn.0.weight"),
        layers=layers,
        text_dim=_size(entries, where, r"text_embedding\.0\.weight", "text_embedding.0.weight", axis=1),
        ssm=ssm if ssm_blocks else None,
        ssm_blocks=ssm_blocks,
    )
    if config.dim % HEAD_DIM:
        raise CheckpointError(f"{where}: the DiT's width {config.dim} is not a multiple of {HEAD_DIM}. {SUPPORTED}")
    if ssm_blocks:
        _require_usable_ssm(config, where)
    check_tensors(entries, dit_shapes(config), where)
    return config


def text_config(entries: Entries, where: object, shared_positions: bool = False) -> TextConfig:
    """The sizes of a complete, well-formed T5 or umT5 encoder; anything else is an error."""
    table = r"blocks\.\d+\.pos_embedding\.embedding\.weight"
    heads = _size(entries, where, table, "blocks.0.pos_embedding.embedding.weight", axis=1)
    config = TextConfig(
        vocab=_size(entries, where, r"token_embedding\.weight", "token_embedding.weight"),
        dim=_size(entries, where, r".*norm\d?\.weight", "norm.weight"),
        heads=heads,
        head_dim=max(1, _size(entries, where, r"blocks\.\d+\.attn\.[qkv]\.weight", "blocks.0.attn.q.weight") // heads),
        ffn_dim=_size(entries, where, r"blocks\.\d+\.ffn\.(fc1|gate\.0)\.weight", "blocks.0.ffn.fc1.weight"),
        layers=_count_blocks(entries, where),
        shared_positions=shared_positions,
    )
    check_tensors(entries, text_shapes(config), where)
    return config


def vae_config(entries: Entries, where: object) -> VaeConfig:
    """The width of a complete, well-formed Wan 2.1 VAE; anything else is an error."""
    if "conv2.bias" in entries and entries["conv2.bias"].shape == (48,):
        raise CheckpointError(f"{where} is the Wan 2.2 VAE (48 latent channels), not supported. Use Wan2.1_VAE.pth.")
    config = VaeConfig(_size(entries, where, r"encoder\.conv1\..+|decoder\.head\.0\.gamma", "encoder.conv1.weight"))
    check_tensors(entries, vae_shapes(config), where)
    return config


def check_tensors(entries: Entries, shapes: Shapes, where: object) -> None:
    """Requires exactly the tensors of `shapes`, in floating-point types."""
    missing = [name for name in shapes if name not in entries]
    unknown = [name for name in entries if name not in shapes]
    if missing:
        instead = f" It has the unknown {_some(unknown)}." if unknown else ""
        raise CheckpointError(f"{where} lacks the {_some(missing)}.{instead} {REDOWNLOAD}")
    if unknown:
        raise CheckpointError(
            f"{entries[unknown[0]].origin} has the unknown {_some(unknown)}, which the model would ignore. "
            "Remove what does not belong (merge a LoRA into its weights first), or use the original release."
        )
    for name, shape in shapes.items():
        entry = entries[name]
        if entry.shape != shape:
            raise CheckpointError(
                f"{entry.origin}: {name} has shape {list(entry.shape)}, but the model needs {list(shape)}. {REDOWNLOAD}"
            )
        if entry.dtype not in (*DTYPES.values(), *FP8):
            raise CheckpointError(
                f"{entry.origin}: {name} has type {entry.dtype}, which is not supported. "
                "Use weights in F32, F16, BF16 or fp8."
            )


def _require_supported_dit(entries: Entries, where: object) -> None:
    patch, rays = entries.get("patch_embedding.weight"), entries.get("patch_embedding_wancamctrl.weight")
    if not any(name.startswith("patch_embedding") for name in entries):
        cause = (
            f"it has no patch_embedding, and starts with the {_some(list(entries)[:2])}" if entries else "it is empty"
        )
    elif not any("cam" in name for name in entries):
        cause = "it has no camera layers, like a plain Wan model"
    elif patch and len(patch.shape) == 5 and patch.shape[1] != INPUT_CHANNELS:
        cause = f"patch_embedding.weight takes {patch.shape[1]} channels, not {INPUT_CHANNELS}"
    elif rays and len(rays.shape) == 2 and rays.shape[1] != RAY_FEATURES:
        cause = f"patch_embedding_wancamctrl.weight takes {rays.shape[1]} features, not {RAY_FEATURES} of camera rays"
    else:
        return
    raise CheckpointError(f"{where} is not a supported model: {cause}. {SUPPORTED}")


def _require_usable_ssm(config: DiTConfig, where: object) -> None:
    ssm = config.ssm
    if ssm is None:
        raise CheckpointError(
            f"{where}: block {config.ssm_blocks[0]} is a state-space block, but nothing gives its sizes. Add "
            '"ssm" with state, groups, head_dim, conv and expand to a config.json beside the weights.'
        )
    if ssm.expand * config.dim % (ssm.head_dim * ssm.groups):
        raise CheckpointError(
            f"{where}: an inner width of {ssm.expand * config.dim} cannot be cut into {ssm.groups} groups of heads "
            f'{ssm.head_dim} wide. Correct "ssm" in config.json.'
        )


def _size(entries: Entries, where: object, pattern: str, example: str, axis: int = 0) -> int:
    """The size that most of the matching tensors have, so that one misshapen tensor is the one blamed."""
    shapes = [entry.shape for name, entry in entries.items() if re.fullmatch(pattern, name)]
    if not shapes:
        raise CheckpointError(f"{where} lacks the tensor {example}. {REDOWNLOAD}")
    sizes = Counter(shape[axis] for shape in shapes if len(shape) > axis and shape[axis])
    if not sizes:
        raise CheckpointError(f"{where}: {example} has the impossible shape {list(shapes[0])}. {REDOWNLOAD}")
    return sizes.most_common(1)[0][0]


def _count_blocks(entries: Entries, where: object) -> int:
    """One more than the last block's number. A lone tensor does not make a block: it is reported as unknown."""
    tensors = Counter(int(match[1]) for name in entries if (match := re.match(r"blocks\.([0-9]{1,9})\.", name)))
    layers = 1 + max((index for index, count in tensors.items() if count > 1), default=0)
    if layers > _MOST_BLOCKS:
        raise CheckpointError(
            f"{where} numbers its blocks up to {layers - 1}; the limit is {_MOST_BLOCKS}. {REDOWNLOAD}"
        )
    return layers


def _some(names: list[str]) -> str:
    if len(names) == 1:
        return f"tensor {names[0]}"
    return f"tensors {', '.join(names[:3])}" + (f" and {len(names) - 3} more" if len(names) > 3 else "")

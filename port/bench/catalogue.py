"""The problems that `port bench` times: the 1.3B model's shapes at 832×464, and well-known ones for the library."""

import difflib
from collections.abc import Callable, Sequence

from port.bench import families, int8
from port.bench.problem import Problem
from port.errors import InputError
from port.gpu import DType

Sizes = tuple[int, ...]

_TOKENS, _KEYS = 4 * 1508, 18 * 1508

# The builder, its sizes on a GPU, and its sizes on a CPU adapter.
_CATALOGUE: dict[str, tuple[Callable[..., Problem], Sizes, Sizes]] = {
    "linear/qkv": (families.linear_layer, (_TOKENS, 1536, 4608), (100, 64, 192)),
    "linear/projection": (families.linear_layer, (_TOKENS, 1536, 1536), (100, 64, 64)),
    "linear/ffn-up": (families.linear_layer, (_TOKENS, 1536, 8960), (100, 64, 384)),
    "linear/ffn-down": (families.linear_layer, (_TOKENS, 8960, 1536), (100, 384, 64)),
    "attention/self": (families.flash_attention, (_TOKENS, _KEYS, 12, 128), (60, 270, 2, 32)),
    "attention/cross": (families.flash_attention, (_TOKENS, 512, 12, 128), (60, 32, 2, 32)),
    "conv3d/96": (families.frame_conv, (464, 832, 96), (32, 48, 8)),
    "conv3d/192": (families.frame_conv, (232, 416, 192), (16, 24, 16)),
    "conv3d/384": (families.frame_conv, (116, 208, 384), (8, 12, 32)),
    "norm/layer": (families.layer_norm, (_TOKENS, 1536), (100, 64)),
    "norm/rms-silu": (families.rms_norm_silu, (464 * 832, 96), (1000, 16)),
    "ssm/long": (families.scan, (8, 4096, 24, 64, 128), (2, 200, 2, 8, 16)),
    "conv2d/stem-7x7": (families.image_conv, (32, 224, 3, 64, 7, 2, 1), (1, 32, 3, 32, 7, 2, 1)),
    "conv2d/3x3-64": (families.image_conv, (64, 56, 64, 64, 3, 1, 1), (2, 14, 8, 32, 3, 1, 1)),
    "conv2d/3x3-256": (families.image_conv, (16, 64, 256, 256, 3, 1, 1), (1, 8, 32, 32, 3, 1, 1)),
    "conv2d/1x1": (families.image_conv, (64, 28, 512, 128, 1, 1, 1), (2, 14, 64, 32, 1, 1, 1)),
    "conv2d/grouped": (families.image_conv, (32, 56, 128, 128, 3, 1, 32), (1, 14, 16, 16, 3, 1, 4)),
    "conv2d/depthwise-3x3": (families.image_conv, (64, 56, 144, 144, 3, 1, 144), (2, 14, 16, 16, 3, 1, 16)),
    "conv2d/depthwise-7x7": (families.image_conv, (64, 56, 96, 96, 7, 1, 96), (2, 14, 8, 8, 7, 1, 8)),
    "transformer-block/vit-base": (families.transformer_block, (197, 768, 3072, 12), (50, 64, 128, 2)),
    "linear-backward/ffn-up": (families.linear_backward, (_TOKENS, 1536, 8960), (96, 64, 128)),
    "relu-backward/dense": (families.relu_backward, (_TOKENS, 8960, _TOKENS), (100, 384, 100)),
    "relu-backward/broadcast": (families.relu_backward, (_TOKENS, 8960, 1), (100, 384, 1)),
}

# What `--precision int8` quantises: these builders add the 8-bit strategies.
_WITH_INT8: dict[str, Callable[..., Problem]] = {
    **{name: int8.linear_layer for name in _CATALOGUE if name.startswith("linear/")},
    "attention/self": int8.cached_attention,
}


def select_names(wanted: Sequence[str]) -> list[str]:
    """The problems named, or of the families named; all of them if none is."""
    family = {name: name.partition("/")[0] for name in _CATALOGUE}
    known = [*dict.fromkeys(family.values()), "e2e"]
    for name in wanted:
        if name not in (*known, *_CATALOGUE):
            close = "".join(
                f" Did you mean {guess}?" for guess in difflib.get_close_matches(name, [*known, *family], 1)
            )
            raise InputError(f"There is no benchmark named {name!r}.{close} Choose from {', '.join(known)}.")
    return [name for name in _CATALOGUE if not wanted or name in wanted or family[name] in wanted]


def build_problem(name: str, dtype: DType, small: bool, int8: bool = False) -> Problem:
    build, full_sizes, small_sizes = _CATALOGUE[name]
    if int8:
        build = _WITH_INT8.get(name, build)
    return build(name, dtype, *(small_sizes if small else full_sizes))

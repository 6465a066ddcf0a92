"""Seeded weights, scaled so that activations stay of order one and every input reaches the output."""

import hashlib
import math
import re
from functools import cache
from statistics import NormalDist
from typing import Any

import numpy as np

from port.checkpoint.threads import in_parallel
from port.checkpoint.weights import Shape
from port.models.lingbot.config import ModelConfig

_PIECE = 1 << 24  # values that share a generator; pieces are drawn in parallel
_STEP = 1 << 18  # values drawn at once, few enough to stay in the processor's cache

# (mean, standard deviation) of the tensors that are not matrices or kernels. The first match counts.
_LEVELS = {
    r"norm_[qk]\.weight": (1.55, 0.15),  # attention logits get a spread of 1.55²
    r"norm\d?\.weight|gamma|ssm\.D": (1.0, 0.1),
    r"embedding\.embedding\.weight|token_embedding\.weight": (0.0, 1.0),
    r"head\.modulation": (0.0, 0.3),
    r"modulation": (0.0, 0.2),
    r"dt_bias": (-1.5, 0.5),  # steps near 0.25 and rates near 0.4: the state lasts about ten frames
    r"A_log": (-1.0, 0.7),
}
_GATES = np.array([0, 0, 0.8, 0, 0, 0.8]).reshape(1, 6, 1)  # added to a block's modulation, to open its branches

# How much a layer amplifies a white input; 1 unless listed.
_GAINS = {
    "dit": {
        r"patch_embedding_wancamctrl|time_embedding\.0|self_attn\.o": 1.6,
        r"text_embedding\.2": 1.5,
        r"cross_attn\.o": 1.2,
        r"head\.head": 0.9,
        r"time_embedding\.2": 0.7,
        r"time_projection\.1": 0.5,
        r"cam_shift_layer": 0.25,
        r"cam_scale_layer": 0.2,
    },
    "text": {r"attn\.o|ffn\.fc2": 0.7},
    "vae": {
        r"encoder\.conv1|encoder\.head\.2": 2.0,
        r"^conv1|residual\.2": 1.5,
        r"to_qkv": 1.3,
        r"residual\.6|upsamples\.\d+\.resample\.1": 0.8,
        r"proj": 0.7,
        r"decoder\.head\.2": 0.55,
        r"^conv2": 0.4,
    },
}
# These add to, or multiply, a residual stream once a block, so they shrink as blocks are added.
_BRANCH_ENDS = r"attn\.o|ffn\.2|ffn\.fc2|out_proj|cam_scale_layer|cam_shift_layer"


def distribution(config: ModelConfig, part: str, name: str, shape: Shape) -> tuple[float, float]:
    """The mean and standard deviation of one tensor."""
    for pattern, level in _LEVELS.items():
        if re.search(f"({pattern})$", name):
            return level
    layer, _, kind = name.rpartition(".")
    std = 0.1 if kind == "bias" else _gain(config, part, layer) / math.sqrt(math.prod(shape[1:]))
    if re.search(f"({_BRANCH_ENDS})$", layer):
        std *= min(1.0, math.sqrt(2 / (config.dit.layers if part == "dit" else config.text.layers)))
    return 0.0, std


def _gain(config: ModelConfig, part: str, layer: str) -> float:
    if part == "text" and layer.endswith("attn.q"):
        return 1.8 / math.sqrt(config.text.head_dim)  # T5 does not scale its logits
    return next((gain for pattern, gain in _GAINS[part].items() if re.search(f"({pattern})$", layer)), 1.0)


def draw(config: ModelConfig, part: str, name: str, shape: Shape, dtype: np.dtype[Any], seed: int) -> np.ndarray:
    """One tensor, which depends on its name and the seed but not on what was drawn before."""
    mean, std = distribution(config, part, name, shape)
    values = (mean + std * _quantiles()).astype(dtype)
    key = int.from_bytes(hashlib.sha256(f"{seed}/{part}/{name}".encode()).digest()[:16])
    tensor = _choose(values, math.prod(shape), key).reshape(shape)
    if re.fullmatch(r"blocks\.\d+\.modulation", name):
        return np.asarray(tensor.astype(np.float32) + _GATES, dtype=dtype)
    return tensor


@cache
def _quantiles() -> np.ndarray:
    normal = NormalDist()
    return np.array([normal.inv_cdf((index + 0.5) / 65536) for index in range(65536)], np.float32)


def _choose(values: np.ndarray, count: int, key: int) -> np.ndarray:
    """Picks from 65536 values with 16 random bits each: several times faster than drawing and rounding normals."""
    table = values.view(f"u{values.itemsize}")
    chosen = np.empty(count, table.dtype)

    def fill(first: int) -> None:
        generator = np.random.SFC64([key, first])
        for start in range(first, min(first + _PIECE, count), _STEP):
            step = chosen[start : start + _STEP]
            picks = np.asarray(generator.random_raw(-(-step.size // 4))).view(np.uint16)
            np.take(table, picks[: step.size], out=step, mode="wrap")

    in_parallel(fill, range(0, count, _PIECE))
    return chosen.view(values.dtype)

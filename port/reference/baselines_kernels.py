"""Eager PyTorch on the work of each kernel benchmark, with inputs of the same shapes, types and spread.

An op's function in library.py is timed as it is, unless PyTorch has a faster way to do the same work.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor

from port.reference import library
from port.reference.arithmetic import tf32
from port.reference.baselines import median_seconds
from port.reference.baselines_attention import fastest_attention
from port.reference.layers import Attend
from port.reference.scan_baseline import chunked_scan

Work = Callable[[], object]

_DTYPES = {"f16": torch.float16, "f32": torch.float32}
_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}
_CHUNK_SIZES = (32, 64, 128, 256)


def time_kernel(
    device: torch.device,
    function: str,
    inputs: Mapping[str, tuple[tuple[int, ...], str, float, float]],
    dtype: str,
    params: Mapping[str, Any],
) -> dict[str, Any]:
    """`inputs` are (shape, type, standard deviation, mean), and `dtype` is the type of products. f32 is not TF32."""
    torch.backends.cudnn.benchmark = True
    tensors = {
        name: torch.empty(shape, dtype=_DTYPES[kind], device=device).normal_(mean, std)
        for name, (shape, kind, std, mean) in inputs.items()
    }
    if "weight" in tensors and tensors["weight"].ndim in _CHANNELS_LAST:
        tensors["weight"] = tensors["weight"].contiguous(memory_format=_CHANNELS_LAST[tensors["weight"].ndim])
    seconds = partial(median_seconds, device, samples=15 if device.type == "cuda" else 3)
    with tf32(False):
        if function == "attention":
            with fastest_attention(**tensors) as backend:
                return {"seconds": seconds(partial(Attend(), **tensors)), "choice": f"{backend} attention"}
        if function == "scan":
            return _time_scan(device, state=tensors.pop("pool"), **tensors)
        return {"seconds": seconds(_work(function, _DTYPES[dtype], tensors, params))}


def _time_scan(device: torch.device, **tensors: Tensor) -> dict[str, Any]:
    seconds = {size: median_seconds(device, partial(chunked_scan, **tensors, chunk=size), 3) for size in _CHUNK_SIZES}
    best = min(seconds, key=seconds.__getitem__)
    return {"seconds": seconds[best], "choice": f"chunks of {best}", "seconds_by_chunk_size": seconds}


def _work(function: str, dtype: torch.dtype, tensors: Mapping[str, Tensor], params: Mapping[str, Any]) -> Work:
    if function == "layer_norm":  # it reads f32, and writes the operand of a product
        return lambda: library.layer_norm(**tensors).to(dtype)
    operands = {name: tensor.to(dtype) for name, tensor in tensors.items()}
    return partial(_FASTER.get(function) or getattr(library, function), **operands, **params)


_FASTER: dict[str, Callable[..., object]] = {
    "conv3d": lambda bias, **others: library.conv3d(bias=None, **others),  # the time is then cuDNN's alone
    "linear_backward": lambda dy, x, weight: (dy @ weight, dy.T @ x, dy.sum(0)),
    "relu_backward": lambda dy, x: torch.ops.aten.threshold_backward(dy, x, 0),
}

"""The 8-bit strategies, as the DiT runs them. Weights and cache are quantised beforehand, the input in the time."""

from dataclasses import replace

import numpy as np

from port.bench import families
from port.bench.problem import Arrays, Problem, Run, on_both_paths
from port.config import HEAD_DIM
from port.gpu import Device, DType
from port.models.lingbot.networks.cache import Balances, ByteCache
from port.nn.layers import Linear
from port.nn.loader import Loader


def _linear(device: Device, arrays: Arrays) -> Run:
    x = device.upload(arrays["x"])
    layer = Linear(Loader(device, arrays, x.dtype), int8=True)
    return lambda: [layer(x)]


def _attention(device: Device, arrays: Arrays) -> Run:
    q, keys = device.upload(arrays["q"]), len(arrays["k"])
    ones = device.upload(np.ones(q.shape[1:], np.float32))
    cache = ByteCache(Balances(ones, ones), frame_tokens=keys, slots=1, sink=0, dtype=q.dtype)
    with cache.writing(slice(None)) as rows:
        for tensor, name in zip(rows, "kv", strict=True):
            device.write(tensor, arrays[name])
    return lambda: [cache.attend(q, 1)]


def linear_layer(name: str, dtype: DType, *sizes: int) -> Problem:
    problem = families.linear_layer(name, dtype, *sizes)
    added = [each._replace(quantized=("weight",)) for each in on_both_paths(_linear, prefix="int8, ")]
    return replace(problem, strategies=[*problem.strategies, *added])


def cached_attention(name: str, dtype: DType, queries: int, keys: int, heads: int, _: int) -> Problem:
    """Heads are as wide as the cache's, on a CPU too."""
    problem = families.flash_attention(name, dtype, queries, keys, heads, HEAD_DIM)
    added = [each._replace(quantized=("k", "v")) for each in on_both_paths(_attention, prefix="int8, ")]
    return replace(problem, strategies=[*problem.strategies, *added])

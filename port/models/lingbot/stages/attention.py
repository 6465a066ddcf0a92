"""Self-attention: the rotation of queries and keys, the kernel, and the cache."""

from collections.abc import Iterator

import numpy as np

from port.gpu import Tensor
from port.models.lingbot.networks.cache import KVCache
from port.models.lingbot.networks.quantized import ByteCache
from port.models.lingbot.stages.common import in_floats, leaf, rows, side_by_side
from port.models.lingbot.stages.passes import Pass
from port.models.lingbot.stages.session import Session
from port.ops.quantize import Operand, Quantized, quantize
from port.verify.dump import Call
from port.verify.stage import Check
from port.verify.tolerances import Mode


def rope(session: Session) -> Iterator[Check]:
    return session.each(_rope, "blocks.#.self_attn.rope_q")


def _rope(session: Session, call: Call) -> Iterator[Check]:
    """One kernel takes the norms, turns queries and keys, and writes the cache."""
    path, step = call.module.removesuffix(".rope_q"), Pass(session, call.index)
    qkv = np.hstack([step[f"{path}.{name}"].output.array for name in "qkv"])
    cache, turned = step.empty_cache(path), step[f"{path}.rope_k"].output
    if isinstance(cache, ByteCache):
        cache.center(session.target.operand(turned.array))
    q = session.block(path).self_attn.rotate(session.target.operand(qkv), step.positions, cache)
    yield Check(call.output, q, tolerance=session.tolerance_over(call.output))
    runs = cache.runs(step.positions.first_frame, step.positions.grid[0])
    k = np.concatenate([cache.read(kept)[0].numpy() for _, kept in runs])
    yield Check(turned, k, tolerance=session.tolerance_over(turned))


def attention(session: Session) -> Iterator[Check]:
    return session.each(_attention, "blocks.#.self_attn")


def _attention(session: Session, call: Call) -> Iterator[Check]:
    path, step, operand = call.module, Pass(session, call.index), session.target.operand
    layer = session.block(path).self_attn
    yield from side_by_side(session, [step.get(f"{path}.{name}") for name in "qkv"], layer.qkv)
    if kernel := step.get(f"{path}.attend"):
        attended = _attend(step.golden_cache(kernel), operand(kernel.input.array), step.end_frame)
        yield Check(kernel.output, in_floats(attended, layer.o))
    yield from leaf(session, step.get(f"{path}.o"), layer.o)
    cache = step.cache(path)
    yield Check(call.output, layer(operand(rows(step[f"{path}.q"].input)), step.positions, cache))
    yield from cache_contents(step, path, cache, "isolated")


def _attend(cache: KVCache, q: Tensor, end_frame: int) -> Operand:
    """Over 8-bit values, the kernel that merges the splits also rounds the result."""
    if not isinstance(cache, ByteCache):
        return cache.attend(q, end_frame)
    queries, scales = quantize(q, cache.balances.keys, inverse=True), q.device.empty((len(q),), "f32")
    return Quantized(cache.attend_rounded(queries.values, queries.scales, scales, end_frame), scales)


def cache_contents(step: Pass, path: str, cache: KVCache, mode: Mode) -> Iterator[Check]:
    """What the cache holds after a pass, against the keys and values that the reference attended to."""
    if kernel := step.get(f"{path}.attend"):
        held = zip(kernel.inputs[1:], cache.read(cache.visible(step.end_frame)), ("keys", "values"), strict=True)
        for golden, got, what in held:
            tolerance = step.session.tolerance_over(golden, mode)
            yield Check(golden, got, mode=mode, tolerance=tolerance, label=f"cached {what}", module=path)

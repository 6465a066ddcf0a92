"""Self-attention: the rotation of queries and keys, the kernel, and the cache."""

from collections.abc import Iterator

import numpy as np

from port.models.lingbot.networks.cache import ByteCache, KVCache
from port.models.lingbot.stages.common import leaf, rows, side_by_side
from port.models.lingbot.stages.passes import Pass
from port.verify import int8
from port.verify.dump import Call, Golden
from port.verify.session import Session
from port.verify.stage import Check
from port.verify.tolerances import Limit, Mode


def rope(session: Session) -> Iterator[Check]:
    return session.each(_rope, "blocks.#.self_attn.rope_q")


def _rope(session: Session, call: Call) -> Iterator[Check]:
    """One kernel takes the norms, turns queries and keys, and writes the cache."""
    path, step = call.module.removesuffix(".rope_q"), Pass(session, call.index)
    qkv = np.hstack([step[f"{path}.{name}"].output.array for name in "qkv"])
    cache = step.empty_cache(path)
    q = session.block(path).self_attn.rotate(session.target.operand(qkv), step.positions, cache)
    yield Check(call.output, q, limit=session.limit_over(call.output))
    runs = cache.runs(step.positions.first_frame, step.positions.grid[0])
    k = np.concatenate([cache.read(kept)[0].numpy() for _, kept in runs])
    turned = step[f"{path}.rope_k"].output
    limit = int8.ONE_ROUNDING if session.target.int8 else session.limit_over(turned)
    yield Check(turned, k, limit=_held(limit, cache, "keys", turned))


def attention(session: Session) -> Iterator[Check]:
    return session.each(_attention, "blocks.#.self_attn")


def _attention(session: Session, call: Call) -> Iterator[Check]:
    path, step, operand = call.module, Pass(session, call.index), session.target.operand
    layer = session.block(path).self_attn
    yield from side_by_side(session, [step.get(f"{path}.{name}") for name in "qkv"], layer.qkv)
    if kernel := step.get(f"{path}.attend"):
        whole = step.golden_cache(kernel)
        limit = _held(session.limit(kernel.output), whole, "values", kernel.inputs[2])
        yield Check(kernel.output, whole.attend(operand(kernel.input.array), step.end_frame), limit=limit)
    yield from leaf(session, step.get(f"{path}.o"), layer.o)
    cache = step.cache(path)
    yield Check(call.output, layer(operand(rows(step[f"{path}.q"].input)), step.positions, cache))
    yield from cache_contents(step, path, cache, "isolated")


def cache_contents(step: Pass, path: str, cache: KVCache, mode: Mode) -> Iterator[Check]:
    """What the cache holds after a pass, against the keys and values that the reference attended to."""
    if kernel := step.get(f"{path}.attend"):
        held = zip(kernel.inputs[1:], cache.read(cache.visible(step.end_frame)), ("keys", "values"), strict=True)
        for golden, got, what in held:
            limit = step.session.limit_over(golden, mode)
            if step.session.target.int8 and (product := step.get(f"{path}.{what[0]}")):
                # The cache's own noise was measured with the earlier chunks' entries exact.
                limit = limit.at_least(step.session.limit(product.output, mode))
            limit = _held(limit, cache, what, golden)
            yield Check(golden, got, mode=mode, limit=limit, label=f"cached {what}", module=path)


def _held(limit: Limit, cache: KVCache, what: str, golden: Golden) -> Limit:
    """The limit once the golden keys or values have been through this cache."""
    return int8.in_cache(limit, golden, getattr(cache.balances, what)) if isinstance(cache, ByteCache) else limit

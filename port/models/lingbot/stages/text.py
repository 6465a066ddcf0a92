"""The text encoder: the leaves of each stored block, that block, then the whole chain."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from port.gpu import Tensor
from port.models.lingbot.stages.common import leaf, rows
from port.models.lingbot.stages.session import Session
from port.models.t5.encoder import TextBlock
from port.ops.attention import attention, position_bias
from port.verify.dump import Call
from port.verify.stage import Check


def text_encoder(session: Session) -> Iterator[Check]:
    for call in session.calls("text.blocks.#"):
        if call.children:
            yield from _block(session, call)
    for call in session.calls("text"):
        if not session.wants(call.module):
            continue
        ids = _token_ids(call)
        with session.tap.listening() as heard:
            encoded = session.networks.text_encoder()(ids)
        for path, got in heard.items():
            if block := session.beside(call, f"text.{path}"):
                yield Check(block.output, got, mode="accumulated", rows=len(ids))
        yield Check(call.output, encoded, rows=len(ids))


def _token_ids(call: Call) -> np.ndarray:
    """Upstream pads with id 0 and masks the padding, which equals leaving it out."""
    return np.trim_zeros(call.input.array.ravel(), "b")


def _block(session: Session, call: Call) -> Iterator[Check]:
    weights = session.networks.loader(session.checkpoint.text).at(call.module.removeprefix("text."))
    block, f32 = TextBlock(weights, session.checkpoint.config.text), session.target.f32
    whole = session.beside(call, "text")
    length = len(_token_ids(whole)) if whole else len(rows(call.input))
    leaves: dict[str, Callable[[Tensor], Tensor]] = {"ffn.gate": partial(block.gate, activation="gelu")}
    leaves |= {"norm1": block.norm1, "attn.q": block.q, "attn.k": block.k, "attn.v": block.v, "attn.o": block.o}
    leaves |= {"norm2": block.norm2, "ffn.fc1": block.fc1, "ffn.fc2": block.fc2}
    for name, layer in leaves.items():
        yield from leaf(session, session.beside(call, f"{call.module}.{name}"), layer, f32=True)
    if kernel := session.beside(call, f"{call.module}.attn.attend"):
        q, k, v, bias = (f32(golden.array) for golden in kernel.inputs)
        yield Check(kernel.inputs[3], position_bias(block.pos_embedding, length), module=f"{call.module}.pos_embedding")
        yield Check(kernel.output, attention(q, k, v, bias=bias, scale=1.0))
    yield Check(call.output, block(f32(rows(call.input)[:length])), rows=length)

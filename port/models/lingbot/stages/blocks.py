"""The stages inside a DiT block. Each replays its leaves as the port fuses them, then the module as a whole."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from port.gpu import Tensor
from port.models.lingbot.networks.embeddings import TextEmbedding
from port.models.lingbot.stages.common import columns, in_floats, leaf, mlp_leaves, repeat_last_row, rows, side_by_side
from port.models.lingbot.stages.passes import Pass, prompt_rows
from port.models.lingbot.stages.session import Session, block_of
from port.ops.norm import film_layer_norm, modulated_norm
from port.ops.quantize import Operand
from port.verify.dump import Call
from port.verify.stage import Check

# A modulated norm: its rows of the block's modulation, and the module that gives its result or else one that takes it.
_MODULATED = {"norm1": (0, 1, "modulate1", "self_attn.q"), "norm2": (3, 4, "modulate2", "ffn")}


def norm(session: Session) -> Iterator[Check]:
    yield from session.each(_modulated_norm, "blocks.#.norm1", "blocks.#.norm2")
    for call in session.calls("blocks.#.norm3"):
        x = rows(call.input)
        _, normed = _film_and_norm(session, call, x, np.zeros((len(x), 2 * x.shape[1]), np.float16))
        yield Check(call.output, in_floats(normed, session.block(call.module).cross_attn.q))
    for call in session.calls("blocks.#.cross_attn.norm_?"):
        yield from leaf(session, call, getattr(session.block(call.module).cross_attn, call.module.rpartition(".")[2]))


def _modulated_norm(session: Session, call: Call) -> Iterator[Check]:
    (path, name), step, target = call.module.rsplit(".", 1), Pass(session, call.index), session.target
    shift, scale, giver, taker = _MODULATED[name]
    golden = given.output if (given := step.get(f"{path}.{giver}")) else step[f"{path}.{taker}"].input
    time, layers = step.time(path), session.block(path)
    product = layers.ffn.first if name == "norm2" else None if layers.ssm else layers.self_attn.qkv
    balance = product.balance if product else None
    got = modulated_norm(target.f32(rows(call.input)), time[scale], time[shift], target.precision, balance)
    yield Check(golden, in_floats(got, product), tolerance=session.tolerance_over(call.output), module=call.module)


def _film_and_norm(session: Session, call: Call, x: np.ndarray, film: np.ndarray) -> tuple[Tensor, Operand]:
    """The camera's scale and shift share a kernel with `norm3`."""
    target, layers = session.target, session.block(call.module)
    balance = layers.cross_attn.q.balance
    return film_layer_norm(target.f32(x), target.operand(film), *layers.norm3, target.precision, balance)


def camera_inject(session: Session) -> Iterator[Check]:
    yield from session.each(_scale_and_shift, "blocks.#.cam_injector_layer1", distinct=True)
    for call in session.calls("blocks.#.cam_modulate"):
        x, *film = (golden.array for golden in call.inputs)
        yield Check(call.output, _film_and_norm(session, call, x, np.hstack(film))[0])


def _scale_and_shift(session: Session, call: Call) -> Iterator[Check]:
    path, step, camera = block_of(call.module), Pass(session, call.index), session.block(call.module).camera
    yield from mlp_leaves(session, call, step.get(f"{path}.cam_injector_layer2"), camera.injector)
    layers = [step[f"{path}.cam_scale_layer"], step[f"{path}.cam_shift_layer"]]
    yield from side_by_side(session, layers, camera.scale_shift)
    film = camera(session.target.operand(rows(call.input)))
    for place, layer in enumerate(layers):
        # Nothing is quantised before this branch, so all that it accumulates is its own.
        tolerance = session.tolerance_over(layer.output).at_least(session.quantization(layer.output, "accumulated"))
        yield Check(layer.output, film, partial(columns, place, 2), tolerance=tolerance, label="from the camera")


def cross_attention(session: Session) -> Iterator[Check]:
    yield from session.each(_text_embedding, "text_embedding", distinct=True)
    yield from session.each(_cross_attention, "blocks.#.cross_attn")


def _text_embedding(session: Session, call: Call) -> Iterator[Check]:
    embedding = TextEmbedding(session.dit_weights.at("text_embedding"))
    first, second = (session.beside(call, f"text_embedding.{n}") for n in (0, 2))
    yield from mlp_leaves(session, first, second, embedding.mlp)
    encoded = session.target.f32(rows(call.input)[: prompt_rows(call)])
    yield Check(call.output, embedding(encoded), repeat_last_row(call.output))


def _cross_attention(session: Session, call: Call) -> Iterator[Check]:
    path, step, layer = call.module, Pass(session, call.index), session.block(call.module).cross_attn
    for name in "qkvo":
        yield from leaf(session, step.get(f"{path}.{name}"), getattr(layer, name))
    text = step.text(path)
    if attend := step.get(f"{path}.attend"):
        for golden, got in zip(attend.inputs[1:], (text.k, text.v), strict=True):
            yield Check(golden, got, repeat_last_row(golden), label="text cache", module=path)
    got = layer(session.target.operand(rows(step[f"{path}.q"].input)), text)
    yield Check(call.output, got, tolerance=session.tolerance_over(call.output))


def ffn(session: Session) -> Iterator[Check]:
    for call in session.calls("blocks.#.ffn"):
        mlp = session.block(call.module).ffn
        first, second = (session.beside(call, f"{call.module}.{n}") for n in (0, 2))
        yield from mlp_leaves(session, first, second, mlp)
        yield from leaf(session, call, mlp)


def block(session: Session) -> Iterator[Check]:
    return session.each(_block, "blocks.#")


def _block(session: Session, call: Call) -> Iterator[Check]:
    """From its golden input and its golden cache, which a dump holds only for a block whose inside it stores."""
    path, step, target = call.module, Pass(session, call.index), session.target
    if call.children and session.wants(path):
        layer, camera = session.block(path), rows(step[f"{path}.cam_injector_layer1"].input)
        x, film = target.f32(rows(call.input)), layer.camera(target.operand(camera))
        got = layer(x, step.time(path), film, step.text(path), step.positions, step.memory(path), step.clean)
        yield Check(call.output, got)

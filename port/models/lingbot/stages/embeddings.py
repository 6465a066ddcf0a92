"""The stages on either side of the DiT's blocks."""

from collections.abc import Iterator

import numpy as np

from port.models.lingbot import sampler as port_sampler
from port.models.lingbot.networks.embeddings import CameraEmbedding, Head, PatchEmbedding, TimeEmbedding, unpatchify
from port.models.lingbot.stages.common import leaf, mlp_leaves, repeat_last_row, rows
from port.models.lingbot.stages.passes import Pass
from port.models.lingbot.stages.session import Session
from port.models.wan_vae.config import LATENT_CHANNELS
from port.ops.camera import rays
from port.verify.dump import Call
from port.verify.stage import Check
from port.verify.tolerances import EXACT


def plucker(session: Session) -> Iterator[Check]:
    for call in session.calls("plucker"):
        poses, intrinsics = (golden.array for golden in call.inputs)
        grid = call.scalars["in.2"] // 16, call.scalars["in.3"] // 16
        yield Check(call.output, rays(session.target.device, poses, intrinsics, grid, session.target.precision))


def camera_patch(session: Session) -> Iterator[Check]:
    embedding = CameraEmbedding(session.dit_weights)
    for call in session.calls("patch_embedding_wancamctrl", distinct=True):
        yield from leaf(session, call, embedding.patch_embedding_wancamctrl)
    for call in session.calls("c2ws_hidden_states_layer?", distinct=True):
        if call.module.endswith("1"):
            yield from mlp_leaves(session, call, session.beside(call, "c2ws_hidden_states_layer2"), embedding.hidden)


def patch_embed(session: Session) -> Iterator[Check]:
    embedding = PatchEmbedding(session.dit_weights.at("patch_embedding"))
    for call in session.calls("patch_embedding"):
        noisy, condition = map(session.target.f32, split_input(call.input.array))
        yield Check(call.output, embedding(noisy, embedding.condition(condition)), np.transpose)


def split_input(chunk: np.ndarray) -> list[np.ndarray]:
    """The DiT's [36, C, h, w] as the noisy latents and the condition."""
    return np.split(chunk.reshape(chunk.shape[-4:]), [LATENT_CHANNELS])


def time_embed(session: Session) -> Iterator[Check]:
    return session.each(_time_embed, "time_embedding")


def _time_embed(session: Session, call: Call) -> Iterator[Check]:
    step, embedding = Pass(session, call.index), TimeEmbedding(session.dit_weights)
    first, second = (step.get(f"time_embedding.{n}") for n in (0, 2))
    yield from mlp_leaves(session, first, second, embedding.time_embedding, f32=True)
    yield from leaf(session, step.get("time_projection.1"), embedding.time_projection, f32=True)
    e, e0 = embedding(step.timestep)
    yield Check(call.output, e, repeat_last_row(call.output))
    if projection := step.get("time_projection"):
        golden = projection.output
        yield Check(golden, e0.reshape(-1), repeat_last_row(golden), tolerance=session.tolerance_over(golden))


def head(session: Session) -> Iterator[Check]:
    return session.each(_head, "head")


def _head(session: Session, call: Call) -> Iterator[Check]:
    step, layer, f32 = Pass(session, call.index), Head(session.dit_weights.at("head")), session.target.f32
    yield from leaf(session, step.get("head.head"), lambda x: layer.head(x, dtype="f32"))
    time = layer.modulate(f32(rows(step["time_embedding"].output)[0]))
    yield Check(call.output, layer(f32(rows(call.input)), time))
    if dit := step.get("dit"):
        flow = unpatchify(f32(call.output.array), step.positions.grid)
        yield Check(dit.output, flow, tolerance=EXACT, label="unpatchify", module="head")


def sampler(session: Session) -> Iterator[Check]:
    steps = port_sampler.schedule(session.settings.shift, session.settings.timestep_indices)
    for call in session.calls("sampler"):
        x, flow, *noise = (session.target.f32(golden.array) for golden in call.inputs)
        x = port_sampler.predict_clean(x, flow, steps[call.where["step"]])
        if noise:
            x = port_sampler.renoise(x, noise[0], steps[call.where["step"] + 1])
        # It is f32 at every precision, and f16's tolerance would pass a neighbouring row of the σ table.
        yield Check(call.output, x, tolerance=call.output.tolerance("f32"))

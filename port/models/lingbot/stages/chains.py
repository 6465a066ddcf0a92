"""The port feeding itself: through the DiT with its own cache, and from the picture to the video."""

import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from port.io import write_tensors
from port.models.lingbot.inputs.camera import CameraPath
from port.models.lingbot.inputs.lens import Lens
from port.models.lingbot.networks.block import Memory
from port.models.lingbot.networks.cache import KVCache
from port.models.lingbot.stages.attention import cache_contents
from port.models.lingbot.stages.common import rows
from port.models.lingbot.stages.embeddings import split_input
from port.models.lingbot.stages.passes import Pass, prompt_rows
from port.models.lingbot.stages.session import Session
from port.models.lingbot.stages.ssm import state_contents
from port.models.lingbot.world import World
from port.verify.dump import ROOT, Dump
from port.verify.stage import Check


def forward(session: Session) -> Iterator[Check]:
    """Each stored pass from its golden latents. The clean passes before it, from theirs, build the cache."""
    passes = [Pass(session, call.index) for call in session.dump.matching("patch_embedding")]
    if passes and not session.only:
        with session.as_far_as_recorded():
            yield from _forward(session, passes)


def _forward(session: Session, passes: list[Pass]) -> Iterator[Check]:
    dit, prompt = session.networks.dit, passes[0].text_embedding
    text = dit.read(session.target.f32(rows(prompt.input)[: prompt_rows(prompt)]))
    past = dit.new_memory(*passes[-1].memory_sizes(passes[-1].end_frame))
    for step in passes:
        noisy, condition = map(session.target.f32, split_input(step["patch_embedding"].input.array))
        rays = session.target.operand(rows(step["patch_embedding_wancamctrl"].input))
        chunk = dit.context(step.positions.first_frame, condition, rays, text)
        with session.tap.listening() as heard:
            if step.clean:
                dit.remember(noisy, chunk, past)
            else:
                heard["dit"] = heard[ROOT] = dit(noisy, step.timestep, chunk, past)
        for path, got in heard.items():
            if call := step.get(path):
                yield Check(call.output, got, mode="accumulated")
        yield from _memory(step, past)


def _memory(step: Pass, past: list[Memory]) -> Iterator[Check]:
    for index, memory in enumerate(past):
        if isinstance(memory, KVCache):
            yield from cache_contents(step, f"blocks.{index}.self_attn", memory, "accumulated")
        elif call := step.get(f"blocks.{index}.ssm"):
            yield from state_contents(step.session, call, "out" if step.clean else "in", memory, "accumulated")


def rollout(session: Session) -> Iterator[Check]:
    """Through the public API, as `port generate` runs it."""
    calls = session.dump.matching("rollout")
    if session.only or not calls:
        return
    checkpoint = replace(session.checkpoint, example=None)  # or the dump's picture might be cropped
    world = World(checkpoint, device=session.target.device, precision=session.target.run_precision)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        image, poses, intrinsics, file = stored_inputs(session.dump, Path(folder))
        prompt, actions, settings = session.dump.run["prompt"], session.dump.run.get("actions"), session.settings
        if actions is None:
            chunks = world.rollout(image, prompt, CameraPath(poses, Lens(intrinsics), "moving"), settings, noise=file)
        else:
            chunks = world.rollout(image, prompt, None, settings, noise=file, actions=actions, intrinsics=intrinsics)
        for call, chunk in zip(calls, chunks, strict=True):
            yield Check(call.tensors["out.latents"], chunk.latents, mode="accumulated")
            yield Check(call.tensors["out.video"], chunk.frames, mode="accumulated")
        del chunks  # it maps the file, which Windows would refuse to remove


def stored_inputs(dump: Dump, folder: Path) -> tuple[np.ndarray, np.ndarray, np.ndarray, Path]:
    """The picture, poses and intrinsics of the dump's run, and its noise as a file in `folder`."""
    image, poses, intrinsics, noise = (
        dump.tensors[f"inputs@0.out.{name}"].array for name in ("image", "poses", "intrinsics", "noise")
    )
    file = folder / "noise.safetensors"
    write_tensors(file, {"initial": np.concatenate(noise[:, 0], axis=1), "renoise": noise[:, 1:]})
    return image, poses, intrinsics, file

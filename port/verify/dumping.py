"""Runs PyTorch for the chosen stages and writes their goldens."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from port.checkpoint import Checkpoint
from port.config import Settings
from port.inputs.scene import Scene
from port.models.lingbot.inputs.actions import ActionPath, action_poses
from port.models.lingbot.inputs.noise import SeededNoise, read_noise
from port.models.lingbot.inputs.prompt import tokenize
from port.models.lingbot.stages.sample import VAE_FRAMES, Sample
from port.verify.patterns import matcher
from port.verify.stage import AnyStage, ModelStage, Stage
from port.verify.writer import DumpWriter, writing_dump

_LARGEST_STATE = 5 << 20


@dataclass(frozen=True)
class ModelRun:
    """What the model's stages are recorded from. `source` and `assets` let `port verify` open the same checkpoint."""

    checkpoint: Checkpoint
    scene: Scene
    settings: Settings
    source: str | None = None
    assets: str | None = None
    noise: Path | None = None
    blocks: str | None = None
    chunks: str | None = None
    steps: str | None = None
    torch_device: str | None = None


def dump_goldens(
    path: Path,
    stages: Sequence[AnyStage],
    run: ModelRun | None,
    *,
    seed: int = 0,
    raw: bool = False,
    say: Callable[[str], None] = lambda _: None,
) -> int:
    """Returns the bytes of tensors stored. `run` is needed only if some stage is a part of the model."""
    patterns = [pattern for stage in stages if isinstance(stage, ModelStage) for pattern in stage.upstream]
    with writing_dump(path, raw) as writer:
        writer.run = {"seed": seed, "stages": list(dict.fromkeys(stage.name for stage in stages))}
        if run and patterns:
            _record_model(writer, run, matcher(patterns), seed, say)
        for stage in stages:
            if isinstance(stage, Stage):
                say(f"Stage {stage.name}")
                _record_cases(writer, stage, seed)
    return writer.bytes


def _record_cases(writer: DumpWriter, stage: Stage, seed: int) -> None:
    from port.reference.functions import record_function

    for case in stage.cases:
        record_function(writer, stage.module(case), stage.function, case.draw(seed), case.params)


def _record_model(
    writer: DumpWriter, run: ModelRun, needed: Callable[[str], bool], seed: int, say: Callable[[str], None]
) -> None:
    checkpoint, scene, settings, camera = run.checkpoint, run.scene, run.settings, run.scene.camera
    clip, moves = scene.clip(settings), None
    if isinstance(camera, ActionPath):
        camera = camera.lasting(clip.frames)
        moves = action_poses(camera.actions, clip.latent_frames)
        writer.run["actions"] = ["".join(sorted(keys)) for keys in camera.actions]
    noise = read_noise(run.noise, clip, settings) if run.noise else SeededNoise(seed, clip, settings)
    sample = Sample.choose(checkpoint.config, clip, settings, run.blocks, run.chunks, run.steps)
    token_ids = tokenize(scene.prompt, checkpoint.tokenizer)

    from port.models.lingbot.reference.goldens import GoldenRun, Plan, choose_device
    from port.models.lingbot.reference.inputs import Inputs
    from port.models.lingbot.reference.pipeline import Reference

    device = choose_device(run.torch_device)
    say(f"{checkpoint.name} at {clip.width}×{clip.height}, {clip.frames} frames, on {device}")
    writer.model = {"name": checkpoint.name, "checkpoint": run.source, "assets": run.assets}
    writer.model |= {"fingerprint": checkpoint.fingerprint, "config": dataclasses.asdict(checkpoint.config)}
    writer.run |= {"prompt": scene.prompt, "settings": dataclasses.asdict(settings), "torch_device": str(device)}
    writer.run |= {"blocks": sample.blocks, "chunks": sample.chunks, "steps": sample.steps}

    plan = Plan(
        keeps=lambda module, where: needed(module) and sample.keeps(module, where),
        whole_runs=("f32", "f16") if sample.small else ("f16",),  # a whole run in float64 takes minutes at full size
        vae_frames=VAE_FRAMES,
        largest_state=_LARGEST_STATE,
    )
    inputs = Inputs.prepare(scene.image, token_ids, camera.poses, camera.intrinsics, settings, moves)
    draws = np.stack([noise.chunk(index) for index in range(clip.latent_frames // settings.chunk_size)])
    given = {"image": scene.image, "poses": camera.poses, "intrinsics": camera.intrinsics, "noise": draws}
    writer.peaks = GoldenRun(Reference(checkpoint, device), inputs, writer, plan, say).run(given, draws.__getitem__)

"""Prepares the run of the PyTorch reference from which LingBot-World's stages are recorded."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from port.models.lingbot.checkpoint import Checkpoint
from port.models.lingbot.inputs.actions import ActionPath, action_poses
from port.models.lingbot.inputs.prompt import tokenize
from port.models.lingbot.request import Job
from port.models.lingbot.stages import STAGES
from port.models.lingbot.stages.sample import VAE_FRAMES, Sample
from port.verify.dumping import Recording
from port.verify.raw import RawWriter
from port.verify.writer import DumpWriter

if TYPE_CHECKING:
    from port.models.lingbot.reference.goldens import Plan

_LARGEST_STATE = 5 << 20


@dataclass(frozen=True)
class ModelRun:
    """The planned job that stages are recorded from. `source` and `assets` let `port verify` open the checkpoint."""

    checkpoint: Checkpoint
    job: Job
    source: str | None = None
    assets: str | None = None
    blocks: str | None = None
    chunks: str | None = None
    steps: str | None = None
    torch_device: str | None = None


def prepare(run: ModelRun, say: Callable[[str], None] = lambda _: None) -> Recording:
    """Reads and checks all that the run needs, without starting it."""
    checkpoint, scene, settings, clip = run.checkpoint, run.job.scene, run.job.settings, run.job.clip
    camera, moves, described = scene.camera, None, dict[str, Any]()
    if isinstance(camera, ActionPath):
        moves = action_poses(camera.actions, clip.latent_frames)
        described["actions"] = ["".join(sorted(keys)) for keys in camera.actions]
    noise = run.job.draws()
    sample = Sample.choose(checkpoint.config, clip, settings, run.blocks, run.chunks, run.steps)
    token_ids = tokenize(scene.prompt, checkpoint.tokenizer)

    from port.models.lingbot.reference.goldens import GoldenRun, choose_device
    from port.models.lingbot.reference.inputs import Inputs
    from port.models.lingbot.reference.pipeline import Reference

    device = choose_device(run.torch_device)
    described |= {"prompt": scene.prompt, "settings": dataclasses.asdict(settings), "torch_device": str(device)}
    described |= {"blocks": sample.blocks, "chunks": sample.chunks, "steps": sample.steps}
    inputs = Inputs.prepare(scene.image, token_ids, camera.poses, camera.intrinsics, settings, moves)
    draws = np.stack([noise.chunk(index) for index in range(clip.latent_frames // settings.chunk_size)])
    given = {"image": scene.image, "poses": camera.poses, "intrinsics": camera.intrinsics, "noise": draws}

    def record(writer: DumpWriter, needed: Callable[[str], bool]) -> None:
        say(f"{checkpoint.name} at {clip.width}×{clip.height}, {clip.frames} frames, on {device}")
        golden_run = GoldenRun(Reference(checkpoint, device), inputs, writer, _plan(sample, needed), say)
        writer.peaks = golden_run.run(given, draws.__getitem__)
        if writer.raw:
            _add_weights(writer.raw, checkpoint, needed)

    return Recording(STAGES, _describe_model(run), described, given, record)


def _add_weights(raw: RawWriter, checkpoint: Checkpoint, needed: Callable[[str], bool]) -> None:
    """Under the paths of their modules in the dump. The text encoder's and the VAE's only if a stage runs them."""
    networks = {"": checkpoint.dit}
    if needed("text") or needed("rollout"):
        networks["text."] = checkpoint.text
    if needed("vae.encode") or needed("vae.decode") or needed("rollout"):
        networks["vae."] = checkpoint.vae
    for prefix, weights in networks.items():
        for name in weights:
            raw.add_weight(prefix + name, weights[name])


def _describe_model(run: ModelRun) -> dict[str, Any]:
    return {
        "name": run.checkpoint.name,
        "checkpoint": run.source,
        "assets": run.assets,
        "fingerprint": run.checkpoint.fingerprint,
        "config": dataclasses.asdict(run.checkpoint.config),
        "quantized_noise": True,
    }


def _plan(sample: Sample, needed: Callable[[str], bool]) -> "Plan":
    from port.models.lingbot.reference.goldens import Plan

    return Plan(
        keeps=lambda module, where: needed(module) and sample.keeps(module, where),
        whole_runs=("f32", "f16") if sample.small else ("f16",),  # a whole run in float64 takes minutes at full size
        vae_frames=VAE_FRAMES,
        largest_state=_LARGEST_STATE,
    )

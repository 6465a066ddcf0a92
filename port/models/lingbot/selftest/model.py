"""The model that the self-test runs: the smallest that has every part, two heads, a partial tile and an eviction."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from port.models.lingbot import stages
from port.models.lingbot.checkpoint import Checkpoint
from port.models.lingbot.checkpoint.synth import PRESETS, synthesize
from port.models.lingbot.config import Settings
from port.models.lingbot.inputs.camera import CameraPath
from port.models.lingbot.inputs.scene import Scene
from port.models.lingbot.request import Job
from port.models.lingbot.stages.dumping import ModelRun, prepare
from port.verify.dump import Dump
from port.verify.dumping import dump_goldens
from port.verify.reader import open_dump
from port.verify.stage import AnyStage, ModelStage

CONFIG = PRESETS["tiny"]
STAGES = [stage for stage in stages.STAGES if isinstance(stage, ModelStage)]
# The three left out take six times as long as all the others.
QUICK_STAGES = [stage for stage in STAGES if stage.name not in ("vae-encode", "vae-decode", "rollout")]

# 48×32 pixels are 6 tokens a frame. The fourth frame takes the place of the second in the cache.
_SETTINGS = Settings(max_area=1600, frames=13, chunk_size=1, window=3, sink=1, timestep_indices=(0, 500))
_PROMPT = "A calm river runs past the old tower."
_LOUD = "blocks.1.ffn.fc2.weight"


def seeded_run(seed: int, chosen: Sequence[AnyStage], folder: Path) -> tuple[Checkpoint, Dump]:
    """The seed decides the weights, picture, camera path and noise. The last chunk's first pass is stored."""
    checkpoint = synthesize(CONFIG, seed)
    dit, text, vae = (dict(weights) for weights in checkpoint.parts.values())
    text[_LOUD] = text[_LOUD] * 2**17  # as in a trained T5, its output is beyond f16
    checkpoint = replace(checkpoint, dit=dit, text=text, vae=vae)
    run = ModelRun(checkpoint, Job(_scene(seed), _SETTINGS, seed), chunks="last", steps="0", torch_device="cpu")
    dump_goldens(folder, chosen, prepare(run), seed=seed)
    return checkpoint, open_dump(folder, check=False)


def _scene(seed: int) -> Scene:
    rng, count = np.random.default_rng(seed), _SETTINGS.frames
    yaw, poses = rng.normal(0, 0.05, count).cumsum(), np.tile(np.eye(4), (count, 1, 1))
    poses[:, 0, 0] = poses[:, 2, 2] = np.cos(yaw)
    poses[:, 0, 2], poses[:, 2, 0] = np.sin(yaw), -np.sin(yaw)
    poses[:, :3, 3] = rng.standard_normal((count, 3)).cumsum(axis=0)
    picture = rng.integers(0, 256, (50, 75, 3), np.uint8)
    return Scene(picture, _PROMPT, CameraPath(poses, np.array([480.0, 480.0, 416.0, 240.0]), "moving"))

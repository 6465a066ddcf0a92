"""Judges a checkpoint of the rendered world through the WGSL port."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from port.models.lingbot.checkpoint import Checkpoint
from port.models.lingbot.config import FPS
from port.models.lingbot.inputs.actions import absolute_poses, parse_actions
from port.models.lingbot.inputs.camera import CameraPath, read_camera
from port.models.lingbot.inputs.clip import plan_clip
from port.models.lingbot.inputs.noise import SeededNoise
from port.models.lingbot.inputs.prompt import tokenize
from port.models.lingbot.reference.inputs import Inputs
from port.models.lingbot.reference.pipeline import Reference, to_bytes
from port.models.lingbot.world import World
from training.design import CHUNK, HEIGHT, WIDTH
from training.sheets import write_sheet
from training.trials import EXAMPLE, LONG, PROMPTS, SHORT, psnr, score_long, score_short

MARGIN = 3.0  # dB by which the model must beat both baselines
_ZOOM, _GAP, _CAPTION = 2, 6, 22


def evaluate(world: World, output: Path, short: int, long: int, other: World | None = None) -> bool:
    """Prints the scores of so many short and long walks, writes their sheets, and says whether the margin is met.

    The short walks are also compared with those that an `other` world makes from the same noise.
    """
    output.mkdir(parents=True, exist_ok=True)
    model, say = partial(_generate, world), partial(print, flush=True)
    mean, clips = score_short(model, SHORT[:short], say)
    write_sheet(clips, output / "short.png")
    lead = mean.model - max(mean.repeat, mean.mirrored)
    say(f"The model leads the better baseline by {lead:.2f} dB, and must by {MARGIN:.0f}.")
    if other is not None:
        apart = [
            psnr(frames, trial.generated(partial(_generate, other), truth[0]))
            for trial, truth, frames in zip(SHORT[:short], clips[::2], clips[1::2], strict=True)
        ]
        say(f"PSNR against the other precision, on the same noise: mean {np.mean(apart):.2f}, worst {min(apart):.2f}")
    if long:
        write_sheet(score_long(model, LONG[:long], say), output / "long.png")
    return lead >= MARGIN


def count_operations(checkpoint: Checkpoint) -> int:
    """The FLOP in the reference's products for a clip of the default length, encoders included. It skips no work."""
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        _reference_frames(checkpoint, _example_path(checkpoint, checkpoint.defaults.frames), "meta")
    return int(counter.get_total_flops())


def write_comparison(world: World, frames: int, output: Path) -> None:
    """A GIF of the example walk from PyTorch and from the port, given the same noise."""
    checkpoint = replace(world.checkpoint, defaults=replace(world.checkpoint.defaults, frames=frames))
    path = _example_path(checkpoint, frames)
    rollout = world.rollout(EXAMPLE.rendered()[0], PROMPTS["day"], path, checkpoint.defaults)
    ported = np.concatenate([chunk.frames for chunk in rollout])
    sides = {"PyTorch": _reference_frames(checkpoint, path).numpy(), "WGSL": ported}
    print(f"The two are {psnr(ported, sides['PyTorch']):.1f} dB of PSNR apart.")
    pictures = []
    for pair in zip(*sides.values(), strict=True):
        picture = Image.new("RGB", (2 * _ZOOM * WIDTH + _GAP, _ZOOM * HEIGHT + _CAPTION), "white")
        for index, (name, frame) in enumerate(zip(sides, pair, strict=True)):
            left = index * (_ZOOM * WIDTH + _GAP)
            large = Image.fromarray(frame).resize((_ZOOM * WIDTH, _ZOOM * HEIGHT), Image.Resampling.NEAREST)
            picture.paste(large, (left, _CAPTION))
            ImageDraw.Draw(picture).text((left + 4, 2), name, "black", font_size=15)
        pictures.append(picture.quantize(255, kmeans=1, dither=Image.Dither.NONE))
    pictures[0].save(output, save_all=True, append_images=pictures[1:], duration=1000 // FPS, loop=0)


def _generate(world: World, picture: np.ndarray, prompts: Sequence[str], moves: np.ndarray) -> np.ndarray:
    frames = []
    with world.live(picture, prompts[0]) as live:
        for index, prompt in enumerate(prompts):
            live.prompt = prompt
            frames.append(live.step(poses=moves[index * CHUNK : (index + 1) * CHUNK]).frames)
    return np.concatenate(frames)


def _example_path(checkpoint: Checkpoint, frames: int) -> CameraPath:
    assert checkpoint.example is not None
    poses = absolute_poses(parse_actions(EXAMPLE.actions))[:frames]
    return CameraPath(poses, read_camera(checkpoint.example).intrinsics)


@torch.no_grad()
def _reference_frames(checkpoint: Checkpoint, path: CameraPath, device: str = "cpu") -> torch.Tensor:
    settings, ids = checkpoint.defaults, tokenize(PROMPTS["day"], checkpoint.tokenizer)
    inputs = Inputs.prepare(EXAMPLE.rendered()[0], ids, path.poses, path.intrinsics, settings)
    noise = SeededNoise(0, plan_clip(HEIGHT, WIDTH, len(path.poses), settings), settings)
    return torch.cat([to_bytes(chunk.pixels) for chunk in Reference(checkpoint, device).rollout(inputs, noise.chunk)])

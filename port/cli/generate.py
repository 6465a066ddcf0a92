"""`port generate`."""

import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from port.cli import BAD_INPUT
from port.cli._memory import memory_option
from port.cli._options import PATH, checkpoint_options, device_options, open_if_ported
from port.cli._scene import SceneFlags, scene_options
from port.cli._terminal import progress, result
from port.cli._upstream import note_ignored_flags, upstream_options
from port.config import FPS, Precision, Settings
from port.errors import InputError

if TYPE_CHECKING:
    from port.inputs.scene import Scene
    from port.models.lingbot.world import Rollout


@click.command(epilog="Names with underscores are upstream's: its generate.py command lines work here unchanged.")
@click.option(
    "-o",
    "--output",
    "--save_file",
    "output",
    type=PATH,
    metavar="FILE",
    help="The video: .mp4, .gif or .npy.  [default: worldport-DATE-TIME.mp4]",
)
@click.option("--save_dir", type=PATH, metavar="DIR", help="The folder for a video whose name has none.")
@click.option("--save-latents", type=PATH, metavar="FILE", help="Also write the latents, as safetensors.")
@scene_options
@checkpoint_options
@device_options
@memory_option
@upstream_options
def command(
    output: Path | None,
    save_dir: Path | None,
    save_latents: Path | None,
    flags: SceneFlags,
    checkpoint: str | None,
    assets: str | None,
    device: str | None,
    runtime: str,
    precision: Precision,
    memory: int | None,
) -> None:
    """Turn a picture, a prompt and a camera path, or keys held, into a video.

    Inputs that are left out come from the folder given to --camera, then from the checkpoint's own example.
    """
    from port.models.lingbot.inputs.actions import ActionPath
    from port.models.lingbot.world import World

    note_ignored_flags()
    video = _video_path(output, save_dir)
    _check_outputs(video, save_latents)

    ported = open_if_ported(checkpoint, assets)
    scene = flags.scene(ported.example if ported else None)
    _check_inputs(scene, flags.settings(ported.defaults if ported else Settings()), flags.noise)

    world = World(
        ported or checkpoint, assets=assets, device=device, runtime=runtime, precision=precision, memory=memory
    )
    settings = flags.settings(world.checkpoint.defaults)
    start = partial(world.rollout, scene.image, scene.prompt, seed=flags.seed, noise=flags.noise)
    if isinstance(scene.camera, ActionPath):
        path = scene.camera.lasting(scene.clip(settings).frames)
        rollout = start(None, settings, actions=path.actions, intrinsics=path.intrinsics)
    else:
        rollout = start(scene.camera, settings)
    _record(rollout, video, save_latents)
    clip = rollout.clip
    result(f"Wrote {video}: {clip.frames} frames of {clip.width}×{clip.height}, {clip.frames / FPS:.1f} s")


def _video_path(output: Path | None, folder: Path | None) -> Path:
    path = output or Path(time.strftime("worldport-%Y%m%d-%H%M%S.mp4"))
    return folder / path if folder and len(path.parts) == 1 else path


def _check_outputs(video: Path, latents: Path | None) -> None:
    from port.files import check_writable
    from port.io.video import check_video_path

    check_video_path(video)
    if latents:
        check_writable(latents)
        if latents.resolve() == video.resolve():
            raise InputError(f"{video} is named for both the video and the latents. Give --save-latents another name.")


def _check_inputs(scene: "Scene", settings: Settings, noise: Path | None) -> None:
    from port.models.lingbot.inputs.noise import read_noise

    clip = scene.clip(settings)
    if noise:
        read_noise(noise, clip, settings)


def _record(rollout: "Rollout", video_path: Path, latents_path: Path | None) -> None:
    from port.io.interrupts import explaining_abort
    from port.io.video import open_video
    from port.outputs.latents import open_latents

    with ExitStack() as stack:  # the video is completed first, whatever becomes of the latents
        latents = stack.enter_context(open_latents(latents_path)) if latents_path else None
        video = stack.enter_context(open_video(video_path, rollout.clip))
        lost = "Error: The GPU failed or was lost; check its driver and its free memory."
        stack.enter_context(explaining_abort(lambda: f"{lost}\n{video.saved()}".strip(), BAD_INPUT))
        advance = stack.enter_context(progress("Generating", rollout.clip.frames, "frames"))
        for chunk in rollout:
            video.write(chunk.frames)
            if latents:
                latents.write(chunk.latents)
            advance(len(chunk.frames))

"""What a video records of how it was made. It names no path and no time, so equal runs give equal files."""

from dataclasses import asdict
from typing import Any

from port.gpu import Device
from port.io.checksums import checksum, file_checksum
from port.models.lingbot.checkpoint import Checkpoint
from port.models.lingbot.config import Settings
from port.models.lingbot.decoders import decoder_recipe
from port.models.lingbot.inputs.actions import ActionPath, format_actions
from port.models.lingbot.request import Job
from port.resources import installed_version

MADE_BY = "version", "platform", "checkpoint"  # the keys of a recipe that do not say what was asked for


def release() -> str:
    return installed_version("worldport") or "(not installed)"


def platform_of(device: Device) -> str:
    """All that must be the same, with the inputs and the tiles, for the bytes to be."""
    adapter = device.adapter
    return f"worldport {release()} on {adapter.name} ({adapter.driver}, {adapter.runtime}, {device.kernels} kernels)"


def made_by(checkpoint: Checkpoint, device: Device) -> dict[str, Any]:
    return dict(zip(MADE_BY, (release(), platform_of(device), checkpoint.name), strict=True))


def asked_for(checkpoint: Checkpoint, precision: str, prompt: str, seed: int, settings: Settings) -> dict[str, Any]:
    return {
        "prompt": prompt,
        "seed": seed,
        "settings": asdict(settings),
        "fingerprint": checkpoint.fingerprint,
        "precision": precision,
        "decoder": decoder_recipe(checkpoint),
    }


def asked_for_by(job: Job, checkpoint: Checkpoint, precision: str) -> dict[str, Any]:
    """Of a planned job. Inputs that came from files are there as checksums of their values."""
    scene, clip = job.scene, job.clip
    recipe = asked_for(checkpoint, precision, scene.prompt, job.seed, job.settings)
    recipe |= {"width": clip.width, "height": clip.height, "frames": clip.frames}
    recipe |= {"picture_sha256": checksum(scene.image), "intrinsics": scene.camera.intrinsics.tolist()}
    if isinstance(scene.camera, ActionPath):
        recipe["actions"] = format_actions(scene.camera.actions)
    else:
        recipe["poses_sha256"] = checksum(scene.camera.poses)
    if job.noise:
        recipe["noise_sha256"] = file_checksum(job.noise)
    return recipe

"""Runs commands in this process, and stands in for the model where only inputs and outputs are under test."""

from pathlib import Path
from types import SimpleNamespace

import av
import numpy as np
from click.testing import CliRunner
from PIL import Image, ImageSequence

from port.cli import main
from port.models.lingbot.checkpoint.opening import open_checkpoint

PROMPT = "A café by the river."
INTRINSICS = np.array([500.0, 510.0, 416.0, 240.0])


def run(*arguments):
    return CliRunner().invoke(main, [str(argument) for argument in arguments], catch_exceptions=False)


def picture(height=48, width=80, phase=0):
    """Smooth, and unlike any turned or mirrored copy of itself."""
    y, x = np.mgrid[:height, :width]
    return np.stack([40 + 160 * x // width, 30 + 180 * y // height, np.full_like(x, 40 + phase % 32 * 5)], -1).astype(
        np.uint8
    )


def walk(seconds):
    """Poses of a camera that turns right at a steady rate while it moves at a steady speed."""
    poses = np.tile(np.eye(4), (len(seconds), 1, 1))
    poses[:, 0, 0] = poses[:, 2, 2] = np.cos(0.4 * seconds)
    poses[:, 0, 2], poses[:, 2, 0] = np.sin(0.4 * seconds), -np.sin(0.4 * seconds)
    poses[:, :3, 3] = seconds[:, None] * [0.5, -0.25, 2]
    return poses


POSES = walk(np.arange(33) / 16)


def read_video(path):
    path = Path(path)
    if path.suffix == ".npy":
        return np.load(path)
    if path.suffix == ".gif":
        with Image.open(path) as gif:
            return np.stack([np.array(frame.convert("RGB")) for frame in ImageSequence.Iterator(gif)])
    with av.open(str(path)) as container:
        return np.stack([frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)])


class Studio:
    def __init__(self, folder):
        self.folder = folder
        self.opened = self.given = None  # what reached World() and rollout()
        self.before_chunk = lambda index: None
        (folder / "scene").mkdir(parents=True)
        Image.fromarray(picture()).save(folder / "scene" / "image.png")
        (folder / "scene" / "prompt.txt").write_text(PROMPT, encoding="utf-8")
        np.save(folder / "scene" / "poses.npy", POSES)
        np.save(folder / "scene" / "intrinsics.npy", np.tile(INTRINSICS, (len(POSES), 1)))

    def run(self, *flags):
        """These flags replace the clean ones of the same name."""
        clean = {"--camera": "scene", "--max-area": 4200, "--frames": 29, "--chunk-size": 2, "-o": "out.npy"}
        named = {str(flag).split("=")[0].replace("--save_file", "-o") for flag in flags}
        return run("generate", *(word for pair in clean.items() if pair[0] not in named for word in pair), *flags)

    def generate(self, *flags):
        """What reached the model, with the command's `stderr`."""
        result = self.run(*flags)
        assert result.exit_code == 0, result.output
        self.given.stderr = result.stderr
        return self.given

    def refuse(self, *flags):
        """The one message of a run that must stop before it opens a GPU or writes anything."""
        before = sorted(self.folder.rglob("*"))
        result = self.run(*flags)
        assert result.exit_code == 2, result.output
        assert self.opened is None
        assert sorted(self.folder.rglob("*")) == before
        [message] = [line for line in result.stderr.splitlines() if line.startswith("Error: ")]
        return message


class RecordingWorld:
    def __init__(self, studio, checkpoint, **options):
        self.studio = studio
        self.checkpoint = open_checkpoint() if isinstance(checkpoint, str) else checkpoint
        studio.opened = SimpleNamespace(checkpoint=checkpoint, **options)

    def run(self, job):
        job = job.planned(self.checkpoint.defaults)
        self.studio.given = SimpleNamespace(**vars(job.scene), settings=job.settings, seed=job.seed, noise=job.noise)
        return NumberedRollout(job.clip, job.settings.chunk_size, self.studio.before_chunk)


class NumberedRollout:
    """Frame `t` is `picture(phase=t)`, and the latents count up in row-major order."""

    recipe = None

    def __init__(self, clip, chunk_size, before_chunk):
        self.clip, self.chunk_size, self.before_chunk = clip, chunk_size, before_chunk

    def __iter__(self):
        clip, size = self.clip, self.chunk_size
        shape = (16, clip.latent_frames, *clip.latent_size)
        latents = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
        for index, start in enumerate(range(0, clip.latent_frames, size)):
            self.before_chunk(index)
            times = range(max(0, 4 * start - 3), 4 * (start + size) - 3)
            frames = np.stack([picture(clip.height, clip.width, time) for time in times])
            yield SimpleNamespace(index=index, frames=frames, latents=latents[:, start : start + size])

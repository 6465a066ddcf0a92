"""The commands on the real model, with the seeded tiny checkpoint."""

import subprocess
import sys

import numpy as np
import pytest
from safetensors.numpy import load_file

from port.models.lingbot.checkpoint.opening import open_seeded
from tests.cli.harness import read_video, run

pytestmark = pytest.mark.usefixtures("portable_device", "scratch_cache")
SMALL = ["--max-area", "1900", "--frames", "5", "--chunk-size", "1"]


def seeded():
    return ["--checkpoint", open_seeded().tokenizer.parent]


def test_generate_needs_no_inputs_and_no_torch(tmp_path):
    command = ["-X", "importtime", "-m", "port", "generate", *seeded(), *SMALL, "-o", tmp_path / "walk.mp4"]
    done = subprocess.run([sys.executable, *command], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "port.models.lingbot.world" in imported
    assert "torch" not in imported
    video = read_video(tmp_path / "walk.mp4")
    assert video.shape == (5, 32, 48, 3)
    assert video.std() > 10


def test_a_long_prompt_is_cut_with_a_warning(tmp_path):
    latents = tmp_path / "z.safetensors"
    result = run("generate", *SMALL, "--prompt", "road " * 600, "-o", tmp_path / "v.npy", "--save-latents", latents)
    assert result.exit_code == 0, result.output
    assert "is cut at 512" in result.stderr
    stored = load_file(latents)["latents"]
    assert stored.shape == (16, 2, 4, 6)
    assert np.isfinite(stored).all()


def test_an_unknown_device_leaves_no_file(tmp_path):
    result = run("generate", *SMALL, "--device", "no such card", "-o", tmp_path / "v.mp4")
    assert (result.exit_code, "--device" in result.stderr) == (2, True)
    assert not list(tmp_path.iterdir())


def test_devices_lists_the_adapter(portable_device):
    assert portable_device.adapter.name in run("devices").stdout


def test_a_runtime_that_aborts_still_names_the_finished_frames(tmp_path):
    script = (
        "import os, sys; from port.cli import main; from port.models.lingbot.simulation import Simulation\n"
        "advance = Simulation.advance\n"
        "Simulation.advance = lambda self, *inputs: os.abort() if self.frame else advance(self, *inputs)\n"
        "main(sys.argv[1:])"
    )
    flags = ["generate", *seeded(), "--max-area", "600", "--frames", "13", "-o", str(tmp_path / "v.npy")]
    done = subprocess.run([sys.executable, "-c", script, *flags], capture_output=True, text=True, check=False)
    assert done.returncode == 2, done.stderr
    assert f"The 5 finished frames are a playable video: {tmp_path / 'v.partial.npy'}" in done.stderr
    assert len(np.load(tmp_path / "v.partial.npy")) == 5

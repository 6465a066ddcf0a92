"""`port generate --noise` against the numbers of upstream's own code."""

import json
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from safetensors.numpy import load_file

from port import Settings
from port.cli import main
from port.models.lingbot import world
from tests.world.helpers import assert_reproduces

ORACLE = Path(__file__).parents[2] / "golden" / "upstream"


@pytest.mark.parametrize("precision", ["f32", "f16", "int8"])
@pytest.mark.parametrize("name", ["basic", "window"])
def test_oracle_case(portable_device, monkeypatch, tmp_path, name, precision):
    check_case(portable_device, monkeypatch, tmp_path, name, precision)


@pytest.mark.parametrize(
    ("name", "precision"), [pytest.param("basic", "f32", marks=pytest.mark.slow), ("basic", "f16"), ("window", "int8")]
)
def test_oracle_case_on_matrix_units(matrix_device, monkeypatch, tmp_path, name, precision):
    check_case(matrix_device, monkeypatch, tmp_path, name, precision)


@pytest.mark.parametrize("precision", ["f32", "int8"])
def test_clean_pass_on_the_newest_frame(portable_device, monkeypatch, tmp_path, precision):
    """Unguarded, the later chunks are played from a tape."""
    device, flag = portable_device.twin(), "--clean-pass=newest"
    check_case(device, monkeypatch, tmp_path, "window", precision, flag, numbers="expected-newest")


def test_a_saved_world_keeps_its_clean_pass_and_steps(portable_device, tmp_path):
    folder, path = ORACLE / "cases" / "window", tmp_path / "saved.world"
    settings = Settings(max_area=600, window=5, sink=1, chunk_size=2, clean_pass="newest", timestep_indices=(0, 500))
    model = world.World(ORACLE / "checkpoint", device=portable_device.twin(), precision="int8")
    live = model.live(folder / "image.png", "a boat", settings)
    live.step()
    live.save(path)
    resumed = model.resume(path)
    for _ in range(3):
        assert np.array_equal(resumed.step("w-8").latents, live.step("w-8").latents)


def check_case(device, monkeypatch, tmp_path, name, precision, *more_flags, numbers="expected"):
    monkeypatch.setattr(world, "open_device", lambda *_: device)  # it is guarded, and its kernels are compiled
    folder = ORACLE / "cases" / name
    case, expected = json.loads((folder / "case.json").read_text()), load_file(folder / f"{numbers}.safetensors")
    flags = {
        key.replace("_", "-"): case[key] for key in ["prompt", "max_area", "frames", "chunk_size", "window", "sink"]
    }
    flags |= {"shift": case["shift"], "checkpoint": ORACLE / "checkpoint", "precision": precision}
    flags |= {"image": folder / "image.png", "camera": folder, "noise": folder / "noise.safetensors"}
    flags |= {"output": tmp_path / "video.npy", "save-latents": tmp_path / "latents.safetensors"}
    arguments = [f"--{flag}={value}" for flag, value in flags.items()]
    result = CliRunner().invoke(main, ["generate", *arguments, *more_flags])
    assert result.exit_code == 0, result.output
    got = load_file(tmp_path / "latents.safetensors")["latents"], np.load(tmp_path / "video.npy")
    assert_reproduces(got, (expected["latents"], expected["video"]), precision)

"""`port generate --noise` against the numbers of upstream's own code."""

import json
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from safetensors.numpy import load_file

from port.cli import main
from port.models.lingbot import world
from tests.world.helpers import assert_reproduces

ORACLE = Path(__file__).parents[2] / "golden" / "upstream"


@pytest.mark.parametrize("precision", ["f32", "f16", "int8"])
@pytest.mark.parametrize("name", ["basic", "window"])
def test_oracle_case(device, monkeypatch, tmp_path, name, precision):
    monkeypatch.setattr(world, "open_device", lambda *_: device)  # it is guarded, and its kernels are compiled
    folder = ORACLE / "cases" / name
    case, expected = json.loads((folder / "case.json").read_text()), load_file(folder / "expected.safetensors")
    flags = {
        key.replace("_", "-"): case[key] for key in ["prompt", "max_area", "frames", "chunk_size", "window", "sink"]
    }
    flags |= {"shift": case["shift"], "checkpoint": ORACLE / "checkpoint", "precision": precision}
    flags |= {"image": folder / "image.png", "camera": folder, "noise": folder / "noise.safetensors"}
    flags |= {"output": tmp_path / "video.npy", "save-latents": tmp_path / "latents.safetensors"}
    result = CliRunner().invoke(main, ["generate", *(f"--{flag}={value}" for flag, value in flags.items())])
    assert result.exit_code == 0, result.output
    got = load_file(tmp_path / "latents.safetensors")["latents"], np.load(tmp_path / "video.npy")
    assert_reproduces(got, (expected["latents"], expected["video"]), precision)

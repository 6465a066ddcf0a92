"""The host-side arithmetic against numbers that upstream's code computed."""

import json
from pathlib import Path

import numpy as np
import pytest

from port.io import read_tensors
from port.models.lingbot.config import Settings
from port.models.lingbot.inputs import motion
from port.models.lingbot.inputs.clip import plan_clip
from port.models.lingbot.inputs.noise import read_noise
from port.models.lingbot.inputs.prompt import clean, tokenize
from port.models.lingbot.request import Request

UPSTREAM = Path(__file__).parents[2] / "golden" / "upstream"
TOKENIZER = UPSTREAM / "checkpoint" / "google" / "umt5-xxl" / "tokenizer.json"
PROMPTS = json.loads((UPSTREAM / "prompts.json").read_text(encoding="utf-8"))


def planned(name):
    case = Request(case=UPSTREAM / "cases" / name).read()
    return case, plan_clip(*case.scene.image.shape[:2], len(case.scene.camera.poses), case.settings)


@pytest.mark.parametrize("entry", PROMPTS, ids=range(len(PROMPTS)))
def test_prompts(entry):
    assert clean(entry["prompt"]) == entry["cleaned"]
    np.testing.assert_array_equal(tokenize(entry["prompt"], TOKENIZER), np.int32(entry["ids"]), strict=True)


@pytest.mark.parametrize("name", ["basic", "window"])
def test_sizes(name):
    _, clip = planned(name)
    expected = read_tensors(UPSTREAM / "cases" / name / "expected.safetensors")
    assert (clip.frames, clip.height, clip.width, 3) == expected["video"].shape
    assert (16, clip.latent_frames, *clip.latent_size) == expected["latents"].shape


@pytest.mark.parametrize("size", [(720, 1280), (480, 832)])
def test_the_published_size_keeps_upstreams_rounding(size):
    clip = plan_clip(*size, 961, Settings())
    assert (clip.width, clip.height, clip.token_grid) == (832, 464, (29, 52))
    assert (clip.poses_used, clip.latent_frames, clip.frames) == (81, 20, 77)


@pytest.mark.parametrize(
    ("stage", "function"),
    [
        ("camera.intrinsics", motion.scaled_intrinsics),
        ("camera.poses_interpolated", motion.interpolated_poses),
        ("camera.poses_relative", motion.relative_poses),
    ],
)
def test_camera(stage, function):
    case, clip = planned("basic")
    expected = read_tensors(UPSTREAM / "cases" / "basic" / "stages.safetensors")[stage]
    np.testing.assert_allclose(function(case.scene.camera, clip), expected, rtol=1e-6, atol=1e-6, strict=True)


def test_noise_is_cut_into_chunks():
    case, clip = planned("window")
    stored = read_tensors(case.noise)
    chunk = read_noise(case.noise, clip, case.settings).chunk(3)
    np.testing.assert_array_equal(chunk[0], stored["initial"][:, 6:8], strict=True)
    np.testing.assert_array_equal(chunk[1:], stored["renoise"][3], strict=True)

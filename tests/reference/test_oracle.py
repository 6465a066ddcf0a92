"""The reference against every tensor that upstream's own code computed."""

from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
import torch

from port.io import read_tensors
from port.models.lingbot.checkpoint.opening import open_checkpoint
from port.models.lingbot.config import Settings
from port.models.lingbot.inputs.clip import plan_clip
from port.models.lingbot.inputs.noise import read_noise
from port.models.lingbot.inputs.prompt import tokenize
from port.models.lingbot.reference import camera
from port.models.lingbot.reference.inputs import Inputs
from port.models.lingbot.reference.pipeline import Reference, to_bytes
from port.models.lingbot.reference.sampler import schedule
from port.models.lingbot.request import Request

ORACLE = Path(__file__).parents[2] / "golden" / "upstream"
STAGES = read_tensors(ORACLE / "cases" / "basic" / "stages.safetensors")


def error(got, expected):
    got, expected = np.asarray(got, np.float64), np.asarray(expected, np.float64)
    assert got.shape == expected.shape
    return np.linalg.norm(got - expected) / np.linalg.norm(expected)


@pytest.fixture(scope="module")
def checkpoint():
    return open_checkpoint(ORACLE / "checkpoint")


def run(reference, name, **settings):
    case = Request(case=ORACLE / "cases" / name, settings=Settings(**settings)).read()
    scene, path = case.scene, case.scene.camera
    ids = tokenize(scene.prompt, reference.checkpoint.tokenizer)
    inputs = Inputs.prepare(scene.image, ids, path.poses, path.intrinsics, case.settings)
    clip = plan_clip(*scene.image.shape[:2], len(path.poses), case.settings)
    chunks = list(reference.rollout(inputs, read_noise(case.noise, clip, case.settings).chunk))
    latents, pixels = (torch.cat(parts, dim=1) for parts in zip(*chunks, strict=True))
    return scene, inputs, latents, pixels


def expected(name):
    return read_tensors(ORACLE / "cases" / name / "expected.safetensors")


@pytest.fixture(scope="module")
def stages(checkpoint):
    reference = Reference(checkpoint)
    seen = defaultdict(list)
    for name, module in reference.dit.named_modules():
        module.register_forward_hook(lambda _, args, out, name=name: seen[name].append((args, out)))
    scene, inputs, _, pixels = run(reference, "basic")
    steps = schedule(inputs.settings)
    tensors = {
        "text.token_ids": inputs.token_ids,
        "text.t5_output": reference.encode_text(inputs),
        "image.resized": inputs.image,
        "condition": reference.encode_image(inputs),
        "camera.intrinsics": inputs.intrinsics,
        "camera.poses_interpolated": camera.resample(torch.tensor(scene.camera.poses[: inputs.sizes.poses]), 8),
        "camera.poses_relative": inputs.poses,
        "camera.plucker": camera.rays(inputs.poses[:2], inputs.intrinsics, 48, 80),
        "sampler.timesteps": [step.t for step in steps],
        "sampler.sigmas_x0": [step.sigma_x0 for step in steps],
        "sampler.sigmas_renoise": [step.sigma_noise for step in steps[1:]],
        "vae.decoded": pixels[:, :5],
    }
    for chunk in range(2):
        calls = {name: calls[5 * chunk] for name, calls in seen.items() if len(calls) == 10}
        tensors |= {f"chunk{chunk}.{name}": value for name, value in dit_stages(calls).items()}
    return tensors


def dit_stages(calls):
    out = {name: output for name, (_, output) in calls.items()}
    return {
        "model_input": calls[""][0][0],
        "patch_embed": calls["blocks.0"][0][0],
        "camera_patch": out["patch_embedding_wancamctrl"],
        "camera_embed": calls["blocks.0"][0][2],
        "time_e": out["time_embedding"],
        "time_e0": calls["blocks.0"][0][1],
        "text_embed": out["text_embedding"][:32],
        "block0.q": out["blocks.0.self_attn.rope_q"],
        "block0.k": out["blocks.0.self_attn.rope_k"],
        "block0.self_attn": out["blocks.0.self_attn"],
        "block0.cross_attn": out["blocks.0.cross_attn"],
        "block0.after_camera": out["blocks.0.cam_modulate"],
        "block0.output": out["blocks.0"],
        "block1.output": out["blocks.1"],
        "head": out["head"],
        "flow": out[""],
    }


@pytest.mark.parametrize("name", sorted(STAGES))
def test_stage_matches_upstream(stages, name):
    assert error(stages[name], STAGES[name]) <= 2e-5


@pytest.mark.parametrize(
    ("name", "dtype"), [("basic", torch.float32), ("window", torch.float32), ("basic", torch.float64)]
)
def test_rollout_matches_upstream(checkpoint, name, dtype):
    _, _, latents, pixels = run(Reference(checkpoint, dtype=dtype), name)
    assert latents.dtype == dtype
    assert error(latents, expected(name)["latents"]) <= 2e-5
    assert np.abs(to_bytes(pixels).numpy().astype(int) - expected(name)["video"]).max() <= 1


def test_the_clean_pass_on_the_newest_frame_matches_upstream(checkpoint):
    _, _, latents, _ = run(Reference(checkpoint), "window", clean_pass="newest")
    assert error(latents, read_tensors(ORACLE / "cases" / "window" / "expected-newest.safetensors")["latents"]) <= 2e-5


def test_bf16_products_cost_what_they_cost_upstream(checkpoint):
    reference = Reference(checkpoint, products=torch.bfloat16)
    _, _, latents, _ = run(reference, "basic")
    assert latents.dtype == reference.dit.head.head.weight.dtype == torch.float32
    assert 2e-3 < error(latents, expected("basic")["latents"]) < 4e-2

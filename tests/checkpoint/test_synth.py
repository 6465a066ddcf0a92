"""Synthetic checkpoints have the releases' names and shapes, and weights that keep a deep model alive."""

import json
import math
from pathlib import Path

import numpy as np
import pytest
import torch

from port.dtypes import DTYPES
from port.models.lingbot.checkpoint import draws
from port.models.lingbot.checkpoint.dit import dit_shapes
from port.models.lingbot.checkpoint.export import _lay_out_dit
from port.models.lingbot.checkpoint.opening import open_checkpoint, open_seeded
from port.models.lingbot.checkpoint.synth import PRESETS, synthesize
from port.models.lingbot.config import DiTConfig, ModelConfig, Settings
from port.models.lingbot.inputs.prompt import tokenize
from port.models.lingbot.reference.pipeline import Reference
from port.models.t5.config import TextConfig
from port.models.wan_vae.config import VaeConfig
from port.resources import shipped
from tests.checkpoint.helpers import SMALL, convert, port


@pytest.mark.parametrize(
    ("preset", "part", "manifest"),
    [
        ("1.3b", "dit", "dit_1.3b"),
        ("14b", "dit", "dit_14b"),
        ("14b", "text", "umt5_xxl_encoder"),
        ("1.3b", "vae", "vae"),
    ],
)
def test_names_and_shapes_are_those_of_the_releases(preset, part, manifest):
    entries = synthesize(PRESETS[preset]).parts[part].entries
    expected = json.loads(shipped(f"weights/manifests/{manifest}.json").read_text())
    assert {name: list(entry.shape) for name, entry in entries.items()} == expected


def test_1_3b_is_laid_out_like_its_release():
    shards = _lay_out_dit(PRESETS["1.3b"].dit, synthesize(PRESETS["1.3b"]).dit.entries, Path())
    entries = [entry for shard in shards.values() for entry in shard.values()]
    assert list(shards) == [f"transformers/model-0000{n}-of-00006.safetensors" for n in range(1, 7)]
    assert (len(entries), sum(math.prod(entry.shape) for entry in entries)) == (1071, 1_709_502_016)
    assert {entry.dtype for entry in entries} == {DTYPES["f32"]}
    assert [path.name for path in Path().iterdir()] == ["model.safetensors.index.json"]


def test_the_state_space_block_has_the_names_and_shapes_of_transformers():
    from transformers.models.mamba2.modeling_mamba2 import Mamba2Config, Mamba2Mixer

    config = Mamba2Config(hidden_size=256, state_size=16, n_groups=2, head_dim=64, num_heads=8, conv_kernel=4, expand=2)
    expected = {f"blocks.1.ssm.{name}": tuple(t.shape) for name, t in Mamba2Mixer(config, 0).state_dict().items()}
    shapes = dit_shapes(PRESETS["tiny"].dit)
    assert {name: shape for name, shape in shapes.items() if ".ssm." in name or "1.self_attn" in name} == expected


def test_both_layouts_and_the_cached_copy_are_one_model():
    assert port("synth", "--preset", "tiny", "-o", "upstream").exit_code == 0
    assert port("synth", "--preset", "tiny", "--ported", "-o", "ported").exit_code == 0
    converted = convert("upstream")
    assert converted.fingerprint == open_checkpoint("ported").fingerprint == open_seeded().fingerprint
    assert converted.config == PRESETS["tiny"]


def test_seed_and_dtype():
    assert port("synth", "--ported", "--seed", "1", "--dtype", "bf16", "-o", "out").exit_code == 0
    name = "blocks.0.ffn.0.weight"
    written = open_checkpoint("out").dit[name]
    assert np.array_equal(written, synthesize(PRESETS["tiny"], seed=1).dit[name].astype(DTYPES["bf16"]))
    assert abs(np.corrcoef(written.ravel().astype("f4"), open_seeded().dit[name].ravel())[0, 1]) < 0.02


def test_a_tensor_drawn_in_pieces_is_normal_and_does_not_repeat(monkeypatch):
    monkeypatch.setattr(draws, "_PIECE", draws._STEP)
    values = draws.draw(SMALL, "text", "token_embedding.weight", (3 * draws._STEP + 5,), DTYPES["f32"], 0)
    assert (values.mean(), values.std(), np.mean(values**4)) == pytest.approx((0, 1, 3), abs=0.03)
    assert np.abs(np.corrcoef(values[:-5].reshape(3, -1)) - np.eye(3)).max() < 0.01


def test_the_example_s_prompt_has_no_unknown_token():
    checkpoint = synthesize(PRESETS["tiny"])
    ids = tokenize((checkpoint.example / "prompt.txt").read_text(), checkpoint.tokenizer)
    assert ids[-1] == 1
    assert ids[:-1].min() > 3


@torch.no_grad()
def test_at_full_depth_activations_stay_small_and_every_input_matters():
    deep = ModelConfig(DiTConfig(128, 256, 30, 64), TextConfig(400, 64, 1, 64, 160, 24), VaeConfig(16))
    model = Reference(synthesize(deep))
    peaks = []
    for block in model.dit.blocks:
        block.register_forward_hook(lambda _, __, x: peaks.append(float(x.abs().max())))
    torch.manual_seed(0)
    chunks, rays = torch.randn(3, 36, 1, 6, 6), 0.5 * torch.randn(2, 9, 1536)
    prompts = [model.text(torch.arange(start, start + 15)) for start in (5, 40)]

    def flow(history=0, camera=0, prompt=0, t=999):
        cache = model.dit.new_cache(2, 9, Settings(window=-1))
        model.dit(chunks[history], 0, rays[0], prompts[prompt], cache, 0, True)
        return model.dit(chunks[2], t, rays[camera], prompts[prompt], cache, 1, False)

    usual = flow()
    for change in ({"history": 1}, {"camera": 1}, {"prompt": 1}, {"t": 624}):
        assert 0.05 < (flow(**change) - usual).norm() / usual.norm() < 1, change
    assert 1 < min(peaks) < max(peaks) < 30
    pixels = torch.cat(list(model.vae.decode(torch.cat([usual, usual], 1), {})), 1)
    assert pixels.std() > 0.1
    assert (pixels.abs() < 1).float().mean() > 0.9

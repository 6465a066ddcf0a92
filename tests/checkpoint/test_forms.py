"""Every accepted form of a checkpoint converts to the same weights."""

import json
import os
import shutil
import tracemalloc
from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from port.checkpoint.pth import write_pth
from port.dtypes import FLOATS
from port.io import write_tensors
from port.models.lingbot.checkpoint.export import save_upstream
from port.models.lingbot.checkpoint.model import published_defaults
from port.models.lingbot.checkpoint.synth import PRESETS, synthesize
from port.models.lingbot.config import Settings
from tests.checkpoint.helpers import (
    CONFIG,
    DIT,
    ORACLE,
    SMALL,
    TEXT,
    TOKENIZER,
    VAE,
    assert_refused,
    convert,
    edit_json,
    port,
    take_dit,
    write_shards,
)


def test_the_oracle_keeps_every_value_and_type():
    checkpoint = convert(ORACLE)
    originals = {"dit": load_file(ORACLE / DIT), "text": torch.load(ORACLE / TEXT), "vae": torch.load(ORACLE / VAE)}
    for part, weights in checkpoint.parts.items():
        assert set(weights) == set(originals[part])
        for name, original in originals[part].items():
            assert f"torch.{weights[name].dtype}" == str(original.dtype)
            assert np.array_equal(weights[name].astype(np.float32), original.float().numpy())
    tiny = PRESETS["tiny"]
    assert checkpoint.config == replace(tiny, dit=replace(tiny.dit, ssm=None, ssm_blocks=()))
    assert checkpoint.tokenizer.read_bytes() == (ORACLE / TOKENIZER).read_bytes()


@pytest.mark.parametrize("folder", [".", "transformers", "transformer"])
@pytest.mark.parametrize(
    ("stem", "index", "config"),
    [("model", True, False), ("diffusion_pytorch_model", True, True), ("model", False, False)],
)
def test_shards(release, clean, folder, stem, index, config):
    stated = (release / CONFIG).read_text()
    write_shards(release / folder, take_dit(release), stem, index)
    if config:
        (release / folder / "config.json").write_text(stated)
    assert convert(release).fingerprint == clean.fingerprint


def test_both_index_names_for_the_same_shards(release, clean):
    write_shards(release, take_dit(release))
    shutil.copyfile(
        release / "model.safetensors.index.json", release / "diffusion_pytorch_model.safetensors.index.json"
    )
    assert convert(release).fingerprint == clean.fingerprint


def test_assets_may_name_one_file_among_several(release, clean, tmp_path):
    (release / TEXT).unlink()
    (tmp_path / "text_encoders").mkdir()
    write_tensors(tmp_path / "text_encoders/umt5.safetensors", clean.text)
    (tmp_path / "text_encoders/clip.safetensors").write_text("never read")
    assert_refused(release, "more than one text encoder", "--assets", flags=["--assets", tmp_path])
    assert convert(release, "--assets", tmp_path / "text_encoders/umt5.safetensors").fingerprint == clean.fingerprint


def test_an_index_at_the_root_may_name_a_subfolder(release, clean):
    (release / "model.safetensors.index.json").write_text(json.dumps({"weight_map": dict.fromkeys(clean.dit, DIT)}))
    assert convert(release).fingerprint == clean.fingerprint


@pytest.mark.parametrize("given", ["transformers", DIT])
def test_the_dit_s_own_path_finds_the_release_around_it(release, clean, given):
    assert convert(release / given).fingerprint == clean.fingerprint


@pytest.mark.parametrize("given", [".", "model.safetensors.index.json", "model-00002-of-00003.safetensors"])
def test_a_dit_alone_takes_the_rest_from_assets(release, clean, tmp_path, given):
    write_shards(tmp_path / "1.3b", take_dit(release))
    assert convert(tmp_path / "1.3b" / given, "--assets", release).fingerprint == clean.fingerprint


def test_assets_may_be_a_ported_checkpoint_and_come_first(release, ported, clean):
    (release / VAE).write_text("never read")
    assert convert(release, "--assets", ported).fingerprint == clean.fingerprint


@pytest.mark.parametrize("prefix", ["", "model.diffusion_model.", "diffusion_model.", "module._orig_mod."])
def test_a_single_file_under_any_prefix(release, clean, tmp_path, prefix):
    path = tmp_path / "my model.safetensors"
    write_tensors(path, {prefix + name: tensor for name, tensor in take_dit(release).items()})
    assert convert(path, "--assets", release).fingerprint == clean.fingerprint


def test_a_dit_in_a_pth_file(release, clean):
    write_pth(release / "dit.pth", take_dit(release))
    assert convert(release).fingerprint == clean.fingerprint


@pytest.mark.parametrize(
    ("vae", "text"),
    [
        ("Wan2.1_VAE.safetensors", "umt5-xxl-enc-bf16.safetensors"),
        ("vae/wan_2.1_vae.safetensors", "text_encoders/umt5_xxl_fp16.safetensors"),
    ],
)
def test_vae_and_text_encoder_as_single_safetensors(release, clean, vae, text):
    for old, new, weights in [(VAE, vae, clean.vae), (TEXT, text, clean.text)]:
        (release / old).unlink()
        write_tensors(release / new, {f"model.{name}": tensor for name, tensor in weights.items()})
    assert convert(release).fingerprint == clean.fingerprint


def test_a_pth_file_in_the_old_format_with_strided_parameters(release, clean):
    state = torch.load(release / VAE)
    strided = {name: torch.nn.Parameter(torch.stack([t, t], -1)[..., 0]) for name, t in state.items()}
    torch.save({"state_dict": strided}, release / VAE, _use_new_zipfile_serialization=False)
    assert convert(release).fingerprint == clean.fingerprint


def test_a_folder_of_links_like_hugging_face_s_cache(release, clean, tmp_path):
    write_shards(release, take_dit(release))
    snapshot = shutil.copytree(release, tmp_path / "snapshot", copy_function=os.symlink)
    (snapshot / "._model.safetensors.index.json").write_text("left by macOS")
    (snapshot / "manifest.json").write_text("{}")
    assert convert(snapshot).fingerprint == clean.fingerprint


def test_types_are_kept_tensor_by_tensor(release):
    types = list(FLOATS.values())
    mixed = {name: tensor.astype(types[i % 3]) for i, (name, tensor) in enumerate(take_dit(release).items())}
    write_tensors(release / DIT, mixed)
    dit = convert(release).dit
    assert all(dit[name].dtype == tensor.dtype and np.array_equal(dit[name], tensor) for name, tensor in mixed.items())


@pytest.mark.parametrize(
    ("key", "fp8", "scale"),
    [
        ("scale_weight", ml_dtypes.float8_e4m3fn, np.array(0.01, np.float32)),
        ("weight_scale", ml_dtypes.float8_e4m3fn, np.array([0.01], np.float32)),
        ("weight_scale", ml_dtypes.float8_e5m2, np.linspace(0.01, 0.02, 128, dtype=np.float32)[:, None]),
        ("weight_scale", ml_dtypes.float8_e4m3fn, np.linspace(0.01, 0.02, 128, dtype=np.float32)),
    ],
)
def test_fp8_is_scaled_and_stays_small(release, key, fp8, scale):
    tensors = take_dit(release)
    layers = [name.removesuffix(".weight") for name, tensor in tensors.items() if tensor.shape == (128, 128)]
    for layer in layers:
        tensors[f"{layer}.weight"] = (tensors[f"{layer}.weight"] / scale.reshape(-1, 1)).astype(fp8)
        tensors |= {f"{layer}.{key}": scale, f"{layer}.scale_input": np.ones((), np.float32)}
    tensors["scaled_fp8"] = np.zeros(0, fp8)
    write_tensors(release / DIT, {f"model.diffusion_model.{name}": tensor for name, tensor in tensors.items()})
    checkpoint = convert(release)
    for layer in layers:
        expected = tensors[f"{layer}.weight"].astype(np.float32) * scale.reshape(-1, 1)
        assert np.array_equal(checkpoint.dit[f"{layer}.weight"], expected)
    (shard,) = checkpoint.tokenizer.parent.glob("dit-*")
    assert shard.stat().st_size < 1.05 * (release / DIT).stat().st_size


def test_fp8_without_scales_is_widened(release):
    tensors = {name: tensor.astype(ml_dtypes.float8_e4m3fn) for name, tensor in take_dit(release).items()}
    write_tensors(release / DIT, tensors)
    weight = convert(release).dit["head.head.weight"]
    assert weight.dtype == FLOATS["bf16"]
    assert np.array_equal(weight.astype(np.float32), tensors["head.head.weight"].astype(np.float32))


def test_config_json_sets_no_defaults_and_no_sizes(release, clean):
    edit_json(release / CONFIG, local_attn_size=4, sink_size=1)
    assert convert(release).defaults == Settings()
    edit_json(release / CONFIG, dim=5120, num_heads=40, num_layers=40)
    assert "another width" in port("convert", release, "-o", "out").stderr
    assert convert(release).config == clean.config
    assert published_defaults(PRESETS["14b"]) == Settings(shift=10)


def test_converting_holds_no_tensor_in_memory(tmp_path):
    config = replace(SMALL, text=replace(SMALL.text, vocab=1 << 19))  # an embedding of 32 MiB
    save_upstream(synthesize(config), tmp_path / "large")
    tracemalloc.start()
    try:
        convert(tmp_path / "large")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 16 << 20

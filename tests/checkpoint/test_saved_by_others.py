"""Weights as training scripts and other tools save them are read, or refused for their real cause."""

import argparse
import json
import shutil
import zipfile
from collections import defaultdict

import gguf
import numpy as np
import pytest
import torch

from port.dtypes import FP8
from port.errors import InputError
from port.io import write_tensors
from tests.checkpoint.helpers import (
    CONFIG,
    DIT,
    TEXT,
    TOKENIZER,
    VAE,
    assert_refused,
    convert,
    edit_json,
    replace_tensors,
    take_dit,
)

OPTIMIZER = {"state": {0: {"step": torch.tensor(3.0), "exp_avg": torch.ones(2)}}, "param_groups": [{"lr": 0.1}]}


@pytest.fixture
def state(release):
    return {name: torch.from_numpy(tensor) for name, tensor in take_dit(release).items()}


def negated(state):
    return {name: -tensor for name, tensor in state.items()}


def prefixed(prefix, state):
    return {prefix + name: tensor for name, tensor in state.items()}


NESTINGS = {
    "trainer": lambda state: {"model": state, "optimizer": OPTIMIZER, "epoch": 3, "loss": torch.tensor(0.5)},
    "deep": lambda state: {"ema": {"module": prefixed("_orig_mod.", state)}, "rng_state": torch.get_rng_state()},
    "distilled": lambda state: {"generator": state, "critic": negated(state)},
    "twice": lambda state: {"model": state, "state_dict": state},
    "settings": lambda state: {"module": state, "args": argparse.Namespace(lr=np.float64(0.1)), "seen": np.arange(3)},
    "version": lambda state: {"model": state, "torch_version": torch.__version__},
    "history": lambda state: {"model": state, "history": defaultdict(list, loss=[0.5]), "losses": torch.ones(9)},
}


@pytest.mark.parametrize("nesting", NESTINGS)
def test_a_training_checkpoint(release, clean, state, nesting):
    torch.save(NESTINGS[nesting](state), release / "model.pt")
    assert convert(release).fingerprint == clean.fingerprint


def test_a_training_checkpoint_that_is_ambiguous(release, state):
    torch.save({"generator": state, "generator_ema": negated(state)}, release / "model.pt")
    assert_refused(release, "model.pt", "generator.", "generator_ema.", "the one you mean")
    torch.save({"model": state, "lora": {"blocks.0.ffn.0.lora_A": torch.ones(2, 2)}}, release / "model.pt")
    assert_refused(release, "unknown", "lora_A")


def test_a_pickle_protocol_that_pytorch_cannot_load_safely_is_named(release, state):
    torch.save(state, release / "model.pt", pickle_protocol=4)
    assert_refused(release, "model.pt", "pickle_protocol")


def test_scaled_weights_that_were_widened_without_their_scales(release, state):
    scales = {name: x.abs().max() / 448 for name, x in state.items() if x.ndim == 2 and "blocks" in name}
    widened = state | {name: (state[name] / scale).to(torch.float8_e4m3fn).bfloat16() for name, scale in scales.items()}
    torch.save(widened, release / "model.pt")
    assert_refused(release, "model.pt", "weight_scale")
    torch.save(widened | {f"{name}_scale": scale for name, scale in scales.items()}, release / "model.pt")
    assert convert(release).config.dit.layers


@pytest.mark.parametrize("name", ["taew2_1.safetensors", "walk.safetensors", "transformers/walk.safetensors"])
def test_other_tensors_in_the_folder_are_not_taken_for_a_dit(release, clean, name):
    write_tensors(release / name, {"latents": np.ones(3, np.float32)})
    assert convert(release).fingerprint == clean.fingerprint


@pytest.mark.parametrize(
    "name", ["lingbot-world-v2-14b-causal-pretrain/ckpt/dit.pt", "lingbot_world_v2_14b_pretrain_bf16.pt"]
)
def test_a_relative_that_was_moved_or_renamed(state, tmp_path, name):
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    torch.save(state, tmp_path / name)
    assert_refused(tmp_path / name, "causal-pretrain, which needs")


@pytest.mark.parametrize("name", [DIT, VAE, CONFIG, TOKENIZER, TOKENIZER.replace(".json", "_config.json")])
def test_no_output_replaces_a_file_of_a_release(release, name):
    (release / name).touch()
    before = (release / name).read_bytes()
    with pytest.raises(InputError, match="a model's weights"):
        write_tensors(release / name, {"latents": np.ones(3, np.float32)})
    assert (release / name).read_bytes() == before
    for _ in range(2):
        write_tensors((release / name).with_name("walk.safetensors"), {"latents": np.ones(3, np.float32)})


def test_files_under_the_wrong_suffix_or_packed_again(release, clean):
    (release / DIT).rename(release / "transformers/model.bin")
    (release / TEXT).rename(release / "umt5.safetensors")
    with zipfile.ZipFile(release / VAE) as old, zipfile.ZipFile(release / "vae.pt", "w", zipfile.ZIP_DEFLATED) as new:
        for name in old.namelist():
            new.writestr(name, old.read(name))
    (release / VAE).unlink()
    assert convert(release).fingerprint == clean.fingerprint


def test_files_that_are_no_weights(release):
    assert_refused(release / CONFIG, "not a safetensors, PyTorch or GGUF file")
    assert_refused(shutil.make_archive(release / "release", "zip", release / "google"), "Unpack it")
    (release / DIT).write_text("\n<!DOCTYPE html><title>Log in</title>")
    assert_refused(release, DIT, "web page")


def test_networks_of_another_kind(release, clean):
    replace_tensors(release / TEXT, {"text_model.embeddings.token_embedding.weight": np.ones((2, 2), np.float32)})
    assert_refused(release, TEXT, "not a T5 encoder")
    replace_tensors(release / TEXT, {name: clean.text[name] for name in clean.text if "blocks.1.pos" not in name})
    assert_refused(release, TEXT, "not a umT5")
    replace_tensors(release / VAE, {"encoder.conv_in.weight": np.ones((2, 3, 3, 3), np.float32)})
    assert_refused(release, VAE, "not the Wan 2.1 VAE")


def test_a_tokenizer_of_another_model(release):
    document = json.loads((release / TOKENIZER).read_bytes())
    edit_json(release / TOKENIZER, model=document["model"] | {"vocab": document["model"]["vocab"][:28]})
    assert_refused(release, TOKENIZER, "28 tokens", "another model's")
    (release / TOKENIZER).write_text('{"tokenizer_class": "T5Tokenizer"}')
    assert_refused(release, TOKENIZER, "not a tokenizer")


def refuse_to_map(*_, **__):
    raise RuntimeError("unable to mmap 11361920418 bytes from file <t5.pth>: Cannot allocate memory (12)")


def test_a_pth_file_too_large_to_map_whole(release, clean, monkeypatch):
    state = torch.load(release / VAE)
    torch.save({name: torch.stack([-tensor, tensor], -1)[..., 1] for name, tensor in state.items()}, release / VAE)
    monkeypatch.setattr(torch.UntypedStorage, "from_file", refuse_to_map)
    assert convert(release).fingerprint == clean.fingerprint
    monkeypatch.setattr(torch, "load", refuse_to_map)
    assert_refused(release, VAE, "refused to map", "swap")


def write_ggml(path, tensors, noted=()):
    """With no leading axes of 1 and at most four. `noted` tensors are flattened, as ComfyUI's converter does."""
    writer = gguf.GGUFWriter(path, "wan")
    for name, tensor in tensors.items():
        values = tensor.reshape(-1, *tensor.shape[-3:]) if tensor.ndim > 4 else tensor
        if name in noted:
            writer.add_array(f"comfy.gguf.orig_shape.{name}", list(tensor.shape))
            values = tensor.reshape(-1, 256)
        writer.add_tensor(name, np.array(values[0] if len(values) == 1 else values))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def test_a_gguf_in_ggml_s_shapes(release, clean, tmp_path):
    dit = write_ggml(tmp_path / "model-F32.gguf", clean.dit, noted=["head.head.weight"])
    vae = write_ggml(tmp_path / "vae.gguf", clean.vae)
    assert convert(dit, "--assets", vae, "--assets", release).fingerprint == clean.fingerprint
    turned = write_ggml(tmp_path / "wan.gguf", dict(clean.dit) | {"head.head.weight": clean.dit["head.head.weight"].T})
    assert_refused(turned, "head.head.weight", "GGUF", flags=["--assets", release])


@pytest.mark.parametrize(("fp8", "peak", "marker"), [(FP8[0], 1, True), (FP8[0], 240, False), (FP8[1], 57344, False)])
def test_fp8_that_has_lost_every_scale(release, fp8, peak, marker):
    tensors = take_dit(release)
    layers = [name for name, tensor in tensors.items() if tensor.ndim == 2 and name.startswith("blocks.")]
    tensors |= {name: (tensors[name] * peak / np.abs(tensors[name]).max()).astype(fp8) for name in layers}
    write_tensors(release / DIT, tensors | ({"scaled_fp8": np.zeros(0, fp8)} if marker else {}))
    assert_refused(release, DIT, "lacks its weight_scale", "marked" if marker else "whole range")


@pytest.mark.parametrize(
    ("folder", "file", "model"),
    [
        ("lingbot-world-base-cam", DIT, "v1"),
        ("LingBot-World-v2-14B-Causal-Pretrain", DIT, "causal-pretrain"),
        ("models--robbyant--lingbot-world-base-cam/snapshots/0a1b", DIT, "v1"),
        ("models", "diffusion_models/lingbot_high_noise_fp16.safetensors", "v1"),
        ("lingbot-world-v2-14b-causal-fast", "causal_pretrain.safetensors", "causal-pretrain"),
    ],
)
def test_a_relative_by_its_name(release, tmp_path, folder, file, model):
    write_tensors(release / file, take_dit(release))
    folder = shutil.copytree(release, tmp_path / folder)
    for given in (folder, folder / file):
        assert_refused(given, "not a supported model", f"{model}, which" if model != "v1" else "v1 or", "rename it")


def test_a_relative_by_its_config(release, clean, tmp_path):
    edit_json(release / CONFIG, _class_name="WanModel")
    renamed = shutil.copytree(release / "transformers", tmp_path / "renamed")
    for given in (release, renamed, renamed / "diffusion_pytorch_model.safetensors"):
        assert_refused(given, "v1 or", "WanModel", flags=["--assets", release])
    edit_json(release / CONFIG, _class_name="WanModelCausal")
    assert_refused(release, "causal-pretrain, which")


def test_only_the_nearest_name_counts(release, clean, tmp_path):
    folder = shutil.copytree(release, tmp_path / "low_noise_trials/lingbot-world-base-cam")
    named = (folder / DIT).rename(folder / "transformers/causal_fast.safetensors")
    assert convert(named).fingerprint == clean.fingerprint

"""A broken or ambiguous checkpoint gets one message that names the file and the cause, and writes nothing."""

import json
import os
import shutil
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import torch

from port.checkpoint import documents
from port.checkpoint.pth import write_pth
from port.dtypes import FLOATS, FP8
from port.io import write_tensors
from tests.checkpoint.helpers import (
    CONFIG,
    DIT,
    LFS_POINTER,
    ORACLE,
    TEXT,
    TOKENIZER,
    VAE,
    assert_refused,
    edit_json,
    port,
    replace_tensors,
    take_dit,
    truncate,
    write_shards,
)

FILES = {"dit": DIT, "text": TEXT, "vae": VAE}
SHARD = "model-00002-of-00003.safetensors"


def rewrite(release, clean, part, changes):
    """Replaces tensors of one network; None removes one."""
    tensors = {name: tensor for name, tensor in (dict(clean.parts[part]) | changes).items() if tensor is not None}
    (replace_tensors if part == "dit" else write_pth)(release / FILES[part], tensors)


@pytest.mark.parametrize("file", [DIT, TEXT, VAE, TOKENIZER, CONFIG])
def test_a_pointer_or_part_of_a_file(release, file):
    truncate(release / file)
    assert_refused(release, str(release / file), "damaged")
    (release / file).write_text(LFS_POINTER)
    assert_refused(release, str(release / file), "Git LFS pointer", "git lfs pull")
    (release / file).write_text("")
    assert_refused(release, str(release / file), "empty")


@pytest.mark.parametrize("file", [TEXT, VAE, TOKENIZER])
def test_a_missing_asset(release, file):
    (release / file).unlink()
    assert_refused(release, file, "--assets")


@pytest.mark.parametrize("index", [True, False])
def test_a_truncated_or_missing_shard(release, index):
    write_shards(release, take_dit(release), index=index)
    truncate(release / SHARD)
    assert_refused(release, SHARD, "truncated")
    (release / SHARD).unlink()
    assert_refused(release, SHARD, "missing")


def test_shards_that_overlap(release):
    write_shards(release, take_dit(release))
    shutil.copyfile(release / "model-00001-of-00003.safetensors", release / SHARD)
    assert_refused(release, SHARD, "in both")


@pytest.mark.parametrize(
    ("part", "name"),
    [
        ("dit", "blocks.1.cam_scale_layer.bias"),
        ("dit", "patch_embedding.weight"),
        ("dit", "text_embedding.0.weight"),
        ("text", "blocks.1.pos_embedding.embedding.weight"),
        ("text", "norm.weight"),
        ("vae", "encoder.conv1.weight"),
        ("vae", "decoder.upsamples.3.time_conv.bias"),
    ],
)
def test_a_missing_or_misshapen_tensor(release, clean, part, name):
    rewrite(release, clean, part, {name: None})
    assert_refused(release, FILES[part], "lacks", name)
    rewrite(release, clean, part, {name: clean.parts[part][name][:-1]})
    assert_refused(release, FILES[part], "shape", name)


@pytest.mark.parametrize(
    ("part", "name"),
    [
        ("dit", "blocks.0.lora_A.weight"),
        ("dit", "blocks.7.modulation"),
        ("dit", "nothing.weight_scale"),
        ("text", "extra"),
        ("vae", "decoder.extra.weight"),
    ],
)
def test_an_unknown_tensor(release, clean, part, name):
    rewrite(release, clean, part, {name: np.ones(2, np.float32)})
    assert_refused(release, FILES[part], "unknown", name)


def test_a_lost_last_block(release, clean):
    rewrite(release, clean, "dit", {name: None for name in clean.dit if name.startswith("blocks.1.")})
    assert_refused(release, "lacks blocks.1", "config.json")


@pytest.mark.parametrize("dtype", [*FLOATS.values(), *FP8])
@pytest.mark.parametrize("value", [np.nan, -np.inf])
def test_a_non_finite_weight(release, clean, dtype, value):
    weight = clean.dit["head.head.weight"].astype(dtype)
    weight[-1, -1] = value
    rewrite(release, clean, "dit", {"head.head.weight": weight})
    assert_refused(release, DIT, "head.head.weight", "non-finite")


@pytest.mark.parametrize("dtype", [*FLOATS.values(), *FP8])
def test_the_largest_finite_weight_is_accepted(release, clean, dtype):
    rewrite(release, clean, "dit", {"head.head.bias": np.full(64, -ml_dtypes.finfo(dtype).max, dtype)})
    assert port("convert", release, "-o", "out").exit_code == 0


def test_an_integer_weight(release, clean):
    rewrite(release, clean, "dit", {"head.head.bias": np.zeros(64, np.int8)})
    assert_refused(release, DIT, "head.head.bias", "int8")


def test_fp8_scales_that_are_lost_blockwise_or_not_finite(release, clean):
    fp8 = {f"blocks.0.ffn.{n}.weight": clean.dit[f"blocks.0.ffn.{n}.weight"].astype(FP8[0]) for n in (0, 2)}
    fp8["blocks.0.ffn.0.scale_weight"] = np.ones((), np.float32)
    for scale, cause in [(None, "lacks"), (np.ones((2, 2), "f4"), "each row"), (np.full(1, np.nan, "f4"), "NaN")]:
        rewrite(release, clean, "dit", fp8 | {"blocks.0.ffn.2.scale_weight": scale})
        assert_refused(release, DIT, "blocks.0.ffn.2", cause)


def test_models_that_are_not_ours(release, clean):
    rewrite(release, clean, "dit", {name: None for name in clean.dit if "cam" in name or "c2ws" in name})
    assert_refused(release, "not a supported model", "plain Wan")
    rewrite(release, clean, "dit", {"patch_embedding.weight": np.zeros((128, 16, 1, 2, 2), np.float32)})
    assert_refused(release, "not a supported model", "16 channels")
    rewrite(release, clean, "dit", {"patch_embedding_wancamctrl.weight": np.zeros((128, 1792), np.float32)})
    assert_refused(release, "not a supported model", "1792")
    replace_tensors(release / DIT, {"lm_head.weight": np.zeros(1, np.float32)})
    assert_refused(release, "not a supported model", "lm_head.weight")


@pytest.mark.parametrize(("folder", "model"), [("high_noise_model", "v1"), ("transformer_causal", "causal-pretrain")])
def test_related_models_with_the_same_shapes(release, folder, model):
    (release / "transformers").rename(release / folder)
    assert_refused(release, "not a supported model", model)
    assert_refused(release / folder, "not a supported model", model)


def test_parts_that_do_not_belong_together(release, clean):
    shutil.copyfile(ORACLE / TOKENIZER, release / TOKENIZER)
    assert_refused(release, TOKENIZER, "248 tokens")
    shutil.copyfile(ORACLE / TEXT, release / TEXT)
    assert_refused(release, TEXT, "64 wide")
    rewrite(release, clean, "vae", {"conv2.bias": np.zeros(48, np.float32)})
    assert_refused(release, VAE, "Wan 2.2")
    edit_json(release / CONFIG, num_heads=2)
    assert_refused(release, "config.json", "heads")


def test_two_models_in_one_folder(release):
    shutil.copyfile(release / DIT, release / "other.safetensors")
    assert_refused(release, "more than one DiT", "other.safetensors", DIT)
    assert port("convert", release / "other.safetensors", "-o", "out").exit_code == 0


def test_assets_that_would_be_passed_over(release, tmp_path):
    (tmp_path / "empty").mkdir()
    for assets in (tmp_path / "empty", shutil.copyfile(release / VAE, release / "autoencoder.pth")):
        assert_refused(release / DIT, str(assets), "told by name", flags=["--assets", assets])


def test_paths_that_hold_no_model(release):
    assert_refused("./nowhere", "nowhere", "does not exist")
    assert_refused("~nobody-here", "~nobody-here", "does not exist")
    assert_refused(release, "nowhere", "does not exist", flags=["--assets", release / "nowhere"])
    assert_refused(release / "google", "holds no DiT")
    assert_refused(release / VAE, VAE, "not a supported model")


def test_a_hybrid_needs_its_sizes():
    assert port("synth", "-o", "tiny").exit_code == 0
    config = Path("tiny", CONFIG)
    ssm = json.loads(config.read_text())["ssm"]
    for sizes, cause in [
        (None, "state-space block"),
        ({"state": 16}, "exactly"),
        (ssm | {"groups": 3}, "3 groups"),
        (ssm | {"state": 32}, "ssm.in_proj.weight"),
    ]:
        edit_json(config, ssm=sizes)
        assert_refused("tiny", cause)


def test_a_pth_file_cannot_run_code(release, tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"conv1.weight": MakesAFolder()}, release / VAE)
    assert_refused(release, VAE, "could run code")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(("contents", "cause"), [([1], "dictionary"), ({"epoch": 3}, "dictionary")])
def test_a_pth_file_of_something_else(release, contents, cause):
    torch.save(contents, release / VAE)
    assert_refused(release, VAE, cause)


@pytest.mark.parametrize("target", ["../dit.safetensors", "{absolute}", "a/../../dit.safetensors", "..\\dit", "C:dit"])
def test_an_index_cannot_point_outside_its_folder(release, tmp_path, target):
    tensors = take_dit(release)
    write_tensors(tmp_path / "dit.safetensors", tensors)
    weight_map = dict.fromkeys(tensors, target.format(absolute=tmp_path / "dit.safetensors"))
    (release / "model.safetensors.index.json").write_text(json.dumps({"weight_map": weight_map}))
    assert_refused(release, "model.safetensors.index.json", "outside its folder")


def test_headers_and_documents_beyond_the_limit(release):
    (release / DIT).write_bytes((100_000_001).to_bytes(8, "little") + b"{")
    os.truncate(release / DIT, 100_000_009)
    assert_refused(release, DIT, "too large")
    index = release / "model.safetensors.index.json"
    index.write_text("{")
    os.truncate(index, documents.MOST_JSON_BYTES + 1)
    assert_refused(release, index.name, "limit")

"""Trained weights from Hugging Face: the tutorial's DINOv2, and our text encoder on Flan-T5."""

import ast
import importlib.util
import json
import sys
from pathlib import Path

import pytest
import torch
from huggingface_hub import snapshot_download

import port
from port.checkpoint import text_encoder_from_transformers
from port.models.lingbot.inputs.prompt import tokenize
from port.models.t5.encoder import TextBlock, TextEncoder
from port.nn.loader import Loader

EXAMPLE = Path(__file__).parents[2] / "examples" / "dinov2.py"
PROMPT = "Translate to German: a dirt road runs between green hills, and the camera follows it toward a low sun."


def download(name):
    """Only a failure to download skips a test."""
    try:
        return Path(snapshot_download(name, allow_patterns=["*.json", "*.safetensors"]))
    except OSError as error:
        pytest.skip(f"{name} cannot be downloaded: {error}")


@pytest.fixture(scope="module")
def example():
    spec = importlib.util.spec_from_file_location("dinov2", EXAMPLE)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def test_the_tutorial_uses_only_the_public_api():
    nodes = list(ast.walk(ast.parse(EXAMPLE.read_text())))
    used = {node.attr for node in nodes if isinstance(node, ast.Attribute) and ast.unparse(node.value) == "port"}
    imported = [ast.unparse(node) for node in nodes if isinstance(node, ast.Import | ast.ImportFrom)]
    assert {"record", "Replay"} <= used <= set(port.__all__)
    assert [line for line in imported if "port" in line.replace("import", "")] == ["import port"]


def test_the_tutorial_verifies_dinov2(example, portable_device, tmp_path, monkeypatch, capsys):
    download(example.MODEL)
    monkeypatch.setattr(port, "open_device", lambda **_: portable_device, raising=False)
    flags = ["--patches", "4", "--goldens", tmp_path / "dump", "--report", tmp_path / "report.json"]
    monkeypatch.setattr(sys, "argv", ["dinov2.py", *map(str, flags)])
    assert example.main() == 0, capsys.readouterr().out
    results = [r for stage in json.loads((tmp_path / "report.json").read_text())["stages"] for r in stage["results"]]
    assert {"(root)", "embeddings", "encoder.layer.11.attention.k_proj"} <= {result["module"] for result in results}


def test_dinov2_verifies_at_f32_on_a_picture_that_is_not_square(example, portable_device, tmp_path):
    download(example.MODEL)
    pixels = example.read_pixels(None, 42)[:, :28].copy()
    weights, replay = example.record_goldens(pixels, tmp_path / "dump"), port.Replay(tmp_path / "dump", "f32")
    example.Dinov2(portable_device, weights, "f32", replay).model()(portable_device.upload(pixels))
    assert replay.passed, str(replay)


@pytest.fixture(scope="module")
def flan_t5(tmp_path_factory):
    """A recording of each block of transformers' encoder, our form of its weights, and the token ids."""
    from transformers import T5EncoderModel

    source, folder = download("google/flan-t5-small"), tmp_path_factory.mktemp("t5") / "dump"
    model, ids = T5EncoderModel.from_pretrained(source).eval(), tokenize(PROMPT, source / "tokenizer.json")
    with torch.no_grad(), port.record(model, folder, exclude="*.layer", measure_noise=True):
        model(torch.from_numpy(ids)[None].long())
    return folder, *text_encoder_from_transformers(model.state_dict()), ids


@pytest.mark.parametrize("precision", ["f16", "f32"])
def test_our_text_encoder_matches_transformers_on_flan_t5(flan_t5, portable_device, precision):
    """It computes in f32 at both precisions, so both are held to the limits of f32."""
    folder, config, weights, ids = flan_t5
    assert (config.shared_positions, config.heads * config.head_dim, config.dim) == (True, 384, 512)
    loader, replay = Loader(portable_device, weights, precision), port.Replay(folder, "f32")

    x = portable_device.upload(weights["token_embedding.weight"][ids])
    for n in range(config.layers):
        x = replay.watch(f"encoder.block.{n}", TextBlock(loader.at(f"blocks.{n}"), config))(x)
    replay.watch("(root)", TextEncoder(loader, config))(ids)
    assert replay.passed, str(replay)
    assert f"all {2 * (config.layers + 1)} tensors" in str(replay)

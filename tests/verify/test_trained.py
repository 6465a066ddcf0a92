"""Trained weights from Hugging Face: our text encoder on Flan-T5."""

import os
from pathlib import Path

import pytest
import torch
from huggingface_hub import snapshot_download

import port
from port.models.lingbot.inputs.prompt import tokenize
from port.models.t5.encoder import TextBlock, TextEncoder
from port.nn.loader import Loader
from port.numerics import Numerics
from tests.checkpoint.helpers import text_encoder_of

PROMPT = "Translate to German: a dirt road runs between green hills, and the camera follows it toward a low sun."


def download(name):
    """Only a failure to download skips a test, and not even that if WORLDPORT_REQUIRE names `models`."""
    try:
        return Path(snapshot_download(name, allow_patterns=["*.json", "*.safetensors"]))
    except OSError as error:
        required = "models" in os.environ.get("WORLDPORT_REQUIRE", "").split(",")
        (pytest.fail if required else pytest.skip)(f"{name} cannot be downloaded: {error}")


@pytest.fixture(scope="module")
def flan_t5(tmp_path_factory):
    """A recording of each block of transformers' encoder, our form of its weights, and the token ids."""
    from transformers import T5EncoderModel

    source, folder = download("google/flan-t5-small"), tmp_path_factory.mktemp("t5") / "dump"
    model, ids = T5EncoderModel.from_pretrained(source).eval(), tokenize(PROMPT, source / "tokenizer.json")
    with torch.no_grad(), port.record(model, folder, exclude="*.layer", measure_noise=True):
        model(torch.from_numpy(ids)[None].long())
    return folder, *text_encoder_of(model), ids


@pytest.mark.parametrize("precision", ["f16", "f32"])
def test_our_text_encoder_matches_transformers_on_flan_t5(flan_t5, portable_device, precision):
    """It computes in f32 at both precisions, so both are held to the limits of f32."""
    folder, config, weights, ids = flan_t5
    assert (config.shared_positions, config.heads * config.head_dim, config.dim) == (True, 384, 512)
    loader, replay = Loader(portable_device, weights, Numerics.of(precision)), port.Replay(folder, "f32")

    x = portable_device.upload(weights["token_embedding.weight"][ids])
    for n in range(config.layers):
        x = replay.watch(f"encoder.block.{n}", TextBlock(loader.at(f"blocks.{n}"), config))(x)
    replay.watch("(root)", TextEncoder(loader, config))(ids)
    assert replay.passed, str(replay)
    assert f"all {2 * (config.layers + 1)} tensors" in str(replay)

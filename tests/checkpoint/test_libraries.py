"""The files that diffusers, transformers and gguf write, with those libraries as the judges of the names."""

import gguf
import numpy as np
import pytest
import torch
import transformers

from port.checkpoint.pth import to_numpy
from port.errors import CheckpointError
from port.io import write_tensors
from port.models.t5.reference import TextEncoder
from port.reference.weights import load
from tests.checkpoint.helpers import (
    SMALL,
    TEXT,
    TOKENIZER,
    VAE,
    assert_refused,
    convert,
    replace_tensors,
    text_encoder_of,
    truncate,
    write_gguf,
)

IDS = torch.arange(4, 44)


def make(model_class, **changes):
    sizes = {"vocab_size": 224, "d_model": 32, "num_heads": 2, "d_kv": 16, "d_ff": 64, "num_layers": 2}
    torch.manual_seed(0)
    model = model_class(model_class.config_class(**{**sizes, "feed_forward_proj": "gated-gelu", **changes})).eval()
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if "norm" in name:  # they all start at 1, which would hide a swap
                parameter.uniform_(0.5, 1.5)
    return model


def error_against(model, config, weights):
    encoder = load(lambda: TextEncoder(config), weights, torch.device("cpu"), torch.float32)
    with torch.no_grad():
        expected = model.encoder(IDS[None]).last_hidden_state[0]
        return float((encoder(IDS) - expected).norm() / expected.norm())


@pytest.fixture
def umt5(release):
    (release / TEXT).unlink()
    return make(transformers.UMT5EncoderModel)


def gguf_tensors(model):
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.T5ENCODER, 2)
    state = {name: tensor for name, tensor in model.state_dict().items() if "embed_tokens" not in name}
    return {names.get_name(name, try_suffixes=[".weight"]): to_numpy(tensor) for name, tensor in state.items()}


def test_the_diffusers_layout(release, clean, umt5):
    from diffusers import AutoencoderKLWan
    from diffusers.loaders.single_file_utils import convert_wan_vae_to_diffusers

    vae = AutoencoderKLWan(base_dim=SMALL.vae.dim)
    vae.load_state_dict(convert_wan_vae_to_diffusers(torch.load(release / VAE)))
    vae.save_pretrained(release / "vae")
    umt5.save_pretrained(release / "text_encoder", max_shard_size="40KB")
    (release / VAE).unlink()
    (release / "transformers").rename(release / "transformer")
    (release / TOKENIZER).parent.rename(release / "tokenizer")
    assert (release / "text_encoder/model.safetensors.index.json").exists()

    checkpoint = convert(release)
    assert checkpoint.config == SMALL
    assert all(np.array_equal(checkpoint.vae[name], clean.vae[name]) for name in clean.vae)
    assert error_against(umt5, SMALL.text, checkpoint.text) < 1e-5


def test_one_file_in_transformers_names_with_both_copies_of_the_embedding(release, umt5):
    tensors = {name: to_numpy(tensor) for name, tensor in umt5.state_dict().items()}
    write_tensors(release / "umt5_xxl.safetensors", tensors | {"spiece_model": np.zeros(9, np.uint8)})
    assert error_against(umt5, SMALL.text, convert(release).text) < 1e-5
    replace_tensors(release / "umt5_xxl.safetensors", tensors | {"shared.weight": -tensors["shared.weight"]})
    assert_refused(release, "umt5_xxl.safetensors", "two different tensors")


@pytest.mark.parametrize(("kind", "limit"), [("F32", 1e-5), ("F16", 2e-3), ("BF16", 2e-2), ("Q8_0", 3e-2)])
def test_gguf(release, umt5, kind, limit):
    write_gguf(release / f"umt5-xxl-encoder-{kind}.gguf", gguf_tensors(umt5), kind)
    text = convert(release).text
    assert text["token_embedding.weight"].itemsize == (4 if kind == "F32" else 2)
    assert error_against(umt5, SMALL.text, text) < limit


def test_a_gguf_that_is_truncated_or_has_an_endless_header(release, umt5, monkeypatch):
    write_gguf(release / "umt5.gguf", gguf_tensors(umt5), "Q8_0")
    truncate(release / "umt5.gguf")
    assert_refused(release, "umt5.gguf", "truncated")
    monkeypatch.setattr("port.checkpoint.gguf_file._MOST_READS", 20)
    assert_refused(release, "umt5.gguf", "limit")


@pytest.mark.parametrize(("name", "shared"), [("T5ForConditionalGeneration", True), ("UMT5EncoderModel", False)])
def test_a_transformers_state_dict(name, shared):
    model = make(getattr(transformers, name), num_heads=3)
    config, weights = text_encoder_of(model)
    assert (config.shared_positions, config.heads, config.head_dim, config.dim) == (shared, 3, 16, 32)
    assert error_against(model, config, weights) < 1e-5


def test_a_t5_without_a_gate_is_refused():
    with pytest.raises(CheckpointError, match="no gate"):
        text_encoder_of(make(transformers.T5EncoderModel, feed_forward_proj="relu"))

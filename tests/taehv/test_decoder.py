"""The tiny decoder by itself, against the original's numbers."""

from pathlib import Path

import numpy as np
import pytest
import torch

from port.errors import CheckpointError
from port.io import read_tensors, write_tensors
from port.models.taehv import reference, stages
from port.models.taehv.checkpoint import read_decoder, seeded_weights
from port.models.taehv.config import TaehvConfig
from port.ops.image import to_bytes
from port.verify import session
from port.verify.stage import Target
from tests.taehv.helpers import CHECKPOINT, NARROW
from tests.verify.helpers import port, report

CASE = read_tensors(Path(__file__).parents[2] / "golden" / "taehv" / "case.safetensors")


@pytest.fixture(scope="module")
def seeded():
    return seeded_weights(TaehvConfig())


def test_the_reference_matches_the_original(seeded):
    weights = {name: torch.tensor(array).float() for name, array in seeded.items()}
    frames = reference.decode(torch.tensor(CASE["latents"]), TaehvConfig().widths, "taehv", **weights)
    assert np.abs(frames.clamp(0, 1).numpy() - CASE["frames"]).max() < 2e-6


@pytest.mark.parametrize(("precision", "tolerance"), [("f32", 2e-6), ("f16", 1.5e-3)])
def test_the_port_matches_the_original(portable_device, seeded, precision, tolerance):
    frames = stages.decode(Target(portable_device, precision), CASE["latents"], None, "taehv", **seeded)
    assert np.abs(frames.astype(np.float32).clip(0, 1) - CASE["frames"]).max() < tolerance


def test_its_stage_verifies_both_variants(portable_device, monkeypatch, tmp_path):
    monkeypatch.setattr(session, "open_device", lambda *_, **__: portable_device)
    port("dump-goldens", "tiny-decoder", "-o", tmp_path / "dump")
    [stage] = report(tmp_path, "verify", "--goldens", tmp_path / "dump")["stages"]
    assert (stage["name"], stage["verdict"], len(stage["results"])) == ("tiny-decoder", "pass", 2)


def test_bytes_are_clamped_and_rounded(portable_device):
    frame = np.zeros((1, 4, 8), np.float32)
    frame[0, :, :3] = np.array([-9, 0, 0.4, 0.6, 99.49, 99.51, 127.5, 254.4, 254.6, 255, 256, 1e9]).reshape(4, 3) / 255
    out = portable_device.empty((1, 4, 3), "u8")
    to_bytes(portable_device.upload(frame), out, unit_range=True)
    assert out.numpy().ravel().tolist() == [0, 0, 0, 1, 99, 100, 128, 254, 255, 255, 255, 255]


def test_a_pth_with_its_encoder_reads_as_the_decoder_alone(tmp_path):
    weights = seeded_weights(NARROW)
    whole = {**weights, "encoder.0.weight": np.zeros((64, 3, 3, 3), np.float16)}
    torch.save({name: torch.tensor(array) for name, array in whole.items()}, tmp_path / "taew2_1.pth")
    network = read_decoder(tmp_path / "taew2_1.pth")
    assert network.config == NARROW
    np.testing.assert_equal(dict(network.weights), weights)


def test_other_files_are_refused_by_their_cause(tmp_path):
    wide = seeded_weights(NARROW) | {"decoder.1.weight": np.zeros((16, 48, 3, 3), np.float16)}
    write_tensors(tmp_path / "taew2_2.safetensors", wide)
    for source, cause in [
        (tmp_path / "taew2_2.safetensors", "48 latent channels"),
        (CHECKPOINT / "vae-00001-of-00001.safetensors", "not a tiny decoder"),
        (str(tmp_path), "not a file"),
        ("models/taew2_1.pth", "not a file"),
    ]:
        with pytest.raises(CheckpointError, match=cause):
            read_decoder(source)

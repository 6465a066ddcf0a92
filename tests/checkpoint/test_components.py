"""A checkpoint takes on another network through one declaration and one entry in a list."""

from dataclasses import dataclass

import numpy as np
import pytest

from port.checkpoint.components import Component
from port.checkpoint.names import Naming
from port.checkpoint.shapes import common_size, layer
from port.errors import CheckpointError
from port.io import write_tensors
from port.models.lingbot.checkpoint.model import COMPONENTS
from port.models.lingbot.checkpoint.opening import open_checkpoint
from tests.checkpoint.helpers import assert_refused, convert, flip_a_bit

WEIGHTS = {"out.weight": np.arange(48, dtype=np.float16).reshape(3, 16), "out.bias": np.ones(3, np.float32)}


@dataclass(frozen=True)
class ToyConfig:
    channels: int


TOY = Component(
    kind="toy-decoder",
    title="toy decoder",
    naming=Naming(anchor=r"out\."),
    sizes=lambda entries, where, _: ToyConfig(common_size(entries, where, r"out\.bias", "out.bias")),
    shapes=lambda config: layer("out", config.channels, 16),
    folders=("toys",),
    file_pattern="toy",
    optional=True,
)


@pytest.fixture
def with_toy(release, tmp_path, monkeypatch):
    monkeypatch.setitem(COMPONENTS, "toy", TOY)
    write_tensors(tmp_path / "toy_vae.safetensors", WEIGHTS)
    return convert(release, "--assets", tmp_path / "toy_vae.safetensors")


def test_it_is_carried_and_leaves_the_fingerprint_alone(with_toy, clean, ported):
    assert with_toy.fingerprint == clean.fingerprint
    assert with_toy.extras["toy"].config == ToyConfig(3)
    assert np.array_equal(with_toy.extras["toy"].weights["out.weight"], WEIGHTS["out.weight"])
    assert not open_checkpoint(ported).extras


def test_it_is_checked_for_damage(with_toy):
    flip_a_bit(with_toy.tokenizer.with_name("toy-00001-of-00001.safetensors"))
    with pytest.raises(CheckpointError, match=r"toy-00001-of-00001\.safetensors is damaged"):
        open_checkpoint("out")


def test_a_worldport_that_does_not_know_it_says_so(with_toy, tmp_path, monkeypatch):
    monkeypatch.delitem(COMPONENTS, "toy")
    assert_refused(with_toy.tokenizer.parent.rename(tmp_path / "newer"), "toy-decoder", "Upgrade")

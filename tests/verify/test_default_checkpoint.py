"""A dump of the built-in checkpoint names no source."""

from pathlib import Path

import pytest

from port.models.lingbot.checkpoint.opening import open_checkpoint
from port.models.lingbot.stages.session import open_checkpoint_of
from port.verify.reader import open_dump
from tests.verify.helpers import port

# Format 1, from when the seeded checkpoint was the built-in one, with a 32×16 picture:
#   port dump-goldens patch-embed --image small.png --max-area 600 --frames 1 --chunk-size 1 --steps 0
SEEDED = Path(__file__).parent / "seeded-built-in"

pytestmark = [pytest.mark.portable, pytest.mark.usefixtures("portable", "trained_by_default")]


def test_a_stored_dump_verifies_against_the_weights_that_it_was_made_from(tmp_path):
    assert "give the right --checkpoint" in port("verify", "--goldens", SEEDED, status=2)
    port("synth", "-o", tmp_path / "seeded")
    assert "Passed" in port("verify", "--goldens", SEEDED, "--checkpoint", tmp_path / "seeded")


def test_a_dump_of_the_built_in_checkpoint_opens_that():
    dump, trained = open_dump(SEEDED), open_checkpoint()
    dump.model.update(name=trained.name, fingerprint=trained.fingerprint)
    assert open_checkpoint_of(dump, None, None).name == "meadow"

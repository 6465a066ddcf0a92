"""A dump of the built-in checkpoint names no source, and the built-in one has not always been the same."""

from pathlib import Path

import pytest

from port.models.lingbot.checkpoint.opening import open_checkpoint
from port.verify.catalogue import select_stages
from port.verify.reader import open_dump
from port.verify.session import open_session
from tests.verify.helpers import port

# From release 0.1.0, with a 32×16 picture and no --checkpoint:
#   port dump-goldens patch-embed --image small.png --max-area 600 --frames 1 --chunk-size 1 --steps 0
RELEASED = Path(__file__).parent / "seeded-built-in"

pytestmark = [pytest.mark.portable, pytest.mark.usefixtures("portable", "trained_by_default")]


def test_a_dump_of_the_seeded_built_in_checkpoint_still_verifies():
    shown = port("verify", "--goldens", RELEASED)
    assert "checkpoint: synth-tiny" in shown
    assert "Passed" in shown


def test_a_dump_of_the_trained_one_opens_that():
    dump, trained = open_dump(RELEASED), open_checkpoint()
    dump.model.update(name=trained.name, fingerprint=trained.fingerprint)
    assert open_session(dump, select_stages(["patch-embed"], ())).checkpoint.name == "meadow"

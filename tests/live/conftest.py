"""One walk, saved before each chunk. Most tests resume from it, which spares them the encoders."""

from types import SimpleNamespace

import pytest

from port import World
from tests.conftest import device_for
from tests.live.helpers import CHECKPOINT, PICTURE, PROMPT, SEED, SETTINGS, STEPS, steps


@pytest.fixture(scope="session")
def walk(tmp_path_factory):
    folder = tmp_path_factory.mktemp("walk")
    live = World(CHECKPOINT, device=device_for("portable")).live(PICTURE, PROMPT, SETTINGS, seed=SEED)
    saved, chunks = [folder / f"{index}.world" for index in range(len(STEPS) + 1)], []
    for path in saved:
        live.save(path)
        chunks += steps(live, 1)
    return SimpleNamespace(saved=saved, chunks=chunks)


@pytest.fixture
def gpu(portable_device):
    """The walk's device and its compiled kernels, with memory of its own and no guards, which are slow."""
    return portable_device.twin()


@pytest.fixture
def world(gpu):
    return World(CHECKPOINT, device=gpu)

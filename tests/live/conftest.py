"""One walk, saved before each chunk. Most tests resume from it, which spares them the encoder's 117 frames."""

import copy
from types import SimpleNamespace

import pytest

from port import World
from port.gpu.commands import Commands
from port.gpu.memory import Pool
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
    plain = copy.copy(portable_device)
    plain._guards, plain._spare = None, 0
    plain.memory = Pool(plain._native, plain.limits.buffer_bytes)
    plain.commands = Commands(plain._native, lambda: plain.limits.work)
    plain._fence = plain.empty((1,), "u32")
    return plain


@pytest.fixture
def world(gpu):
    return World(CHECKPOINT, device=gpu)

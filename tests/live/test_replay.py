"""Replayed chunks against chunks that op code makes."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from port import World
from port.errors import NonFiniteError
from port.gpu import Device
from port.gpu.recording import Recording
from port.models.lingbot.networks.placement import CACHE
from port.models.lingbot.simulation import Simulation
from tests.conftest import device_for
from tests.live.helpers import CHECKPOINT, PICTURE, PROMPT, SETTINGS, as_bytes

MOVES = ["w-3", "dl-5", "", "sk-8", "a-2", "wj-7", "i-4", "d-8"]


def go(live, moves=MOVES):
    return as_bytes(live.step(move) for move in moves)


def unreplayed(work):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Simulation, "replays", False)
        return work()


def forbid(patch, owner, name):
    patch.setattr(owner, name, lambda *_, **__: pytest.fail(f"{name} was called"))


@pytest.fixture(scope="module")
def onward(walk):
    """The walk from its third chunk, round the ring twice more."""
    world = World(CHECKPOINT, device=device_for("portable").twin())
    return unreplayed(lambda: go(world.resume(walk.saved[2])))


def test_a_steady_chunk_runs_no_op_code_and_binds_nothing_and_takes_no_more_memory(world, walk, gpu, onward):
    live = world.resume(walk.saved[2])
    chunks, peak = go(live, MOVES[:2]), gpu.memory.peak
    with pytest.MonkeyPatch.context() as patch:
        forbid(patch, Device, "submit")
        chunks += go(live, MOVES[2:3])
        forbid(patch, gpu._native, "create_bind_group")
        forbid(patch, Recording, "_play")
        chunks += go(live, MOVES[3:])
    assert chunks == onward
    assert gpu.memory.peak == peak


def test_trims_profiles_saves_and_another_world_leave_a_replay_right(world, walk, gpu, onward, tmp_path):
    live, other = world.resume(walk.saved[2]), world.resume(walk.saved[2])
    with gpu.profile() as by_ops:
        chunks = go(live, MOVES[:1])
    chunks += go(live, MOVES[1:3])
    others = go(other, MOVES[:3])
    with gpu.profile() as replayed:
        chunks += go(live, MOVES[3:4])
    chunks += go(live, MOVES[4:5])
    live.save(tmp_path / "later")
    gpu.trim()
    assert chunks + go(live, MOVES[5:6]) == others + go(other, MOVES[3:6]) == onward[:6]
    assert go(world.resume(tmp_path / "later"), MOVES[5:6]) == onward[5:6]
    assert [(row.label, row.flops) for row in replayed] == [(row.label, row.flops) for row in by_ops]
    assert sum(row.seconds for row in replayed) > 0


def test_a_new_prompt_applies_and_is_replayed_too(world, walk, onward):
    def changing(patch=None):
        live = world.resume(walk.saved[2])
        go(live, MOVES[:3])
        live.prompt = "a green hill under the moon"
        chunks = go(live, MOVES[3:4])
        if patch:
            forbid(patch, Device, "submit")
        return chunks + go(live, MOVES[4:6])

    expected = unreplayed(changing)
    with pytest.MonkeyPatch.context() as patch:
        assert changing(patch) == expected != onward[3:6]


@pytest.mark.parametrize(("precision", "tight"), [("int8", False), ("f16", True)])
def test_a_rollout_replays_while_its_cache_fills_and_wraps_and_to_its_end(gpu, monkeypatch, precision, tight):
    settings = replace(SETTINGS, chunk_size=1, window=6, sink=2, timestep_indices=(0, 500))

    def rollout(memory=None):
        world = World(CHECKPOINT, device=gpu, precision=precision, memory=memory)
        return world.rollout(PICTURE, PROMPT, settings=settings, actions="wl-16,dj-16")

    expected = unreplayed(lambda: as_bytes(rollout()))
    gpu.trim()
    run = rollout(int(0.55 * rollout("1G").plan.usage.peak) if tight else None)
    assert not tight or run.plan.bytes_of(CACHE)
    stream = iter(run)
    chunks = as_bytes(next(stream) for _ in range(6))
    forbid(monkeypatch, Device, "submit")
    assert chunks + as_bytes(stream) == expected
    assert len(expected) == 9


@pytest.mark.parametrize("then", ["step", "save"])
def test_a_replayed_overflow_is_named(world, walk, gpu, tmp_path, then):
    live = world.resume(walk.saved[2])
    go(live, MOVES[:3])
    live.save(tmp_path / "sound")
    clean = live._simulation.networks.dit.modulation(0).blocks[0]  # only the clean pass reads it
    gpu.write(clean, np.full(clean.shape, np.inf, np.float32))
    live.step()
    with pytest.raises(NonFiniteError, match=r"DiT: the output of blocks\.0 "):
        live.step() if then == "step" else live.save(tmp_path / "spoilt")


def test_threads_take_turns(world, walk, onward, tmp_path):
    shared, own = world.resume(walk.saved[2]), world.resume(walk.saved[2])
    with ThreadPoolExecutor(4) as threads:
        alone = threads.submit(go, own, MOVES[:3])
        together = [threads.submit(shared.step, MOVES[0]) for _ in range(2)]
        threads.submit(shared.save, tmp_path / "between").result()
    assert alone.result() == onward[:3]
    chunks = sorted(as_bytes(step.result() for step in together))
    assert chunks[0] == onward[0]
    resumed = world.resume(tmp_path / "between")
    rest = [*chunks, *go(shared, MOVES[:1])][resumed.index - 2 :]
    assert go(resumed, MOVES[:1]) == rest[:1]


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, pickle.dumps])
def test_a_live_world_is_not_copied(world, walk, duplicate):
    with pytest.raises(TypeError, match="Fork it"):
        duplicate(world.resume(walk.saved[0]))

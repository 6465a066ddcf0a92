"""Real runs of the seeded tiny checkpoint, whose second block is a state-space one."""

import dataclasses
import gc
import json
import logging
import os
import re

import numpy as np
import pytest

from port.errors import DeviceError, InputError
from port.gpu import open_device
from port.gpu.sizes import parse_size
from port.models.lingbot.checkpoint.opening import open_checkpoint
from port.models.lingbot.config import Settings
from port.models.lingbot.inputs.camera import CameraPath
from port.models.lingbot.networks.placement import CACHE, FILMS, WEIGHTS
from port.models.lingbot.world import World
from port.planner import plan
from tests.cli.harness import INTRINSICS, PROMPT, picture, run, walk
from tests.memory.helpers import pretend_memory

pytestmark = pytest.mark.portable

# Three chunks through a ring that wraps inside the last.
SETTINGS = Settings(max_area=32 * 48, frames=21, chunk_size=2, window=5, sink=1, timestep_indices=(0, 500))


@pytest.fixture(scope="module")
def gpu():
    return open_device(runtime="wgpu", kernels="portable")


def rollout(gpu, memory, settings=SETTINGS, precision="f16"):
    gc.collect()
    gpu.trim()
    gpu.memory.peak, gpu.memory.budget = gpu.memory.held, None
    world = World(open_checkpoint(), device=gpu, memory=memory, precision=precision)
    return world.rollout(picture(32, 48), PROMPT, CameraPath(walk(np.arange(400) / 16), INTRINSICS), settings)


def results(chunks):
    return [(chunk.frames.tobytes(), chunk.latents.tobytes()) for chunk in chunks]


@pytest.fixture(scope="module")
def unlimited(gpu):
    """The video, and the bytes that the chunks took."""
    return results(rollout(gpu, None)), gpu.memory.held


def least(gpu, settings=SETTINGS, precision="f16"):
    """The floor, to the byte."""
    planned = rollout(gpu, "1G", settings, precision)
    run = planned._memory._run(planned._start, planned._settings)
    return gpu.memory.held - gpu.memory.idle + plan.floor(run, planned.plan.usage)


@pytest.fixture(scope="module")
def floor(gpu):
    return least(gpu)


@pytest.mark.parametrize("kind", [FILMS, WEIGHTS, CACHE], ids=["films", "weights", "cache"])
def test_each_remedy_keeps_the_budget_and_the_video(gpu, unlimited, kind):
    usage = rollout(gpu, "1G").plan.usage
    cheaper = sum(size for item, size in usage.items.items() if item.kind.cost < kind.cost)
    budget = usage.steps_peak - cheaper
    planned = rollout(gpu, budget)
    assert planned.plan.bytes_of(kind)
    assert all(item in planned.plan.evicted for item in usage.items if item.kind.cost < kind.cost)
    assert results(planned) == unlimited[0]
    assert gpu.memory.peak <= budget


def test_the_floor_is_met_to_the_byte(gpu, unlimited, floor):
    planned = rollout(gpu, floor)
    assert planned.plan.evicted == planned.plan.usage.items
    assert results(planned) == unlimited[0]
    assert gpu.memory.peak == floor


def test_with_room_to_spare_rollouts_share_their_weights_and_have_their_buffers_before_the_first_frame(
    gpu, unlimited, monkeypatch
):
    pretend_memory(monkeypatch, gpu, told=1 << 30)
    planned = rollout(gpu, None)
    first, second = iter(planned), iter(planned)
    chunks = [next(first)]
    alone = gpu.memory.held
    assert not planned.plan.evicted
    assert alone >= 0.99 * unlimited[1]
    next(second)
    assert gpu.memory.held < 2 * alone - 0.9 * planned.plan.usage.weights
    assert results([*chunks, *first]) == unlimited[0]


def test_the_budget_defaults_to_what_is_free(gpu, unlimited, monkeypatch, caplog):
    caplog.set_level(logging.INFO, "port")
    pretend_memory(monkeypatch, gpu, told=unlimited[1], real=unlimited[1])
    assert results(rollout(gpu, None)) == unlimited[0]
    assert gpu.memory.peak <= 0.75 * unlimited[1] + 1
    assert "To fit" in caplog.text
    assert "Starting again" not in caplog.text


def test_a_driver_that_has_less_than_it_told_is_found_out_before_the_first_frame(gpu, unlimited, monkeypatch, caplog):
    """The first chunk alone would fit."""
    caplog.set_level(logging.INFO, "port")
    pretend_memory(monkeypatch, gpu, told=1 << 30, real=0.99 * unlimited[1])
    chunks = iter(rollout(gpu, None))
    first = next(chunks)
    assert "Starting again with a budget of" in caplog.text
    assert results([first, *chunks]) == unlimited[0]


def test_a_driver_that_has_less_than_the_floor_ends_the_attempts(gpu, floor, monkeypatch):
    pretend_memory(monkeypatch, gpu, told=1 << 30, real=floor // 2)
    with pytest.raises(DeviceError, match="out of memory"):
        list(rollout(gpu, None))


def test_unified_memory_gains_nothing_by_the_host(gpu, unlimited, monkeypatch):
    pretend_memory(monkeypatch, gpu, told=1 << 30, unified=True)
    assert {item.kind for item in rollout(gpu, int(0.99 * unlimited[1])).plan.evicted} == {FILMS}
    pretend_memory(monkeypatch, gpu, told=unlimited[1] // 2, unified=True)
    with pytest.raises(InputError, match=r"the host's too.*Close other programs.*--precision int8"):
        rollout(gpu, None)


def test_a_plan_that_overfills_the_host_is_warned_of(gpu, floor, monkeypatch, caplog):
    monkeypatch.setattr(os, "sysconf", lambda name: 1024)
    rollout(gpu, floor)
    assert "this machine has 1M" in caplog.text


def test_memory_does_not_grow_along_a_clip(gpu):
    peaks = [
        gpu.memory.peak for _ in rollout(gpu, None, dataclasses.replace(SETTINGS, frames=45, timestep_indices=(0,)))
    ]
    assert peaks[-1] == peaks[3]


def test_a_budget_holds_one_rollout_at_a_time(gpu):
    settings = dataclasses.replace(SETTINGS, frames=1, chunk_size=1, timestep_indices=(0,))
    planned = rollout(gpu, least(gpu, settings), settings)
    first = iter(planned)
    expected = results([next(first)])
    with pytest.raises(DeviceError, match="one rollout at a time"):
        list(planned)
    del first
    assert results(planned) == expected


def test_a_refusal_comes_before_any_work_and_its_advice_holds(gpu):
    settings = dataclasses.replace(SETTINGS, max_area=128 * 192, frames=61, window=-1)
    with pytest.raises(InputError, match="--memory is 100K") as refusal:
        rollout(gpu, "100K", settings, "f32")
    assert gpu.memory.peak < 4096
    needed = re.search(r"Give --memory (\S+) or more", str(refusal.value))[1]
    assert rollout(gpu, needed, settings, "f32").plan.usage.peak <= parse_size(needed)

    advice = re.findall(r"(\S+) with --([a-z-]+) (\w+)", str(refusal.value))
    assert {"precision", "max-area", "chunk-size"} <= {flag for _, flag, _ in advice}
    for size, flag, value in advice:
        change = {} if flag == "precision" else {flag.replace("-", "_"): int(value)}
        smaller = rollout(gpu, size, dataclasses.replace(settings, **change), "f32" if change else value)
        assert smaller.plan.usage.peak <= parse_size(size) < parse_size(needed)


@pytest.mark.parametrize(("size", "message"), [("8", "such as 8G"), ("100K", "Give --memory")])
def test_generate_refuses_and_writes_nothing(tmp_path, size, message):
    outcome = run("generate", "--memory", size, "-o", tmp_path / "out.npy")
    assert outcome.exit_code == 2
    assert message in " ".join(outcome.stderr.split())
    assert not list(tmp_path.iterdir())


def test_bench_reports_a_peak_within_the_budget(tmp_path):
    small = ["--preset", "tiny", "--chunks", 2, "--max-area", 600, "--chunk-size", 1, "--torch", "none"]
    outcome = run("bench", "e2e", *small, "--memory", "4M", "--json", tmp_path / "e2e.json")
    assert outcome.exit_code == 0, outcome.output
    assert "keeps on the host" in " ".join(outcome.stderr.split())
    report = json.loads((tmp_path / "e2e.json").read_text())
    assert report["peak_gpu_bytes"] <= report["memory_budget_bytes"] == 4 << 20

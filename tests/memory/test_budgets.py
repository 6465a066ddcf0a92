"""Real runs of the seeded tiny checkpoint, whose second block is a state-space one."""

import dataclasses
import json
import os
import re

import numpy as np
import pytest

from port.config import Settings
from port.errors import DeviceError, InputError
from port.gpu import open_device
from port.gpu.sizes import parse_size
from port.inputs.camera import CameraPath
from port.models.lingbot.checkpoint.opening import open_checkpoint
from port.models.lingbot.world import World
from port.nn.placement import Kind
from tests.cli.harness import INTRINSICS, PROMPT, picture, run, walk

pytestmark = pytest.mark.portable

# Three chunks through a ring that wraps inside the last.
SETTINGS = Settings(max_area=32 * 48, frames=21, chunk_size=2, window=5, sink=1, timestep_indices=(0, 500))


@pytest.fixture(scope="module")
def gpu():
    return open_device(runtime="wgpu", kernels="portable")


def rollout(gpu, memory, settings=SETTINGS, precision="f16"):
    gpu.trim()
    gpu.memory.peak, gpu.memory.budget = gpu.memory.held, None
    world = World(open_checkpoint(), device=gpu, memory=memory, precision=precision)
    return world.rollout(picture(32, 48), PROMPT, CameraPath(walk(np.arange(400) / 16), INTRINSICS), settings)


def results(chunks):
    return [(chunk.frames.tobytes(), chunk.latents.tobytes()) for chunk in chunks]


@pytest.fixture(scope="module")
def unlimited(gpu):
    return results(rollout(gpu, None)), gpu.memory.peak


@pytest.fixture(scope="module")
def floor(gpu):
    return rollout(gpu, "1G").plan.floor


def budget_for_half_of(gpu, floor, kind):
    """With room for idle buffers, and for all that is more worth keeping."""
    sizes = rollout(gpu, floor).plan.bytes_of
    better = list(Kind)[1 : list(Kind).index(kind)]
    return floor + floor // 2 + sum(map(sizes, better)) + sizes(kind) // 2


@pytest.mark.parametrize("kind", [Kind.FILMS, Kind.WEIGHTS, Kind.CACHE])
def test_each_remedy_keeps_the_budget_and_the_video(gpu, unlimited, floor, kind):
    video, peak = unlimited
    budget = budget_for_half_of(gpu, floor, kind)
    planned = rollout(gpu, budget)
    assert planned.plan.bytes_of(kind)
    assert not any(planned.plan.bytes_of(better) for better in list(Kind)[: list(Kind).index(kind)])
    assert results(planned) == video
    assert gpu.memory.peak <= budget < peak


def test_the_floor_is_met_to_the_byte(gpu, unlimited, floor):
    planned = rollout(gpu, floor)
    assert all(planned.plan.bytes_of(kind) for kind in Kind)
    assert results(planned) == unlimited[0]
    assert gpu.memory.peak == floor


def test_an_ample_budget_changes_nothing(gpu, unlimited):
    assert not rollout(gpu, 2 * unlimited[1]).plan.evicted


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
    planned = rollout(gpu, rollout(gpu, "1G", settings).plan.floor, settings)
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
    assert rollout(gpu, needed, settings, "f32").plan.floor <= parse_size(needed)

    advice = re.findall(r"(\S+) with --([a-z-]+) (\w+)", str(refusal.value))
    assert {"precision", "max-area", "chunk-size"} <= {flag for _, flag, _ in advice}
    for size, flag, value in advice:
        change = {} if flag == "precision" else {flag.replace("-", "_"): int(value)}
        smaller = rollout(gpu, size, dataclasses.replace(settings, **change), "f32" if change else value)
        assert smaller.plan.floor <= parse_size(size) < parse_size(needed)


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

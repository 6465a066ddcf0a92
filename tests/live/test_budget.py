import gc
import re
from dataclasses import replace

import pytest

from port import World
from port.errors import DeviceError, InputError
from port.gpu.sizes import parse_size
from port.models.lingbot.networks.dit import DiT
from port.models.lingbot.saved import read_saved
from tests.live.helpers import CHECKPOINT, PICTURE, PROMPT, SEED, SETTINGS, rewritten, steps
from tests.memory.helpers import limit_driver


def within(gpu, memory, precision="f16"):
    gpu.trim()
    gpu.memory.peak, gpu.memory.budget = gpu.memory.held, None
    return World(CHECKPOINT, device=gpu, memory=memory, precision=precision)


def test_the_least_budget_holds_any_prompt_and_changes_no_byte(gpu, walk, tmp_path):
    with pytest.raises(InputError, match="Give --memory") as refusal:
        within(gpu, "100K").live(PICTURE, PROMPT, SETTINGS)
    least = parse_size(re.search(r"Give --memory (\S+) or more", str(refusal.value))[1])
    del refusal
    world = within(gpu, least)
    with world.resume(walk.saved[1]) as live:
        for prompt in ("a red boat " * 300, "a green hill " * 300, PROMPT):
            live.prompt = prompt
        with pytest.raises(DeviceError, match="or one live world"):
            world.resume(walk.saved[1])
        assert steps(live, 1) == walk.chunks[1:2]
        live.save(tmp_path / "host")
    assert (tmp_path / "host").read_bytes() == walk.saved[2].read_bytes()
    assert 0.9 * least < gpu.memory.peak <= least
    assert world.resume(walk.saved[1]).index == 1


def test_a_resumed_world_meets_a_shortage_before_it_is_handed_over(gpu, walk, monkeypatch):
    with within(gpu, "1G").resume(walk.saved[1]):
        needed = gpu.memory.held
    gc.collect()
    limit_driver(monkeypatch, gpu, real=0.99 * needed)
    with within(gpu, "1G").resume(walk.saved[1]) as live:
        assert gpu.memory.budget < needed
        assert steps(live, 1) == walk.chunks[1:2]


def test_runs_with_one_plan_load_the_weights_once(gpu, walk, monkeypatch):
    def rollout(world):
        return world.rollout(PICTURE, PROMPT, settings=settings, seed=SEED, actions="w-20")

    settings = replace(SETTINGS, window=6, max_area=64 * 128)
    world = within(gpu, int(0.98 * rollout(within(gpu, "1G")).plan.usage.peak))
    first, second = rollout(world), rollout(world)
    assert first.plan.evicted
    expected = next(iter(first)).frames
    monkeypatch.setattr(DiT, "__init__", lambda *_: pytest.fail("the weights were loaded again"))
    assert next(iter(second)).frames.tobytes() == expected.tobytes()
    assert gpu.memory.peak <= gpu.memory.budget


def test_an_ample_budget_holds_several(gpu, walk):
    world = within(gpu, "1G")
    lives = [world.resume(path) for path in walk.saved[:2]]
    assert [live.index for live in lives] == [0, 1]


def test_an_int8_world_resumes_to_the_same_bytes_with_its_cache_on_the_host(gpu, tmp_path):
    with World(CHECKPOINT, device=gpu, precision="int8").live(PICTURE, PROMPT, SETTINGS) as live:
        steps(live, 1)
        live.save(tmp_path / "saved")
        expected = steps(live, 2)
    as_without_f16 = rewritten(
        tmp_path / "saved",
        tmp_path / "f32",
        lambda tensors: {name: a.astype("f4") if name.startswith("decoder.") else a for name, a in tensors.items()},
    )
    with World(CHECKPOINT, device=gpu, precision="int8").resume(as_without_f16) as live:
        live.save(tmp_path / "again")
    types = [{name: a.dtype for name, a in read_saved(tmp_path / file)[1].items()} for file in ("saved", "again")]
    assert types[0] == types[1]  # the matrix units take only f16
    with pytest.raises(InputError, match="int8"):
        World(CHECKPOINT, device=gpu).resume(tmp_path / "saved")
    with pytest.raises(InputError, match="Give --memory") as refusal:
        within(gpu, "100K", "int8").resume(tmp_path / "saved")
    least = parse_size(re.search(r"Give --memory (\S+) or more", str(refusal.value))[1])
    del refusal
    assert steps(within(gpu, least, "int8").resume(tmp_path / "saved"), 2) == expected

import multiprocessing
import os
from dataclasses import replace

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import port
from port.errors import DeviceError, InputError
from tests.live.helpers import CHECKPOINT, PICTURE, PROMPT, SETTINGS


@pytest.fixture
def make(gpu, monkeypatch):
    monkeypatch.setattr("port.models.lingbot.world.open_device", lambda *_: gpu)
    given = {"checkpoint": CHECKPOINT, "settings": SETTINGS, "image": PICTURE, "prompt": PROMPT}
    return lambda **options: gymnasium.make("port.gym:worldport/World-v0", **given | options)


@pytest.mark.filterwarnings("error::UserWarning")
def test_it_passes_gymnasiums_checks(make):
    check_env(make().unwrapped)


def test_an_episode_is_the_live_world_of_its_seed_and_a_fork_goes_on_alike(make, world):
    env = make(reward=lambda frame, info: info["pose"][2, 3], terminated=lambda frame, info: info["pose"][2, 3] > 2)
    frame, info = env.reset(seed=4)
    np.testing.assert_array_equal(frame, PICTURE)
    np.testing.assert_array_equal(info["pose"], np.eye(4))
    live = world.live(PICTURE, PROMPT, SETTINGS, seed=4)
    frame, *outcome, info = env.step(np.array([1, 0, 0, 0, 0, 0, 0, 0], np.int8))
    np.testing.assert_array_equal(info["frames"], live.step("w-4").frames)
    assert outcome == [1, False, False]
    with env.unwrapped.fork() as fork:
        ahead = fork.step("w")
    with pytest.raises(InputError, match="0 or 1"):
        env.step(3)
    frame, *outcome, _ = env.step("w")
    assert outcome == [3, True, False] == list(ahead[1:4])
    assert frame.tobytes() == ahead[0].tobytes() == live.step("w-8").frames[-1].tobytes()


def test_with_chunks_of_one_the_first_action_counts(make):
    env = make(settings=replace(SETTINGS, chunk_size=1))
    env.reset()
    assert env.step("d")[-1]["pose"][0, 3] == 1


@pytest.mark.skipif(not hasattr(os, "fork"), reason="Windows only spawns")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_process_is_told_to_spawn_and_does_not_hang(gpu):
    def child():
        for use in (port.open_device, lambda: gpu.upload(np.ones(3, np.float32)).numpy()):
            with pytest.raises(DeviceError, match="spawn"):
                use()

    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join(60)
    assert process.exitcode == 0

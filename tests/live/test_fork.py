"""Forks, resets, poses and the start of a world."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from port import World
from port.errors import DeviceError, InputError, OutOfMemoryError
from port.gpu import Device
from port.models.lingbot.inputs.actions import absolute_poses, parse_actions
from port.models.lingbot.loaded import Networks
from port.models.lingbot.saved import read_saved
from port.models.wan_vae.layers import Stream
from port.ops.image import resize
from port.ops.tuning import tiles_fixed, tiles_of
from tests.live.helpers import CHECKPOINT, PICTURE, PROMPT, SEED, SETTINGS, STEPS, WALK, as_bytes, steps


@pytest.fixture(autouse=True)
def late(monkeypatch):
    """As with frames of a real size. The walk's are so small that its picture was encoded at once."""
    monkeypatch.setattr("port.models.lingbot.simulation.finishes_late", lambda *_: True)


def forbid(patch, owner, *names):
    for name in names:
        patch.setattr(owner, name, lambda *_, name=name, **__: pytest.fail(f"{name} was called"))


@pytest.mark.parametrize("precision", ["f16", "int8"])
def test_a_fork_goes_on_with_the_same_bytes_whatever_its_parent_does(gpu, precision):
    live = World(CHECKPOINT, device=gpu, precision=precision).live(PICTURE, PROMPT, SETTINGS)
    forks, chunks = [], []
    for _ in range(2):  # before the picture is wholly encoded
        forks.append(live.fork())
        chunks += steps(live, 1)
    live.prompt = "a green hill"
    live.reset(seed=9)
    live.close()
    assert [steps(forks[0], 2), steps(forks[1], 1)] == [chunks, chunks[1:]]


def test_a_replaying_world_forks_on_the_gpu_and_the_two_take_turns_in_threads(world, walk, monkeypatch):
    def go(live):
        return as_bytes(live.step(move) for move in STEPS[1:])

    live = world.resume(walk.saved[2])
    go(live)  # recorded, replayed, taped
    with monkeypatch.context() as patch:
        forbid(patch, Device, "offload")
        patch.setattr("port.gpu.Tensor.numpy", lambda _: pytest.fail("a tensor was read"))
        fork, other = live.fork(), live.fork()
    other.prompt = "a green hill"
    with ThreadPoolExecutor(3) as threads:
        ours, same, different = threads.map(go, [live, fork, other])
    assert ours == same != different
    np.testing.assert_array_equal(live.pose, fork.pose)


def test_forks_stay_within_a_budget_and_one_too_many_is_refused(gpu, walk):
    with World(CHECKPOINT, device=gpu, memory="1G").resume(walk.saved[1]):
        budget = int(1.3 * gpu.memory.held)
    gpu = gpu.twin()
    lives = [World(CHECKPOINT, device=gpu, memory=budget).resume(walk.saved[1])]
    with pytest.raises(DeviceError, match="A fork needs") as refusal:
        for _ in range(100):
            lives.append(lives[-1].fork())
    assert not isinstance(refusal.value, OutOfMemoryError)
    assert len(lives) > 1
    assert all(steps(live, 1) == walk.chunks[1:2] for live in (lives[0], lives[-1]))
    lives[0].close()
    assert steps(lives[-1].fork(), 1) == walk.chunks[2:3]
    assert gpu.memory.peak <= budget


def test_a_reset_runs_no_encoder_and_takes_no_more_memory(world, walk, gpu, monkeypatch):
    live = world.resume(walk.saved[2])
    steps(live)
    held = gpu.memory.held - gpu.memory.idle
    forbid(monkeypatch, Networks, "encoder", "text_encoder")
    with pytest.raises(InputError, match="seed is -1"):
        live.reset(seed=-1)
    live.reset()
    assert (live.index, live.pose.tolist()) == (0, np.eye(4).tolist())
    assert steps(live) == walk.chunks
    assert gpu.memory.held - gpu.memory.idle == held
    live.reset(seed=SEED + 1)
    assert steps(live, 1) != walk.chunks[:1]
    live.reset(seed=SEED)
    assert steps(live, 1) == walk.chunks[:1]


def test_each_frame_has_its_pose_in_a_rollout_and_across_a_save(world, walk):
    chunks = list(world.rollout(PICTURE, PROMPT, settings=SETTINGS, seed=SEED, actions=WALK))
    assert [len(chunk.poses) for chunk in chunks] == [len(chunk.frames) for chunk in chunks]
    poses, keys = np.concatenate([chunk.poses for chunk in chunks]), absolute_poses(parse_actions(WALK))
    np.testing.assert_allclose(poses[::4], keys[::4], atol=1e-6)
    np.testing.assert_allclose(poses[-8:], keys[-8:], atol=1e-6)  # while the keys stay the same, between them too
    np.testing.assert_array_equal(world.resume(walk.saved[3]).step(STEPS[3]).poses, chunks[3].poses)


def test_the_picture_is_encoded_late_and_briefly_to_the_bytes_of_all_117_frames(world, gpu, tmp_path):
    def flops(timings):
        return sum(timing.flops for timing in timings)

    encoder, stream = Networks(world.checkpoint, gpu, "f16").encoder(), Stream()
    picture = resize(gpu, PICTURE, 16, 32, "f16")
    with gpu.profile() as whole:
        latents = [encoder(frame, stream) for frame in [picture] + [gpu.upload(np.zeros(picture.shape, "f2"))] * 116]
    with gpu.profile() as start:
        live = world.live(PICTURE, PROMPT, SETTINGS)
    assert not live._simulation.condition.finished
    assert 0 < flops(start) < flops(whole) / 4
    live.save(tmp_path / "early")
    expected = np.stack([latent.numpy() for latent in latents[::4]])
    np.testing.assert_array_equal(read_saved(tmp_path / "early")[1]["condition"][:, 4:], expected)


def test_a_later_run_reuses_the_encodings_that_are_long_enough(world, walk, monkeypatch):
    def chunks(actions, picture=PICTURE, settings=SETTINGS):
        return as_bytes(world.rollout(picture, PROMPT, settings=settings, seed=SEED, actions=actions))

    assert chunks(STEPS[0]) == walk.chunks[:1]
    forbid(monkeypatch, Networks, "text_encoder")
    assert chunks(",".join(STEPS[:2])) == walk.chunks[:2]
    assert chunks(STEPS[0], PICTURE[::-1]) != walk.chunks[:1]
    assert chunks(STEPS[0], settings=replace(SETTINGS, max_area=2100))
    forbid(monkeypatch, Networks, "encoder")
    assert chunks(STEPS[0]) == walk.chunks[:1]


def test_each_thread_keeps_its_own_tiles(gpu):
    both = threading.Barrier(2, timeout=60)

    def seen(tiles):
        with tiles_fixed(tiles):
            both.wait()
            found = tiles_of(gpu)
            both.wait()
        return found

    wanted = [{"a problem": "1"}, {"a problem": "2"}]
    with ThreadPoolExecutor(2) as threads:
        assert list(threads.map(seen, wanted)) == wanted
    assert tiles_of(gpu) == {}

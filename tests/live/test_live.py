import dataclasses

import numpy as np
import pytest
from PIL import Image

from port import CameraPath, PortError
from port.errors import InputError, NonFiniteError
from port.models.lingbot.inputs.actions import action_poses, parse_actions
from port.models.lingbot.networks.dit import DiT
from port.models.lingbot.saved import read_saved
from tests.live.helpers import PICTURE, PROMPT, SEED, SETTINGS, STEPS, WALK, as_bytes, steps

STILL = np.tile(np.eye(4), (2, 1, 1))


def test_a_live_world_gives_the_bytes_of_a_rollout(world, walk):
    rollout = world.rollout(PICTURE, PROMPT, settings=dataclasses.replace(SETTINGS, frames=5), seed=SEED, actions=WALK)
    assert rollout.clip.frames == 29
    assert as_bytes(rollout) == walk.chunks


def test_poses_and_keys_can_take_turns(world, walk):
    live, poses = world.resume(walk.saved[0]), action_poses(parse_actions(WALK), 8)
    assert (live.height, live.width, live.index, live.next_actions, live.prompt) == (16, 32, 0, 4, PROMPT)
    chunks = [live.step(poses=poses[:2]), live.step(poses=poses[2:4, :3].tolist()), live.step([{"S", "j"}, "js"] * 3)]
    assert as_bytes(chunks) == walk.chunks[:3]
    assert (live.index, live.next_actions) == (3, 8)


def test_the_picture_has_no_move(world, walk, caplog):
    move = action_poses(parse_actions(STEPS[0]), 2)[1]
    assert as_bytes([world.resume(walk.saved[0]).step(poses=[move, move])]) == walk.chunks[:1]
    assert "the picture's own" in caplog.text


def test_bad_input_changes_nothing(world, walk):
    live, far = world.resume(walk.saved[1]), STILL.copy()
    far[1, 2, 3] = 1e5
    for arguments, message in [
        ({"actions": "w-9"}, "last 9 frames, and chunk 1 takes 8"),
        ({"actions": ["w", "q"]}, "Action 1 has the key 'q'"),
        ({"actions": STILL}, "Action 0 is array"),
        ({"actions": 3}, "The actions are 3"),
        ({"actions": "w-8", "poses": STILL}, "not both"),
        ({"poses": np.eye(4)}, r"shape \[4, 4\]. Give \[2, 4, 4\]"),
        ({"poses": [np.eye(4), np.eye(3)]}, "different lengths"),
        ({"poses": "w-8"}, "values of type"),
        ({"poses": STILL * np.nan}, "NaN"),
        ({"poses": STILL * [2, 2, 2, 1]}, "not a rotation"),
        ({"poses": STILL * [-1, 1, 1, 1]}, "reflection"),
        ({"poses": far}, "pose 1 moves by 1e"),
    ]:
        with pytest.raises(InputError, match=message):
            live.step(**arguments)
    with pytest.raises(InputError, match="Give a string"):
        live.prompt = None
    assert steps(live, 1) == walk.chunks[1:2]


def test_what_cannot_begin_is_refused(world):
    path = CameraPath(STILL, np.array([400.0, 400, 416, 240]))
    for begin, message in [
        (lambda: world.live(PICTURE, PROMPT, dataclasses.replace(SETTINGS, window=-1)), "no end.*window of 3 "),
        (lambda: world.live(PICTURE, PROMPT, dataclasses.replace(SETTINGS, chunk_size=0)), "chunk-size is 0"),
        (lambda: world.live(PICTURE, PROMPT, {"quality": "fast"}), "Give a `port.Settings`"),
        (lambda: world.live(PICTURE, PROMPT, seed=-1), "seed is -1"),
        (lambda: world.live(PICTURE, PROMPT, intrinsics=[1, 2]), r"lens has shape \[2\]"),
        (lambda: world.live(prompt=PROMPT), "no example picture"),
        (lambda: world.live(PICTURE), "no example prompt"),
        (lambda: world.rollout(PICTURE, PROMPT), "Nothing moves the camera"),
        (lambda: world.rollout(PICTURE, PROMPT, path, actions="w-4"), "both move the camera"),
        (lambda: world.rollout(PICTURE, PROMPT, path, intrinsics=path.intrinsics), "of its own"),
    ]:
        with pytest.raises(InputError, match=message):
            begin()


def test_what_is_left_out_comes_from_the_example(world, walk, tmp_path):
    Image.fromarray(PICTURE).save(tmp_path / "image.png")
    (tmp_path / "prompt.txt").write_text("the example")
    np.save(tmp_path / "intrinsics.npy", [416, 480, 416, 240])
    world.checkpoint = dataclasses.replace(world.checkpoint, example=tmp_path, defaults=SETTINGS)
    live = world.live()
    assert live.prompt == "the example"
    np.testing.assert_array_equal(live._simulation.start.picture, PICTURE)
    assert live._simulation.start.intrinsics.tolist() == [16, 16, 16, 8]
    focal = 16 / np.tan(np.radians(40))  # the walk had no example
    assert read_saved(walk.saved[0])[0].intrinsics == pytest.approx([focal, focal, 16, 8])


def test_a_rollout_is_not_held_to_1024_latent_frames(world):
    assert world.rollout(PICTURE, PROMPT, settings=SETTINGS, actions="w-9000").clip.latent_frames == 2252


def test_worlds_do_not_disturb_each_other(world, walk):
    first, second = world.resume(walk.saved[1]), world.resume(walk.saved[1])
    second.prompt = "a green hill"
    for expected in walk.chunks[1:3]:
        assert steps(second, 1) != [expected]
        assert steps(first, 1) == [expected]


def test_memory_is_flat_whatever_the_prompt_was(world, walk, gpu):
    live, memory, counts = world.resume(walk.saved[4]), gpu.memory, []
    for _ in range(4):
        live.step()
        counts.append((memory.held - memory.idle, memory.held))
    assert len(set(counts[1:])) == 1  # by then the ring has been in both of its phases
    in_use = counts[-1][0]
    for prompt in ("a green hill " * 9, PROMPT):
        live.prompt = prompt
    live.step()
    assert memory.held - memory.idle == in_use
    live.close()
    assert memory.held - memory.idle < in_use
    with pytest.raises(PortError, match="is closed"):
        live.step()


def interrupt(*_):
    raise KeyboardInterrupt


@pytest.mark.parametrize("where", ["a submission", "the clean pass"])
def test_an_interrupted_step_ends_that_world_alone(world, walk, gpu, monkeypatch, tmp_path, where):
    stopped, other = world.resume(walk.saved[1]), world.resume(walk.saved[1])
    place = (DiT, "remember") if where == "the clean pass" else (gpu.commands, "_encode")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(*place, interrupt)
        stopped.step()
    for use in (stopped.step, lambda: stopped.save(tmp_path / "half"), lambda: setattr(stopped, "prompt", "a hill")):
        with pytest.raises(PortError, match="half changed, at chunk 1"):
            use()
    assert not list(tmp_path.iterdir())
    assert steps(other, 1) == walk.chunks[1:2]


def test_an_interrupted_change_of_prompt_keeps_the_old_one(world, walk, monkeypatch):
    live = world.resume(walk.saved[1])
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(DiT, "read", interrupt)
        live.prompt = "a green hill"
    assert (live.prompt, steps(live, 1)) == (PROMPT, walk.chunks[1:2])


def test_an_overflow_in_the_clean_pass_is_its_own_worlds_and_is_not_saved(world, walk, monkeypatch, tmp_path):
    def overflow(dit, latents, *rest, real=DiT.remember):
        real(dit, dit.device.upload(np.full(latents.shape, np.inf, np.float32)), *rest)

    spoilt, other = world.resume(walk.saved[1]), world.resume(walk.saved[1])
    with monkeypatch.context() as patch:
        patch.setattr(DiT, "remember", overflow)
        spoilt.step()
    assert steps(other, 1) == walk.chunks[1:2]
    with pytest.raises(NonFiniteError, match=r"blocks\.0"):
        spoilt.save(tmp_path / "spoilt")
    with pytest.raises(PortError, match="ceased to be finite"):
        spoilt.step()


def test_a_model_that_knows_one_shape_gets_the_middle_of_any_other(world, walk, tmp_path, caplog):
    (tmp_path / "trained.json").write_text('{"size": [32, 16]}')
    world.checkpoint = dataclasses.replace(world.checkpoint, example=tmp_path)
    tall = np.concatenate([PICTURE[:1]] * 16 + [PICTURE] + [PICTURE[-1:]] * 16)
    with caplog.at_level("INFO", "port"):
        rollout = world.rollout(tall, PROMPT, settings=SETTINGS, seed=SEED, actions=STEPS[0])
    assert "cropped" in caplog.text
    assert as_bytes(rollout) == steps(world.live(tall, PROMPT, SETTINGS, seed=SEED), 1) == walk.chunks[:1]


def test_timestep_indices_may_be_an_array_and_may_not_fall(world):
    assert dataclasses.replace(SETTINGS, timestep_indices=np.array([0, 500])).timestep_indices == (0, 500)
    with pytest.raises(InputError, match="indices fall"):
        world.live(PICTURE, PROMPT, dataclasses.replace(SETTINGS, timestep_indices=(750, 500, 250, 0)))

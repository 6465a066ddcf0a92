"""Requests, and the settings and camera that a run gets from one."""

import dataclasses
import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest

import port
from port.errors import InputError
from port.models.lingbot.config import Settings
from port.models.lingbot.inputs.motion import relative_poses, scaled_intrinsics
from port.models.lingbot.request import Request
from tests.cli.harness import INTRINSICS, POSES, picture, walk

CASES = Path(__file__).parents[2] / "golden" / "upstream" / "cases"
DEFAULTS = Settings(4200, 81, 1, 7, 2, 10.0, (0, 500))
UTM = np.array([448_000, 35, 5_411_000])


def planned(camera, frames=81, image=None):
    request = Request(picture() if image is None else image, "A walk.", camera=camera, settings=Settings(frames=frames))
    return request.read().planned(DEFAULTS)


def moves(positions, frames=81, dtype=np.float64, **options):
    poses = walk(np.arange(len(positions)) / 16)
    poses[:, :3, 3] = positions
    job = planned(port.CameraPath(poses.astype(dtype), INTRINSICS, **options), frames)
    return relative_poses(job.scene.camera, job.clip)


def line(count, step):
    return np.arange(count)[:, None] * np.array([0.25, 0, 1]) * step


def noise(count, seed=0):
    return np.random.default_rng(seed).normal(size=(count, 3))


@pytest.mark.parametrize("copy", [lambda same: same, dataclasses.replace, lambda s: pickle.loads(pickle.dumps(s))])
def test_settings_left_out_are_the_checkpoints(copy):
    assert copy(Settings(frames=161)).over(DEFAULTS) == Settings(4200, 161, 1, 7, 2, 10.0, (0, 500))
    assert copy(Settings(shift=5.0, window=18)).over(DEFAULTS) == Settings(4200, 81, 1, 18, 2, 5.0, (0, 500))
    assert dataclasses.replace(copy(Settings(frames=9)), sink=6).over(DEFAULTS) == Settings(
        4200, 9, 1, 7, 6, 10.0, (0, 500)
    )


def test_settings_left_out_read_as_the_published_ones():
    published = [399360, 81, 4, 18, 6, 5.0, [0, 250, 500, 750], "all", None]
    assert json.loads(json.dumps(dataclasses.astuple(Settings()))) == published
    assert Settings().over(Settings()).over(DEFAULTS) == Settings()


def test_a_request_is_pickled_and_lists_its_files():
    request = pickle.loads(pickle.dumps(Request(camera=CASES / "basic", settings=Settings(frames=9))))
    assert request.read().planned(DEFAULTS).settings == dataclasses.replace(DEFAULTS, frames=9)
    assert {"image.png", "case.json", "poses.npy", "intrinsics.npy"} <= {file.name for file in request.files()}


def test_a_case_without_a_prompt_takes_the_flags(tmp_path):
    case = shutil.copytree(CASES / "basic", tmp_path / "case", ignore=shutil.ignore_patterns("*.safetensors"))
    (case / "case.json").write_text('{"frames": 5, "sink": 1}')
    job = Request(case=case, prompt="A lake.", settings=Settings(sink=0)).read().planned(DEFAULTS)
    assert (job.scene.prompt, job.settings) == ("A lake.", dataclasses.replace(DEFAULTS, frames=5, sink=0))
    with pytest.raises(InputError, match="--prompt"):
        Request(case=case).read()


@pytest.mark.parametrize("name", ["basic", "window"])
def test_upstreams_cases_reach_the_model_as_they_are(name):
    camera = Request(case=CASES / name).read().planned(DEFAULTS).scene.camera
    np.testing.assert_array_equal(camera.poses, np.load(CASES / name / "poses.npy"))
    np.testing.assert_array_equal(camera.intrinsics, np.load(CASES / name / "intrinsics.npy")[0])


@pytest.mark.parametrize("step", [1e-3, 0.0875, 1])
def test_a_far_origin_changes_nothing(step):
    np.testing.assert_allclose(moves(line(29, step) + UTM), moves(line(29, step)), atol=1e-5)


def test_steps_that_f32_has_lost_are_refused():
    with pytest.raises(InputError, match="float64"):
        moves(line(81, 0.0875) + UTM, dtype=np.float32)


@pytest.mark.parametrize("count", [13, 29, 161])
@pytest.mark.parametrize("size", [1e-4, 1])
def test_a_tripods_noise_is_no_move(count, size):
    for seed in range(5):
        np.testing.assert_array_equal(moves(5 + size * noise(count, seed)), moves(np.zeros((count, 3))))


def test_a_tripod_that_is_carried_off_after_the_clip():
    positions = np.concatenate([np.zeros((29, 3)), line(60, 0.1)]) + 1e-4 * noise(89)
    assert not moves(positions, frames=29)[:, :3, 3].any()
    assert np.linalg.norm(moves(positions)[-1, :3, 3]) > 0.99


def test_a_slow_walk_is_followed_through_its_noise():
    assert moves(line(81, 1e-3) + 5e-4 * noise(81))[1:8, 2, 3].min() > 0.3


def test_a_drift_under_the_noise_needs_the_flag():
    positions = line(81, 0.2) + noise(81)
    with pytest.raises(InputError, match="--camera-motion"):
        moves(positions)
    assert moves(positions, motion="moving")[:, :3, 3].any()
    assert not moves(positions, motion="fixed")[:, :3, 3].any()


def test_intrinsics_from_python_get_the_same_care():
    with pytest.raises(InputError, match="perhaps 1920x1080"):
        port.CameraPath(POSES, [1110, 1110, 960, 540])
    camera = port.CameraPath(POSES, port.read_lens([1110, 1110, 960, 540], size=(1920, 1080)))
    np.testing.assert_allclose(camera.intrinsics, [481, 1110 * 480 / 1080, 416, 240])
    job = planned(port.CameraPath(POSES, INTRINSICS), image=picture(80, 48))
    np.testing.assert_allclose(scaled_intrinsics(job.scene.camera, job.clip), [500 * 48 / 832] * 2 + [24, 40])


def test_a_world_completes_settings_from_its_checkpoint(trained_by_default):
    world = port.World()
    clip = world.rollout(picture(80, 128), "A walk.", port.CameraPath(POSES, INTRINSICS), Settings(frames=21)).clip
    assert (clip.width, clip.height, clip.frames) == (128, 80, 21)
    with world.live(settings=Settings(max_area=1024)) as live:
        assert live.next_actions == 4 * (world.checkpoint.defaults.chunk_size - 1)

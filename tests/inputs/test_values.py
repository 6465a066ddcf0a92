"""Inputs given from Python, and the arithmetic on them."""

import io

import numpy as np
import pytest
from PIL import Image

from port.errors import CheckpointError, InputError
from port.io.image import read_image
from port.models.lingbot.config import Settings
from port.models.lingbot.inputs.camera import CameraPath, read_camera
from port.models.lingbot.inputs.clip import Clip
from port.models.lingbot.inputs.motion import relative_poses
from port.models.lingbot.inputs.noise import SeededNoise
from port.models.lingbot.inputs.poses import sample_poses
from port.models.lingbot.inputs.prompt import tokenize
from tests.cli.harness import INTRINSICS, POSES, picture


def turned(axis, angle):
    """Rodrigues' formula, as a pose."""
    x, y, z = axis / np.linalg.norm(axis)
    cross = np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]])
    pose = np.eye(4)
    pose[:3, :3] += np.sin(angle) * cross + (1 - np.cos(angle)) * cross @ cross
    return pose


@pytest.mark.parametrize("degrees", [0, 1e-7, 30, 179.9, 200, 359])
def test_rotations_follow_the_shortest_arc(degrees):
    random = np.random.default_rng(1)
    shortest = np.radians((degrees + 180) % 360 - 180)
    for start_angle in (0, 2, np.pi):
        start, axis = turned(random.normal(size=3), start_angle), random.normal(size=3)
        at = np.array([0, 0.3, 1])
        sampled = sample_poses(np.stack([start, start @ turned(axis, np.radians(degrees))]), at)
        np.testing.assert_allclose(sampled, [start @ turned(axis, shortest * part) for part in at], atol=1e-12)


@pytest.mark.parametrize(
    ("origin", "step", "moves"),
    [(0, 0, False), (0, 5e-7, False), (0, 2e-6, True), (1e3, 5e-4, False), (1e3, 2e-3, True)],
)
def test_a_step_within_rounding_of_the_position_is_no_move(origin, step, moves):
    poses = np.tile(np.eye(4), (5, 1, 1))
    poses[:, 2, 3] = np.linspace(origin, origin + step, 5)
    relative = relative_poses(CameraPath(poses, INTRINSICS), Clip(16, 16, 5, 2))
    assert relative[1, :3, 3].tolist() == [0, 0, int(moves)]


def test_one_latent_frame_has_no_move():
    np.testing.assert_array_equal(relative_poses(CameraPath(POSES, INTRINSICS), Clip(16, 16, 1, 1)), [np.eye(4)])


def test_a_camera_path_made_by_hand_is_checked():
    np.testing.assert_array_equal(CameraPath(POSES[:, :3], INTRINSICS).poses, POSES)
    with pytest.raises(InputError, match="not a rotation"):
        CameraPath(POSES * [2, 2, 2, 1], INTRINSICS)
    with pytest.raises(InputError, match="positive"):
        CameraPath(POSES, -INTRINSICS)


def test_pictures_from_memory():
    for source in (picture(), Image.fromarray(picture()), np.asfortranarray(picture())):
        np.testing.assert_array_equal(read_image(source), picture(), strict=True)
    for bad in (picture() / 255, picture().transpose(2, 0, 1), picture()[:0]):
        with pytest.raises(InputError, match=r"uint8 \[height, width, 3\]"):
            read_image(bad)


def test_seeded_noise_depends_on_the_seed_and_the_chunk_alone():
    short, long = (SeededNoise(7, Clip(48, 80, 4 * n - 3, n), Settings()) for n in (8, 400))
    second = short.chunk(1)
    assert (second.shape, second.dtype) == ((4, 16, 4, 6, 10), np.float32)
    assert (second.mean(), second.std()) == pytest.approx((0, 1), abs=0.03)
    np.testing.assert_array_equal(long.chunk(1), second)
    assert not np.array_equal(short.chunk(0), second)
    assert not np.array_equal(SeededNoise(8, Clip(48, 80, 29, 8), Settings()).chunk(1), second)


def test_a_damaged_tokenizer_is_named(tmp_path):
    (tmp_path / "tokenizer.json").write_text("{")
    with pytest.raises(CheckpointError, match=r"tokenizer\.json"):
        tokenize("a", tmp_path / "tokenizer.json")


def test_a_camera_from_plain_lists():
    camera = read_camera([np.eye(4).tolist()] * 2, intrinsics=(500, 510, 416, 240))
    assert (camera.poses.shape, camera.intrinsics.tolist()) == ((2, 4, 4), [500, 510, 416, 240])


def test_a_picture_from_an_open_file():
    file = io.BytesIO()
    Image.new("RGB", (3, 2), "red").save(file, "PNG")
    assert read_image(file).tolist() == [[[255, 0, 0]] * 3] * 2


@pytest.mark.parametrize("seed", [-1, 1.5, None])
def test_a_seed_is_a_whole_number(seed):
    with pytest.raises(InputError, match="whole number"):
        SeededNoise(seed, Clip(48, 80, 29, 8), Settings())

"""What a camera's files tell by their names and numbers, and where that leaves doubt."""

import numpy as np
import pytest

import port
from port.errors import InputError
from tests.cli.harness import INTRINSICS, POSES


def read(folder, name, poses):
    (folder / name).parent.mkdir(exist_ok=True)
    np.save(folder / name, poses)
    return port.read_camera(folder / name, intrinsics=INTRINSICS)


@pytest.mark.parametrize(
    "name",
    [
        "w2c/poses",
        "cam_from_world",
        "Tcw",
        "all_w2cs",
        "w2cPoses",
        "c2w/w2c_extrinsics",
        "T_cam_world",
        "cam_T_world",
        "worldToCameraMatrices",
    ],
)
def test_a_name_that_says_world_to_camera(tmp_path, name):
    np.testing.assert_allclose(read(tmp_path, f"{name}.npy", np.linalg.inv(POSES)).poses, POSES, atol=1e-9)


@pytest.mark.parametrize(
    "name", ["w2c tests/poses", "world_from_cam", "T_wc", "extrinsics/c2w", "streetcw", "T_world_cam", "invoice"]
)
def test_a_name_that_does_not(tmp_path, name):
    np.testing.assert_allclose(read(tmp_path, f"{name}.npy", POSES).poses, POSES, atol=1e-9)


@pytest.mark.parametrize(
    "name", ["extrinsics/poses", "c2w_from_w2c", "w2c_inv", "inverse_c2w", "window2close", "poses_inv"]
)
def test_a_name_that_could_mean_either(tmp_path, name):
    with pytest.raises(InputError, match="--camera-direction"):
        read(tmp_path, f"{name}.npy", POSES)


@pytest.mark.parametrize("size", [(768, 512), (768, 448), (896, 512), (910, 512), (800, 450)])
@pytest.mark.parametrize("first_pixel", [0, 0.5])
def test_the_lens_of_a_size_near_832x480_is_not_taken_for_that(size, first_pixel):
    lens = [400, 400, *(np.divide(size, 2) - first_pixel)]
    with pytest.raises(InputError, match="--camera-size"):
        port.read_lens(lens)
    assert port.read_lens(lens, picture_size=size).intrinsics[0] == pytest.approx(400 * 832 / size[0])


@pytest.mark.parametrize("centre", [(415.5, 239.5), (400, 230), (409.1, 238.9)])
def test_a_lens_of_832x480_may_be_off_centre(centre):
    assert port.read_lens([400, 400, *centre]).intrinsics.tolist() == [400, 400, *centre]


@pytest.mark.parametrize("repeats", [2, 3])
def test_repeated_frames_hide_neither_a_tripod_nor_a_walk(repeats):
    tripod = POSES.copy()
    tripod[:, :3, 3] = np.random.default_rng(0).normal(0, 1e-4, (len(POSES), 3))
    for poses, moves in ((tripod, False), (POSES, True)):
        path = port.CameraPath(poses.repeat(repeats, axis=0), INTRINSICS)
        assert path.settled(len(path.poses))[:, :3, 3].any() == moves

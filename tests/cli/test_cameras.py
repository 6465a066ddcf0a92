from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image

from port.models.lingbot.inputs.clip import Clip
from port.models.lingbot.inputs.motion import relative_poses, scaled_intrinsics
from tests.cli.harness import INTRINSICS, POSES, run, walk

MATRIX = np.array([[500, 0, 416], [0, 510, 240], [0, 0, 1]])
PADDED_MATRIX = np.pad(MATRIX, (0, 1)) + np.diag([0, 0, 0, 1])
CLIP = Clip(48, 80, 29, 8)
OPENGL_POSES = POSES @ np.diag([1, -1, -1, 1])


def assert_clean(camera):
    np.testing.assert_allclose(camera.poses, POSES, atol=1e-6, strict=True)
    np.testing.assert_allclose(camera.intrinsics, INTRINSICS, strict=True)


def write_vipe(name, frames, fps=16, size=(832, 480)):
    lens = INTRINSICS * np.tile(np.divide(size, (832, 480)), 2)
    for folder, data in [("pose", walk((frames - frames.min()) / fps)), ("intrinsics", [lens] * len(frames))]:
        Path("vipe", folder).mkdir(parents=True, exist_ok=True)
        np.savez(f"vipe/{folder}/{name}.npz", data=data, inds=frames)


@pytest.mark.parametrize(
    "poses",
    [POSES.astype("f4"), POSES[:, :3], POSES[:, :3].astype("f4"), POSES.astype(">f8"), np.asfortranarray(POSES)],
)
def test_forms_of_poses(studio, poses):
    np.save("scene/poses.npy", poses)
    given = studio.generate()
    assert_clean(given.camera)
    assert [line for line in given.stderr.splitlines() if "Running on the CPU" not in line] == []


@pytest.mark.parametrize(
    "lens",
    [
        INTRINSICS,
        INTRINSICS.astype(int),
        [INTRINSICS, INTRINSICS + 9],
        [INTRINSICS] * 4,
        MATRIX,
        [MATRIX],
        PADDED_MATRIX,
    ],
)
def test_forms_of_intrinsics(studio, lens):
    np.save("scene/intrinsics.npy", lens)
    assert_clean(studio.generate().camera)


def test_files_named_one_by_one(studio):
    np.save("trajet é.npy", POSES)
    np.save("K.npy", MATRIX)
    assert_clean(studio.generate("--camera", "trajet é.npy", "--intrinsics", "K.npy").camera)


@pytest.mark.parametrize(("width", "height"), [(80, 48), (48, 80)])
def test_a_field_of_view_gives_square_pixels(studio, width, height):
    Path("scene/intrinsics.npy").unlink()
    Image.new("RGB", (width, height)).save("scene/image.png")
    camera = studio.generate("--fov", 90).camera
    expected = [width / 2, width / 2, width / 2, height / 2]
    np.testing.assert_allclose(scaled_intrinsics(camera, Clip(height, width, 29, 8)), expected, rtol=1e-6)


def test_blender_axes(studio):
    np.save("scene/poses.npy", OPENGL_POSES)
    assert_clean(studio.generate("--camera-axes", "opengl").camera)


@pytest.mark.parametrize("source", ["vipe", "vipe/pose", "vipe/pose/clip.npz"])
def test_vipe_is_rescaled_and_resampled(studio, source):
    write_vipe("clip", np.arange(61), fps=30, size=(1280, 720))
    given = studio.generate("--camera", source, "--camera-size", "1280x720", "--camera-fps", 30)
    assert_clean(given.camera)
    assert "--camera-" not in given.stderr


def test_skipped_and_shuffled_frames_are_filled_in(studio):
    write_vipe("clip", np.array([132, 100, 101, 120, 107]))
    given = studio.generate("--camera", "vipe", "--camera-fps", 16)
    assert_clean(given.camera)


def test_vipe_files_side_by_side(studio):
    write_vipe("clip", np.arange(33))
    for name in ("pose", "intrinsics"):
        Path(f"vipe/{name}/clip.npz").rename(f"{name}.npz")
    assert_clean(studio.generate("--camera", ".", "--camera-fps", 16).camera)


def write_video(path, fps, size):
    Path(path).parent.mkdir()
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", rate=fps, width=size[0], height=size[1])
        for frame in [*(av.VideoFrame(*size, "yuv420p") for _ in range(3)), None]:
            container.mux(stream.encode(frame))


def test_vipes_video_tells_the_rate_and_the_size(studio):
    write_vipe("clip", np.arange(61), fps=30, size=(160, 96))
    assert "--camera-fps" in studio.refuse("--camera", "vipe", "--camera-size", "160x96")
    write_video("vipe/rgb/clip.mp4", 30, (160, 96))
    assert "an input of this run" in studio.refuse("--camera", "vipe", "-o", "vipe/rgb/clip.mp4")
    assert_clean(studio.generate("--camera", "vipe").camera)


@pytest.mark.parametrize(
    ("name", "flags"),
    [("path.npy", ["--camera-direction", "world-to-camera"]), ("w2c.npy", []), ("world_to_cam.npy", [])],
)
def test_world_to_camera_poses(studio, name, flags):
    np.save(f"scene/{name}", np.linalg.inv(OPENGL_POSES)[:, :3])
    assert_clean(studio.generate("--camera", f"scene/{name}", "--camera-axes", "opengl", *flags).camera)


def test_extrinsics_could_map_either_way(studio):
    np.save("scene/extrinsics.npy", POSES)
    assert "--camera-direction" in studio.refuse("--camera", "scene/extrinsics.npy")
    assert_clean(studio.generate("--camera", "scene/extrinsics.npy", "--camera-direction", "camera-to-world").camera)


@pytest.mark.parametrize("size", [(80, 48), (1, 1)], ids=["the picture's pixels", "normalised"])
def test_the_size_of_the_intrinsics_is_told_by_their_centre(studio, size):
    np.save("K.npy", INTRINSICS * np.tile(np.divide(size, (832, 480)), 2))
    assert_clean(studio.generate("--intrinsics", "K.npy").camera)


@pytest.mark.parametrize("size", [(48, 80), (64, 64), (64, 48)])
def test_a_picture_of_another_shape_does_not_stretch_the_lens(studio, size):
    Image.new("RGB", size).save("mine.png")
    fx, fy, *_ = scaled_intrinsics(studio.generate("--image", "mine.png").camera, Clip(size[1], size[0], 29, 8))
    assert fx == pytest.approx(500 * size[0] / 832)
    assert fy == pytest.approx(fx)


@pytest.mark.parametrize("size", [(64, 48), (96, 64)], ids=["4:3", "3:2"])
def test_a_lens_whose_picture_is_gone_is_not_stretched_either(studio, size):
    Image.new("RGB", size).save("mine.png")
    np.save("K.npy", [502.9, 503.1, 415.8, 239.8])
    camera = studio.generate("--image", "mine.png", "--intrinsics", "K.npy").camera
    fx, fy, *_ = scaled_intrinsics(camera, Clip(size[1], size[0], 29, 8))
    assert [fx, fy] == pytest.approx([502.9 * size[0] / 832] * 2)


def test_a_path_that_the_default_length_cuts_is_told(studio):
    np.save("scene/poses.npy", walk(np.arange(157) / 16))
    assert "Give --frames 157" in run("generate", "--camera", "scene", "-o", "a.npy").stderr
    assert "157" not in studio.generate().stderr
    assert "--frames" not in run("generate", "-o", "a.npy").stderr


def test_several_vipe_clips_are_ambiguous(studio):
    write_vipe("a", np.arange(33))
    write_vipe("b", np.arange(33))
    assert "Name one" in studio.refuse("--camera", "vipe")


def test_a_principal_point_from_another_size_is_refused(studio):
    np.save("scene/intrinsics.npy", [800, 800, 640, 360])
    assert "perhaps 1280x720, with --camera-size" in studio.refuse()


def test_turning_on_the_spot_does_not_move_the_camera(studio):
    poses = POSES.copy()
    poses[:, :3, 3] = np.random.default_rng(0).normal(0, 1e-7, (33, 3))
    np.save("scene/poses.npy", poses)
    relative = relative_poses(studio.generate().camera, CLIP)
    assert not relative[:, :3, 3].any()
    np.testing.assert_allclose(relative[1:, 0, 2], np.sin(0.1), rtol=1e-5)


def with_pose_5(pose):
    poses = POSES.copy()
    poses[5] = pose
    return poses


@pytest.mark.parametrize(
    ("name", "array", "cause"),
    [
        ("poses.npy", with_pose_5(np.nan), "pose 5 holds NaN"),
        ("poses.npy", with_pose_5(np.diag([2, 2, 2, 1])), "pose 5 is not a rotation"),
        ("poses.npy", with_pose_5(np.diag([1, 1, -1, 1])), "pose 5 is a reflection"),
        ("poses.npy", POSES.mT, "transpose"),
        ("poses.npy", POSES.reshape(-1, 16), "shape [33, 16]"),
        ("poses.npy", POSES[:0], "shape [0, 4, 4]"),
        ("poses.npy", POSES.astype(str), "float32 or float64"),
        ("poses.npy", POSES.astype(object), "pickled"),
        ("intrinsics.npy", INTRINSICS * np.inf, "infinity"),
        ("intrinsics.npy", INTRINSICS * [0, 1, 1, 1], "positive"),
        ("intrinsics.npy", MATRIX.T, "transpose"),
        ("intrinsics.npy", np.ones(5), "shape [5]"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_broken_array_is_refused(studio, name, array, cause):
    np.save(f"scene/{name}", array)
    message = studio.refuse()
    assert name in message
    assert cause in message


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"extrinsics": POSES}, "data and inds"),
        ({"data": POSES, "inds": np.zeros(33)}, "frame number of its own"),
        ({"data": POSES, "inds": np.arange(33) / 30}, "whole frame number"),
        ({"data": POSES, "inds": np.arange(3)}, "frame number of its own"),
        ({"data": POSES, "inds": np.arange(33) * 10**9}, "over 1000000 frames"),
    ],
)
def test_a_broken_archive_is_refused(studio, arrays, cause):
    np.savez("scene/path.npz", **arrays)
    assert cause in studio.refuse("--camera", "scene/path.npz", "--camera-fps", 16)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--camera", "nowhere"], "nowhere does not exist"),
        (["--camera", "."], "has no poses.npy"),
        (["--camera", "scene/image.png"], "not a NumPy file"),
        (["--fov", 180], "--fov is 180"),
        (["--fov", "nan"], "--fov is nan"),
        (["--fov", 60, "--intrinsics", "scene/intrinsics.npy"], "Give one of them"),
        (["--camera-fps", 0], "--camera-fps is 0"),
        (["--camera-size", "0x720"], "--camera-size is 0x720"),
        (["--camera-size", "720p"], "like 1280x720"),
    ],
)
def test_bad_camera_flags(studio, flags, cause):
    assert cause in studio.refuse(*flags)


def test_missing_intrinsics_stop_a_run_but_not_a_plot(studio):
    Path("scene/intrinsics.npy").unlink()
    assert "--fov" in studio.refuse()
    result = run("camera", "scene", "-o", "path.png")
    assert (result.exit_code, "--fov" in result.stderr) == (0, True)


def test_the_plot_shows_a_wrong_convention(studio):
    np.save("scene/poses.npy", OPENGL_POSES)
    wrong = run("camera", "scene", "-o", "wrong.png")
    right = run("camera", "scene", "--camera-axes", "opengl", "-o", "right.png")
    assert "ends 4 back, 1 right and 0.5 down" in wrong.stdout
    assert "ends 4 forward, 1 right and 0.5 up, looking 46° right" in right.stdout
    assert end_of_path("right.png") < 240 < end_of_path("wrong.png")


def end_of_path(plot):
    """The mean row of the orange pixels in the view from above."""
    red, _, blue = np.array(Image.open(plot).convert("RGB"), int)[:480, :480].transpose(2, 0, 1)
    return np.nonzero(red - blue > 150)[0].mean()


def test_a_single_pose_can_be_plotted(studio):
    np.save("scene/poses.npy", POSES[:1])
    assert run("camera", "scene", "-o", "path.png").exit_code == 0
    assert Image.open("path.png").format == "PNG"


def test_the_plot_is_a_png(studio):
    result = run("camera", "scene", "-o", "path.svg")
    assert (result.exit_code, ".png" in result.stderr) == (2, True)

import numpy as np
import pytest
from PIL import Image

from port.models.lingbot.checkpoint.opening import open_checkpoint
from port.models.lingbot.inputs.actions import parse_actions
from port.models.lingbot.inputs.camera import read_camera
from tests.cli.harness import INTRINSICS, run


def generate(studio, *flags, status=0):
    result = run("generate", "--image", "scene/image.png", "--max-area", 600, "--chunk-size", 4, "-o", "a.npy", *flags)
    assert result.exit_code == status, result.output
    assert status == 0 or studio.opened is None
    return " ".join(result.stderr.split())


@pytest.mark.parametrize(
    ("actions", "flags", "followed", "note"),
    [
        ("j-28", [], "j-28", None),
        ("w-1", [], "w-1,none-11", None),
        ("w-16,WL-13", [], "w-16,wl-13,none-15", None),
        ("w-200", [], "w-200,none-4", None),  # past the default of --frames
        ("w-12", ["--frames", 81], "w-12", None),
        ("w-200", ["--frames", 40], "w-28", "make 201 frames, and --frames cuts them at 40"),
        ("w-14", ["--frames", 20], "w-12", "cut from 20 to 13 frames"),
    ],
)
def test_actions_set_the_length_and_frames_may_cut_it(studio, actions, flags, followed, note):
    notes = generate(studio, "--actions", actions, *flags)
    assert studio.given.camera.actions == parse_actions(followed)
    assert len(np.load("a.npy")) == len(studio.given.camera.actions) + 1
    assert note in notes if note else "cut" not in notes


def test_the_lens_is_the_examples_unless_one_is_given(studio):
    for flags, lens in [
        ([], read_camera(open_checkpoint().example).intrinsics),
        (["--intrinsics", "scene/intrinsics.npy"], INTRINSICS),
        (["--fov", 90], [416, 400, 416, 240]),
    ]:
        generate(studio, "--actions", "w-4", *flags)
        np.testing.assert_allclose(studio.given.camera.intrinsics, lens)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--actions", ""], "no actions"),
        (["--actions", "e-4"], "the key 'e'"),
        (["--camera", "scene"], "both move the camera"),
        (["--camera-fps", 30], "--camera-fps describes a file of poses"),
        (["--camera-axes", "opengl"], "--camera-axes describes"),
        (["--camera-size", "640x480"], "--camera-size describes --intrinsics"),
        (["--frames", 5], "needs 13 frames, but --frames is 5"),
        (["--frames", 0], "--frames is 0"),
    ],
)
def test_what_does_not_go_with_actions_is_refused(studio, flags, message):
    actions = [] if "--actions" in flags else ["--actions", "w-16"]
    assert message in generate(studio, *actions, *flags, status=2)


def test_camera_describes_and_plots_actions(studio):
    result = run("camera", "--actions", "w-16,l-45,w-3,none-4,i-5", "-o", "path.png")
    assert "74 poses" in result.stdout
    assert "looking 90° right and 10° up" in " ".join(result.stdout.split())
    with Image.open("path.png") as plot:
        assert len(plot.getcolors(1 << 24)) > 2
    assert run("camera").exit_code == run("camera", "scene", "--actions", "w-4").exit_code == 2

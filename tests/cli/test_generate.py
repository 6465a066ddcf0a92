"""The flags and outputs of `port generate`."""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from port.io.image import read_image
from port.models.lingbot.checkpoint.opening import open_checkpoint
from port.models.lingbot.config import Settings
from tests.checkpoint.helpers import LFS_POINTER
from tests.cli.harness import picture, read_video, run


@pytest.mark.parametrize(("name", "loss"), [("a.npy", 0), ("new/été 1.mp4", 2), ("%d:1.MP4", 2), ("a.gif", 4)])
def test_every_frame_reaches_the_file(studio, name, loss):
    result = studio.run("-o", name)
    assert result.stdout == f"Wrote {name}: 29 frames of 80×48, 1.8 s\n"
    expected = np.stack([picture(phase=time) for time in range(29)])
    video = read_video(Path(name).absolute())
    assert (video.shape, video.dtype) == (expected.shape, np.uint8)
    assert np.abs(video.astype(int) - expected).mean(axis=(1, 2, 3)).max() <= loss


def test_latents_are_saved_by_channel(studio):
    studio.generate("--save-latents", "new/z.safetensors")
    expected = np.arange(16 * 8 * 6 * 10, dtype=np.float32).reshape(16, 8, 6, 10)
    np.testing.assert_array_equal(load_file("new/z.safetensors")["latents"], expected, strict=True)
    assert [path.name for path in Path("new").iterdir()] == ["z.safetensors"]


def test_the_built_in_example_needs_no_flags(studio, trained_by_default):
    assert run("generate", "-o", "x.npy").exit_code == 0
    checkpoint = open_checkpoint()
    assert studio.given.settings == checkpoint.defaults
    assert studio.given.prompt == (checkpoint.example / "prompt.txt").read_text(encoding="utf-8")
    np.testing.assert_array_equal(studio.given.image, read_image(checkpoint.example / "image.png"))
    np.testing.assert_array_equal(studio.given.camera.poses, np.load(checkpoint.example / "poses.npy"))


def test_flags_reach_the_model(studio):
    flags = "--window 7 --sink 3 --shift 2.5 --seed 9 --device 1 --runtime dawn --precision f32"
    given = studio.generate(*flags.split())
    assert (given.settings, given.seed) == (Settings(4200, 29, 2, 7, 3, 2.5), 9)
    assert (studio.opened.device, studio.opened.runtime, studio.opened.precision) == ("1", "dawn", "f32")


def test_upstreams_command_line(studio):
    line = """--task i2v-A14B --infer_mode causal_fast --max_attention_size 47000
        --size 48*83 --ckpt_dir lingbot --assets_dir shared --image scene/image.png
        --action_path scene --dit_fsdp --t5_fsdp --t5_cpu --ulysses_size 8 --offload_model False --convert_model_dtype
        --frame_num 33 --chunk_size 3 --local_attn_size -1 --sink_size 0 --sample_shift 10.0 --base_seed 42
        --prompt "A walk." --save_dir videos --save_file walk.mp4"""
    result = run("generate", *shlex.split(line))
    assert result.exit_code == 0
    assert (studio.opened.checkpoint, studio.opened.assets) == ("lingbot", "shared")
    assert studio.given.settings == Settings(48 * 83, 33, 3, -1, 0, 10.0)
    assert (studio.given.seed, studio.given.prompt) == (42, "A walk.")
    assert len(read_video("videos/walk.mp4")) == 33
    [note] = result.stderr.splitlines()
    assert len(set(re.findall(r"--\w+", note))) == 6


def test_a_video_without_a_name_gets_one(studio):
    result = run("generate", "--save_dir", "videos", "--offload_model")
    [video] = Path("videos").glob("worldport-*.mp4")
    assert str(video) in result.stdout


def test_a_random_seed_is_told(studio):
    given = studio.generate("--base_seed", -1)
    assert given.seed >= 0
    assert f"seed is {given.seed}." in given.stderr


@pytest.mark.parametrize(
    ("frames", "note"),
    [
        (31, "cut from 31 to 29 frames: a clip is whole chunks of 8 frames, less 3."),
        (81, "cut from 81 to 29 frames: the camera path has 33 poses, and a clip"),
    ],
)
def test_cut_frames_are_told_once(studio, frames, note):
    [line] = studio.generate("--frames", frames).stderr.splitlines()
    assert note in line


@pytest.mark.parametrize("checkpoint", [[], ["--checkpoint", "to-be-converted"]], ids=["ported", "upstream"])
@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--frames 4", "needs 5 frames, but --frames is 4"),
        ("--frames 99 --chunk-size 10 --window -1", "the camera path has 33 poses"),
        ("--frames 1000001", "from 1 to 1000000"),
        ("--max-area 4096*4096", "to 8294400"),
        ("--max-area big", "like 480*832"),
        ("--chunk-size 0", "--chunk-size is 0"),
        ("--window 4 --sink 3", "--window 5 or more"),
        ("--window -2", "--window is -2"),
        ("--sink -1", "--sink is -1"),
        ("--seed 1 --seed 2", "--seed or --base_seed is given 2 times"),
        ("--seed 1 --base_seed=2", "is given 2 times"),
        ("--prompt a --prompt b", "--prompt is given 2 times"),
        ("--infer_mode causal_pretrain", "only causal_fast"),
        ("--max_attention_size 45", "Give --window 3 --sink 0"),
        ("--shift 0", "--shift is 0"),
        ("--shift nan", "--shift is nan"),
        ("--timestep-indices 999,750,500", "rising order"),
        ("--noise scene/poses.npy", "poses.npy is not a safetensors file"),
        ("-o out.avi", ".mp4, .gif, .npy"),
        ("-o scene/image.png/out.mp4", "Cannot write"),
        ("--save-latents scene", "it is a folder"),
        ("--save-latents ./out.npy", "named for two outputs"),
    ],
)
def test_bad_flags_are_refused_before_any_work(studio, checkpoint, flags, cause):
    assert cause in studio.refuse(*checkpoint, *flags.split())


def test_a_checkpoint_without_an_example_needs_a_picture(studio):
    Path("scene/image.png").unlink()
    assert "--image" in studio.refuse("--checkpoint", "to-be-converted")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"initial": np.zeros((16, 4, 6, 10), "f4")}, "needs [16, 8, 6, 10]"),
        ({"renoise": np.full((4, 3, 16, 2, 6, 10), np.nan, "f4")}, "NaN"),
        ({}, "no tensor named renoise"),
    ],
)
def test_unfitting_noise_is_refused(studio, change, cause):
    save_file({"initial": np.zeros((16, 8, 6, 10), "f4"), **change}, "noise.safetensors")
    assert cause in studio.refuse("--noise", "noise.safetensors")


def test_a_terminal_shows_progress(studio, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")  # makes rich take any stream for a terminal
    monkeypatch.setenv("TERM", "xterm")
    assert "29/29" in studio.generate().stderr


def test_a_log_shows_progress_now_and_then(studio, monkeypatch):
    monkeypatch.setattr("port.cli._terminal._SECONDS_BETWEEN_LINES", 0)
    assert re.findall(r"Generating: (\d+)/29 frames", studio.generate().stderr) == ["5", "13", "21", "29"]


def test_an_input_taken_from_the_checkpoint_s_example_is_told(studio):
    Path("scene/image.png").rename("scene/photo.png")
    [note] = studio.generate().stderr.splitlines()
    assert "The picture is that of" in note
    assert "no --image" in note


@pytest.mark.parametrize("name", ["image.png", "prompt.txt", "poses.npy", "intrinsics.npy"])
def test_an_example_cloned_without_git_lfs(studio, name):
    Path("scene", name).write_text(LFS_POINTER)
    assert f"{name} is a Git LFS pointer" in studio.refuse()


def test_a_tilde_that_the_shell_left_means_home(studio, monkeypatch):
    monkeypatch.setenv("HOME", str(studio.folder / "scene"))
    studio.generate("--image=~/image.png", "--save_file=~/walk.npy")
    assert len(read_video("scene/walk.npy")) == 29

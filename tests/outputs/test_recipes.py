import base64
import io
import json
import re
from types import SimpleNamespace

import av
import numpy as np
import pytest
from PIL import Image

import port
from port.errors import InputError
from port.io.recipes import read_recipe
from port.io.video import open_video
from tests.cli.harness import INTRINSICS, POSES, picture, read_video, run
from tests.live.helpers import CHECKPOINT, PICTURE, PROMPT, SETTINGS

SIZE = SimpleNamespace(height=48, width=80)
FRAMES = np.stack([picture(phase=8 * time) for time in range(3)])
AWKWARD = '<script>"a"</script> = ; # \\ \n\0 café 🌄 \udc80 '


def write(path, recipe, **options):
    with open_video(path, SIZE, 16, recipe, **options) as video:
        video.write(FRAMES)


@pytest.mark.parametrize("suffix", [".gif", ".npy"])
def test_a_video_that_was_cut_short_has_no_recipe(tmp_path, suffix):
    write(path := tmp_path / f"walk{suffix}", {"seed": 1})
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(InputError, match="Cannot read the recipe"):
        read_recipe(path)


@pytest.mark.parametrize("suffix", [".mp4", ".gif", ".npy"])
@pytest.mark.parametrize("prompt", [AWKWARD, AWKWARD * 2000], ids=["short", "long"])
def test_any_prompt_comes_back_and_the_frames_are_as_without_it(tmp_path, suffix, prompt):
    write(tmp_path / f"plain{suffix}", None)
    write(tmp_path / f"v{suffix}", {"prompt": prompt, "seed": np.int64(3)})
    assert read_recipe(tmp_path / f"v{suffix}") == {"software": "worldport", "prompt": prompt, "seed": 3}
    np.testing.assert_array_equal(read_video(tmp_path / f"v{suffix}"), read_video(tmp_path / f"plain{suffix}"))
    for unknown in (f"plain{suffix}", f"missing{suffix}"):
        with pytest.raises(InputError, match="recipe"):
            read_recipe(tmp_path / unknown)


def test_a_video_that_was_cut_short_has_its_recipe_or_leaves_nothing(tmp_path):
    for name, keep in (("kept.mp4", True), ("dropped.mp4", False), ("dropped.npy", False)):
        with pytest.raises(KeyError), open_video(tmp_path / name, SIZE, 16, {"seed": 1}, keep_partial=keep) as video:
            video.write(FRAMES)
            raise KeyError
    assert [path.name for path in tmp_path.iterdir()] == ["kept.partial.mp4"]
    assert read_recipe(tmp_path / "kept.partial.mp4")["seed"] == 1


def test_the_file_beside_an_array_replaces_only_a_recipe(tmp_path):
    for seed in (1, 2):
        write(tmp_path / "v.npy", {"seed": seed})
    assert read_recipe(tmp_path / "v.npy")["seed"] == 2
    (tmp_path / "v.npy.json").write_text('{"mine": 1}')
    with pytest.raises(InputError, match=r"Will not replace .*v\.npy\.json"):
        write(tmp_path / "v.npy", {"seed": 3})
    assert (tmp_path / "v.npy.json").read_text() == '{"mine": 1}'


def test_the_recipe_of_a_commands_video_makes_the_same_file_from_python(tmp_path, portable_device):
    Image.fromarray(PICTURE).save(tmp_path / "image.png")
    flags = ["--prompt", PROMPT, "--actions", "lw-2, w-1", "--seed", -1, "--max-area", 600, "--chunk-size", 2]
    inputs = ["--checkpoint", CHECKPOINT, "--image", tmp_path / "image.png", "--runtime", "wgpu"]
    assert run("generate", *inputs, *flags, "-o", tmp_path / "first.mp4").exit_code == 0
    with av.open(tmp_path / "first.mp4") as container:
        recipe = json.loads(container.metadata["comment"])
    world = port.World(CHECKPOINT, device=portable_device.twin(), precision=recipe["precision"])
    assert (recipe["actions"], recipe["fingerprint"]) == ("wl-2,w-1,none-1", world.checkpoint.fingerprint)
    assert str(tmp_path) not in str(recipe)
    again = {name: recipe[name] for name in ("prompt", "seed", "actions", "intrinsics")}
    rollout = world.rollout(PICTURE, settings=port.Settings(**recipe["settings"]), **again)
    assert rollout.save(str(tmp_path / "again.mp4")).read_bytes() == (tmp_path / "first.mp4").read_bytes()


def test_a_chunk_shows_all_its_frames_in_a_notebook():
    chunk = port.Chunk(7, FRAMES, np.zeros(0), np.zeros(0))
    assert repr(chunk) == "Chunk 7: 3 frames of 80x48"
    data = re.fullmatch(r'<img alt="[\w :]+" src="data:image/webp;base64,([\w+/=]+)">', chunk._repr_html_())[1]
    with Image.open(io.BytesIO(base64.b64decode(data))) as shown:
        assert shown.n_frames == 3
        shown.seek(2)
        assert np.abs(np.array(shown.convert("RGB"), int) - FRAMES[2]).mean() < 3


def test_a_rollout_is_never_saved_over_one_of_its_inputs(tmp_path, portable_device):
    np.save(poses := tmp_path / "poses.npy", POSES)
    before, world = poses.read_bytes(), port.World(CHECKPOINT, device=portable_device)
    rollout = world.rollout(PICTURE, PROMPT, tmp_path, SETTINGS, intrinsics=INTRINSICS)
    for video, latents in ((poses, None), (tmp_path / "v.mp4", poses)):
        with pytest.raises(InputError, match="it is an input"):
            rollout.save(video, latents=latents)
    assert list(tmp_path.iterdir()) == [poses] and poses.read_bytes() == before

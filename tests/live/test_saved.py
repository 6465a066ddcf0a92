import dataclasses
import errno
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from safetensors.numpy import load_file

from port import World
from port.errors import CheckpointError, InputError
from port.io import TensorWriter, write_tensors
from port.models.lingbot.saved import FORMAT, read_saved
from port.ops import linear
from port.ops.tuning import tuning_of
from tests.live.helpers import CHECKPOINT, PICTURE, PROMPT, SEED, SETTINGS, WALK, rewritten, steps
from tests.world.helpers import assert_reproduces, joined

FORMAT_1 = Path(__file__).parent / "format-1.world"  # the walk's first two chunks, from the picture's left half, in f32
FORMAT_2 = FORMAT_1.with_stem("format-2")  # the same in int8


@pytest.mark.parametrize("index", [0, 3])
def test_a_resumed_world_goes_on_to_the_same_bytes(world, walk, tmp_path, index, like_windows):
    live = world.resume(shutil.copy(walk.saved[index], tmp_path / "walk"))
    assert steps(live, 1) == [walk.chunks[index]]
    live.save(tmp_path / "walk")
    assert (tmp_path / "walk").read_bytes() == walk.saved[index + 1].read_bytes()


def test_a_new_process_goes_on_with_the_changed_prompt(world, walk, tmp_path):
    live = world.resume(walk.saved[2])
    live.prompt = "un café \udc80 🌄"
    live.save(tmp_path / "walk")
    script = (
        "import port, sys; device = port.open_device(runtime='wgpu', kernels='portable')\n"
        "live = port.World(sys.argv[1], device=device).resume(sys.argv[2]); live.step('w-8'); live.save(sys.argv[2])"
    )
    subprocess.run([sys.executable, "-c", script, CHECKPOINT, tmp_path / "walk"], check=True)
    live.step("w-8")
    live.save(tmp_path / "here")
    assert (tmp_path / "walk").read_bytes() == (tmp_path / "here").read_bytes()
    assert read_saved(tmp_path / "walk")[0].prompt == live.prompt


def test_unwritten_slots_are_left_out(walk):
    """On the walk's guarded device they hold NaN."""
    states = [load_file(path) for path in walk.saved]
    assert [len(state.get("blocks.0.k", [])) for state in states] == [0, 4, 8, 10, 10]
    assert all(np.isfinite(tensor).all() for state in states for tensor in state.values())


def test_format_version_1_always_opens(gpu):
    world = World(CHECKPOINT, device=gpu, precision="f32")
    live = world.resume(FORMAT_1)
    assert (live.index, live.prompt, live.height, live.width) == (2, PROMPT, 16, 16)
    actions = WALK.removesuffix(",w-8")
    expected = list(world.rollout(PICTURE[:, :16], PROMPT, settings=SETTINGS, seed=SEED, actions=actions))
    assert_reproduces(joined([live.step("sj-6")]), joined(expected[2:]), "f32")


def test_format_version_2_always_opens(gpu, tmp_path):
    world = World(CHECKPOINT, device=gpu, precision="int8")
    live, stored = world.resume(FORMAT_2), read_saved(FORMAT_2)
    live.save(tmp_path / "again")
    description, tensors = read_saved(tmp_path / "again")
    assert description.settings == dataclasses.replace(SETTINGS, frames=5, clean_pass="newest")
    assert stored[1]["blocks.0.k_mean"].any()
    assert all(np.array_equal(tensors[name], tensor) for name, tensor in stored[1].items())
    actions = WALK.removesuffix(",w-8")
    expected = list(world.rollout(PICTURE[:, :16], PROMPT, settings=SETTINGS, seed=SEED, actions=actions))
    chunk = live.step("sj-6")
    assert_reproduces(joined([chunk]), joined(expected[2:]), "int8")
    np.testing.assert_allclose(chunk.poses, expected[2].poses, atol=1e-9)


def test_the_saved_tiles_hold_on_the_same_platform_only(world, walk, gpu, tmp_path, monkeypatch, caplog):
    def pick(device, problem, candidates, use):  # as on a GPU, which is tuned
        picked.add(tuning.pick("a problem", [SimpleNamespace(n=n) for n in range(3)]).n)
        return candidates[0]

    tuning, picked = tuning_of(gpu), set()
    monkeypatch.setattr(linear, "pick", pick)
    monkeypatch.setattr(tuning, "choices", {"a problem": "Tile(n=1)"})
    assert world.live(PICTURE, PROMPT, SETTINGS)._now.tiles == {"a problem": "Tile(n=1)"}

    picked.clear()
    live = world.resume(rewritten(walk.saved[0], tmp_path / "tuned", tiles={"a problem": "Tile(n=2)"}))
    live.prompt = "a green hill"
    live.step()
    assert (picked, tuning.choices, caplog.text) == ({2}, {"a problem": "Tile(n=1)"}, "")

    picked.clear()
    world.resume(rewritten(tmp_path / "tuned", tmp_path / "foreign", platform="another GPU"))
    assert picked == {1}
    assert "saved by another GPU" in caplog.text


def test_another_checkpoint_or_precision_is_refused(world, walk, gpu):
    other = dataclasses.replace(world.checkpoint, name="other", fingerprint="0" * 64)
    with pytest.raises(CheckpointError, match=rf"{world.checkpoint.name} \(4f19a9ab\), and this is other \(0000"):
        World(other, device=gpu).resume(walk.saved[1])
    with pytest.raises(InputError, match="precision='f16'"):
        World(CHECKPOINT, device=gpu, precision="f32").resume(walk.saved[1])


def test_a_damaged_file_is_refused(world, walk, tmp_path):
    data, path = walk.saved[2].read_bytes(), tmp_path / "bad"
    middle = len(data) - 5000
    for content, message in [
        (b"", "truncated"),
        (data[:-1], "truncated"),
        (data[:middle] + bytes([data[middle] ^ 1]) + data[middle + 1 :], "checksum"),
        (data.replace(b"red boat", b"bed boat"), "checksum"),
        (data.replace(b"blocks.0.k", b"blocks.0.q"), "checksum"),
        (data.replace(b'"version":"2"', b'"version":"3"'), "version 3.*Upgrade"),
        (data.replace(FORMAT.encode(), FORMAT.upper().encode()), "not a saved world"),
    ]:
        path.write_bytes(content)
        with pytest.raises(InputError, match=f"bad .*{message}"):
            world.resume(path)
    for missing in (tmp_path / "missing", tmp_path):
        with pytest.raises(InputError, match="Cannot read"):
            world.resume(missing)


def test_a_world_whose_timestep_indices_fall_opens(world, walk, tmp_path):
    settings = dataclasses.replace(SETTINGS, timestep_indices=(750, 0))
    assert world.resume(rewritten(walk.saved[2], tmp_path / "falling", settings=settings)).index == 2


def test_contents_that_do_not_fit_are_refused(world, walk, tmp_path):
    for fields, message in [
        ({"frame": 3}, "description"),
        ({"height": "16"}, "description"),
        ({"settings": dataclasses.replace(SETTINGS, window=-1)}, "description"),
        ({"height": 32}, "condition is missing, or is not"),
        ({"frame": 2}, r"blocks\.0\.k is missing, or is not"),
        ({"change": lambda tensors: tensors | {"text": tensors["text"][:0]}}, "text is missing, or is not"),
        ({"change": lambda tensors: tensors | {"extra": np.zeros(1)}}, "extra is not"),
        ({"change": lambda tensors: {k: v for k, v in tensors.items() if "decoder" not in k}}, "the decoder's frames"),
    ]:
        with pytest.raises(InputError, match=f"is damaged: (its )?{message}"):
            world.resume(rewritten(walk.saved[2], tmp_path / "unfit", **fields))


def test_saving_loses_nothing(world, walk, tmp_path, monkeypatch):
    def fill_the_disk(writer, name, tensor, real=TensorWriter.add):
        if name == "blocks.1.scan":
            raise OSError(errno.ENOSPC, "No space left on device")
        real(writer, name, tensor)

    (tmp_path / "notes.txt").write_text("mine")
    write_tensors(tmp_path / "weights.safetensors", {"weight": np.ones(3)})
    shutil.copy(walk.saved[0], tmp_path / "earlier")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    live = world.resume(walk.saved[1])
    monkeypatch.setattr(TensorWriter, "add", fill_the_disk)
    for name, message in [
        ("notes.txt", "Will not replace"),
        ("weights.safetensors", "Will not replace"),
        (".", "it is a folder"),
        ("earlier", "earlier: No space left"),
    ]:
        with pytest.raises(InputError, match=message):
            live.save(tmp_path / name)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
    assert steps(live, 1) == walk.chunks[1:2]

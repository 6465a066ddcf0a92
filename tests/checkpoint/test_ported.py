"""The ported format, the cache, and what is left when something goes wrong."""

import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from port.checkpoint import integrity
from port.errors import CheckpointError
from port.io import TensorWriter
from port.models.lingbot.checkpoint import opening
from port.models.lingbot.checkpoint.opening import open_checkpoint
from port.models.lingbot.checkpoint.ported import save_ported
from port.models.lingbot.checkpoint.synth import PRESETS
from port.models.lingbot.config import Settings
from port.models.mamba.config import SsmConfig
from port.resources import cache_dir
from tests.checkpoint.helpers import (
    DIT,
    ORACLE,
    ROOT,
    VAE,
    assert_refused,
    convert,
    edit_json,
    flip_a_bit,
    port,
    replace_tensors,
    truncate,
)

SHARD = "dit-00001-of-00001.safetensors"
FAILS_IF_TORCH_IS_IMPORTED = """
import sys
from port.models.lingbot.checkpoint.opening import open_checkpoint
open_checkpoint(), open_checkpoint(sys.argv[1])
sys.exit("torch" in sys.modules)
"""
DIES_WHILE_WRITING = """
import os, port.models.lingbot.checkpoint.opening
port.checkpoint.ported.write_manifest = lambda *_: os._exit(9)
"""


def python(code, *arguments):
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    return subprocess.run([sys.executable, "-c", code, *map(str, arguments)], env=environment, check=False).returncode


@pytest.fixture
def fills(monkeypatch):
    """The folders that have been filled in the cache."""
    folders, fill = [], opening.fill_ported
    monkeypatch.setattr(opening, "fill_ported", lambda *both: (folders.append(both[1]), fill(*both)))
    return folders


def test_format_version_1_always_opens():
    checkpoint = open_checkpoint(Path(__file__).parent / "format-1")
    assert checkpoint.fingerprint.startswith("4f19a9ab95eceaa1")
    assert checkpoint.config.dit.ssm == SsmConfig(state=16, groups=2, head_dim=32, conv=4, expand=1)
    assert checkpoint.config.dit.ssm_blocks == (1,)
    assert checkpoint.defaults == Settings(max_area=1024, frames=13, chunk_size=2, window=3, sink=1)
    scaled_fp8 = checkpoint.dit["patch_embedding_wancamctrl.weight"]
    assert scaled_fp8.std() == pytest.approx(1.6 / 1536**0.5, rel=0.02)


def test_format_version_2_always_opens():
    checkpoint = open_checkpoint(Path(__file__).parent / "format-2")
    assert checkpoint.fingerprint.startswith("c4d0dd17e2fc77e8")
    assert checkpoint.defaults == Settings(max_area=1024, frames=13, shift=3.0)
    assert checkpoint.dit["patch_embedding_wancamctrl.weight"].astype("f4").std() == pytest.approx(0.041, rel=0.02)


def test_version_1_keeps_its_fingerprint_when_it_is_written_as_version_2():
    assert convert(Path(__file__).parent / "format-1").fingerprint.startswith("4f19a9ab95eceaa1")
    assert json.loads(Path("out/manifest.json").read_text())["components"]["vae"] == "wan-vae"


def test_converting_again_keeps_the_example_and_the_defaults(release):
    convert(release)
    Path("out/example").mkdir()
    Path("out/example/prompt.txt").write_text("mine")
    edit_json(Path("out/manifest.json"), defaults={"frames": 9, "shift": 7})
    again = convert(release)
    assert (again.example / "prompt.txt").read_text() == "mine"
    assert again.defaults == Settings(frames=9, shift=7)
    assert "'frames': 9" in port("convert", ORACLE, "-o", "out").stderr  # a model of another size
    assert open_checkpoint("out").defaults == Settings()


def test_any_weights_can_be_saved(clean, tmp_path):
    changed = dict(clean.dit) | {"head.head.bias": np.arange(64, dtype=np.float16)}
    saved = save_ported(replace(clean, dit=changed, defaults=Settings(frames=9)), tmp_path / "changed")
    assert np.array_equal(saved.dit["head.head.bias"], np.arange(64))
    assert saved.defaults.frames == 9
    assert saved.fingerprint != clean.fingerprint


def test_the_fingerprint_does_not_depend_on_the_shards(release, clean, monkeypatch):
    monkeypatch.setattr("port.checkpoint.shards._SHARD_BYTES", 1 << 19)
    assert convert(release).fingerprint == clean.fingerprint
    assert len(list(Path("out").glob("dit-*"))) > 3


def test_built_in_and_ported_checkpoints_need_no_torch(ported):
    assert python(FAILS_IF_TORCH_IS_IMPORTED, ported) == 0


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"version": 3}, "newer"),
        ({"version": None}, "damaged"),
        ({"format": "a dump"}, "not the manifest"),
        ({"fingerprint": "0" * 64}, "hash"),
        ({"config": {"dit": {}, "text": {}, "vae": {}}}, "stale"),
        ({"defaults": {"frames": "many"}}, "defaults.frames"),
        ({"defaults": {"colour": 1}}, "defaults.colour"),
        ({"files": {"dit": [f"../ported/{SHARD}"], "text": [], "vae": []}}, "outside"),
    ],
)
def test_a_manifest_that_is_newer_damaged_or_stale(ported, changes, cause):
    edit_json(ported / "manifest.json", **changes)
    assert_refused(ported, "manifest.json", cause)


@pytest.mark.parametrize("file", [SHARD, "tokenizer.json", "manifest.json"])
def test_a_ported_file_cut_short_or_lost(ported, file):
    truncate(ported / file)
    assert_refused(ported, file, "damaged")
    (ported / file).unlink()
    assert_refused(ported, file, "missing")


@pytest.mark.parametrize("version", ["format-1", "format-2"])
@pytest.mark.parametrize("always_hashed", [0, 1 << 28])
def test_one_flipped_bit_after_a_good_start(version, always_hashed, monkeypatch):
    monkeypatch.setattr(integrity, "_ALWAYS_HASHED_BYTES", always_hashed)
    folder = shutil.copytree(Path(__file__).parent / version, Path("copy"))
    open_checkpoint(folder)
    flip_a_bit(folder / SHARD)
    for _ in range(2):
        with pytest.raises(CheckpointError, match="do not match the hash"):
            open_checkpoint(folder)


def test_a_large_checkpoint_is_hashed_once_a_month(ported, monkeypatch):
    hashed, digests = [], integrity._digests
    monkeypatch.setattr(integrity, "_ALWAYS_HASHED_BYTES", 0)
    monkeypatch.setattr(integrity, "_digests", lambda shards: hashed.append(shards) or digests(shards))
    open_checkpoint(ported), open_checkpoint(ported)
    assert len(hashed) == 1
    (record,) = cache_dir().glob("checked/*")
    os.utime(record, (0, 0))
    open_checkpoint(ported), open_checkpoint(ported)
    assert len(hashed) == 2


def test_a_ported_folder_may_have_any_name(ported, fills):
    folder = ported.rename(ported.with_name("transformers"))
    assert open_checkpoint(folder).fingerprint == open_checkpoint(folder / "manifest.json").fingerprint
    assert not fills


def test_the_seeded_checkpoint_is_made_once(fills):
    first, second = opening.open_seeded(), opening.open_seeded()
    assert len(fills) == 1
    assert (first.config, first.fingerprint) == (PRESETS["tiny"], second.fingerprint)
    assert {path.name for path in first.example.iterdir()} == {"image.png", "prompt.txt", "poses.npy", "intrinsics.npy"}


def test_upstream_is_converted_once_and_again_when_it_changes(release, clean, fills):
    assert open_checkpoint(release).fingerprint == open_checkpoint(str(release)).fingerprint == clean.fingerprint
    assert len(fills) == 1
    replace_tensors(release / DIT, dict(clean.dit) | {"head.head.bias": np.zeros(64, np.float32)})
    assert not open_checkpoint(release).dit["head.head.bias"].any()
    assert len(list(cache_dir().glob("checkpoints/v1-*"))) == 1


def test_a_damaged_cache_is_filled_again(release, clean):
    truncate(open_checkpoint(release).tokenizer.with_name(SHARD))
    assert open_checkpoint(release).fingerprint == clean.fingerprint


def test_a_cache_that_cannot_be_written(tmp_path):
    (tmp_path / "cache").write_text("a file")
    with pytest.raises(CheckpointError, match="WORLDPORT_CACHE"):
        opening.open_seeded()


def test_filling_the_cache_from_several_sides_at_once(release, clean, fills):
    with ThreadPoolExecutor(4) as pool:
        fingerprints = {checkpoint.fingerprint for checkpoint in pool.map(open_checkpoint, [release] * 4)}
    assert (fingerprints, len(fills)) == ({clean.fingerprint}, 1)


def test_a_kill_while_the_cache_fills_is_cleaned_up_by_the_next_run():
    assert python(DIES_WHILE_WRITING + "port.models.lingbot.checkpoint.opening.open_seeded()") == 9
    assert list(cache_dir().glob("checkpoints/.*.tmp"))
    assert opening.open_seeded().config == PRESETS["tiny"]
    assert not list(cache_dir().glob("checkpoints/.*.tmp"))


def test_a_kill_during_convert_leaves_nothing_that_opens(ported):
    assert python(DIES_WHILE_WRITING + "import port.cli; port.cli.main()", "convert", ported, "-o", "out") == 9
    (left,) = Path().iterdir()
    assert left.name.startswith(".")
    with pytest.raises(CheckpointError, match=r"manifest\.json is missing"):
        open_checkpoint(left / "new")
    convert(ported)
    assert list(Path().iterdir()) == [Path("out")]


@pytest.mark.parametrize(("failure", "status"), [(KeyboardInterrupt(), 130), (OSError(28, "No space left"), 2)])
def test_an_output_is_replaced_only_by_a_complete_one(release, clean, monkeypatch, failure, status):
    def fail(*_):
        raise failure

    convert(release)
    monkeypatch.setattr(TensorWriter, "add", fail)
    assert port("convert", release, "-o", "out").exit_code == status
    assert list(Path().iterdir()) == [Path("out")]
    assert open_checkpoint("out").fingerprint == clean.fingerprint


def test_a_disk_too_small_is_refused_before_writing(release, monkeypatch):
    usage = shutil.disk_usage(".")._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    assert_refused(release, "GB free")


def test_other_files_are_never_replaced(release, ported):
    (ported / "notes.txt").write_text("mine")
    for output in (release, ported / "notes.txt"):
        for command in (["convert", release], ["synth"], ["synth", "--ported"]):
            assert port(*command, "-o", output).exit_code == 2
    assert port("convert", release, "-o", ported).exit_code == 0
    assert "is an input" in port("convert", ported, "-o", ported).stderr
    assert (ported / "notes.txt").read_text() == "mine"
    assert (release / VAE).exists()

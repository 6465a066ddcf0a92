"""`port dump-goldens` into a folder that holds a dump."""

import json
import re
import shlex

import pytest

from port.models.lingbot.checkpoint.opening import open_checkpoint
from port.verify.reader import open_dump
from tests.verify.helpers import port, record_toy

SMALL = ["--max-area", 600, "--frames", 1, "--chunk-size", 1]


@pytest.fixture
def dump(tmp_path):
    """Dumps into one folder."""
    return lambda *args, status=0: port("dump-goldens", *args, "-o", tmp_path / "a dump", status=status)


def contents(folder):
    return {
        name: (golden.array.tobytes(), golden.tolerances, golden.call.parent and golden.call.parent.module)
        for name, golden in open_dump(folder).tensors.items()
    }


def test_stages_dumped_one_by_one_equal_those_dumped_together(dump, tmp_path):
    dump("relu-backward", "--raw")
    dump("ffn", *SMALL)
    assert "Kept from the earlier dump: relu-backward, ffn." in dump("head", *SMALL)
    assert "Replaced the earlier goldens: relu-backward." in dump("relu-backward")
    port("dump-goldens", "relu-backward", "ffn", "head", *SMALL, "-o", tmp_path / "together")

    assert contents(tmp_path / "a dump") == contents(tmp_path / "together")
    added, together = (open_dump(tmp_path / name) for name in ("a dump", "together"))
    assert (added.model, added.peaks) == (together.model, together.peaks)
    assert added.run == together.run | {"stages": ["ffn", "head", "relu-backward"]}
    port("compare", tmp_path / "together", tmp_path / "a dump" / "raw", "--require-all")
    raw, name = tmp_path / "a dump" / "raw", "blocks.1.ffn.2.weight"
    file = json.loads((raw / "index.json").read_text())["weights"][name]["file"]
    assert (raw / file).read_bytes() == open_checkpoint().dit[name].tobytes()


def test_the_advice_for_a_stage_that_is_lacking_adds_it(dump, tmp_path):
    dump("relu-backward")
    refusal = port("verify", "plucker", "--goldens", tmp_path / "a dump", status=2)
    port(*shlex.split(re.search("`port (.*)`", refusal)[1]), *SMALL)
    assert open_dump(tmp_path / "a dump").run["stages"] == ["relu-backward", "plucker"]


def test_another_run_is_not_lost_in_silence(dump, tmp_path):
    dump("plucker", *SMALL)
    before = contents(tmp_path / "a dump")
    for flags, difference in [(["--seed", 1], "noise"), (["--prompt", "snow"], "prompt"), (["--shift", 3], "shift")]:
        assert f"plucker of another run, which differs in {difference}." in dump("sampler", *SMALL, *flags, status=2)
    assert contents(tmp_path / "a dump") == before
    assert "Replaced the earlier goldens of another run" in dump("plucker", *SMALL, "--seed", 1)
    dump("relu-backward", "--replace")
    assert open_dump(tmp_path / "a dump").run["stages"] == ["relu-backward"]


def test_a_recording_is_not_replaced_unasked(dump, tmp_path):
    record_toy(tmp_path / "a dump")
    assert "--replace" in dump("relu-backward", status=2)
    assert "embed" in open_dump(tmp_path / "a dump").modules


def test_damage_is_not_carried_into_the_new_dump(dump, tmp_path):
    dump("relu-backward")
    file = tmp_path / "a dump" / "tensors-00000.safetensors"
    file.write_bytes(file.read_bytes()[:-4] + b"\1\2\3\4")
    assert "has changed since" in dump("linear-backward", status=2)
    dump("relu-backward")
    open_dump(tmp_path / "a dump")

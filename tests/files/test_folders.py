import itertools
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from port.errors import InputError
from port.io import check_writable, check_writable_folder, replacing_folder
from port.io.ownership import DUMP
from port.io.scratch import files_in, scratch_in, sweep

MINE = {"notes.txt": "mine", "tensors-00007.safetensors": "mine", "raw/mine.bin": "mine"}


def dump(*names):
    """The files of a dump, as far as their owner is concerned."""
    stored = {name: {"file": f"{name}.safetensors"} for name in names}
    manifest = json.dumps({"format": DUMP.format, "stored": stored, "tensors": stored})
    files = [file for name in names for file in (f"{name}.safetensors", f"raw/{name}.bin")]
    return {"dump.json": manifest} | dict.fromkeys(files, " ".join(names))


def fill(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def contents(folder):
    return {name: (folder / name).read_text() for name in files_in(folder)}


def write(folder, files):
    with replacing_folder(folder, DUMP) as new:
        fill(new, files)


OLD, NEW = dump("a", "b"), dump("b", "c")


def test_only_the_listed_files_are_replaced_and_only_on_success(tmp_path):
    write(tmp_path / "dump", OLD)
    folder = fill(tmp_path / "dump", MINE)
    (folder / "b.safetensors").chmod(0o600)
    with pytest.raises(KeyboardInterrupt), replacing_folder(folder, DUMP) as new:
        fill(new, NEW)
        raise KeyboardInterrupt
    assert contents(folder) == OLD | MINE
    write(folder, NEW)
    assert contents(folder) == NEW | MINE
    assert (folder / "b.safetensors").stat().st_mode & 0o777 == 0o600
    assert os.listdir(tmp_path) == ["dump"]  # noqa: PTH208


@pytest.mark.parametrize("manifest", [None, "{", "[]", '{"format": "theirs"}', f'{{"format": "{DUMP.format}"}}'])
def test_a_folder_without_a_valid_manifest_is_the_users(tmp_path, manifest):
    files = MINE | ({"dump.json": manifest} if manifest else {})
    with pytest.raises(InputError, match="Will not replace"), replacing_folder(fill(tmp_path, files), DUMP):
        pytest.fail("the work must not start")
    assert contents(tmp_path) == files


@pytest.mark.parametrize("name", ["c.safetensors", "raw", "c.safetensors/below"])
def test_a_users_file_in_the_way_is_not_overwritten(tmp_path, name):
    files = dump() | {name: "mine"}
    with pytest.raises(InputError, match="would overwrite"):
        write(fill(tmp_path, files), NEW)
    assert contents(tmp_path) == files


def test_a_manifest_owns_nothing_outside_its_folder(tmp_path):
    fill(tmp_path, {"thesis.safetensors": "mine", "dump/dump.json": dump("../thesis")["dump.json"]})
    write(tmp_path / "dump", NEW)
    assert (tmp_path / "thesis.safetensors").read_text() == "mine"


def test_the_current_folder_can_be_written(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(Path(), NEW)
    assert contents(Path()) == NEW


@pytest.mark.parametrize("name", ["file", "file/below"])
def test_a_folder_that_cannot_be_made_is_refused_before_the_work(tmp_path, name):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="Cannot"):
        check_writable_folder(tmp_path / name, DUMP)


@pytest.mark.parametrize("name", ["dump/dump.json", "dump/raw/a.bin", "link/a.safetensors", "dump/b.safetensors"])
def test_no_file_is_written_over_one_of_a_dump(tmp_path, name):
    folder = fill(tmp_path / "dump", OLD)
    (tmp_path / "link").symlink_to(folder)
    (folder / "b.safetensors").unlink()
    (folder / "b.safetensors").symlink_to(tmp_path / "blob")
    with pytest.raises(InputError, match="part of the dump"):
        check_writable(tmp_path / name)
    check_writable(folder / "report.html")


def test_a_kill_at_any_moment_leaves_the_users_files_and_one_whole_dump(tmp_path, monkeypatch):
    """A copy of the folder, taken before each rename and removal, is what a kill would leave."""
    folder, copies = fill(tmp_path / "dump", OLD | MINE), []

    def copying(act):
        def copy_and_act(*arguments, **options):
            copies.append(shutil.copytree(folder, tmp_path / str(len(copies))))
            return act(*arguments, **options)

        return copy_and_act

    with monkeypatch.context() as patch:
        for name in ("rename", "unlink", "rmdir"):
            patch.setattr(os, name, copying(getattr(os, name)))
        write(folder, NEW)
    outcomes = set()
    for copy in copies:
        visible = {name: text for name, text in contents(copy).items() if not name.startswith(".")}
        assert MINE.items() <= visible.items()
        assert "dump.json" not in visible or visible in (OLD | MINE, NEW | MINE)
        sweep(copy)
        left = {name: text for name, text in contents(copy).items() if not name.endswith("/lock")}
        outcomes.add([OLD | MINE, NEW | MINE].index(left))
    assert outcomes == {0, 1}


@pytest.mark.parametrize("moment", [0, 3, 7])
def test_a_signal_waits_for_the_swap(tmp_path, monkeypatch, moment):
    rename, count = os.rename, itertools.count()

    def signal_and_rename(*arguments):
        if next(count) == moment:
            signal.raise_signal(signal.SIGINT)
        rename(*arguments)

    monkeypatch.setattr(os, "rename", signal_and_rename)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            write(fill(tmp_path, OLD | MINE), NEW)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert contents(tmp_path) == NEW | MINE


def test_a_file_that_cannot_be_moved_leaves_the_old_dump(tmp_path, like_windows):
    fill(tmp_path, OLD | MINE)
    with (tmp_path / "b.safetensors").open(), pytest.raises(PermissionError):
        write(tmp_path, NEW)
    assert contents(tmp_path) == OLD | MINE
    like_windows.clear()


def test_what_a_killed_process_left_is_cleared_but_not_what_a_live_one_uses(tmp_path):
    program = """import os, pathlib, sys
from port.io.scratch import scratch_in
with scratch_in(pathlib.Path(sys.argv[1])) as scratch:
    (scratch / "shard").touch()
    os._exit(0)"""
    with scratch_in(tmp_path) as live:
        (live / "shard").touch()
        subprocess.run([sys.executable, "-c", program, tmp_path], check=True)
        assert len(list(tmp_path.glob("*/shard"))) == 2
        check_writable_folder(tmp_path / "another", DUMP)
        assert list(tmp_path.glob("*/shard")) == [live / "shard"]
    assert not any(tmp_path.iterdir())

import os
from types import SimpleNamespace

import numpy as np
import pytest

from port.errors import InputError
from port.io import check_writable, replacing
from port.io.video import open_video

SIZE = SimpleNamespace(height=2, width=2)


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def test_a_file_is_replaced_only_on_success(tmp_path):
    path = tmp_path / "out.txt"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), replacing(path) as temporary:
        temporary.write_text("half")
        raise KeyboardInterrupt
    assert (path.read_text(), names(tmp_path)) == ("old", ["out.txt"])
    with replacing(path) as temporary:
        temporary.write_text("new")
    assert (path.read_text(), names(tmp_path)) == ("new", ["out.txt"])


def test_a_link_is_written_through(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "new" / "file")
    with replacing(tmp_path / "link") as temporary:
        temporary.write_text("new")
    assert (tmp_path / "new" / "file").read_text() == "new"


@pytest.mark.parametrize("name", ["folder", "file/below", "pipe", "x" * 300])
def test_an_unusable_destination_is_refused(tmp_path, name):
    (tmp_path / "folder").mkdir()
    (tmp_path / "file").touch()
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(InputError, match="Cannot write"):
        check_writable(tmp_path / name)


@pytest.mark.parametrize("mode", [0o600, 0o664, 0o444])
@pytest.mark.parametrize("suffix", [".txt", ".npy"])
def test_a_replaced_file_keeps_its_permissions(tmp_path, mode, suffix):
    path = tmp_path / f"out{suffix}"
    path.touch()
    path.chmod(mode)
    with replacing(path) if suffix == ".txt" else open_video(path, SIZE, 16):
        readable = [file.stat().st_mode & 0o044 for file in tmp_path.rglob(f"*{suffix}")]
    assert path.stat().st_mode & 0o777 == mode
    assert not any(bits & ~mode for bits in readable)


def test_a_file_is_synced_before_its_rename_and_the_folder_after(tmp_path, monkeypatch):
    path, synced = tmp_path / "out.txt", []
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.append((os.fstat(descriptor).st_ino, path.exists())))
    with replacing(path) as temporary:
        temporary.write_text("new")
    assert synced == [(path.stat().st_ino, False), (tmp_path.stat().st_ino, True)]


def test_videos_that_start_in_one_second_get_names_of_their_own(tmp_path):
    path = tmp_path / "v.npy"
    path.write_text("finished")
    with open_video(path, SIZE, 16, unique=True) as first, open_video(path, SIZE, 16, unique=True) as second:
        first.write(np.ones((1, 2, 2, 3), np.uint8))
    assert (first.path.name, second.path.name, path.read_text()) == ("v-2.npy", "v-3.npy", "finished")
    assert (len(np.load(first.path)), len(np.load(second.path))) == (1, 0)

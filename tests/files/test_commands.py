"""What every command promises of the files around it, and of the console."""

import errno
import os
import shutil
import signal
import tempfile
import weakref
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

from port.cli import main
from port.cli._outputs import Outputs
from port.io import TensorWriter
from port.io.interrupts import interrupted_by_termination
from port.io.scratch import files_in
from port.models.lingbot.checkpoint.opening import open_checkpoint
from port.resources import shipped
from tests.cli.harness import run

ROOT = Path(__file__).parents[2]
GENERATE = "generate --max-area 1024 --frames 5 --chunk-size 2"


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("originals")
    shutil.copytree(shipped("weights/builtin"), folder / "ck")
    shutil.copytree(folder / "ck/example", folder / "cam")
    shutil.copytree(ROOT / "tests/verify/seeded-built-in", folder / "dump")
    assert run("synth", "-o", folder / "upstream").exit_code == 0
    (folder / "upstream/synth.json").unlink()  # as in a download
    Image.open(folder / "cam/image.png").save(folder / "picture.gif")
    (folder / "theirs").mkdir()
    np.save(folder / "theirs/x.npy", np.ones(3))
    (folder / "stages.py").write_text("STAGES = []")
    (folder / "link.gif").symlink_to("picture.gif")
    (folder / "link.png").symlink_to("cam/poses.npy")
    (folder / "hard.gif").hardlink_to(folder / "picture.gif")
    (folder / "alias").symlink_to("cam")
    open_checkpoint(folder / "upstream")  # from now on it is read from the cache
    return folder


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (f"{GENERATE} --image picture.gif -o picture.gif", "an input"),
        (f"{GENERATE} --image picture.gif -o link.gif", "an input"),
        (f"{GENERATE} --image link.gif -o hard.gif", "an input"),
        (f"{GENERATE} --image picture.gif -o missing/../picture.gif", "an input"),
        (f"{GENERATE} --camera cam -o alias/intrinsics.npy", "an input"),
        (f"{GENERATE} --camera cam --save-latents cam/prompt.txt", "an input"),
        (f"{GENERATE} --camera cam --checkpoint upstream --save-latents upstream/Wan2.1_VAE.pth", "a model's weights"),
        (f"{GENERATE} --save-latents ck/vae-00001-of-00001.safetensors", "part of the ported checkpoint"),
        (f"{GENERATE} -o ck/example/poses.npy", "part of the ported checkpoint"),
        (f"{GENERATE} -o cam/v.npy --save-latents alias/v.npy", "two outputs"),
        (f"{GENERATE} -o v.npy --save-latents v.npy/latents", "two outputs"),
        ("camera cam -o link.png", "an input"),
        ("convert ck -o ck", "an input"),
        ("convert upstream --assets ck/tokenizer.json -o ck", "an input"),
        ("convert upstream -o upstream/transformers", "other files"),
        ("synth -o ck/example/new", "part of the ported checkpoint"),
        ("synth --ported -o dump", "other files"),
        ("dump-goldens relu-backward -o ck", "other files"),
        ("verify --json dump/dump.json", "part of the dump"),
        ("verify --stages stages.py --report stages.py", "an input"),
        ("compare dump theirs --junit theirs/x.npy", "an input"),
        ("compare dump dump --json same --report same", "two outputs"),
        ("bench linear --json ck/manifest.json", "part of the ported checkpoint"),
        ("play --save-dir ck/example", "part of the ported checkpoint"),
    ],
)
def test_an_output_that_would_destroy_something_is_refused(originals, monkeypatch, command, cause):
    def state():
        return {name: (originals / name).lstat().st_ctime_ns for name in files_in(originals)}

    monkeypatch.chdir(originals)
    before = state()
    result = run(*command.split())
    assert (result.exit_code, cause in result.stderr) == (2, True), result.output
    assert state() == before


def test_writing_again_never_moves_a_file_that_is_open(originals, tmp_path, monkeypatch, like_windows):
    monkeypatch.chdir(tmp_path)
    for command in 2 * ["synth -o up", "convert up -o ck", "dump-goldens relu-backward --raw -o dump"]:
        assert run(*command.split()).exit_code == 0
        open_checkpoint("up")  # whose copy in the cache is stale the second time
    for command in ["dump-goldens linear-backward -o dump", "compare dump dump --json dump/report.json"]:
        assert run(*command.split()).exit_code == 0
    for suffix in 2 * ["mp4", "gif", "npy"]:
        Outputs.claim(Path(f"v.{suffix}"), None, Path("latents")).record(Rollout())
    with TensorWriter(Path("moved"), header_bytes=0) as writer:
        writer.add("a name that outgrows the room for the header" * 2, np.ones(3))


class Rollout:
    clip = SimpleNamespace(height=16, width=16, frames=4)
    recipe = None

    def __iter__(self):
        return iter(2 * [SimpleNamespace(frames=np.ones((2, 16, 16, 3), np.uint8), latents=np.ones((16, 1, 2, 2)))])


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs Linux's full device")
def test_latents_that_find_the_disk_full_leave_the_video_and_name_it(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda dir, **options: Path("/dev/full").open("r+b", **options))  # noqa: SIM115
    with pytest.raises(OSError) as raised:
        Outputs.claim(tmp_path / "v.npy", None, tmp_path / "latents").record(Rollout())
    assert (raised.value.errno, raised.value.filename) == (errno.ENOSPC, str(tmp_path / "latents"))
    assert raised.value.__notes__[0].endswith("v.partial.npy")
    assert files_in(tmp_path) == ["v.partial.npy"]


def test_the_partial_video_never_takes_the_name_of_another_file(tmp_path):
    (tmp_path / "v.partial.npy").write_text("mine")
    Outputs.claim(tmp_path / "v.npy", None, tmp_path / "v.partial-2.npy").record(Rollout())
    assert files_in(tmp_path) == ["v.npy", "v.partial-2.npy", "v.partial.npy"]
    assert (tmp_path / "v.partial.npy").read_text() == "mine"


def terminate(_):
    os.kill(os.getpid(), signal.SIGTERM)


@pytest.mark.parametrize("finaliser", ["__del__", "weakref"])
def test_a_signal_that_lands_in_a_finaliser_still_stops_the_run(finaliser, capsys):
    doomed = type("Doomed", (), {finaliser: terminate})()
    reference = weakref.ref(doomed, terminate if finaliser == "weakref" else None)
    with pytest.raises(KeyboardInterrupt), interrupted_by_termination():
        del doomed
        pytest.fail("the run went on")
    assert (reference(), capsys.readouterr().err) == (None, "")


@pytest.mark.parametrize("encoding", ["cp1251", "ascii"])
def test_any_console_can_show_the_help_and_the_devices(encoding, portable_device):
    for arguments in [["devices"], ["--help"], *([name, "--help"] for name in main.list_commands(None))]:
        result = CliRunner(charset=encoding).invoke(main, arguments, catch_exceptions=False)
        assert result.exit_code == 0
        assert "\\" not in result.output

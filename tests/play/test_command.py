import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest

from port import Settings, World
from port.models.lingbot.checkpoint.opening import open_checkpoint
from port.models.lingbot.request import Request
from port.play.opening import open_game
from port.play.steering import TAP_SECONDS
from tests.cli.harness import picture, read_video, run
from tests.live.helpers import CHECKPOINT as NO_EXAMPLE
from tests.live.helpers import PROMPT, SETTINGS
from tests.play.client import client_of
from tests.play.harness import PATIENCE, png

NEVER_ENDING_CHUNK = """
import time
from port.cli import main
from port.models.lingbot.world import World
from tests.play.harness import Panorama

class Stuck(Panorama):
    def step(self, *, poses):
        if self.index:
            print("stuck", flush=True)
            time.sleep(3600)
        return super().step(poses=poses)

World.__init__ = lambda self, checkpoint, **_: setattr(self, "checkpoint", checkpoint)
World.live = lambda self, image, prompt, *_, **__: Stuck(image, prompt)
main()
"""


@contextmanager
def playing(program, folder, *flags):
    arguments = ["play", "--port", 0, "--checkpoint", NO_EXAMPLE, "--save-dir", folder, *flags]
    command = [sys.executable, *program, *map(str, arguments)]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with (
        tempfile.TemporaryDirectory() as scratch,
        subprocess.Popen(command, env=os.environ | {"TMPDIR": scratch}, **options) as process,
    ):
        try:
            address = re.search(r"http://127\.0\.0\.1:\d+/[\w-]+/", process.stdout.readline())
            assert address, process.stderr.read()
            with client_of(address[0]) as client:
                yield process, client
        finally:
            process.kill()


def test_it_shows_what_the_python_api_gives_and_a_kill_keeps_the_recording(tmp_path, portable_device):
    """The model and the sizes are those of the live world's tests, whose compiled kernels the driver keeps."""
    sizes = {name: getattr(SETTINGS, name) for name in ["max_area", "chunk_size", "window", "sink"]}
    flags = ["--runtime=wgpu", "--seed=3", *(f"--{name.replace('_', '-')}={size}" for name, size in sizes.items())]
    with playing(["-m", "port"], tmp_path, *flags, "--prompt", PROMPT) as (process, client):
        stream = client.connect()
        assert stream.wait(bool)["status"] == "empty"
        stream.send("keys", keys="wl")
        stream.send("record", on=True)
        stream.wait(lambda state: state["recording"])
        time.sleep(TAP_SECONDS)  # so that the keys count as held
        assert client.upload(png(16, 32))[0] == 204
        shown = [stream.more(), stream.more()]
        stream.send("reset")
        assert np.array_equal(np.concatenate([stream.more(), stream.more()]), np.concatenate(shown))
        process.send_signal(signal.SIGTERM)
        assert stream.close_code() == 1001
        out, errors = process.communicate(timeout=PATIENCE)
    [video] = tmp_path.glob("*.mp4")
    assert (process.returncode, errors.splitlines()[-1]) == (130, "Interrupted.")
    assert f"Wrote {video}: 26 frames" in out
    assert read_video(video).shape == (26, 16, 32, 3)
    again = ["-o", tmp_path / "again.npy", "--checkpoint", NO_EXAMPLE, "--runtime=wgpu"]
    assert run("decode", video.with_suffix(".latents.safetensors"), *again).exit_code == 0
    assert np.array_equal(np.load(tmp_path / "again.npy"), np.concatenate(shown * 2))

    settings = Settings(**sizes)
    live = World(NO_EXAMPLE, device=portable_device).live(picture(16, 32), PROMPT, settings, seed=3)
    assert np.array_equal(np.concatenate(shown), np.concatenate([live.step(f"wl-{n}").frames for n in (4, 8)]))


def test_an_interrupt_does_not_wait_for_a_slow_chunk(tmp_path):
    with playing(["-c", NEVER_ENDING_CHUNK], tmp_path, "--chunk-size", 2) as (process, client):
        stream = client.connect()
        client.upload(png())
        stream.send("record", on=True)
        stream.more()
        stream.send("more")
        assert process.stdout.readline() == "stuck\n"
        process.send_signal(signal.SIGTERM)
        assert process.wait(PATIENCE) == 130
    [video] = tmp_path.glob("*.mp4")
    assert (len(read_video(video)), "partial" in video.name) == (5, False)


def test_a_busy_port():
    with socket.create_server(("127.0.0.1", 0)) as other:
        result = run("play", "--port", other.getsockname()[1])
    assert (result.exit_code, "in use" in result.stderr, "--port" in result.stderr) == (2, True, True)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--window", -1], "needs a window"),
        (["--image", "missing.png"], "missing.png"),
        (["--fov", 200], "--fov"),
        (["--prompt", "a", "--prompt-file", "b"], "Give one"),
        (["--save-dir", __file__], "Cannot write"),
        (["--actions", "w-4"], "No such option"),
    ],
)
def test_bad_flags_stop_it_before_a_device_is_opened(monkeypatch, flags, message):
    monkeypatch.setattr("port.gpu.open_device", lambda *_, **__: pytest.fail("A device was opened."))
    result = run("play", "--port", 0, "--checkpoint", NO_EXAMPLE, *flags)
    assert (result.exit_code, message in result.stderr) == (2, True), result.stderr


def test_a_runtime_that_aborts_still_names_the_recording(tmp_path):
    script = NEVER_ENDING_CHUNK.replace("time.sleep(3600)", "__import__('os').abort()")
    with playing(["-c", script], tmp_path, "--chunk-size", 2) as (process, client):
        stream = client.connect()
        client.upload(png())
        stream.send("record", on=True)
        stream.more()
        stream.wait(lambda state: state["recorded"])
        stream.send("more")
        _, errors = process.communicate(timeout=PATIENCE)
    [video] = tmp_path.glob("*.mp4")
    assert (process.returncode, f"playable video: {video}" in errors) == (2, True)
    assert len(read_video(video)) >= 4  # the newest frame had not reached the disk


@pytest.mark.parametrize("max_area", [10400, 40000])
def test_the_built_in_world_gets_its_own_shape_and_warns_of_another_size(max_area, caplog, trained_by_default):
    checkpoint = open_checkpoint()
    request = Request(image=picture(300, 200), prompt="night", settings=Settings(max_area=max_area))
    game = open_game(request, checkpoint.example, checkpoint.defaults, lambda: SimpleNamespace(checkpoint=checkpoint))
    assert (game.picture.shape, game.prompt, "meadow" in game.example.prompt) == ((80, 128, 3), "night", True)
    assert ("--max-area" in caplog.text) == (max_area != 10400)

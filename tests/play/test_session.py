import errno
import threading

import numpy as np
import pytest

from port.errors import DeviceError, NonFiniteError
from port.io import encoders
from port.models.lingbot.config import Settings
from port.models.lingbot.inputs.trained import Trained
from port.models.lingbot.latents import read_latents
from port.play.game import Example
from port.play.recorder import latents_of
from port.play.routes import MAX_UPLOAD_BYTES, TAKEN_OVER
from tests.cli.harness import picture, read_video
from tests.play.client import client_of
from tests.play.harness import PATIENCE, PICTURE, png, served, until


def is_still(step):
    return np.allclose(step.poses, np.eye(4))


def assert_recorded(path, chunks):
    video, frames = read_video(path), np.concatenate(chunks)
    assert video.shape == frames.shape
    assert np.abs(video.astype(int) - frames).mean(axis=(1, 2, 3)).max() < 6  # the next frame of a turn differs by 15


def hold_up(server, index):
    """Returns an event that is set when this chunk begins, and one that lets it go on."""
    begun, allowed = threading.Event(), threading.Event()

    def before_step(now):
        if now == index:
            begun.set()
            allowed.wait(PATIENCE)

    server.before_step = before_step
    return begun, allowed


def test_chunks_are_made_only_when_asked_for_and_on_one_thread(server, client):
    stream = client.connect()
    assert (stream.wait(bool)["status"], server.starts) == ("starting", [])
    chunks = [stream.more(), stream.more()]
    stream.send("prompt", text="night")
    stream.wait(lambda state: state["prompt"] == "night")
    chunks.append(stream.more())
    stream.close()
    until(lambda: server.session.viewer is None)
    assert [step.prompt for step in server.steps] == ["day", "day", "night"]
    assert np.array_equal(np.concatenate(chunks), np.concatenate([step.frames for step in server.steps]))
    assert np.array_equal(stream.still, PICTURE)
    assert [thread.name for thread in server.threads] == ["gpu_0"]


def test_a_disconnect_releases_keys_and_the_world_goes_on_from_where_it_was(server, client):
    begun, allowed = hold_up(server, 1)
    stream = client.connect()
    stream.send("keys", keys="l")
    first = stream.more()
    stream.send("more")
    begun.wait(PATIENCE)
    stream.close()
    until(lambda: server.session.viewer is None)
    allowed.set()
    until(lambda: len(server.steps) == 2)
    stream = client.connect()
    assert np.array_equal(stream.more(), server.steps[1].frames)
    assert np.array_equal(stream.still, first[-1])
    stream.more()
    assert [is_still(step) for step in server.steps] == [False, False, True]


def test_a_tap_during_a_slow_chunk_steers_the_next(server, client):
    begun, allowed = hold_up(server, 0)
    stream = client.connect()
    stream.send("more")
    begun.wait(PATIENCE)
    stream.send("keys", keys="w")
    stream.send("keys", keys="")
    stream.send("prompt", text="received")
    stream.wait(lambda state: state["prompt"] == "received")
    allowed.set()
    stream.chunk(), stream.more(), stream.more()
    assert [is_still(step) for step in server.steps] == [True, False, True]


def test_a_tap_while_the_world_starts_steers_its_first_chunk(server, client):
    allowed = threading.Event()
    server.before_start = lambda: allowed.wait(PATIENCE)
    stream = client.connect()
    stream.send("more")
    stream.send("keys", keys="w")
    stream.send("keys", keys="")
    stream.wait(lambda state: state["queued"] == ["w"])
    allowed.set()
    stream.chunk()
    assert not is_still(server.steps[0])


def test_a_world_that_knows_one_shape_gets_the_middle_of_another_and_can_go_back_to_its_example(tmp_path):
    game = {"trained": Trained(size=(128, 80)), "example": Example(PICTURE, "noon")}
    with served(tmp_path, **game) as server, client_of(server.url) as client:
        stream = client.connect()
        assert client.upload(png(280, 128))[0] == 204
        assert stream.more().shape == (5, 80, 128, 3)
        assert "Example goes back" in stream.state["note"]
        stream.send("example")
        stream.more()
    [(cropped, _), (example, prompt)] = server.starts
    assert np.array_equal(cropped, picture(280, 128)[100:180])
    assert (np.array_equal(example, PICTURE), prompt) == (True, "noon")


def test_a_reset_drops_the_chunk_under_way_and_keeps_the_prompt(server, client):
    begun, allowed = hold_up(server, 1)
    stream = client.connect()
    first = stream.more()
    stream.send("more")
    begun.wait(PATIENCE)
    stream.send("prompt", text="dusk")
    stream.send("reset")
    stream.wait(lambda state: (state["prompt"], state["status"]) == ("dusk", "starting"))
    allowed.set()
    assert np.array_equal(stream.chunk(), first)
    assert [prompt for _, prompt in server.starts] == ["day", "dusk"]


def test_only_a_page_that_was_opened_takes_over_not_one_that_retries(client):
    first, second = client.connect("?tab=1"), client.connect("?tab=2")
    assert first.close_code() == client.connect("?tab=1&retry").close_code() == TAKEN_OVER
    assert len(second.more()) == 5
    assert len(client.connect("?tab=2&retry").more()) == 8  # its last connection may be dead without our knowing


@pytest.mark.parametrize(
    ("error", "shown"),
    [(NonFiniteError("blocks.1 gave NaN."), "blocks.1"), (DeviceError("It was lost."), "lost"), (KeyError(7), "bug")],
)
def test_a_model_error_is_shown_until_a_reset(server, client, error, shown):
    def fail(index):
        if index == 1:
            raise error

    server.before_step = fail
    stream = client.connect()
    stream.more()
    stream.send("more")
    assert shown in stream.wait(lambda state: state["status"] == "failed")["error"]
    stream.send("reset")
    assert (len(stream.chunk()), stream.state["error"], len(server.starts)) == (5, "", 2)


@pytest.mark.parametrize(
    ("data", "status", "message"),
    [
        (lambda: b"", 400, "That file is not a picture"),
        (lambda: png()[:200], 400, "damaged"),
        (lambda: png(2, 3000), 400, "crop the picture"),
        (lambda: bytes(MAX_UPLOAD_BYTES + 1), 413, "over 64 MiB"),
    ],
)
def test_a_bad_upload_is_explained_and_the_world_goes_on(server, client, data, status, message):
    stream = client.connect()
    stream.more()
    got, body = client.upload(data())
    assert (got, message in body.decode()) == (status, True)
    assert (len(stream.more()), len(server.starts)) == (8, 1)


@pytest.mark.parametrize(
    "message", [{"type": "fly"}, {"type": "keys", "keys": [1]}, {"type": "look", "right": "1", "up": 0}], ids=str
)
def test_a_senseless_message_ends_only_its_connection(client, message):
    stream = client.connect()
    stream.send(**message)
    assert stream.close_code() == 1003
    assert len(client.connect().more()) == 5


def test_a_recording_outlasts_a_reset_a_new_size_a_disconnect_and_the_server(tmp_path):
    with served(tmp_path) as server, client_of(server.url) as client:
        stream = client.connect()
        stream.send("keys", keys="l")
        stream.more()
        wide = [stream.more()]
        stream.send("record", on=True)
        wide.append(stream.more())
        stream.send("reset")
        wide.append(stream.more())
        assert client.upload(png(300, 300))[0] == 204
        square = [stream.more(), stream.more()]
        stream.close()
        stream = client.connect()
        state = stream.wait(lambda state: len(state["recordings"]) == 2)
        names = [video["name"] for video in state["recordings"]]
        assert client.request(f"recordings/{names[0]}") == (200, (tmp_path / names[0]).read_bytes())
        last = [stream.more()]
    [third] = {path.name for path in tmp_path.glob("*.mp4")} - set(names)
    assert "partial" not in third
    for name, chunks in zip([*names, third], [wide, square, last], strict=True):
        assert_recorded(tmp_path / name, chunks)
        assert read_latents(latents_of(tmp_path / name)).frames == sum(map(len, chunks))
    stretches = read_latents(latents_of(tmp_path / names[0])).stretches
    chunk_numbers = [[part[0, :, 0, 0].tolist() for part in stretch] for stretch in stretches]
    assert chunk_numbers == [[[1, 1], [2, 2, 3, 3]], [[], [1, 1]]]


def test_a_full_disk_ends_the_recording_but_not_its_frames_or_the_world(server, client, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    stream = client.connect()
    stream.send("record", on=True)
    chunks = [stream.more()]
    stream.wait(lambda state: state["recorded"])
    monkeypatch.setattr(encoders, "_write_at", full)
    stream.more()
    note = stream.wait(lambda state: not state["recording"])["note"]
    [kept] = server.folder.iterdir()
    assert "No space" in note
    assert str(kept) in note
    assert_recorded(kept, chunks)
    assert len(stream.more()) == 8


def test_a_large_picture_is_sent_with_little_loss(tmp_path):
    image = picture(240, 400)
    with (
        served(tmp_path, image=image, settings=Settings(max_area=240 * 400)) as server,
        client_of(server.url) as client,
    ):
        stream = client.connect()
        stream.wait(lambda _: stream.still is not None)
    assert 0 < np.abs(stream.still.astype(int) - image).mean() < 2

import socket

import aiohttp
import pytest

from port.play.access import listen
from tests.play.client import client_of
from tests.play.harness import png, served


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "http://other.example"},
        {"Origin": "null"},
        {"Origin": "http://localhost:3000", "Host": "localhost:8765"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "iframe"},
    ],
    ids=str,
)
def test_other_sites_are_refused_and_change_nothing(server, client, headers):
    stream = client.connect()
    stream.more()
    assert client.request(headers=headers)[0] == client.upload(png(48, 48), headers=headers)[0] == 403
    with pytest.raises(aiohttp.WSServerHandshakeError, match="403"):
        client.connect(headers=headers)
    assert stream.more().shape == (8, 80, 128, 3)


@pytest.mark.parametrize("host", ["localhost:9000", "127.0.0.1:9000", "[::1]:9000", "localhost"])
def test_the_far_end_of_a_tunnel_may_have_any_port(client, host):
    headers = {"Host": host, "Origin": f"http://{host}"}
    assert client.upload(png(), headers=headers)[0] == 204
    assert len(client.connect(headers=headers).more()) == 5


def test_only_the_page_and_finished_recordings_are_served(server, client):
    (server.folder / "private.mp4").write_text("private")
    assert client.request(headers={"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"})[0] == 200  # a link
    for path in ["recordings/private.mp4", "recordings/..%2Fprivate.mp4", "..%2Froutes.py", "routes.py"]:
        assert client.request(path)[0] == 404


@pytest.mark.parametrize(("host", "name"), [("localhost", "127.0.0.1"), ("0.0.0.0", socket.gethostname())])
def test_the_address_names_the_machine_as_others_see_it(host, name):
    listener = listen(host, 0)
    with listener.socket:
        assert (listener.url("t"), listener.is_local) == (f"http://{name}:{listener.port}/t/", host == "localhost")


def record(client):
    """The name of a new recording."""
    stream = client.connect()
    count = len(stream.wait(bool)["recordings"])
    stream.send("record", on=True)
    stream.more()
    stream.send("record", on=False)
    return stream.wait(lambda state: len(state["recordings"]) > count)["recordings"][-1]["name"]


def test_everything_needs_the_token_on_loopback_too(server, client):
    name, token = record(client), server.token
    assert (client.upload(png())[0], len(token) > 20) == (204, True)
    with client_of(f"http://127.0.0.1:{server.port}/") as stranger:
        for start in ["", f"{token[:-1]}/", "é/", f"{token}x/", f"x/{token}/"]:
            for path in ["", "picture", "main.js", f"recordings/{name}"]:
                status, body = stranger.request(start + path)
                assert (status, b"token" in body, token.encode() in body) == (403, True, False)
        assert stranger.upload(png())[0] == 403
        with pytest.raises(aiohttp.WSServerHandshakeError, match="403"):
            stranger.connect()
        assert stranger.request(token, headers={"Host": "gpu-box:8765"})[0] == 200


def test_other_users_can_read_neither_recordings_nor_the_next_token(server, client, state_home):
    record(client)
    stream = client.connect()
    stream.send("record", on=True)
    stream.wait(lambda state: state["recorded"])
    files = [*server.folder.iterdir(), *state_home.rglob("*.json")]
    assert [path.stat().st_mode & 0o077 for path in files] == [0] * 5  # two videos, their latents and the token


def test_a_restart_takes_the_token_that_only_the_page_was_told_and_keeps_the_recordings(tmp_path):
    with served(tmp_path) as first, client_of(first.url) as client:
        removed, kept = record(client), record(client)
        successor = client.connect().wait(bool)["successor"]
    (tmp_path / removed).unlink()
    with served(tmp_path, port=first.port) as second, client_of(second.url) as client, client_of(first.url) as old:
        assert (second.token, old.request()[0]) == (successor["token"], 403)
        assert [video["name"] for video in client.connect().wait(bool)["recordings"]] == [kept]
        assert client.request(f"recordings/{kept}") == (200, (tmp_path / kept).read_bytes())
    with served(tmp_path / "elsewhere", port=first.port) as third:
        assert (third.token in (first.token, second.token), third.session.run.recordings) == (False, {})


def test_a_damaged_or_unwritable_state_folder_costs_only_the_handover(tmp_path, state_home, monkeypatch):
    with served(tmp_path) as first:
        [file] = state_home.rglob("*.json")
    file.write_text("{")
    for _ in range(2):
        with served(tmp_path, port=first.port) as later:
            assert later.token not in (first.token, first.session.run.successor.token)
        monkeypatch.setenv("XDG_STATE_HOME", str(file))

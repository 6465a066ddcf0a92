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
        {"Origin": "http://rebound.example:8765", "Host": "rebound.example:8765"},
        {"Host": "localhost.other.example"},
        {"Host": "127.0.0.1.other.example"},
        {"Host": "[::1"},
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


@pytest.mark.parametrize(("host", "has_token"), [("127.0.0.1", False), ("localhost", False), ("0.0.0.0", True)])
def test_an_address_that_others_can_reach_gets_a_token(host, has_token):
    listener = listen(host, 0)
    with listener.socket:
        expected = (
            f"{socket.gethostname()}:{listener.port}/{listener.token}" if has_token else f"127.0.0.1:{listener.port}"
        )
        assert listener.url == f"http://{expected}/"
        assert (len(listener.token or "") > 20) == has_token


def test_a_token_is_needed_for_everything_and_admits_any_name(tmp_path):
    with served(tmp_path, token="secret") as server, client_of(f"http://127.0.0.1:{server.port}/") as client:
        for path in ["", "stream", "picture", "main.js", "secre/", "sécret/", "secrets/", "x/secret/"]:
            status, body = client.request(path)
            assert (status, b"token" in body, b"secret" in body) == (403, True, False)
        assert client.request("secret", headers={"Host": "gpu-box:8765"})[0] == 200
        assert client.request("secret/", headers={"Origin": "http://other.example"})[0] == 403

"""Hugging Face names, against a stand-in for the Hub on the loopback interface."""

import hashlib
import json
import shutil
import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from huggingface_hub import constants, file_download, hf_hub_download

from port.checkpoint.stores import fetch_file
from port.errors import CheckpointError
from port.models.lingbot.checkpoint.opening import open_checkpoint
from port.models.lingbot.checkpoint.upstream import SHARED_ASSETS
from tests.checkpoint.helpers import DIT, TEXT, TOKENIZER, VAE, assert_refused, convert, port, write_shards

SMALL_RELEASE = "robbyant/lingbot-world-v2-1.3b-causal-fast"
COMMIT = "a" * 40
SHARDS = [f"model-0000{number}-of-00003.safetensors" for number in (1, 2, 3)]


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        parts = unquote(urlsplit(self.path).path).removeprefix("/api/models").split("/")
        repository, name = "/".join(parts[1:3]), "/".join(parts[5:])
        folder = self.server.repositories.get(repository)
        if self.server.login_error:
            self.reply(401, b"", message=self.server.login_error)
        elif repository == "someone/gated":
            self.reply(403, b"", "GatedRepo")
        elif folder is None:
            self.reply(404, b"", "RepoNotFound")
        elif self.path.startswith("/api/"):
            paths, sized = filter(Path.is_file, folder.rglob("*")), "blobs=" in self.path
            files = [{"rfilename": p.relative_to(folder).as_posix(), "size": sized * p.stat().st_size} for p in paths]
            self.reply(200, json.dumps({"id": repository, "sha": COMMIT, "siblings": files}).encode())
        elif name in self.server.broken:
            self.reply(400, b"")
        else:
            self.server.downloads += [(repository, name)] * (self.command == "GET")
            self.reply(200, (folder / name).read_bytes())

    do_HEAD = do_GET

    def reply(self, status, body, error="", message=""):
        self.send_response(status)
        self.send_header("X-Error-Message", message)
        headers = {"ETag": f'"{hashlib.sha1(body).hexdigest()}"', "X-Repo-Commit": COMMIT, "X-Error-Code": error}
        for header, value in {**headers, "Content-Length": str(len(body))}.items():
            self.send_header(header, value)
        self.end_headers()
        self.wfile.write(body * (self.command == "GET"))

    def log_message(self, *_):
        pass


def allow_only(address, monkeypatch):
    """Any other host, or a proxy, fails the test before it is looked up: a library may ignore the settings below."""

    def check(wanted):
        if tuple(wanted[:2]) != address:
            pytest.fail(f"{wanted} is not the stand-in for the Hub")

    look_up, connect = socket.getaddrinfo, socket.socket.connect
    monkeypatch.setattr(socket, "getaddrinfo", lambda *where, **how: check(where) or look_up(*where, **how))
    monkeypatch.setattr(socket.socket, "connect", lambda self, where: check(where) or connect(self, where))


@pytest.fixture
def hub(release, clean, tmp_path, monkeypatch):
    write_shards(tmp_path / "1.3b", clean.dit)
    for folder in (release, tmp_path / "1.3b"):
        (folder / "demo.mp4").write_text("not needed")
    server = HTTPServer(("127.0.0.1", 0), Handler)
    server.repositories = {SHARED_ASSETS: release, SMALL_RELEASE: tmp_path / "1.3b"}
    server.requests, server.downloads, server.broken, server.login_error = [], [], [], ""
    endpoint = f"http://127.0.0.1:{server.server_port}"
    for name, value in {
        "ENDPOINT": endpoint,
        "HUGGINGFACE_CO_URL_TEMPLATE": endpoint + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_HUB_CACHE": str(tmp_path / "hub"),
        "HF_HUB_OFFLINE": False,
        "HF_HUB_DISABLE_TELEMETRY": True,
        "HF_HUB_DISABLE_XET": True,  # whose connections are not made by Python
        "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
    }.items():
        monkeypatch.setattr(constants, name, value)
    # Release 0.34 takes a copy of the template when it is imported.
    monkeypatch.setattr(file_download, "HUGGINGFACE_CO_URL_TEMPLATE", constants.HUGGINGFACE_CO_URL_TEMPLATE, False)
    allow_only(server.server_address, monkeypatch)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


def test_no_other_server_is_reached(hub):
    with socket.create_server(("127.0.0.1", 0)) as other, pytest.raises(pytest.fail.Exception, match="stand-in"):
        hf_hub_download(SMALL_RELEASE, SHARDS[0], endpoint=f"http://127.0.0.1:{other.getsockname()[1]}")


def test_one_file_of_a_model(hub, tmp_path):
    (folder := tmp_path / "autoencoders").mkdir()
    for name in ("taew2_1.pth", "lighttaew2_1.pth", "taew2_2.pth"):
        (folder / name).write_text(name)
    hub.repositories["some/decoders"] = folder
    for source in ("some/decoders/", "some/decoders@v2/", "https://huggingface.co/some/decoders/blob/main/"):
        assert fetch_file(f"{source}taew2_1.pth", "taew2_1").read_text() == "taew2_1.pth"
    assert fetch_file("some/decoders", "light").read_text() == "lighttaew2_1.pth"
    for source in ("some/decoders", "some/decoders/taew.pth"):
        with pytest.raises(CheckpointError, match=r"lighttaew2_1\.pth, taew2_1\.pth"):
            fetch_file(source, "taew2_1")


def test_1_3b_takes_three_shared_assets_from_the_14b_release(hub, clean):
    assert convert(SMALL_RELEASE).fingerprint == clean.fingerprint
    own = [(SMALL_RELEASE, name) for name in ("model.safetensors.index.json", *SHARDS)]
    assert sorted(hub.downloads) == sorted(own + [(SHARED_ASSETS, name) for name in (TEXT, VAE, TOKENIZER)])


@pytest.mark.parametrize("name", [f"{SHARED_ASSETS}@v2", f"https://huggingface.co/{SHARED_ASSETS}/tree/v2"])
def test_a_whole_release_at_a_revision(hub, clean, name):
    assert convert(name).fingerprint == clean.fingerprint
    assert hub.requests[0].startswith(f"/api/models/{SHARED_ASSETS}/revision/v2")
    assert {name for _, name in hub.downloads} == {DIT, "transformers/config.json", TEXT, VAE, TOKENIZER}


def test_local_assets_are_not_downloaded(hub, release, clean):
    assert convert(SMALL_RELEASE, "--assets", release).fingerprint == clean.fingerprint
    assert not any(SHARED_ASSETS in request for request in hub.requests)


def test_assets_by_name(hub, clean):
    assert convert(hub.repositories[SMALL_RELEASE], "--assets", SHARED_ASSETS).fingerprint == clean.fingerprint
    assert len(hub.downloads) == 3


def test_a_name_opens_again_without_the_network(hub, clean):
    open_checkpoint(SMALL_RELEASE)
    hub.requests.clear()
    assert open_checkpoint(SMALL_RELEASE).fingerprint == clean.fingerprint
    assert not hub.requests


def test_a_release_in_hugging_face_s_cache_converts_offline(hub, clean, monkeypatch):
    for name, folder in hub.repositories.items():  # as `hf download` does on a cluster's login node
        for file in filter(Path.is_file, folder.rglob("*")):
            hf_hub_download(name, file.relative_to(folder).as_posix())
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert convert(SMALL_RELEASE).fingerprint == clean.fingerprint
    assert convert(f"{SHARED_ASSETS}@main").fingerprint == clean.fingerprint
    shutil.rmtree("out")
    assert_refused(f"{SHARED_ASSETS}@v2", "Check the connection")


def test_what_convert_downloaded_is_found_offline_by_its_revision(hub, clean, monkeypatch):
    convert(f"{SHARED_ASSETS}@v2")
    convert(SMALL_RELEASE)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    for name in (f"{SHARED_ASSETS}@v2", f"{SMALL_RELEASE}@main"):
        assert open_checkpoint(name).fingerprint == clean.fingerprint
    shutil.rmtree(constants.HF_HUB_CACHE)
    assert open_checkpoint(SMALL_RELEASE).fingerprint == clean.fingerprint  # converted as NAME@main


def test_the_disk_is_checked_before_the_download(hub, ported, monkeypatch):
    size = sum(path.stat().st_size for path in ported.glob("*.safetensors"))
    usage = shutil.disk_usage(".")._replace(free=int(1.5 * size))  # room for one copy, but not for two
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda _: usage)
        assert_refused(SHARED_ASSETS, "the download needs", constants.HF_HUB_CACHE, "the checkpoint needs")
        with pytest.raises(CheckpointError, match="the download needs"):
            open_checkpoint(SHARED_ASSETS)
    assert hub.downloads == [(SHARED_ASSETS, "transformers/config.json")]
    convert(SHARED_ASSETS)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    convert(SHARED_ASSETS)  # what has been downloaded needs no more room


def test_a_model_can_be_refused_by_its_size_before_the_download(hub):
    def admit(size):
        raise ValueError(size)

    size = sum((hub.repositories[SMALL_RELEASE] / shard).stat().st_size for shard in SHARDS)
    with pytest.raises(ValueError, match=str(size)):
        open_checkpoint(SMALL_RELEASE, admit=admit)
    assert hub.downloads == [(SMALL_RELEASE, "model.safetensors.index.json")]


def test_a_401(hub):
    hub.login_error = "Invalid credentials in Authorization header"
    assert_refused(SMALL_RELEASE, "401", "token has expired", "HF_TOKEN")
    hub.login_error = "Invalid username or password."
    assert_refused(SMALL_RELEASE, "401", "spelling", "hf auth login")


def test_a_relative_is_refused_by_its_name_alone(hub):
    assert_refused("robbyant/lingbot-world-v2-14b-causal-pretrain", "another sampler")
    assert not hub.requests


def test_only_the_missing_tokenizer_is_downloaded(hub, release, clean):
    shutil.copytree(release, "own", ignore=shutil.ignore_patterns("google"))
    flags = ["--assets", SHARED_ASSETS, "--assets", f"own/{VAE}", "--assets", f"own/{TEXT}"]
    assert convert("own", *flags).fingerprint == clean.fingerprint
    assert hub.downloads == [(SHARED_ASSETS, TOKENIZER)]


def test_an_unwritable_output_is_refused_before_any_download(hub):
    Path("file").touch()
    assert port("convert", SMALL_RELEASE, "-o", "file/out").exit_code == 2
    assert not hub.requests


def test_a_failed_download_is_continued(hub):
    hub.broken.append(SHARDS[1])
    assert_refused(SMALL_RELEASE, SHARDS[1], "again")
    hub.broken.clear()
    assert port("convert", SMALL_RELEASE, "-o", "out").exit_code == 0
    assert hub.downloads.count((SMALL_RELEASE, SHARDS[0])) == 1


def test_names_that_cannot_be_had(hub, monkeypatch):
    assert_refused("someone/nothing", "someone/nothing", "neither a path")
    assert_refused("someone/gated", "hf auth login")
    (hub.repositories[SMALL_RELEASE] / SHARDS[2]).unlink()
    assert_refused(SMALL_RELEASE, SHARDS[2], "missing")
    assert not any(name in SHARDS for _, name in hub.downloads)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert_refused(SMALL_RELEASE, "Check the connection")


def test_a_mistyped_local_path_is_not_sent_to_the_hub(hub, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert_refused("1.3b/typo", "does not exist")
    assert not hub.requests

import pytest

from port.play import measuring
from tests.play.cards import Card
from tests.play.client import client_of
from tests.play.harness import served


@pytest.fixture(autouse=True)
def state_home(tmp_path_factory, monkeypatch):
    """Where a server leaves the next one's token."""
    monkeypatch.setenv("XDG_STATE_HOME", str(folder := tmp_path_factory.mktemp("state")))
    return folder


@pytest.fixture(autouse=True)
def cards_clock(monkeypatch):
    """What is measured here is a `Card`."""
    monkeypatch.setattr(measuring, "perf_counter", lambda: Card.now)


@pytest.fixture
def server(tmp_path):
    with served(tmp_path) as server:
        yield server


@pytest.fixture
def client(server):
    with client_of(server.url) as client:
        yield client

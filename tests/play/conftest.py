import pytest

from tests.play.client import client_of
from tests.play.harness import served


@pytest.fixture
def server(tmp_path):
    with served(tmp_path) as server:
        yield server


@pytest.fixture
def client(server):
    with client_of(server.url) as client:
        yield client

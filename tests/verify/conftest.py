import pytest

from port.models.lingbot.stages import sample
from port.verify import session
from tests.conftest import device_for
from tests.verify.helpers import MODEL_STAGES, port


@pytest.fixture
def portable(monkeypatch):
    """`port verify` reuses the tests' guarded device, and with it the kernels already compiled."""
    device = device_for("portable")
    monkeypatch.setattr(session, "open_device", lambda *_, **__: device)
    return device


@pytest.fixture(scope="session")
def hybrid(tmp_path_factory):
    """The seeded tiny hybrid, stored whole, over three chunks of which the last evicts."""
    folder = tmp_path_factory.mktemp("hybrid") / "dump"
    sizes = ["--max-area", 1800, "--frames", 9, "--chunk-size", 1, "--window", 2, "--sink", 1]
    port("dump-goldens", *MODEL_STAGES, *sizes, "-o", folder)
    return folder


@pytest.fixture(scope="session")
def dump_sampled(tmp_path_factory):
    """Dumps as if the model were full size."""

    def dump(*args):
        folder = tmp_path_factory.mktemp("sampled") / "dump"
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(sample, "_SMALL", 0)
            port("dump-goldens", *args, "-o", folder)
        return folder

    return dump

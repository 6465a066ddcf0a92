import shutil

import pytest

from port.models.lingbot.checkpoint.export import save_upstream
from port.models.lingbot.checkpoint.ported import save_ported
from port.models.lingbot.checkpoint.synth import synthesize
from tests.checkpoint.helpers import SMALL


@pytest.fixture(autouse=True)
def own_folder_and_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("WORLDPORT_CACHE", str(tmp_path / "cache"))
    (tmp_path / "work é").mkdir()
    monkeypatch.chdir(tmp_path / "work é")


@pytest.fixture(scope="session")
def originals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("originals")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WORLDPORT_CACHE", str(folder / "cache"))
        checkpoint = synthesize(SMALL)
    save_upstream(checkpoint, folder / "release")
    return folder, save_ported(checkpoint, folder / "ported")


@pytest.fixture
def clean(originals):
    """What every form of `release` must convert to."""
    return originals[1]


@pytest.fixture
def release(originals, tmp_path):
    """A small model in the 14B release's layout, free to be changed."""
    folder = shutil.copytree(originals[0] / "release", tmp_path / "a release [é]")
    (folder / "synth.json").unlink()
    return folder


@pytest.fixture
def ported(originals, tmp_path):
    return shutil.copytree(originals[0] / "ported", tmp_path / "ported")

import sys
import types

import pytest

from tests.cli.harness import RecordingWorld, Studio


@pytest.fixture
def scratch_cache(tmp_path_factory, monkeypatch):
    """One cache for all of these tests, so that the seeded checkpoint is made once, and not in the user's."""
    monkeypatch.setenv("WORLDPORT_CACHE", str(tmp_path_factory.getbasetemp() / "cache"))


@pytest.fixture
def studio(tmp_path, monkeypatch, scratch_cache):
    """A working folder with clean inputs, and the real `port generate` on a world that only records its arguments."""
    studio = Studio(tmp_path / "mes vidéos (1)")
    stand_in = types.SimpleNamespace(World=lambda *args, **options: RecordingWorld(studio, *args, **options))
    monkeypatch.setitem(sys.modules, "port.models.lingbot.world", stand_in)
    monkeypatch.chdir(studio.folder)
    return studio

import logging

import pytest


@pytest.fixture(autouse=True)
def first_run(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("WORLDPORT_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("WORLDPORT_SELF_CHECK")
    monkeypatch.delenv("WORLDPORT_KERNELS", raising=False)
    caplog.set_level(logging.WARNING, "port")

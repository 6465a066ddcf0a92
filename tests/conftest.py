"""The `device` fixture: a guarded device on each kernel path.

A path that this machine lacks is skipped, unless WORLDPORT_REQUIRE (a list such as "portable,matrix") names it.
"""

import dataclasses
import functools
import os

import pytest

from port.errors import DeviceError
from port.gpu import open_device
from port.models.lingbot.checkpoint import opening

RUNTIMES = {"portable": "wgpu", "matrix": "dawn"}
PATHS = [pytest.param(path, marks=getattr(pytest.mark, path)) for path in RUNTIMES]
OPEN_BUILT_IN = opening._open_built_in


def pytest_configure(config):
    config.addinivalue_line("markers", "portable: runs the portable kernels, on wgpu")
    config.addinivalue_line("markers", "matrix: runs the kernels for matrix units, on Dawn")
    config.addinivalue_line(
        "markers", "kernels: tests one kernel or the runtime, so it is worth running on each driver"
    )


@functools.cache
def _open(path):
    return open_device(runtime=RUNTIMES[path], kernels=path, guarded=True)


def device_for(path):
    try:
        return _open(path)
    except DeviceError as error:
        if path in os.environ.get("WORLDPORT_REQUIRE", "").split(","):
            pytest.fail(f"The {path} path is required here: {error}")
        pytest.skip(f"No {path} path: {error}")


@pytest.fixture(params=PATHS)
def device(request):
    return device_for(request.param)


@pytest.fixture(params=PATHS[:1])
def portable_device(request):
    """For what does not depend on the kernel path."""
    return device_for(request.param)


@pytest.fixture
def limit(monkeypatch):
    """`limit(device, binding_bytes=4096)` makes a device look smaller until the test ends."""
    return lambda device, **limits: monkeypatch.setattr(device, "limits", dataclasses.replace(device.limits, **limits))


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Tests neither read nor fill the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WORLDPORT_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session", autouse=True)
def seeded_by_default():
    """In this process the seeded tiny checkpoint stands in for the built-in one, which takes longer to run."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(opening, "_open_built_in", opening.open_seeded)
        yield


@pytest.fixture
def trained_by_default(monkeypatch):
    """Undoes `seeded_by_default` for one test."""
    monkeypatch.setattr(opening, "_open_built_in", OPEN_BUILT_IN)

"""The `device` fixture: a guarded device on each kernel path.

A path that this machine lacks is skipped, unless WORLDPORT_REQUIRE (a list such as "portable,matrix") names it.
"""

import dataclasses
import errno
import functools
import gc
import os
from pathlib import Path

import pytest

from port.errors import DeviceError
from port.gpu import open_device
from port.models.lingbot.checkpoint import opening

RUNTIMES = {"portable": "wgpu", "matrix": "dawn"}
PATHS = [pytest.param(path, marks=getattr(pytest.mark, path)) for path in RUNTIMES]
OPEN_BUILT_IN = opening._open_built_in


def pytest_configure(config):
    config.addinivalue_line("markers", "portable: runs the portable kernels, on wgpu")
    config.addinivalue_line("markers", "slow: does not fit in the time of CI, so only `make test-all` runs it")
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


@pytest.fixture(params=PATHS[1:])
def matrix_device(request):
    """For a test of a matrix tile, which no other device can run."""
    return device_for(request.param)


@pytest.fixture
def limit(monkeypatch):
    """`limit(device, binding_bytes=4096)` makes a device look smaller until the test ends."""
    return lambda device, **limits: monkeypatch.setattr(device, "limits", dataclasses.replace(device.limits, **limits))


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Tests neither read nor fill the user's cache. Only those in tests/selfcheck pay for the self-check."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WORLDPORT_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("WORLDPORT_SELF_CHECK", "0")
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


def _held():
    """The files that this process has open or mapped."""
    opened = [os.path.realpath(link) for link in Path("/proc/self/fd").iterdir()]
    mapped = [line.split(maxsplit=5)[-1] for line in Path("/proc/self/maps").read_text().splitlines()]
    return {*opened, *mapped}


@pytest.fixture
def like_windows(monkeypatch):
    """Refuses to rename, replace or remove a file that is open or mapped, or a folder with such a file in it.

    A refusal fails the test even if the product ignores it, unless the test clears the list that this yields.
    """
    if not Path("/proc/self/maps").exists():
        pytest.skip("needs Linux's /proc")
    refused = []

    def refusing(act):
        def check_and_act(*paths, **options):
            base = f"/proc/self/fd/{options['dir_fd']}" if options.get("dir_fd") else ""
            for path in (os.path.realpath(Path(base, path)) for path in paths):
                if any(f"{file}/".startswith(f"{path}/") for file in _held()):
                    refused.append(path)
                    raise PermissionError(errno.EACCES, "The file is being used by another process", path)
            return act(*paths, **options)

        return check_and_act

    for name in ("rename", "replace", "unlink", "remove"):
        monkeypatch.setattr(os, name, refusing(getattr(os, name)))
    gc.disable()  # so that a file which only a cycle holds is found every time
    yield refused
    gc.enable()
    assert not refused

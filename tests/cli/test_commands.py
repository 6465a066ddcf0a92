"""The command group, and `port devices`."""

import subprocess
import sys

import pytest

from port.gpu import runtimes
from tests.cli.harness import run


def test_help_lists_the_commands_without_loading_a_heavy_library():
    shown = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "port", "--help"], capture_output=True, text=True, check=True
    )
    listed = {line.split()[0] for line in shown.stdout.partition("Commands:")[2].strip().splitlines()}
    assert listed >= {"camera", "convert", "devices", "generate", "synth"}
    imported = {line.rpartition("|")[2].strip() for line in shown.stderr.splitlines()}
    assert "click" in imported
    assert not imported & {"torch", "av", "wgpu", "wgpudawn", "gguf", "huggingface_hub"}


@pytest.mark.parametrize("name", ["nonsense", "_options"])
def test_an_unknown_command(name):
    result = run(name)
    assert (result.exit_code, "No such command" in result.stderr) == (2, True)


def test_devices_says_how_to_get_a_driver(monkeypatch):
    monkeypatch.setattr(runtimes, "native_adapters", lambda runtime: [])
    result = run("devices")
    assert (result.exit_code, "driver" in result.stderr) == (2, True)

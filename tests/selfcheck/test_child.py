"""Real children on a CPU adapter, whose driver is made to compute wrongly, abort or hang."""

import json
import sys
from pathlib import Path

import pytest

from port import World, open_device
from port.errors import DeviceError
from port.gpu import list_adapters
from port.gpu.checked import child
from port.ops.linear import linear
from tests.cli.harness import run
from tests.ops.helpers import normal, submitted

DEFAULT = "m=32, n=32"  # of the CPU's two portable tiles


@pytest.fixture(autouse=True)
def on_a_cpu(portable_device):
    if not list_adapters()[0].hardware.is_cpu:
        pytest.skip("The faults are planted in a CPU's tiles.")


@pytest.fixture
def plant(monkeypatch):
    planted = str(Path(__file__).with_name("planted.py"))
    return lambda *faults: monkeypatch.setattr(child, "COMMAND", [sys.executable, planted, *faults])


def tile_used(device):
    with submitted() as dispatches:
        linear(device.upload(normal(64, 16)), device.upload(normal(64, 16)))
    return repr(dispatches[0].defines["tile"])


def lose_patience_with_the_default(monkeypatch):
    """Only the kernel that hangs runs out of time, however slow the machine is."""
    events, patience = child._events, child.PATIENCE

    def impatient(process):
        child.PATIENCE = patience
        for event in events(process):
            monkeypatch.setattr(child, "PATIENCE", 0.3 if event[0] == "running" and DEFAULT in event[1] else patience)
            yield event

    monkeypatch.setattr(child, "_events", impatient)


def test_a_sound_driver_passes_and_the_report_says_what_ran(tmp_path):
    outcome = run("devices", "--check", "--json", tmp_path / "report.json")
    report = json.loads((tmp_path / "report.json").read_text())
    assert (outcome.exit_code, report["passed"], report["chosen"]) == (0, True, "portable kernels on wgpu")
    assert report["adapter"]["driver"] and report["software"]["wgpu"]
    kernels = report["setups"][0]["kernels"]
    assert {name.split()[0] for name in kernels} == {"linear", "attention", "conv3d"}
    assert {name.partition(" with ")[0].split()[-1] for name in kernels} == {"f16", "i8", "f32"}


@pytest.mark.parametrize(("fault", "said"), [("wrong", "was off by 0.05"), ("abort", "SIGABRT"), ("hang", "hung")])
def test_another_tile_is_used_and_that_is_remembered(plant, monkeypatch, caplog, fault, said):
    plant(fault, DEFAULT)
    if fault == "hang":
        lose_patience_with_the_default(monkeypatch)
    assert DEFAULT not in tile_used(open_device())
    (line,) = caplog.text.splitlines()
    assert said in line and DEFAULT in line
    monkeypatch.setattr(child, "COMMAND", None)
    assert DEFAULT not in tile_used(open_device())
    assert DEFAULT in tile_used(open_device(guarded=True)), "`port verify` must meet the wrong kernel"


def test_nothing_runs_if_nothing_is_right(plant, tmp_path):
    plant("wrong", "Tile")
    outcome = run("devices", "--check", "--json", tmp_path / "report.json")
    report = json.loads((tmp_path / "report.json").read_text())
    assert (outcome.exit_code, report["passed"], report["chosen"]) == (1, False, None)
    assert [setup["runtime"] for setup in report["setups"]] == [adapter.runtime for adapter in list_adapters()]
    with pytest.raises(DeviceError, match="failed the self-check"):
        World()
    outcome = run("generate", "-o", tmp_path / "noise.mp4")
    assert (outcome.exit_code, "failed the self-check" in outcome.stderr) == (2, True)
    assert not list(tmp_path.glob("noise*"))


@pytest.mark.parametrize(
    ("code", "said"),
    [
        ("import nowhere", "No module named 'nowhere'"),
        ('print(\'["postponed", "It is full.", true]\')', "It is full."),
        ('import os; print(\'["running", "x"]\'); os.kill(os.getpid(), 9)', "SIGKILL"),
    ],
)
def test_what_is_not_the_drivers_fault_is_not_remembered(monkeypatch, code, said):
    monkeypatch.setattr(child, "COMMAND", [sys.executable, "-S", "-u", "-c", code])
    with pytest.raises(DeviceError, match=said):
        open_device()
    findings = open_device(guarded=True).checker.findings
    assert not (findings.surveyed or findings.kernels)

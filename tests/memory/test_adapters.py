"""What is said of pretended adapters, from what their runtimes and Vulkan would tell."""

import logging
import pickle
from types import SimpleNamespace

import pytest

from port import World
from port.errors import DeviceError
from port.gpu import MatrixShape, adapters, list_adapters, runtimes, vulkan
from port.gpu.choosing import choose_adapter
from port.gpu.limits import REQUESTED
from port.models.lingbot.checkpoint.synth import PRESETS, synthesize
from port.ops.tiles import rounds
from port.planner.budget import default_budget
from tests.cli.harness import run

GIB = 1 << 30
LIMITS = dict.fromkeys([*REQUESTED, "min-storage-buffer-offset-alignment", "max-compute-workgroups-per-dimension"], 256)
NVIDIA = [("f16", "f32", 16, 16, 16, 32, 32), ("f16", "f32", 16, 8, 8, 32, 32), ("i8", "i32", 16, 16, 32, 32, 32)]
APPLE = [("f16", "f16", 8, 8, 8, 32, 32)]


def card(units=NVIDIA, backend="Vulkan", uuid=b"a", f16=True):
    info = {"device": "[bold]Big GPU", "description": "580", "adapter_type": "DiscreteGPU", "architecture": "hopper"}
    told = {
        "subgroup_matrix_configs": [dict(zip(adapters._UNIT_KEYS, unit, strict=True)) for unit in units],
        "memory_heaps": [{"size": 6 * GIB, "properties": ["device-local"]}, {"size": 64 * GIB, "properties": []}],
        "vulkan_uuids": {"device_uuid": uuid},
    }
    info |= {"backend_type": backend, "vendor_id": 0x10DE, "device_id": 1}
    return SimpleNamespace(info=info, features=adapters._MATRIX_FEATURES if f16 else set(), limits=LIMITS, told=told)


@pytest.fixture
def machine(monkeypatch, caplog):
    """Vulkan has two identical cards, of which the second is nearly full."""
    monkeypatch.delenv("WORLDPORT_KERNELS", raising=False)
    caplog.set_level(logging.INFO, "port")
    free = {b"a": 8 * GIB, b"b": 2 * GIB}
    monkeypatch.setattr(
        vulkan, "gpus", lambda: [vulkan.Gpu(0, (0x10DE, 1), id_, {0: 12 * GIB}, 46, True) for id_ in free]
    )
    monkeypatch.setattr(vulkan, "memory_use", lambda uuid: vulkan.MemoryUse(free[uuid], 0))
    monkeypatch.setattr(runtimes, "dawn_properties", lambda native: native.told)

    def install(dawn, wgpu, dawn_failure=None):
        monkeypatch.setattr(runtimes, "native_adapters", {"dawn": dawn, "wgpu": wgpu}.get)
        monkeypatch.setattr(runtimes, "load_failure", lambda _: dawn_failure)

    return install


def test_identical_cards_are_both_listed_with_their_own_free_memory(machine):
    machine([card(uuid=b"a"), card(uuid=b"b")], [card(), card()])
    rows = [" ".join(line.split()) for line in run("devices").stdout.splitlines()]
    assert rows[1:5] == [
        "0 [bold]Big GPU discrete dawn Vulkan yes 16×16×16 matrix 46 12.00G 8.00G 7.25G",
        "1 [bold]Big GPU discrete dawn Vulkan yes 16×16×16 matrix 46 12.00G 2.00G 1.50G",
        "2 [bold]Big GPU discrete wgpu Vulkan yes no portable 46 12.00G 8.00G 7.25G",
        "3 [bold]Big GPU discrete wgpu Vulkan yes no portable 46 12.00G 2.00G 1.50G",
    ]
    assert choose_adapter("1", "wgpu").hardware.free_memory() == 2 * GIB


def test_hardware_is_a_plain_value_that_tiles_follow(machine):
    machine([card()], [])
    hardware = choose_adapter(None, "auto").hardware
    assert {pickle.loads(pickle.dumps(hardware))} == {hardware}
    assert (hardware.vendor, len(hardware.matrix_units)) == ("nvidia", 3)
    assert hardware.matrix_shape() == MatrixShape(16, 16, 16, 32, byte_k=32)
    assert rounds(SimpleNamespace(hardware=hardware), 47) == 2


def test_without_vulkan_the_total_stands_for_what_is_free(machine):
    machine([card(APPLE, "Metal")], [card(APPLE, "Metal")])
    hardware = choose_adapter(None, "auto").hardware
    assert (hardware.free_memory(), hardware.compute_units, default_budget(hardware)) == (None, None, 5.25 * GIB)
    assert default_budget(choose_adapter(None, "wgpu").hardware) is None


@pytest.mark.parametrize(
    ("dawn", "wgpu", "failure", "why"),
    [
        ([], [card()], "libfoo is missing", "failed to load (libfoo is missing)"),
        ([], [card()], None, "does not accept"),
        ([card(APPLE, "Metal")], [card(APPLE, "Metal")], None, "none of their shapes"),
        ([card([])], [card()], None, "it has none"),
        ([], [card(backend="D3D12", f16=False)], None, "no f16 or matrix units. Install"),
    ],
)
def test_one_line_says_why_the_matrix_units_are_not_used(machine, caplog, dawn, wgpu, failure, why):
    machine(dawn, wgpu, failure)
    choose_adapter(None, "auto")
    (line,) = caplog.text.splitlines()
    assert why in line


def test_vulkan_comes_before_direct3d_and_the_best_choice_needs_no_note(machine, caplog):
    machine([card()], [card(backend="D3D12"), card()])
    assert [adapter.hardware.backend for adapter in list_adapters("wgpu")] == ["Vulkan", "D3D12"]
    assert choose_adapter(None, "auto").kernels == "matrix"
    assert not caplog.text


def test_a_card_with_matrix_units_is_chosen_without_loading_wgpu(machine, monkeypatch):
    monkeypatch.setattr(runtimes, "native_adapters", {"dawn": [card()]}.__getitem__)
    assert choose_adapter(None, "auto").runtime == "dawn"


@pytest.mark.portable
def test_vulkan_and_dawn_agree_on_a_real_adapter():
    for adapter in list_adapters():
        if adapter.hardware.backend == "Vulkan":
            assert 0 < (adapter.hardware.free_memory() or 1) <= adapter.hardware.total_memory
        if (adapter.runtime, adapter.hardware.backend) == ("dawn", "Vulkan"):
            heaps = runtimes.dawn_properties(adapter.native)["memory_heaps"]
            assert adapter.hardware.total_memory in (*(h["size"] for h in heaps), sum(h["size"] for h in heaps))


@pytest.mark.portable
def test_a_full_size_model_runs_on_a_cpu_only_if_it_is_named(caplog):
    if not list_adapters()[0].hardware.is_cpu:
        pytest.skip("There is a GPU.")
    caplog.set_level(logging.INFO, "port")
    checkpoint = synthesize(PRESETS["1.3b"])
    World(checkpoint, device=0)
    assert not caplog.text
    with pytest.raises(DeviceError, match="give --device 0"):
        World(checkpoint)
    assert "Running on the CPU: " in caplog.text
    outcome = run("bench", "e2e", "--preset", "1.3b", "--torch", "none")
    assert (outcome.exit_code, "give --device 0" in outcome.stderr) == (2, True)

"""What pretended GPUs get, from what a stand-in for the child finds."""

import copy
import dataclasses
import shutil
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from port.errors import DeviceError
from port.gpu import Hardware, MatrixShape, Use
from port.gpu.checked import checker, choice, findings
from port.gpu.checked.checker import Checker
from port.gpu.checked.choice import Choice
from port.gpu.checked.findings import Setup, Verdict
from port.gpu.choosing import choose_adapter
from port.gpu.dry import warmed_up
from port.ops.attention_tiles import RowAttentionTile
from port.ops.gemm import PortableTile
from port.ops.tuning import pick, tiles_fixed, tiles_of, tuning_of
from port.resources import shipped
from tests.memory.test_adapters import card, machine  # noqa: F401

USE = Use("linear", "f16")
A, B, C = TILES = [PortableTile(size, size, 16) for size in (128, 64, 32)]
WIDE, NARROW = (MatrixShape(16, 16, 16, lanes, pin_lanes=True) for lanes in (64, 32))


@pytest.fixture
def driver(monkeypatch, machine):  # noqa: F811
    """`seconds` are by matrix shape, and `unusable` has the names of setups."""
    machine([card()], [card()])
    state = SimpleNamespace(children=[], wrong=[], unusable=[], seconds={}, faster={})

    def examine(setup, known, wanted=None, timed=False, thorough=False):
        state.children.append(wanted)
        found = known.model_copy(deep=True)
        for use, tile in wanted or []:
            found.kernels[use.name(tile)] = Verdict(fault="was off by 1" if tile in state.wrong else None)
        if wanted is None:
            found.surveyed, found.unusable = True, "it is wrong" if str(setup) in state.unusable else None
        if timed:
            found.seconds, found.faster = {"p": {"tile": state.seconds.get(setup.matrix, 1.0)}}, state.faster
        return found

    for module in (checker, choice):
        monkeypatch.setattr(module, "examine", examine)
    return state


def opened(runtime="auto", device=None):
    return Choice(choose_adapter(device, runtime), runtime).checked()


def device_with(real, checked):
    device = copy.copy(real)
    device.checker, device.adapter, device.hardware = checked, checked.setup.adapter, checked.setup.adapter.hardware
    return device


def test_the_steps_down_keep_to_what_was_asked_for(driver, monkeypatch, caplog):
    driver.unusable = ["matrix kernels on dawn", "portable kernels on wgpu"]
    assert str(opened().setup) == "portable kernels on dawn"
    (line,) = [record.message for record in caplog.records if record.levelname == "WARNING"]
    assert "matrix kernels on dawn failed the self-check: it is wrong. The portable kernels on dawn are used" in line
    with pytest.raises(DeviceError, match="nothing is run"):
        opened("wgpu")
    monkeypatch.setenv("WORLDPORT_KERNELS", "matrix")
    with pytest.raises(DeviceError, match="nothing is run"):
        opened()
    assert len(driver.children) == 3


def test_identical_cards_share_one_check_and_each_steps_down_by_itself(driver, machine):  # noqa: F811
    machine([card(uuid=b"a"), card(uuid=b"b")], [card(), card()])
    driver.unusable = ["matrix kernels on dawn"]
    with ThreadPoolExecutor() as threads:
        choices = [Choice(choose_adapter(index, "auto")) for index in "01"]
        chosen = [each.setup.adapter for each in threads.map(Choice.checked, choices)]
    assert [(each.runtime, each.hardware.vulkan_uuid) for each in chosen] == [("wgpu", b"a"), ("wgpu", b"b")]
    assert len(driver.children) == 2


def test_another_driver_or_text_of_a_kernel_or_a_damaged_file_is_checked_again(driver, monkeypatch, tmp_path):
    setup = opened().setup
    setup.file.write_text("{")
    Choice(setup.adapter).checked()
    Choice(dataclasses.replace(setup.adapter, driver="581")).checked()
    shutil.copytree(shipped("layers"), tmp_path / "layers")
    monkeypatch.setattr(findings, "shipped", lambda name: tmp_path / name)
    monkeypatch.setattr(findings, "software", findings.software.__wrapped__)
    opened()
    assert len(driver.children) == 3
    (tmp_path / "layers/gemm/matrix.wgsl").write_text("edited")
    opened()
    assert len(driver.children) == 4


@pytest.mark.parametrize(("seconds", "expected"), [(0.95, WIDE), (0.8, NARROW)])
def test_another_subgroup_size_must_clearly_win(driver, monkeypatch, seconds, expected):
    monkeypatch.setattr(Hardware, "matrix_shapes", lambda _: [WIDE, NARROW])
    driver.seconds = {NARROW: seconds}
    assert opened().setup.matrix == expected
    assert Choice(choose_adapter(None, "auto")).unchecked().setup.matrix == expected, "verify runs what runs do"


@pytest.mark.parametrize(("seconds", "expected"), [(1.05, "portable"), (1.5, "matrix")])
def test_matrix_units_of_doubtful_worth_must_beat_the_portable_path(driver, monkeypatch, seconds, expected):
    monkeypatch.setattr(Hardware, "matrix_must_win", property(lambda self: bool(self.matrix_units)))
    driver.seconds = {None: seconds}
    assert opened().setup.kernels == expected


def test_a_winner_is_used_below_port_tunes_choice_and_a_saved_worlds(portable_device, driver):
    driver.faster = {USE.name(A): repr(B)}
    device = device_with(portable_device, opened())
    saved = tiles_of(device)
    tuning_of(device).save({"tuned": repr(A)})
    assert [pick(device, problem, TILES, USE) for problem in ("other", "tuned")] == [B, A]
    for tiles, expected in [(saved, B), ({}, A)]:
        with tiles_fixed(tiles):
            assert pick(device, "tuned", TILES, USE) == expected


@pytest.mark.parametrize("name", ["NVIDIA H100 80GB HBM3", "NVIDIA H200"])
def test_the_gpus_that_the_defaults_were_timed_on_keep_them(driver, name):
    driver.faster = {USE.name(A): repr(B)}
    adapter = dataclasses.replace(choose_adapter(None, "auto"), name=name)
    assert not Choice(adapter).checked().faster
    assert not Choice(adapter, afresh=True).checked().faster


def test_without_a_cache_it_checks_but_does_not_tune(driver, monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("WORLDPORT_CACHE", str(tmp_path / "file"))
    driver.faster = {USE.name(A): repr(B)}
    assert (opened().faster, len(driver.children)) == ({}, 1)


def test_a_tile_that_the_survey_did_not_meet_is_checked_when_it_is_wanted(portable_device, driver, caplog):
    device = device_with(portable_device, opened())
    driver.wrong = [A]
    assert [pick(device, "p", TILES, USE) for _ in range(2)] == [B, B]
    assert (len(driver.children), caplog.text.count("Other tiles are used")) == (2, 1)
    with pytest.raises(DeviceError, match="Run the command again"):
        pick(device, "p", [A], USE)
    assert opened().setup.kernels == "portable"


def test_a_warm_up_has_all_its_tiles_checked_at_once_before_they_compile(portable_device, driver):
    device, seen = device_with(portable_device, opened()), []
    driver.wrong = [A]
    warmed_up(device, lambda dry: seen.extend((pick(dry, "p", t, USE), dry.executor.compiles) for t in ([A, B], [B])))
    assert seen == [(A, False), (B, False), (B, True), (B, True)]
    assert driver.children[1:] == [[(USE, A), (USE, B)]]


@pytest.mark.parametrize("strict", [True, False])
@pytest.mark.parametrize("sound", [True, False])
def test_lockstep_tiles_are_used_where_they_are_proved_and_only_there(portable_device, driver, strict, sound):
    tiles = [RowAttentionTile(8, 32, 16, lockstep=True), RowAttentionTile(8, 32, 16)]
    driver.wrong = [] if sound else tiles[:1]
    device = device_with(portable_device, Checker(Setup(choose_adapter(None, "auto"), WIDE), strict))
    assert pick(device, "p", tiles, Use("attention", "i8", (128,))).lockstep == sound
    assert len(driver.children) == 1

"""The child's work, in this process."""

import dataclasses
import io

import pytest

from port.gpu import Device, Use, shaders
from port.gpu.checked.child import Job
from port.gpu.checked.findings import Findings
from port.ops.gemm import PortableTile
from port.selfcheck import probes, survey, timing
from port.selfcheck.examiner import Examiner
from port.selfcheck.timing import Race
from tests.ops.test_shipped_tiles import large_gpu

USE = Use("linear", "f16")
TILES = [PortableTile(32, 32, 16, 4, 32), PortableTile(32, 8, 16, 4, 8)]


def test_a_gpus_survey_times_each_hot_op_in_16_and_8_bits(device):
    timed = [demand.use[:2] for demand in survey.demands(large_gpu(device), False) if demand.timed]
    assert set(timed) == {(op, dtype) for op in ("linear", "attention") for dtype in ("f16", "i8")} | {
        ("conv3d", "f16")
    }


def surveyed(device, monkeypatch):
    demand = survey.Demand(USE, TILES, probes.linear_case(64, 64, 64))
    monkeypatch.setattr(survey, "demands", lambda *_: [demand])
    adapter, found = device.adapter, Findings()
    Examiner(Job("wgpu", adapter.identity, adapter.hardware, None, found, None, True, False), io.StringIO()).work()
    return found


def test_a_timed_survey_checks_and_times_the_rivals(portable_device, monkeypatch):
    found = surveyed(portable_device, monkeypatch)
    assert (found.surveyed, found.faults, list(found.kernels)) == (True, {}, [USE.name(tile) for tile in TILES])
    (seconds,) = found.seconds.values()
    assert list(seconds) == list(map(repr, TILES)) and min(seconds.values()) > 0


def test_a_kernel_that_does_not_compile_takes_no_other_with_it(portable_device, monkeypatch):
    render = shaders.render
    monkeypatch.setattr(shaders, "render", lambda *given: render(*given) + "?" * (given[1]["tile"] == TILES[0]))
    found = surveyed(portable_device, monkeypatch)
    assert (list(found.faults), found.unusable) == ([USE.name(TILES[0])], None)
    assert "does not compile" in found.faults[USE.name(TILES[0])]


@pytest.mark.parametrize(
    ("first", "second", "wins"),
    [([0.8, 0.8], [0.7, 0.8], True), ([0.95, 0.95], [0.5, 0.5], False), ([0.5, 1.1], [0.5, 0.5], False)],
)
def test_a_rival_must_clearly_win_every_lap_of_every_race(first, second, wins):
    races = [Race("p", USE, {"default": [1.0, 2.0], "rival": laps}) for laps in (first, second)]
    assert timing.clear_winners(races) == ({USE.name("default"): "'rival'"} if wins else {})


@pytest.mark.parametrize("form", [(1, 1), (2, 1), (3, 2)])
def test_every_form_of_convolution_has_a_probe_that_a_right_kernel_passes(portable_device, form):
    assert probes.judge(portable_device, Use("conv3d", "f16", form), TILES[1]).error < 1e-3


def test_one_wrong_row_is_enough(portable_device, monkeypatch):
    def submit(device, dispatch, real=Device.submit):
        real(device, dispatch)
        real(device, dataclasses.replace(dispatch, params={**dispatch.params, "m": 1, "scale": 0.95}))

    monkeypatch.setattr(Device, "submit", submit)
    assert probes.judge(portable_device, USE, TILES[1]).fault.startswith("was off by")


def test_sharp_scores_find_an_attention_that_does_not_rescale(matrix_device, monkeypatch):
    use, render = Use("attention", "i8", (128,)), shaders.render
    tile = next(demand for demand in survey.demands(matrix_device, True) if demand.use == use).candidates[0]
    monkeypatch.setattr(matrix_device, "_pipelines", {})
    monkeypatch.setattr(shaders, "render", lambda *given: render(*given).replace("stored *= shrink;", ""))
    plain, sharp, *_ = probes._errors(matrix_device, use, tile)
    assert plain < 5e-3 and not sharp < 0.1

"""`port verify --precision int8`: which tolerances widen, and that they can fail."""

import dataclasses

import pytest

from port.errors import GoldenError, InputError
from port.models.lingbot.selftest import int8_faults, model, trials
from port.models.lingbot.stages.earlier import with_int8_tolerances
from port.models.lingbot.stages.session import Session, lacks_int8_noise
from port.verify.reader import open_dump
from port.verify.replay import Replay
from port.verify.runner import verify
from port.verify.stage import Target
from tests.verify.helpers import port, report

pytestmark = pytest.mark.portable

DIT_STAGES = [stage for stage in model.QUICK_STAGES if stage.name != "text-encoder"]
ROUNDING_STAGES = trials.choose_stages(["norm", "rope", "attention", "ffn"])


@pytest.fixture(scope="module")
def seeded(tmp_path_factory):
    return model.seeded_run(0, DIT_STAGES, tmp_path_factory.mktemp("int8") / "dump")


def test_a_tolerance_widens_only_where_8_bits_reach_and_by_what_they_cost(seeded, portable):
    checkpoint, dump = seeded
    f16, rounded = (verify(Session(dump, Target(portable, "f16", on), checkpoint), DIT_STAGES) for on in (False, True))
    assert rounded.passed
    for before, after in zip(f16.results, rounded.results, strict=True):
        if after.tolerance == before.tolerance:
            assert after.distance == before.distance, after.name
        else:
            assert before.tolerance.l2 < after.distance.l2 > after.tolerance.l2 / 3, after.name


@pytest.mark.parametrize("fault", int8_faults.FAULTS, ids=lambda fault: fault.name)
def test_a_fault_in_the_8_bit_path_is_named(seeded, portable, monkeypatch, fault):
    monkeypatch.setattr(trials, "QUICK_STAGES", ROUNDING_STAGES)
    trial = trials.try_fault(fault, Target(portable, "f16", int8=True), *seeded)
    assert trial.passed, trial.lines()


def test_the_self_test_plants_the_faults_of_its_precision(seeded, portable, monkeypatch, tmp_path):
    monkeypatch.setattr(trials, "seeded_run", lambda *_: seeded)
    monkeypatch.setattr(trials, "QUICK_STAGES", ROUNDING_STAGES)
    monkeypatch.setattr(trials, "SEEDS", range(1))
    found = report(tmp_path, "verify", "--self-test", "norm", "--precision", "int8")
    assert found["about"]["precision"] == "int8"
    assert [fault["name"] for fault in found["faults"]] == [fault.name for fault in int8_faults.FAULTS[:2]]


def test_a_stage_dumped_alone_has_the_noise_of_all_that_it_fuses(portable, tmp_path):
    stages = trials.choose_stages(["camera-inject"])
    checkpoint, dump = model.seeded_run(1, stages, tmp_path / "dump")
    assert verify(Session(dump, Target(portable, "f16", int8=True), checkpoint), stages).passed


def test_a_dump_without_that_noise_has_it_measured(seeded):
    checkpoint, dump = seeded
    earlier = open_dump(dump.path, check=False)
    del earlier.model["quantized_noise"]
    for golden in earlier.tensors.values():
        for by_precision in golden.tolerances.values():
            by_precision.pop("int8", None)
    measured = with_int8_tolerances(earlier, checkpoint, trials.choose_stages(["ffn"]))
    assert not lacks_int8_noise(measured)
    for call in dump.matching("blocks.#.ffn"):
        assert measured.tensors[call.output.name].tolerances["isolated"] == call.output.tolerances["isolated"]


def test_a_recording_is_refused_at_int8_alone(seeded, portable):
    checkpoint, dump = seeded
    recording = with_int8_tolerances(dataclasses.replace(dump, model={}), checkpoint, DIT_STAGES)
    Session(recording, Target(portable, "f16"), checkpoint)
    with pytest.raises(GoldenError, match=r"no tolerances for int8.*`port dump-goldens`"):
        Session(recording, Target(portable, "f16", int8=True), checkpoint)


def test_other_ports_have_no_int8_limits(tmp_path):
    with pytest.raises(InputError, match="no tolerances for the precision 'int8'"):
        Replay(tmp_path, "int8")
    assert "'int8' is not one of" in port("compare", tmp_path, tmp_path, "--precision", "int8", status=2)

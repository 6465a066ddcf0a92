"""`port verify --self-test`, and that it can fail."""

import dataclasses
from xml.etree import ElementTree

import numpy as np
import pytest

from port.gpu.dry import dry_device
from port.models.lingbot.networks.cache import KVCache
from port.models.lingbot.selftest import model, trials
from port.models.lingbot.selftest.model_faults import InWeights
from port.ops import camera
from port.verify.selftest.planting import InKernel, InLogic
from port.verify.stage import Target
from tests.verify.helpers import port, report

pytestmark = pytest.mark.portable

LISTED_CAUSES = {"permuted", "scale", "offset", "bias", "shifted", "partial-tile", "head", "channel", "rope"}
LISTED_CAUSES |= {"overflow", "unwritten", "race"}
RAYS = next(fault for fault in trials.FAULTS if fault.stage == "plucker")


def test_every_fault_is_caught_and_the_first_seeds_pass(portable, tmp_path, monkeypatch):
    monkeypatch.setattr(trials, "SEEDS", range(2))
    found = report(tmp_path, "verify", "--self-test", "--junit", tmp_path / "junit.xml")
    assert (found["passed"], found["first_failure"], len(found["seeds"])) == (True, None, 3)
    assert len(found["faults"]) >= 25
    assert {fault["expected"]["cause"] for fault in found["faults"]} >= LISTED_CAUSES
    assert {fault["found"]["stage"] for fault in found["faults"]} == {stage.name for stage in model.STAGES} | {
        "compiled"
    }
    suite = ElementTree.parse(tmp_path / "junit.xml").getroot()
    assert (suite.get("tests"), suite.get("failures")) == (str(len(found["faults"]) + 3), "0")


@pytest.mark.slow
def test_every_seed_passes(portable, monkeypatch):
    monkeypatch.setattr(trials, "FAULTS", [])
    assert "passed on 21 of 21 seeds" in port("verify", "--self-test")


@pytest.fixture(scope="module")
def rays_only(tmp_path_factory):
    return model.seeded_run(0, model.STAGES[:1], tmp_path_factory.mktemp("rays") / "dump")


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"plant": InKernel("camera/rays", {"no such text": ""})}, "no longer holds `no such text`"),
        ({"plant": InKernel("camera/rays", {"1536u": "oops"})}, "does not compile"),
        ({"plant": InKernel("camera/renamed")}, "never ran"),
        ({"plant": InWeights("dit", "renamed", None)}, "have no renamed"),
        ({"plant": InLogic(KVCache, "renamed", None)}, "has no renamed"),
        ({"plant": InLogic(KVCache, "slot", None)}, "never called"),
        ({"plant": InKernel("camera/rays", {"1536u": "1536u"})}, "Expected plucker to fail"),
        ({"module": "head"}, "Expected head to fail"),
        ({"cause": "bias"}, "with the cause bias"),
    ],
)
def test_a_fault_that_is_stale_missed_or_misplaced_fails(rays_only, portable, changes, complaint):
    trial = trials.try_fault(dataclasses.replace(RAYS, **changes), Target(portable, "f16"), *rays_only)
    assert not trial.passed
    assert complaint in "\n".join(trial.lines())


def test_a_planted_fault_leaves_the_warm_up_before_a_gpus_run_dry(rays_only, portable):
    with RAYS.plant.planted(portable, rays_only[0]):
        dry, real = (
            camera.rays(device, np.eye(4)[None], np.ones(4), (2, 2), "f32").numpy()
            for device in (dry_device(portable), portable)
        )
    assert np.isnan(dry).all()
    assert np.isfinite(real).all()


def test_a_port_that_is_wrong_already_fails_the_command(rays_only, portable, monkeypatch):
    monkeypatch.setattr(trials, "seeded_run", lambda *_: rays_only)
    with RAYS.plant.planted(portable, rays_only[0]), monkeypatch.context() as patch:
        patch.setattr(trials, "FAULTS", [])
        assert "passed on 0 of 20 seeds" in port("verify", "--self-test", "plucker", status=1)


@pytest.mark.parametrize("flags", [["--goldens", "mine"], ["--only", "head"], ["conv2d"]])
def test_what_does_not_apply_is_refused(flags):
    assert "self-test" in port("verify", "--self-test", *flags, status=2)

"""`port verify --precision int8`: which limits widen, and that they can fail."""

import dataclasses

import numpy as np
import pytest

from port.errors import InputError
from port.models.lingbot.selftest import int8_faults, model, trials
from port.ops.quantize import quantize, restore
from port.verify import int8
from port.verify.dump import Golden
from port.verify.measure import distance
from port.verify.replay import Replay
from port.verify.runner import verify
from port.verify.session import Session
from port.verify.stage import Check, ModelStage, Target
from port.verify.tolerances import Limit
from tests.verify.helpers import port, report

pytestmark = pytest.mark.portable

DIT_STAGES = [stage for stage in model.QUICK_STAGES if stage.name != "text-encoder"]


@pytest.fixture(scope="module")
def seeded(tmp_path_factory):
    return model.seeded_run(0, DIT_STAGES, tmp_path_factory.mktemp("int8") / "dump")


def test_a_limit_widens_only_where_8_bits_reach(seeded, portable):
    checkpoint, dump = seeded
    f16, rounded = (verify(Session(dump, Target(portable, "f16", on), checkpoint), DIT_STAGES) for on in (False, True))
    assert rounded.passed
    for before, after in zip(f16.results, rounded.results, strict=True):
        if after.limit == before.limit:
            assert after.distance == before.distance, after.name
        else:
            assert before.limit.l2 < after.distance.l2 > after.limit.l2 / 6, after.name


@pytest.mark.parametrize("fault", int8_faults.FAULTS, ids=lambda fault: fault.name)
def test_a_fault_in_the_8_bit_path_is_named(seeded, portable, monkeypatch, fault):
    monkeypatch.setattr(trials, "QUICK_STAGES", DIT_STAGES)
    trial = trials.try_fault(fault, Target(portable, "f16", int8=True), *seeded)
    assert trial.passed, trial.lines()


def test_the_self_test_plants_the_faults_of_its_precision(seeded, portable, monkeypatch, tmp_path):
    monkeypatch.setattr(trials, "seeded_run", lambda *_: seeded)
    monkeypatch.setattr(trials, "QUICK_STAGES", DIT_STAGES)
    monkeypatch.setattr(trials, "SEEDS", range(1))
    found = report(tmp_path, "verify", "--self-test", "rope", "--precision", "int8")
    assert found["about"]["precision"] == "int8"
    assert [fault["name"] for fault in found["faults"]] == ["8-bit values are rounded down"]


@pytest.mark.parametrize(("in_x", "in_balance"), [(1, 1), (1, 50), (1, 1 / 50), (50, 1)])
def test_the_caches_limit_follows_its_balance(portable, in_x, in_balance):
    x, balance = np.random.default_rng(0).standard_normal((200, 2, 128)), np.ones((2, 128), np.float32)
    x[..., ::64] *= in_x
    balance[:, ::64] *= in_balance
    x, balance = x.astype(np.float16), portable.upload(balance)
    back = restore(quantize(portable.upload(x), balance), balance, "f16").numpy()
    limit = int8.in_cache(int8.ONE_ROUNDING, Golden(None, "out", 0, x, {}), balance)
    assert distance(back, x).within(limit)
    assert not distance(back, x).within(limit.times(0.25))


def test_other_ports_have_no_int8_limits(tmp_path):
    with pytest.raises(InputError, match="no limits for the precision 'int8'"):
        Replay(tmp_path, "int8")
    assert "'int8' is not one of" in port("compare", tmp_path, tmp_path, "--precision", "int8", status=2)


@pytest.mark.parametrize(
    ("noise", "error", "cause"),
    [(2e-3, 0.02, None), (2e-3, 0.06, "rounding"), (5e-4, 0.06, "unknown"), (2e-3, 0.2, "unknown")],
)
def test_a_rollout_beyond_its_limit_fails_and_is_put_down_to_rounding_only_if_its_noise_says_so(
    seeded, portable, noise, error, cause
):
    checkpoint, dump = seeded
    latents, off = np.random.default_rng(0).standard_normal((2, 16, 2, 6, 10), np.float32)
    call = dataclasses.replace(dump.calls[0], module="rollout")
    golden = Golden(call, "out.latents", 0, latents, {}, f16_noise={"accumulated": Limit(noise, 5 * noise)})
    stage = ModelStage("rollout", ["rollout"], lambda _: [Check(golden, latents + error * off, mode="accumulated")])
    found = verify(Session(dump, Target(portable, "f16", int8=True), checkpoint), [stage])
    assert found.passed == (cause is None)
    assert [failure.cause.kind for failure in found.failures] == [cause] * bool(cause)

import dataclasses
import json

import pytest
from click.testing import CliRunner

from port.bench.tune import Measured, fastest, trials
from port.cli import main
from port.gpu import Device
from port.models.lingbot.bench.tune import workload
from port.models.lingbot.config import DiTConfig, ModelConfig, Settings
from port.models.lingbot.inputs.clip import Clip
from port.models.t5.config import TextConfig
from port.models.wan_vae.config import VaeConfig
from port.ops import linear
from port.ops.tuning import Tuning, tuning_of

SMALL = ModelConfig(DiTConfig(128, 64, 3, 16), TextConfig(400, 16, 1, 16, 16, 1), VaeConfig(8))


def test_choices_are_kept_and_used(tmp_path):
    Tuning(tmp_path / "t.json").save({"a": "2", "b": "9"})
    Tuning(tmp_path / "t.json").save({"c": "3"})
    tuning = Tuning(tmp_path / "t.json")
    # 9 is no candidate any more, and d was never tuned.
    assert [tuning.pick(problem, [1, 2, 3]) for problem in "abcd"] == [2, 1, 3, 1]


@pytest.mark.parametrize("damage", ["{", "[]", "\xff"])
def test_a_damaged_file_gives_the_defaults(tmp_path, caplog, damage):
    (tmp_path / "t.json").write_text(damage, encoding="latin-1")
    tuning = Tuning(tmp_path / "t.json")
    assert tuning.pick("a", [1, 2]) == 1
    assert "port tune" in caplog.text
    tuning.save({"a": "2"})
    assert json.loads(tuning.file.read_text()) == {"a": "2"}


def test_only_a_clear_gain_replaces_the_default():
    defaults = [Measured("a", "default", 1.0), Measured("b", "default", 1.0)]
    others = [Measured("a", "noise", 0.99), Measured("b", "good", 0.9), Measured("b", "best", 0.5)]
    assert [measured.tile for measured in fastest(defaults, others)] == ["default", "best"]


def test_trials_time_each_rank_and_leave_out_a_wrong_one(portable_device, monkeypatch):
    """A CPU is never tuned, so the linear op is made to ask as a GPU's would, and its third tile to be wrong."""
    tuning, state = tuning_of(portable_device), {}

    def pick(device, problem, candidates, use):
        state["wrong"] = tuning.pick(problem, ["first", "second", "wrong"]) == "wrong"
        return candidates[0]

    def submit(device, dispatch, real=Device.submit):
        wrong = dispatch.kernel == "linear/linear" and state["wrong"]
        real(device, dataclasses.replace(dispatch, params={**dispatch.params, "scale": 1.1}) if wrong else dispatch)

    monkeypatch.setattr(linear, "pick", pick)
    monkeypatch.setattr(Device, "submit", submit)
    work = workload(portable_device, SMALL, "f16", Clip(16, 16, 5, 2), Settings(chunk_size=1, window=2, sink=0))
    rounds = list(trials(portable_device, work))
    assert [{measured.tile for measured in each} for each in rounds] == [{"'first'"}, {"'second'"}, set()]
    assert "linear 1×128→384" in {measured.problem for measured in rounds[0]}


def test_a_cpu_is_never_tuned(portable_device):
    if not portable_device.hardware.is_cpu:
        pytest.skip("needs a CPU adapter")
    result = CliRunner().invoke(main, ["tune"])
    assert (result.exit_code, "never tuned" in result.output) == (2, True)

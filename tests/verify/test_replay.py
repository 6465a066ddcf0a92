"""`port.Replay`, on a port of the toy model in NumPy and on the device."""

import json

import numpy as np
import pytest
import torch

import port
from port.errors import GoldenError, InputError
from port.verify.reader import open_dump
from tests.compiler.helpers import Function
from tests.verify.helpers import Toy, record_toy

WEIGHTS = {name: tensor.numpy() for name, tensor in Toy().state_dict().items()}


@pytest.fixture(scope="module")
def goldens(tmp_path_factory):
    return record_toy(tmp_path_factory.mktemp("toy") / "dump", measure_noise=True)


def run_toy(goldens, changes=None):
    w, replay = WEIGHTS | (changes or {}), port.Replay(goldens, "f32")

    def linear(path):
        return replay.watch(path, lambda x: x @ w[f"{path}.weight"].T + w[f"{path}.bias"])

    def body(x):
        x = np.maximum(linear("body.0")(x), 0)
        return (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5) * w["body.2.weight"]

    def model(x, scale):
        hidden = replay.watch("body", body)(linear("embed")(x) + w["shift"])
        return {"logits": scale * replay.watch("body", body)(hidden), "extras": (hidden, hidden.argmax(-1))}

    replay.watch("(root)", model)(open_dump(goldens).calls[0].input.array[0], scale=2.0)
    return replay


def test_repeated_calls_and_nested_outputs_are_judged_in_both_modes(goldens, tmp_path):
    replay = run_toy(goldens)
    assert (replay.passed, replay.first_failure) == (True, None)
    replay.save(tmp_path / "verdict.json")
    stages = json.loads((tmp_path / "verdict.json").read_text())["stages"]
    judged = {(result["tensor"], result["mode"]) for stage in stages for result in stage["results"]}
    assert {("body.0@1.out", "isolated"), ("body@1.out", "accumulated"), ("(root)@0.out.extras.1", "isolated")} < judged


@pytest.mark.parametrize(
    ("weight", "module"), [("body.0.bias", "body.0"), ("body.2.weight", "body"), ("shift", "(root)")]
)
def test_a_fault_is_blamed_on_the_innermost_watched_module(goldens, weight, module):
    replay = run_toy(goldens, {weight: 1.5 * WEIGHTS[weight]})
    assert (replay.passed, replay.first_failure) == (False, module)


def test_a_device_tensor_is_replaced_in_its_own_type_and_shape(goldens, portable_device):
    replay, given = port.Replay(goldens), []
    weight, bias = (portable_device.upload(WEIGHTS[f"embed.{name}"]) for name in ("weight", "bias"))
    embed = replay.watch("embed", lambda x: given.append((x.shape, x.dtype)) or port.linear(x, weight, bias))
    embed(portable_device.upload(np.zeros((5, 6), np.float16)))
    assert given == [((5, 6), "f16")] * 2
    assert "Failed: 1 of 2 tensors" in str(replay)


def embed(x):
    return x @ WEIGHTS["embed.weight"].T + WEIGHTS["embed.bias"]


@pytest.mark.parametrize(
    ("scope", "passed"),
    [({}, False), ({"only": "embed"}, True), ({"only": ["embed", "body"]}, False), ({"require_all": False}, True)],
)
def test_a_part_of_the_model_passes_only_in_a_narrowed_scope(goldens, scope, passed):
    replay = port.Replay(goldens, "f32", **scope)
    replay.watch("embed", embed)(open_dump(goldens).calls[0].input.array)
    assert (replay.passed, replay.first_failure) == (passed, None)
    assert "1 of the dump's 12 outputs" in str(replay)


@pytest.mark.parametrize(
    ("second", "passed"),
    [(lambda x: x.exp(), False), (lambda x: (2 * x).amax(1).flip(0), False), (lambda x: (2 * x)[0], True)],
)
def test_a_model_may_leave_out_only_an_output_that_is_cut_from_its_first(tmp_path, second, passed):
    model, x = Function(lambda x: (2 * x, second(x))), torch.arange(6.0).reshape(2, 3)
    with port.record(model, tmp_path / "dump"):
        model(x)
    replay = port.Replay(tmp_path / "dump", "f32")
    replay.watch("(root)", lambda x: 2 * x)(x.numpy())
    assert (replay.passed, replay.first_failure) == (passed, None)


def test_a_watched_module_that_is_never_called_fails_though_its_parent_passes(goldens):
    replay = run_toy(goldens)
    replay.watch("body.2", abs)
    assert not replay.passed
    assert "Missing (2): body.2@0.out, body.2@1.out" in str(replay)


def test_what_only_inherits_a_fault_is_told_from_it(goldens):
    lines = str(run_toy(goldens, {"embed.bias": 1.5 * WEIGHTS["embed.bias"]})).splitlines()
    rows = {words[0]: (words[2], words[-1]) for words in map(str.split, lines) if len(words) == 9}
    assert (rows["Sequential"], rows["Linear"][1], rows["Toy"][1]) == (("accumulated", "inherited"), "FAIL", "FAIL")


def test_comparing_nothing_fails(goldens):
    assert not port.Replay(goldens).passed


def test_misuse_is_explained(goldens, tmp_path):
    replay, x, y = port.Replay(goldens), np.zeros((5, 6), np.float32), np.zeros((5, 16), np.float32)
    with pytest.raises(GoldenError, match="Did you mean embed"):
        replay.watch("embde", abs)
    with pytest.raises(InputError, match=r"recorded with \[\[1, 5, 16\]\]"):
        replay.watch("body", lambda _: y)(x)
    with pytest.raises(InputError, match=r"Return some of \['out'\]"):
        replay.watch("embed", lambda _: None)(x)
    with pytest.raises(GoldenError, match="more often"):
        replay.watch("embed", lambda _: y)(x)
    with pytest.raises(InputError, match=r"\.html"):
        replay.save(tmp_path / "verdict.txt")
    with pytest.raises(InputError, match="f16 or f32"):
        port.Replay(goldens, "f8")


def test_a_tilde_is_the_home_folder_and_never_a_folder_of_that_name(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(home := tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    run_toy(record_toy("~/dump")).save("~/verdict.json")
    assert list(tmp_path.iterdir()) == [home]
    assert json.loads((home / "verdict.json").read_text())["passed"]

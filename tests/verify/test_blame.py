"""Faults that lie between modules, in the code of the one around them."""

import re

import numpy as np
import pytest
import torch
from torch import nn

import port
from port.verify.reader import open_dump
from tests.verify import helpers

X = np.random.default_rng(0).standard_normal((9, 32), np.float32)


class Gated(nn.Linear):
    def forward(self, x, gate):
        return gate * super().forward(x)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second, self.between = nn.Linear(32, 32), Gated(32, 32), 0.5

    def forward(self, x):
        return x + self.second(self.between * self.first(x).tanh(), gate=x.cos())


def model():
    torch.manual_seed(0)
    return nn.Sequential(Block(), Block()).eval()


def record(module, folder):
    with port.record(module, folder, measure_noise=True):
        module(torch.tensor(X))
    return folder


@pytest.fixture(scope="module")
def goldens(tmp_path_factory):
    return record(model(), tmp_path_factory.mktemp("blocks") / "dump")


def run_port(goldens, parents=True, precision="f32", **faults):
    """The faults are in block 0."""
    replay, w = port.Replay(goldens, precision, require_all=parents), model().state_dict()
    watch_parent = replay.watch if parents else lambda _, run: run

    def linear(path):
        return replay.watch(
            path, lambda x, gate=1: gate * (x @ w[f"{path}.weight"].numpy().T + w[f"{path}.bias"].numpy())
        )

    def block(path, between=0.5, gating=1, residual=1):
        first, second = linear(f"{path}.first"), linear(f"{path}.second")
        return watch_parent(path, lambda x: residual * x + second(between * np.tanh(first(x)), gate=gating * np.cos(x)))

    blocks = block("0", **faults), block("1")
    watch_parent("(root)", lambda x: blocks[1](blocks[0](x)))(X)
    return replay


@pytest.mark.parametrize("parents", [True, False])
@pytest.mark.parametrize("fault", [{"between": 0.6}, {"gating": 1.1}, {"residual": 0.9}], ids=str)
def test_a_parents_fault_is_not_blamed_on_a_child(goldens, fault, parents):
    assert run_port(goldens, parents).passed
    replay = run_port(goldens, parents, **fault)
    assert replay.first_failure == "0"
    assert not parents or "scale" in str(replay).splitlines()[-2]


def test_a_wrong_residual_is_named(goldens):
    assert "the error is -1 times 0@0.in.0" in str(run_port(goldens, residual=0)).splitlines()[-2]


def test_a_wrong_residual_between_two_children_is_named(tmp_path):
    pair = nn.ModuleList([model()[0].first, model()[1].first]).eval()
    pair.forward = lambda x: pair[1](x + pair[0](x))
    replay = port.Replay(record(pair, tmp_path / "dump"), "f32")
    first, second = (replay.watch(str(n), lambda x, n=n: pair[n](torch.tensor(x)).detach().numpy()) for n in (0, 1))
    replay.watch("(root)", lambda x: second(first(x)))(X)
    assert "the error is -1 times (root)@0.in.0" in str(replay).splitlines()[-2]


def test_a_fault_that_hides_under_the_f16_tolerance_is_left_to_f32(goldens):
    assert "Suspicious" not in str(run_port(goldens, precision="f16"))
    replay = run_port(goldens, precision="f16", residual=1.0008)
    assert replay.passed
    assert re.search(r"Suspicious: 0 passes.* at f32", str(replay))
    assert run_port(goldens, residual=1.0008).first_failure == "0"


def test_compare_looks_at_the_inputs_of_the_first_wrong_output(goldens, tmp_path):
    faulty = model()
    faulty[0].between *= 1.1
    dump = open_dump(record(faulty, tmp_path / "other"))
    assert helpers.report(tmp_path, "compare", goldens, dump.path, status=1)["first_failure"] == "0"
    np.savez(tmp_path / "outputs.npz", **{output.name: output.array for output in dump.outputs})
    assert "may lie before 0.second, in 0." in helpers.port("compare", goldens, tmp_path / "outputs.npz", status=1)


def test_compare_blames_an_input_that_is_off_by_less_than_its_tolerance(tmp_path):
    dump, off = record(nn.Sequential(nn.ReLU()).eval(), tmp_path / "dump"), np.float32(1.7e-5)
    np.savez(tmp_path / "port.npz", **{"0@0.in.0": X + off, "0@0.out": np.maximum(X, 0) + off})
    found = helpers.report(tmp_path, "compare", dump, tmp_path / "port.npz", "--only", "0", status=1)
    assert [result["passed"] for result in found["stages"][0]["results"]] == [True, False]
    assert found["first_failure"] == "(root)"

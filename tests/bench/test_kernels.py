import dataclasses
import json

import numpy as np
import pytest

from port.bench import catalogue, tables
from port.bench.kernels import KernelBench
from port.bench.problem import Strategy, plain
from port.ops.linear import linear
from tests.cli.harness import run


@pytest.fixture
def on_cpu(portable_device):
    if not portable_device.is_cpu:
        pytest.skip("A GPU would run the full-size catalogue.")


@pytest.mark.portable
def test_every_problem_is_right_and_timed_beside_pytorch(on_cpu, tmp_path):
    outcome = run("bench", "--runtime", "wgpu", "--json", tmp_path / "bench.json")
    report = json.loads((tmp_path / "bench.json").read_text())
    assert outcome.exit_code == 0, outcome.output
    assert list(dict.fromkeys(row["problem"] for row in report["rows"])) == catalogue.select_names([])
    for row in report["rows"]:
        assert 0 <= row["error"] < 3e-3
        assert "seconds" in row["torch"], row
        assert row["bandwidth_share"] == pytest.approx(
            row["bytes"] / row["seconds"] / report["ceilings"]["bytes_per_second"]
        )
        assert row["problem"] in outcome.output


def test_a_wrong_or_broken_strategy_is_not_timed_and_spares_the_others(device):
    def broken(device, arrays):
        raise RuntimeError("no such tile")

    def unwritten(x, weight, bias):
        return device.upload(np.full((len(x), len(weight)), np.nan, np.float32))

    problem = catalogue.build_problem("linear/projection", "f16", small=True)
    faults = {"scaled": plain(linear, scale=1.01), "nan": plain(unwritten), "broken": broken}
    strategies = [*(Strategy(name, device.kernels, prepare) for name, prepare in faults.items()), *problem.strategies]
    bench = KernelBench(device, "f16")
    rows = bench.rows(dataclasses.replace(problem, strategies=strategies))

    assert [row["strategy"] for row in rows if "failure" in row] == list(faults)
    assert {row["strategy"] for row in rows if "seconds" in row} == {"portable", device.kernels}
    text = tables.kernels({"ceilings": bench.describe(), "rows": rows, "small_shapes": True})
    assert "linear/projection (broken) failed. RuntimeError: no such tile" in text
    assert "(scaled) failed. Its relative error is" in text


@pytest.mark.portable
def test_int8_adds_strategies_that_are_checked_and_timed(on_cpu, portable_device):
    bench, names = KernelBench(portable_device, "int8"), ["linear/projection", "attention/self"]
    for problem in (catalogue.build_problem(name, "f16", small=True, int8=True) for name in names):
        problem = dataclasses.replace(problem, strategies=problem.strategies[-1:])
        (row,) = bench.rows(problem)
        assert row["strategy"] == "int8, portable"
        assert 3e-3 < row["error"] < 2e-2
        assert row["seconds"] > 0
        assert row["bytes"] < problem.nbytes


def test_costs_are_those_of_the_standard_chunk():
    attention = catalogue.build_problem("attention/self", "f16", small=False)
    assert 30 * attention.flops == pytest.approx(30.18e12, rel=1e-3)  # one call of the DiT, in docs/model.md
    assert attention.nbytes == 2 * 1536 * (2 * 6032 + 2 * 27144)


def test_names_choose_families_and_problems():
    assert catalogue.select_names(["norm", "linear/qkv"]) == ["linear/qkv", "norm/layer", "norm/rms-silu"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["atention"], "Did you mean attention?"),
        (["e2e", "linear"], "apart"),
        (["linear", "--preset", "1.3b"], "--preset is for `port bench e2e`"),
        (["norm", "--json", "."], "it is a folder"),
        (["e2e", "--preset", "tiny", "--checkpoint", "x"], "--preset makes its own weights"),
        (["e2e", "--small-text-encoder"], "Give --preset too"),
        (["e2e", "--preset", "tiny", "--window", "2"], "cannot hold a sink"),
    ],
)
def test_bad_input(arguments, message):
    outcome = run("bench", *arguments)
    assert outcome.exit_code == 2
    assert message in outcome.output

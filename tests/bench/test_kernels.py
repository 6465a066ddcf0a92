import dataclasses
import json
import math

import numpy as np
import pytest

from port.bench import catalogue, tables
from port.bench.kernels import KernelBench
from port.specs.attention import ATTENTION
from port.specs.linear import LINEAR
from port.specs.spec import Variant
from tests.cli.harness import run


@pytest.fixture
def on_cpu(portable_device):
    if not portable_device.hardware.is_cpu:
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


def test_one_problem_is_not_taken_for_a_path(on_cpu):
    result = run("bench", "norm/layer", "--torch", "none", "--runtime", "wgpu")
    assert (result.exit_code, "norm/layer" in result.stdout) == (0, True), result.output
    assert "Did you mean" in run("bench", "norm/layre").stderr


def test_a_wrong_or_broken_strategy_is_not_timed_and_spares_the_others(device):
    def prepare(device, operands, /, x, weight, fault=None, **arguments):
        if fault == "broken":
            raise RuntimeError("no such tile")
        x = x * {"scaled": 1.01, "nan": np.nan, None: 1}[fault]
        return LINEAR.prepare(device, operands, x=x, weight=weight, **arguments)

    faults = ["scaled", "nan", "broken"]
    variants = [*(Variant(name, device.kernels, {"fault": name}) for name in faults), *LINEAR.variants]
    bench = KernelBench(device, "f16")
    problem = catalogue.find_problem("linear/projection", "f16", small=True)
    rows = list(bench.rows(problem._replace(specs=[dataclasses.replace(LINEAR, prepare=prepare, variants=variants)])))

    assert [row["strategy"] for row in rows if "failure" in row] == list(faults)
    assert {row["strategy"] for row in rows if "seconds" in row} == {"portable", device.kernels}
    text = tables.kernels({"ceilings": bench.describe(), "rows": rows, "small_shapes": True})
    assert "linear/projection (broken) failed. RuntimeError: no such tile" in text
    assert "(scaled) failed. Its relative error is" in text


@pytest.mark.portable
def test_int8_adds_strategies_that_are_checked_and_timed(on_cpu, portable_device):
    bench, names = KernelBench(portable_device, "int8"), ["linear/projection", "attention/self"]
    for name in names:
        floats, row = bench.rows(catalogue.find_problem(name, "int8", small=True))
        assert (floats["strategy"], row["strategy"]) == ("portable", "int8, portable")
        assert 3e-3 < row["error"] < 2e-2
        assert row["seconds"] > 0
        assert row["bytes"] < floats["bytes"]
    assert floats["bytes"] == 2 * (2 * math.prod(floats["shapes"]["q"]) + 2 * math.prod(floats["shapes"]["k"]))


def test_costs_are_those_of_the_standard_chunk():
    case = catalogue.find_problem("attention/self", "f16", small=False).case
    assert 30 * ATTENTION.flops(**case.inputs) == pytest.approx(30.18e12, rel=1e-3)  # one call of the DiT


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

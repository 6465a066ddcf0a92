"""Stages that need no checkpoint: a porter's own, and the exact check of the products."""

import subprocess
import sys

import pytest

from port.verify import session
from tests.verify.helpers import ORACLE, port, report

DECLARATION = """
from pathlib import Path
import numpy as np
from port.verify.stage import Case, Stage

def kernel(target, x, factor):
    y = target.device.empty(x.shape, "f32")
    tensors = {"x": target.f32(x), "y": y}
    target.device.run(Path(__file__).with_suffix(".wgsl"), (1,), tensors, {"n": x.size, "factor": factor})
    return {"scaled": y}

cases = [Case("ragged", lambda rng: {"x": rng.standard_normal(50, np.float32)}, {"factor": 3.0})]
STAGES = [Stage("scale", lambda x, factor: {"scaled": factor * x}, kernel, cases)]
"""
KERNEL = """
struct Params { n: u32, factor: f32 }
var<uniform> p: Params;
var<storage, read> x: array<f32>;
var<storage, read_write> y: array<f32>;

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    if id.x < p.n { y[id.x] = p.factor * x[id.x]; }
}
"""


@pytest.fixture
def own(tmp_path):
    (tmp_path / "scale.py").write_text(DECLARATION)
    (tmp_path / "scale.wgsl").write_text(KERNEL)
    port("dump-goldens", "--stages", tmp_path / "scale.py", "-o", tmp_path / "dump")
    return "verify", "--stages", tmp_path / "scale.py", "--goldens", tmp_path / "dump"


@pytest.mark.portable
@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("", "", "Passed"),
        ("id.x < p.n", "id.x < p.n / 16u * 16u", "unwritten region: 2 values in [48:50]"),
        ("if id.x < p.n", "", "past its end"),
        ("p.factor *", "p.factor * 1.01 *", "1.01 times the golden"),
        ("y[id.x] =", "z[id.x] =", "ERROR"),
    ],
)
def test_a_porters_kernel_is_judged(own, portable, tmp_path, old, new, message):
    (tmp_path / "scale.wgsl").write_text(KERNEL.replace(old, new))
    assert message in port(*own, status=int(bool(old)))


@pytest.mark.portable
def test_a_changed_case_makes_the_dump_stale(own, portable, tmp_path):
    (tmp_path / "scale.py").write_text(DECLARATION.replace("3.0", "4.0"))
    assert "scale/ragged is new or has changed" in port(*own, status=2)


@pytest.mark.parametrize(("source", "message"), [("x = (", "SyntaxError"), ("STAGES = [1]", "declares no stages")])
def test_a_broken_declaration_is_bad_input(tmp_path, source, message):
    (tmp_path / "bad.py").write_text(source)
    assert message in port("dump-goldens", "--stages", tmp_path / "bad.py", "-o", tmp_path / "dump", status=2)


def test_products_of_f16_operands_meet_the_f32_limit(device, tmp_path, monkeypatch):
    monkeypatch.setattr(session, "open_device", lambda *_, **__: device)
    port("dump-goldens", "exact-linear", "exact-conv", "-o", tmp_path / "dump")
    found = report(tmp_path, "verify", "--goldens", tmp_path / "dump")
    assert [stage["verdict"] for stage in found["stages"]] == ["pass", "pass"]
    assert {result["limit"]["l2"] for stage in found["stages"] for result in stage["results"]} == {2e-5}


@pytest.mark.portable
def test_verify_never_imports_torch(hybrid, portable):
    script = (
        "import sys; from port.cli import main\n"
        "from port.models.lingbot.checkpoint import opening; opening._open_built_in = opening.open_seeded\n"
        "main(['verify', 'camera-patch', '--goldens', sys.argv[1]], standalone_mode=False)\n"
        "assert 'torch' not in sys.modules"
    )
    run = subprocess.run([sys.executable, "-c", script, hybrid], cwd=ORACLE.parents[1], capture_output=True, text=True)
    assert (run.returncode, "Passed" in run.stdout) == (0, True), run.stderr

"""The saved form, and the commands that write and read it."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest

import port
from port.errors import CheckpointError, InputError
from tests.cli.harness import run
from tests.compiler.helpers import Net, assert_close, ids
from tests.compiler.test_proof import mlp

pytestmark = pytest.mark.portable

MODEL_FILE = """
from tests.compiler.helpers import Net, ids

def build():
    return Net(), (ids(),)

def lone():
    return Net()

def broken():
    return Net(), (ids().float(),)
"""
WITHOUT_TORCH = """
import sys
sys.modules["torch"] = None
import numpy, port
program = port.load(sys.argv[1])
assert program.verify("blocks.0.norm").passed
numpy.save(sys.argv[2], program(numpy.arange(12).reshape(2, 6))["hidden"].numpy())
"""


@pytest.fixture(scope="module")
def ported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("compile")
    (folder / "model.py").write_text(MODEL_FILE)
    flags = ["-o", folder / "ported", "--precision", "f32", "--report", folder / "report.html"]
    result = run("compile", f"{folder / 'model.py'}:build", *flags)
    assert (result.exit_code, "Passed" in result.stdout) == (0, True), result.output
    assert "blocks.1" in (folder / "report.html").read_text()
    return folder / "ported"


def edited(ported, tmp_path, change):
    folder = shutil.copytree(ported, tmp_path / "edited")
    document = json.loads((folder / "program.json").read_text())
    change(document)
    (folder / "program.json").write_text(json.dumps(document))
    return folder


def node(document, **fields):
    return next(node for node in document["graph"]["nodes"] if fields.items() <= node.items())


def test_it_runs_and_verifies_without_torch(ported, tmp_path):
    subprocess.run([sys.executable, "-c", WITHOUT_TORCH, ported, tmp_path / "y.npy"], check=True)
    expected = Net()(ids().new_tensor(np.arange(12).reshape(2, 6)))["hidden"].detach()
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), expected, atol=1e-5)


def test_verify_and_bench_take_the_folder(ported, tmp_path):
    assert "precision: f32" in run("verify", ported).stdout
    assert run("bench", ported, "--json", tmp_path / "bench.json").exit_code == 0
    figures = json.loads((tmp_path / "bench.json").read_text())
    assert figures["call_seconds"] > 0 and "blocks.0.mlp.2" in figures["modules"]
    assert "--self-test does not apply" in run("verify", ported, "--self-test").stderr


@pytest.mark.parametrize("command", ["verify", "bench"])
def test_a_path_that_holds_no_program_is_not_taken_for_a_stage(tmp_path, command):
    result = run(command, tmp_path / "mistyped")
    assert (result.exit_code, "has no program.json" in result.stderr) == (2, True)


def test_verify_fails_a_program_that_is_wrong(ported, tmp_path):
    result = run("verify", edited(ported, tmp_path, lambda d: node(d, name="gelu_erf").update(name="relu")))
    assert (result.exit_code, "First failure: blocks.0.mlp.1" in result.stdout) == (1, True)


@pytest.mark.parametrize(
    ("source", "message"),
    [(":lone", "must return"), (":missing", "no function missing"), ("", "FILE.py:FUNCTION"), (":broken", "failed")],
)
def test_a_bad_source_is_refused(ported, tmp_path, source, message):
    result = run("compile", f"{ported.parent / 'model.py'}{source}", "-o", tmp_path / "out")
    assert (result.exit_code, message in result.stderr, (tmp_path / "out").exists()) == (2, True, False)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d: d.update(version=2), "format version 2"),
        (lambda d: d["checksums"].clear(), "checksum"),
        (lambda d: node(d, op="linear").update(op="enter"), "invalid"),
        (lambda d: node(d, op="linear").update(inputs=[9999, 0]), "invalid"),
        (lambda d: node(d, op="constant").update(shape=[1]), "lacks"),
        (lambda d: node(d, name="gelu_erf").update(name="{0}; y[9999] = 0"), "damaged graph"),
        (lambda d: node(d, op="view")["layout"].update(offset=9999), "damaged graph"),
        (lambda d: node(d, op="view")["layout"].update(offset=-1), "damaged graph"),
        (lambda d: node(d, op="linear").update(shape=[1, 1]), "damaged graph"),
    ],
)
def test_a_damaged_program_is_refused(ported, tmp_path, portable_device, change, message):
    with pytest.raises(CheckpointError, match=message):
        port.load(edited(ported, tmp_path, change), device=portable_device)(ids())


def test_overrides_are_given_again_or_else_lowered(tmp_path, portable_device, caplog):
    model, calls = Net(), []
    overrides = {"blocks.*.mlp": lambda self, x: calls.append(self.path) or mlp(self, x)}
    port.compile(model, ids(), precision="f32", device=portable_device, overrides=overrides).save(
        tmp_path, goldens=False
    )
    for given in (overrides, None):
        assert_close(
            port.load(tmp_path, device=portable_device, overrides=given)(ids(1))["hidden"], model(ids(1))["hidden"]
        )
    assert calls == ["blocks.0.mlp", "blocks.1.mlp"]
    assert "No override was given for blocks.0.mlp" in caplog.text


def test_saving_spares_the_users_files(ported, tmp_path, portable_device):
    program = port.load(ported, device=portable_device)
    program.save(tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    program.save(tmp_path)
    assert port.load(tmp_path, device=portable_device).verify().passed
    (tmp_path / "program.json").unlink()
    with pytest.raises(InputError, match="Will not replace"):
        program.save(tmp_path)
    assert (tmp_path / "notes.txt").read_text() == "mine"

"""Dumps that are old, unfinished, damaged or too new."""

import json
import random
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from port.errors import GoldenError
from port.verify.compare import compare
from port.verify.reader import open_dump
from port.verify.traits import Traits
from tests.verify.helpers import port

FORMAT_1 = Path(__file__).parent / "format-1"


@pytest.fixture
def dump(tmp_path):
    return Path(shutil.copytree(FORMAT_1, tmp_path / "dump"))


def test_format_version_1_always_opens():
    dump = open_dump(FORMAT_1)
    assert [call.module for call in dump.calls[:4]] == ["(root)", "embed", "body", "body.0"]
    normed = dump.tensors["body.2@1.out"]
    assert normed.array.shape == (1, 5, 16)
    assert normed.array.std(-1) == pytest.approx(1, abs=1e-3)
    assert 1e-3 <= normed.tolerance("f16", "accumulated").l2 < 5e-3
    assert compare(dump, FORMAT_1, Traits()).passed


def rewrite(path, change):
    path.write_bytes(change(path.read_bytes()))


TENSORS = "tensors-00000.safetensors"
DAMAGE = {
    "There is no dump": shutil.rmtree,
    "never finished": lambda dump: (dump / "dump.json").unlink(),
    "dump.json is damaged": lambda dump: rewrite(dump / "dump.json", lambda data: data[:-9]),
    "newer format version 2": lambda dump: rewrite(
        dump / "dump.json", lambda data: data.replace(b'"version": 1', b'"version": 2')
    ),
    "outside the dump": lambda dump: rewrite(dump / "dump.json", lambda data: data.replace(b'"tensors-', b'"../')),
    "is missing": lambda dump: (dump / TENSORS).unlink(),
    "truncated": lambda dump: rewrite(dump / TENSORS, lambda data: data[:-4]),
    "has changed since": lambda dump: rewrite(dump / TENSORS, lambda data: data[:-4] + b"\1\2\3\4"),
}


@pytest.mark.parametrize("message", DAMAGE)
def test_damage_is_named(dump, message):
    DAMAGE[message](dump)
    assert message in port("verify", "--goldens", dump, status=2)
    assert message in port("compare", dump, FORMAT_1, status=2)


def test_a_mutated_manifest_is_refused_or_usable(dump):
    rng, text, refused = random.Random(0), (dump / "dump.json").read_text(), 0
    for _ in range(200):
        node = manifest = json.loads(text)
        while True:
            key = rng.choice(list(node) if isinstance(node, dict) else range(len(node)))
            if not (isinstance(node[key], dict | list) and node[key]) or rng.random() < 0.15:
                break
            node = node[key]
        node[key] = rng.choice([None, -1, 10**400, 0.5, "", "x", [], {}, [[]], True])
        (dump / "dump.json").write_text(json.dumps(manifest))
        try:
            compare(open_dump(dump), FORMAT_1, Traits())
        except GoldenError:
            refused += 1
    assert 50 < refused < 200


def test_a_killed_dump_leaves_nothing_that_looks_complete(dump):
    script = (
        "import os, sys, numpy; from pathlib import Path; from port.verify.writer import writing_dump\n"
        "with writing_dump(Path(sys.argv[1])) as writer:\n"
        "    writer.add(writer.begin('new', 0, '', None, {}, {}), 'out', numpy.ones(3), {})\n"
        "    os._exit(9)"
    )
    assert subprocess.run([sys.executable, "-c", script, dump], cwd=Path(__file__).parents[2]).returncode == 9
    assert "new" not in open_dump(dump).modules
    (leftover,) = (path for path in dump.iterdir() if path.is_dir())
    with pytest.raises(GoldenError, match="never finished"):
        open_dump(leftover)

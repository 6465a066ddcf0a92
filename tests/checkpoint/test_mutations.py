"""Whatever happens to a file, reading it either works or raises a CheckpointError."""

import json
import os
import random
from pathlib import Path

import pytest

from port.checkpoint.pth import write_pth
from port.checkpoint.tensor_files import read_files
from port.checkpoint.tokenizer import check_tokenizer
from port.checkpoint.weights import Entry
from port.errors import CheckpointError
from port.io import write_tensors
from port.models.lingbot.checkpoint.model import COMPONENTS
from port.models.lingbot.checkpoint.opening import open_checkpoint, read_source
from tests.checkpoint.helpers import CONFIG, TOKENIZER, edit_json, take_dit, write_gguf, write_shards

ROUNDS = int(os.environ.get("WORLDPORT_MUTATIONS", "40"))
ODD_VALUES = [None, True, -1, 0, 10**30, 1.5, float("nan"), "", "x" * 300, "\0", "\ud800", "..", [], [[]], {}, {"a": 1}]


def mutated_bytes(data, rng):
    data = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(min(len(data), rng.choice([64, 512, len(data)])))
        data[at : at + rng.choice([1, 1, 1, 8])] = rng.choice([b"\xff", b"\0", b"9", rng.randbytes(1), b""])
    return bytes(data)


def mutated_value(value, rng):
    if not (isinstance(value, dict | list) and value and rng.random() < 0.85):
        return rng.choice(ODD_VALUES)
    value = value.copy()
    key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    value[key] = mutated_value(value[key], rng)
    if rng.random() < 0.15:
        del value[key]
    return value


def refusals(attempt):
    refused = 0
    for seed in range(ROUNDS):
        try:
            attempt(random.Random(seed))
        except CheckpointError:
            refused += 1
    return refused


def mutate_file(path, read):
    original = path.read_bytes()

    def attempt(rng):
        path.unlink()  # not rewritten in place: an earlier round may still have it mapped
        if path.suffix == ".json" and rng.random() < 0.8:
            path.write_text(json.dumps(mutated_value(json.loads(original), rng)))
        else:
            path.write_bytes(mutated_bytes(original, rng))
        read()

    return refusals(attempt)


def test_manifest(ported):
    assert mutate_file(ported / "manifest.json", lambda: open_checkpoint(ported))


def test_config(release, ported):
    edit_json(release / CONFIG, ssm={"state": 16, "groups": 2, "head_dim": 64, "conv": 4, "expand": 2})
    assert mutate_file(release / CONFIG, lambda: read_source(release, [ported], Path("out")))


def test_index(release, ported):
    write_shards(release, take_dit(release))
    assert mutate_file(release / "model.safetensors.index.json", lambda: read_source(release, [ported], Path("out")))


def test_tokenizer(release):
    assert mutate_file(release / TOKENIZER, lambda: check_tokenizer(release / TOKENIZER, 224, 112))


@pytest.mark.parametrize("suffix", [".safetensors", ".pth", ".gguf"])
def test_tensor_files(clean, tmp_path, suffix):
    path = tmp_path / f"weights{suffix}"
    write = {".safetensors": write_tensors, ".pth": write_pth, ".gguf": lambda *both: write_gguf(*both, "Q8_0")}
    write[suffix](path, {name: clean.text[name] for name in ("norm.weight", "blocks.0.attn.q.weight")})
    assert mutate_file(path, lambda: [entry.load() for entry in read_files([path]).values()])


@pytest.mark.parametrize("part", ["dit", "text", "vae"])
def test_any_change_to_a_name_or_shape_is_refused(clean, part):
    def attempt(rng):
        entries = dict(clean.parts[part].entries)
        name = rng.choice(list(entries))
        entry = entries.pop(name)
        if rng.random() < 0.5:
            entries[rng.choice([f"x{name}", f"{name}_scale", f"blocks.{10**8}.{name}", ""])] = entry
        else:
            shape = rng.choice([(), (0,), (0, 0), (*entry.shape, 1), entry.shape[1:]])
            entries[name] = Entry(shape, entry.dtype, entry.load, entry.origin)
        COMPONENTS[part].read(entries, "weights")

    assert refusals(attempt) == ROUNDS

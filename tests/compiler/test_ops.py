"""Compiled ops against PyTorch, on seeded shapes and values. WORLDPORT_SEEDS asks for more seeds than CI's one."""

import dataclasses
import os

import pytest

import port
from port.ops import codegen
from tests.compiler import cases
from tests.compiler.helpers import Function, assert_close
from tests.conftest import device_for

SEEDS = range(int(os.environ.get("WORLDPORT_SEEDS", "1")))


def check(family, seed, device, precision, tolerance):
    inputs, functions = family(cases.Draw(seed))
    model = Function(lambda *inputs: {name: function(*inputs) for name, function in functions.items()})
    program = port.compile(model, inputs, precision=precision, device=device)
    others = [x.flip(0) for x in inputs]  # so that nothing of the example may have been compiled in
    got = program(*others)
    for name, expected in model(*others).items():
        assert_close(got[name], expected, tolerance, name)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("family", cases.FAMILIES)
def test_ops_match_pytorch_at_f32(family, seed, portable_device):
    check(family, seed, portable_device, "f32", 1e-5)


@pytest.mark.parametrize("family", [cases.reductions, cases.views])
def test_the_kernels_that_a_gpu_gets_match_pytorch(family, portable_device, monkeypatch):
    """There, teams share a row, and a large kernel has its sizes compiled in."""
    monkeypatch.setattr(portable_device, "hardware", dataclasses.replace(portable_device.hardware, kind="discrete"))
    monkeypatch.setattr(codegen, "_OWN_KERNEL", 0)
    check(family, 1, portable_device, "f32", 1e-5)


@pytest.mark.matrix
@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("family", [cases.products, cases.convolutions])
def test_products_match_pytorch_on_the_matrix_units(family, seed):
    check(family, seed, device_for("matrix"), "f16", 8e-3)

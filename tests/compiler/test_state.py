"""Models that carry tensors from call to call."""

import numpy as np
import pytest
import torch
from torch import nn

import port
from port.errors import UnsupportedError
from port.verify.tolerances import nominal
from tests.compiler.helpers import Function, assert_close


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(2, 3))
        self.last = torch.ones(3)

    def forward(self, x, cache):
        self.total[1] += x
        cache["keys"][1:] = cache["keys"][:-1].clone()
        cache["keys"][0] = x * self.last
        cache["keys"] = cache["keys"] / 2
        self.last = x + 1
        return self.total.sum(0) + cache["keys"].sum(0)


def test_caches_and_buffers_are_updated_in_place(compiled):
    model, theirs, ours = Counter(), {"keys": torch.zeros(4, 3)}, {"keys": np.zeros((4, 3), np.float32)}
    program = compiled(model, torch.ones(3), theirs)
    assert not model.total.any() and not theirs["keys"].any()
    for step in range(5):
        x = torch.arange(3.0) + step
        assert_close(program(x, ours), model(x, theirs))
        np.testing.assert_array_equal(ours["keys"], theirs["keys"])
    assert program.verify().passed
    program.reset()
    assert_close(program(x, {"keys": torch.zeros(4, 3)}), Counter()(x, {"keys": torch.zeros(4, 3)}))


@pytest.mark.parametrize("first", [None, 1.0, torch.ones(1)], ids=["none", "number", "growing"])
def test_state_that_a_program_cannot_keep_is_refused(compiled, first):
    def step(x):
        model.past = x if model.past is None else model.past + (1 if isinstance(first, float) else x)
        return x * model.past

    model = Function(step)
    model.past = first
    with pytest.raises(UnsupportedError, match="second call"):
        compiled(model, torch.ones(4))
    assert model.past is first


def test_an_average_over_calls_that_starts_as_none_is_refused(compiled):
    def step(x):
        model.past = x if model.past is None else (model.past + x) / 2
        return model.past

    model = Function(step)
    model.past = None
    with pytest.raises(UnsupportedError, match="second call"):
        compiled(model, torch.ones(4))


def test_states_that_start_as_one_tensor_go_their_own_ways(compiled):
    def step(x):
        model.h = model.h + x
        model.c = model.c / 2 + model.h + model.start
        return model.c

    model = Function(step)
    start = model.h = model.c = model.start = torch.ones(1).expand(4)
    program = compiled(model, torch.ones(4))
    assert model.h is model.c is start
    for x in torch.arange(16.0).reshape(4, 4):
        assert_close(program(x), model(x))


def test_an_override_sees_its_modules_state_and_sizes(compiled):
    def step(x):
        y = x * 3 + cell.h
        cell.h.copy_(y)
        return y

    cell = Function(step)
    cell.register_buffer("h", torch.zeros(4))
    cell.sizes = (2, 3)
    model, x = nn.Sequential(cell), torch.arange(4.0)
    overrides = {"0": lambda self, x: port.add(port.apply("mul", x, self.sizes[1]), self.h)}
    program = compiled(model, x, overrides=overrides)
    assert program.verify().passed
    for _ in range(4):
        assert_close(program(x), model(x))


def test_a_model_with_state_earns_its_tolerances_too(compiled):
    torch.manual_seed(0)
    model = Function(lambda x: (30 * model.b((30 * model.a(x)).sin())).sin() + model.calls.add_(1))
    model.a, model.b, model.calls = nn.Linear(32, 32), nn.Linear(32, 32), torch.zeros(())
    proof = compiled(model, torch.randn(4, 32), precision="f16").verify()
    assert proof.passed, str(proof)
    assert max(result.distance.l2 for result in proof.report.results) > nominal("f16", "accumulated").l2
    assert model.calls == 0

"""Models that carry tensors from call to call."""

import itertools
import time
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

import port
from port.errors import InputError, UnsupportedError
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
    with pytest.raises(UnsupportedError, match=r"`past`.*second call"):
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


def count(self):
    self.step += 1
    return self.step


def count_in_an_object(self):
    self.step.calls += 1
    return self.step.calls


def count_in_the_class(self):
    type(self).step += 1
    return self.step


def count_by_passing_on(self):
    self.step = [1, *self.step[:-1]]
    return sum(self.step)


COUNTERS = {
    "number": (count, lambda: 0),
    "array": (count, lambda: np.zeros(1)),
    "object": (count_in_an_object, lambda: SimpleNamespace(calls=0)),
    "class": (count_in_the_class, lambda: 0),
    "delay": (count_by_passing_on, lambda: [0] * 99),
    "long delay": (count_by_passing_on, lambda: [0] * 2000),
    "history": (lambda self: self.step.append(0) or len(self.step), list),
    "iterator": (lambda self: next(self.step), itertools.count),
}


@pytest.mark.parametrize("kind", COUNTERS)
def test_a_counter_that_matters_only_in_a_later_call_is_refused(compiled, kind):
    advance, first = COUNTERS[kind]

    class Late(nn.Module):
        def forward(self, x):
            return -x if advance(self) > 50 else x.exp()

    model = nn.Sequential(Late())
    (Late if kind == "class" else model[0]).step = first()
    with pytest.raises(UnsupportedError, match=r"keeps `0\.step[`.]"):
        compiled(model, torch.ones(4))


def test_a_counter_is_refused_beside_an_override_of_what_is_unsupported(compiled):
    model = Function(lambda x: model.part(x) * (count(model) > 3))
    model.part, model.step = Function(torch.erfinv), 0
    with pytest.raises(UnsupportedError, match="`step`"):
        compiled(model, torch.zeros(4), overrides={"part": lambda self, x: x})
    assert model.step == 0


def test_attributes_that_are_only_cached_or_overwritten_are_accepted(compiled):
    def step(x):
        model.last, model.stats["time"], model.lap = x * 2, time.perf_counter_ns(), [object()]
        return model.last + model.tables.setdefault(len(x), torch.arange(len(x)))

    model, x = Function(step), torch.arange(4.0)
    model.tables, model.stats = {}, {}
    assert_close(compiled(model, torch.ones(4))(x), model(x))


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_a_recurrent_layer_whose_weight_is_computed_is_accepted(compiled):
    model, x = nn.utils.weight_norm(nn.RNN(4, 4), "weight_hh_l0").eval(), torch.ones(2, 4)
    assert_close(compiled(model, x)(x)[0], model(x)[0])


class Bump(nn.Module):
    def forward(self, a, b):
        return a.add_(1) * b


def bump_and_undo(a, b):
    before = a.clone()
    y = a.add_(1) * b
    a.copy_(before)
    return y


def test_an_example_that_is_updated_may_share_no_memory(compiled):
    x, model = torch.ones(6), Bump()
    for a, b in ((x, x), (x[:4], x[2:]), (x.numpy(), x)):
        with pytest.raises(InputError, match="updates `a`, which shares memory with `b`"):
            compiled(model, a, b)
    with pytest.raises(InputError, match="updates `0`, which shares memory with `1`"):
        compiled(Function(bump_and_undo), x, x)
    with pytest.raises(InputError, match="`a`, whose elements share memory"):
        compiled(model, x[:1].expand(6), torch.ones(6))
    reads, writes = Function(lambda a: a.add_(1) * reads.h), Function(lambda a: writes.h.add_(1) * a)
    reads.h = writes.h = x
    for own, message in ((reads, "`0`.*`self.h`"), (writes, "`self.h`.*`0`")):
        with pytest.raises(InputError, match=message):
            compiled(own, x)
    assert (x == 1).all()


def test_nor_may_the_tensors_of_a_later_call(compiled):
    program, x = compiled(Bump(), torch.ones(4), torch.ones(4)), torch.arange(8.0)
    ours = program.device.upload(x.numpy())
    for a, b in (
        (x[:4], x[:4]),
        (x[:4], x[3:7]),
        (x.numpy()[::2], x[2:6]),
        (ours[:4], ours[:4]),
        (ours[:4], ours[3:7]),
    ):
        with pytest.raises(InputError, match="updates `a`, which shares memory with `b`"):
            program(a, b)
    theirs = x.clone()
    assert_close(program(x[::2], x[1::2]), Bump()(theirs[::2], theirs[1::2]))
    assert torch.equal(x, theirs)
    assert_close(program(ours[:4], ours[4:]), Bump()(torch.arange(4.0), torch.arange(4.0, 8)))


def test_arguments_that_are_only_read_may_be_one_tensor(compiled):
    x = torch.arange(4.0)
    assert_close(compiled(Function(torch.mul), x, x)(x, x), x * x)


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

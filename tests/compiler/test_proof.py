"""Verifying a compiled program, and its overrides."""

import contextvars
import json

import pytest
import torch
from torch import nn
from torch.nn import functional

import port
from port.errors import InputError, NonFiniteError
from port.verify.tolerances import nominal
from tests.compiler.helpers import Function, Net, assert_close, ids


def mlp(self, x):
    hidden = port.linear(port.cast(x, self.dtype), self[0].weight, self[0].bias, activation="gelu_erf")
    return port.linear(hidden, self[2].weight, self[2].bias)


def hooked():
    model = Function(torch.sin)
    model.register_forward_hook(lambda module, args, output: 2 * output)
    return model, (torch.randn(8, 8),)


def left_padded(attend):
    return Function(attend), (torch.randn(1, 8, 16), (1 - torch.ones(8, 8).tril(-1)) * -1e9)


LOOKS_NOISY = {
    "hook": hooked,
    "mask": lambda: left_padded(lambda q, mask: (q @ q.mT / 4 + mask).softmax(-1) @ q),
    "fused mask": lambda: left_padded(lambda q, mask: functional.scaled_dot_product_attention(q, q, q, mask)),
    "angles": lambda: (
        Function(lambda t: torch.einsum("i,j->ij", t, torch.tensor([1, 0.3])).cos()),
        (torch.arange(4096.0),),
    ),
}


@pytest.mark.parametrize("case", LOOKS_NOISY)
@pytest.mark.parametrize("precision", ["f16", "f32"])
def test_what_is_not_rounding_earns_no_wide_limit(compiled, case, precision):
    torch.manual_seed(0)
    model, args = LOOKS_NOISY[case]()
    proof = compiled(model, *args, precision=precision).verify()
    assert proof.passed, str(proof)
    assert max(result.tolerance.l2 for result in proof.report.results) <= nominal("f16", "accumulated").l2


@pytest.mark.parametrize("factor", [1, 0, -1, 2, 0.5, 1.1])
def test_no_noise_lets_a_wrong_port_pass(compiled, factor):
    """Rounding x to f16 moves this sine by more than half its size."""
    model, x = nn.Sequential(Function(lambda x: (3000 * x).sin())), torch.linspace(0.1, 2, 99)
    overrides = {"0": lambda self, x: port.apply("mul", port.apply("sin", port.apply("mul", x, 3000)), factor)}
    proof = compiled(model, x, precision="f16", overrides=overrides).verify()
    assert (proof.passed, proof.first_failure) == ((True, None) if factor == 1 else (False, "0"))
    assert max(result.tolerance.l2 for result in proof.report.results) < 0.5


def sensitive(rate):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(32, 32), Function(lambda x: (rate * x).sin())), torch.randn(4, 32)


def test_a_limit_that_would_hide_a_fault_between_parts_is_reported(compiled):
    proof = compiled(*sensitive(1000), precision="f16").verify()
    assert proof.passed and "a fault of 5% would pass (1): (root)" in str(proof)


def test_what_rounding_to_f16_ruins_is_left_for_f32_to_decide(compiled):
    model, x = sensitive(6000)
    proof = compiled(model, x, precision="f16").verify()
    assert not proof.passed and "cannot be told from a fault (1): (root)\nRecord and run at f32" in str(proof)
    assert compiled(model, x).verify().passed


@pytest.mark.parametrize(
    "order",
    [lambda keys: keys.sort(0), lambda keys: keys.topk(20), lambda keys: torch.topk(keys, k=30, sorted=False)],
    ids=["sort", "top", "unsorted"],
)
def test_an_order_that_pytorch_leaves_open_verifies(compiled, order):
    assert compiled(Function(lambda keys: order(keys).indices), torch.arange(40) * 7 % 3).verify().passed


def test_an_override_takes_the_place_of_what_is_unsupported(compiled):
    model = nn.Sequential(Function(lambda x: x.erf().erfinv()), nn.Tanh())
    program = compiled(model, torch.ones(4), overrides={"0": lambda self, x: self.device.upload(x.numpy())})
    for step in range(4):  # it computes on the host, which a replay would leave out
        assert_close(program(torch.arange(4.0) - step), torch.tanh(torch.arange(4.0) - step))


@pytest.mark.parametrize("precision", ["f16", "f32"])
def test_an_override_is_verified_like_the_rest(compiled, precision):
    right = compiled(Net(), ids(), precision=precision, overrides={"blocks.*.mlp": mlp}).verify()
    assert right.passed, str(right)
    doubled = {"blocks.1.mlp": lambda self, x: port.apply("mul", mlp(self, x), 2)}
    wrong = compiled(Net(), ids(), precision=precision, overrides=doubled).verify()
    assert (bool(wrong), wrong.first_failure, wrong.report.first_failure.cause.kind) == (
        False,
        "blocks.1.mlp",
        "scale",
    )


def test_an_override_that_matches_nothing_is_refused(compiled):
    with pytest.raises(InputError, match=r"Did you mean blocks\.0\.mlp"):
        compiled(Net(), ids(), overrides={"block.0.mlp": mlp})


def test_what_would_overflow_f16_is_kept_in_f32_and_reported(compiled, tmp_path):
    torch.manual_seed(0)
    model, x = nn.Sequential(*(nn.Linear(32, 32) for _ in range(3)), nn.LayerNorm(32)), torch.randn(5, 32)
    model[1].weight.data *= 1e6
    program = compiled(model, x, precision="f16")
    proof = program.verify()
    assert proof.passed, str(proof)
    assert "Kept in f32, since f16 lacks the range: 1, 2." in str(proof)
    proof.save(tmp_path / "report.json")
    assert json.loads((tmp_path / "report.json").read_text())["headroom"]["kept_in_f32"] == ["1", "2"]
    with pytest.raises(NonFiniteError, match="result holds NaN"):
        program(x * torch.inf)


def test_a_model_in_bf16_verifies(compiled):
    proof = compiled(Net().bfloat16(), ids(), precision="f16").verify()
    assert proof.passed, str(proof)


@pytest.mark.parametrize("in_a_context", [True, False])
def test_results_that_hooks_collect_are_not_doubled_by_measuring_noise(compiled, in_a_context):
    def forward(x):
        plain.clear()
        token = variable.set({"states": []})
        model.body(x)
        states = list(variable.get()["states"] if in_a_context else plain)
        variable.reset(token)
        return states

    model, variable, plain = Function(forward), contextvars.ContextVar("collected"), []
    model.body = nn.Sequential(nn.Linear(4, 4), nn.Tanh())
    model.body[0].register_forward_hook(lambda _, x, y: (variable.get()["states"] if in_a_context else plain).append(y))
    proof = compiled(model, torch.ones(4)).verify()
    assert proof.passed, str(proof)
    assert bool(proof.report.results[0].golden.f16_noise) == in_a_context

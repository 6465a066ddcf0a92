"""Calling, verifying and overriding a compiled program."""

import ctypes
import json
import pickle
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

import port
from port.errors import InputError, NonFiniteError, UnsupportedError
from tests.compiler.helpers import Function, Net, assert_close, ids


@pytest.fixture
def compiled(portable_device):
    def compile_here(model, *args, precision="f32", overrides=None, **kwargs):
        return port.compile(model, args, kwargs, precision=precision, device=portable_device, overrides=overrides)

    return compile_here


def mlp(self, x):
    hidden = port.linear(port.cast(x, self.dtype), self[0].weight, self[0].bias, activation="gelu_erf")
    return port.linear(hidden, self[2].weight, self[2].bias)


def test_replayed_calls_follow_their_inputs_and_keep_earlier_results(compiled):
    model = Net()
    program = compiled(model, ids())
    given = [ids(0), ids(1).numpy(), program.device.upload(ids(2).int().numpy()), ids(3).tolist(), ids(4)]
    for seed, result in enumerate([program(x) for x in given]):
        assert_close(result["hidden"], model(ids(seed))["hidden"])
        assert_close(result["pair"][0], ids(seed) > 3)
        assert result["pair"][1] is None
    assert model.training


def test_a_block_is_a_norm_and_two_products(compiled):
    profile = compiled(Net(), ids(), precision="f16").profile()
    kernels = [(each.module, each.kernel.split()[0]) for each in profile.dispatches if "blocks.1" in each.module]
    assert kernels == [("blocks.1.norm", "norm/layer"), ("blocks.1.mlp.0", "linear"), ("blocks.1.mlp.2", "linear")]
    assert 0 < profile.seconds("blocks.1") < profile.seconds()
    assert "blocks.*.mlp.*" in str(profile)


def test_convolutions_stay_channels_last_and_take_in_their_batch_norms(compiled):
    layers = [part for _ in range(3) for part in (nn.Conv2d(16, 16, 3), nn.BatchNorm2d(16), nn.ReLU(inplace=True))]
    profile = compiled(nn.Sequential(*layers), torch.randn(1, 16, 9, 9), precision="f16").profile()
    assert "conv2d conv2d conv2d" in " ".join(each.kernel.split()[0] for each in profile.dispatches)
    assert len(profile.dispatches) == 7  # with the input's copy, two changes of layout and the check of the result


@pytest.mark.parametrize(
    ("args", "kwargs", "message"),
    [
        ([ids()[:1]], {}, r"`ids` has the shape \[1, 6\].*\[2, 6\]"),
        ([ids().float()], {}, "`ids` holds floats"),
        ([ids() + 2**40], {}, "do not fit int32"),
        ([ids() + 50], {}, "embed was given an index out of range"),
        ([-1 - ids()], {}, "embed was given an index out of range"),
        (["text"], {}, "`ids` is a str"),
        ([], {}, "`ids` is missing"),
        ([ids(), 3.0], {}, "`scale` was 2.0"),
        ([ids()], {"mask": ids()}, "`mask` is not among"),
    ],
)
def test_a_wrong_argument_is_named(compiled, args, kwargs, message):
    with pytest.raises(InputError, match=message):
        compiled(Net(), ids(), scale=2.0)(*args, **kwargs)


def test_an_object_among_the_arguments_may_change_only_in_its_tensors(compiled):
    def options(**changes):
        return SimpleNamespace(**{"shift": torch.ones(3), "scale": np.int64(2), "dtype": torch.float32} | changes)

    program = compiled(Function(lambda x, o: (x * o.scale + o.shift).to(o.dtype)), torch.ones(3), options())
    assert_close(program(torch.ones(3), options(shift=torch.zeros(3))), torch.full((3,), 2.0))
    for name, value in (("scale", 3), ("dtype", torch.int32)):
        with pytest.raises(InputError, match=f"`1.{name}` was"):
            program(torch.ones(3), options(**{name: value}))


def test_hooks_that_a_model_installs_on_its_first_call_are_not_doubled(compiled):
    def forward(x):
        if not hasattr(model, "is_ready"):
            model.is_ready = model.inner.register_forward_hook(lambda module, args, output: output + 1)
        return model.inner(x)

    model = Function(forward)
    model.inner = nn.Sequential(nn.Tanh())
    compiled(model, torch.ones(3)).verify()
    assert model(torch.zeros(3)).tolist() == [1, 1, 1]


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


def test_a_gradient_compiles_by_torch_func_and_not_by_autograd(compiled):
    x = torch.arange(4.0)
    assert_close(compiled(Function(torch.func.grad(lambda x: x.sin().sum())), x)(2 * x), (2 * x).cos())
    model = Function(torch.enable_grad()(lambda x: torch.autograd.grad(x.requires_grad_().sin().sum(), x)))
    with pytest.raises(UnsupportedError, match=r"Autograd, in \(root\).*torch.func.grad"):
        compiled(model, x)


@pytest.mark.filterwarnings("ignore:.*nested tensors")
def test_all_that_is_unsupported_is_listed_with_its_module(compiled):
    parts = {
        "spectrum": Function(lambda x: torch.linalg.svdvals(x.diag())),
        "noise": Function(lambda x: x + torch.randn_like(x)),
        "hash": Function(lambda x: x * ((x.abs().long() + 9) * 2**30 % 7)),
        "branch": Function(lambda x: x if x.sum() > 0 else -x),
        "listing": Function(lambda x: x * x.tolist()[0]),
        "selection": Function(lambda x: x * len(x[x > 0])),
        "ragged": Function(lambda x: torch.nested.nested_tensor([x[:2], x]).to_padded_tensor(0.0).sum(0)),
    }
    model = nn.Sequential()
    for name, part in parts.items():
        model.add_module(name, part)
    with pytest.raises(UnsupportedError) as error:
        compiled(model, torch.ones(4))
    assert all(f", in {name}\n" in str(error.value) for name in parts), error.value


def write_through_a_chosen_view(x, n):
    x[n[0]].add_(1)
    return x


@pytest.mark.parametrize(
    "function",
    [
        lambda x, n: x + torch.LongTensor([n[0]]),
        lambda x, n: x + x.new([x[0]]),
        lambda x, n: x + torch.tensor(data=[x[0]]),
        lambda x, n: x[None][:, [n[0]]],
        lambda x, n: x.tensor_split(n)[0].sum(),
        lambda x, n: x + torch.sparse_coo_tensor(n[None], x[:2], (4,), check_invariants=True).to_dense(),
        write_through_a_chosen_view,
    ],
)
def test_a_value_that_pytorch_reads_unseen_does_not_become_a_constant(compiled, function):
    with pytest.raises(UnsupportedError, match=r"in \(root\)"):
        compiled(Function(function), torch.ones(4), torch.tensor([1, 2]))


def in_a_thread(x):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(torch.exp, x).result()


def as_a_c_extension_would(x):
    y = torch.empty_like(x)
    ctypes.memmove(y.data_ptr(), x.data_ptr(), x.nbytes)
    return y


WAYS_AROUND_PYTORCH = {
    "thread": in_a_thread,
    "extension": as_a_c_extension_would,
    "pickle": lambda x: pickle.loads(pickle.dumps(x)),
    "capsule": lambda x: torch.from_dlpack(torch.to_dlpack(x)),
    "text": lambda x: float(f"{x.sum():.3f}"),
    "branch": lambda x: x.cos() if f"{x.sum():.3f}".endswith(".000") and float(f"{x.sum()}") in (0, 10) else x.sin(),
}


@pytest.mark.parametrize("way", WAYS_AROUND_PYTORCH)
@pytest.mark.parametrize("x", [torch.zeros(4), torch.arange(5.0), torch.zeros(4).long(), torch.arange(5)], ids=str)
def test_a_value_that_goes_around_pytorch_does_not_become_a_constant(compiled, way, x):
    model = nn.Sequential(nn.Identity(), Function(lambda x: x + WAYS_AROUND_PYTORCH[way](x)))
    with pytest.raises(UnsupportedError, match=r"outside PyTorch.*, in 1\n"):
        compiled(model, x)


def test_nor_does_a_state_that_goes_around_it(compiled):
    model = Function(lambda x: x * in_a_thread(model.total) + model.total.add_(x))
    model.register_buffer("total", torch.zeros(4))
    with pytest.raises(UnsupportedError, match="outside PyTorch"):
        compiled(model, torch.ones(4))
    assert not model.total.any()


def test_a_blank_that_the_model_fills_in_is_not_stored(compiled, tmp_path):
    def framed(x):
        frame = torch.full((300, 300), -1.0)
        frame[:2, 5:7] = x
        return frame

    program = compiled(Function(framed), torch.ones(2, 2))
    assert_close(program(torch.eye(2)), framed(torch.eye(2)))
    program.save(tmp_path / "saved", goldens=False)
    assert sum(file.stat().st_size for file in (tmp_path / "saved").iterdir()) < 300 * 300


def test_a_model_may_log_its_values_or_accept_only_some(compiled):
    lines, table = [], torch.tensor([[2.0, 3.0]])
    model = Function(lambda x, row: lines.append(f"{x.sum():.3f} {x}") or x * table[row])
    x, row = torch.ones(2), torch.zeros(1).long()
    assert_close(compiled(model, x, row)(-x, row), -table)


def test_an_override_takes_the_place_of_a_way_around_pytorch(compiled, tmp_path):
    model, x = nn.Sequential(Function(in_a_thread), nn.Tanh()), torch.arange(4.0)
    program = compiled(model, x, overrides={"0": lambda self, x: port.apply("exp", x)})
    assert_close(program(-x), model(-x))
    program.save(tmp_path / "saved", goldens=False)
    with pytest.raises(UnsupportedError, match="outside PyTorch"):
        port.load(tmp_path / "saved", device=program.device)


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


def test_one_integer_of_an_input_can_be_an_index(compiled):
    table = torch.arange(24.0).reshape(2, 3, 4)
    model = Function(lambda t: torch.cat([table[t].flatten(), table[1, None, ..., t].flatten(), table[:, t, 2]]))
    program = compiled(model, torch.tensor(0))
    for t in torch.tensor([1, -2]):
        assert_close(program(t), model(t))


def test_a_transformers_mask_stays_an_input_though_the_example_is_causal(compiled):
    torch.manual_seed(0)
    model = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 8), 1, enable_nested_tensor=False).eval()
    x, causal = torch.randn(4, 1, 8), nn.Transformer.generate_square_subsequent_mask(4)
    assert_close(compiled(model, x, causal)(x, causal.T), model(x, causal.T))


def test_rows_go_to_other_experts_than_the_examples(compiled):
    torch.manual_seed(0)
    x, weight = torch.randn(5, 8), torch.randn(3, 8, 4)
    model = Function(lambda x, ends: torch._grouped_mm(x, weight, ends))
    example, other = torch.tensor([[1, 3, 5], [0, 4, 5]], dtype=torch.int32)
    assert_close(compiled(model, x, example)(x, other), model(x, other))


def test_softmax_of_rows_that_are_all_masked(compiled):
    low, model = torch.finfo().min, Function(lambda x: x.softmax(-1).nan_to_num())
    x = torch.tensor([[low, low, low], [low, -torch.inf, low], [-torch.inf] * 3, [low, 1, 2]])
    assert_close(compiled(model, torch.ones(4, 3))(x), model(x))


def test_a_model_under_torch_compile_is_run_as_written(compiled):
    model, x = nn.Linear(4, 3), torch.ones(2, 4)
    assert_close(compiled(torch.compile(model, backend="eager"), x)(-x), model(-x))


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_model_that_cannot_be_watched_is_refused(compiled):
    for model in (nn.LazyLinear(3), nn.Linear(4, 3, device="meta"), torch.jit.script(nn.ReLU())):
        with pytest.raises(InputError, match=r"weight has no values|is TorchScript"):
            compiled(model, torch.ones(2, 4))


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


def test_work_is_cut_to_a_small_binding_limit(compiled, portable_device, limit):
    torch.manual_seed(0)
    table, heads = torch.randn(700, 16), torch.randn(6, 20, 16)
    model = Function(
        lambda i, x: (table[i].exp(), x.T + 1, (x * 2).sum(-1) + 1, x.reshape(6, -1, 16)[:, :20] @ heads.mT)
    )
    inputs = torch.randint(700, (30,)), torch.randn(600, 16)
    program = compiled(model, *inputs)
    limit(portable_device, binding_bytes=6144)
    for got, expected in zip(program(*inputs), model(*inputs), strict=True):
        assert_close(got, expected)

"""What cannot be compiled is refused, and never becomes a constant."""

import ctypes
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn

import port
from port.errors import InputError, UnsupportedError
from tests.compiler.helpers import Function, assert_close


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


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_model_that_cannot_be_watched_is_refused(compiled):
    for model in (nn.LazyLinear(3), nn.Linear(4, 3, device="meta"), torch.jit.script(nn.ReLU())):
        with pytest.raises(InputError, match=r"weight has no values|is TorchScript"):
            compiled(model, torch.ones(2, 4))

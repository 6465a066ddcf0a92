"""Calling a compiled program."""

import contextlib
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

from port.errors import InputError, NonFiniteError
from tests.compiler.helpers import Function, Net, assert_close, ids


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


def test_a_blank_that_the_model_fills_in_is_not_stored(compiled, tmp_path):
    def framed(x):
        frame = torch.full((300, 300), -1.0)
        frame[:2, 5:7] = x
        return frame

    program = compiled(Function(framed), torch.ones(2, 2))
    assert_close(program(torch.eye(2)), framed(torch.eye(2)))
    program.save(tmp_path / "saved", goldens=False)
    assert sum(file.stat().st_size for file in (tmp_path / "saved").iterdir()) < 300 * 300


def test_a_part_may_run_under_vmap_or_raise_and_be_caught(compiled):
    def forward(x):
        with contextlib.suppress(RuntimeError):
            model.layer(x[:, :1])
        return torch.vmap(model.layer)(x) + model.layer(x)

    model = Function(forward)
    model.layer = nn.Linear(4, 3)
    assert compiled(model, torch.ones(2, 4)).verify().passed


def test_the_tail_of_erfc(compiled):
    x = torch.linspace(-5, 8, 99)
    np.testing.assert_allclose(compiled(Function(torch.erfc), x)(x).numpy(), x.double().erfc(), 2e-5)


def test_one_integer_of_an_input_can_choose_where_to_write(compiled):
    model = Function(lambda cache, t, x: cache.__setitem__((slice(None), t), x) or cache * 2)
    program = compiled(model, torch.zeros(2, 5, 3), torch.tensor(0), torch.ones(2, 3))
    given = torch.tensor(-2), torch.arange(6.0).reshape(2, 3)
    assert_close(program(torch.ones(2, 5, 3), *given), model(torch.ones(2, 5, 3), *given))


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


def test_a_result_may_hold_minus_infinity_if_an_input_does(compiled):
    model, x = Function(lambda x, mask: (x + mask).log_softmax(-1)), torch.arange(9.0).reshape(3, 3)
    program, mask = compiled(model, x, torch.zeros(3, 3)), torch.full((3, 3), -torch.inf)
    assert_close(program(x, mask.triu(1)), model(x, mask.triu(1)))
    with pytest.raises(NonFiniteError):
        program(x, mask)


@pytest.mark.parametrize("axes", [(1, 2, 0), (0, 1, 2)])
def test_an_example_that_is_not_contiguous_may_be_viewed(compiled, axes):
    x = torch.arange(24.0).reshape(2, 3, 4).permute(2, 0, 1)
    program, expected = compiled(Function(lambda x: x.permute(axes).view(-1) * 2), x), x.permute(axes).flatten() * -2
    for given in (-x, -x.contiguous()):
        assert_close(program(given), expected)
    assert program.verify().passed


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float8_e5m2, torch.float8_e4m3fn], ids=str)
def test_a_cast_to_a_short_float_rounds_as_pytorchs(compiled, dtype):
    ties = 1 + torch.finfo(dtype).eps * torch.tensor([0.5, 1.5])
    ends = torch.tensor([0, 65519, 65520, 3.4e38, torch.inf, torch.nan])
    x = torch.cat([torch.logspace(-9, 6, 300), ties, torch.finfo(dtype).tiny * (ties - 1), ends])
    x, model = torch.cat([x, -x]), Function(lambda x: x.to(dtype).float())
    np.testing.assert_array_equal(compiled(model, x)(x).numpy(), model(x))


def test_so_does_all_else_that_gives_a_short_float(compiled):
    def forward(x):
        cache = torch.zeros(2, 8, dtype=torch.bfloat16)
        cache[0], cache[1] = x, x.long()
        return (cache + 300).float() + x.half().mul_(3)

    x = torch.linspace(-999, 999, 8)
    program = compiled(Function(forward), x)
    np.testing.assert_array_equal(program(x).numpy(), forward(x))
    assert program.verify().passed


def test_a_model_in_bf16_takes_no_more_dispatches_for_its_casts(compiled):
    def dispatches(dtype):
        model = nn.Sequential(nn.Linear(16, 16), Function(lambda x: x.float().softmax(-1).to(dtype)), nn.Linear(16, 16))
        return [each.kernel for each in compiled(model.to(dtype), torch.ones(2, 16, dtype=dtype)).profile().dispatches]

    assert dispatches(torch.bfloat16) == dispatches(torch.float32)


def test_a_model_under_torch_compile_is_run_as_written(compiled):
    model, x = nn.Linear(4, 3), torch.ones(2, 4)
    assert_close(compiled(torch.compile(model, backend="eager"), x)(-x), model(-x))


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

"""Recording code that is written as video models are: with caches, complex RoPE, and casts of its own."""

import functools

import pytest
import torch
from torch import nn
from torch.nn import functional

import port
from port.verify.reader import open_dump


class CachedAttention(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv, self.turns = nn.Linear(16, 48), None

    def forward(self, x, freqs, cache):
        assert x.dtype == torch.float32
        if self.turns is None:
            self.turns = torch.ones(16).to(x.dtype)
        q, k, v = self.qkv(x * self.turns).chunk(3, -1)
        start = cache["end"].item()
        places = torch.arange(start, start + len(x))
        cache["k"][start : start + len(x)] = self.rotate(k, freqs[places])
        cache["v"].index_copy_(0, places, v.float())
        cache["end"].add_(len(x))
        out = torch.zeros(len(x), 16)
        keys, values = (cache[name][None, : start + len(x)] for name in "kv")
        out[:, :].copy_(functional.scaled_dot_product_attention(self.rotate(q, freqs[places])[None], keys, values)[0])
        return out

    def rotate(self, x, freqs):
        pairs = torch.view_as_complex(x.to(torch.float64).reshape(len(x), -1, 2))
        return torch.view_as_real(pairs * freqs).flatten(1).float()


class Cached(nn.Module):
    def __init__(self):
        super().__init__()
        self.attention = CachedAttention()
        self.freqs = torch.polar(torch.ones(8, 8, dtype=torch.float64), torch.randn(8, 8, dtype=torch.float64))

    def forward(self, x, caches):
        return x + self.attention(x, self.freqs, caches[0])


def run_cached(model):
    caches = [{"k": torch.zeros(8, 16), "v": torch.zeros(8, 16), "end": torch.tensor([0])}]
    return [model(x, caches) for x in torch.randn(2, 4, 16)]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_noise_is_measured_through_a_mutable_cache_and_complex_rope(tmp_path, mode):
    with mode():
        torch.manual_seed(0)
        expected = run_cached(Cached())
        torch.manual_seed(0)
        with port.record(model := Cached().eval(), tmp_path / "dump", measure_noise=True):
            got = run_cached(model)
    torch.testing.assert_close(got, expected, rtol=0, atol=0)
    for call in open_dump(tmp_path / "dump").calls:
        for mode in ("isolated", "accumulated"):
            assert call.output.tolerances[mode]["f32"].l2 < 2e-5
            assert 1e-4 < call.output.f16_noise[mode].l2 < 2e-3


def test_a_module_that_cannot_run_in_float64_keeps_its_other_noise(tmp_path, caplog):
    class OnlyF32(nn.Linear):
        def forward(self, x):
            if x.element_size() != 4:
                raise RuntimeError("this kernel has no float64")
            return super().forward(x)

    with port.record(model := OnlyF32(8, 8).eval(), tmp_path / "dump", measure_noise=True):
        model(torch.randn(4, 8))
    assert list(open_dump(tmp_path / "dump").calls[0].output.tolerances["isolated"]) == ["f16"]
    assert "this kernel has no float64" in caplog.text


class Mixed(nn.Module):
    """The residual stream and the norm stay in f32."""

    def __init__(self):
        super().__init__()
        self.norm, self.fc = nn.LayerNorm(64, elementwise_affine=False), nn.Linear(64, 64)

    def forward(self, x):
        return x + self.fc(self.norm(x).to(self.fc.weight.dtype)).float()


def replay_mixed(folder, weights, precision, x, gain=1):
    replay = port.Replay(folder, precision)

    def block(n):
        norm = replay.watch(f"{n}.norm", lambda x: functional.layer_norm(torch.tensor(x), (64,)).numpy())
        fc = replay.watch(f"{n}.fc", lambda x: gain * x @ weights[f"{n}.fc.weight"].T + weights[f"{n}.fc.bias"])
        return replay.watch(str(n), lambda x: x + fc(norm(x)))

    replay.watch("(root)", lambda x: functools.reduce(lambda x, n: block(n)(x), range(8), x))(x)
    return replay


@pytest.mark.parametrize("measure_noise", [False, True])
@pytest.mark.parametrize("autocast", [False, True])
def test_a_recording_in_bf16_passes_a_right_port_and_fails_a_wrong_one(tmp_path, autocast, measure_noise):
    torch.manual_seed(0)
    model, x = nn.Sequential(*(Mixed() for _ in range(8))).eval(), torch.randn(9, 64)
    weights = {name: tensor.numpy().copy() for name, tensor in model.state_dict().items()}
    with (
        port.record(model if autocast else model.bfloat16(), tmp_path / "dump", measure_noise=measure_noise),
        torch.autocast("cpu", torch.bfloat16, enabled=autocast),
    ):
        model(x)
    for precision in ("f16", "f32"):
        right = replay_mixed(tmp_path / "dump", weights, precision, x.numpy())
        assert right.passed, str(right)
        assert replay_mixed(tmp_path / "dump", weights, precision, x.numpy(), gain=1.04).first_failure == "0.fc"
    assert "recorded in bf16" in str(right)

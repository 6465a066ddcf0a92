import json

import numpy as np
import pytest
import torch
from torch import nn

from port.errors import GoldenError
from port.verify.headroom import Headroom
from port.verify.reader import open_dump
from port.verify.recording import record
from port.verify.tolerances import nominal
from tests.verify.helpers import Toy, record_toy


def test_repeated_calls_and_nested_outputs_are_stored_in_order(tmp_path):
    dump = open_dump(record_toy(tmp_path / "dump"))
    body = ["body", "body.0", "body.1", "body.2"]
    assert [call.module for call in dump.calls] == ["(root)", "embed", *body, *body]
    assert list(dump.calls[0].tensors) == ["in.0", "out.logits", "out.extras.0", "out.extras.1"]
    assert dump.calls[0].scalars == {"in.scale": 2.0}
    assert dump.modules["body.0"][1].parent is dump.modules["body"][1]
    np.testing.assert_array_equal(2 * dump.tensors["body@1.out"].array, dump.tensors["(root)@0.out.logits"].array)


def test_an_input_is_stored_before_it_is_changed_in_place(tmp_path):
    relu = open_dump(record_toy(tmp_path / "dump")).modules["body.1"][0]
    assert relu.input.array.min() < 0 == relu.output.array.min()


def test_patterns_choose_modules_with_their_contents(tmp_path):
    dump = open_dump(record_toy(tmp_path / "dump", include="toy.body", exclude=["*.1"], prefix="toy"))
    assert set(dump.modules) == {"toy.body", "toy.body.0", "toy.body.2"}
    assert "toy.embed.out" in dump.peaks


def test_noise_is_measured_without_disturbing_the_run(tmp_path):
    class Counting(nn.Linear):
        def forward(self, x, cache):
            cache["total"] += super().forward(x)
            return cache["total"]

    model, cache = Counting(64, 64).eval(), {"total": torch.zeros(8, 64)}
    x = torch.randn(8, 64)
    with torch.no_grad(), record(model, tmp_path / "dump", measure_noise=True):
        model(x, cache)
    torch.testing.assert_close(cache["total"], x @ model.weight.T + model.bias)
    out = open_dump(tmp_path / "dump").calls[0].output
    assert 1e-3 < out.tolerance("f16").l2 < nominal("f16").l2
    assert out.tolerance("f32").l2 < nominal("f32").l2


def test_an_ill_conditioned_layer_earns_a_wide_limit(tmp_path):
    norm = nn.LayerNorm(64).eval()
    with record(norm, tmp_path / "dump", measure_noise=True):
        norm(100 + torch.randn(8, 64))
    assert open_dump(tmp_path / "dump").calls[0].output.tolerance("f16").l2 > 10 * nominal("f16").l2


def test_headroom_names_a_tensor_that_overflows_though_it_is_not_stored(tmp_path):
    model = Toy()
    model.body[0].weight.data *= 1e6
    headroom = Headroom.of(open_dump(record_toy(tmp_path / "dump", model, include="embed")))
    assert not headroom.safe
    assert "NOT safe: body.0.out" in headroom.describe()
    assert Headroom.of(open_dump(record_toy(tmp_path / "dump"))).safe


def test_a_failed_or_empty_recording_leaves_the_old_dump_and_no_hooks(tmp_path):
    folder, model = record_toy(tmp_path / "dump"), Toy()
    with pytest.raises(RuntimeError, match="shapes"), record(model, folder):
        model(torch.zeros(3))
    with pytest.raises(GoldenError, match="Nothing was recorded"):
        record_toy(folder, model, include="decoder")
    assert [path.name for path in tmp_path.iterdir()] == ["dump"]
    assert len(open_dump(folder).calls) == 10
    assert not any(part._forward_hooks or part._forward_pre_hooks for part in model.modules())


def test_the_raw_files_are_enough_to_start_a_port(tmp_path):
    raw = record_toy(tmp_path / "dump", prefix="toy", raw=True) / "raw"
    index = json.loads((raw / "index.json").read_text())
    entries = index["tensors"] | index["weights"]
    read = {name: np.fromfile(raw / e["file"], e["dtype"]).reshape(e["shape"]) for name, e in entries.items()}
    got = read["toy.embed@0.in.0"] @ read["toy.embed.weight"].T + read["toy.embed.bias"]
    np.testing.assert_allclose(got, read["toy.embed@0.out"], atol=1e-5)
    record_toy(tmp_path / "dump")
    assert not raw.exists()

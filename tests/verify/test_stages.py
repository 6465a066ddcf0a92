"""`port dump-goldens`, then `port verify`, on the model's own stages."""

import dataclasses
import shutil
from xml.etree import ElementTree

import numpy as np
import pytest
import torch

from port.io import read_tensors
from port.models.lingbot.checkpoint.opening import open_checkpoint
from port.models.lingbot.checkpoint.ported import save_ported
from port.models.lingbot.config import Settings
from port.models.lingbot.networks import cache
from port.models.lingbot.reference.pipeline import Reference
from port.models.wan_vae import layers as vae_layers
from port.nn import layers
from port.verify import session
from port.verify.reader import open_dump
from port.verify.recording import record
from tests.verify.helpers import MODEL_STAGES, ORACLE, port, report

pytestmark = pytest.mark.portable


def verdicts(found):
    return {stage["name"]: stage["verdict"] for stage in found["stages"]}


def results(found):
    return [result for stage in found["stages"] for result in stage["results"]]


@pytest.mark.slow
def test_every_stage_of_the_hybrid_verifies(hybrid, portable, tmp_path):
    found = report(tmp_path, "verify", "--goldens", hybrid, "--junit", tmp_path / "junit.xml")
    assert verdicts(found) == dict.fromkeys(MODEL_STAGES, "pass")
    assert (found["passed"], found["first_failure"], found["headroom"]["f16_safe"]) == (True, None, True)
    assert 0 < found["coverage"]["compared"] < found["coverage"]["outputs"] == len(open_dump(hybrid).outputs)
    assert found["suspicious"] == []
    assert {"cached keys", "carried frames", "state"} <= {result["label"] for result in results(found)}
    late_block = [result["mode"] for result in results(found) if result["tensor"] == "blocks.1@13.out"]
    assert late_block == ["isolated", "accumulated"]
    assert len(ElementTree.parse(tmp_path / "junit.xml").findall("testcase")) == len(MODEL_STAGES)


def test_the_dit_verifies_at_f32(hybrid, portable):
    table = port("verify", "block", "forward", "--goldens", hybrid, "--precision", "f32", "--depth")
    assert table.count("blocks.0 ") == 15


def test_a_rollout_at_int8_passes_a_tolerance_of_its_own_size(hybrid, portable, tmp_path):
    found = report(tmp_path, "verify", "rollout", "--goldens", hybrid, "--precision", "int8")
    for result in results(found):
        assert result["limit"]["l2"] / 4 < result["error"]["l2"] < result["limit"]["l2"], result["tensor"]


def test_the_stages_follow_a_clean_pass_on_the_newest_frame_after_fewer_steps(dump_sampled, portable, tmp_path):
    stages = ["rope", "attention", "sampler", "forward"]
    sizes = ["--max-area", 1800, "--frames", 21, "--chunk-size", 2, "--window", 4, "--sink", 1, "--steps", "0,last"]
    cuts = ["--clean-pass", "newest", "--timestep-indices", "0,500"]
    folder = dump_sampled(
        *stages, "--checkpoint", ORACLE / "checkpoint", "--camera", ORACLE / "cases" / "window", *sizes, *cuts
    )
    frames = [call.output.array.shape[1] for call in open_dump(folder).matching("patch_embedding")]
    assert frames == [2, 1, 2, 1, 2, 2, 1]
    assert verdicts(report(tmp_path, "verify", "--goldens", folder)) == dict.fromkeys(stages, "pass")


def test_a_sample_covers_every_stage_and_reproduces_the_oracle(dump_sampled, portable, tmp_path):
    case = ORACLE / "cases" / "window"
    folder = dump_sampled(*MODEL_STAGES, "--checkpoint", ORACLE / "checkpoint", "--case", case)
    dump = open_dump(folder)
    assert [call.where for call in dump.matching("blocks.#.self_attn")] == [{"chunk": 6, "step": 0}]
    latents = np.concatenate([call.output.array for call in dump.modules["rollout"]], axis=1)
    np.testing.assert_allclose(latents, read_tensors(case / "expected.safetensors")["latents"], atol=1e-4)

    found = report(tmp_path, "verify", "--goldens", folder)
    assert verdicts(found) == dict.fromkeys(MODEL_STAGES, "pass") | {"ssm-block": "skipped"}
    for result in found["stages"][-1]["results"]:
        error = result["error"]
        assert error["l2"] < (5e-3 if result["tensor"].endswith("latents") else 255 / 10 ** (50 / 20) / error["rms"])


def test_only_replays_one_module(hybrid, portable, tmp_path):
    found = report(tmp_path, "verify", "--goldens", hybrid, "--only", "blocks.0.ffn.2")
    assert {result["module"] for result in results(found)} == {"blocks.0.ffn.2"}
    assert "holds no module blocks.7" in port("verify", "--goldens", hybrid, "--only", "blocks.7", status=2)
    assert "name its parent" in port("verify", "--goldens", hybrid, "--only", "blocks.0.ffn.1", status=2)


def test_a_dropped_bias_is_traced_to_its_leaf(hybrid, portable, tmp_path, monkeypatch):
    build = layers.Linear.__init__

    def forgetful(self, w, *names, **options):
        build(self, w, *names, **options)
        if (w.path, names) == ("blocks.1.ffn", ("2",)):
            self.bias = w.device.upload(np.zeros(self.bias.shape, np.float32))

    monkeypatch.setattr(layers.Linear, "__init__", forgetful)
    found = report(tmp_path, "verify", "ffn", "head", "forward", "--goldens", hybrid, status=1)
    assert (found["first_failure"], found["cause"]["kind"]) == ("blocks.1.ffn.2", "bias")
    assert verdicts(found) == {"ffn": "FAIL", "head": "pass", "forward": "FAIL"}


def test_a_wrong_eviction_fails_only_where_the_cache_is_full(hybrid, portable, tmp_path, monkeypatch):
    monkeypatch.setattr(cache.KVCache, "slot", lambda self, frame: frame % self.slots)
    found = report(tmp_path, "verify", "attention", "--goldens", hybrid, status=1)
    assert found["first_failure"] == "blocks.0.self_attn"
    assert {result["where"]["chunk"] for result in results(found) if not result["passed"]} == {2}


def test_a_stage_that_raises_does_not_lose_the_others(hybrid, portable, tmp_path, monkeypatch):
    monkeypatch.setattr(vae_layers.Stream, "push", lambda *_: 1 / 0)
    found = report(tmp_path, "verify", "sampler", "vae-decode", "head", "--goldens", hybrid, status=1)
    assert verdicts(found) == {"head": "pass", "sampler": "pass", "vae-decode": "ERROR"}
    assert "ZeroDivisionError" in found["stages"][-1]["error"]


def test_a_stale_or_partial_dump_is_bad_input(hybrid, portable, monkeypatch):
    monkeypatch.setattr(session, "open_device", None)  # it is refused before any work
    assert "is stale" in port("verify", "--goldens", hybrid, "--checkpoint", ORACLE / "checkpoint", status=2)
    assert "port dump-goldens exact-conv" in port("verify", "exact-conv", "--goldens", hybrid, status=2)
    assert "Did you mean attention?" in port("verify", "atention", "--goldens", hybrid, status=2)


@pytest.mark.parametrize(
    "flags", [["--blocks", "2"], ["--chunks", "x"], ["--steps", "3-1"], ["--torch-device", "npu9"]]
)
def test_a_bad_choice_is_refused_and_leaves_nothing(flags, tmp_path):
    assert flags[1] in port("dump-goldens", "ffn", *flags, "-o", tmp_path / "dump", status=2)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("include", "passing"),
    [("*", {"attention", "block", "forward"}), ("blocks.0", {"attention", "cross-attention", "ffn"})],
)
def test_a_recording_with_only_upstreams_modules_verifies(include, passing, portable, tmp_path):
    """Nothing says what the cache held or where a call lies in the clip, so the replay must work that out."""
    dit, settings = Reference(open_checkpoint(ORACLE / "checkpoint")).dit, Settings(chunk_size=1, window=2, sink=1)
    ours_only = ["*.attend", "*.rope_?", "*modulate*"]
    torch.manual_seed(0)
    text, memory = torch.randn(5, 64), dit.new_cache(3, 6, settings)
    with record(dit, tmp_path / "dump", include, ours_only, settings=settings):
        for frame in range(3):
            rays = torch.randn(6, 1536)
            for t in (833, 0):
                dit(torch.randn(36, 1, 4, 6), t, rays, text=text, cache=memory, first_frame=frame, clean=not t)

    found = report(tmp_path, "verify", "--goldens", tmp_path / "dump", "--checkpoint", ORACLE / "checkpoint")
    assert passing <= {name for name, verdict in verdicts(found).items() if verdict == "pass"}
    assert any(stage["notes"] for stage in found["stages"]) == (include != "*")
    port("verify", "ffn", "--goldens", tmp_path / "dump", status=1)  # the default weights are not these


def test_compare_names_the_one_weight_in_which_two_checkpoints_differ(dump_sampled, tmp_path):
    checkpoint, name = open_checkpoint(), "blocks.0.cross_attn.o.weight"
    weight = checkpoint.dit[name].copy()
    weight[3, 5] += 0.05
    save_ported(dataclasses.replace(checkpoint, dit={**checkpoint.dit, name: weight}), tmp_path / "changed")
    flags = ["block", "--max-area", 1800, "--frames", 5]
    dumps = dump_sampled(*flags), dump_sampled(*flags, "--checkpoint", tmp_path / "changed")
    assert report(tmp_path, "compare", *dumps, status=1)["first_failure"] == "blocks.0.cross_attn.o"

    for sample, advice in [(["--blocks", 1], "--blocks 0"), (["--chunk-size", 1], "--chunks 0")]:
        lacking = [dump_sampled(*flags, *sample, *source) for source in ([], ["--checkpoint", tmp_path / "changed"])]
        assert f"Dump both again with {advice}" in port("compare", *lacking, status=1)

    shutil.rmtree(tmp_path / "changed")
    assert "if it has moved" in port("verify", "--goldens", dumps[1], status=2)

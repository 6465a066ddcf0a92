import itertools
import json
import statistics

import numpy as np
import pytest
import torch

from port.bench.pytorch import run_in_pytorch
from port.models.lingbot.bench import e2e
from port.models.lingbot.checkpoint.synth import PRESETS, synthesize
from port.models.lingbot.config import Settings
from port.models.lingbot.reference.baselines_compiled import compile_decoder
from port.models.lingbot.reference.pipeline import Reference
from port.ops.elementwise import activate
from tests.cli.harness import run


def bench(tmp_path, *flags, torch_device="cpu"):
    small = ["--preset", "tiny", "--chunks", 3, "--max-area", 1200]
    outcome = run("bench", "e2e", *small, "--json", tmp_path / "e2e.json", "--torch-device", torch_device, *flags)
    assert outcome.exit_code == 0, outcome.output
    return outcome.output, json.loads((tmp_path / "e2e.json").read_text())


@pytest.mark.portable
@pytest.mark.slow
def test_the_report_has_our_figures_and_both_of_pytorchs_rows(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHDYNAMO_DISABLE", "1")  # compiling for a CPU takes a minute
    text, report = bench(tmp_path, "--small-text-encoder")
    assert report["seconds_per_chunk"] == statistics.median(report["chunk_seconds"][i] for i in report["timed_chunks"])
    assert report["torch_seconds_per_chunk"] == report["torch"]["upstream"]["seconds_per_chunk"]
    assert report["torch_best_seconds_per_chunk"] == report["torch"]["best"]["seconds_per_chunk"]
    assert report["kernel_seconds"] == pytest.approx(sum(row["seconds"] for row in report["profile"]))
    assert report["peak_gpu_bytes"] > 1 << 20
    assert {"linear", "attention", "conv"} <= {row["kernel"].split()[0] for row in report["profile"]}
    assert "chunk 2, counted from 0" in text


def test_the_profile_is_of_the_chunks_that_were_timed(portable_device):
    def chunks():
        for index in itertools.count():
            activate(portable_device.upload(np.zeros(4 * (index + 1), np.float32)), "relu")
            yield index

    profiles = e2e._profiles(portable_device, chunks(), range(2, 4), lambda: None)
    assert [row["bytes"] for (row,) in profiles] == [2 * 16 * 3, 2 * 16 * 4]


@pytest.mark.portable
@pytest.mark.slow
def test_our_figures_survive_pytorchs_failure(tmp_path):
    text, report = bench(tmp_path, "--torch", "upstream", torch_device="abacus")
    assert report["torch_seconds_per_chunk"] is None
    assert len(report["chunk_seconds"]) == 3
    assert "not timed" in text
    assert "abacus" in report["torch"]["upstream"]["error"]


def test_a_task_that_fails_or_crashes_spares_the_others():
    tasks = [(f"tests.bench.tasks:{name}", {}) for name in ("fail", "crash")]
    failed, crashed, last = run_in_pytorch([*tasks, ("tests.bench.tasks:talk", {"word": "hello"})], "cpu")
    assert "bad shape" in failed["error"]
    assert "out of luck" in crashed["error"]
    assert last["word"] == "hello"


@pytest.mark.parametrize(
    ("chunks", "window", "expected"),
    [(12, 18, [8, 9, 10, 11]), (12, 40, [10, 11]), (10, -1, [8, 9]), (8, 18, [5, 6, 7]), (3, 18, [2]), (6, -1, [5])],
)
def test_which_chunks_are_timed(chunks, window, expected):
    assert list(e2e.timed_chunks(chunks, Settings(window=window))) == expected


def test_the_channels_last_decoder_gives_the_references_pixels():
    vae = Reference(synthesize(PRESETS["tiny"])).vae
    latents = torch.randn(16, 3, 3, 5, generator=torch.Generator().manual_seed(0))
    expected = list(vae.decode(latents, {}))[1:]
    stream = {}
    list(vae.decode(latents[:, :1], stream))
    compile_decoder(vae.decoder)
    with torch.compiler.set_stance("force_eager"):
        torch.testing.assert_close(list(vae.decode(latents[:, 1:], stream)), expected, atol=2e-5, rtol=0)

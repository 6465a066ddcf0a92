"""The released sizes, in dry runs for a discrete GPU with matrix units."""

import copy
import dataclasses

import numpy as np
import pytest

from port.gpu import MatrixShape
from port.gpu.checked.checker import Gatherer
from port.gpu.dry import dry_device
from port.models.lingbot import advice
from port.models.lingbot.bench.e2e import with_any_decoder
from port.models.lingbot.checkpoint.synth import PRESETS, synthesize
from port.models.lingbot.condition import finishes_late
from port.models.lingbot.config import Settings
from port.models.lingbot.dry_run import Run
from port.models.lingbot.networks.placement import FILMS, START_WEIGHTS
from port.models.lingbot.networks.quantized import Balances, ByteCache
from port.models.lingbot.simulation import Start
from port.models.wan_vae.layers import DECODER_FRAMES, ENCODER_FRAMES
from port.planner.plan import plan_memory

GIB = 1 << 30


@pytest.fixture
def standard_run(portable_device):
    gpu = copy.copy(portable_device)
    gpu.hardware = dataclasses.replace(gpu.hardware, kind="discrete", vendor="nvidia")
    gpu.checker = Gatherer(gpu.checker, lambda: None)  # nothing runs, so tiles are taken on trust
    gpu.f16, gpu.kernels, gpu.matrix = True, "matrix", MatrixShape(16, 16, 16, 32)
    sizes = {"buffer_bytes": 4 * GIB, "binding_bytes": 2 * GIB, "workgroup_bytes": 48 << 10}
    gpu.limits = dataclasses.replace(gpu.limits, **sizes, work=2e12, loop_iterations=None)

    def make(preset, latent_frames=40):
        checkpoint = synthesize(PRESETS[preset], dtype=np.float16)
        start = Start(np.zeros((480, 832, 3), np.uint8), np.zeros(300, np.int32), np.ones(4), 464, 832, latent_frames)
        return Run(checkpoint, gpu, "f16", start, checkpoint.defaults)

    return make


def test_without_a_budget_the_small_model_takes_under_12_gib_at_any_length(standard_run):
    short, long = (standard_run("1.3b", frames).dry_run().peak for frames in (40, 400))
    assert 10 * GIB < short == long < 12 * GIB


def test_the_smallest_picture_that_is_finished_late_adds_nothing_to_the_peak(standard_run, monkeypatch):
    run = standard_run("1.3b", 39)
    assert [finishes_late(height, 384, run.checkpoint.config.vae) for height in (240, 256)] == [False, True]
    run = dataclasses.replace(
        run,
        checkpoint=with_any_decoder(run.checkpoint, "tiny", None),
        precision="int8",
        start=dataclasses.replace(run.start, height=256, width=384),
        settings=Settings(quality="fast").over(run.settings),
    )
    late = run.dry_run().peak
    monkeypatch.setattr("port.models.lingbot.simulation.finishes_late", lambda *_: False)
    assert late - run.dry_run().peak < 4096  # bytes, of 2.4 GiB


def test_in_int8_it_takes_under_8_gib_and_a_cache_with_no_window_leaves_no_buffers_behind(standard_run):
    run = dataclasses.replace(standard_run("1.3b"), precision="int8")
    assert 6 * GIB < run.dry_run().peak < 8 * GIB

    device = dry_device(run.device)
    balance, q = device.empty((12, 128), "f32"), device.empty((6032, 12, 128), "i8")
    q_scales, scales = device.empty((6032, 12), "f32"), device.empty((6032,), "f32")
    cache = ByteCache(Balances(balance, balance), frame_tokens=1508, slots=60, sink=0, dtype="f16")
    for end_frame in range(4, 61, 4):
        cache.attend_rounded(q, q_scales, scales, end_frame)
    assert device.memory.idle < 8 * cache.k.nbytes


@pytest.mark.parametrize(("preset", "budget"), [("1.3b", int(7.25 * GIB)), ("14b", int(23.25 * GIB))])
def test_the_released_models_fit_common_cards_with_their_idle_buffers(standard_run, preset, budget, caplog):
    run = standard_run(preset)
    plan = plan_memory(run, budget, run.dry_run())
    assert 0.95 * budget < run._act(dry_device(run.device), plan.evicted, brief=False).peak <= budget
    assert not plan.bytes_of(DECODER_FRAMES) + plan.bytes_of(ENCODER_FRAMES)
    advice.announce(run, plan, budget)
    assert "--precision int8 would be much faster" in caplog.text


def test_int8_streams_nothing_on_a_card_with_8_gib_free(standard_run):
    run = dataclasses.replace(standard_run("1.3b"), precision="int8")
    plan = plan_memory(run, int(7.25 * GIB), run.dry_run())
    assert {item.kind for item in plan.evicted} <= {START_WEIGHTS, FILMS}

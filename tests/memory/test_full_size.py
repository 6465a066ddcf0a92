"""The released sizes, rehearsed for a discrete GPU with matrix units."""

import copy
import dataclasses

import numpy as np
import pytest

from port.gpu import MatrixShape
from port.gpu.device import Device
from port.gpu.dry import DryDevice
from port.models.lingbot.checkpoint.synth import PRESETS, synthesize
from port.models.lingbot.networks.cache import Balances, ByteCache
from port.models.planner import plan_memory
from port.models.rehearsal import Run, rehearse
from port.models.simulation import Start
from port.nn.placement import Kind, Placement

GIB = 1 << 30


@pytest.fixture
def standard_run(portable_device):
    gpu = copy.copy(portable_device)
    gpu.is_cpu, gpu.f16, gpu.kernels, gpu.matrix = False, True, "matrix", MatrixShape(16, 16, 16, 32)
    sizes = {"buffer_bytes": 4 * GIB, "binding_bytes": 2 * GIB, "workgroup_bytes": 48 << 10}
    gpu.limits = dataclasses.replace(gpu.limits, **sizes, work=2e12, loop_iterations=None)

    def make(preset, latent_frames=40):
        checkpoint = synthesize(PRESETS[preset], dtype=np.float16)
        start = Start(np.zeros((480, 832, 3), np.uint8), np.zeros(300, np.int32), np.ones(4), 464, 832, latent_frames)
        return Run(checkpoint, gpu, "f16", start, checkpoint.defaults)

    return make


def test_without_a_budget_the_small_model_takes_under_12_gib_at_any_length(standard_run, monkeypatch):
    monkeypatch.setattr(DryDevice, "empty", Device.empty)  # idle buffers stay, as they do in a run with no budget
    short, long = (rehearse(standard_run("1.3b", frames), Placement()) for frames in (40, 400))
    assert 10 * GIB < short == long < 12 * GIB


def test_in_int8_it_takes_under_8_gib_and_a_cache_with_no_window_leaves_no_buffers_behind(standard_run, monkeypatch):
    monkeypatch.setattr(DryDevice, "empty", Device.empty)
    run = dataclasses.replace(standard_run("1.3b"), precision="int8")
    assert 6 * GIB < rehearse(run, Placement()) < 8 * GIB

    device = DryDevice(run.device)
    balance, q = device.empty((12, 128), "f32"), device.empty((6032, 12, 128), "f16")
    cache = ByteCache(Balances(balance, balance), frame_tokens=1508, slots=60, sink=0, dtype="f16")
    for end_frame in range(4, 61, 4):
        cache.attend(q, end_frame)
    assert device.memory.idle < 8 * cache.k.nbytes


@pytest.mark.parametrize(("preset", "budget"), [("1.3b", 8 * GIB), ("14b", 24 * GIB)])
def test_the_released_models_fit_common_cards(standard_run, preset, budget):
    run = standard_run(preset)
    plan = plan_memory(run, budget)
    assert 0.9 * budget < rehearse(run, plan.placement) <= budget
    assert not plan.bytes_of(Kind.DECODER_FRAMES)

import dataclasses
import gc
import subprocess
import sys
from concurrent.futures import Future

import numpy as np
import pytest

from port.errors import DeviceError
from port.gpu import Device, Dispatch, OverrunError, open_device, shaders, uploads
from port.gpu.choosing import choose_adapter
from port.ops.attention import attention
from port.ops.elementwise import add
from port.ops.linear import linear
from tests.conftest import device_for
from tests.ops.helpers import error, exact, normal, upload

pytestmark = pytest.mark.kernels

COPY = """
struct Params { n: u32 }
var<uniform> p: Params;
var<storage, read> x: array<u32>;
var<storage, read_write> y: array<u32>;
@compute @workgroup_size(64)
fn main(@builtin(local_invocation_index) i: u32) { if i < p.n { y[i] = x[i]; } }
"""


@pytest.fixture
def copy(tmp_path, device):
    def run(x, n):
        y = device.empty(x.shape, x.dtype)
        device.run(tmp_path / "copy.wgsl", (1,), {"x": x, "y": y}, {"n": n})
        return y.numpy()

    (tmp_path / "copy.wgsl").write_text(COPY)
    return run


def test_bits_that_are_nan_in_f16_survive(device, copy):
    bits = np.uint16([0x7C01, 0xFFFF, 0x8000, 0x0001])
    assert (copy(device.upload(bits.view(np.float16)), 2).view(np.uint16) == bits).all()


def test_an_unwritten_output_is_nan(device, copy):
    assert np.isnan(copy(device.upload(np.ones(10, np.float32)), 7)).tolist() == [False] * 7 + [True] * 3


def test_a_write_past_the_end_is_reported(device, copy):
    with pytest.raises(OverrunError, match="y was written 8 bytes past its end"):
        copy(device.upload(np.ones(20, np.float32))[:10], 12)


def test_views_that_start_off_the_binding_alignment(device):
    x = normal(9, 3, dtype=np.float32)
    X = device.upload(x)
    assert (add(X[1:4], X[5:8]).numpy() == x[1:4] + x[5:8]).all()
    assert (device.upload(x.astype(np.float16))[1:2].numpy() == x[1:2].astype(np.float16)).all()


def test_buffers_are_reused_even_after_dying_in_a_cycle(device):
    cycle = [device.empty((12345,), "f32")]
    cycle.append(cycle)
    del cycle
    gc.collect()
    held = device.memory.held
    assert (device.upload(np.ones(12345, np.float32)).numpy() == 1).all()
    assert device.memory.held == held
    device.trim()
    assert device.memory.held <= held - 4 * 12345


def test_repeated_work_meets_the_same_buffers_in_whatever_order_they_came_back(device):
    lent = set()
    for order in ([0, 1, 2], [2, 0, 1], [1, 2, 0]):
        tensors = [device.empty((4321,), "f32") for _ in order]
        lent.add(tuple(tensor.allocation.buffer.serial for tensor in tensors))
        for index in order:
            tensors[index] = None
    assert len(lent) == 1


def test_a_compile_error_shows_the_line(device, tmp_path):
    (tmp_path / "bad.wgsl").write_text(COPY.replace("x[i]", "nowhere"))
    with pytest.raises(DeviceError, match=r"(?s)does not compile.*y\[i\] = nowhere"):
        device.run(tmp_path / "bad.wgsl", (1,), {}, {"n": 1})


def test_an_error_on_a_compilers_thread_is_raised_where_the_kernel_is_needed(device, tmp_path):
    (tmp_path / "wide.wgsl").write_text(COPY.replace("workgroup_size(64)", "workgroup_size(8000)"))
    x, y = device.upload(np.arange(4, dtype=np.uint32)), device.empty((4,), "u32")
    pipeline = device._pipeline(Dispatch(tmp_path / "wide.wgsl", (1,), {"x": x, "y": y}))
    while not pipeline.compiled.done():
        assert x.numpy()[3] == 3
    with pytest.raises(DeviceError, match=r"(?s)wide.wgsl does not compile.*8000"):
        device.run(tmp_path / "wide.wgsl", (1,), {"x": x, "y": y}, {"n": 4})
        y.numpy()
    assert x.numpy()[3] == 3


@pytest.mark.matrix
def test_a_compilers_thread_leaves_the_errors_of_others_alone(monkeypatch):
    device = device_for("matrix")
    from wgpudawn.backends.dawn._api import error_handler

    def as_another_thread_fails(*arguments, real=shaders.create_pipeline):
        error_handler.handle_error("OutOfMemory", "not ours")
        return real(*arguments)

    monkeypatch.setattr(shaders, "create_pipeline", as_another_thread_fails)
    pipeline = shaders.build(device._native, "good", COPY, {})
    assert pipeline.compiled.result().label == "good"
    with pytest.raises(DeviceError, match="not ours"):
        device.synchronize()


def test_exit_drops_the_kernels_that_no_thread_has_begun():
    script = (
        "import time; from port.gpu.shaders import _COMPILERS\n"
        "for n in range(64): _COMPILERS.submit(time.sleep, 0.5)\n"
        "_COMPILERS.submit(print, 'compiled'); print('queued')"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["queued"]


def test_a_dropped_kernel_compiles_when_it_is_needed(device):
    pipeline = dataclasses.replace(shaders.build(device._native, "copy", COPY, {}), compiled=Future())
    pipeline.compiled.cancel()
    assert pipeline.wait().label == "copy"


def test_a_tensor_too_large_is_a_message(device):
    with pytest.raises(DeviceError, match="--max-area"):
        device.empty((device.limits.buffer_bytes // 4 + 64,), "f32")


def test_running_out_of_memory_is_a_message(device, monkeypatch):
    def refuse(**_):
        raise RuntimeError("Not enough memory left.")

    monkeypatch.setattr(device._native, "create_buffer", refuse)
    with pytest.raises(DeviceError, match="out of memory"):
        device.empty((54321,), "f32")


def test_choosing_an_adapter(device):
    name, runtime = device.adapter.name, device.adapter.runtime
    assert choose_adapter(name[:5].upper(), runtime).name == name
    with pytest.raises(DeviceError, match="No adapter matches --device '99'"):
        open_device("99")


def test_a_gpu_with_16_kib_of_workgroup_memory_gets_smaller_tiles(portable_device):
    adapter = choose_adapter(None, "wgpu")
    adapter.native.limits["max-compute-workgroup-storage-size"] = 16384  # the runtime now refuses larger kernels
    limits = dataclasses.replace(adapter.hardware.limits, workgroup_bytes=16384)
    hardware = dataclasses.replace(adapter.hardware, kind="discrete", limits=limits)
    small = Device(dataclasses.replace(adapter, hardware=hardware), guarded=True)
    x = normal(128, 1, 128)
    (X,) = upload(small, x)
    flat = exact(x[:, 0])
    assert error(linear(X.reshape(128, 128), X.reshape(128, 128), dtype="f32"), flat @ flat.T) < 2e-6
    assert error(attention(X, X, X, dtype="f32"), ((flat @ flat.T / 128**0.5).softmax(-1) @ flat)[:, None]) < 5e-6


@pytest.mark.parametrize("threads", [True, False])
def test_large_uploads_go_round_the_ring_and_keep_their_place_among_the_kernels(device, monkeypatch, threads):
    monkeypatch.setattr(uploads, "_PIECE", 1 << 20)
    device = device.twin()
    if not threads:
        device.executor._uploads._threads.shutdown()
    first, second = np.random.default_rng(0).integers(0, 1 << 32, (2, (5 << 18) + 3), np.uint32)
    tensor = device.upload(first)
    before = device.empty(tensor.shape, "u32")
    device.copy(tensor, before)
    device.write(tensor, second)
    assert np.array_equal(before.numpy(), first)
    assert np.array_equal(tensor.numpy(), second)


def test_a_gpu_compiles_our_kernels_without_index_checks(portable_device, monkeypatch):
    from wgpu.backends.wgpu_native._api import libf

    trusted, calls = libf.wgpuDeviceCreateShaderModuleTrusted, []
    monkeypatch.setattr(libf, "wgpuDeviceCreateShaderModuleTrusted", lambda *a: calls.append(a[2]) or trusted(*a))
    monkeypatch.setattr(portable_device, "hardware", dataclasses.replace(portable_device.hardware, kind="discrete"))
    monkeypatch.setattr(portable_device, "_pipelines", {})
    x = portable_device.upload(np.arange(9, dtype=np.float32))
    assert add(x, x).numpy().tolist() == list(range(0, 18, 2))
    assert calls == [0]

"""A porter's own kernels keep within their tensors on both runtimes, and find workgroup memory zeroed."""

import threading

import numpy as np
import pytest

from port.errors import DeviceError
from port.gpu import runtimes, shaders
from port.gpu.sandbox import sandboxed
from port.ops.linear import linear
from tests.ops.helpers import normal

pytestmark = pytest.mark.kernels

HEADER = """
struct Params { far: u32 }
var<uniform> p: Params;
var<storage, read> x: array<u32>;
var<storage, read_write> y: array<u32>;
"""
DIRTY = """
const N = 8;
struct Tally { count: atomic<u32>, rows: array<array<vec2<u32>, N>, 1 << 3> }
alias Left = array<u32, N * N>;
var<workgroup> left: Left;
var<workgroup> tally: Tally;
struct Ids { @builtin(local_invocation_index) at: u32 }
@compute @workgroup_size(N, 8,)
fn main(%s @builtin(local_invocation_id) id: vec3u, @builtin(workgroup_id) group: vec3u) {
    let i = id.x + 8u * id.y;
    y[64u * group.x + i] = left[63u - i] + tally.rows[id.x][id.y].y + atomicLoad(&tally.count) + x[0];
    workgroupBarrier();
    left[i] = 1000u;
    tally.rows[id.y][id.x] = vec2(1000u);
    atomicAdd(&tally.count, 1u);
}
"""
STRAY = """
const N = 4u;
var<workgroup> grid: array<array<u32, N>, 2>;
fn put(to: ptr<function, array<u32, N>>, at: u32) { (*to)[at] = 5u; }
@compute @workgroup_size(1)
fn main() {
    let N = 1u;  /* hides /* the */ constant; x[ */
    y[0] = x[p.far] + x[x[-i32(p.far)]];
    let whole = &x;
    y[1] = (*whole)[p.far];
    let row = &grid[p.far];
    (*row)[p.far] = 4u;
    y[2] = grid[1][3];
    var own = array<u32, 4>();
    put(&own, p.far);
    y[3] = own[3];
    for (var x = vec2u(6u, 7u); x.x == 6u; x.x++) { y[4] = x[N]; }
    { let x = bitcast<vec4u>(vec4i(0, 0, 0, 8)); y[5] = x[N + 2u]; }
    y[p.far] = x[p.far + 1u];
}
"""


@pytest.fixture
def run(device, tmp_path):
    """Other values lie behind both tensors. A guarded device would bind some of them."""

    def run(body, x, size, workgroups=1):
        (kernel := tmp_path / "own.wgsl").write_text(HEADER + body)
        plain = device.twin()
        inputs, y = plain.upload(np.uint32(x + [99] * 256)), plain.upload(np.uint32([0] * size + [99] * 256))
        plain.run(kernel, (workgroups,), {"x": inputs[: len(x)], "y": y[:size]}, {"far": 100})
        assert y.numpy()[size:].tolist() == [99] * 256
        return y.numpy()[:size].tolist()

    return run


@pytest.mark.parametrize("index", ["", "@builtin(local_invocation_index) at: u32,", "ids: Ids,"])
def test_workgroup_memory_starts_as_zeros(run, index):
    assert run(DIRTY % index, [1] * 4, 64 * 64, workgroups=64) == [1] * 64 * 64


def test_stray_indices_meet_the_last_element_and_others_are_left_alone(run):
    assert run(STRAY, [10, 20, 30, 1], 8) == [21, 1, 4, 5, 7, 8, 0, 1]


def test_what_the_rewriting_cannot_read_is_reported_by_the_compiler(run):
    with pytest.raises(DeviceError, match="does not compile"):
        run("@compute @workgroup_size(1) fn main() { y[0 = x[1]; }", [1] * 4, 4)


def test_our_own_product_is_the_same_when_it_is_rewritten(device, monkeypatch):
    x, weight = (device.upload(normal(*shape)) for shape in [(37, 48), (20, 48)])
    expected, build, again = linear(x, weight).numpy(), shaders.build, []
    monkeypatch.setattr(device, "_pipelines", {})

    def rewriting(native, name, source, constants):
        again.append(sandboxed(source))
        return build(native, name, again[-1], constants)

    monkeypatch.setattr(shaders, "build", rewriting)
    assert (linear(x, weight).numpy() == expected).all()
    assert again[0].count("port_clamp") > 3


def test_one_threads_unchecked_shaders_are_not_anothers(portable_device, monkeypatch):
    from wgpu.backends.wgpu_native._api import libf

    trusted, create = [], libf.wgpuDeviceCreateShaderModuleTrusted
    monkeypatch.setattr(libf, "wgpuDeviceCreateShaderModuleTrusted", lambda *a: trusted.append(a) or create(*a))

    def build():
        portable_device._native.create_shader_module(code="@compute @workgroup_size(1) fn main() {}")

    with runtimes.unchecked_shaders():
        (other := threading.Thread(target=build)).start()
        other.join()
        assert not trusted
        build()
    assert len(trusted) == 1

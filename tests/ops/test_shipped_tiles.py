"""Runs each tile that the 1.3B gets on a large GPU. A CPU adapter would otherwise only ever run small ones.

Portable tiles run as they ship, and so do matrix tiles on a GPU. Lavapipe's fragments are 8 × 8, and the largest tiles
need more than its 32 KiB of workgroup memory. So there a matrix tile keeps its subgroups and its counts of fragments,
and each fragment is half as long. A subgroup that owns rows has no more of them than lanes.
"""

import copy
import dataclasses

import numpy as np
import pytest

from port.gpu import MatrixShape, loops, open_device
from port.gpu.dry import dry_device
from port.models.lingbot.bench.e2e import with_any_decoder
from port.models.lingbot.checkpoint.synth import PRESETS, synthesize
from port.models.lingbot.dry_run import Run
from port.models.lingbot.loaded import Networks
from port.models.lingbot.simulation import Start
from port.models.wan_vae.layers import Stream
from port.ops.attention_tiles import RowAttentionTile
from port.specs import all_specs
from port.specs.norm import LAYER_NORM, RMS_NORM_SILU
from tests.ops.helpers import running, submitted

FRAGMENT, WORKGROUP_BYTES = 16, 48 << 10
# The places of each matrix tile's fields that count elements, and not subgroups or rows of pixels.
IN_ELEMENTS = {"MatrixTile": (0, 1, 2), "ConvTile": (1, 2), "MatrixAttentionTile": (2, 3), "RowAttentionTile": (2,)}


def large_gpu(device):
    gpu = copy.copy(device)
    gpu.hardware = dataclasses.replace(device.hardware, kind="discrete", vendor="nvidia", compute_units=None)
    gpu.matrix = device.matrix and MatrixShape(FRAGMENT, FRAGMENT, FRAGMENT, lanes=32, byte_k=32)
    sizes = {"buffer_bytes": 4 << 30, "binding_bytes": 2 << 30, "workgroup_bytes": WORKGROUP_BYTES}
    gpu.limits = dataclasses.replace(device.limits, **sizes, work=2e12, loop_iterations=None)
    return gpu


def with_tiles(dispatches):
    return [each for each in dispatches if "tile" in each.defines]


def kind(dispatch):
    """Dispatches of one kind can trade tiles."""
    kernel = dispatch.kernel.replace("attention/rows", "attention/matrix")
    return kernel, any(tensor is not None and tensor.dtype == "i8" for tensor in dispatch.tensors.values())


def shipped(gpu):
    """For each kernel and tile of the standard run, the dispatch that gives it the most work."""
    checkpoint = synthesize(PRESETS["1.3b"], dtype=np.float16)
    start = Start(np.zeros((480, 832, 3), np.uint8), np.zeros(80, np.int32), np.ones(4), 464, 832, 8)
    with submitted() as dispatches:
        for precision in ("f16", "int8"):
            Run(checkpoint, gpu, precision, start, checkpoint.defaults).dry_run()
        decoder = Networks(with_any_decoder(checkpoint, "tiny", None), dry := dry_device(gpu), "f16")
        decoder.decode(dry.empty((16, 1, 40, 70), "f32"), Stream())
    by_work = sorted(with_tiles(dispatches), key=lambda each: each.flops)
    return list({(kind(each), each.defines["tile"]): each for each in by_work}.values())


def dry_dispatches(gpu, spec, case):
    arrays = {name: np.zeros(x.shape, np.float16) for name, x in case.inputs.items()}
    run = spec.start(case, dry_device(gpu), "f16", arrays, **spec.variants[-1].options)
    with submitted() as dispatches:
        run()
    return dispatches


def small_problems(gpu):
    """The small cases that make one dispatch with a tile, and that dispatch."""
    for spec in all_specs():
        for case in (*(benchmark.small for benchmark in spec.benchmarks), *spec.checks):
            if len(tiled := with_tiles(dry_dispatches(gpu, spec, case))) == 1:
                yield spec, case, tiled[0]


def check(device, problems, real, tile):
    """Runs the tile on the small problem whose dispatch is most like the real one."""
    alike = [problem for problem in problems if kind(problem[2]) == kind(real)]
    assert alike, f"No op in port/specs has a small case for {kind(real)}."
    defines = {(name, value) for name, value in real.defines.items() if name != "tile"}
    spec, case, _ = max(alike, key=lambda problem: len(defines & problem[2].defines.items()))
    with running(tile, real.kernel):
        assert spec.error(case, device, "f16", tile=tile) <= spec.tolerance("f16"), f"{case.name} with {tile}"


@pytest.fixture
def own_device(portable_device):
    """Apart from the shared one, which must not keep kernels that were compiled as for a GPU."""
    return open_device(runtime="wgpu", kernels="portable", guarded=True)


def test_every_portable_tile(own_device):
    gpu = large_gpu(own_device)
    if own_device.hardware.is_cpu:  # wgpu does not hold it to the 32 KiB that it states
        own_device.limits = dataclasses.replace(own_device.limits, workgroup_bytes=WORKGROUP_BYTES)
    problems, dispatches = list(small_problems(gpu)), shipped(gpu)
    assert {each.kernel.partition("/")[0] for each in dispatches} == {"linear", "attention", "conv"}
    for real in dispatches:
        check(own_device, problems, real, real.defines["tile"])


def test_every_matrix_tile(matrix_device, monkeypatch):
    device = matrix_device
    if device.hardware.is_cpu:  # written out, one tile's loops take lavapipe minutes to compile
        monkeypatch.setattr(loops, "unrolled", lambda source: source)
    gpu = large_gpu(device) if device.hardware.is_cpu else device
    problems = list(small_problems(gpu))
    dispatches = [each for each in shipped(gpu) if "Portable" not in type(each.defines["tile"]).__name__]
    assert {each.kernel.partition("/")[0] for each in dispatches} == {"linear", "attention", "conv"}
    for real in dispatches:
        check(device, problems, real, resized(real.defines["tile"], device.matrix, gpu.matrix.m // device.matrix.m))


def resized(tile, matrix, divisor):
    if isinstance(tile, RowAttentionTile):
        tile = dataclasses.replace(tile, rows=min(tile.rows, matrix.lanes))
    names = [dataclasses.fields(tile)[place].name for place in IN_ELEMENTS[type(tile).__name__]]
    return dataclasses.replace(tile, **{name: getattr(tile, name) // divisor for name in names})


@pytest.mark.parametrize("spec", [LAYER_NORM, RMS_NORM_SILU], ids=lambda spec: spec.pytorch)
def test_the_teams_that_share_a_norms_row(own_device, spec):
    gpu, ((full, small),) = large_gpu(own_device), spec.benchmarks
    own_device.hardware = gpu.hardware
    with submitted() as dispatches:
        assert spec.error(small, own_device, "f16") <= spec.tolerance("f16")
    assert [each.defines for each in dispatches] == [each.defines for each in dry_dispatches(gpu, spec, full)]

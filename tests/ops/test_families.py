"""What each maker's GPU is given, and that it computes rightly, as far as this machine can tell."""

import copy
import dataclasses
import functools

import numpy as np
import pytest

from port.gpu import MatrixShape, Use, families, open_device, shaders
from port.gpu.dry import dry_device
from port.gpu.hardware import MatrixUnit
from port.ops.attention import attention
from port.ops.attention_tiles import MatrixAttentionTile, PortableAttentionTile, RowAttentionTile
from port.ops.conv3d import conv3d
from port.ops.conv_tiles import ConvTile
from port.ops.gemm import MatrixTile
from port.ops.linear import linear
from port.ops.quantize import Quantized
from port.ops.ssm_matrix import matrix_scan_tile
from port.selfcheck import probes, survey
from tests.ops.emulation import emulated
from tests.ops.helpers import error, normal, running, submitted, upload


def units(shape, lanes, byte_k):
    m, n, k = shape
    kinds = [("f16", "f32", k), ("f16", "f16", k), ("i8", "i32", byte_k)]
    return tuple(MatrixUnit(operand, result, m, n, depth, *lanes) for operand, result, depth in kinds)


RADEON, XE2 = units((16, 16, 16), (32, 64), 16), units((8, 16, 16), (16, 32), 32)
METAL = tuple(MatrixUnit(each, each, 8, 8, 8, 32, 32) for each in ("f32", "f16"))
# As Dawn describes them: vendor, architecture, matrix units and KiB of workgroup memory.
GPUS = {
    "h200": ("nvidia", "hopper", units((16, 16, 16), (32, 32), 32), 48),
    "rdna2": ("amd", "rdna-2", (), 64),
    "rdna2 that claims matrices": ("amd", "rdna-2", RADEON, 32),
    "rdna3": ("amd", "rdna-3", RADEON, 64),
    "rdna3 on windows": ("amd", "rdna-3", RADEON, 32),
    "rdna4": ("amd", "rdna-4", RADEON, 64),
    "alchemist": ("intel", "gen-12hp", units((8, 8, 16), (8, 32), 32), 48),
    "meteor lake": ("intel", "xe-lpg", (), 48),
    "xe2": ("intel", "xe-2hpg", XE2, 48),
    "apple": ("apple", "metal-3", METAL, 32),
    "asahi": ("apple", "software", (), 32),
    "unknown": ("other", None, (), 16),
}


def pretended(device, name, **others):
    vendor, architecture, matrix_units, kib = GPUS[name]
    gpu = copy.copy(device)
    told = {"vendor": vendor, "architecture": architecture, "matrix_units": matrix_units, "pins_subgroup_size": True}
    gpu.hardware = dataclasses.replace(device.hardware, kind="discrete", **{"compute_units": None, **told, **others})
    gpu.f16, gpu.matrix = True, gpu.hardware.matrix_shape()
    sizes = {"workgroup_bytes": kib << 10, "workgroup_size": 256 if kib == 16 else 1024, "loop_iterations": None}
    gpu.limits = dataclasses.replace(device.limits, **sizes, buffer_bytes=4 << 30, binding_bytes=2 << 30)
    return gpu


@pytest.mark.parametrize(
    ("name", "family", "lanes"),
    [
        ("h200", families.NVIDIA, [32]),
        ("rdna2", families.RDNA2, []),
        ("rdna2 that claims matrices", families.RDNA2, []),
        ("rdna3", families.RDNA3, [32, 64]),
        ("rdna4", families.RDNA4, [64, 32]),
        ("alchemist", families.INTEL, []),
        ("meteor lake", families.INTEL, []),
        ("xe2", families.XE2, [16]),
        ("apple", families.APPLE, [32]),
        ("asahi", families.APPLE, []),
        ("unknown", families.OTHER, []),
    ],
)
def test_the_family_decides_the_path_and_the_subgroup_sizes(portable_device, name, family, lanes):
    hardware = pretended(portable_device, name).hardware
    assert hardware.family is family
    assert [shape.lanes for shape in hardware.matrix_shapes()] == lanes
    assert hardware.matrix_must_win == (name == "apple")


def test_no_subgroup_size_is_asked_of_a_driver_that_cannot_pin_one(portable_device):
    assert pretended(portable_device, "rdna3", pins_subgroup_size=False).matrix is None


@pytest.mark.parametrize("name", GPUS)
def test_each_hot_problem_has_a_tile_on_each_path(portable_device, name):
    gpu = pretended(portable_device, name)
    for matrix in {None, gpu.matrix}:
        gpu.matrix = matrix
        for use, tiles, _ in survey.demands(gpu, thorough=True):
            widened = name == "apple" and (use.op, use.operands) == ("attention", "i8")
            on_matrix = gpu.matrix is not None and use.operands != "f32" and not widened
            assert tiles
            assert all(type(tile).__name__.startswith("Portable") != on_matrix for tile in tiles), (gpu.matrix, use)
            assert name == "h200" or not any(getattr(tile, "lockstep", False) for tile in tiles)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("h200", [(192, 128, 64, 4, 2, False), (8, 32, 16, "f32", True, 1), (18, 96, 16, 6, 2)]),
        ("rdna3", [(128, 128, 64, 2, 4, False), (4, 2, 16, 32, False), (12, 96, 16, 4, 2)]),
        ("xe2", [(128, 128, 32, 8, 4, True), (4, 4, 8, 64, True), (16, 32, 16, 16, 2)]),
        ("apple", [(64, 64, 16, 2, 2, False), (8, 1, 8, 16, True), (16, 48, 8, 4, 1)]),
        ("alchemist", [(128, 64, 16, 4, 8, "f16"), (64, 128, 32, "f32", "f16", 4, True), (128, 64, 16, 4, 8, "f16")]),
    ],
)
def test_the_default_tiles_of_the_hot_problems(portable_device, name, expected):
    dry = dry_device(pretended(portable_device, name))
    dry.checker = survey._Listener(dry.checker.setup)
    new = functools.partial(dry.empty, dtype="f16")
    linear(new((6032, 1536)), new((8960, 1536)), sums="f16")
    attention(new((6032, 12, 128)), *[new((27144, 12, 128))] * 2, sums="f16")
    conv3d([new((464, 832, 96))] * 3, new((1, 3, 96, 3, 3, 96)), dry.empty((96,), "f32"), sums="f16")
    assert [dataclasses.astuple(tiles[0]) for _, tiles in dry.checker.offers] == expected


def test_a_smaller_gpu_splits_attention_less(portable_device):
    def splits(compute_units):
        dry = dry_device(pretended(portable_device, "rdna3", compute_units=compute_units))
        dry.limits = dataclasses.replace(dry.limits, work=2e12)
        with submitted() as dispatches:
            attention(dry.empty((6032, 12, 128), "f16"), *[dry.empty((27144, 12, 128), "f16")] * 2)
        return dispatches[0].grid[2]

    assert (splits(12), splits(96)) == (1, 2)


@pytest.mark.parametrize("keys", [6032, 12064, 27144])
def test_the_standard_attention_fills_an_h200_evenly_with_one_small_buffer(portable_device, keys):
    dry = dry_device(pretended(portable_device, "h200"))
    dry.checker, dry.limits = survey._Listener(dry.checker.setup), dataclasses.replace(dry.limits, work=2e12)
    with submitted() as dispatches:
        attention(dry.empty((6032, 12, 128), "f16"), *[dry.empty((keys, 12, 128), "f16")] * 2)
    whole, rest, merge = dispatches
    assert whole.grid == (22, 12, 1) and rest.grid in [(2, 12, 5), (2, 12, 11)]
    assert merge.tensors["parts"].allocation.nbytes == 12 * 400 * 12 * 128 * 2


def test_the_scan_keeps_off_matrix_units_that_take_no_f16(portable_device):
    assert matrix_scan_tile(pretended(portable_device, "h200"), 128)
    assert matrix_scan_tile(pretended(portable_device, "apple"), 128) is None


@pytest.mark.parametrize(("operands", "words"), [("f16", ("f32", "f32")), ("i8", ("i8", "f16"))])
def test_attention_with_four_queries_an_invocation(portable_device, operands, words):
    queries, keys, across, *others = families.INTEL.attention[0]
    tile = PortableAttentionTile(queries, keys, across, *words, *others)
    problem = probes.Problem(Use("attention", operands, (128,)), probes.attention_case(70, 150, 1, 128))
    with running(tile):
        assert problem.error(problem.start(portable_device)(tile=tile).numpy()) < 2e-3


@pytest.fixture
def emulating(matrix_device, monkeypatch):
    """Opens a device that runs the kernels as that GPU would get them, with its instruction emulated."""
    render = shaders.render
    monkeypatch.setattr(shaders, "render", lambda kernel, context: emulated(render(kernel, context)))

    def open_as(name):
        device = open_device(runtime="dawn", kernels="matrix", guarded=True)
        gpu = pretended(device, name)
        device.matrix = gpu.matrix
        device.hardware = dataclasses.replace(device.hardware, matrix_units=gpu.hardware.matrix_units)
        return device

    return open_as


@pytest.mark.slow
def test_xe2s_frugal_product_with_ragged_edges(emulating):
    x, weight = normal(70, 44), normal(68, 44)
    with running(tile := MatrixTile(*families.XE2.matrix[0].gemm[0])):
        product = linear(*upload(emulating("xe2"), x, weight), dtype="f32", tile=tile)
    assert error(product, x.astype(float) @ weight.astype(float).T) < 1e-6


@pytest.mark.slow
def test_xe2s_attention_of_8_bit_operands(emulating):
    device, tile = emulating("xe2"), RowAttentionTile(*families.XE2.matrix[0].rows_i8[0])
    with running(tile):
        assert probes.judge(device, Use("attention", "i8", (128,)), tile).error < 2e-3


@pytest.fixture
def apple(emulating):
    device = emulating("apple")
    assert device.matrix == MatrixShape(8, 8, 8, 32, operand="f32")
    return device


APPLE_TILES = families.APPLE.matrix[0]


def test_apples_products_go_past_the_top_of_f16(apple):
    x, weight = normal(70, 40, scale=300), normal(68, 40, scale=300)
    expected = x.astype(float) @ weight.astype(float).T
    assert np.abs(expected).max() > 10 * float(np.finfo(np.float16).max)
    with running(tile := MatrixTile(*APPLE_TILES.gemm[0])):
        assert error(linear(*upload(apple, x, weight), dtype="f32", tile=tile), expected) < 1e-6


def test_apples_product_of_8_bit_operands(apple):
    x, weight = (normal(rows, 128, scale=30).clip(-127, 127).astype(np.int8) for rows in (70, 68))
    operands = [Quantized(*upload(apple, each, np.ones(len(each), np.float32))) for each in (x, weight)]
    with running(tile := MatrixTile(*APPLE_TILES.gemm[1])):
        assert error(linear(*operands, tile=tile), x.astype(float) @ weight.astype(float).T) == 0


@pytest.mark.parametrize(
    ("use", "tile"),
    [
        (Use("conv3d", "f16", (3, 1)), ConvTile(*APPLE_TILES.conv[0])),
        (Use("attention", "f16", (128,)), MatrixAttentionTile(*APPLE_TILES.attention[0])),
    ],
    ids=["conv", "attention"],
)
def test_apples_kernels_on_the_self_checks_problems(apple, use, tile):
    """Those of attention make it rescale its sums."""
    with running(tile):
        verdict = probes.judge(apple, use, tile)
    assert verdict.fault is None
    assert verdict.error < 1e-3

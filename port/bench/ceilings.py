"""The most that WGSL gets from a device: bytes a second for a copy, and operations a second from registers."""

import numpy as np

from port.bench.timing import median_seconds
from port.gpu import Device, Dispatch, MatrixShape

_COPY_BYTES, _COPY_BYTES_CPU = 1 << 29, 1 << 22  # on a GPU, several times its largest cache
_COPY_GROUP_BYTES = 1 << 14
_GRID, _GRID_CPU = 8192, 16
_WORK_CPU = 2e7
_CHAINS, _UNROLL, _THREADS = 8, 8, 128
_SUBGROUPS, _DOWN, _ACROSS = 4, 2, 4


def bytes_per_second(device: Device) -> float:
    """Reads and writes both count."""
    most = _COPY_BYTES_CPU if device.hardware.is_cpu else _COPY_BYTES
    groups = min(most, device.limits.binding_bytes) // _COPY_GROUP_BYTES
    x, y = (device.empty((groups, _COPY_GROUP_BYTES), "u8") for _ in range(2))
    return 2 * x.nbytes / _seconds(device, Dispatch("bench/copy", (groups,), {"x": x, "y": y}))


def flops_per_second(device: Device, integers: bool = False) -> float:
    """On the device's kernel path: f16 or 8-bit products on the matrix units, or else f32 multiply-adds."""
    if device.matrix:
        return _on_matrix_units(device, device.matrix, device.matrix.byte_k if integers else None)
    return f32_flops_per_second(device)


def f32_flops_per_second(device: Device) -> float:
    grid, rounds, flops = _sized(device, 2.0 * _THREADS * _UNROLL * _CHAINS * 4)
    y = device.empty((grid * _THREADS, 4), "f32")
    params, defines = {"rounds": rounds, "decay": 0.999, "gain": 0.3}, {"CHAINS": _CHAINS, "UNROLL": _UNROLL}
    return flops / _seconds(device, Dispatch("bench/portable", (grid,), {"y": y}, params, defines, flops=flops))


def _on_matrix_units(device: Device, matrix: MatrixShape, byte_k: int | None) -> float:
    grid, rounds, flops = _sized(
        device, 2.0 * _SUBGROUPS * _DOWN * _ACROSS * matrix.m * matrix.n * (byte_k or matrix.k)
    )
    tensors = {
        "x": device.upload(np.random.default_rng(0).standard_normal((512, 8)).astype(np.float16)),
        "y": device.empty((grid * _SUBGROUPS * matrix.lanes, 4), "f32"),
    }
    defines = {"SUBGROUPS": _SUBGROUPS, "DOWN": _DOWN, "ACROSS": _ACROSS, "KIND": "Byte" if byte_k else ""}
    return flops / _seconds(
        device, Dispatch("bench/matrix", (grid,), tensors, {"rounds": rounds}, defines, flops=flops)
    )


def _seconds(device: Device, dispatch: Dispatch) -> float:
    return median_seconds(device, lambda: device.submit(dispatch))


def _sized(device: Device, round_flops: float) -> tuple[int, int, float]:
    """The grid, rounds and operations of the longest dispatch that one submission may hold."""
    grid, work = (_GRID_CPU, _WORK_CPU) if device.hardware.is_cpu else (_GRID, device.limits.work)
    rounds = max(1, int(work / (grid * round_flops)))
    return grid, rounds, grid * rounds * round_flops

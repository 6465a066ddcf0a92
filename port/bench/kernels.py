"""Checks and times each strategy of a problem, and sets it beside the device's ceilings and PyTorch."""

import copy
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from port.bench import ceilings
from port.bench.clock import Clock
from port.bench.problem import Arrays, Problem, Sample, Strategy
from port.bench.pytorch import run_in_pytorch
from port.bench.timing import median_seconds
from port.config import Precision
from port.errors import PortError
from port.gpu import Device, Tensor
from port.gpu.limits import Limits

Row = dict[str, Any]

# Relative L2. The floats' are those of `port verify` for a stage by itself. A rounding to 8 bits costs up to 0.9%:
# a product has two and attention three, which add in squares.
_LIMITS = {"f16": 3e-3, "f32": 2e-5, "int8": 2e-2}
_BYTE_UNITS = "int8 matrix"


class KernelBench:
    """Has a device for each kernel path. At f32 there is only the portable one."""

    def __init__(self, device: Device, precision: Precision) -> None:
        self.devices = {"portable": _without_matrix_units(device)}
        if device.matrix and precision != "f32":
            self.devices["matrix"] = device
        self._clock = Clock(device)
        self.bandwidth = ceilings.bytes_per_second(self.devices["portable"])
        self.peak_flops = {path: ceilings.flops_per_second(each) for path, each in self.devices.items()}
        if precision == "int8" and device.matrix and device.matrix.byte_k:
            self.peak_flops[_BYTE_UNITS] = ceilings.flops_per_second(device, int8=True)

    def describe(self) -> Row:
        return {"bytes_per_second": self.bandwidth, "flops_per_second": self.peak_flops}

    def rows(self, problem: Problem) -> list[Row]:
        """One for each strategy that this device has. One that raises or is wrong has a `failure`, and no time."""
        arrays = problem.draw()
        samples = problem.expected(**arrays, **problem.params)
        rows = []
        for strategy in problem.strategies:
            if strategy.path not in self.devices or not strategy.suits(self.devices[strategy.path]):
                continue
            row: Row = {"problem": problem.name, "strategy": strategy.name}
            row |= {"shapes": {name: tensor.shape for name, tensor in problem.inputs.items()}}
            row |= {"flops": problem.flops, "bytes": problem.nbytes_of(strategy)}
            try:
                row |= self._measure(problem, strategy, arrays, samples)
                self.devices[strategy.path].trim()
            except Exception as error:
                row["failure"] = str(error) if isinstance(error, PortError) else f"{type(error).__name__}: {error}"
            rows.append(row)
        return rows

    def _measure(self, problem: Problem, strategy: Strategy, arrays: Arrays, samples: Sequence[Sample]) -> Row:
        device = self.devices[strategy.path]
        run = strategy.prepare(device, arrays)
        error, limit = _error(run(), samples), _LIMITS["int8" if strategy.quantized else problem.precision]
        if not error <= limit:
            return {
                "failure": f"Its relative error is {error:.1e}, over the limit of {limit:.0e}, so it was not timed."
            }
        self._clock.wind_up()
        seconds = median_seconds(device, run)
        return {
            "error": error,
            "seconds": seconds,
            "flops_share": problem.flops / seconds / self._ceiling(strategy),
            "bandwidth_share": problem.nbytes_of(strategy) / seconds / self.bandwidth,
        }

    def _ceiling(self, strategy: Strategy) -> float:
        """Without matrix units for integers, bytes are widened and multiplied as floats are. A cache always is."""
        on_bytes = "weight" in strategy.quantized and strategy.path == "matrix" and _BYTE_UNITS in self.peak_flops
        return self.peak_flops[_BYTE_UNITS if on_bytes else strategy.path]


def _without_matrix_units(device: Device) -> Device:
    """The same queue and memory on the portable path. A Dawn adapter opens only one device."""
    portable = copy.copy(device)
    portable.kernels, portable.matrix, portable.limits = "portable", None, Limits.of(device.adapter, "portable")
    return portable


def _error(outputs: Sequence[Tensor], samples: Sequence[Sample]) -> float:
    """The largest relative L2 error; NaN if any sampled value is."""
    errors = [
        np.linalg.norm(output.numpy()[index] - values) / np.linalg.norm(values)
        for output, (index, values) in zip(outputs, samples, strict=True)
    ]
    return float(np.max(errors))


def add_pytorch(rows: Sequence[Row], problems: Sequence[Problem], torch_device: str) -> Iterator[None]:
    """Give each row PyTorch's result for its problem, under "torch". Yields after each problem."""
    tasks = [
        (
            "port.reference.baselines_kernels:time_kernel",
            {
                "baseline": problem.baseline,
                "inputs": {name: tuple(tensor) for name, tensor in problem.inputs.items()},
                "dtype": problem.precision,
                "params": problem.params,
            },
        )
        for problem in problems
    ]
    for problem, answer in zip(problems, run_in_pytorch(tasks, torch_device), strict=True):
        for row in rows:
            if row["problem"] == problem.name:
                row["torch"] = answer
        yield

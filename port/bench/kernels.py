"""Checks and times each variant of a problem, and sets it beside the device's ceilings and PyTorch."""

import copy
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from port.bench import ceilings
from port.bench.catalogue import Problem
from port.bench.clock import Clock
from port.bench.pytorch import run_in_pytorch
from port.bench.timing import median_seconds
from port.errors import PortError
from port.gpu import Device
from port.numerics import Float, Numerics, Precision
from port.specs.samples import Sample, a_few, outputs_of, relative_error
from port.specs.spec import Arrays, OpCase, OpSpec, Variant

Row = dict[str, Any]


class KernelBench:
    """Has a device for each kernel path. At f32 there is only the portable one."""

    def __init__(self, device: Device, precision: Precision) -> None:
        numerics = Numerics.of(precision, device.f16)
        self.operands: Float = numerics.operands
        self.devices = {"portable": _without_matrix_units(device)}
        if device.matrix and precision != "f32":
            self.devices["matrix"] = device
        self._clock = Clock(device)
        self.bandwidth = ceilings.bytes_per_second(self.devices["portable"])
        self.peak_flops = {path: ceilings.flops_per_second(each) for path, each in self.devices.items()}
        if numerics.quantized and device.matrix and device.matrix.byte_k:
            self.peak_flops[f"{precision} matrix"] = ceilings.flops_per_second(device, integers=True)

    def describe(self) -> Row:
        return {"bytes_per_second": self.bandwidth, "flops_per_second": self.peak_flops}

    def rows(self, problem: Problem) -> Iterator[Row]:
        """One for each variant that this device has. One that raises or is wrong has a `failure`, and no time."""
        case = problem.case
        arrays = case.draw(np.random.default_rng(0), self.operands)
        shapes = {name: array.shape for name, array in arrays.items()}
        for spec in problem.specs:
            samples, flops = spec.expected(case, arrays, a_few), spec.flops(**case.inputs, **case.params)
            for variant in spec.variants:
                if variant.path in self.devices and variant.suits(self.devices[variant.path], case):
                    row = {"problem": case.name, "strategy": variant.name, "shapes": shapes, "flops": flops}
                    yield row | self._try(spec, case, variant, arrays, samples)

    def _try(self, spec: OpSpec, case: OpCase, variant: Variant, arrays: Arrays, samples: Sequence[Sample]) -> Row:
        try:
            row = self._measure(spec, case, variant, arrays, samples)
            self.devices[variant.path].trim()
        except Exception as error:
            return {"failure": str(error) if isinstance(error, PortError) else f"{type(error).__name__}: {error}"}
        return row

    def _measure(self, spec: OpSpec, case: OpCase, variant: Variant, arrays: Arrays, samples: Sequence[Sample]) -> Row:
        device = self.devices[variant.path]
        run = spec.start(case, device, self.operands, arrays, **variant.options)
        outputs = outputs_of(run())
        nbytes = _input_bytes(spec, arrays) + sum(output.nbytes for output in outputs)
        error, tolerance = relative_error(outputs, samples), spec.tolerance(self.operands)
        if not error <= tolerance:
            failure = f"Its relative error is {error:.1e}, over the limit of {tolerance:.0e}, so it was not timed."
            return {"bytes": nbytes, "failure": failure}
        self._clock.wind_up()
        seconds = median_seconds(device, run)
        return {
            "bytes": nbytes,
            "error": error,
            "seconds": seconds,
            "flops_share": spec.flops(**case.inputs, **case.params) / seconds / self._ceiling(spec, variant),
            "bandwidth_share": nbytes / seconds / self.bandwidth,
        }

    def _ceiling(self, spec: OpSpec, variant: Variant) -> float:
        """Without matrix units for integers, bytes are widened and multiplied as floats are."""
        units = f"{spec.only_at} {variant.path}"
        return self.peak_flops[units if spec.integer_products and units in self.peak_flops else variant.path]


def _without_matrix_units(device: Device) -> Device:
    """The same queue and memory on the portable path. A Dawn adapter opens only one device."""
    portable = copy.copy(device)
    portable.kernels, portable.matrix, portable.limits = "portable", None, device.hardware.limits
    return portable


def _input_bytes(spec: OpSpec, arrays: Arrays) -> int:
    """Each is read once. A quantised one takes a byte for each value, and an f32 scale for each row."""
    return sum(
        x.size + 4 * math.prod(x.shape[:-1]) if name in spec.quantized else x.nbytes for name, x in arrays.items()
    )


def add_pytorch(rows: Sequence[Row], problems: Sequence[Problem], operands: Float, torch_device: str) -> Iterator[None]:
    """Give each row PyTorch's result for its problem, under "torch". Yields after each problem."""
    tasks = [("port.reference.baselines_kernels:time_kernel", _describe(problem, operands)) for problem in problems]
    for problem, answer in zip(problems, run_in_pytorch(tasks, torch_device), strict=True):
        for row in rows:
            if row["problem"] == problem.case.name:
                row["torch"] = answer
        yield


def _describe(problem: Problem, operands: Float) -> dict[str, Any]:
    case, spec = problem.case, problem.specs[0]
    inputs = {name: (x.shape, x.dtype or operands, x.std, x.mean) for name, x in case.inputs.items()}
    return {"function": spec.pytorch, "inputs": inputs, "dtype": spec.dtype or operands, "params": case.params}

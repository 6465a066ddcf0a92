"""Runs under a pretended GPU: compiles the standard run's tiled kernels, and prints their spills as JSON."""

import json
import os
import re
import sys
import tempfile
from collections.abc import Hashable
from unittest import mock

import numpy as np

from port.gpu import Device, Dispatch, list_adapters
from port.gpu.checked.checker import Checker
from port.gpu.checked.findings import Findings, Setup
from port.gpu.dry import dry_device
from port.models.lingbot.bench.e2e import with_any_decoder
from port.models.lingbot.checkpoint.synth import PRESETS, synthesize
from port.models.lingbot.dry_run import Run
from port.models.lingbot.simulation import Networks, Start
from port.models.wan_vae.layers import Stream
from port.numerics import Precision

# As RADV prints them, and as ANV and Asahi do. ANV has a line for each subgroup size that it keeps.
_SPILLS = re.compile(r"^Spilled VGPRs: (\d+)|(\d+):\d+ spills:fills", re.M)


def tiled_dispatches(device: Device, precision: Precision) -> list[Dispatch]:
    checkpoint = synthesize(PRESETS["1.3b"], dtype=np.float16)
    start = Start(np.zeros((480, 832, 3), np.uint8), np.zeros(80, np.int32), np.ones(4), 464, 832, 8)
    dispatches: list[Dispatch] = []
    with mock.patch.object(Device, "submit", lambda _, dispatch: dispatches.append(dispatch)):
        Run(checkpoint, device, precision, start, checkpoint.defaults).dry_run()
        tiny = Networks(with_any_decoder(checkpoint, "tiny", None), dry := dry_device(device), precision)
        tiny.decode(dry.empty((16, 1, 58, 104), "f32"), Stream())
    return [dispatch for dispatch in dispatches if "tile" in dispatch.defines]


def identity(dispatch: Dispatch) -> Hashable:
    types = [tensor and tensor.dtype for tensor in dispatch.tensors.values()]
    return dispatch.kernel, *dispatch.defines.items(), *types, *(dispatch.params[name] for name in dispatch.fixed)


def spills(device: Device, dispatch: Dispatch) -> int:
    """The drivers write their statistics to stderr."""
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        stderr = os.dup(2)
        os.dup2(log.fileno(), 2)
        try:
            dry_device(device, compiles=True).submit(dispatch)
            device.pipelines[-1].wait()
        finally:
            os.dup2(stderr, 2)
            os.close(stderr)
        log.seek(0)
        counts = [int(registers or instructions) for registers, instructions in _SPILLS.findall(log.read())]
    if not counts:
        raise RuntimeError(f"The driver printed no statistics for {dispatch.label}.")
    return max(counts)


def main() -> None:
    adapter = list_adapters()[0]
    shapes = adapter.hardware.matrix_shapes() if adapter.kernels == "matrix" else [None]
    setup = Setup(adapter, shapes[-1 if "--rival" in sys.argv else 0])
    device, kernels = Device(adapter, checker=Checker(setup, findings=Findings())), {}
    for precision in ("f16", "int8"):
        for key, dispatch in {identity(each): each for each in tiled_dispatches(device, precision)}.items():
            if key not in kernels:
                named = {"kernel": dispatch.kernel, "label": dispatch.label, "tile": repr(dispatch.defines["tile"])}
                kernels[key] = {**named, "spills": spills(device, dispatch), "precisions": []}
            kernels[key]["precisions"].append(precision)
    path = f"matrix {setup.matrix}, {setup.matrix.lanes} lanes" if setup.matrix else "portable"
    print(
        json.dumps({"family": adapter.hardware.family.name, "path": path, "kernels": [*kernels.values()]}), flush=True
    )
    os._exit(0)  # a pretended GPU cannot be shut down


if __name__ == "__main__":
    main()

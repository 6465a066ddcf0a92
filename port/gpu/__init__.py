"""The WebGPU runtime: adapters, tensors that stay on the device, and batched kernel dispatch."""

from port.gpu.adapters import Adapter, list_adapters
from port.gpu.checked.findings import Use
from port.gpu.device import Device, open_device
from port.gpu.dispatch import Dispatch
from port.gpu.executor import Timing
from port.gpu.guards import OverrunError
from port.gpu.hardware import Hardware, MatrixShape
from port.gpu.tensor import Array, DType, MovingRows, Rows, Tensor

__all__ = [
    "Adapter",
    "Array",
    "DType",
    "Device",
    "Dispatch",
    "Hardware",
    "MatrixShape",
    "MovingRows",
    "OverrunError",
    "Rows",
    "Tensor",
    "Timing",
    "Use",
    "list_adapters",
    "open_device",
]

"""Chooses an adapter, and says in one line why it is slower than its owner may expect."""

import logging
import sys
from pathlib import Path

from port.errors import DeviceError
from port.gpu import runtimes
from port.gpu.adapters import Adapter, list_adapters

logger = logging.getLogger(__name__)


def choose_adapter(device: str | None, runtime: str) -> Adapter:
    """`device` is an index into `list_adapters(runtime)` or part of a name; None takes the best.

    A note says why, if the choice is a slow one.
    """
    adapters = list_adapters(runtime, best_only=device is None)
    if not adapters:
        other = "" if runtime == "auto" else f" for --runtime {runtime}; try --runtime auto"
        raise DeviceError(f"No GPU adapter was found{other}. {_driver_advice()}")
    chosen = adapters[0] if device is None else _named(device, adapters)
    timing_decides = any(each.hardware.matrix_must_win for each in adapters if each.identity == chosen.identity)
    if chosen.hardware.is_cpu and device is None:
        logger.info("Running on the CPU: %s.", why_cpu())
    elif not chosen.hardware.is_cpu and chosen.kernels != "matrix" and not timing_decides:
        why = _why_portable(chosen, adapters, runtime)
        logger.info("%s runs without matrix units: %s.", chosen.name, why)
    return chosen


def _named(device: str, adapters: list[Adapter]) -> Adapter:
    by_index = [adapter for adapter in adapters if device == str(adapter.index)]
    by_name = [adapter for adapter in adapters if len(device) > 1 and device.lower() in adapter.name.lower()]
    if not by_index + by_name:
        known = "; ".join(f"{adapter.index}: {adapter.name} ({adapter.runtime})" for adapter in adapters)
        raise DeviceError(f"No adapter matches --device {device!r}. Give an index or part of a name: {known}.")
    return (by_index + by_name)[0]


def _driver_advice() -> str:
    if sys.platform == "linux":
        return (
            "Install your GPU's Vulkan driver, or run on the CPU with Mesa's: "
            "`sudo apt-get install mesa-vulkan-drivers libvulkan1`."
        )
    return "Update your GPU's driver."


def why_cpu() -> str:
    if sys.platform != "linux":
        return "no GPU has a driver for Vulkan, Metal or Direct3D 12. Install your GPU maker's driver"
    if Path("/dev/dxg").exists():
        return "WSL2 has no Vulkan driver for the GPU. Run worldport in Windows itself"
    if Path("/dev/nvidiactl").exists():
        return (
            "the NVIDIA GPU has no Vulkan driver here. Install NVIDIA's libnvidia-gl, or in Docker add "
            "`-e NVIDIA_DRIVER_CAPABILITIES=all`"
        )
    return "no GPU has a Vulkan driver here, as is common in WSL2 and Docker. If there is a GPU, install its driver"


def _why_portable(adapter: Adapter, adapters: list[Adapter], runtime: str) -> str:
    """For a GPU that does not get the matrix kernels. `adapters` are all that `runtime` offers."""
    hardware = adapter.hardware
    by_dawn = [other for other in adapters if (other.name, other.runtime) == (adapter.name, "dawn")]
    if hardware.backend == "D3D12":
        lacks = "matrix units" if hardware.f16 else "f16 or matrix units"
        return f"Direct3D 12 offers no {lacks}. Install the GPU maker's own driver, which brings Vulkan"
    if adapter.matrix or (any(other.matrix for other in by_dawn) and adapter.index == 0):
        return "WORLDPORT_KERNELS is portable"
    if runtime == "wgpu" or any(other.matrix for other in by_dawn):
        return "only the Dawn runtime reaches them, and --runtime or --device chose wgpu"
    if failure := runtimes.load_failure("dawn"):
        return f"Dawn, which reaches them, failed to load ({failure}). Install worldport's pinned wgpudawn"
    if not by_dawn:
        return "Dawn, which reaches them, does not accept this GPU's driver"
    if any(other.hardware.matrix_units for other in by_dawn):
        return "none of their shapes is one that the kernels can use"
    return "it has none, or its driver does not offer them"

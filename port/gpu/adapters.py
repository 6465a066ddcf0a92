"""Finds the adapters of both runtimes, best first."""

import os
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any

from port.errors import DeviceError
from port.gpu import runtimes, vulkan
from port.gpu.hardware import Hardware, MatrixShape, MatrixUnit
from port.gpu.limits import Limits

_KINDS = {"DiscreteGPU": "discrete", "IntegratedGPU": "integrated", "CPU": "cpu"}
_KIND_ORDER = ["discrete", "integrated", "other", "cpu"]
_BACKENDS = ["Vulkan", "Metal", "D3D12"]
_VENDORS = {0x1002: "amd", 0x106B: "apple", 0x10DE: "nvidia", 0x13B5: "arm", 0x5143: "qualcomm", 0x8086: "intel"}
_MATRIX_FEATURES = {"shader-f16", "subgroups", "chromium-experimental-subgroup-matrix"}
_UNIT_KEYS = ("component_type", "result_component_type", "m", "n", "k", "min_subgroup_size", "max_subgroup_size")


@dataclass(frozen=True)
class Adapter:
    """A GPU as one runtime sees it."""

    index: int
    name: str
    runtime: str
    driver: str
    hardware: Hardware
    native: Any = field(repr=False, compare=False)
    twin: int = 0  # its place among the cards of its name

    @property
    def identity(self) -> tuple[object, ...]:
        """The same for one GPU in both runtimes, and in any process."""
        return self.name, self.hardware.backend, self.hardware.vulkan_uuid or self.twin

    @property
    def matrix(self) -> MatrixShape | None:
        """What the matrix kernels would use, whether or not it gets them."""
        return self.hardware.matrix_shape()

    @property
    def kernels(self) -> str:
        """The path it gets before any timing. A CPU only emulates matrix units, and compiles their kernels slowly."""
        forced = forced_kernels()
        wanted = forced == "matrix" if forced else not (self.hardware.is_cpu or self.hardware.matrix_must_win)
        return "matrix" if wanted and self.matrix else "portable"


def forced_kernels() -> str | None:
    forced = os.environ.get("WORLDPORT_KERNELS") or None
    if forced not in (None, "matrix", "portable"):
        raise DeviceError(f"WORLDPORT_KERNELS is {forced!r}; set it to matrix or portable, or unset it.")
    return forced


def list_adapters(runtime: str = "auto", *, best_only: bool = False) -> list[Adapter]:
    """Every usable adapter, best first. Dawn comes first only where it brings matrix units.

    With `best_only`, `wgpu` is left out where it cannot come first. It takes over half a second to load.
    """
    if runtime not in ("auto", "wgpu", "dawn"):
        raise DeviceError(f"There is no runtime {runtime!r}; choose auto, wgpu or dawn.")
    by_dawn = {} if runtime == "wgpu" else _natives("dawn")
    found = [_describe("dawn", native, place[-1], native) for place, native in by_dawn.items()]
    settled = best_only and any((each.hardware.kind, each.kernels) == ("discrete", "matrix") for each in found)
    by_wgpu = {} if runtime == "dawn" or settled else _natives("wgpu")
    found += [_describe("wgpu", native, place[-1], by_dawn.get(place)) for place, native in by_wgpu.items()]
    return [replace(adapter, index=index) for index, adapter in enumerate(sorted(found, key=_rank))]


def _rank(adapter: Adapter) -> tuple[int, ...]:
    hardware = adapter.hardware
    kind, backend = _KIND_ORDER.index(hardware.kind), _BACKENDS.index(hardware.backend)
    return kind, adapter.kernels != "matrix", not hardware.f16, backend, adapter.runtime != "wgpu"


def _natives(runtime: str) -> dict[tuple[str, str, int], Any]:
    """By backend, name, and place among the cards of that name: the same for one GPU in both runtimes."""
    natives, seen = {}, Counter[tuple[str, str]]()
    for native in runtimes.native_adapters(runtime):
        model = native.info["backend_type"], native.info["device"]
        if model[0] in _BACKENDS:
            natives[(*model, seen[model])] = native
            seen[model] += 1
    return natives


def _describe(runtime: str, native: Any, twin: int, dawn: Any) -> Adapter:
    """`dawn` is Dawn's adapter for the same GPU, if there is one: it tells more than `wgpu` does."""
    info, kind = native.info, _KINDS.get(native.info["adapter_type"], "other")
    told = runtimes.dawn_properties(dawn) if dawn else {}
    units = told.get("subgroup_matrix_configs", []) if runtime == "dawn" and native.features >= _MATRIX_FEATURES else []
    heaps = [heap["size"] for heap in told.get("memory_heaps", []) if "device-local" in heap["properties"]]
    gpu = _in_vulkan(info, twin, told["vulkan_uuids"]["device_uuid"] if "vulkan_uuids" in told else None)
    hardware = Hardware(
        vendor=_VENDORS.get(info["vendor_id"], "apple" if info["device"].startswith("Apple") else "other"),
        kind=kind,
        backend=info["backend_type"],
        f16="shader-f16" in native.features,
        limits=Limits.of(native.limits, kind),
        architecture=(dawn or native).info["architecture"] or None,
        matrix_units=tuple(MatrixUnit(*(unit[key] for key in _UNIT_KEYS)) for unit in units),
        subgroup_sizes=told.get("subgroup_sizes"),
        pins_subgroup_size="subgroup-size-control" in native.features,
        compute_units=gpu.compute_units if gpu else None,
        total_memory=sum(gpu.heaps.values()) if gpu else max(heaps, default=None),
        vulkan_uuid=gpu.uuid if gpu else None,
    )
    return Adapter(-1, info["device"], runtime, info["description"], hardware, native, twin)


def _in_vulkan(info: Any, twin: int, uuid: bytes | None) -> vulkan.Gpu | None:
    if info["backend_type"] != "Vulkan":
        return None
    with runtimes.quiet():
        alike = [gpu for gpu in vulkan.gpus() if gpu.ids == (info["vendor_id"], info["device_id"])]
    matching = [gpu for gpu in alike if gpu.uuid == uuid] or alike[twin:]
    return matching[0] if matching else None

"""Finds the adapters of both runtimes and chooses one."""

import os
import sys
from dataclasses import dataclass, field, replace
from typing import Any

from port.errors import DeviceError
from port.gpu import runtimes

_KINDS = {"DiscreteGPU": "discrete", "IntegratedGPU": "integrated", "CPU": "cpu"}
_KIND_ORDER = ["discrete", "integrated", "other", "cpu"]


@dataclass(frozen=True)
class MatrixShape:
    """One instruction of the matrix units: [m, k] · [k, n], shared by a subgroup of `lanes` invocations."""

    m: int
    n: int
    k: int
    lanes: int
    pin_lanes: bool = False  # the device has several subgroup sizes, so a kernel must ask for this one
    byte_k: int | None = None  # k of the same instruction on 8-bit integers, if there is one

    @property
    def vector_bytes(self) -> int:
        """The 8-bit integers that a staged vector holds. A fragment starts on a vector, so a short one fills half."""
        return min(16, self.byte_k or 16)

    def __str__(self) -> str:
        return f"{self.m}×{self.n}×{self.k}"


@dataclass(frozen=True)
class Adapter:
    """A GPU as one runtime sees it. `matrix` is its f16 → f32 matrix shape, whether or not `kernels` uses it."""

    index: int
    name: str
    runtime: str
    kind: str
    backend: str
    driver: str
    f16: bool
    matrix: MatrixShape | None
    native: Any = field(repr=False, compare=False)

    @property
    def kernels(self) -> str:
        """The path it gets. A CPU only emulates matrix units, and compiles their kernels slowly."""
        forced = _forced_kernels()
        wanted = forced == "matrix" if forced else self.kind != "cpu"
        return "matrix" if wanted and self.matrix else "portable"


def _forced_kernels() -> str | None:
    forced = os.environ.get("WORLDPORT_KERNELS") or None
    if forced not in (None, "matrix", "portable"):
        raise DeviceError(f"WORLDPORT_KERNELS is {forced!r}; set it to matrix or portable, or unset it.")
    return forced


def _matrix_shape(native: Any) -> MatrixShape | None:
    if not {"shader-f16", "subgroups", "chromium-experimental-subgroup-matrix"} <= native.features:
        return None
    configs = runtimes.dawn_properties(native).get("subgroup_matrix_configs") or []

    def shapes(operand: str, result: str) -> list[MatrixShape]:
        return [
            MatrixShape(c["m"], c["n"], c["k"], c["max_subgroup_size"], c["min_subgroup_size"] < c["max_subgroup_size"])
            for c in configs
            if (c["component_type"], c["result_component_type"]) == (operand, result)
        ]

    def byte_k(shape: MatrixShape) -> int | None:
        depths = [k for k in (8, 16, 32) if replace(shape, k=k) in shapes("i8", "i32") and k <= 2 * shape.k]
        return max(depths, default=None)

    usable = [
        replace(shape, byte_k=byte_k(shape))
        for shape in shapes("f16", "f32")
        if {shape.m, shape.n, shape.k} <= {8, 16}
        and shape.lanes % shape.m == shape.m * shape.n // 4 % shape.lanes == 0
        and (not shape.pin_lanes or "subgroup-size-control" in native.features)
    ]
    return max(usable, key=lambda shape: shape.m * shape.n * shape.k, default=None)


def _describe(runtime: str, native: Any) -> Adapter:
    info = native.info
    return Adapter(
        index=-1,
        name=info["device"],
        runtime=runtime,
        kind=_KINDS.get(info["adapter_type"], "other"),
        backend=info["backend_type"],
        driver=info["description"],
        f16="shader-f16" in native.features,
        matrix=_matrix_shape(native) if runtime == "dawn" else None,
        native=native,
    )


def list_adapters(runtime: str = "auto") -> list[Adapter]:
    """Every usable adapter, best first. Dawn comes first only where it brings matrix units."""
    if runtime not in ("auto", "wgpu", "dawn"):
        raise DeviceError(f"There is no runtime {runtime!r}; choose auto, wgpu or dawn.")
    names = ("dawn", "wgpu") if runtime == "auto" else (runtime,)
    found = [_describe(name, native) for name in names for native in runtimes.native_adapters(name)]
    found = [adapter for adapter in found if adapter.backend not in ("OpenGL", "OpenGLES", "Null")]
    found.sort(key=lambda a: (_KIND_ORDER.index(a.kind), a.kernels != "matrix", not a.f16, a.runtime != "wgpu"))
    return [replace(adapter, index=index) for index, adapter in enumerate(found)]


def driver_advice() -> str:
    if sys.platform == "linux":
        return (
            "Install your GPU's Vulkan driver, or run on the CPU with Mesa's: "
            "`sudo apt-get install mesa-vulkan-drivers libvulkan1`."
        )
    return "Update your GPU's driver."


def choose_adapter(device: str | None, runtime: str) -> Adapter:
    """`device` is an index into `list_adapters(runtime)` or part of a name; None takes the best."""
    adapters = list_adapters(runtime)
    if not adapters:
        other = "" if runtime == "auto" else f" for --runtime {runtime}; try --runtime auto"
        raise DeviceError(f"No GPU adapter was found{other}. {driver_advice()}")
    if device is None:
        return adapters[0]
    by_index = [adapter for adapter in adapters if device == str(adapter.index)]
    by_name = [adapter for adapter in adapters if len(device) > 1 and device.lower() in adapter.name.lower()]
    if not by_index + by_name:
        known = "; ".join(f"{adapter.index}: {adapter.name} ({adapter.runtime})" for adapter in adapters)
        raise DeviceError(f"No adapter matches --device {device!r}. Give an index or part of a name: {known}.")
    return (by_index + by_name)[0]

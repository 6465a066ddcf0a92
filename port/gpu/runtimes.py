"""The two WebGPU implementations, `wgpu` and Dawn, and the few places where their Python APIs differ."""

import contextlib
import functools
import logging
import os
import sys
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

from port.errors import DeviceError

_DAWN_INSTANCE = ["allow_unsafe_apis", "vulkan_enable_f16_on_nvidia", "use_vulkan_memory_model"]
# Without these three, every kernel must keep within bounds and initialise its workgroup memory by itself.
_DAWN_DEVICE = ["disable_robustness", "disable_workgroup_init", "disable_polyfills_on_integer_div_and_mod"]
# What `create_pipeline` calls. wgpudawn's wrappers raise any thread's error, so these must go without them.
_DAWN_COMPILING = [
    "wgpuDevicePushErrorScope",
    "wgpuDeviceCreateComputePipeline",
    "wgpuDevicePopErrorScope",
    "wgpuInstanceWaitAny",
]

_unchecked = ContextVar("unchecked shaders", default=False)
_openers: set[int] = set()  # the process that has opened a device, which is another one after a fork


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    """Drop what drivers print to stderr while they start, unless `WORLDPORT_DRIVER_LOG` is set."""
    if os.environ.get("WORLDPORT_DRIVER_LOG"):
        yield
        return
    sys.stderr.flush()
    saved = os.dup(2)
    try:
        with open(os.devnull, "wb") as null:  # noqa: PTH123
            os.dup2(null.fileno(), 2)
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)


def native_adapters(runtime: str) -> tuple[Any, ...]:
    """The runtime's adapters; none if it cannot be loaded here. Each can open one device only, so none are kept."""
    refuse_fork()
    with quiet():
        try:
            gpu = _load(runtime).gpu
            # wgpudawn's public list keeps only one of several identical cards.
            return tuple(gpu._enumerate_all_adapters() if runtime == "dawn" else gpu.enumerate_adapters_sync())
        except (ImportError, OSError, RuntimeError):
            return ()


def load_failure(runtime: str) -> str | None:
    """Why the runtime cannot be loaded, if it cannot."""
    with quiet():
        try:
            _load(runtime)
        except (ImportError, OSError, RuntimeError) as error:
            return " ".join(str(error).split())
    return None


@functools.cache
def _load(runtime: str) -> Any:
    if runtime == "dawn":
        import wgpudawn as api
        from wgpudawn.backends.dawn import extras
        from wgpudawn.backends.dawn._api import lib, libf

        extras.set_instance_extras(enable_toggles=_DAWN_INSTANCE)
        for name in _DAWN_COMPILING:
            setattr(libf, name, getattr(lib, name))
    else:
        import wgpu as api

        _offer_unchecked_shaders()
    if not os.environ.get("WORLDPORT_DRIVER_LOG"):
        logging.getLogger(api.__name__).setLevel(logging.CRITICAL)
    return api


def dawn_properties(adapter: Any) -> dict[str, Any]:
    """wgpudawn's, and the subgroup sizes, which it leaves out."""
    from wgpudawn.backends.dawn import extras
    from wgpudawn.backends.dawn._api import ffi, lib

    info = ffi.new("WGPUAdapterInfo *")
    lib.wgpuAdapterGetInfo(adapter._internal, info)
    sizes = info.subgroupMinSize, info.subgroupMaxSize
    lib.wgpuAdapterInfoFreeMembers(info[0])
    return {**extras.get_adapter_properties(adapter), "subgroup_sizes": sizes}


def refuse_fork() -> None:
    """A forked child has the driver's state without its threads, so its work would never end, even on a new device."""
    if _openers and os.getpid() not in _openers:
        raise DeviceError(
            "This process was forked from one that had opened a GPU, so it cannot use any. Spawn it instead: "
            'multiprocessing.get_context("spawn"), or vector_kwargs={"context": "spawn"} in gymnasium.make_vec.'
        )


def request_device(runtime: str, adapter: Any, features: list[str], limits: dict[str, int]) -> Any:
    """Dawn compiles every kernel without WebGPU's safety."""
    refuse_fork()
    _openers.add(os.getpid())
    with quiet():
        if runtime == "wgpu":
            return adapter.request_device_sync(required_features=features, required_limits=limits)
        from wgpudawn.backends.dawn import extras

        return extras.request_device_sync(
            adapter,
            required_features=[*features, "implicit-device-synchronization"],  # for `create_pipeline`
            required_limits=limits,
            enable_toggles=_DAWN_DEVICE,
            disable_toggles=["timestamp_quantization"],
        )


def create_pipeline(device: Any, name: str, layout: Any, module: Any) -> Any:
    """For any thread. Dawn's errors are caught in scopes of this one, or they might be raised in another's call."""
    scopes = ("validation", "internal") if type(device).__module__.startswith("wgpudawn") else ()
    for scope in scopes:
        device.push_error_scope(scope)
    try:
        stage = {"module": module, "entry_point": "main"}
        pipeline = device.create_compute_pipeline(label=name, layout=layout, compute=stage)
    finally:
        errors = [device.pop_error_scope_async().sync_wait() for _ in scopes]
    for error in filter(None, errors):
        raise error
    return pipeline


@contextlib.contextmanager
def unchecked_shaders() -> Iterator[None]:
    """In this thread alone, has `wgpu` compile as Dawn does: without clamping indices or counting loops."""
    token = _unchecked.set(True)
    try:
        yield
    finally:
        _unchecked.reset(token)


def _offer_unchecked_shaders() -> None:
    """Only `wgpu`'s C API has them."""
    from wgpu.backends.wgpu_native._api import libf

    checked = libf.wgpuDeviceCreateShaderModule

    def create(*arguments: Any) -> Any:
        return libf.wgpuDeviceCreateShaderModuleTrusted(*arguments, 0) if _unchecked.get() else checked(*arguments)

    libf.wgpuDeviceCreateShaderModule = create


def release_recycled(runtime: str, device: Any) -> None:
    """Dawn keeps the blocks that its small buffers lay in, up to a gigabyte, and makes no large buffer of them."""
    if runtime == "dawn":
        from wgpudawn.backends.dawn import extras

        extras.reduce_memory_usage(device)


def seconds_per_tick(runtime: str, device: Any) -> float:
    """The unit of timestamp queries. Dawn converts to nanoseconds; `wgpu` returns the driver's ticks."""
    if runtime == "dawn":
        return 1e-9
    from wgpu.backends.wgpu_native import lib

    return 1e-9 * float(lib.wgpuQueueGetTimestampPeriod(device.queue._internal))


def is_runtime_error(error: BaseException) -> bool:
    """Whether a runtime raised `error`. Their `GPUError` classes share no base but `Exception`."""
    return isinstance(error, RuntimeError) or type(error).__module__.startswith("wgpu")


def is_out_of_memory(error: BaseException) -> bool:
    """Dawn has a class for it. `wgpu` calls it a validation error, and has only its words."""
    return type(error).__name__ == "GPUOutOfMemoryError" or "Not enough memory" in str(error)

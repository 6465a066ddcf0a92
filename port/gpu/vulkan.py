"""Asks Vulkan itself what WebGPU does not tell: memory, free and in all, and compute units.

It has an instance of its own, so it answers for either runtime and before a device is open.
"""

import ctypes
import functools
import struct
import sys
from dataclasses import dataclass
from typing import Any, NamedTuple

# Values of VkStructureType, from vulkan_core.h.
_APPLICATION_INFO = 0
_INSTANCE_CREATE_INFO = 1
_PROPERTIES_2 = 1000059001
_MEMORY_PROPERTIES_2 = 1000059006
_ID_PROPERTIES = 1000071004
_MEMORY_BUDGET = 1000237000
# The extension that tells a maker's count, its structure, and the count's offset in that structure's own fields.
_COMPUTE_UNITS = {"VK_NV_shader_sm_builtins": (1000154001, 0), "VK_AMD_shader_core_properties2": (1000227000, 4)}

_VERSION_1_1 = 1 << 22 | 1 << 12
_HEADER = struct.Struct("IP")  # sType and pNext, with which each structure begins
_EXTENSION = struct.Struct("256sI")
_MAX_HEAPS = 16
_HEAP_COUNT_AT = 260  # in VkPhysicalDeviceMemoryProperties, after 32 memory types; the heaps follow
_DEVICE_LOCAL = 1
_DISCRETE = 2


class MemoryUse(NamedTuple):
    """Bytes that this process may still take, and those that the driver says it has."""

    free: int
    used: int


@dataclass(frozen=True)
class Gpu:
    handle: int
    ids: tuple[int, int]  # the vendor's and the device's
    uuid: bytes
    heaps: dict[int, int]  # the size of each heap that holds tensors, by its index
    compute_units: int | None
    tells_budget: bool


def memory_use(uuid: bytes) -> MemoryUse | None:
    gpu = next((gpu for gpu in gpus() if gpu.uuid == uuid and gpu.tells_budget), None)
    if gpu is None:
        return None
    _, answer = _query("vkGetPhysicalDeviceMemoryProperties2", gpu.handle, _MEMORY_PROPERTIES_2, _MEMORY_BUDGET)
    numbers = struct.unpack_from(f"{2 * _MAX_HEAPS}Q", answer)
    budget, used = (sum(numbers[first + heap] for heap in gpu.heaps) for first in (0, _MAX_HEAPS))
    return MemoryUse(max(0, budget - used), used)


@functools.cache
def gpus() -> tuple[Gpu, ...]:
    """In the loader's order, which both runtimes keep. None without Vulkan 1.1."""
    application = ctypes.create_string_buffer(struct.pack("IPPIPII", _APPLICATION_INFO, 0, 0, 0, 0, 0, _VERSION_1_1))
    create = struct.pack("IPIPIPIP", _INSTANCE_CREATE_INFO, 0, 0, ctypes.addressof(application), 0, 0, 0, 0)
    instance, count = ctypes.c_void_p(), ctypes.c_uint32(64)
    handles = (ctypes.c_void_p * count.value)()
    loader = _loader()
    if not hasattr(loader, "vkGetPhysicalDeviceProperties2"):
        return ()
    if loader.vkCreateInstance(create, None, ctypes.byref(instance)) < 0:
        return ()
    if loader.vkEnumeratePhysicalDevices(instance, ctypes.byref(count), handles) < 0:
        return ()
    return tuple(_describe(handle) for handle in handles[: count.value] if handle)


@functools.cache
def _loader() -> Any:
    try:
        return ctypes.CDLL("vulkan-1.dll" if sys.platform == "win32" else "libvulkan.so.1")
    except OSError:
        return None


def _describe(handle: int) -> Gpu:
    extensions = _extensions(handle)
    properties, ids = _query("vkGetPhysicalDeviceProperties2", handle, _PROPERTIES_2, _ID_PROPERTIES)
    _, _, vendor, device, kind = struct.unpack_from("5I", properties)
    units = None
    for extension in extensions & _COMPUTE_UNITS.keys():
        structure, offset = _COMPUTE_UNITS[extension]
        _, answer = _query("vkGetPhysicalDeviceProperties2", handle, _PROPERTIES_2, structure)
        units = struct.unpack_from("I", answer, offset)[0] or None
    heaps = _heaps(handle, discrete=kind == _DISCRETE)
    return Gpu(handle, (vendor, device), ids[:16], heaps, units, "VK_EXT_memory_budget" in extensions)


def _heaps(handle: int, discrete: bool) -> dict[int, int]:
    """A card's largest local heap. On other GPUs, all heaps are the same memory, however the driver divides it."""
    (memory,) = _query("vkGetPhysicalDeviceMemoryProperties2", handle, _MEMORY_PROPERTIES_2)
    (count,) = struct.unpack_from("I", memory, _HEAP_COUNT_AT)
    heaps = [struct.unpack_from("QI", memory, _HEAP_COUNT_AT + 4 + 16 * index) for index in range(count)]
    if not discrete:
        return {index: size for index, (size, _) in enumerate(heaps)}
    size, index = max((size, index) for index, (size, flags) in enumerate(heaps) if flags & _DEVICE_LOCAL)
    return {index: size}


def _extensions(handle: int) -> set[str]:
    count = ctypes.c_uint32(1024)
    listed = ctypes.create_string_buffer(count.value * _EXTENSION.size)
    _loader().vkEnumerateDeviceExtensionProperties(ctypes.c_void_p(handle), None, ctypes.byref(count), listed)
    return {name.partition(b"\0")[0].decode() for name, _ in _EXTENSION.iter_unpack(listed.raw)}


def _query(function: str, handle: int, *structures: int) -> list[bytes]:
    """Has `function` fill a chain of structures, and returns the fields of each."""
    chain = [ctypes.create_string_buffer(1024) for _ in structures]
    following = [*map(ctypes.addressof, chain[1:]), 0]
    for link, structure, address in zip(chain, structures, following, strict=True):
        _HEADER.pack_into(link, 0, structure, address)
    getattr(_loader(), function)(ctypes.c_void_p(handle), chain[0])
    return [link.raw[_HEADER.size :] for link in chain]

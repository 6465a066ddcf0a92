/* A pretended i915 kernel driver, for which Debian builds no drm-shim. Preloaded, it answers just enough for Mesa's
   ANV to find a GPU and compile pipelines. MOCK_PCI_ID names the GPU, in hex; MOCK_VRAM_GIB is 0 for an integrated one.
   Its size and the host's memory are invented, and do not reach the compiler. */
#define _GNU_SOURCE
#include <errno.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <i915_drm.h>
#include <xf86drm.h>

enum { SUBSLICES = 8, UNITS_A_SUBSLICE = 16, HOST_GIB = 16, PAGE = 1 << 16 };

static uint64_t vram_bytes(void) { return strtoull(getenv("MOCK_VRAM_GIB"), NULL, 10) << 30; }
static uint16_t pci_id(void) { return strtoul(getenv("MOCK_PCI_ID"), NULL, 16); }

/* The render node is one sparse file in memory. A buffer's handle is its first page there. */
static uint32_t new_handle(uint64_t bytes) {
    static uint32_t next_page = 1;
    return __sync_fetch_and_add(&next_page, bytes / PAGE + 1);
}

static drmDevicePtr device(void) {
    static char path[32], *nodes[DRM_NODE_MAX];
    static drmPciBusInfo bus = {.bus = 3};
    static drmPciDeviceInfo ids = {.vendor_id = 0x8086, .subvendor_id = 0x8086, .revision_id = 8};
    static drmDevice found = {nodes, 1 << DRM_NODE_RENDER, DRM_BUS_PCI, {.pci = &bus}, {.pci = &ids}};
    if (!path[0]) {
        int file = memfd_create("render node", 0);
        if (file < 0 || ftruncate(file, (off_t)1 << 42)) abort();
        snprintf(path, sizeof path, "/proc/self/fd/%d", file);
        nodes[DRM_NODE_PRIMARY] = nodes[DRM_NODE_RENDER] = path;
        ids.device_id = pci_id();
    }
    return &found;
}

int drmGetDevices2(uint32_t flags, drmDevicePtr devices[], int room) {
    if (devices && room > 0) devices[0] = device();
    return 1;
}
int drmGetDevice2(int file, uint32_t flags, drmDevicePtr *result) {
    *result = device();
    return 0;
}
drmVersionPtr drmGetVersion(int file) {
    static drmVersion version = {1, 6, 0, 4, "i915", 1, "0", 9, "pretended"};
    return &version;
}
void drmFreeDevice(drmDevicePtr *unused) {}
void drmFreeDevices(drmDevicePtr unused[], int count) {}
void drmFreeVersion(drmVersionPtr unused) {}

/* One slice. The masks of slices, subslices and units follow each other. */
static void tell_topology(struct drm_i915_query_topology_info *topology) {
    *topology = (struct drm_i915_query_topology_info){
        .max_slices = 1, .max_subslices = SUBSLICES, .max_eus_per_subslice = UNITS_A_SUBSLICE,
        .subslice_offset = 1, .subslice_stride = 1, .eu_offset = 2, .eu_stride = UNITS_A_SUBSLICE / 8,
    };
    topology->data[0] = 1;
    memset(topology->data + 1, 0xff, 1 + SUBSLICES * UNITS_A_SUBSLICE / 8);
}

static void tell_memory(struct drm_i915_query_memory_regions *memory) {
    memory->num_regions = vram_bytes() ? 2 : 1;
    for (unsigned i = 0; i < memory->num_regions; i++) {
        struct drm_i915_memory_region_info *info = &memory->regions[i];
        info->region.memory_class = i ? I915_MEMORY_CLASS_DEVICE : I915_MEMORY_CLASS_SYSTEM;
        info->probed_size = info->unallocated_size = i ? vram_bytes() : (uint64_t)HOST_GIB << 30;
        info->probed_cpu_visible_size = info->unallocated_cpu_visible_size = info->probed_size;
    }
}

/* An item of no length asks how long the answer is. */
static void answer(struct drm_i915_query_item *item) {
    enum { LENGTH = 1024 };
    void *reply = calloc(1, LENGTH);
    int length = LENGTH;
    switch (item->query_id) {
    case DRM_I915_QUERY_TOPOLOGY_INFO:
    case DRM_I915_QUERY_GEOMETRY_SUBSLICES: tell_topology(reply); break;
    case DRM_I915_QUERY_MEMORY_REGIONS: tell_memory(reply); break;
    case DRM_I915_QUERY_ENGINE_INFO: ((struct drm_i915_query_engine_info *)reply)->num_engines = 1; break;
    default: length = -EINVAL;
    }
    if (length > 0 && item->length > 0) memcpy((void *)item->data_ptr, reply, length);
    item->length = length;
    free(reply);
}

static int parameter(int name) {
    switch (name) {
    case I915_PARAM_CHIPSET_ID: return pci_id();
    case I915_PARAM_REVISION: return 8;
    case I915_PARAM_MMAP_GTT_VERSION: return 5;
    case I915_PARAM_CS_TIMESTAMP_FREQUENCY: return 19200000;
    default: return 1; /* it has every feature */
    }
}

#define CALL(name) case _IOC_NR(DRM_IOCTL_##name)
#define AS(type) ((struct type *)argument)

/* Any other call of DRM succeeds, and does nothing. */
int ioctl(int file, unsigned long request, ...) {
    va_list rest;
    va_start(rest, request);
    void *argument = va_arg(rest, void *);
    va_end(rest);
    if (_IOC_TYPE(request) != DRM_IOCTL_BASE) return syscall(SYS_ioctl, file, request, argument);

    switch (_IOC_NR(request)) {
    CALL(GET_CAP): AS(drm_get_cap)->value = 1; break;
    CALL(SYNCOBJ_CREATE): AS(drm_syncobj_create)->handle = new_handle(0); break;
    CALL(I915_GETPARAM): *AS(drm_i915_getparam)->value = parameter(AS(drm_i915_getparam)->param); break;
    CALL(I915_GEM_CONTEXT_CREATE): AS(drm_i915_gem_context_create)->ctx_id = new_handle(0); break;
    CALL(I915_GEM_VM_CREATE): AS(drm_i915_gem_vm_control)->vm_id = new_handle(0); break;
    CALL(I915_GEM_USERPTR): AS(drm_i915_gem_userptr)->handle = new_handle(0); break;
    CALL(I915_GEM_GET_APERTURE): AS(drm_i915_gem_get_aperture)->aper_size = (uint64_t)4 << 30; break;
    CALL(I915_GEM_CREATE):
    CALL(I915_GEM_CREATE_EXT):
        AS(drm_i915_gem_create)->handle = new_handle(AS(drm_i915_gem_create)->size);
        break;
    CALL(I915_GEM_MMAP_OFFSET):
        AS(drm_i915_gem_mmap_offset)->offset = (uint64_t)AS(drm_i915_gem_mmap_offset)->handle * PAGE;
        break;
    CALL(I915_GEM_CONTEXT_GETPARAM):
        AS(drm_i915_gem_context_param)->value =
            AS(drm_i915_gem_context_param)->param == I915_CONTEXT_PARAM_GTT_SIZE ? (uint64_t)1 << 48 : 0;
        break;
    CALL(I915_QUERY):
        for (unsigned i = 0; i < AS(drm_i915_query)->num_items; i++) {
            answer((struct drm_i915_query_item *)AS(drm_i915_query)->items_ptr + i);
        }
        break;
    }
    return 0;
}

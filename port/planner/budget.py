"""How much of a device's memory a run may take, and making sure of it before the run has anything to lose."""

from port.gpu import Device, Hardware
from port.gpu.memory import GRAIN, buffer_size
from port.planner.plan import Usage

# What the driver takes beyond our buffers: its context, the kernels, and its allocator's rounding of small buffers.
# On an H200 with driver 580, that came to between 344 and 724 MiB for runs of 7 to 12 GiB.
_DRIVER_SHARE = 768 << 20
_MOST_SHARE = 1 / 4  # of a small memory, which holds few buffers

_HEADROOM = 64 << 20  # for what the driver makes as the steps go: commands, descriptors and buffers to read results
_BALLAST_PIECE = 256 << 20


def default_budget(hardware: Hardware, held: int = 0) -> int | None:
    """What is free now or `held` by us already, less the driver's share.

    Where only the total is known, all of it counts as free. With neither, or on a CPU, there is no budget.
    """
    if hardware.is_cpu or hardware.total_memory is None:
        return None
    available = hardware.total_memory
    if use := hardware.memory_use():
        # Some drivers count our buffers as used and some do not. More than they and the share is another device's.
        ours = min(max(use.used, held), held + _DRIVER_SHARE)
        available = min(available, use.free + ours)
    return available - min(_DRIVER_SHARE, int(_MOST_SHARE * available))


def reserve(device: Device, usage: Usage, others: int) -> None:
    """Has the pool make now all the buffers that the steps will borrow, so that none of them can be refused later.

    `others` is the bytes that are not this run's. Raises OutOfMemoryError if the driver does not have them.
    """
    pool, peak = device.memory, others + usage.steps_peak
    for size in (usage.buffers - pool.sizes()).elements():
        if pool.held + size <= peak:
            pool.add(size)
    # Idle buffers give way to others when there is no room, so these hold it for sizes that are not known.
    while size := min(max(0, peak - pool.held), _BALLAST_PIECE, device.limits.buffer_bytes) // GRAIN * GRAIN:
        pool.add(size)
    pool.probe(min(_HEADROOM, buffer_size(usage.steps_peak // 16)))

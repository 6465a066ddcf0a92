"""How the selective scan divides its work."""

from dataclasses import dataclass, replace
from typing import Literal

from port.errors import DeviceError
from port.gpu import Device
from port.ops.split import ceil_div

Lowering = Literal["recurrent", "chunked", "matrix"]

_BUSY_INVOCATIONS = 1 << 14  # with fewer, a large GPU waits on the recurrence's latency


@dataclass(frozen=True)
class ScanTile:
    """The sizes of layers/ssm/scan.wgsl."""

    channels: int = 4  # that an invocation keeps; a multiple of 4
    states: int = 8  # likewise
    lanes: int = 8  # a workgroup's invocations across the channels; it has as many across the states as they need
    run: int = 4  # tokens staged at once
    rescale: bool = True  # apply a head's decay once a run wherever that is safe
    chunk: int = 128  # tokens in a chunk of the chunked lowering; a multiple of `run`

    def __post_init__(self) -> None:
        sizes = self.channels, self.states, self.lanes, self.run, self.chunk
        if min(sizes) < 1 or self.channels % 4 or self.states % 4 or self.chunk % self.run:
            raise ValueError(f"{self} needs channels and states in fours, and a chunk of whole runs.")

    @property
    def width(self) -> int:
        """A workgroup's channels."""
        return self.channels * self.lanes

    def slices(self, states: int) -> int:
        return ceil_div(states, self.states)

    def constants(self, states: int) -> dict[str, int]:
        """The kernel's, as its header describes them."""
        quads, vectors, slices = self.channels // 4, self.states // 4, self.slices(states)
        threads, row, span = self.lanes * slices, vectors * slices, quads * self.lanes
        return {
            "QUADS": quads,
            "VECTORS": vectors,
            "LANES": self.lanes,
            "SLICES": slices,
            "THREADS": threads,
            "RUN": self.run,
            "ROW": row,
            "SPAN": span,
            "ROW_ITEMS": ceil_div(self.run * row, threads),
            "SPAN_ITEMS": ceil_div(self.run * span, threads),
        }

    def fits(self, device: Device, states: int) -> bool:
        slices = self.slices(states)
        token_bytes = 4 * (2 * slices * self.states + (slices + 2) * self.width)
        limits = device.limits
        return self.run * token_bytes <= limits.workgroup_bytes and self.lanes * slices <= limits.workgroup_size


def scan_tile(device: Device, width: int, states: int) -> ScanTile:
    """A tile for parts (heads, or groups of Mamba-1's) of `width` channels that this device can run."""
    if device.hardware.is_cpu:
        tile = ScanTile(states=4, lanes=4, run=4, chunk=32)  # the least code, since its compiler is slow
    else:
        tile = ScanTile(lanes=min(8 if states > 64 else 16, ceil_div(width, 4)))
    while not tile.fits(device, states):
        if tile.lanes == tile.run == 1:
            raise DeviceError(f"A scan of {states} states does not fit a workgroup of {device.adapter.name}.")
        tile = replace(tile, lanes=tile.lanes // 2) if tile.lanes > 1 else replace(tile, run=tile.run // 2)
    return tile


def choose_lowering(device: Device, tile: ScanTile, tokens: int, state_size: int) -> Lowering:
    """Chunks cost half as much arithmetic again, so they pay only where the sequences alone leave a GPU idle."""
    idle = not device.hardware.is_cpu and state_size < _BUSY_INVOCATIONS * tile.channels * tile.states
    return "chunked" if idle and tokens >= 4 * tile.chunk else "recurrent"

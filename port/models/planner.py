"""Fits a run into a memory budget.

One rehearsal with nothing kept on the GPU gives the floor, and the size of everything that could be kept. Keeping
an item adds no more than its size at any moment, so what the budget leaves above the floor is filled item by item.
"""

import contextlib
import logging
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from port.errors import InputError
from port.gpu.sizes import format_size
from port.models.lingbot.inputs.clip import plan_clip
from port.models.rehearsal import Run, rehearse
from port.nn.placement import Census, Item, Kind, Placement

logger = logging.getLogger(__name__)

_IDLE_SHARE = 0.5  # of the floor, left for idle buffers: without any, they would be freed and made again all the time
_WORTH_NAMING = 0.98  # of the floor: a flag that leaves more is no help


@dataclass(frozen=True)
class Plan:
    """`floor` is the least budget that the run fits; `evicted` has the bytes of what does not stay on the GPU.

    `kept` is the most that what stays adds to the floor.
    """

    budget: int
    floor: int
    evicted: Mapping[Item, int]
    kept: int = 0

    @property
    def placement(self) -> Placement:
        return Placement(frozenset(self.evicted))

    def bytes_of(self, kind: Kind) -> int:
        return sum(size for item, size in self.evicted.items() if item.kind is kind)

    @property
    def host_bytes(self) -> int:
        return sum(self.evicted.values()) - self.bytes_of(Kind.FILMS)

    def __str__(self) -> str:
        parts = {kind: f"{format_size(size)} of {kind.value}" for kind in Kind if (size := self.bytes_of(kind))}
        remedies = [f"recomputes {parts.pop(Kind.FILMS)}"] if Kind.FILMS in parts else []
        remedies += [f"keeps on the host {', '.join(parts.values())}"] if parts else []
        return f"To fit {format_size(self.budget)}, the run {' and '.join(remedies) or 'changes nothing'}."


def plan_memory(run: Run, budget: int) -> Plan:
    """The plan that gives up the least speed. If none fits, raises InputError with the flags that would help."""
    census = Census()
    floor = rehearse(run, census)
    if floor > budget:
        raise InputError(_refusal(run, budget, floor))
    room = budget - floor - int(_IDLE_SHARE * floor)
    # The encoder is gone before anything else is loaded, so it has the room to itself.
    encoder = {item: size for item, size in census.sizes.items() if item.kind is Kind.ENCODER_FRAMES}
    rest = {item: size for item, size in census.sizes.items() if item not in encoder}
    evicted = _left_over(encoder, room) | _left_over(rest, room)
    kept = max(sum(size for item, size in phase.items() if item not in evicted) for phase in (encoder, rest))
    plan = Plan(budget, floor, evicted, kept)
    _announce(plan)
    return plan


def _announce(plan: Plan) -> None:
    if plan.evicted:
        logger.info("%s", plan)
    with contextlib.suppress(AttributeError, ValueError, OSError):  # not every system tells its memory
        installed = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
        if 0 < installed < plan.host_bytes:
            logger.warning(
                "That takes %s of host memory, and this machine has %s. Raise --memory or lower --window.",
                format_size(plan.host_bytes),
                format_size(installed),
            )


def _left_over(sizes: Mapping[Item, int], room: int) -> dict[Item, int]:
    """What does not fit once the room is filled with the items most worth keeping."""
    left = {}
    for item in sorted(sizes, key=lambda item: list(Kind).index(item.kind)):
        if sizes[item] <= room:
            room -= sizes[item]
        else:
            left[item] = sizes[item]
    return left


def _refusal(run: Run, budget: int, floor: int) -> str:
    needs = {flag: rehearse(smaller, Census()) for flag, smaller in _smaller_runs(run)}
    helping = sorted((need, flag) for flag, need in needs.items() if need < _WORTH_NAMING * floor)
    options = ", ".join(f"{format_size(need)} with {flag}" for need, flag in helping)
    return (
        f"This run needs {format_size(floor)} of GPU memory even with its weights and cache on the host, and --memory "
        f"is {format_size(budget)}. Give --memory {format_size(floor)} or more."
        + (f" Or make the run smaller: it needs {options}." if options else "")
    )


def _smaller_runs(run: Run) -> Iterator[tuple[str, Run]]:
    """The run with one flag changed, for each flag that can lower its needs."""
    start, settings = run.start, run.settings
    if run.precision == "f32" and run.device.f16:
        yield "--precision f16", replace(run, precision="f16")
    if run.precision != "int8":
        yield "--precision int8", replace(run, precision="int8")
    if settings.chunk_size > 1:
        yield "--chunk-size 1", replace(run, settings=replace(settings, chunk_size=1))
    window = settings.sink + 2 * settings.chunk_size
    if window < start.latent_frames and not 0 <= settings.window <= window:
        yield f"--window {window}", replace(run, settings=replace(settings, window=window))
    with contextlib.suppress(InputError):  # the picture cannot be made smaller
        area, frames = settings.max_area // 2, 4 * settings.chunk_size - 3
        height, width, _ = start.picture.shape
        clip = plan_clip(height, width, frames, replace(settings, max_area=area, frames=frames))
        yield f"--max-area {area}", replace(run, start=replace(start, height=clip.height, width=clip.width))

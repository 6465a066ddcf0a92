"""What to tell a user whose run does not suit the device: the flags that would help, each tried in a dry run."""

import contextlib
import logging
import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from port.checkpoint.weights import entries_of
from port.errors import DeviceError, InputError
from port.gpu import Device
from port.gpu.choosing import why_cpu
from port.gpu.sizes import format_size
from port.models.lingbot.checkpoint import Checkpoint
from port.models.lingbot.checkpoint.opening import open_checkpoint
from port.models.lingbot.config import Settings
from port.models.lingbot.dry_run import Run
from port.models.lingbot.inputs.clip import plan_chunk
from port.models.lingbot.inputs.trained import read_trained
from port.models.lingbot.loaded import Networks
from port.models.lingbot.networks.placement import FILMS
from port.nn.placement import Kind
from port.numerics import Numerics
from port.planner.plan import Plan, floor, offloads, warn_if_the_host_is_short

logger = logging.getLogger(__name__)

_WORTH_NAMING = 0.98  # of the floor: a flag that leaves more is no help
_SLOW_BYTES = 256 << 20  # streaming less than this in each pass is hardly felt
_FULL_SIZE = 1 << 29  # bytes of a DiT's weights; the smallest released one has 3 GiB in f16


def open_for(
    device: Device, named: bool, source: str | Path | Checkpoint | None, assets: str | Path | None = None
) -> Checkpoint:
    """The checkpoint. A full-size one is refused, before any download, on a CPU that the user has not `named`."""

    def admit(dit_bytes: int) -> None:
        if device.hardware.is_cpu and not named and dit_bytes > _FULL_SIZE:
            raise DeviceError(
                "The only adapter is the CPU, where this model would take hours for each second of video: "
                f"{why_cpu()}. To run it there all the same, give --device {device.adapter.index}."
            )

    checkpoint = source if isinstance(source, Checkpoint) else open_checkpoint(source, assets, admit)
    admit(2 * sum(math.prod(entry.shape) for entry in entries_of(checkpoint.dit, "").values()))
    return checkpoint


def note_precision(networks: Networks, asked: Numerics) -> None:
    name = networks.device.adapter.name
    if networks.numerics != asked:
        logger.warning("%s has no f16, so this runs in f32 and takes twice the memory.", name)
    elif networks.dtype == "f32" and networks.device.matrix:
        logger.info("%s runs without matrix units: they do not take f32. --precision f16 is much faster.", name)


def note_cuts(checkpoint: Checkpoint, settings: Settings) -> None:
    """Of those that this model does not bear."""
    if settings.quality not in (None, "full") and read_trained(checkpoint.example).size:
        logger.warning(
            "%s keeps the one size that it knows. It was not trained with the window of the quality %s, and is both "
            "better and quicker at full.",
            *(checkpoint.name, settings.quality),
        )
    if settings.clean_pass == "newest" and checkpoint.config.dit.ssm_blocks:
        logger.info("%s has state-space blocks, so its clean pass stays on all frames.", checkpoint.name)


def announce(run: Run, plan: Plan, budget: int) -> None:
    if not plan.evicted:
        return
    logger.info("To fit %s, the run %s.", format_size(budget), plan.remedies())
    warn_if_the_host_is_short(plan)
    streamed = sum(size for item, size in plan.evicted.items() if _streams(item.kind))
    if run.precision != "int8" and streamed > _SLOW_BYTES:
        smaller = replace(run, precision="int8").dry_run()
        cheap = sum(size for item, size in smaller.items.items() if item.kind.cost <= FILMS.cost)
        if smaller.steps_peak - cheap - budget < streamed / 2:
            logger.warning(
                "--precision int8 would be much faster here: at %s, %s crosses the bus in every pass.",
                run.precision,
                format_size(streamed),
            )


def refusal(run: Run, least: int, budget: int, given: bool) -> InputError:
    """`given` says that the budget is the user's, and not what the device has free."""
    needs = {flag: floor(smaller, smaller.dry_run()) for flag, smaller in _smaller_runs(run)}
    helping = sorted((need, flag) for flag, need in needs.items() if need < _WORTH_NAMING * least)
    options = ", ".join(f"{format_size(need)} with {flag}" for need, flag in helping)
    even = "even with its weights and cache on the host" if offloads(run.hardware) else "(which is the host's too)"
    have = (
        f"--memory is {format_size(budget)}. Give --memory {format_size(least)} or more."
        if given
        else f"{run.device.adapter.name} has {format_size(budget)} for it. Close other programs, or give "
        f"--memory {format_size(least)} to try all the same."
    )
    return InputError(
        f"This run needs {format_size(least)} of GPU memory {even}, and {have}"
        + (f" Or make the run smaller: it needs {options}." if options else "")
    )


def _streams(kind: Kind) -> bool:
    return kind.cost > FILMS.cost and not kind.start_only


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
        area = settings.max_area // 2
        clip = plan_chunk(start.picture, replace(settings, max_area=area))
        yield f"--max-area {area}", replace(run, start=replace(start, height=clip.height, width=clip.width))

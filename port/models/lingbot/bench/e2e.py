"""Times the whole pipeline by the wall clock, through the same API as `port generate`."""

import dataclasses
import gc
import math
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from port.bench.pytorch import run_in_pytorch
from port.checkpoint import Checkpoint
from port.config import Precision, Settings
from port.errors import DeviceError
from port.gpu import Device, Timing
from port.inputs.camera import CameraPath
from port.models.lingbot.checkpoint.example import PROMPT
from port.models.lingbot.checkpoint.synth import PRESETS, synthesize
from port.models.lingbot.inputs.clip import check_settings
from port.models.lingbot.world import Chunk, World

Report = dict[str, Any]

TORCH_KEYS = {"upstream": "torch_seconds_per_chunk", "best": "torch_best_seconds_per_chunk"}

_FIRST_TIMED = 8
_PICTURE = (480, 832, 3)
_LONG_PROMPT = " ".join([PROMPT] * 8)  # about as long as upstream's examples; cross-attention's cost depends on it


def preset_checkpoint(preset: str, small_text_encoder: bool) -> Checkpoint:
    """Weights made in memory. A small text encoder has the same output width, and changes no chunk's work."""
    config = PRESETS[preset]
    checkpoint = synthesize(config, dtype=np.float16)
    if not small_text_encoder:
        return checkpoint
    text = dataclasses.replace(PRESETS["tiny"].text, dim=config.text.dim)
    small = synthesize(dataclasses.replace(config, text=text), dtype=np.float16)
    return dataclasses.replace(small, name=f"{checkpoint.name} with a small text encoder", defaults=checkpoint.defaults)


def timed_chunks(chunks: int, settings: Settings) -> range:
    """From chunk 8 on; in a shorter run those that begin with a full cache, or else the last."""
    if chunks > _FIRST_TIMED:
        return range(_FIRST_TIMED, chunks)
    full = math.ceil(settings.window / settings.chunk_size) if settings.window > 0 else chunks
    return range(min(full, chunks - 1), chunks)


def time_pipeline(
    checkpoint: Checkpoint,
    device: Device,
    precision: Precision,
    settings: Settings,
    chunks: int,
    on_chunk: Callable[[], None] = lambda: None,
    memory: int | None = None,
) -> Report:
    """Run `chunks` chunks and profile one more. Our buffers are given back to the driver afterwards."""
    check_settings(settings)
    report = _measure(
        World(checkpoint, device=device, precision=precision, memory=memory), device, settings, chunks, on_chunk
    )
    report["memory_budget_bytes"] = memory
    gc.collect()
    device.trim()
    return {"checkpoint": checkpoint.name, **report, **dict.fromkeys(TORCH_KEYS.values()), "torch": {}}


def _measure(world: World, device: Device, settings: Settings, chunks: int, on_chunk: Callable[[], None]) -> Report:
    # A clip's last chunk has no clean pass, so this one goes on for a chunk beyond the profiled one.
    settings = dataclasses.replace(settings, frames=4 * settings.chunk_size * (chunks + 2) - 3)
    picture = np.random.default_rng(0).integers(0, 256, _PICTURE, np.uint8)
    camera = _forward_walk(settings.frames)
    arrivals = [time.perf_counter()]
    rollout = world.rollout(picture, _LONG_PROMPT, camera, settings)
    stream = iter(rollout)
    for _ in range(chunks):
        next(stream)
        arrivals.append(time.perf_counter())
        on_chunk()
    seconds, timed = np.diff(arrivals).tolist(), timed_chunks(chunks, settings)
    profile = _profile(device, stream)
    return {
        "width": rollout.clip.width,
        "height": rollout.clip.height,
        "settings": dataclasses.asdict(settings),
        "seconds_per_chunk": statistics.median(seconds[index] for index in timed),
        "timed_chunks": list(timed),
        "chunk_seconds": seconds,
        "first_frame_seconds": seconds[0],
        "peak_gpu_bytes": device.memory.peak,
        "kernel_seconds": sum(row["seconds"] for row in profile) if profile else None,
        "profile": profile,
    }


def _forward_walk(frames: int) -> CameraPath:
    poses = np.tile(np.eye(4), (frames, 1, 1))
    poses[:, 2, 3] = np.arange(frames) / 16
    return CameraPath(poses, np.array([480.0, 480.0, 416.0, 240.0]))


def _profile(device: Device, stream: Iterator[Chunk]) -> list[Report]:
    """The next chunk by kernel; nothing on a device without timestamps."""
    started = False
    try:
        with device.profile() as timings:
            started = True
            next(stream)
    except DeviceError:
        if started:
            raise
        return []
    return by_kernel(timings)


def by_kernel(timings: Iterable[Timing]) -> list[Report]:
    """Dispatches summed by label, the slowest first."""
    groups = defaultdict(list)
    for timing in timings:
        groups[timing.label].append(timing)
    rows: list[Report] = [
        {
            "kernel": label,
            "dispatches": len(group),
            "seconds": sum(timing.seconds for timing in group),
            "flops": sum(timing.flops for timing in group),
            "bytes": sum(timing.nbytes for timing in group),
        }
        for label, group in groups.items()
    ]
    return sorted(rows, key=lambda row: -row["seconds"])


def add_pytorch(report: Report, checkpoint: Checkpoint, rows: Sequence[str], torch_device: str) -> Iterator[str]:
    """Time PyTorch on the middle one of our timed chunks. Yields each row's name once the report has it."""
    work = {
        "config": checkpoint.config,
        "settings": Settings(**report["settings"]),
        "size": (report["height"], report["width"]),
        "index": statistics.median_low(report["timed_chunks"]),
    }
    tasks = [("port.models.lingbot.reference.baselines_e2e:time_chunk", {"row": row, **work}) for row in rows]
    for row, answer in zip(rows, run_in_pytorch(tasks, torch_device), strict=True):
        report["torch"][row] = answer
        report[TORCH_KEYS[row]] = answer.get("seconds_per_chunk")
        yield row

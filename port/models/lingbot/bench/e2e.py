"""Times the whole pipeline by the wall clock, through the same API as `port generate`."""

import dataclasses
import gc
import itertools
import math
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from port.bench.pytorch import run_in_pytorch
from port.checkpoint.threads import in_parallel
from port.errors import DeviceError
from port.gpu import Device, Timing
from port.models.lingbot.checkpoint import Checkpoint
from port.models.lingbot.checkpoint.example import PROMPT
from port.models.lingbot.checkpoint.synth import PRESETS, synthesize
from port.models.lingbot.config import Settings
from port.models.lingbot.decoders import TINY, WAN, with_decoder
from port.models.lingbot.inputs.camera import CameraPath
from port.models.lingbot.inputs.clip import check_settings, video_frames
from port.models.lingbot.world import Chunk, World
from port.models.taehv.checkpoint import TinyWeights, seeded_weights
from port.models.taehv.config import TaehvConfig, Variant
from port.numerics import Precision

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


def drawn(checkpoint: Checkpoint) -> Checkpoint:
    """With the weights of its DiT and VAE in memory, for several runs. A preset draws them anew at each use."""
    dit, vae = (
        dict(zip(weights, in_parallel(weights.__getitem__, list(weights)), strict=True))
        for weights in (checkpoint.dit, checkpoint.vae)
    )
    return dataclasses.replace(checkpoint, dit=dit, vae=vae)


def with_any_decoder(checkpoint: Checkpoint, source: str | None, kind: Variant | None) -> Checkpoint:
    """Seeded weights stand in for a tiny decoder that the checkpoint does not store. Both kinds take the same time."""
    if source == TINY and TINY not in checkpoint.extras:
        return with_decoder(checkpoint, TinyWeights("seeded", seeded_weights(TaehvConfig()), kind or "taehv"))
    return with_decoder(checkpoint, source, kind or (None if source in (None, WAN) else "taehv"))


def timed_chunks(chunks: int, settings: Settings) -> range:
    """From chunk 8 on, if the run is that long. With a window, only those that begin with a full cache, or the last."""
    full = math.ceil(settings.window / settings.chunk_size) if settings.window > 0 else None
    if chunks > _FIRST_TIMED:
        return range(min(max(_FIRST_TIMED, full or 0), chunks - 1), chunks)
    return range(min(full or chunks, chunks - 1), chunks)


def time_pipeline(
    checkpoint: Checkpoint,
    device: Device,
    precision: Precision,
    settings: Settings,
    chunks: int,
    on_chunk: Callable[[], None] = lambda: None,
    memory: int | None = None,
) -> Report:
    """Time `chunks` chunks, then run them again to profile the same ones. Our buffers are then given back."""
    check_settings(settings)
    device.memory.peak = device.memory.held  # of this run, whatever ran before
    report = _measure(
        World(checkpoint, device=device, precision=precision, memory=memory), device, settings, chunks, on_chunk
    )
    report["memory_budget_bytes"] = device.memory.budget
    gc.collect()
    device.trim()
    report["decoder"] = TINY if checkpoint.decoder else WAN
    return {"checkpoint": checkpoint.name, **report, **dict.fromkeys(TORCH_KEYS.values()), "torch": {}}


def _measure(world: World, device: Device, settings: Settings, chunks: int, on_chunk: Callable[[], None]) -> Report:
    # A clip's last chunk has no clean pass, so this one goes on for a chunk beyond the timed ones.
    settings = dataclasses.replace(settings, frames=video_frames(settings.chunk_size * (chunks + 1)))
    picture = np.random.default_rng(0).integers(0, 256, _PICTURE, np.uint8)
    camera, timed = _forward_walk(settings.frames), timed_chunks(chunks, settings)
    arrivals = [time.perf_counter()]
    rollout = world.rollout(picture, _LONG_PROMPT, camera, settings)
    for _ in itertools.islice(rollout, chunks):
        arrivals.append(time.perf_counter())
        on_chunk()
    seconds, peak = np.diff(arrivals).tolist(), device.memory.peak
    gc.collect()  # the first run's caches go before the second's come
    profiles = sorted(_profiles(device, iter(rollout), timed, on_chunk), key=_total_seconds)
    profile = profiles[len(profiles) // 2] if profiles else []
    return {
        "width": rollout.clip.width,
        "height": rollout.clip.height,
        "settings": dataclasses.asdict(settings),
        "seconds_per_chunk": statistics.median(seconds[index] for index in timed),
        "timed_chunks": list(timed),
        "chunk_seconds": seconds,
        "first_frame_seconds": seconds[0],
        "peak_gpu_bytes": peak,
        "kernel_seconds": _total_seconds(profile) or None,
        "profile": profile,
    }


def _forward_walk(frames: int) -> CameraPath:
    poses = np.tile(np.eye(4), (frames, 1, 1))
    poses[:, 2, 3] = np.arange(frames) / 16
    return CameraPath(poses, np.array([480.0, 480.0, 416.0, 240.0]))


def _profiles(
    device: Device, stream: Iterator[Chunk], timed: range, on_chunk: Callable[[], None]
) -> list[list[Report]]:
    """Each timed chunk by kernel, if the device has timestamps. They slow a chunk, so this is a run of its own."""
    try:
        with device.profile():
            pass
    except DeviceError:
        return []
    profiles = []
    for index in range(timed.stop):
        if index in timed:
            with device.profile() as timings:
                next(stream)
            profiles.append(by_kernel(timings))
        else:
            next(stream)
        on_chunk()
    return profiles


def _total_seconds(profile: Sequence[Report]) -> float:
    return float(sum(row["seconds"] for row in profile))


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
        "tiny": report["decoder"] == TINY,
    }
    tasks = [("port.models.lingbot.reference.baselines_e2e:time_chunk", {"row": row, **work}) for row in rows]
    for row, answer in zip(rows, run_in_pytorch(tasks, torch_device), strict=True):
        report["torch"][row] = answer
        report[TORCH_KEYS[row]] = answer.get("seconds_per_chunk")
        yield row

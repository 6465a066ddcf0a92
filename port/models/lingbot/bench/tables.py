"""The report on the whole pipeline, as text."""

from port.bench.tables import Row, figure, rate
from port.io.tables import table
from port.models.lingbot.inputs.clip import FRAMES_PER_LATENT

_TORCH_TITLES = {"upstream": "PyTorch, as upstream runs", "best": "PyTorch, bf16 and compiled"}


def pipeline(report: Row) -> str:
    settings, timed, seconds = report["settings"], report["timed_chunks"], report["seconds_per_chunk"]
    used = f"chunk {timed[0]}" if len(timed) == 1 else f"the median of chunks {timed[0]} to {timed[-1]}"
    lines = [
        f"{report['checkpoint']} at {report['width']}×{report['height']}, chunk {settings['chunk_size']}, "
        f"window {settings['window']}, sink {settings['sink']}",
        *_profile(report),
        "",
        f"worldport: {figure(seconds)} s a chunk ({used}, counted from 0), "
        f"{figure(FRAMES_PER_LATENT * settings['chunk_size'] / seconds)} frames a second, "
        f"first frame after {figure(report['first_frame_seconds'])} s, "
        f"peak {figure(report['peak_gpu_bytes'], 2**-30)} GiB",
    ]
    return "\n".join(lines)


def _profile(report: Row) -> list[str]:
    total = report["kernel_seconds"]
    if not total:
        return ["This device has no timestamps, so there is no profile."]
    rows = [
        [
            row["kernel"],
            str(row["dispatches"]),
            figure(row["seconds"], 1e3),
            f"{row['seconds'] / total:.1%}",
            rate(row["flops"], row["seconds"], 1e-12),
            rate(row["bytes"], row["seconds"], 1e-9),
        ]
        for row in report["profile"]
    ]
    return [
        "",
        table(["Kernel", "Dispatches", "ms", "Share", "TFLOP/s", "GB/s"], rows, "<>>>>>"),
        f"The kernels add up to {figure(total)} s, {total / report['seconds_per_chunk']:.0%} of a chunk's wall-clock.",
    ]


def pytorch_chunk(report: Row, name: str) -> str:
    row, title = report["torch"][name], _TORCH_TITLES[name]
    if "error" in row:
        return f"{title}: not timed. {row['error']}"
    peak = f", peak {figure(row['peak_gpu_bytes'], 2**-30)} GiB" if row["peak_gpu_bytes"] else ""
    return (
        f"{title}: {figure(row['seconds_per_chunk'])} s a chunk (DiT {figure(row['dit_seconds'])}, "
        f"VAE {figure(row['vae_seconds'])}; {row['attention']} attention on {row['device']}){peak}; "
        f"{row['seconds_per_chunk'] / report['seconds_per_chunk']:.2f}× our time"
    )

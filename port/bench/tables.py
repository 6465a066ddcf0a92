"""The report on kernels, as text."""

from collections.abc import Iterator, Mapping
from typing import Any

from port.io.tables import table

Row = Mapping[str, Any]


def figure(value: float | None, scale: float = 1.0, unit: str = "") -> str:
    """At least three significant digits, and a dash for what was not measured."""
    if not value:
        return "-"
    value *= scale
    return f"{value:.0f}{unit}" if value >= 100 else f"{value:#.3g}{unit}"


def rate(amount: float, seconds: float, scale: float) -> str:
    return figure(seconds and amount / seconds, scale)


def kernels(report: Row) -> str:
    ceilings, rows = report["ceilings"], report["rows"]
    rates = ", ".join(f"{path} {figure(rate, 1e-12)} TFLOP/s" for path, rate in ceilings["flops_per_second"].items())
    headings = ["Problem", "Strategy", "ms", "TFLOP/s", "Ceiling", "GB/s", "Ceiling", "PyTorch ms", "Speed-up"]
    lines = [f"Ceilings: copy {figure(ceilings['bytes_per_second'], 1e-9)} GB/s, {rates}"]
    if report["small_shapes"]:
        lines.append("This adapter is a CPU, so the shapes are small.")
    lines += ["", table(headings, map(_kernel_cells, rows), "<<>>>>>>>"), ""]
    return "\n".join([*lines, *dict.fromkeys(note for row in rows for note in _kernel_notes(row))]).rstrip()


def _kernel_cells(row: Row) -> list[str]:
    seconds, theirs = row.get("seconds"), row.get("torch", {}).get("seconds")
    ours = ["failed", *"----"]
    if seconds:
        ours = [figure(seconds, 1e3), rate(row["flops"], seconds, 1e-12), f"{row['flops_share']:.0%}"]
        ours += [rate(row["bytes"], seconds, 1e-9), f"{row['bandwidth_share']:.0%}"]
    ratio = f"{theirs / seconds:.2f}×" if seconds and theirs else "-"
    return [row["problem"], row["strategy"], *ours, figure(theirs, 1e3), ratio]


def _kernel_notes(row: Row) -> Iterator[str]:
    theirs = row.get("torch", {})
    if "device" in theirs:
        yield f"PyTorch {theirs['version']} ran on {theirs['device']}."
    if theirs.get("choice"):
        yield f"{row['problem']}: PyTorch's fastest was {theirs['choice']}."
    if "error" in theirs:
        yield f"Not timed in PyTorch: {theirs['error']}"
    if "failure" in row:
        yield f"{row['problem']} ({row['strategy']}) failed. {row['failure']}"

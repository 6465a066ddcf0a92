"""`port devices`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from port.cli._options import PATH, runtime_option
from port.cli._terminal import result
from port.errors import InputError

if TYPE_CHECKING:
    from port.gpu import Adapter

_HEADINGS = ("#", "Name", "Kind", "Runtime", "Backend", "f16", "Matrix", "Kernels", "Units", "Memory", "Free", "Budget")


@click.command()
@click.option("--check", is_flag=True, help="Run the self-check again, and exit with 1 if any kernel is wrong.")
@click.option("--json", "json_file", type=PATH, metavar="FILE", help="With --check: write all that a bug report needs.")
@click.option("--device", help="With --check: the adapter, by its number or part of its name.  [default: the best]")
@runtime_option
def command(check: bool, json_file: Path | None, device: str | None, runtime: str) -> None:
    """List the adapters, best first, with their memory and the kernels that each gets.

    Units are compute units. Budget is what a run would take at most, were it started now without --memory: what is
    free, less the driver's share. A question mark is for what the driver does not tell.

    The self-check compares the linear, attention and convolution kernels with NumPy, and times a few tiles. Every
    command runs it by itself the first time that it meets a driver, and then avoids what was wrong.
    """
    if check:
        _check(device, runtime, json_file)
    elif json_file or device:
        raise InputError("--json and --device are for the self-check. Add --check.")
    else:
        _list(runtime)


def _check(device: str | None, runtime: str, json_file: Path | None) -> None:
    from port.gpu.checked.choice import Choice
    from port.gpu.checked.report import report
    from port.gpu.choosing import choose_adapter
    from port.io import claim_outputs, replacing

    claim_outputs(json_file)
    found = report(Choice(choose_adapter(device, runtime), runtime, afresh=True))
    for setup in found["setups"]:
        _show(setup)
    outcome = f"Runs use the {found['chosen']}." if found["chosen"] else "Runs are refused. Update the GPU's driver."
    verdict = "passed" if found["passed"] else "FAILED"
    result(f"{found['adapter']['name']} {verdict} the self-check in {found['seconds']:.1f} s. {outcome}")
    if json_file:
        with replacing(json_file) as temporary:
            temporary.write_text(json.dumps(found, indent=1) + "\n", encoding="utf-8")
    click.get_current_context().exit(0 if found["passed"] else 1)


def _show(setup: dict[str, Any]) -> None:
    result(f"The {setup['name']} ({setup['driver']})")
    for kernel, verdict in setup["kernels"].items():
        fault = verdict["fault"]
        result(f"  WRONG  {kernel} {fault}" if fault else f"  right  {kernel}: {verdict['error']:.1e}")
    for problem, times in setup["seconds"].items():
        result(f"  timed  {problem}: {', '.join(f'{seconds * 1e3:.2f}' for seconds in times.values())} ms")
    for kernel, tile in setup["faster"].items():
        result(f"  tuned  {kernel} gives way to {tile}")
    if setup["unusable"]:
        result(f"  They cannot be used: {setup['unusable']}.")


def _list(runtime: str) -> None:
    from port.gpu.adapters import list_adapters
    from port.gpu.checked.choice import Choice
    from port.gpu.choosing import choose_adapter
    from port.io.tables import table

    best = choose_adapter(None, runtime)  # says why it is slow, if it is, or how to install a driver
    result(table(_HEADINGS, map(_row, list_adapters(runtime)), "<" * 8 + ">" * 4))
    result(f"\nCommands use adapter 0 ({best.driver}) unless --device gives another number or part of a name.")
    findings = Choice(best, runtime).unchecked().findings
    if findings.unusable or findings.faults:
        result("Some of its kernels failed the self-check, and runs avoid them. `port devices --check` tells more.")
    if best.hardware.is_cpu:
        result("It is a CPU: enough for small models, far too slow for the released ones.")


def _row(adapter: "Adapter") -> list[object]:
    from port.planner.budget import default_budget

    hardware = adapter.hardware
    sizes = hardware.total_memory, hardware.free_memory(), default_budget(hardware)
    return [
        adapter.index,
        adapter.name,
        hardware.kind,
        adapter.runtime,
        hardware.backend,
        "yes" if hardware.f16 else "no",
        adapter.matrix or "no",
        adapter.kernels,
        hardware.compute_units or "?",
        *("?" if size is None else f"{size / 2**30:.2f}G" for size in sizes),
    ]

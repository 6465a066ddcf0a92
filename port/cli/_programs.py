"""What `port compile`, `port verify` and `port bench` do with a compiled program."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from port.cli._options import given_flags
from port.cli._terminal import show
from port.cli._verdict import ReportFlags, show_heading
from port.errors import InputError
from port.io.paths import user_path

if TYPE_CHECKING:
    from port.compiler.program import Program

_DEVICE_FLAGS = ("names", "device", "runtime", "precision")


def named_program(names: Sequence[str], takes: Sequence[str], families: Collection[str] = ()) -> "Program | None":
    """The program, if the command's argument is the folder of one. `takes` are the further flags that apply to it.

    A name such as linear/ffn-up, which begins with one of the `families`, only looks like a path.
    """
    from port.io.ownership import PROGRAM

    folders, flags = [user_path(name) for name in names], click.get_current_context().params
    others = [name for name in names if name.partition("/")[0] not in families]
    has_path = not flags.get("stage_files") and any(Path(name).name != name for name in others)
    if not has_path and not any((folder / PROGRAM.manifest).is_file() for folder in folders):
        return None
    if len(folders) > 1:
        raise InputError("A compiled program has a report of its own. Name its folder alone.")
    given = {flag.name: flag for flag in given_flags()}
    for name, flag in given.items():
        if name not in (*_DEVICE_FLAGS, *takes):
            raise InputError(f"{flag.opts[0]} does not apply to a compiled program. Leave it out.")

    from port.compiler.program import load
    from port.gpu import open_device

    precision = flags["precision"] if "precision" in given else None
    return load(folders[0], precision=precision, device=open_device(flags["device"], flags["runtime"]))


def show_proof(program: "Program", only: Sequence[str], outputs: ReportFlags) -> None:
    from port.verify.tables import STAGE_HEADER, stage_lines

    report = program.verify(only).report
    show_heading({key: value for key, value in report.about.items() if key != "goldens"}, STAGE_HEADER)
    show(line for stage in report.stages for line in stage_lines(stage))
    outputs.finish(report)


def bench_program(program: "Program") -> dict[str, Any]:
    """Prints the figures, and returns them for the JSON."""
    from port.compiler.profile import median_call_seconds

    example = program.example()
    seconds, profile = median_call_seconds(program.device, lambda: program(**example)), program.profile()
    show([*str(profile).splitlines(), "", f"One call takes {1e3 * seconds:.3f} ms, with its inputs on the device."])
    return {"call_seconds": seconds, "gpu_seconds": profile.seconds(), "modules": profile.by_module()}

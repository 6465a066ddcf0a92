"""Keeps a command from writing over what it reads.

A command names its output files with `claim_outputs`, and every reader calls `check_input`. Whichever of the two
comes second refuses the run, so no command needs to know which files a folder or a checkpoint will lead it to.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from port.errors import InputError, PortError
from port.io.paths import identity, real, same_file

_LFS_OPENING = b"version https://git-lfs"


@dataclass
class _Run:
    inputs: set[Path] = field(default_factory=set)
    outputs: list[Path] = field(default_factory=list)


_runs: list[_Run] = []  # not a ContextVar: a command's threads read for it too


@contextmanager
def guarding_inputs() -> Iterator[None]:
    """The block is one run, whose inputs and outputs are kept apart."""
    _runs.append(_Run())
    try:
        yield
    finally:
        _runs.pop()


def note_input(path: Path) -> None:
    """The run depends on this file, whether or not it opens it."""
    for run in _runs:
        run.inputs.add(path)
        for output in run.outputs:
            refuse_same(output, path)


def check_input(path: Path, error: type[PortError] = InputError) -> None:
    """Refuse a file that the run is to overwrite, or that a clone without Git LFS left in place of the real one."""
    note_input(path)
    if not path.is_file():  # a pipe is not looked into, since what is read from it is gone
        return
    with path.open("rb") as file:
        if file.read(len(_LFS_OPENING)) == _LFS_OPENING:
            raise error(f"{path} is a Git LFS pointer, not the file itself. Run `git lfs pull` in its repository.")


def note_output(path: Path) -> None:
    if is_output(path):
        raise InputError(f"{path} is named for two outputs of this run. Give each a name of its own.")
    for run in _runs:
        run.outputs.append(path)
    refuse_input(path)


def is_output(path: Path) -> bool:
    return any(_overlap(path, output) for run in _runs for output in run.outputs)


def refuse_input(output: Path) -> None:
    """Refuse a claimed output that the run has read."""
    for run in _runs:
        if output in run.outputs:
            for path in list(run.inputs):
                refuse_same(output, path)


def inputs_by_identity() -> dict[tuple[int, int] | None, Path]:
    """What the run has read so far, for one with so many outputs that it cannot compare each with each."""
    return {found: path for run in _runs for path in run.inputs if (found := identity(path))}


def _overlap(first: Path, second: Path) -> bool:
    first, second = real(first), real(second)
    return first.is_relative_to(second) or second.is_relative_to(first) or same_file(first, second)


def refuse_same(output: Path, path: Path) -> None:
    if same_file(real(output), path):
        alias = "" if output == path else f" ({path})"
        raise InputError(f"Will not write {output}: it is an input of this run{alias}. Choose another output.")

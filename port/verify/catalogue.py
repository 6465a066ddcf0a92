"""Finds stages by name: ours, and those that a porter declares in a file of their own."""

import runpy
from collections.abc import Sequence
from pathlib import Path

from port.errors import InputError, did_you_mean
from port.io import check_input
from port.verify import library
from port.verify.stage import AnyStage, ModelStage, Stage


def select_stages(offered: Sequence[AnyStage], names: Sequence[str] = (), files: Sequence[Path] = ()) -> list[AnyStage]:
    """The stages named, in the catalogue's order. With no name: those in `files` or, with no file either, all ours.

    `offered` are those of the models. Several declarations may share a name, and are then reported as one stage.
    """
    theirs = [stage for file in files for stage in _declared_in(file)]
    ours = sorted([*offered, *library.STAGES], key=lambda stage: isinstance(stage, ModelStage) and stage.chain)
    if not names:
        return [*theirs] or ours
    known = list(dict.fromkeys(stage.name for stage in (*ours, *theirs)))
    for name in names:
        if name not in known:
            close = did_you_mean(name, known)
            raise InputError(f"There is no stage named {name!r}.{close} The stages are {', '.join(known)}.")
    return [stage for stage in (*ours, *theirs) if stage.name in names]


def _declared_in(file: Path) -> list[Stage]:
    if not file.is_file():
        raise InputError(f"{file} is not a file. Give --stages a Python file that defines STAGES.")
    check_input(file)
    try:
        declared = runpy.run_path(str(file)).get("STAGES")
    except Exception as error:
        raise InputError(f"{file} failed as it was run: {type(error).__name__}: {error}. Correct it.") from error
    if not (isinstance(declared, list | tuple) and declared and all(isinstance(stage, Stage) for stage in declared)):
        raise InputError(f"{file} declares no stages. Set STAGES to a list of `port.Stage`.")
    return list(declared)

"""A batch's jobs: checking them all before any runs, and telling which are finished."""

import json
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from port.errors import InputError, PortError
from port.io import check_writable, read_metadata
from port.io.guard import inputs_by_identity
from port.io.paths import identity, real
from port.io.recipes import check_recipe_file, parse_recipe, read_recipe, recipe_file, recipe_text
from port.io.video import check_video_format
from port.models.lingbot.checkpoint import Checkpoint
from port.models.lingbot.config import Settings
from port.models.lingbot.recipe import MADE_BY, asked_for_by
from port.models.lingbot.request import Request

Item = TypeVar("Item")
Result = TypeVar("Result")

_FAULTS_SHOWN = 20


@dataclass(frozen=True, eq=False)
class Task:
    """One line of a batch. Its paths are absolute, and it holds no picture, so a batch may have very many."""

    line: int
    request: Request
    video: Path
    latents: Path | None = None
    any_seed: bool = False  # its seed was drawn at random, so a video with another is as good
    recipe: dict[str, Any] | None = None  # what its video must say, once the checkpoint is known
    frames: int = 0

    @property
    def outputs(self) -> list[Path]:
        return [path for path in (self.video, recipe_file(self.video), self.latents) if path]

    def is_finished(self) -> bool:
        """A video gets its name only once it is whole, and records all that it was made from."""
        try:
            found = read_recipe(self.video)
            if self.latents and parse_recipe(read_metadata(self.latents).get("recipe", "")) != found:
                return False
        except InputError:
            return False
        wanted, free = json.loads(recipe_text(self.recipe or {})), [*MADE_BY, *["seed"] * self.any_seed]
        return all(found.get(name) == wanted.get(name) for name in (found.keys() | wanted.keys()).difference(free))


def each_line(source: Path, items: Iterable[tuple[int, Item]], read: Callable[[int, Item], Result]) -> list[Result]:
    """`read` of each numbered item. If any is refused, one error names the lines, so that all can be put right."""
    results, faults = [], []
    for line, item in items:
        try:
            results.append(read(line, item))
        except (PortError, OSError) as error:
            faults.append(f"{source}, line {line}: {error}")
        if len(faults) == _FAULTS_SHOWN:
            faults.append("The lines after that were not checked.")
            break
    if faults:
        raise InputError("\n".join([*faults, "No job was run."]))
    return results


def checked(source: Path, tasks: Sequence[Task], checkpoint: Checkpoint | None, precision: str) -> list[Task]:
    """Reads all inputs, and then tries all outputs. Without a checkpoint, the published defaults stand in for its."""

    def planned(_line: int, task: Task) -> Task:
        if checkpoint is None:
            task.request.read().planned(Settings())
            return task
        job = task.request.read(checkpoint.example).planned(checkpoint.defaults)
        return replace(task, recipe=asked_for_by(job, checkpoint, precision), frames=job.clip.frames)

    def claim(line: int, task: Task) -> None:
        check_video_format(task.video)
        for path in task.outputs:
            check_writable(path)
            if given := inputs.get(identity(path)):
                raise InputError(f"Will not write {path}: it is an input of this batch ({given}). Choose another.")
            if (name := os.path.normcase(real(path))) in taken:
                raise InputError(f"{path} is also an output of line {taken[name]}. Give each a name of its own.")
            taken[name] = line
        check_recipe_file(task.video)

    tasks = each_line(source, _numbered(tasks), planned)
    inputs, taken = inputs_by_identity(), dict[str, int]()
    each_line(source, _numbered(tasks), claim)
    return tasks


def _numbered(tasks: Iterable[Task]) -> Iterator[tuple[int, Task]]:
    return ((task.line, task) for task in tasks)

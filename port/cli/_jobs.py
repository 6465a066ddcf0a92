"""A JSON Lines file of jobs. Their keys are `port generate`'s flags, and go through its own parser."""

import json
import os
from collections import Counter
from pathlib import Path
from typing import Any

import click
from pydantic import StrictFloat, StrictInt, StrictStr, TypeAdapter, ValidationError

from port.batch.tasks import Task, each_line
from port.cli import generate
from port.cli._options import PATH
from port.cli._scene import scene_options
from port.errors import InputError, did_you_mean
from port.io.paths import user_path
from port.io.text import read_unicode
from port.models.lingbot.inputs.actions import format_actions, read_actions
from port.models.lingbot.request import Request

_MAX_BYTES = 256 << 20
_OUTPUTS = ("output", "save_latents")
_FIELDS = TypeAdapter(dict[str, StrictStr | StrictInt | StrictFloat | list[Any] | None])


@click.command(add_help_option=False)
@scene_options
def _scene(request: Request) -> None:
    click.get_current_context().obj = request


def _by_key(command: click.Command) -> dict[str, click.Parameter]:
    return {flag.lstrip("-").replace("-", "_"): option for option in command.params for flag in option.opts}


_OF_GENERATE = _by_key(generate.command)
_OF_A_JOB = {key: option for key, option in _OF_GENERATE.items() if key in _by_key(_scene) or option.name in _OUTPUTS}


def read_jobs(source: Path, folder: Path) -> list[Task]:
    """Inputs are found from the file's own folder, and outputs go into `folder`."""
    text = read_unicode(source, _MAX_BYTES, "Split it into several batches.")
    lines = [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    if not lines:
        raise InputError(f'{source} has no jobs. Write one a line, such as {{"output": "a.mp4", "actions": "w-16"}}.')
    inputs = source.absolute().parent if source.is_file() else Path.cwd()
    return each_line(source, lines, lambda number, line: _task(number, _fields(line), inputs, folder.absolute()))


def _fields(line: str) -> dict[click.Parameter, Any]:
    try:
        fields = json.loads(line, object_pairs_hook=_with_no_key_twice)
        _FIELDS.validate_python(fields)
    except ValidationError as error:
        if place := error.errors()[0]["loc"]:
            raise InputError(f"{place[0]} is {json.dumps(fields[place[0]])}. Give text or a number.") from error
        raise InputError("It is not a JSON object. Write each job as {...}, on a line of its own.") from error
    except (ValueError, RecursionError) as error:
        fault = f"{error.msg}, at column {error.colno}" if isinstance(error, json.JSONDecodeError) else error
        raise InputError(f"It is not JSON ({fault}). Write each job as {{...}}, on a line of its own.") from error
    given = [(_option(key), value) for key, value in fields.items() if value is not None]
    _with_no_key_twice([(str(option.name), value) for option, value in given])
    return dict(given)


def _with_no_key_twice(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    for key, count in Counter(key for key, _ in pairs).items():
        if count > 1:
            raise InputError(f"{key} is given {count} times, and a job takes one. Write a line for each.")
    return dict(pairs)


def _option(key: str) -> click.Parameter:
    name = key.replace("-", "_")
    if name in _OF_A_JOB:
        return _OF_A_JOB[name]
    if name in _OF_GENERATE:
        raise InputError(f"{key} is not a job's to choose. What holds for all jobs is a flag: see `port batch --help`.")
    advice = did_you_mean(name, _OF_A_JOB) or " The keys are the inputs in `port generate --help`."
    raise InputError(f"There is no key {key!r}.{advice}")


def _task(line: int, fields: dict[click.Parameter, Any], inputs: Path, folder: Path) -> Task:
    values = {option: _as_flag(option, value) for option, value in fields.items()}
    outputs = {option.name: _inside(folder, text) for option, text in values.items() if option.name in _OUTPUTS}
    if "output" not in outputs:
        raise InputError('It has no output. Name its video, as in "output": "walk.mp4".')
    flags = [
        f"{option.opts[0]}={inputs / user_path(text) if option.type is PATH else text}"
        for option, text in values.items()
        if option.name not in _OUTPUTS
    ]
    try:
        with _scene.make_context("job", flags) as context:
            _scene.invoke(context)
    except click.UsageError as error:
        raise InputError(error.format_message()) from error
    any_seed = values.get(_OF_A_JOB["seed"], "").strip().startswith("-")
    return Task(line, context.obj, outputs["output"], outputs.get("save_latents"), any_seed)


def _as_flag(option: click.Parameter, value: Any) -> str:
    """The value as it would be typed. pandas writes the whole numbers of a column with gaps as floats."""
    if isinstance(value, str):
        if option.type is PATH and ("\0" in value or not value.strip()):
            raise InputError(f"{option.name} is {value!r}, which is no name of a file. Correct it, or leave it out.")
        return value
    if option.name == "actions":
        return format_actions(read_actions(value))
    if isinstance(value, list) and option.name in ("timestep_indices", "camera_size", "max_area"):
        return ("," if option.name == "timestep_indices" else "x").join(map(str, value))
    if isinstance(value, list) or option.type in (PATH, click.STRING):
        raise InputError(f"{option.name} is {json.dumps(value)[:40]}. Give what you would type after {option.opts[0]}.")
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _inside(folder: Path, name: str) -> Path:
    path = Path(os.path.normpath(folder / name))
    if not path.is_relative_to(os.path.normpath(folder)):
        raise InputError(f"The output {name} lies outside {folder}. Give a name inside it, such as walks/a.mp4.")
    return folder / path.relative_to(os.path.normpath(folder))

"""`port compile`: port a PyTorch model, and verify the result."""

import importlib
import runpy
import sys
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click

from port.cli._options import PATH, device_option, runtime_option
from port.cli._programs import show_proof
from port.cli._terminal import say
from port.cli._verdict import ReportFlags, report_options
from port.errors import InputError, PortError
from port.io.paths import user_path
from port.numerics import Float

_RETURNS = "It must return (module, args), (module, kwargs) or (module, args, kwargs)."


@click.command()
@click.argument("source", metavar="FILE.py:FUNCTION")
@click.option("-o", "--output", type=PATH, required=True, metavar="DIR", help="The folder for the program.")
@device_option
@runtime_option
@click.option(
    "--precision",
    type=click.Choice(["f16", "f32"]),
    default="f16",
    show_default=True,
    help="f16 operands with f32 sums, wherever the example's values fit f16; or f32 throughout.",
)
@report_options
def command(
    source: str, output: Path, device: str | None, runtime: str, precision: Float, outputs: ReportFlags
) -> None:
    """Port a PyTorch model, and verify each of its modules.

    FUNCTION takes no arguments, and returns the module and its example inputs: a tuple of arguments, a dict of
    keywords, or both. FILE.py is run; the name of an importable module will do too.

    The folder gets the program, its weights and PyTorch's results on the example, even if the check fails. `port
    verify` and `port bench` take it, and `port.load` runs it without PyTorch.
    """
    from port.compiler.program import compile
    from port.gpu import open_device
    from port.io import check_writable_folder
    from port.io.ownership import PROGRAM

    check_writable_folder(output, PROGRAM)
    opened = open_device(device, runtime)
    with ExitStack() as stack:
        try:
            program = compile(*_example(_function(source, stack)(), source), precision=precision, device=opened)
        except PortError:
            raise
        except Exception as error:
            raise InputError(f"{source} failed as it was run: {type(error).__name__}: {error}. Correct it.") from error
        program.save(output)
        say(f"Wrote {output}.")
        show_proof(program, (), outputs)


def _function(source: str, stack: ExitStack) -> Any:
    """As when Python runs a file, the modules beside it can be imported."""
    from port.io import check_input

    where, _, name = source.rpartition(":")
    if not where or not name.isidentifier():
        raise InputError(f"{source} names no function. Write it as FILE.py:FUNCTION, as in model.py:build.")
    file, is_file = user_path(where), where.endswith(".py")
    if is_file and not file.is_file():
        raise InputError(f"{file} is not a file. Check the path.")
    check_input(file)
    sys.path.insert(0, folder := str(file.resolve().parent))
    stack.callback(sys.path.remove, folder)
    function = (runpy.run_path(str(file)) if is_file else vars(importlib.import_module(where))).get(name)
    if not callable(function):
        raise InputError(f"{where} defines no function {name}. Check the name.")
    return function


def _example(built: object, source: str) -> tuple[Any, Any, Mapping[str, Any]]:
    match built:
        case (model, Mapping() as kwargs):
            return model, (), kwargs
        case (model, args):
            return model, args, {}
        case (model, args, Mapping() as kwargs):
            return model, args, kwargs
    raise InputError(f"{source} returns a {type(built).__name__}. {_RETURNS}")

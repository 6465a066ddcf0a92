"""The `port` command. Each public module here defines a click command named `command`, imported only when needed."""

import errno
import importlib
import logging
import pkgutil
from typing import Any

import click

from port.cli._repeats import refuse_repeats
from port.cli._terminal import BAD_INPUT, INTERRUPTED, NoteHandler, say, tolerate_any_console
from port.errors import PortError, release_frames
from port.io.guard import guarding_inputs
from port.io.interrupts import interrupted_by_termination

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class _Commands(click.Group):
    def main(self, *args: Any, **kwargs: Any) -> Any:
        tolerate_any_console()
        return super().main(*args, **kwargs)

    def list_commands(self, ctx: click.Context) -> list[str]:
        modules = (module.name for module in pkgutil.iter_modules(__path__))
        return sorted(name.replace("_", "-") for name in modules if not name.startswith("_"))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        command: click.Command = importlib.import_module(f"{__name__}.{cmd_name.replace('-', '_')}").command
        command.name = cmd_name
        return command

    def resolve_command(self, ctx: click.Context, args: list[str]) -> tuple[str | None, Any, list[str]]:
        name, command, rest = super().resolve_command(ctx, args)
        if command and not ctx.resilient_parsing:
            refuse_repeats(click.Context(command, ctx, name), rest)
        return name, command, rest

    def invoke(self, ctx: click.Context) -> Any:
        """Run the command, and turn every failure that is not a bug into one message and an exit status."""
        ctx.with_resource(NoteHandler().attached_to(logging.getLogger("port")))
        ctx.with_resource(interrupted_by_termination())
        ctx.with_resource(guarding_inputs())
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt as interrupt:
            _report("Interrupted.", interrupt)
            ctx.exit(INTERRUPTED)
        except BrokenPipeError:
            raise  # click leaves quietly when the reader of our output has gone
        except (PortError, OSError, MemoryError) as error:
            _report(f"Error: {_describe(error)}", error)
            ctx.exit(BAD_INPUT)


def _describe(error: Exception) -> str:
    if isinstance(error, MemoryError):
        return "The computer ran out of memory. Close other programs, or ask for a smaller model or picture."
    if not isinstance(error, OSError) or not error.strerror:
        return str(error)
    where = f": {error.filename}" if error.filename else ""
    fix = " Free some space or write somewhere else." if error.errno in _NO_ROOM else ""
    return f"{error.strerror}{where}.{fix}"


def _report(message: str, error: BaseException) -> None:
    """Notes added to an exception on its way up say what was saved."""
    say("\n".join([message, *getattr(error, "__notes__", [])]))
    release_frames(error)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
@click.version_option(package_name="worldport")
def main() -> None:
    """Run LingBot-World v2 on any GPU, and prove the port right layer by layer.

    Exit status: 0 done, 1 a check failed, 2 bad input or no usable device, 130 interrupted.
    """

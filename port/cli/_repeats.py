"""Of a flag that is given twice, click keeps the last value and drops the other in silence."""

from collections import Counter

import click


def refuse_repeats(context: click.Context, arguments: list[str]) -> None:
    """A command with subcommands has their arguments checked too."""
    command = context.command
    context.resilient_parsing = True  # other faults are reported when the command parses for itself
    _, rest, met = command.make_parser(context).parse_args(list(arguments))
    for option, count in Counter(met).items():
        if count > 1 and isinstance(option, click.Option) and not (option.multiple or option.is_flag or option.count):
            names = " or ".join(option.opts)
            raise click.UsageError(
                f"{names} is given {count} times, and a run takes one. Run the command once for each.", context
            )
    if isinstance(command, click.Group) and rest and (inner := command.get_command(context, rest[0])):
        refuse_repeats(click.Context(inner, context, rest[0]), rest[1:])

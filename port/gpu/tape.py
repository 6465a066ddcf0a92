"""One replay of a recording, kept as the commands that it came to. Playing it only has them encoded again."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from port.gpu.executor import Action, Copy, Executor, Fresh, Launch, Read, Reading, Span, Wait, Write
from port.gpu.memory import Buffer, Pool
from port.gpu.runner import Command, Runner, on_host
from port.gpu.tensor import MovingRows


def moved(span: Span, start: int) -> Span:
    """A span of moving rows, as it is when they start there."""
    assert span.motion is not None
    offset = span.offset + (start - span.motion.start) * span.motion.row_bytes
    return Span(span.allocation, offset, span.nbytes, span.motion._replace(start=start))


class _Choice(NamedTuple):
    """A command for each place that the rows can have."""

    rows: list[MovingRows]
    commands: dict[tuple[int, ...], Command]


class Tape(Executor):
    """As an executor, it runs the actions and keeps their commands. `homes` are the buffers of the carried tensors."""

    def __init__(self, runner: Runner, pool: Pool, homes: Sequence[Buffer | None]) -> None:
        self._runner, self._pool, self._homes = runner, pool, list(homes)
        self._epoch = runner.commands.epoch
        self._entries: list[Command | _Choice] = []
        self._borrowed: set[Buffer] = set()
        self._complete = True

    def execute(self, action: Action, spans: Sequence[Span]) -> Reading | None:
        self._complete &= self._epoch == self._runner.commands.epoch and not any(map(on_host, spans))
        if not self._complete or isinstance(action, Wait):
            return self._runner.execute(action, spans)
        if isinstance(action, Fresh):
            self._borrowed.add(spans[0].allocation.buffer)
            return None
        command = self._runner.bind(action, spans)
        reading = self._runner.perform(command)
        self._entries.append(self._choice(action, spans) if any(span.motion for span in spans) else command)
        return reading

    def holds(self, homes: Sequence[Buffer | None]) -> bool:
        """Whether its commands are still right: nothing was trimmed, and no tensor has a buffer that they borrow."""
        return (
            self._complete
            and self._epoch == self._runner.commands.epoch
            and self._homes == homes
            and all(map(self._pool.is_idle, self._borrowed.difference(homes)))
        )

    def play(self, tick: int, reads: int | None) -> list[Reading]:
        readings, perform = [], self._runner.perform
        for entry in self._entries:
            if isinstance(entry, _Choice):
                reading = perform(entry.commands[tuple(rows.start_at(tick) for rows in entry.rows)])
            else:
                reading = perform(entry)
            if reading:
                readings.append(reading)
                if len(readings) == reads:
                    break
        return readings

    def _choice(self, action: Launch | Copy | Write | Read, spans: Sequence[Span]) -> _Choice:
        choice = _Choice(list({span.motion.rows for span in spans if span.motion}), {})
        for starts in itertools.product(*(rows.starts for rows in choice.rows)):
            start_of = dict(zip(choice.rows, starts, strict=True))
            placed = [moved(span, start_of[span.motion.rows]) if span.motion else span for span in spans]
            choice.commands[starts] = self._runner.bind(action, placed)
        return choice

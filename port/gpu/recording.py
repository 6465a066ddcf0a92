"""Work that op code does once, and that is then done again without it.

A recording lists actions. The tensors that the work made are slots in it, which borrow from the pool while they are
needed, so a recording holds no memory of its own. All other tensors that it names are used in place: write new inputs
to them before a replay, and take results by `Device.read_later`. Three things may differ between replays:

- views by `MovingRows`, which follow the replay's `tick`;
- `varying` parts, whose op code runs again when their key has changed;
- carried tensors, which the work replaces by new ones that its next run reads.

Rows and parts whose own tick was ahead of the recording's stay as far ahead of each replay's.

A replay hands each action to the device's executor, so guards, profiles, budgets and tensors on the host all work.
Where none of those is in the way it also leaves a `Tape`, and later replays only submit that.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeVar

from port.gpu.device import Device
from port.gpu.executor import Action, Copy, Executor, Fresh, Reading, Span, Wait, Write
from port.gpu.memory import Allocation, Buffer
from port.gpu.runner import Runner
from port.gpu.tape import Tape, moved
from port.gpu.tensor import DType, Motion, MovingRows, Tensor

Value = TypeVar("Value")


class Place(NamedTuple):
    """Where a carried tensor is kept: `container[key]`. It is empty during a replay, and after one cut short."""

    container: Any
    key: Any


class _Slot(Allocation):
    """Stands in for an allocation like this one."""

    __slots__ = ("on_host",)

    def __init__(self, like: Allocation) -> None:
        self.nbytes, self.on_host = like.nbytes, like.on_host

    def __del__(self) -> None:
        pass


class _Varying(NamedTuple):
    """Spans: the function's tensors, then its result."""

    function: Callable[..., Tensor]
    key_at: Callable[[int], Hashable]
    layouts: tuple[tuple[int, tuple[int, ...], DType], ...]  # each tensor's offset, shape and type


@dataclass(slots=True)
class _Step:
    action: Action | _Varying
    spans: Sequence[Span]
    changing: list[int]  # the spans that lie in a slot or move
    born: list[_Slot] = field(default_factory=list)  # allocated before it
    dead: list[Allocation] = field(default_factory=list)  # given back after it


@dataclass
class _Program:
    inputs: list[_Slot]
    steps: list[_Step]
    outputs: list[Allocation]

    def __post_init__(self) -> None:
        """A slot lives from its first use to its last, which is no longer than its tensor did."""
        last: dict[Allocation, _Step | None] = dict.fromkeys(self.inputs)
        for step in self.steps:
            if isinstance(step.action, _Varying):
                last[step.spans[-1].allocation] = step
            for span in step.spans:
                if isinstance(slot := span.allocation, _Slot):
                    step.born += [] if slot in last else [slot]
                    last[slot] = step
        for used, final in last.items():
            if final and used not in self.outputs:
                final.dead.append(used)


@contextmanager
def _executing(device: Device, executor: Executor) -> Iterator[None]:
    before = device.executor
    try:
        device.executor = executor
        yield
    finally:
        device.executor = before


class _Recorder(Executor):
    def __init__(self, player: "_Player", inputs: Sequence[Tensor]) -> None:
        self.player, self.inner = player, player.device.executor
        self._slots: dict[int, _Slot] = {}  # by id, to keep none alive; a new allocation replaces a dead one's entry
        self._inputs = [self.slot_for(tensor.allocation) for tensor in inputs]
        self._steps: list[_Step] = []
        self._rows: dict[MovingRows, MovingRows] = {}  # a tape tells by identity which views move together

    def execute(self, action: Action, spans: Sequence[Span]) -> Reading | None:
        if isinstance(action, Fresh):
            self.slot_for(spans[0].allocation)
        elif not isinstance(action, Wait):
            self.note(Write(action.array.copy()) if isinstance(action, Write) else action, spans)
        return self.inner.execute(action, spans)

    def slot_for(self, allocation: Allocation) -> _Slot:
        slot = self._slots[id(allocation)] = _Slot(allocation)
        return slot

    def note(self, action: Action | _Varying, spans: Sequence[Span]) -> None:
        kept = [
            Span(self._slots.get(id(held), held), offset, nbytes, motion and self._in_step(motion))
            for held, offset, nbytes, motion in spans
        ]
        changing = [index for index, span in enumerate(kept) if span.motion or isinstance(span.allocation, _Slot)]
        self._steps.append(_Step(action, kept, changing))

    def by_own_tick(self, function: Callable[[int], Value], tick: int) -> Callable[[int], Value]:
        """A function that was asked about `tick`, as one of the recording's tick."""
        lead = tick - self.player.tick
        return (lambda own: function(own + lead)) if lead else function

    def _in_step(self, motion: Motion) -> Motion:
        rows = motion.rows
        if rows not in self._rows:
            start_at = self.by_own_tick(rows.start_at, rows.tick)
            self._rows[rows] = replace(rows, start_at=start_at, tick=self.player.tick)
        return motion._replace(rows=self._rows[rows])

    def made(self, tensor: Tensor) -> bool:
        return id(tensor.allocation) in self._slots and tensor.nbytes == tensor.allocation.nbytes

    def program(self, outputs: Sequence[Tensor]) -> _Program:
        return _Program(self._inputs, self._steps, [self._slots[id(tensor.allocation)] for tensor in outputs])


@dataclass
class _Player:
    """Plays programs at one tick. `parts` has the latest key and program of each varying function."""

    device: Device
    tick: int
    parts: dict[Hashable, tuple[Hashable, _Program]]
    readings: list[Reading] = field(default_factory=list)

    def play(self, program: _Program, inputs: list[Allocation], reads: int | None = None) -> list[Allocation]:
        """Empties `inputs`, so that each is freed after its last use. Gives nothing if it stops after `reads`."""
        held: dict[Allocation, Allocation] = dict(zip(program.inputs, inputs, strict=True))
        inputs.clear()
        for step in program.steps:
            for slot in step.born:
                held[slot] = self.device.allocate(slot.nbytes, slot.on_host)
            self._perform(step, held)
            if len(self.readings) == reads:
                return []
            for dead in step.dead:
                del held[dead]
        return [held[slot] for slot in program.outputs]

    def _perform(self, step: _Step, held: dict[Allocation, Allocation]) -> None:
        spans = list(step.spans)
        for index in step.changing:
            slot, offset, nbytes, motion = spans[index]
            span = Span(held.get(slot, slot), offset, nbytes, motion)
            spans[index] = moved(span, motion.rows.start_at(self.tick)) if motion else span
        if isinstance(step.action, _Varying):
            layouts = zip(spans[:-1], step.action.layouts, strict=True)
            tensors = [Tensor(self.device, span.allocation, *layout) for span, layout in layouts]
            held[step.spans[-1].allocation] = self._vary(step.action, tensors)
        elif reading := self.device.executor.execute(step.action, spans):
            self.readings.append(reading)

    def _vary(self, part: _Varying, tensors: Sequence[Tensor]) -> Allocation:
        key, program = self.parts.get((part.function, part.layouts), (None, None))
        if program is None or key != part.key_at(self.tick):
            return self.record(part, tensors).allocation
        return self.play(program, [tensor.allocation for tensor in tensors])[0]

    def record(self, part: _Varying, tensors: Sequence[Tensor]) -> Tensor:
        key, recorder = part.key_at(self.tick), _Recorder(self, tensors)
        with _executing(self.device, recorder):
            result = part.function(*tensors, key)
            result = result if recorder.made(result) else self.device.clone(result)
        self.parts[part.function, part.layouts] = key, recorder.program([result])
        return result


def varying(function: Callable[..., Tensor], key_at: Callable[[int], Hashable], tick: int, *tensors: Tensor) -> Tensor:
    """`function(*tensors, key_at(tick))`, for work whose dispatches depend on the key, but not its result's shape.

    The function gets the recording's tensors only as `tensors`, which do not move, and has no varying part itself.
    """
    device = tensors[0].device
    with device.lock:
        recorder = device.executor
        if not isinstance(recorder, _Recorder):
            return function(*tensors, key_at(tick))
        layouts = tuple((tensor.offset, tensor.shape, tensor.dtype) for tensor in tensors)
        part = _Varying(function, recorder.by_own_tick(key_at, tick), layouts)
        with _executing(device, recorder.inner):
            result = recorder.player.record(part, tensors)
        recorder.slot_for(result.allocation)
        recorder.note(part, [Span.of(tensor) for tensor in (*tensors, result)])
        return result


class Recording:
    """Does `work` now, and keeps what it did. `carried` lists the places whose tensors the work replaces."""

    def __init__(
        self, device: Device, work: Callable[[], object], tick: int = 0, carried: Callable[[], Sequence[Place]] = tuple
    ) -> None:
        self._device, self._epoch = device, device.commands.epoch
        self._tape: Tape | None = None
        self._parts: dict[Hashable, tuple[Hashable, _Program]] = {}
        with device.lock:
            recorder = _Recorder(_Player(device, tick, self._parts), _apart(carried()))
            before = _layouts(carried())
            with _executing(device, recorder):
                work()
                self._places = carried()
                self._program = recorder.program(_apart(self._places, recorder.made))
        self._layouts = _layouts(self._places)
        if self._layouts != before:
            raise ValueError("The work changed the shapes of what it carries, so it cannot be replayed.")
        self._key_functions = [step.action.key_at for step in self._program.steps if isinstance(step.action, _Varying)]
        self._keys = [key_at(tick) for key_at in self._key_functions]
        self._uses_host = any(span.allocation.on_host for step in self._program.steps for span in step.spans)

    def replay(self, tick: int = 0, reads: int | None = None) -> list[Reading]:
        """What each of the work's `read_later` calls gives this time. With `reads`, it ends after so many."""
        device = self._device
        with device.lock:
            steady, runner = self._is_steady(tick), device.executor
            homes = [_home(container[key].allocation) for container, key in self._places]
            if not steady:
                self._tape = None
            if not (steady and isinstance(runner, Runner)):
                return self._play(tick, reads, homes)
            if self._tape and self._tape.holds(homes):
                return self._tape.play(tick, reads)
            self._tape, tape = None, Tape(runner, device.memory, homes)
            with _executing(device, tape):
                readings = self._play(tick, reads, homes)
            self._tape = tape if reads is None else None
            return readings

    def _is_steady(self, tick: int) -> bool:
        """Whether a tape is worth making: no key has changed and nothing was trimmed since the last run began."""
        before = self._keys, self._epoch
        self._keys, self._epoch = [key_at(tick) for key_at in self._key_functions], self._device.commands.epoch
        return before == (self._keys, self._epoch) and not self._uses_host

    def _play(self, tick: int, reads: int | None, homes: Sequence[Buffer | None]) -> list[Reading]:
        player, carried = _Player(self._device, tick, self._parts), []
        for container, key in self._places:
            carried.append(container[key].allocation)
            container[key] = None
        carried = player.play(self._program, carried, reads)
        if carried:  # none if it was cut short
            _bring_home(self._device, carried, homes)
            for (container, key), allocation, layout in zip(self._places, carried, self._layouts, strict=True):
                container[key] = Tensor(self._device, allocation, 0, *layout)
        return player.readings


def _layouts(places: Sequence[Place]) -> list[tuple[tuple[int, ...], DType]]:
    return [(container[key].shape, container[key].dtype) for container, key in places]


def _apart(places: Sequence[Place], suits: Callable[[Tensor], bool] = lambda _: True) -> list[Tensor]:
    """The places' tensors, once each has an allocation to itself."""
    tensors: dict[Allocation, Tensor] = {}
    for container, key in places:
        tensor = container[key]
        if tensor.allocation in tensors or tensor.nbytes < tensor.allocation.nbytes or not suits(tensor):
            tensor = container[key] = tensor.device.clone(tensor)
        tensors[tensor.allocation] = tensor
    return list(tensors.values())


def _home(allocation: Allocation) -> Buffer | None:
    return None if allocation.on_host else allocation.buffer


def _bring_home(device: Device, carried: list[Allocation], homes: Sequence[Buffer | None]) -> None:
    """Move what is carried to the buffers that it came in, so that the next replay meets the same ones.

    That is one copy of each, and one more for each circle of them. A home that was trimmed is given up.
    """
    away = {index: home for index, home in enumerate(homes) if home and _home(carried[index]) is not home}
    while away:
        if free := [index for index, home in away.items() if device.memory.is_idle(home)]:
            index = free[0]
            target = device.memory.claim(away.pop(index), carried[index].nbytes)
            device.executor.execute(Fresh(), [Span.whole(target)])
        elif in_the_way := [index for index in away if _home(carried[index]) in away.values()]:
            index = in_the_way[0]
            target = device.allocate(carried[index].nbytes)
        else:
            return
        device.executor.execute(Copy(), [Span.whole(carried[index]), Span.whole(target)])
        carried[index] = target

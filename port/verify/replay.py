"""Judges anyone's port against a recording, module by module, while its forward pass runs."""

import difflib
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

import numpy as np

from port.config import Float
from port.errors import GoldenError, InputError
from port.gpu import Tensor
from port.gpu.tensor import NUMPY
from port.verify import exports, page, tables
from port.verify.dump import Call, Golden
from port.verify.headroom import Headroom
from port.verify.reader import open_dump
from port.verify.results import Report, Result, StageResult
from port.verify.runner import judge
from port.verify.stage import Check, Target, by_slot
from port.verify.tolerances import Mode

Arguments = ParamSpec("Arguments")
Output = TypeVar("Output")

_WRITERS = {".json": exports.write_json, ".xml": exports.write_junit, ".html": page.write_page}


class Replay:
    """The verdict on one run of a port, against the folder that `port.record` wrote. `str()` gives the table.

    `precision` is the one that the port computes in, and chooses the limits.
    """

    def __init__(self, goldens: str | Path, precision: Float = "f16") -> None:
        if precision not in ("f16", "f32"):
            raise InputError(f"A Replay has no limits for the precision {precision!r}; choose f16 or f32.")
        self._dump, self._precision = open_dump(goldens), precision
        self._report = Report({"goldens": str(goldens), "precision": precision}, headroom=Headroom.of(self._dump))
        self._counts: Counter[str] = Counter()
        self._isolating = False

    def watch(self, module: str, run: Callable[Arguments, Output]) -> Callable[Arguments, Output]:
        """`run`, with each of its calls judged against the next recorded call of `module`.

        It is judged twice, so it must keep no state: on the golden inputs, and on those that it is given. The golden
        inputs take the place of its positional tensors and arrays, in order, and in their shapes and types.
        """
        if module not in self._dump.modules:
            close = "".join(
                f" Did you mean {name}?" for name in difflib.get_close_matches(module, self._dump.modules, 1)
            )
            raise GoldenError(f"{self._dump.path} holds no module {module!r}.{close}")

        def watched(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Output:
            if self._isolating:
                return run(*args, **kwargs)
            call = self._next_call(module)
            output = run(*args, **kwargs)
            self._judge(call, "accumulated", output, None)
            isolated = partial(self._isolated, partial(run, **kwargs), call, args)
            self._judge(call, "isolated", isolated(), isolated)
            return output

        return watched

    @property
    def passed(self) -> bool:
        """False too if nothing was compared."""
        return self._report.passed

    @property
    def first_failure(self) -> str | None:
        """The earliest module that is wrong on golden inputs or, if there is none, on its own."""
        first = self._report.first_failure
        return first.module if first else None

    def save(self, path: str | Path) -> None:
        """Writes the verdict as a `.html` page, as `.json`, or as JUnit `.xml`."""
        path = Path(path)
        if path.suffix not in _WRITERS:
            raise InputError(f"Cannot tell what to write to {path}. Give a name that ends in {', '.join(_WRITERS)}.")
        _WRITERS[path.suffix](self._report, path)

    def __str__(self) -> str:
        rows = (line for stage in self._report.stages for line in tables.stage_lines(stage))
        ending = (*tables.depth_table(self._report, every_pass=False), *tables.conclusion(self._report))
        return "\n".join(map(tables.printable, (tables.STAGE_HEADER, *rows, *ending)))

    def _next_call(self, module: str) -> Call:
        calls, index = self._dump.modules[module], self._counts[module]
        if index == len(calls):
            raise GoldenError(
                f"The port calls {module} more often than the {index} times that {self._dump.path} holds. "
                "Make a new Replay for each run."
            )
        self._counts[module] += 1
        return calls[index]

    def _isolated(self, run: Callable[..., object], call: Call, args: Sequence[object]) -> object:
        given = _with_golden_inputs(call, args)
        self._isolating = True
        try:
            return run(*given)
        finally:
            self._isolating = False

    def _judge(self, call: Call, mode: Mode, output: object, again: Callable[[], object] | None) -> None:
        stage, start = self._stage_of(call), time.monotonic()
        for golden, got in _outputs(call, output).items():
            if isinstance(got, Tensor):
                self._report.about |= Target(got.device, self._precision).describe()
            limit = golden.limit(self._precision, mode if call.parent else "accumulated")
            rerun = partial(_check_again, call, golden, again) if again else None
            judge(stage, Result(golden, call.module, mode, limit, None), Check(golden, got), rerun)
        stage.seconds += time.monotonic() - start

    def _stage_of(self, call: Call) -> StageResult:
        """The modules of one class share a row of the table."""
        name = call.kind or call.module
        if not any(stage.name == name for stage in self._report.stages):
            self._report.stages.append(StageResult(name))
        return next(stage for stage in self._report.stages if stage.name == name)


def _with_golden_inputs(call: Call, args: Sequence[object]) -> list[object]:
    given, goldens = list(args), iter(call.inputs)
    for place, own in enumerate(args):
        if not isinstance(own, Tensor | np.ndarray):
            continue
        golden = next(goldens, None)
        if golden is None or golden.array.size != own.size:
            shapes = [list(golden.array.shape) for golden in call.inputs]
            raise InputError(
                f"The port gives {call.module} a tensor {list(own.shape)} as argument {place}, but it was recorded "
                f"with {shapes}. Pass tensors in the recorded order and sizes, and any others by keyword."
            )
        array = golden.array.reshape(own.shape)
        if isinstance(own, Tensor):
            given[place] = own.device.upload(array.astype(NUMPY[own.dtype]))
        else:
            given[place] = array.astype(own.dtype)
    return given


def _outputs(call: Call, output: object) -> Mapping[Golden, Any]:
    """A lone tensor stands for the first of the recorded outputs; the parts of a tuple or dict go by place or key."""
    parts = {slot: part for slot, part in by_slot("out", output).items() if isinstance(part, Tensor | np.ndarray)}
    if "out" in parts and call.outputs:
        return {call.output: parts["out"]}
    if not parts or not parts.keys() <= call.tensors.keys():
        recorded = [golden.slot for golden in call.outputs]
        raise InputError(f"The port's {call.module} returns the tensors {list(parts)}. Return some of {recorded}.")
    return {call.tensors[slot]: part for slot, part in parts.items()}


def _check_again(call: Call, golden: Golden, run: Callable[[], object]) -> Check:
    return Check(golden, _outputs(call, run())[golden])

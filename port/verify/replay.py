"""Judges anyone's port against a recording, module by module, while its forward pass runs."""

import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

import numpy as np

from port.errors import GoldenError, InputError, did_you_mean
from port.gpu import Tensor
from port.io.paths import user_path
from port.io.tables import printable
from port.numerics import Float
from port.verify import blame, exports, page, tables
from port.verify.arguments import Arguments, Array
from port.verify.causes import OVERRUN, UNKNOWN, Cause
from port.verify.coverage import Coverage, enclosed_calls
from port.verify.dump import Call, Golden
from port.verify.headroom import Headroom
from port.verify.layouts import Layout, Order
from port.verify.patterns import matcher, with_contents
from port.verify.reader import open_dump
from port.verify.results import Report, Result, StageResult, mark_inherited
from port.verify.runner import judge
from port.verify.stage import Check, Target, by_slot
from port.verify.tolerances import Mode

Given = ParamSpec("Given")
Output = TypeVar("Output")

_LAYOUT = "If the port is meant to order its values otherwise, tell `watch` with `layout=`."
_WRITERS = {".json": exports.write_json, ".xml": exports.write_junit, ".html": page.write_page}


class Replay:
    """The verdict on one run of a port, against the folder that `port.record` wrote. `str()` gives the table.

    `precision` is the one that the port computes in, and chooses the tolerances. To pass, every recorded call must be
    watched, or lie inside one that is. `only` narrows that to the modules that match its patterns, and their parts.
    With `require_all=False`, the verdict rests on whatever was watched.
    """

    def __init__(
        self,
        goldens: str | Path,
        precision: Float = "f16",
        *,
        only: str | Sequence[str] = (),
        require_all: bool = True,
    ) -> None:
        if precision not in ("f16", "f32"):
            raise InputError(f"A Replay has no tolerances for the precision {precision!r}; choose f16 or f32.")
        self._dump, self._precision, self._require_all = open_dump(goldens), precision, require_all
        self._only = [only] if isinstance(only, str) else list(only)
        self._dump.check_patterns(self._only)
        self._wants = matcher(with_contents(self._only or ["*"]))
        self._about = {"goldens": str(goldens), "precision": precision}
        self._stages: dict[str, StageResult] = {}
        self._watched: set[str] = set()
        self._waived: set[Golden] = set()  # further outputs that a port may leave out by returning a lone tensor
        self._counts: Counter[str] = Counter()
        self._isolating = self._has_failed = False
        self._right: set[Golden] = set()  # in the port's own chain
        self._wrong_input: Result | None = None

    def watch(
        self, module: str, run: Callable[Given, Output], *, layout: Order | Mapping[str, Order] = None
    ) -> Callable[Given, Output]:
        """`run`, with each of its calls judged against the next recorded call of `module`.

        It is judged twice, so it must keep no state: on the golden inputs, and on those that it is given. The golden
        inputs take the place of its positional tensors and arrays, in order, and in their shapes and types.

        `layout` says how the port orders the values of inputs and outputs, if not as PyTorch does: `"channels_last"`,
        the recorded axes in the port's order, or a function that rearranges a recorded array. A dict gives one for
        each slot, as in `{"in.0": None, "out": (0, 2, 3, 1)}`.
        """
        if module not in self._dump.modules:
            close = did_you_mean(module, self._dump.modules)
            raise GoldenError(f"{self._dump.path} holds no module {module!r}.{close}")
        Layout(layout).check(self._dump.modules[module])
        if not self._wants(module):
            return run
        self._watched.add(module)

        def watched(*args: Given.args, **kwargs: Given.kwargs) -> Output:
            if self._isolating:
                return run(*args, **kwargs)
            arguments = Arguments(self._next_call(module), args, kwargs, Layout(layout))
            self._look_at_inputs(arguments)
            output = run(*args, **kwargs)
            self._judge_both_ways(run, arguments, output)
            return output

        return watched

    @property
    def passed(self) -> bool:
        """False too if nothing was compared, or less than was required."""
        return self._report().passed

    @property
    def first_failure(self) -> str | None:
        """The earliest module that is wrong on golden inputs or, if there is none, that gives another a wrong input."""
        first = self._report().first_failure
        return first.module if first else None

    def save(self, path: str | Path) -> None:
        """Writes the verdict as a `.html` page, as `.json`, or as JUnit `.xml`."""
        path = user_path(path)
        if path.suffix not in _WRITERS:
            raise InputError(f"Cannot tell what to write to {path}. Give a name that ends in {', '.join(_WRITERS)}.")
        _WRITERS[path.suffix](self._report(), path)

    def __str__(self) -> str:
        report = self._report()
        rows = (line for stage in report.stages for line in tables.stage_lines(stage))
        ending = (*tables.depth_table(report, every_pass=False), *tables.conclusion(report))
        return "\n".join(map(printable, (tables.STAGE_HEADER, *rows, *ending)))

    def _report(self) -> Report:
        stages = list(self._stages.values())
        mark_inherited(stages)
        judged = {result.golden for stage in stages for result in stage.results}
        unjudged = self._unjudged(judged)
        required = [golden for golden in unjudged if self._require_all and golden not in self._waived]
        coverage = Coverage.of(self._dump, judged, self._only, required)
        if required:
            advice = "Watch their modules or one around them, or give Replay `only=` or `require_all=False`."
            stages.append(StageResult("coverage", error=f"{len(required)} recorded outputs were not judged. {advice}"))
        return Report(self._about, stages, coverage, Headroom.of(self._dump), [golden.name for golden in unjudged])

    def _unjudged(self, judged: set[Golden]) -> list[Golden]:
        """A module that is not watched is judged as a part of one that is, since a kernel may fuse it with others."""
        fused = {call for call in enclosed_calls(judged) if call.module not in self._watched}
        outputs = (golden for golden in self._dump.outputs if self._wants(golden.call.module))
        return [golden for golden in outputs if golden not in judged and golden.call not in fused]

    def _next_call(self, module: str) -> Call:
        calls, index = self._dump.modules[module], self._counts[module]
        if index == len(calls):
            raise GoldenError(
                f"The port calls {module} more often than the {index} times that {self._dump.path} holds. "
                "Make a new Replay for each run."
            )
        self._counts[module] += 1
        return calls[index]

    def _look_at_inputs(self, arguments: Arguments) -> None:
        """Notes the first wrong input, which fails nothing by itself but tells where a later failure comes from."""
        if self._wrong_input or not arguments.call.parent:
            return
        scratch = StageResult("inputs")
        for golden, own in arguments.tensors().items():
            result = self._result(golden, "accumulated")
            judge(scratch, result, arguments.check(golden, own), None)
            if not result.passed:
                result.module = blame.origin(self._dump, golden, self._right)
                self._wrong_input = result
                if result.cause == OVERRUN:  # the device reports it only once
                    self._stage_of(arguments.call).results.append(result)
                return
            self._right.add(golden)

    def _judge_both_ways(self, run: Callable[..., object], arguments: Arguments, output: object) -> None:
        call, start = arguments.call, time.monotonic()
        stage = self._stage_of(call)
        if isinstance(output, Array):
            self._waived.update(golden for golden in call.outputs[1:] if call.parent or _is_cut_from_first(golden))
        fed_itself = self._judge(stage, arguments, "accumulated", output, None)
        isolated = partial(self._isolated, run, arguments, self._is_right_on_named_goldens(run, arguments))
        alone = self._judge(stage, arguments, "isolated", isolated(), isolated)
        self._right.update(result.golden for result in fed_itself if result.passed)
        self._place_blame(call, _failures(fed_itself), _failures(alone))
        if any(result.cause and result.cause.kind == "permuted" for result in alone) and _LAYOUT not in stage.notes:
            stage.notes.append(_LAYOUT)
        stage.seconds += time.monotonic() - start

    def _is_right_on_named_goldens(self, run: Callable[..., object], arguments: Arguments) -> bool:
        """A keyword may follow a convention of the port's own, so its golden is used only if that proves right."""
        if not arguments.named():
            return False
        output = self._isolated(run, arguments, named_too=True)
        return not _failures(self._judge(StageResult("trial"), arguments, "isolated", output, None))

    def _place_blame(self, call: Call, fed_itself: Sequence[Result], alone: Sequence[Result]) -> None:
        """If the first module to fail is right on golden inputs, the fault lies in what gave it others."""
        if self._wrong_input and self._wrong_input.golden.call is call and not fed_itself:
            self._wrong_input = None  # it did no harm, as with a cache in a layout of the port's own
        wrong = self._wrong_input
        cause = wrong and wrong.cause and Cause(wrong.cause.kind, f"in {wrong.golden.name}, {wrong.cause.text}")
        if call.parent and not alone and not self._has_failed:
            for result in fed_itself:
                result.module = wrong.module if wrong else call.parent.module
                result.cause = cause or Cause("unknown", f"what it gives {call.module} is slightly off")
        for result in alone:
            if cause and wrong and wrong.module == call.module and result.cause == UNKNOWN:
                result.cause = cause
        self._has_failed |= bool(fed_itself or alone)

    def _isolated(self, run: Callable[..., object], arguments: Arguments, named_too: bool) -> object:
        args, kwargs = arguments.golden(named_too)
        self._isolating = True
        try:
            return run(*args, **kwargs)
        finally:
            self._isolating = False

    def _judge(
        self, stage: StageResult, arguments: Arguments, mode: Mode, output: object, again: Callable[[], object] | None
    ) -> list[Result]:
        results = []
        for golden, got in _outputs(arguments.call, output).items():
            if isinstance(got, Tensor):
                self._about |= Target(got.device, self._precision).describe()
            results.append(self._result(golden, mode))
            rerun = partial(_check_again, arguments, golden, again) if again else None
            judge(stage, results[-1], arguments.check(golden, got), rerun)
        return results

    def _stage_of(self, call: Call) -> StageResult:
        """The modules of one class share a row of the table."""
        name = call.kind or call.module
        return self._stages.setdefault(name, StageResult(name))

    def _result(self, golden: Golden, mode: Mode) -> Result:
        tolerance = golden.tolerance(self._precision, mode if golden.call.parent else "accumulated")
        return Result(golden, golden.call.module, mode, tolerance, None).capped(self._precision)


def _is_cut_from_first(golden: Golden) -> bool:
    """As a pooled output is, which thus needs no check of its own."""
    first, values = golden.call.output.array, golden.array.reshape(-1)
    cuts = (np.moveaxis(first[None], axis, 0).reshape(size, -1) for axis, size in enumerate((1, *first.shape)) if size)
    return not values.size or any(cut.shape[1] == values.size and (cut == values).all(1).any() for cut in cuts)


def _failures(results: Sequence[Result]) -> list[Result]:
    return [result for result in results if not result.passed]


def _outputs(call: Call, output: object) -> Mapping[Golden, Any]:
    """A lone tensor stands for the first of the recorded outputs; the parts of a tuple or dict go by place or key."""
    parts = {slot: part for slot, part in by_slot("out", output).items() if isinstance(part, Array)}
    if "out" in parts and call.outputs:
        return {call.output: parts["out"]}
    if not parts or not parts.keys() <= call.tensors.keys():
        recorded = [golden.slot for golden in call.outputs]
        raise InputError(f"The port's {call.module} returns the tensors {list(parts)}. Return some of {recorded}.")
    return {call.tensors[slot]: part for slot, part in parts.items()}


def _check_again(arguments: Arguments, golden: Golden, run: Callable[[], object]) -> Check:
    return arguments.check(golden, _outputs(arguments.call, run())[golden])

"""Runs an expression in one kernel: stores it, reduces it, scans it or accumulates it."""

from collections.abc import Hashable
from functools import partial

from port.gpu import Device, Tensor
from port.ops.codegen import ALIGNED, Kernel, bits, bound_span
from port.ops.expression import Expression, Load, loads, with_layouts
from port.ops.functions import IDENTITIES, formula
from port.ops.layout import Layout, sliced
from port.ops.split import ceil_div, pieces

_THREADS = 64
_LONGEST_WALK = 2048  # terms that one invocation takes in turn
_MOST_CUTS = 256
_BUSY = 1 << 16  # invocations that keep a large GPU busy


def is_bindable(load: Load, indices: slice | None = None) -> bool:
    bound = load.tensor[bound_span(load, indices)]
    return bound.nbytes <= bound.device.limits.binding_bytes


def store(expression: Expression, target: Load) -> None:
    """target[i] = expression[i]. Where a target's picks meet, any one of the values stays."""
    device, used = target.tensor.device, loads(expression, target)
    cuts = _cuts(used, target.layout.size, device.limits.workgroups * _THREADS * 4, grain=ALIGNED)
    stubborn = next((load for cut in cuts for load in used if not is_bindable(load, cut)), None)
    if stubborn and _store_by_halves(expression, target, stubborn.layout):
        return
    for indices in cuts:
        count = indices.stop - indices.start
        kernel = Kernel(target, indices, indices.start % 4 == 0, {"first": indices.start, "count": count})
        defines = kernel.source(expression) | kernel.target(target, indices, may_be_wide=count % 4 == 0)
        device.submit(kernel.dispatch("map", (ceil_div(count, 4 * _THREADS),), defines, "elementwise"))


def _store_by_halves(expression: Expression, target: Load, layout: Layout) -> bool:
    """Halves the axis with the longest stride. A transposition needs that, since any run of indices reaches far."""
    if not layout.axes:
        return False
    sizes = tuple(size for size, _ in layout.axes)
    axis, halves = max(range(len(sizes)), key=lambda axis: layout.axes[axis][1]), []
    for half in pieces(sizes[axis], ceil_div(sizes[axis], 2)):
        view = sliced(sizes, axis, half.start, half.stop - half.start)
        source, place = (with_layouts(tree, partial(Layout.through, view=view)) for tree in (expression, target))
        if source is None or not isinstance(place, Load):
            return False
        halves.append((source, place))
    for source, place in halves:
        store(source, place)
    return True


def reduce_rows(device: Device, function: str, expression: Expression, rows: int, terms: int) -> Tensor:
    """Of [rows, terms], in teams that share a row. Gives [parts, rows]; several parts are left to reduce."""
    team = 1 if device.hardware.is_cpu else min(_THREADS, 1 << (ceil_div(terms, 16) - 1).bit_length())
    span = 4 * team * _walk(ceil_div(terms, 4 * team), rows * team)
    result = device.empty((ceil_div(terms, span), rows), expression.kind)
    most = device.limits.workgroups * (_THREADS // team)
    for some in _cuts(loads(expression), rows, most, width=terms):
        sizes = {"first": some.start, "rows": some.stop - some.start, "terms": terms, "span": span, "pitch": rows}
        indices, target = slice(some.start * terms, some.stop * terms), _whole(result)
        kernel = Kernel(target, indices, terms % 4 == 0, sizes | _identity(function, expression))
        defines = kernel.source(expression) | kernel.target(target, None, False) | _combine(function, expression)
        grid = (ceil_div(sizes["rows"], _THREADS // team), len(result))
        device.submit(kernel.dispatch("reduce", grid, defines | {"TEAM": team}, "reduce"))
    return result


def reduce_columns(device: Device, function: str, expression: Expression, terms: int, columns: int) -> Tensor:
    """Of [terms, columns]. Gives [parts, columns], as `reduce_rows` does."""
    span = _walk(terms, ceil_div(columns, 4))
    result = device.empty((ceil_div(terms, span), columns), expression.kind)
    _serial("reduce", function, expression, _whole(result), slice(0, terms), columns, span)
    return result


def scan_columns(function: str, expression: Expression, target: Load, terms: int, columns: int) -> None:
    """target[j, c] = the reduction of expression[: j + 1, c]."""
    for some in pieces(terms, _LONGEST_WALK):
        _serial("scan", function, expression, target, some, columns, _LONGEST_WALK)


def accumulate_columns(function: str, expression: Expression, target: Load, terms: int, columns: int) -> None:
    """target[j, c] = function(target[j, c], expression[j, c]), j by j. Only the picks of one column may meet."""
    for some in pieces(terms, _LONGEST_WALK):
        _serial("accumulate", function, expression, target, some, columns, _LONGEST_WALK)


def _serial(job: str, function: str, expression: Expression, target: Load, terms: slice, width: int, span: int) -> None:
    device, indices = target.tensor.device, slice(terms.start * width, terms.stop * width)
    for columns in pieces(width, device.limits.workgroups * _THREADS * 4, ALIGNED):
        sizes = {"first": columns.start, "end": columns.stop, "width": width}
        sizes |= {"start": terms.start, "stop": terms.stop, "span": span}
        kernel = Kernel(target, indices, width % 4 == columns.start % 4 == 0, sizes | _identity(function, expression))
        defines = kernel.source(expression) | kernel.target(target, None, False) | _combine(function, expression)
        grid = (ceil_div(columns.stop - columns.start, 4 * _THREADS), ceil_div(terms.stop - terms.start, span))
        device.submit(kernel.dispatch("serial", grid, defines | {"JOB": job}, job))


def _walk(steps: int, invocations: int) -> int:
    """The steps that one invocation takes. A long walk is cut up where the GPU would idle."""
    return steps if steps <= 64 else min(_LONGEST_WALK // 8, max(32, ceil_div(steps * invocations, _BUSY)))


def _whole(tensor: Tensor) -> Load:
    return Load(tensor.reshape(-1), Layout.dense(tensor.size))


def _identity(function: str, expression: Expression) -> dict[str, int]:
    return {"identity": bits(IDENTITIES[function][expression.kind], expression.kind)}


def _combine(function: str, expression: Expression) -> dict[str, Hashable]:
    return {"COMBINE": formula(function, expression.kind).format("a", "b")}


def _cuts(used: list[Load], count: int, most: int, grain: int = 1, width: int = 1) -> list[slice]:
    """Cuts `count` rows of `width` indices until each load can be bound, or until cutting no longer helps."""
    while True:
        cuts = list(pieces(count, most, grain))
        spans = (slice(cut.start * width, cut.stop * width) for cut in cuts)
        if most <= grain or len(cuts) > _MOST_CUTS or all(is_bindable(load, span) for span in spans for load in used):
            return cuts
        most = ceil_div(min(most, count), 2)

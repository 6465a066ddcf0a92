"""Lays out the chart of error against depth. The page draws it as SVG."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from port.verify.results import Result

_LEFT, _RIGHT, _TOP, _BOTTOM = 64, 470, 10, 200
_LOWEST, _HIGHEST = 1e-9, 10.0  # an exact result lies on the floor, and NaN on the ceiling
_MOST_LABELS = 8


@dataclass(frozen=True)
class Point:
    x: float
    y: float
    tolerance_y: float
    result: Result


@dataclass(frozen=True)
class Chart:
    series: dict[str, list[Point]]  # by mode
    decades: list[tuple[float, str]]  # y and label
    labels: list[tuple[float, str]]  # x and module
    left: int = _LEFT
    right: int = _RIGHT
    bottom: int = _BOTTOM


def error_against_depth(rows: Sequence[Mapping[str, Result]]) -> Chart | None:
    """`rows` are the blocks in order, each with its result in one mode or both. The scale is logarithmic."""
    results = [result for row in rows for result in row.values()]
    if not results:
        return None
    logs = [_log(value) for result in results for value in (_error(result), result.tolerance.l2)]
    low, high = math.floor(min(logs)), math.floor(max(logs)) + 1

    def x(place: int) -> float:
        return round(_LEFT + (place + 0.5) * (_RIGHT - _LEFT) / len(rows), 1)

    def y(log: float) -> float:
        return round(_BOTTOM - (log - low) / (high - low) * (_BOTTOM - _TOP), 1)

    series: dict[str, list[Point]] = {}
    for place, row in enumerate(rows):
        for mode, result in row.items():
            point = Point(x(place), y(_log(_error(result))), y(_log(result.tolerance.l2)), result)
            series.setdefault(mode, []).append(point)
    labels = [(x(place), next(iter(row.values())).golden.call.module) for place, row in enumerate(rows)]
    decades = [(y(power), f"1e{power}") for power in range(low, high + 1)]
    return Chart(series, decades, labels[:: math.ceil(len(rows) / _MOST_LABELS)])


def _error(result: Result) -> float:
    return result.distance.l2 if result.distance else math.inf


def _log(value: float) -> float:
    return math.log10(min(max(value, _LOWEST), _HIGHEST))

"""Finds the problems that `port bench` times among the ops' declarations."""

from collections.abc import Sequence
from typing import NamedTuple

from port.errors import InputError, did_you_mean
from port.numerics import Precision
from port.specs import all_specs
from port.specs.spec import OpCase, OpSpec


class Problem(NamedTuple):
    """Several ops may take the same problem, as a linear layer in floats and one in 8 bits do."""

    case: OpCase
    specs: list[OpSpec]


def problem_families() -> dict[str, str]:
    """Each problem's family, by the problem's name."""
    return {each.full.name: each.full.family for spec in all_specs() for each in spec.benchmarks}


def select_names(wanted: Sequence[str]) -> list[str]:
    """The problems named, or of the families named; all of them if none is."""
    family = problem_families()
    known = [*dict.fromkeys(family.values()), "e2e"]
    for name in wanted:
        if name not in (*known, *family):
            close = did_you_mean(name, [*known, *family])
            raise InputError(f"There is no benchmark named {name!r}.{close} Choose from {', '.join(known)}.")
    return [name for name in family if not wanted or name in wanted or family[name] in wanted]


def find_problem(name: str, precision: Precision, small: bool) -> Problem:
    specs = [spec for spec in all_specs() if spec.only_at in (None, precision)]
    found = {spec: each for spec in specs for each in spec.benchmarks if each.full.name == name}
    benchmark = next(iter(found.values()))
    return Problem(benchmark.small if small else benchmark.full, list(found))

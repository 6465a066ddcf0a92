"""What the self-test found, as a table, JSON and JUnit XML."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from port.io.tables import table_row
from port.verify import exports
from port.verify.results import Report

_row = partial(table_row, widths=(42, 15, 27, 12, 0), sides="<<<<<")

HEADER = _row(["planted fault", "stage", "first failure", "cause", "verdict"])


@dataclass(frozen=True)
class Finding:
    """A first failure."""

    stage: str
    module: str
    cause: str | None
    detail: str = ""

    def meets(self, expected: "Finding") -> bool:
        return (self.stage, self.module) == (expected.stage, expected.module) and expected.cause in (None, self.cause)


@dataclass(frozen=True)
class Trial:
    """One run of the verifier. `expected` is None for the unchanged port; `problem` is what made the run worthless."""

    name: str
    expected: Finding | None
    found: Finding | None
    problem: str | None
    seconds: float

    @classmethod
    def of(cls, name: str, expected: Finding | None, report: Report, seconds: float) -> "Trial":
        return cls(name, expected, _finding(report), _problem(report), seconds)

    @property
    def passed(self) -> bool:
        if self.expected and self.found:
            return self.found.meets(self.expected) and not self.problem
        return not (self.expected or self.found or self.problem)

    def lines(self) -> list[str]:
        """A row, and what went wrong if anything did."""
        found = self.found or Finding("-", "-", None)
        verdict = "FAIL" if not self.passed else "caught" if self.expected else "pass"
        row = _row([self.name, found.stage, found.module, found.cause or "-", verdict])
        return [row, *(f"    {line}" for line in self.complaints())]

    def complaints(self) -> list[str]:
        if self.passed:
            return []
        wanted = "no failure"
        if self.expected:
            wanted = f"{self.expected.module} to fail in {self.expected.stage}"
            wanted += f", with the cause {self.expected.cause}" if self.expected.cause else ""
        return [line for line in (self.problem, f"Expected {wanted}.", self.found and self.found.detail) if line]


def _finding(report: Report) -> Finding | None:
    if (first := report.first_failure) is None:
        return None
    stage = next(stage for stage in report.stages if any(result is first for result in stage.results))
    return Finding(stage.name, first.module, first.cause.kind if first.cause else None, first.describe())


def _problem(report: Report) -> str | None:
    """A stage that crashed or compared nothing proves nothing either way."""
    broken = (stage for stage in report.stages if stage.verdict in ("ERROR", "skipped"))
    return next(
        (f"{stage.name} did not run to its end: {stage.error or 'nothing was compared'}" for stage in broken), None
    )


def conclusion(trials: Sequence[Trial]) -> str:
    faults, seeds = ([t.passed for t in trials if bool(t.expected) == planted] for planted in (True, False))
    return (
        f"{'Passed' if all(faults + seeds) else 'Failed'}: {sum(faults)} of {len(faults)} planted faults were caught "
        f"where they are, and the unchanged port passed on {sum(seeds)} of {len(seeds)} seeds."
    )


def write_json(trials: Sequence[Trial], about: Mapping[str, str], path: Path) -> None:
    entries = [dataclasses.asdict(trial) | {"passed": trial.passed} for trial in trials]
    document = {
        "passed": all(trial.passed for trial in trials),
        "first_failure": next((trial.name for trial in trials if not trial.passed), None),
        "about": about,
        "faults": [entry for entry in entries if entry["expected"]],
        "seeds": [entry for entry in entries if not entry["expected"]],
    }
    exports.write_document(document, path)


def write_junit(trials: Sequence[Trial], path: Path) -> None:
    cases = [exports.junit_case(t.name, t.seconds, "pass" if t.passed else "FAIL", t.complaints()) for t in trials]
    exports.write_suite(cases, conclusion(trials), path)

"""A report as JSON for programs, and as JUnit XML for CI."""

import dataclasses
import json
import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from port.io import write_text
from port.verify.results import Report, Result, StageResult, Verdict

_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_FAILURES_LISTED = 20


def as_json(report: Report) -> dict[str, Any]:
    """A number that is not finite becomes null."""
    first, headroom = report.first_failure, report.headroom
    document = {
        "passed": report.passed,
        "first_failure": first and first.module,
        "cause": first and first.cause and dataclasses.asdict(first.cause),
        "suspicious": list(dict.fromkeys(result.module for result in report.suspicious)),
        "about": report.about,
        "compared": len(report.results),
        "coverage": dataclasses.asdict(report.coverage),
        "stages": [_stage(stage) for stage in report.stages],
        "missing": report.missing,
        "unexpected": report.unexpected,
        "headroom": {
            "f16_safe": headroom.safe,
            "kept_in_f32": headroom.kept_in_f32,
            "peaks": [dataclasses.asdict(peak) for peak in headroom.peaks],
        },
    }
    return {key: _finite(value) for key, value in document.items()}


def write_json(report: Report, path: Path) -> None:
    write_document(as_json(report), path)


def write_document(document: Mapping[str, Any], path: Path) -> None:
    write_text(path, json.dumps(document, indent=1, allow_nan=False) + "\n")


def write_junit(report: Report, path: Path) -> None:
    """One test case a stage. A report that fails only because it compared nothing has one more, which fails."""
    stages = report.stages
    if not report.results and not any(stage.error for stage in stages):
        stages = [*stages, StageResult("anything compared", error="Nothing was compared.")]
    write_suite([_stage_case(stage) for stage in stages], report.coverage.describe(), path)


def write_suite(cases: Sequence[ElementTree.Element], coverage: str, path: Path) -> None:
    tags = {"failures": "failure", "errors": "error", "skipped": "skipped"}
    counts = {key: str(sum(case.find(tag) is not None for case in cases)) for key, tag in tags.items()}
    suite = ElementTree.Element("testsuite", counts, name="worldport", tests=str(len(cases)))
    ElementTree.SubElement(ElementTree.SubElement(suite, "properties"), "property", name="coverage", value=coverage)
    suite.extend(cases)
    ElementTree.indent(suite)
    text = ElementTree.tostring(suite, encoding="unicode")
    write_text(path, f'<?xml version="1.0" encoding="utf-8"?>\n{_NOT_XML.sub("?", text)}\n')


def junit_case(name: str, seconds: float, verdict: Verdict, lines: Sequence[str]) -> ElementTree.Element:
    """`lines` say what went wrong, unless it passed."""
    case = ElementTree.Element("testcase", classname="worldport", name=name, time=f"{seconds:.3f}")
    if verdict != "pass":
        tag = {"ERROR": "error", "FAIL": "failure", "skipped": "skipped"}[verdict]
        ElementTree.SubElement(case, tag, message=lines[0]).text = "\n".join(lines)
    return case


def _stage_case(stage: StageResult) -> ElementTree.Element:
    lines = [stage.error] if stage.error else []
    lines += [failure.describe() for failure in stage.failures[:_FAILURES_LISTED]]
    return junit_case(stage.name, stage.seconds, stage.verdict, lines or ["The dump holds nothing for it."])


def _stage(stage: StageResult) -> dict[str, Any]:
    summary = {"name": stage.name, "verdict": stage.verdict, "error": stage.error, "seconds": round(stage.seconds, 3)}
    return summary | {"notes": stage.notes, "results": [_result(result) for result in stage.results]}


def _result(result: Result) -> dict[str, Any]:
    return {
        "tensor": result.golden.name,
        "module": result.module,
        "where": dict(result.golden.call.where),
        "label": result.label,
        "mode": result.mode,
        "passed": result.passed,
        "inherited": result.inherited,
        "error": result.distance and dataclasses.asdict(result.distance),
        "limit": dataclasses.asdict(result.tolerance),
        "problem": result.problem,
        "cause": result.cause and dataclasses.asdict(result.cause),
    }


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _finite(part) for key, part in value.items()}
    if isinstance(value, list):
        return [_finite(part) for part in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value

"""The flags and the ending that `port verify` and `port compare` share."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from port.cli._options import PATH, stacked
from port.cli._terminal import CHECK_FAILED, show

if TYPE_CHECKING:
    from port.verify.results import Report

DEFAULT_DUMP = Path("golden/latest")

stages_option = click.option(
    "--stages",
    "stage_files",
    type=PATH,
    multiple=True,
    metavar="FILE",
    help="A Python file of your own that sets STAGES. It is run. With no STAGE named, only its stages are used.",
)

_options = stacked(
    click.option("--json", type=PATH, metavar="FILE", help="Write every result as JSON."),
    click.option("--junit", type=PATH, metavar="FILE", help="Write JUnit XML, one test case a stage."),
    click.option("--report", type=PATH, metavar="FILE", help="Write one HTML page with tables, charts and pictures."),
    click.option("--depth", is_flag=True, help="List each block's error at every chunk and step, not only its worst."),
    click.option("--headroom", is_flag=True, help="List each tensor's largest magnitude against f16's 65504."),
    click.option("-v", "--verbose", is_flag=True, help="List every tensor that was compared."),
)


def show_heading(about: Mapping[str, str], header: str) -> None:
    show([*(f"{key}: {value}" for key, value in about.items()), "", header])


@dataclass(frozen=True)
class ReportFlags:
    json: Path | None
    junit: Path | None
    report: Path | None
    depth: bool
    headroom: bool
    verbose: bool

    def finish(self, report: "Report") -> None:
        """Prints and writes the report, and exits with status 1 unless it passed."""
        from port.verify import exports, page, tables

        show(tables.depth_table(report, every_pass=self.depth))
        if self.verbose:
            show(tables.tensor_table(report))
        if self.headroom:
            show(tables.headroom_table(report.headroom))
        show(tables.conclusion(report))
        if self.json:
            exports.write_json(report, self.json)
        if self.junit:
            exports.write_junit(report, self.junit)
        if self.report:
            page.write_page(report, self.report)
        if not report.passed:
            click.get_current_context().exit(CHECK_FAILED)


def report_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the flags to a command, and hand them to it as `outputs` once their files are known to be writable."""

    @functools.wraps(command)
    def with_flags(**options: Any) -> None:
        from port.io import claim_outputs

        outputs = ReportFlags(**{field.name: options.pop(field.name) for field in fields(ReportFlags)})
        claim_outputs(outputs.json, outputs.junit, outputs.report)
        command(outputs=outputs, **options)

    return _options(with_flags)

"""A report as one HTML page, which needs no other file and runs no script."""

from pathlib import Path

import jinja2

from port.io import write_text
from port.io.tables import printable
from port.verify import tables
from port.verify.page import chart, pictures
from port.verify.results import Report

_PEAKS_LISTED = 8


def write_page(report: Report, path: Path) -> None:
    """Every value is escaped, and its control characters are spelled out."""
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__name__, "."),
        autoescape=True,
        finalize=lambda value: printable(value) if isinstance(value, str) else value,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    depths = tables.depth_rows(report, every_pass=False)
    page = templates.get_template("page.html").render(
        report=report,
        conclusion=[line for line in tables.conclusion(report) if line],
        stages=[(stage, tables.figures(stage), list(tables.remarks(stage))) for stage in report.stages],
        chart=chart.error_against_depth(depths),
        blocks=[(next(iter(row.values())).golden.call.module, tables.depth_figures(row)) for row in depths],
        legend=tables.LEGEND,
        maps=pictures.error_maps(report),
        frames=pictures.frames(report),
        peaks=[peak for peak in report.headroom.peaks if peak.in_f16][:_PEAKS_LISTED],
    )
    write_text(path, page)

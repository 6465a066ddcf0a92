"""What the manual shows must exist: its commands with their flags, its Python names and its links."""

import pkgutil
import re
import shlex
from pathlib import Path

import click
import pytest

from port.cli import main

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def found(pattern):
    texts = {page: page.read_text(encoding="utf-8") for page in PAGES}
    matches = [(page, match) for page, text in texts.items() for match in re.findall(pattern, text, re.MULTILINE)]
    assert matches
    return matches


def parse(command, words):
    """Values are not converted, so the files need not exist."""
    context = click.Context(command)
    if words and isinstance(command, click.Group) and (part := command.get_command(context, words[0])):
        return parse(part, words[1:])
    assert command is not main, f"There is no command {words[0]}."
    return command.make_parser(context).parse_args(words)


@pytest.mark.parametrize("line", sorted({line for _, line in found(r"^(?:\$ )?port (.+)$")}))
def test_a_command_has_the_flags_that_are_shown(line):
    _, left_over, _ = parse(main, shlex.split(line, comments=True))
    assert not left_over


@pytest.mark.parametrize("name", sorted({name for _, name in found(r"(?<![\w/-])port(?:\.(?!NAME)[A-Za-z_]\w*)+")}))
def test_a_python_name_exists(name):
    assert pkgutil.resolve_name(name) is not None


def test_links_lead_to_files_and_headings():
    for page, (path, anchor) in found(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)"):
        target = page.parent / path if path else page
        assert target.exists(), f"{page.name} links to {path}."
        if anchor:
            headings = re.findall(r"^#+ (.+)$", target.read_text(encoding="utf-8"), re.MULTILINE)
            anchors = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
            assert anchor in anchors, f"{page.name} links to {path}#{anchor}."

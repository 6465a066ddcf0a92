"""Tables as plain text. Lines are never folded, so that a row can be found with grep."""

import re
from collections.abc import Iterable, Sequence

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def table(headings: Sequence[str], rows: Iterable[Sequence[object]], sides: str) -> str:
    """Each column is as wide as its widest cell. `sides` aligns each: `<` for text, `>` for figures."""
    lines = [[str(cell) for cell in line] for line in (headings, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join(table_row(line, widths, sides) for line in lines)


def table_row(cells: Sequence[object], widths: Sequence[int], sides: str) -> str:
    """One line, for a table that is printed before its last row is known."""
    padded = (f"{cell!s:{side}{width}}" for cell, side, width in zip(cells, sides, widths, strict=True))
    return "  ".join(padded).rstrip()


def printable(text: str) -> str:
    """Names come from files, so their control characters are spelled out before a terminal sees them."""
    return _CONTROL_CHARACTERS.sub(lambda match: ascii(match[0])[1:-1], text)

"""Plain aligned tables. Importing rich for these would double a command's start-up."""

import unicodedata
from collections.abc import Sequence

from spillmr.display.terminal import one_line

_WIDEST_CELL = 60


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    wide = sum(unicodedata.east_asian_width(character) in "WF" for character in text)
    return len(text) + wide - sum(map(bool, map(unicodedata.combining, text)))


def _shown(cell: object) -> str:
    text = one_line(cell)
    return text if len(text) <= _WIDEST_CELL else text[: _WIDEST_CELL - 3] + "..."


def table(
    rows: Sequence[Sequence[object]], right: Sequence[int] = (), indent: str = ""
) -> list[str]:
    """The rows as lines, with the columns at positions `right` aligned to the right."""
    cells = [list(map(_shown, row)) for row in rows]
    widths: dict[int, int] = {}
    for row in cells:
        for position, cell in enumerate(row):
            widths[position] = max(widths.get(position, 0), _width(cell))
    lines = []
    for row in cells:
        gaps = [" " * (widths[position] - _width(cell)) for position, cell in enumerate(row)]
        padded = [
            g + c if at in right else c + g for at, (c, g) in enumerate(zip(row, gaps, strict=True))
        ]
        lines.append(indent + "  ".join(padded).rstrip())
    return lines

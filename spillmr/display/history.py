"""An output's last runs as a table, with bars that make an odd one stand out."""

from collections.abc import Callable
from datetime import datetime
from typing import NamedTuple, TextIO

from spillmr.display.tables import bar, table
from spillmr.results.publishing.history import Run
from spillmr.system.units import format_size

_BAR_WIDTH = 5


class _Figure(NamedTuple):
    title: str
    of: Callable[[Run], float]
    shown: Callable[[float], str]
    full: float = 0
    """What fills the bar, if not the largest."""


_FIGURES = (
    _Figure("time", lambda run: run.seconds or 0, "{:,.1f} s".format),
    _Figure("input", lambda run: run.bytes, format_size),
    _Figure("reused", lambda run: run.bytes_reused / max(run.bytes, 1), "{:.0%}".format, 1),
    _Figure("memory", lambda run: run.peak_memory, format_size),
    _Figure("skipped", lambda run: run.skipped, "{:,}".format),
)


def history_table(runs: list[Run], stream: TextIO) -> str:
    full = [figure.full or max(map(figure.of, runs)) for figure in _FIGURES]
    rows = [["ended", *(cell for figure in _FIGURES for cell in (figure.title, "")), ""]]
    for run in runs:
        row = [f"{datetime.fromisoformat(run.time).astimezone():%Y-%m-%d %H:%M}"]
        known = len(_FIGURES) if run.outcome == "published" else int(run.seconds is not None)
        for figure, most in zip(_FIGURES[:known], full, strict=False):
            row += figure.shown(figure.of(run)), bar(figure.of(run), most, _BAR_WIDTH, stream)
        row += ["", ""] * (len(_FIGURES) - known)
        rows.append([*row, "" if run.outcome == "published" else run.outcome])
    return "\n".join(table(rows, right=range(1, 2 * len(_FIGURES), 2)))

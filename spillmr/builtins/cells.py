"""What the table jobs share: the columns that their options name, and their cells."""

import csv
import io
from collections.abc import Iterable

import pyarrow as pa
import pyarrow.compute as pc

from spillmr import UsageError
from spillmr.columns import BadCells, Column, Numerals, as_key


def listed(names: str | Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def key_names(given: str | Iterable[str], option: str) -> list[str]:
    """Column names from a repeated option, each of which may list several as a CSV row does."""
    rows = (next(csv.reader(io.StringIO(each, newline="")), []) for each in listed(given))
    names = [name.strip() for row in rows for name in row]
    if not names or not all(names):
        raise UsageError(f"{option} needs the names of columns")
    return names


def as_keys(columns: list[Column]) -> Column | tuple[Column, ...]:
    keys = tuple(map(as_key, columns))
    return keys[0] if len(keys) == 1 else keys


def with_either_mark(cells: Column, name: str) -> Numerals:
    """A step's numbers under --decimal-comma: copied ones have a comma, and its own a point."""
    text = cells.view(pa.string())
    unsure = pc.match_substring_regex(text, r"^\s*[-+]?[1-9]\d{0,2}\.\d{3}\s*$")
    if len(rows := pc.indices_nonzero(unsure).to_numpy()):
        causes = [
            f"{cell!r} in column {name} is ambiguous: under --decimal-comma, the step before may "
            "have copied it from a file or worked it out; run the steps as separate jobs"
            for cell in text.take(rows).to_pylist()
        ]
        raise BadCells(rows, causes, len(text))
    commas = pc.replace_substring_regex(text, r"^([^.,]*)\.([^.,]*)$", r"\1,\2")
    return Numerals(commas, name, decimal_comma=True)

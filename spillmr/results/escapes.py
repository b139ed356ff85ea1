"""What TSV and CSV do to a cell's text, for whole columns, and how to undo it."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spillmr.codec import buffers
from spillmr.codec.buffers import Column, Numbers
from spillmr.codec.cell_columns import change_rows, in_quotes, replace_all
from spillmr.codec.cells import unescape_tsv
from spillmr.system import tuning

_FORMULA = r"^'*(?:[\t\r]|\s*[-=+@])"
"""Text that only looks protected is protected too, or the apostrophe could not be taken off."""
_PLAIN_NUMBER = r"^'*[-+]?(?:\d+[.,]?\d*|[.,]\d+)(?:[eE][-+]?\d+)?$"
_MAY_START_A_FORMULA = np.isin(np.arange(256), list(b"'=+-@ \t\n\f\r"))
_QUOTED_IN_CSV = b'",\n\r;\t'
"""Some spreadsheets would start a new cell at a semicolon or a tab."""


def _formulas(text: Column) -> Numbers:
    """Which cells a spreadsheet would run, but for leading apostrophes. A number is not one."""
    data, (starts, _) = buffers.bytes_of(text), buffers.starts_and_lengths(text)
    if not len(data):
        return np.zeros(len(text), bool)
    found: Numbers = _MAY_START_A_FORMULA.take(data.take(starts, mode="clip"))
    if found.any():
        some = text if found.all() else text.filter(found)
        is_formula = pc.match_substring_regex(some, _FORMULA).fill_null(False)
        found[found.copy()] = is_formula.to_numpy(zero_copy_only=False)
        if is_formula.true_count:
            is_number = pc.match_substring_regex(some.filter(is_formula), _PLAIN_NUMBER)
            found[found.copy()] = ~is_number.to_numpy(zero_copy_only=False)
    return found


def defuse_formulas(text: Column) -> Column:
    return change_rows(text, _formulas(text), lambda some: buffers.prepend(b"'", some))


def _holding(text: Column, wanted: bytes) -> Numbers:
    """Which cells hold one of these bytes. They are searched a cache's worth at a time."""
    data, offsets = buffers.bytes_of(text), buffers.offsets_of(text)
    found, step = np.zeros(len(text), bool), tuning.CACHE_BYTES // 4
    for start in range(0, len(data), step):
        some, marks = data[start : start + step], None
        least, most = int(some.min()), int(some.max())
        for byte in (byte for byte in wanted if least <= byte <= most):
            marks = some == byte if marks is None else np.logical_or(marks, some == byte, marks)
        if marks is not None and marks.any():
            places = (np.flatnonzero(marks) + start).astype(np.int32)
            found[offsets.searchsorted(places + offsets[0], "right") - 1] = True
    return found


def csv_quoted(text: Column) -> Column:
    def quoted(some: Column) -> Column:
        return in_quotes(replace_all(some, ((b'"', b'""'),)))

    return change_rows(text, _holding(text, _QUOTED_IN_CSV), quoted)


def unescape(cells: Column, output_format: str) -> Column:
    """The values that became these cells of a "tsv" file, or, less their quotes, of a "csv" one."""
    text = cells.view(pa.binary())
    if output_format == "csv":
        if (protected := _formulas(text)).any():
            protected &= pc.starts_with(text, "'").fill_null(False).to_numpy(zero_copy_only=False)
        return change_rows(text, protected, buffers.drop_first_byte).view(cells.type)

    def unescaped(some: Column) -> Column:
        distinct = some.dictionary_encode()  # Most are the mark of a None.
        cells = [unescape_tsv(cell) for cell in distinct.dictionary.to_pylist()]
        return pa.array(cells, pa.binary()).take(distinct.indices)

    return change_rows(text, _holding(text, b"\\"), unescaped).view(cells.type)

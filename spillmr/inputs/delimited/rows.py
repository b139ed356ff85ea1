"""The cells of CSV and TSV records in any dialect, whether or not they are regular.

`Grid` is several times as fast, but takes only even rows of plainly quoted cells.
"""

import re
from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spillmr.codec import bitmaps, buffers
from spillmr.codec.buffers import Column, Numbers, as_numpy
from spillmr.codec.cell_columns import change_rows
from spillmr.codec.delimited import NEWLINE
from spillmr.inputs.boundaries import RETURN, Lines
from spillmr.inputs.delimited.dialect import NULL_MARKER, TAB, Dialect
from spillmr.inputs.delimited.quotes import Spans, csv_grammar

BACKSLASH_HINT = r"if \" stands for a quote, pass --quoting backslash"
_IN_QUOTES = r'"(?:[^"]|"")*"'
_IN_QUOTES_WITH_ESCAPES = r'"(?:[^"\\]|\\(?s:.))*"'
_CLOSES_EARLY = rb'(?s)"((?:[^"]|"")*+)"(.*)'
_ESCAPES = ((b"\\\\", b"\xfe", b"\\"), (b'\\"', b"\xfd", b'"'))
"""Each as written, as a byte that UTF-8 never has, and as it is meant."""


class QuoteError(Exception):
    """The quotes leave in doubt where records end, so no record can be skipped for it."""

    def __init__(self, at: int, cause: str) -> None:
        super().__init__(cause)
        self.at = at


class Rows:
    """The whole records in `data`, which ends with a newline.

    If `--quoting` was not given, a record that shows another kind than "double" is an error,
    except that TSV lines are read plainly where only that gives them `width` cells.
    """

    def __init__(self, data: bytes, dialect: Dialect, width: int = 0) -> None:
        self._data, self._raw, self._dialect = data, np.frombuffer(data, np.uint8), dialect
        self._grammar = csv_grammar(dialect).with_all_read()
        (self._delimiters,) = bitmaps.where_equal(self._raw, bytes([dialect.delimiter]))
        self._cut(spans := self._grammar.quoted_spans(data))
        if dialect.may_have_stray_quotes and width and len(spans[0]):
            self._read_strays_plainly(spans, width + dialect.trailing)
        if dialect.quoting is None and b"\\" in data and b'\\"' in data:
            self._refuse_backslash_quotes()
        if (opened := self._grammar.unclosed_quote(data, spans)) is not None:
            hint = "if the file never quotes its cells, pass --quoting none"
            if dialect.quoting is None and b'\\"' in data[opened : data.find(b"\n", opened)]:
                hint = BACKSLASH_HINT
            raise QuoteError(opened, f"a quote opens and never closes; {hint}")

    def _cut(self, spans: Spans) -> None:
        self._marks = self._delimiters & ~_covering(*spans, len(self._delimiters))
        self._edges = np.append(0, self._grammar.ends(self._data, spans))
        self.starts, ends = self._edges[:-1], self._edges[1:]
        is_crlf = (self._raw.take(ends - 1) == NEWLINE) & (self._raw.take(ends - 2) == RETURN)
        self._stops = ends - 1 - is_crlf
        self.widths = np.diff(bitmaps.set_before(self._marks, self._edges)) + 1

    def _read_strays_plainly(self, spans: Spans, width: int) -> None:
        line_edges = np.append(0, Lines().ends(self._data))
        is_full = np.diff(bitmaps.set_before(self._delimiters, line_edges)) + 1 == width
        lines = line_edges.searchsorted(self._edges)
        plainly = is_full.take(lines[:-1]) & is_full.take(lines[1:] - 1)
        quoted = self.widths == width
        for row in np.flatnonzero(plainly & quoted & (np.diff(lines) > 1))[:1]:
            raise QuoteError(
                self.starts[row],
                "a quote here and one on a later line may enclose one cell, or be plain "
                "characters in different rows; say which with --quoting double or --quoting none",
            )
        opens, closes = spans
        if (stray := (plainly & ~quoted).take(self._edges.searchsorted(opens) - 1)).any():
            self._cut((opens[~stray], closes[~stray]))

    def _refuse_backslash_quotes(self) -> None:
        rows = np.flatnonzero(as_numpy(pc.match_substring(self.records, '\\"')))
        some = buffers.take(self.records, rows)
        edge = rf"\x{self._dialect.delimiter:02x}\r\n"

        def fit(in_quotes: str, plain: str) -> Numbers:
            cell = f"(?: *{in_quotes}|{plain}*)"
            return as_numpy(pc.match_substring_regex(some, f"^{cell}(?:[{edge}]{cell})*$"))

        bare, is_tsv = f'[^"{edge}]', self._dialect.delimiter == TAB
        escaped = fit(_IN_QUOTES_WITH_ESCAPES, bare if is_tsv else rf'(?:{bare}|\\")')
        for row in rows[escaped & ~fit(_IN_QUOTES, bare)][:1]:
            at = self._data.index(b'\\"', self.starts[row])
            other = "none" if is_tsv else "double"
            cause = f"a quote follows a backslash; {BACKSLASH_HINT}, and if not, --quoting {other}"
            raise QuoteError(at, cause)

    @cached_property
    def records(self) -> Column:
        """Each with its ending."""
        return buffers.binary_from(self._data, self._edges)

    def end_with_a_delimiter(self) -> Numbers:
        ends = self._stops
        if self._dialect.padded:
            ends = self.starts + buffers.lengths_of(_trimmed(self.records, pc.ascii_rtrim, " \r\n"))
        return (self._raw.take(ends - 1) == self._dialect.delimiter) & (ends > self.starts)

    def cells(self, rows: Numbers, positions: Sequence[int]) -> Column:
        """Those cells, in ascending order, of each of these rows, which all have them."""
        unwanted = np.delete(np.arange(len(self.starts)), rows)
        skipped = _covering(self.starts[unwanted], self._stops[unwanted], len(self._marks))
        after = np.append(0, bitmaps.after_each(self._marks & ~skipped))
        widths, wanted = self.widths[rows, None], np.array(positions, np.intp)
        before = np.cumsum(widths - 1, axis=0) - (widths - 1) + wanted
        starts = np.where(wanted == 0, self.starts[rows, None], after.take(before))
        stops = after.take(before + 1, mode="clip") - 1
        stops = np.where(wanted == widths - 1, self._stops[rows, None], stops)
        return self._values(buffers.spans(self._data, starts.ravel(), stops.ravel()))

    def _values(self, cells: Column) -> Column:
        if self._dialect.padded:
            cells = _trimmed(cells, pc.ascii_trim if self._dialect.aligned else pc.ascii_ltrim, " ")
        has_escapes = self._dialect.quoting == "backslash" and buffers.holds_any(cells, b"\\")
        if has_escapes:
            cells = pc.if_else(pc.equal(cells, NULL_MARKER), b"", cells)
            for written, held, _ in _ESCAPES:
                cells = pc.replace_substring(cells, written, held)
        if self._grammar.has_quotes(self._data):
            cells = change_rows(cells, as_numpy(pc.starts_with(cells, '"')), self._unquoted)
        for _, held, meant in _ESCAPES if has_escapes else ():
            cells = pc.replace_substring(cells, held, meant)
        return cells

    def _unquoted(self, cells: Column) -> Column:
        """In TSV, `"Hi" she said` is read as written; in CSV it loses its quotes, as in Python."""
        enclosed = as_numpy(pc.match_substring_regex(cells, f"^{_IN_QUOTES}$"))
        cells = change_rows(cells, enclosed, _inside_quotes)
        if self._dialect.delimiter == TAB:
            return cells
        return change_rows(cells, ~enclosed, _without_first_quotes)


def _inside_quotes(cells: Column) -> Column:
    inside = pc.binary_slice(cells, 1, -1)
    return pc.replace_substring(inside, '""', '"') if buffers.holds_any(inside, b'"') else inside


def _without_first_quotes(cells: Column) -> Column:
    def joined(parts: re.Match[bytes]) -> bytes:
        return parts[1].replace(b'""', b'"') + parts[2]

    change = re.compile(_CLOSES_EARLY).sub
    return pa.array([change(joined, cell) for cell in cells.to_pylist()], pa.binary())


def _trimmed(cells: Column, trim: Callable[[Column, str], Column], characters: str) -> Column:
    return trim(cells.view(pa.string()), characters).view(pa.binary())


def _covering(starts: Numbers, stops: Numbers, words: int) -> Numbers:
    """The bitmap of spans that do not overlap. The last may have no stop."""
    edges = np.zeros(64 * words, bool)
    edges[starts] = True
    edges[stops] ^= True
    return bitmaps.between_pairs(np.packbits(edges, bitorder="little").view(np.uint64))


@lru_cache(1)
def cells_of(record: bytes, dialect: Dialect) -> Sequence[bytes]:
    """Of one record, such as the header that many files share."""
    if b'"' in record or b"\\" in record:
        rows = Rows(record + b"\n", dialect)
        return rows.cells(np.array([0]), range(rows.widths[0])).to_pylist()
    return record.rstrip(b"\r\n").split(bytes([dialect.delimiter]))

"""Lines of delimited cells. Numpy cuts them several times as fast as a CSV parser."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, reduce
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from spillmr.codec import bitmaps, buffers
from spillmr.codec.buffers import Column, Numbers
from spillmr.codec.words import every_other
from spillmr.system import tuning

NEWLINE, TAB = b"\n\t"
_END = 1 << 32
"""A cell's start and its end are worked on as the halves of one integer. This is 1 in the end."""


def count_byte(data: bytes, byte: int) -> int:
    if len(data) < tuning.BYTES_WORTH_NUMPY:
        return data.count(byte)
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == byte))


def split_lines(data: bytes) -> Column:
    """The lines of `data`, which ends with a newline, each with its newline."""
    (newlines,) = bitmaps.where_equal(np.frombuffer(data, np.uint8), b"\n")
    return buffers.ending_at(data, bitmaps.after_each(newlines))


def join_lines(cells: list[Column], delimiter: bytes) -> Column:
    """A line for each row of the cells, which hold no null."""
    # Few rows may be very long, and Arrow's refusal would quote a cell whole.
    if len(cells) > 1 and len(cells[0]) >= tuning.FEW_VALUES:
        # Arrow's CSV writer is twice as fast as its join, but refuses a cell that CSV would quote.
        with contextlib.suppress(pa.ArrowInvalid):
            return _written_as_csv(cells, delimiter)
    return buffers.join_and_end(cells, delimiter, b"\n")


def _written_as_csv(cells: list[Column], delimiter: bytes) -> Column:
    offsets = np.arange(0, (len(cells[0]) + 1) * len(cells), len(cells))
    for cell in cells:
        offsets += buffers.offsets_of(cell)
    offsets -= offsets[0]
    data = pa.allocate_buffer(int(offsets[-1]))
    pyarrow.csv.write_csv(
        pa.RecordBatch.from_arrays([cell.view(pa.string()) for cell in cells], [""] * len(cells)),
        pa.FixedSizeBufferWriter(data),
        pyarrow.csv.WriteOptions(
            include_header=False,
            batch_size=tuning.CSV_WRITER_ROWS,
            delimiter=delimiter.decode(),
            quoting_style="none",
        ),
    )
    return buffers.binary_from(data, offsets)


def _without(text: Numbers, unwanted: Numbers) -> Numbers:
    """The bytes that the bitmap does not mark."""
    after = bitmaps.after_each(unwanted)
    edges = np.empty(2 * len(after) + 2, np.int32)
    edges[0], edges[1:-1:2], edges[2:-1:2], edges[-1] = 0, after - 1, after, len(text)
    return buffers.bytes_of(buffers.between(text, edges))


def _side_by_side(lows: Numbers, highs: Numbers, added: Numbers | int) -> Numbers:
    """`lows + highs * _END + added`. Narrow numbers are paired first, and then widened as one."""
    size = min(lows.itemsize, 4)
    pairs = np.left_shift(highs, 8 * size, dtype=np.int64 if size == 4 else f"u{2 * size}")
    pairs += lows
    if size < 4:
        pairs = pairs.view(f"u{size}").astype(np.int32).view(np.int64)
    pairs += added
    return pairs


def _is_dense(raw: Numbers, delimiters: bytes) -> bool:
    """Whether listing every mark is the quicker way, going by the first bytes."""
    counts = np.bincount(some := raw[: tuning.BYTES_SAMPLED_FOR_DELIMITERS], minlength=256)
    marks = counts[NEWLINE] + sum(counts[delimiter] for delimiter in delimiters)
    return bool(counts[NEWLINE] * tuning.LONGEST_LISTED_LINE > len(some) < 10 * marks)


def _after_marks(raw: Numbers, delimiters: bytes) -> tuple[Numbers, int]:
    """0 and the position after each newline or delimiter; and how many newlines there are."""
    after, lines = np.empty(len(raw) + 1, bool), 0
    after[0] = True
    for start in range(0, len(raw), step := tuning.BYTES_IN_CACHE):
        some = raw[start : start + step]
        marks = np.equal(some, NEWLINE, out=after[start + 1 : start + 1 + step])
        lines += int(np.count_nonzero(marks))
        for delimiter in delimiters:
            marks |= some == delimiter
    return np.flatnonzero(after), lines


class Grid:
    """The cells of the lines in `data`, which ends with a newline. Any of `delimiters` ends one.

    The bytes that end a cell are its *marks*. In short lines of short cells, they are all listed.
    Otherwise they are kept as a bitmap, and a few columns are found by stepping from mark to mark
    in every line at once.
    """

    def __init__(self, data: Any, delimiters: bytes, special: bytes = b"") -> None:
        """`special` has the quote and the CR, if `of` is to heed them."""
        self._data, self._raw, self._delimiters = data, np.frombuffer(data, np.uint8), delimiters
        self._special, self._is_dense = special, _is_dense(self._raw, delimiters)
        self._has_quotes, self._has_returns = b'"' in special, b"\r" in special
        self._has_doubled_quotes = False
        self.has_quoted_newlines = False
        self._framing: Numbers | None = None
        """The quotes and CRs that are no part of a cell."""

    @classmethod
    def of(
        cls, data: bytes, delimiter: int, width: int, quoted: bool = False, crlf: bool = False
    ) -> "Grid | None":
        """None unless every line has `width` cells.

        With `quoted`, a cell may be in quotes, and have doubled ones inside; any other quote gives
        None. With `crlf`, a line may end in CR LF, and any other CR outside quotes gives None.
        """
        heeded = b'"' * quoted + b"\r" * crlf
        grid = cls(data, bytes([delimiter]), bytes(byte for byte in heeded if byte in data))
        return grid if grid._is_regular() and (not data or grid._width == width) else None

    @cached_property
    def _bitmaps(self) -> dict[int, Numbers]:
        wanted = b"\n" + self._delimiters + self._special
        return dict(zip(wanted, bitmaps.where_equal(self._raw, wanted), strict=True))

    @cached_property
    def _newlines(self) -> Numbers:
        return self._bitmaps[NEWLINE]

    @cached_property
    def _marks(self) -> Numbers:
        return reduce(
            np.bitwise_or, map(self._bitmaps.__getitem__, self._delimiters), self._newlines
        )

    def _is_regular(self) -> bool:
        """Takes the marks that are in quotes off the bitmaps."""
        returns: Any = self._bitmaps.pop(ord("\r")) if self._has_returns else None
        if self._has_quotes and not self._heed(self._bitmaps.pop(ord('"')), returns):
            return False
        if returns is None:
            return True
        self._framing = returns if self._framing is None else self._framing | returns
        return not (bitmaps.moved_on(returns) & ~self._newlines).any()

    def _heed(self, quotes: Numbers, returns: Numbers | None) -> bool:
        """Whether each quote opens a cell, closes one, or is one of a pair inside it."""
        inside = bitmaps.between_pairs(quotes)
        self.has_quoted_newlines = bool((self._newlines & inside).max())
        if self.has_quoted_newlines:
            self._newlines = self._newlines & ~inside
        # What is neither a mark nor quoted is bare. No quote may be next to a bare byte.
        not_bare = self._marks | inside
        self._marks = not_bare ^ inside
        not_bare |= quotes
        may_open, after_quotes = bitmaps.moved_on(not_bare), bitmaps.moved_on(quotes)
        may_open[0] |= 1
        if returns is not None:
            returns &= ~inside
            not_bare |= returns
        may_open &= quotes
        not_bare &= after_quotes
        if inside[-1] or (may_open != quotes).any() or (not_bare != after_quotes).any():
            return False
        doubled = np.bitwise_and(after_quotes, quotes, out=after_quotes)
        doubled &= inside
        self._has_doubled_quotes = bool(doubled.max())
        self._framing = quotes ^ doubled if self._has_doubled_quotes else quotes
        return True

    @cached_property
    def _line_starts(self) -> Numbers:
        """With one more at the end, as have `_starts` and `_firsts`."""
        if not self._is_dense:
            return np.append(0, bitmaps.after_each(self._newlines))
        return self._starts[:: self._width] if self._width else self._starts.take(self._firsts)

    @property
    def line_ends(self) -> Numbers:
        return self._line_starts[1:]

    @cached_property
    def _line_lengths(self) -> Numbers:
        """In the narrowest type, as are the *offsets* of cells from their line's start."""
        lengths = self.line_ends - self._line_starts[:-1]
        return lengths.astype(np.min_scalar_type(lengths.max(initial=0)))

    @cached_property
    def _first_marks(self) -> Numbers:
        """The 64 bits of `_marks` from each line's start."""
        return bitmaps.windows(self._marks, self._line_starts[:-1])

    @cached_property
    def _starts(self) -> Numbers:
        """Each cell's first byte."""
        if self._is_dense:
            return self._listed[0]
        return np.append(0, bitmaps.after_each(self._marks))

    @cached_property
    def _listed(self) -> tuple[Numbers, int]:
        """`_starts`, and the number of lines."""
        if not self._special:
            return _after_marks(self._raw, self._delimiters)
        moved = bitmaps.moved_on(self._marks)
        moved[0] |= 1
        return bitmaps.positions(moved.view(np.uint8)), bitmaps.count(self._newlines)

    @cached_property
    def _firsts(self) -> Numbers:
        """Each line's first cell."""
        if not self._is_dense:
            return bitmaps.set_before(self._marks, self._line_starts)
        if self._width:
            return np.arange(0, len(self._starts), self._width)
        return np.flatnonzero(self._raw.take(self._starts - 1) == NEWLINE)

    @cached_property
    def _width(self) -> int:
        """The number of cells in every line, or 0 if they differ."""
        if not self._is_dense:
            if self._line_lengths.max(initial=0) <= 64:
                widths = np.bitwise_count(self._first_marks << 64 - self._line_lengths)
            else:
                widths = self._firsts[1:] - self._firsts[:-1]
            return int(widths[0]) if len(widths) and (widths == widths[0]).all() else 0
        starts, lines = self._listed
        width, left_over = divmod(len(starts) - 1, lines)
        is_even = not left_over and (self._raw.take(starts[width::width] - 1) == NEWLINE).all()
        return width if is_even else 0

    def lines(self) -> Column:
        """Each with its newline."""
        return buffers.binary_from(self._data, self._line_starts)

    def cells(self) -> Column:
        """All of them, row after row."""
        if self._has_quotes or self._has_returns:
            spans = _side_by_side(self._starts[:-1], self._starts[1:], -_END)
            return self._copied(self._with_gaps(self._raw, spans, self._has_quotes, True))
        return buffers.drop_last_byte(buffers.binary_from(self._data, self._starts))

    def columns(self, positions: Iterable[int], skip_empty: bool = False) -> list[Column]:
        """Those cells of each line, from 0, and empty ones where it has too few.

        With `skip_empty`, only cells that hold something are counted, as in `str.split()`.
        """
        wanted = list(positions)
        if skip_empty:
            filled = np.flatnonzero(np.append(np.diff(self._starts) > 1, True))
            before = filled.searchsorted(self._firsts[:-1])
            return [self._picked(filled.take(before + at, mode="clip")) for at in wanted]
        if max(wanted, default=0) >= self._width:
            return [self._picked(self._firsts[:-1] + at) for at in wanted]
        return list(map(self._copied, self._columns_with_gaps(wanted)))

    def encoded(self, positions: Iterable[int]) -> list[Column]:
        """`columns` as strings, each a dictionary column unless a cell must be changed."""
        wanted = list(positions)
        if self._has_doubled_quotes or max(wanted, default=0) >= self._width:
            return [column.view(pa.string()) for column in self.columns(wanted)]
        return [every_other(each.view(pa.string())) for each in self._columns_with_gaps(wanted)]

    def as_tsv(self, positions: Sequence[int]) -> Column | None:
        """Those cells, one at least, of even lines as lines of TSV; None if any needs an escape.

        The marks become tabs where they are, so neighbouring cells move as one.
        """
        text, controls = self._with_tabs()
        if self._has_returns:
            controls -= int(np.count_nonzero(self._raw.take(self.line_ends - 2) == ord("\r")))
        if controls != len(self.line_ends) * self._width or b"\\" in self._data:
            return None
        neighbours = groupby(enumerate(positions), lambda pair: pair[1] - pair[0])
        runs = [[at for _, at in run] for _, run in neighbours]
        bounds = [edge for run in runs for edge in (run[0], run[-1] + 1)]
        origins, offsets_of = self._columns_at(set(bounds))
        starts = {at: origins + offsets_of[at] for at in set(bounds)}
        if self._width in bounds[:-1]:
            text[self.line_ends - 1] = TAB
        if self._framing is not None:
            text, framing = _without(text, self._framing), self._framing
            starts = {at: each - bitmaps.set_before(framing, each) for at, each in starts.items()}
        if bounds == [0, self._width]:
            offsets = np.append(0, starts[self._width])
        else:
            # The last edge keeps them ascending from first to last, which is all Arrow asks.
            edges = np.full(len(bounds) * len(self.line_ends) + 1, len(text), np.int32)
            for turn, at in enumerate(bounds):
                edges[turn : -1 : len(bounds)] = starts[at]
            firsts = np.arange(0, len(edges) - 1, 2, dtype=np.int32)
            pieces = pc.take(buffers.binary_from(text, edges), firsts, boundscheck=False)
            text = buffers.bytes_of(pieces)
            offsets = buffers.offsets_of(pieces)[:: len(runs)].copy()
            text[offsets[1:] - 1] = NEWLINE
        return buffers.binary_from(text, offsets)

    def _with_tabs(self) -> tuple[Numbers, int]:
        """A copy with tabs between the cells, and how many of its bytes are CR or below."""
        text, controls, delimiter = np.empty_like(self._raw), 0, self._delimiters[0]
        between = (self._marks ^ self._newlines).view(np.uint8) if self._has_quotes else None
        for start in range(0, len(text), step := tuning.BYTES_IN_CACHE):
            some = self._raw[start : start + step]
            if between is None:
                flips = (some == delimiter).view(np.uint8)
            else:
                bits = between[start // 8 : (start + step) // 8]
                flips = np.unpackbits(bits, count=len(some), bitorder="little")
            flips *= delimiter ^ TAB
            changed = np.bitwise_xor(some, flips, out=text[start : start + step])
            controls += int(np.count_nonzero(changed <= ord("\r")))
        return text, controls

    def cut(self, count: int) -> tuple[Column, Column]:
        """Each line's first `count` cells, at least one, and its rest from the delimiter on."""
        cuts = self._start_in_line(self._firsts[:-1] + count) - 1
        heads = buffers.spans(self._data, self._line_starts[:-1], cuts)
        return heads, buffers.spans(self._data, cuts, self.line_ends - 1)

    def _columns_with_gaps(self, positions: list[int]) -> Iterator[Column]:
        origins, offsets = self._columns_at({at + more for at in positions for more in (0, 1)})
        raw, stops = self._raw, offsets[max(positions, default=-1) + 1]
        quoted = self._has_quotes and (len(positions) < 2 or self._quotes_before(origins, stops))
        if len(set(positions)) >= tuning.COLUMNS_WORTH_NARROWING:
            # Each column would fetch every long line from memory again, so move them together.
            firsts = offsets[min(positions)]
            size = -(-int((stops - firsts).max()) // 8) * 8
            if 3 * size * len(firsts) <= len(raw):
                raw = buffers.records_at(raw, origins + firsts, size).view(np.uint8)
                origins = np.arange(0, len(raw), size) - firsts
        shifts = origins * (_END + 1) - _END
        for at in positions:
            spans = _side_by_side(offsets[at], offsets[at + 1], shifts)
            yield self._with_gaps(raw, spans, quoted, at == self._width - 1)

    def _quotes_before(self, origins: Numbers | int, offsets: Numbers) -> bool:
        """Whether any line may have a quote before there. Often only a comment at its end has."""
        assert self._framing is not None
        if isinstance(origins, int) or offsets.max() > 64 or ord('"') in self._raw[: offsets[0]]:
            return True
        return bool((bitmaps.windows(self._framing, origins) << 64 - offsets).max())

    def _columns_at(self, positions: set[int]) -> tuple[Numbers | int, dict[int, Numbers]]:
        """Where these cells of each line start: from that line's start, or else from 0.

        The column after the last starts where the line ends.
        """
        width, starts = self._width, self._line_starts[:-1]
        inner = positions - {0, width}
        if (
            not self._is_dense
            and len(starts) >= tuning.LINES_FOR_A_STEP * max(inner, default=0)
            and (offsets := self._stepped_to(inner))
        ):
            return starts, offsets
        return 0, {0: starts, width: self.line_ends} | {at: self._starts[at::width] for at in inner}

    def _stepped_to(self, positions: set[int]) -> dict[int, Numbers] | None:
        """The offsets of these cells in each line. None if one on the way is over 64 bytes."""
        lengths, at, last = self._line_lengths, 0, max(positions, default=0)
        found = {0: np.zeros_like(lengths), self._width: lengths}
        while at < last:
            if at:
                ahead = bitmaps.windows(self._marks, self._line_starts[:-1] + found[at])
            else:
                ahead = self._first_marks.copy()
            counts, borrowed, first = np.bitwise_count(ahead), np.empty_like(ahead), at
            if (reach := min(at + int(counts.min()), last)) == at:
                return None
            for at in range(first + 1, reach + 1):
                # Taking 1 away clears the lowest bit, and sets as many as stood below it.
                np.subtract(ahead, 1, out=borrowed)
                if at in positions or at == reach:
                    found[at] = found[first] + (
                        np.bitwise_count(borrowed) + (at - first + 1) - counts
                    )
                if at < reach:
                    ahead &= borrowed
        return found

    def _with_gaps(self, raw: Numbers, spans: Numbers, quoted: bool, end_lines: bool) -> Column:
        """A cell, what lies between it and the next, that one and so on. Quotes are in the gaps.

        `quoted` and `end_lines` say what the cells may be or do.
        """
        edges = spans.view(np.int32)
        if self._has_returns and end_lines:
            spans -= (raw.take(edges[1::2] - 1) == ord("\r")) * _END
        if quoted and (are_quoted := raw.take(edges[::2]) == ord('"')).any():
            spans -= (True if are_quoted.all() else are_quoted) * (_END - 1)
        return buffers.binary_from(raw, edges)

    def _copied(self, with_gaps: Column) -> Column:
        cells = buffers.without_gaps(with_gaps)
        if self._has_doubled_quotes and buffers.holds_any(cells, b'"'):
            return pc.replace_substring(cells, '""', '"')
        return cells

    def _picked(self, cells: Numbers) -> Column:
        """One cell for each line; empty if it is past that line's last."""
        ends = self._start_in_line(cells + 1) - 1
        return buffers.spans(self._data, np.minimum(self._start_in_line(cells), ends), ends)

    def _start_in_line(self, cells: Numbers) -> Numbers:
        """Where one cell for each line starts, or where that line ends if that is sooner."""
        return self._starts.take(np.minimum(cells, self._firsts[1:]))

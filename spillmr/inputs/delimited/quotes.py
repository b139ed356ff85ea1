"""Where quoted stretches, and so records, end in CSV and TSV."""

import copy
import re
from typing import Self

import numpy as np

from spillmr.codec.buffers import Numbers
from spillmr.codec.delimited import NEWLINE
from spillmr.inputs.boundaries import RETURN, Lines, ReadAt
from spillmr.inputs.delimited.dialect import Dialect
from spillmr.system.units import KIB, MIB

Spans = tuple[Numbers, Numbers]
"""Where each quoted stretch opens and closes. One still open has no close."""

QUOTE = ord('"')
CSV_RECORD_LIMIT = 32 * MIB
_NEVER = 1 << 62
_LINE_BREAK = re.compile(rb"[\r\n]")


def csv_grammar(dialect: Dialect) -> "Csv":
    return (_StrayQuotes if dialect.may_have_stray_quotes else Csv)(dialect)


class Csv(Lines):
    """A line ending ends a record unless it is inside quotes.

    Counting quotes cannot tell (`5" pipe`), but runs of them can. An even run changes nothing. An
    odd run at the start of a cell *toggles* between inside and outside. Any other odd run
    *resets* to outside, whether it closed a cell or was a plain character. So the state at any
    byte is the parity of the toggles since the last reset, and that is usually a few bytes back.
    """

    reach = CSV_RECORD_LIMIT
    """The longest quoted stretch: how far back a split must look to know that it is in none."""

    def __init__(self, dialect: Dialect) -> None:
        self.dialect = dialect
        self._is_edge = np.zeros(256, bool)
        self._is_edge[[dialect.delimiter, NEWLINE, RETURN]] = True

    def has_quotes(self, data: bytes, end: int | None = None) -> bool:
        return self.dialect.quoting != "none" and data.find(b'"', 0, end) >= 0

    def _odd_runs(self, data: bytes) -> tuple[Numbers, Numbers]:
        """Where each odd run of quotes ends, and whether it starts a cell."""
        if self.dialect.quoting == "backslash" and b"\\" in data:
            data = data.replace(b"\\\\", b"__").replace(b'\\"', b"__")
        raw = np.frombuffer(data, np.uint8)
        firsts = np.flatnonzero(raw == QUOTE)
        ends = firsts + 1
        if (joined := firsts[1:] == ends[:-1]).any():
            firsts, ends = firsts[np.append(True, ~joined)], ends[np.append(~joined, True)]
            odd = (ends - firsts) % 2 == 1
            firsts, ends = firsts[odd], ends[odd]
        if self.dialect.padded:
            firsts = _before_spaces(raw, firsts)
        return ends, self._is_edge.take(raw.take(firsts - 1)) | (firsts == 0)

    def _toggles(self, data: bytes, next_close: int) -> tuple[Numbers, Numbers, int]:
        """Where each odd run ends, whether it toggles, and `next_close` for the bytes before."""
        return *self._odd_runs(data), next_close

    def _next_close(self, read_at: ReadAt, position: int) -> int:
        """Only `_StrayQuotes` looks ahead."""
        return _NEVER

    def quoted_spans(self, data: bytes) -> Spans:
        if not self.has_quotes(data):
            return np.empty(0, np.intp), np.empty(0, np.intp)
        ends, toggles, _ = self._toggles(data, self._next_close(_reading(data), len(data)))
        if toggles[::2].all():
            return ends[::2], ends[1::2]
        count = np.cumsum(toggles)
        inside = (count - np.maximum.accumulate(np.where(toggles, 0, count))) % 2 == 1
        return ends[inside], ends[1:][inside[:-1]]

    def _outside(self, data: bytes, spans: Spans | None = None) -> Numbers:
        """The line endings that end records."""
        ends = np.flatnonzero(self._marks(data)) + 1
        opens, closes = spans or self.quoted_spans(data)
        if not len(opens):
            return ends
        closed = closes.searchsorted(ends)
        return ends[(opens.take(closed, mode="clip") >= ends) | (closed == len(opens))]

    def is_inside(self, read_at: ReadAt, floor: int, position: int, clear: int = 0) -> bool:
        """Whether the line starting at `position` is inside quotes.

        A record starts at `floor`. The `clear` bytes from `position` on are known to have no quote.
        """
        if self.dialect.quoting == "none":
            return False
        inside, window, unchanged = False, 4 * KIB, clear
        next_close, next_byte = self._next_close(read_at, position), b""
        while position > floor and unchanged <= self.reach:
            start = max(position - window, floor)
            data = read_at(start, position - start)
            if start > floor:
                data = data.lstrip(b'"\\ ')  # What these mean depends on the bytes before them.
            position -= len(data)
            unchanged += len(data)
            window = min(window * 4, MIB) if data else window * 2
            if b'"' in data:
                ends, toggles, close = self._toggles(data + next_byte, next_close - position)
                next_close, unchanged = position + close, 0 if len(ends) else unchanged
                if len(resets := np.flatnonzero(~toggles)):
                    return inside ^ bool((len(toggles) - resets[-1] - 1) % 2)
                inside ^= bool(len(toggles) % 2)
            next_byte = data[:1] or next_byte
        return inside

    def _is_record_end(self, data: bytes, end: int) -> bool:
        return not (self.has_quotes(data, end) and self.is_inside(_reading(data), 0, end))

    def last_end(self, data: bytes) -> int:
        if self._is_record_end(data, end := super().last_end(data)):
            return end
        return int(self._outside(data).max(initial=0))

    def first_end(self, data: bytes, at: int) -> int:
        if self._is_record_end(data, end := super().first_end(data, at)):
            return end
        ends = self._outside(data)
        return int(next(iter(ends[ends >= at]), 0))

    def ends(self, data: bytes, spans: Spans | None = None) -> Numbers:
        ends = self._outside(data, spans)
        return ends if len(ends) and ends[-1] == len(data) else np.append(ends, len(data))

    def _closes_a_cell(self, data: bytes, ends: Numbers) -> Numbers:
        """Which runs of quotes end their cell, unlike the second in `"Hi" she said`."""
        after = np.frombuffer(data, np.uint8).take(ends, mode="clip")
        return self._is_edge.take(after) | (ends == len(data))

    def unclosed_quote(self, data: bytes, spans: Spans) -> int | None:
        """Where a quote opens that never closes, or takes a later line's opening for its close."""
        opens, closes = spans
        for span in np.flatnonzero(~self._closes_a_cell(data, closes)):
            if _LINE_BREAK.search(data, opens[span], closes[span]):
                return int(opens[span]) - 1
        return int(opens[-1]) - 1 if len(opens) > len(closes) else None


class _StrayQuotes(Csv):
    """An odd run toggles only if the next one ends a cell, and is within `reach`.

    So `"Best of` is plain text unless a later quote could close it. Until that is known it counts
    as open, which can only put off a record's end.
    """

    reach = MIB
    _has_all = False

    def with_all_read(self) -> Self:
        settled = copy.copy(self)
        settled._has_all = True
        return settled

    def _toggles(self, data: bytes, next_close: int) -> tuple[Numbers, Numbers, int]:
        ends, starts_a_cell = self._odd_runs(data)
        closes = np.append(np.where(self._closes_a_cell(data, ends), ends, _NEVER), next_close)
        return ends, starts_a_cell & (closes[1:] - ends <= self.reach), int(closes[0])

    def _next_close(self, read_at: ReadAt, position: int) -> int:
        """Where the first odd run from `position` on ends, if that may end a cell."""
        for size in (4 * KIB, self.reach + 2):
            data = read_at(position, size)
            if b'"' in data:
                ends, _, close = self._toggles(data, _NEVER)
                if len(ends) and (ends[0] < len(data) or len(data) < size):
                    return position + close
            if len(data) < size:
                return _NEVER if self._has_all else position + len(data)
        return _NEVER


def _reading(data: bytes) -> ReadAt:
    return lambda at, size: data[at : at + size]


def _before_spaces(raw: Numbers, positions: Numbers) -> Numbers:
    """Each position, moved back over the spaces before it."""
    spaces = raw == ord(" ")
    firsts = np.append(0, np.flatnonzero(spaces[1:] > spaces[:-1]) + 1)
    after_a_space = spaces.take(positions - 1) & (positions > 0)
    return np.where(after_a_space, firsts.take(firsts.searchsorted(positions) - 1), positions)

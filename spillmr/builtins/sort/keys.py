"""The keys of `sort --key`, and cutting them out of lines."""

import re
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from spillmr import UsageError
from spillmr.columns import Column, bytes_of, join_bytes, lengths_of, offsets_of, spans

_FLAGS = ("num", "text", "desc", "asc")
_NEWLINE = ord("\n")
_LONG_LINE = 1 << 16


class SortKey(NamedTuple):
    column: str
    numeric: bool
    descending: bool

    @classmethod
    def parse(cls, text: str, reverse: bool) -> "SortKey":
        flags = set()
        while (parts := text.rpartition(":"))[1] and parts[2].lower() in _FLAGS:
            text = parts[0]
            flags.add(parts[2].lower())
        if not text.strip():
            raise UsageError("--key takes COL[:num][:desc], where COL is a name or a number from 1")
        return cls(text, "num" in flags, ("desc" in flags) != reverse)


def fields_at(lines: Column, positions: list[int], delimiter: str | None) -> list[Column]:
    """Those fields of each line, empty where it has too few. With no delimiter, blanks separate."""
    if lengths_of(lines).max(initial=0) > _LONG_LINE:
        lines = _first_fields(lines, max(positions) + 1, delimiter)
    ended = join_bytes([lines, b"\n"])
    data, offsets = bytes_of(ended), offsets_of(ended)
    marks = data == _NEWLINE
    for separator in delimiter or " \t":
        marks |= data == ord(separator)
    ends = np.flatnonzero(marks)
    starts = np.append(0, ends[:-1] + 1)
    ends -= (data.take(ends) == _NEWLINE) & (data.take(ends - 1) == ord("\r"))
    if delimiter is None:
        starts, ends = starts[ends > starts], ends[ends > starts]
    firsts = starts.searchsorted(offsets)
    starts, ends = np.append(starts, 0), np.append(ends, 0)  # So that `take` has something.
    fields = []
    for position in positions:
        index = firsts[:-1] + position
        edges = (
            np.where(index < firsts[1:], e.take(index, mode="clip"), offsets[:-1])
            for e in (starts, ends)
        )
        fields.append(spans(data, *edges))
    return fields


def fields_by_tabs_or_blanks(lines: Column, positions: list[int]) -> list[Column]:
    """`fields_at`, where tabs separate the fields of each line that has one."""
    has_tab = pc.match_substring(lines, "\t")
    both = zip(fields_at(lines, positions, "\t"), fields_at(lines, positions, None), strict=True)
    return [pc.if_else(has_tab, *fields) for fields in both]


def _first_fields(lines: Column, count: int, delimiter: str | None) -> Column:
    """The lines without their later fields, whose places would take many times their text."""
    marks = re.escape(bytes(map(ord, delimiter or " \t")))
    field = b"[^%b]*+[%b]" if delimiter else b"[%b]*+[^%b]++"
    start = re.compile(b"(?:%b){%d}[%b]?" % (field % (marks, marks), count, marks))
    data, offsets = bytes_of(lines), offsets_of(lines)
    starts, ends = offsets[:-1], offsets[1:].copy()
    for row in np.flatnonzero(ends - starts > _LONG_LINE):
        if found := start.match(data.data, starts[row], ends[row]):
            ends[row] = found.end()
    return spans(data, starts, ends)

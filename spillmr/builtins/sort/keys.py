"""The keys of `sort --key`: cutting them out of lines, and turning them into bytes that sort."""

import decimal
import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spillmr.codec import buffers
from spillmr.codec.buffers import Column
from spillmr.codec.delimited import NEWLINE
from spillmr.codec.key_columns import floor_doubles, invert, ordered_doubles
from spillmr.codec.keys import ALL_BITS, encode_element
from spillmr.codec.numerals import Numerals
from spillmr.errors import UsageError

_FLAGS = ("num", "text", "desc", "asc")
_NUMBER_RECORD = np.dtype([("bits", ">u8"), ("rest", "u1")])
_NO_REST = 1
_LONG_LINE = 1 << 16
_SAFE_DIGITS = 15
"""Different numbers of up to this many digits are different doubles."""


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
    if buffers.lengths_of(lines).max(initial=0) > _LONG_LINE:
        lines = _first_fields(lines, max(positions) + 1, delimiter)
    ended = buffers.append(lines, b"\n")
    data, offsets = buffers.bytes_of(ended), buffers.offsets_of(ended)
    marks = data == NEWLINE
    for separator in delimiter or " \t":
        marks |= data == ord(separator)
    ends = np.flatnonzero(marks)
    starts = np.append(0, ends[:-1] + 1)
    ends -= (data.take(ends) == NEWLINE) & (data.take(ends - 1) == ord("\r"))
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
        fields.append(buffers.spans(data, *edges))
    return fields


def _first_fields(lines: Column, count: int, delimiter: str | None) -> Column:
    """The lines without their later fields, whose places would take many times their text."""
    marks = re.escape(bytes(map(ord, delimiter or " \t")))
    field = b"[^%b]*+[%b]" if delimiter else b"[%b]*+[^%b]++"
    start = re.compile(b"(?:%b){%d}[%b]?" % (field % (marks, marks), count, marks))
    data, edges = buffers.bytes_of(lines), buffers.starts_and_lengths(lines)
    starts, ends = edges[0], edges[0] + edges[1]
    for row in np.flatnonzero(edges[1] > _LONG_LINE):
        if found := start.match(data.data, starts[row], ends[row]):
            ends[row] = found.end()
    return buffers.spans(data, starts, ends)


def number_bytes(cells: Numerals, descending: bool) -> Column:
    """Exact order: a double, then how the number differs from it. Empty cells come last."""
    text, integers = cells.text, cells.integers()
    doubles = (text if integers is None else integers).cast(pa.float64(), safe=False)
    records = np.empty(len(text), _NUMBER_RECORD)
    bits = ordered_doubles(doubles.to_numpy(zero_copy_only=False))
    records["bits"], records["rest"] = (~bits, ~_NO_REST & 0xFF) if descending else (bits, _NO_REST)
    if text.null_count:
        records["bits"][text.is_null().to_numpy(zero_copy_only=False)] = ALL_BITS
    encoded = buffers.binary_from_records(records)
    if cells.plain and buffers.lengths_of(text).max() <= _SAFE_DIGITS:
        return encoded
    if integers is None:
        printed = pc.equal(doubles.cast(pa.string()), text)
        unsure = pc.invert(pc.and_(printed, pc.less(pc.abs(doubles), 2.0**53))).fill_null(False)
    else:
        unsure = pa.array(floor_doubles(integers.fill_null(0).to_numpy())[1] > 0)
    rests = pa.array(list(map(_rest, text.filter(unsure).to_pylist())), pa.binary())
    exact = [buffers.drop_last_byte(encoded.filter(unsure)), invert(rests) if descending else rests]
    return pc.replace_with_mask(encoded, unsure, buffers.join(exact))


def _rest(text: str) -> bytes:
    """Orders numbers that round to one double, around the number that the double stands for."""
    number, double = decimal.Decimal(text), float(text)
    usual = decimal.Decimal(repr(double) if abs(double) < 2**53 else double)
    if number == usual:
        return bytes([_NO_REST])
    return (b"\0" if number < usual else b"\2") + encode_element(number)

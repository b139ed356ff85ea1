"""Rows that hold no data: blank ones, and the header again where files were joined.

The later header may differ in letter case, outer spaces and quotes. If it has the same names in
another order, the rows after it would be misread.
"""

import codecs
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import compress, count

import numpy as np
import pyarrow.compute as pc

from spillmr.codec import buffers
from spillmr.codec.buffers import Column, Numbers, as_numpy
from spillmr.errors import InputError
from spillmr.inputs.delimited.dialect import LONGEST_HEADER, Dialect
from spillmr.inputs.delimited.rows import QuoteError, cells_of
from spillmr.job.names import fold_name
from spillmr.system import tuning

_AROUND_A_NAME = b' \t"\\\r\n'
_NOT_ASCII = bytes(range(128, 256))
_PROBES = 0, -3, 2, -5, -2, -8, -13
"""Bytes of a row, from its start or from its end, where numbers tend to be."""


def rows_without_data(
    data: bytes,
    records: Column,
    dialect: Dialect,
    place_of_byte: Callable[[int], object] | None = None,
) -> Numbers:
    """Of `data`'s records. With `place_of_byte`, a header in another order is an error."""
    if dialect.escapes:
        return np.empty(0, np.intp)
    headers = _headers_of(dialect)
    if len(records) <= tuning.FEW_CSV_ROWS:
        blank, rows = bytes([dialect.delimiter]) + b" \r\n", records.to_pylist()
        empty = np.array([n for n, row in enumerate(rows) if not row.strip(blank)], np.intp)
        suspects = list(compress(count(), map(headers.may_be, rows))) if dialect.headers else []
    else:
        alike, firsts = headers.alike(records)
        empty = alike[(firsts <= ord(" ")) | (firsts == dialect.delimiter)]
        if len(empty):
            pattern = f"^[\\x{dialect.delimiter:02x} \\r\\n]*$"
            empty = empty[as_numpy(pc.match_substring_regex(buffers.take(records, empty), pattern))]
        is_worth_a_look = dialect.headers and len(alike)
        suspects = headers.suspects(data, records, alike).tolist() if is_worth_a_look else []
    repeated = []
    for row in suspects:
        if (in_order := headers.in_order(records[row].as_py())) is None:
            continue
        if place_of_byte and not in_order:
            raise InputError(
                f"{place_of_byte(int(buffers.offsets_of(records)[row]))}: the header comes again "
                "with its names in another order; give joined files as separate inputs, or if "
                "this row is data, pass --no-header --skip-lines 1"
            )
        repeated.append(row)
    return np.union1d(empty, repeated) if repeated else empty


class _Headers:
    """Rules rows out by a few bytes, their length and a sum of all, and only then cuts them."""

    def __init__(self, dialect: Dialect) -> None:
        self._dialect = dialect
        self._headers = [_names(cells) for cells in dialect.headers]
        names = [name for header in self._headers for name in header]
        cased = [spelt.encode() for name in names for spelt in (name, name.lower(), name.upper())]
        around, letters = _AROUND_A_NAME + bytes([dialect.delimiter]), b"".join(cased)
        self._alphabet = around + codecs.BOM_UTF8 + bytes(set(letters))
        if not letters.isascii():
            self._alphabet += _NOT_ASCII
        self._may_hold = np.zeros(256, bool)
        self._may_hold[list(self._alphabet)] = True
        self._may_open = np.zeros((256, 256), bool)
        """By a row's first two bytes."""
        self._may_open[list(around + codecs.BOM_UTF8[:1])] = True
        for start in {name[:2] for name in cased if name}:
            seconds = list(start[1:].lower() + start[1:].upper()) or slice(None)
            self._may_open[start[0], seconds] = True
        self._may_start = self._may_open.any(axis=1)
        self._passed = dict.fromkeys(_PROBES, 0.0)
        """The share of the rows that each probe let through when it last came first."""
        self._weights = np.frombuffer(bytes(range(256)).lower(), np.uint8).astype(np.uint32) ** 4
        self._weights[128:] = 1  # Another case has other bytes, but as many.
        self._weights[list(around)] = 0
        spelt = [np.frombuffer("".join(header).encode(), np.uint8) for header in self._headers]
        self._shortest = min(map(len, spelt), default=0)
        self._longest = sum(map(len, spelt)) + len(names) + len(codecs.BOM_UTF8 + b"\r\n")
        """Without spaces and quotes."""
        self._quotes = 2 * len(names) + letters.count(b'"')
        self._sums = [
            (int(self._weights.take(each).sum()) + mark) % 2**32
            for each in spelt
            for mark in (0, len(codecs.BOM_UTF8))
        ]

    def may_be(self, record: bytes) -> bool:
        is_short = self._shortest <= len(record) <= LONGEST_HEADER
        return is_short and not record.translate(None, self._alphabet)

    def alike(self, records: Column) -> tuple[Numbers, Numbers]:
        """The rows in which a few bytes are as in a header or a blank row, and their first bytes.

        Only one probe meets every row. It is the one that has done best on this file's.
        """
        data, offsets = buffers.bytes_of(records), buffers.offsets_of(records)
        starts, ends, rows = offsets[:-1], offsets[1:], None
        for probe in sorted(self._passed, key=self._passed.__getitem__):
            if probe < 0:
                places = np.maximum(ends + probe, starts)
            else:
                places = np.minimum(starts + probe, ends - 1) if probe else starts
            allowed = self._may_hold if probe else self._may_start
            left = np.flatnonzero(allowed.take(data.take(places, mode="clip"), mode="clip"))
            if rows is None:
                self._passed[probe] = round(len(left) / len(starts), 1)
            rows = left if rows is None else rows.take(left)
            starts, ends = starts.take(left), ends.take(left)
            if not len(rows):
                break
        assert rows is not None
        return rows, data.take(starts)

    def suspects(self, text: bytes, records: Column, rows: Numbers) -> Numbers:
        """Of the rows that are `alike`."""
        data, offsets = buffers.bytes_of(records), buffers.offsets_of(records)
        starts = offsets.take(rows)
        firsts, seconds = data.take(starts), data.take(starts + 1, mode="clip")
        rows = rows.compress(self._may_open.take(firsts.astype(np.intp) << 8 | seconds))
        spaces = b" \t".replace(bytes([self._dialect.delimiter]), b"")
        if 32 * len(rows) > len(records) and not any(space in text for space in spaces):
            longest = self._longest + self._quotes * (b'"' in text)
            rows = rows.compress(offsets[1:].take(rows) - offsets.take(rows) <= longest)
        if not len(rows):
            return rows
        step = max(tuning.BYTES_IN_CACHE * len(records) // len(data), 1)
        return np.concatenate(
            [self._adding_up(records, rows[at : at + step]) for at in range(0, len(rows), step)]
        )

    def _adding_up(self, records: Column, rows: Numbers) -> Numbers:
        """Those whose bytes have a header's sum, which neither order nor case changes."""
        offsets = buffers.offsets_of(records)
        rows = rows[offsets[1:].take(rows) - offsets.take(rows) <= LONGEST_HEADER]
        if not len(rows):
            return rows
        some = buffers.take(records, rows)
        weights = self._weights[buffers.bytes_of(some)]
        sums = np.add.reduceat(weights, buffers.offsets_of(some)[:-1], dtype=np.uint32)
        return rows[np.isin(sums, self._sums)]

    def in_order(self, record: bytes) -> bool | None:
        """Whether a row has a header's names in the same order; None if it has other cells."""
        try:
            names = _names(cells_of(record.removeprefix(codecs.BOM_UTF8), self._dialect))
        except QuoteError:
            return None
        for header in self._headers:
            for spelling in (str, fold_name):  # As written first: two may differ only in case.
                found, wanted = list(map(spelling, names)), list(map(spelling, header))
                if sorted(found) == sorted(wanted):
                    return found == wanted
        return None


_headers_of = lru_cache(1)(_Headers)


def _names(cells: Sequence[bytes]) -> list[str]:
    """Without the empty one that a delimiter at the end leaves."""
    names = [cell.decode(errors="replace").strip().strip('"').strip() for cell in cells]
    return names if names[-1] else names[:-1]

"""Cells of text as machine words, on which numpy is many times as fast as any loop over bytes.

A *word* here is little-endian: a cell's first byte is its lowest.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from spillmr.codec import buffers
from spillmr.codec.buffers import Column, Numbers
from spillmr.system import tuning

MOST_DIGITS = 18
"""Any number of so many digits fits an int64."""
POWERS_OF_TEN = np.array([10**n for n in range(MOST_DIGITS + 2)], np.uint64)
_LEAST_WHOLE = np.array([0, 0, *POWERS_OF_TEN[1:MOST_DIGITS]], np.int64)
"""By its number of digits."""
_LONGEST_READ = 23
"""Bytes, for a float printed with zeros before its 17 digits. Its scale is an exact float."""


class Spans(NamedTuple):
    """Where some cells lie in `data`."""

    data: Numbers
    starts: Numbers
    lengths: Numbers

    @classmethod
    def of(cls, column: Column) -> "Spans":
        """The cells of a string or binary column, or of a dictionary of one. A null is empty."""
        is_dictionary = isinstance(column, pa.DictionaryArray)
        values = column.dictionary if is_dictionary else column
        offsets = buffers.offsets_of(values)
        data = np.frombuffer(values.buffers()[2] or b"", np.uint8)
        if not is_dictionary:
            starts, ends = offsets[:-1], offsets[1:]
        elif _is_every_other(indices := column.indices):
            edges = offsets[2 * indices.offset : 2 * (indices.offset + len(indices))]
            starts, ends = edges[0::2], edges[1::2]
        else:
            rows = (indices.fill_null(0) if indices.null_count else indices).to_numpy()
            starts = offsets.take(rows, mode="clip")
            ends = offsets.take(rows + np.intp(1), mode="clip")
        lengths = ends - starts
        if (valid := buffers.valid_rows(column)) is not None:
            lengths *= valid
        return cls(data, starts.astype(np.intp), lengths)

    def starts_with(self, byte: int) -> bool:
        """Whether any of a sample of the cells does."""
        some = self.starts[:: len(self.starts) // 101 + 1]
        return bool(len(self.data)) and byte in self.data.take(some, mode="clip").tobytes()

    def words(self, size: int = 8) -> Numbers:
        """Each cell's first `size` bytes: 1, 2, 4 or 8. Those past its end are arbitrary."""
        if size == 1 and len(self.data):
            return self.data.take(self.starts, mode="clip")
        return self._records(size).view(f"<u{size}")

    def padded(self, width: int) -> Numbers:
        """A row of so many 8-byte words for each cell: its first bytes, and then zeros."""
        lengths, masks = self.lengths, _masks(width)
        shortest, longest = int(lengths.min(initial=8)), int(lengths.max(initial=0))
        if width == 1 == longest:
            rows = self.words(1).astype(np.uint64)[:, None]
        else:
            rows = self._records(8 * width).view(np.uint64).reshape(-1, width)
        if width == 1 and shortest == longest:
            rows &= masks[min(longest, 8), 0]
        else:
            rows &= masks.take(lengths, axis=0, mode="clip")
        return rows

    def whole_numbers(self) -> tuple[Numbers, Numbers]:
        """Each cell as an int64, and whether it is just that: up to 18 digits, with no 0 before."""
        values, _, unread = read_digits(self, ord("."), signed=False)
        # A zero in front, or a point, leaves fewer digits than the cell has bytes.
        is_whole = values >= _LEAST_WHOLE.take(self.lengths, mode="clip")
        is_whole &= self.lengths <= MOST_DIGITS
        return values, is_whole if unread is None else is_whole & ~unread

    def _records(self, size: int) -> Numbers:
        return buffers.records_at(self.data, _as_a_range(self.starts), size)


def _as_a_range(starts: Numbers) -> Numbers | range:
    """If they are evenly spaced, as the cells of one width in a plain column are."""
    if len(starts) >= tuning.FEW_VALUES and (step := int(starts[1] - starts[0])) > 0:
        even = range(starts[0], starts[0] + step * len(starts), step)
        if starts[-1] == even[-1] and (starts[1:] - starts[:-1] == step).all():
            return even
    return starts


@cache
def _masks(width: int) -> Numbers:
    """For each length, the row of words that keeps so many bytes."""
    return (np.tri(8 * width + 1, 8 * width, -1, np.uint8) * 0xFF).view(np.uint64)


def every_other(values: Column) -> Column:
    """The first value, the third and so on, with no copy: cells that lie between gaps."""
    count = (len(values) + 1) // 2
    return pa.DictionaryArray.from_arrays(_evens(count.bit_length())[:count], values, safe=False)


_EVENS: dict[int, Column] = {}
"""The indices that all such columns share, by their buffer's address, which tells them apart."""


@cache
def _evens(bits: int) -> Column:
    indices = pa.array(np.arange(0, 2 << bits, 2, dtype=np.int32))
    return _EVENS.setdefault(indices.buffers()[1].address, indices)


def _is_every_other(indices: Column) -> bool:
    valid, numbers = indices.buffers()
    return valid is None and numbers is not None and numbers.address in _EVENS


class Digits(NamedTuple):
    """Cells read as numbers such as `-12.30`."""

    values: Numbers
    """Without the point, as int64: -1230."""
    places: Numbers | int
    """How many digits follow each point, or all of them."""
    unread: Numbers | None
    """Which cells are anything else, empty, or too long for an int64; None if none is."""


def read_digits(cells: Spans, point: int, signed: bool = True) -> Digits:
    """`point` is the byte that stands before the decimals. Unless `signed`, `-1` is unread."""
    data, starts, lengths = cells
    if lengths.max(initial=0) > _LONGEST_READ:
        lengths = np.minimum(lengths, _LONGEST_READ + 1 + signed)
    lengths = lengths.astype(np.int8)
    if signed:
        negative = cells.words(1) == ord("-")
        starts, lengths = starts + negative, lengths - negative
    shortest, longest = int(lengths.min(initial=8)), int(lengths.max(initial=0))
    values, tail, unread = _unsigned(
        Spans(data, starts, lengths), longest, point, shortest == longest
    )
    if shortest < 2:
        unread = _either(unread, lengths <= (tail > 0))
    if longest > _LONGEST_READ:
        unread = _either(unread, lengths > _LONGEST_READ)
    if signed:
        values *= 1 - 2 * negative.view(np.int8)
    places = tail - (tail > 0)
    return Digits(values, places if isinstance(places, np.ndarray) else int(places), unread)


def _either(some: Numbers | None, more: Numbers | None) -> Numbers | None:
    if more is None or not more.any():
        return some
    return more if some is None else some | more


_Unsigned = tuple[Numbers, Numbers | int, Numbers | None]
"""The digits' value; the bytes from the point on, or 0 if there is none; and the unread cells."""


def _unsigned(cells: Spans, longest: int, point: int, even: bool = False) -> _Unsigned:
    """A cell's last 8 bytes are one word, and what stands before them is read as a cell again."""
    if longest <= 8:
        size = 1 << max(longest - 1, 0).bit_length()
        return _in_one_word(
            cells._replace(lengths=cells.lengths[:1]) if even else cells, size, point
        )
    data, starts, lengths = cells
    is_long = lengths > 8
    before = (lengths - 8) * is_long
    values, tail, unread = _in_one_word(Spans(data, starts + before, lengths - before), 8, point)
    rows = np.flatnonzero(is_long) if 4 * np.count_nonzero(is_long) < len(starts) else slice(None)
    heads = Spans(data, starts[rows], before[rows])
    head, head_tail, wrong = _unsigned(heads, min(longest - 8, 16), point)
    has_point = (tail if isinstance(tail, int) else tail[rows]) > 0
    if longest > MOST_DIGITS:
        wrong = _either(wrong, head >= np.where(has_point, 2**63 // 10**7, 2**63 // 10**8))
    head *= 10**8 - has_point * np.int32(10**8 - 10**7)
    values[rows] += head
    if np.any(head_tail):
        wrong = _either(wrong, np.broadcast_to(has_point & (head_tail > 0), len(head)))
        tail = np.full(len(values), tail, np.int8)
        tail[rows] += head_tail + (head_tail > 0) * np.int8(8)
    if wrong is not None:
        unread = np.zeros(len(values), bool) if unread is None else unread
        unread[rows] |= wrong
    return values, tail, unread


def _in_one_word(cells: Spans, size: int, point: int) -> _Unsigned:
    words = cells.words(size)
    octets, ones = words.view(np.uint8), int.from_bytes(b"\1" * size)
    words ^= ones * ord("0")
    # What follows a cell is pushed out, and zeros come in before it.
    words <<= (8 * (size - cells.lengths)).view(np.uint8)
    tail: Numbers | int = 0
    unread = None
    if octets.max(initial=0) > 9:
        points = (octets == point ^ ord("0")).view(words.dtype)  # With 1 in a point's byte.
        if (points == points[0]).all():
            points = points[:1]
        has_point = points != 0
        below = points - has_point
        words ^= (points.view(np.uint8) * (point ^ ord("0"))).view(words.dtype)
        if (second_points := np.bitwise_and(points, below, out=points)).max():
            unread = np.broadcast_to(second_points, len(words)) != 0
        if octets.max() > 9:
            unread = _either(unread, (octets > 9).view(words.dtype) != 0)
        moved = words & below  # The digits before the point move into its place.
        moved *= 0xFF
        words += moved
        tails = ((size - (np.bitwise_count(below) >> 3)) * has_point).view(np.int8)
        tail = int(tails[0]) if len(tails) == 1 else tails
    return _added_up(words), tail, unread


def _added_up(words: Numbers) -> Numbers:
    """The number whose digits are each word's bytes. Neighbours are joined in pairs, thrice."""
    for half in (1, 2, 4)[: words.itemsize.bit_length() - 1]:
        pairs = words.view(f"<u{2 * half}")
        pairs *= (10**half << 8 * half) + 1
        pairs >>= 8 * half
    return words.view(np.int64) if words.itemsize == 8 else words.astype(np.int64)

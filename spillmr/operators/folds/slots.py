"""From a batch's keys, as the job yielded them, to their slots in a table, and back."""

import math
from itertools import count, filterfalse

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spillmr.codec.buffers import Column, Numbers, valid_rows
from spillmr.codec.numerals import from_integers, from_words, to_integers
from spillmr.codec.words import Spans
from spillmr.shuffle.dictionary import WIDEST_PART, Dictionary
from spillmr.system import tuning

_NULL, _ODD = 0xFF00, 0xFE00


def value_type(column: Column) -> pa.DataType:
    kind = column.type
    return kind.value_type if pa.types.is_dictionary(kind) else kind


def _storage(kind: pa.DataType) -> pa.DataType:
    return kind.storage_type if isinstance(kind, pa.BaseExtensionType) else kind


def _is_text(kind: pa.DataType) -> bool:
    return _storage(kind) in (pa.string(), pa.binary())


def has_slots(kind: pa.DataType) -> bool:
    kind, types = _storage(kind), pa.types
    is_fixed = (types.is_primitive(kind) and not types.is_interval(kind)) or types.is_decimal(kind)
    return is_fixed or kind in (pa.string(), pa.binary(), pa.binary(16), pa.null())


def has_spellings(kind: pa.DataType) -> bool:
    """Whether equal keys may have different bytes and slots: 0.0 and -0.0, or JSON's 1 and 1.0."""
    return pa.types.is_floating(kind) or isinstance(kind, pa.JsonType)


class RangeSlots:
    """Integers, dates and the like that lie close together are their own slots.

    Several columns are the digits of one number. In each, 0 stands for null.
    """

    nbytes = 0

    def __init__(self, kinds: list[pa.DataType], ranges: list[range]) -> None:
        self._kinds, self.ranges = kinds, ranges
        self.size = math.prod(each.stop - each.start + 1 for each in ranges)

    def widened(self, needed: list[range]) -> "RangeSlots":
        """With room to spare, so that ascending keys outgrow it ever more rarely."""
        ranges = []
        for own, wanted in zip(self.ranges, needed, strict=True):
            if not _within(wanted, own):
                both = (own, wanted) if own else (wanted,)
                start, stop = min(r.start for r in both), max(r.stop for r in both)
                spare = (stop - start) // (2 if own else 16)
                own = range(start - spare * (start != own.start), stop + spare * (stop != own.stop))
            ranges.append(own)
        return RangeSlots(self._kinds, ranges)

    def holds(self, needed: list[range]) -> bool:
        return all(map(_within, needed, self.ranges))

    def of(self, fields: list[Column], integers: list[Numbers]) -> Numbers:
        slots = None
        for field, values, own in zip(fields, integers, self.ranges, strict=True):
            digits = values - (own.start - 1)
            if (valid := valid_rows(field)) is not None:
                digits *= valid
            slots = digits if slots is None else slots * (len(own) + 1) + digits
        assert slots is not None
        return slots

    def keys(self, slots: Numbers) -> list[Column]:
        fields = []
        for kind, own in zip(self._kinds[::-1], self.ranges[::-1], strict=True):
            slots, digits = np.divmod(slots, len(own) + 1)
            fields.append(from_integers(digits + (own.start - 1), kind, digits == 0))
        return fields[::-1]


def _within(inner: range, outer: range) -> bool:
    return not inner or (outer.start <= inner.start and inner.stop <= outer.stop)


def integers_and_ranges(fields: list[Column]) -> tuple[list[Numbers], list[range]] | None:
    """None unless all are integers at heart, and well inside an int64."""
    integers, ranges = [], []
    for field in fields:
        if (values := to_integers(field, 0)) is None:
            return None
        filled = values if (valid := valid_rows(field)) is None else values[valid]
        span = range(int(filled.min()), int(filled.max()) + 1) if len(filled) else range(0)
        if max(-span.start, span.stop) > 1 << 62:
            return None
        integers.append(values)
        ranges.append(span)
    return integers, ranges


class HashedSlots:
    """Any keys, by way of their words."""

    def __init__(self, kinds: list[pa.DataType], limit: int) -> None:
        """Longer keys do not widen the words of those before them past `limit` bytes."""
        self._kinds, self._limit = kinds, limit
        self._coders = [(_Texts if _is_text(k) else _FixedWidth)(_storage(k)) for k in kinds]
        self._dictionary, self._rows = Dictionary(), 0
        self._firsts: list[Numbers] | None = [] if any(map(has_spellings, kinds)) else None
        """Each slot's first row, since the first spelling of a key is the one that is kept."""

    @property
    def size(self) -> int:
        return self._dictionary.size

    @property
    def nbytes(self) -> int:
        firsts = 0 if self._firsts is None else 8 * self.size
        return self._dictionary.nbytes + firsts + sum(coder.nbytes for coder in self._coders)

    @property
    def odd_rows(self) -> int:
        """How many took a step in Python."""
        return sum(coder.odd_rows for coder in self._coders)

    def of(self, fields: list[Column]) -> Numbers:
        if _repeat_their_dictionaries(fields):
            return self._of_codes(fields)
        stored = (f.storage if isinstance(f, pa.ExtensionArray) else f for f in fields)
        widest = min(self._limit // (12 * len(fields) * (self.size + len(fields[0]))), WIDEST_PART)
        parts = [
            coder.words(field, widest) for coder, field in zip(self._coders, stored, strict=True)
        ]
        slots, firsts = self._dictionary.add(parts)
        if self._firsts is not None and len(firsts):
            self._firsts.append(firsts + self._rows)
        self._rows += len(slots)
        return slots

    def _of_codes(self, fields: list[Column]) -> Numbers:
        """Each combination of the dictionaries' entries that some row has is looked up once."""
        sizes = [len(field.dictionary) for field in fields]
        codes = fields[0].indices.to_numpy().astype(np.intp)
        for field, size in zip(fields[1:], sizes[1:], strict=True):
            codes *= size
            codes += field.indices.to_numpy().astype(np.intp)
        slots = np.zeros(math.prod(sizes), np.intp)
        slots[codes] = 1
        entries = zip(fields, np.unravel_index(used := np.flatnonzero(slots), sizes), strict=True)
        slots[used] = self.of([field.dictionary.take(own) for field, own in entries])
        return slots.take(codes)

    def in_order(self, slots: Numbers) -> Numbers:
        if self._firsts is None:
            return slots
        return slots.take(np.concatenate(self._firsts).take(slots).argsort())

    def keys(self, slots: Numbers) -> list[Column]:
        parts = zip(self._coders, self._dictionary.parts, strict=True)
        columns = (coder.column(part.take(slots, axis=0)) for coder, part in parts)
        both = zip(columns, self._kinds, strict=True)
        return [column if column.type == kind else kind.wrap_array(column) for column, kind in both]


def _repeat_their_dictionaries(fields: list[Column]) -> bool:
    are_encoded = all(pa.types.is_dictionary(f.type) and not f.null_count for f in fields)
    return are_encoded and math.prod(len(f.dictionary) for f in fields) <= len(fields[0]) // 2


class _Texts:
    """A text's words are its bytes, and then zeros.

    One that is longer than nearly all, or that holds a NUL, is *odd*: it is kept in a dict, and
    its first word is its number there. That word, and a null's, has a zero for its first byte.
    """

    def __init__(self, kind: pa.DataType) -> None:
        self._kind, self._width = kind, 1
        self._odd: dict[bytes, int] = {}
        self._odd_in_order: list[bytes] = []
        self.nbytes = self.odd_rows = 0

    def words(self, column: Column, widest: int) -> Numbers:
        if _repeat_their_dictionaries([column]):
            return self.words(column.dictionary, widest).take(column.indices.to_numpy(), axis=0)
        cells = Spans.of(column)
        lengths, few = cells.lengths, len(column) // tuning.ROWS_FOR_AN_ODD_KEY
        while np.count_nonzero(odd := lengths > 8 * self._width) > few:
            if 2 * self._width > widest:
                break
            self._width *= 2
        words, rows = cells.padded(self._width), np.flatnonzero(odd)
        words[rows] = 0
        octets = words.view(np.uint8)
        if np.count_nonzero(octets) != lengths.sum() - lengths.take(rows).sum():
            words[rows := np.flatnonzero(np.count_nonzero(octets, axis=1) != lengths)] = 0
        if len(rows):
            words[rows, 0] = self._numbers_of(cells, rows) << 16 | _ODD
        if (valid := valid_rows(column)) is not None:
            words[~valid, 0] = _NULL
        return words

    def _numbers_of(self, cells: Spans, rows: Numbers) -> Numbers:
        data, starts = cells.data.data, cells.starts.take(rows)
        pieces = map(slice, starts.tolist(), (starts + cells.lengths.take(rows)).tolist())
        texts = list(map(bytes, map(data.__getitem__, pieces)))
        new = list(filterfalse(self._odd.__contains__, dict.fromkeys(texts)))
        self._odd.update(zip(new, count(len(self._odd))))
        self._odd_in_order += new
        self.odd_rows += len(rows)
        self.nbytes += sum(map(len, new)) + tuning.BYTES_FOR_AN_ODD_TEXT * len(new)
        return np.fromiter(map(self._odd.__getitem__, texts), np.uint64, len(texts))

    def column(self, words: Numbers) -> Column:
        marks = words[:, 0]
        texts = pa.array(words.view(f"S{8 * words.shape[1]}")[:, 0], mask=marks == _NULL)
        if self._odd and (odd := marks & 0xFFFF == _ODD).any():
            long = [self._odd_in_order[number] for number in (marks[odd] >> 16).tolist()]
            texts = pc.replace_with_mask(texts, odd, pa.array(long, pa.binary()))
        return texts.view(self._kind)


class _FixedWidth:
    """From the first null on, there are twice as many words, of which the last marks a null."""

    nbytes = odd_rows = 0

    def __init__(self, kind: pa.DataType) -> None:
        self._kind, self._has_nulls = kind, False
        self._stored = pa.uint8() if kind in (pa.bool_(), pa.null()) else kind
        self._width = -(-self._stored.bit_width // 64)
        self._layout = f"u{min(self._stored.byte_width, 8)}"

    def words(self, column: Column, widest: int) -> Numbers:
        column, width = column.cast(self._stored), self._width
        start = column.offset * self._stored.byte_width
        stored = np.frombuffer(column.buffers()[1], self._layout, len(column) * width, start)
        words = stored.astype(np.uint64, copy=False).reshape(-1, width)
        self._has_nulls |= column.null_count > 0
        if not self._has_nulls:
            return words
        wider = np.zeros((len(words), 2 * width), np.uint64)
        wider[:, :width] = words
        if (valid := valid_rows(column)) is not None:
            wider[~valid] = [0] * (2 * width - 1) + [1]
        return wider

    def column(self, words: Numbers) -> Column:
        if self._kind == pa.null():
            return pa.nulls(len(words))
        stored = words[:, : self._width].astype(self._layout)
        nulls = words[:, -1] != 0 if self._has_nulls else None
        return from_words(stored, self._stored, nulls).cast(self._kind)

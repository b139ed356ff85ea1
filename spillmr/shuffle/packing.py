"""Rows as records of one width, which is how most of them travel from a mapper to a reducer.

Gathering columns misses the cache once or twice for each of them, and where values differ in length
it waits for every miss. Gathering records misses once, with many reads in flight. So a text is
*padded* with arbitrary bytes and has its length beside it, and an integer is *narrowed* to the
width that it needs, since each byte is copied six times on its way.

    key     count  sum      record
    "u17"   1      300      75 31 37 75  03  01  2C 01
    "u5"    1      7        75 35 00 00  02  01  07 00

A packed batch has one column, whose name gives the records' fields and the schema that they stand
for. Each *leaf* of that schema has a number, which starts the names of its fields. Rows that hold
lists, pickles or texts of very different lengths are not packed.
"""

import json
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import count
from typing import Any, NamedTuple, TypeAlias

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spillmr.codec import buffers
from spillmr.codec.buffers import Column, Numbers
from spillmr.codec.columns import fields_of, tuple_column, types_in
from spillmr.system import tuning

_TEXTS = (pa.binary(), pa.string())
_WIDEST = 252
"""A length is one byte, and widths are rounded up to 4, so that an input's tables mostly agree."""
_LENGTH, _VALID, _HIGH = " length", " valid", " high"


class Texts(NamedTuple):
    """Where the values of a binary column lie in `data`."""

    data: Numbers
    starts: Numbers | range
    lengths: Numbers

    @classmethod
    def of(cls, column: Column) -> "Texts":
        data, (starts, lengths) = buffers.bytes_of(column), buffers.starts_and_lengths(column)
        width = len(data) // max(len(lengths), 1)
        is_even = width and width * len(lengths) == len(data) and lengths.min() == width
        return cls(data, range(0, len(data), width) if is_even else starts, lengths)


class _Layout(msgspec.Struct):
    record: np.dtype[Any]
    offsets: dict[str, int]
    schema: pa.Schema
    first_leaves: dict[str, int]
    """By the column's name."""
    row_bytes: int
    """Once unpacked, at most."""


@lru_cache(64)
def _layout(name: str, size: int) -> _Layout:
    fields, serialized = json.loads(name)
    record = _record_of(fields, size)
    schema = pa.ipc.read_schema(pa.py_buffer(bytes.fromhex(serialized)))
    firsts, leaves = {}, list[pa.DataType]()
    for field in schema:
        firsts[field.name] = len(leaves)
        leaves += [kind for kind in types_in(field.type) if not pa.types.is_struct(kind)]
    sizes = (
        record[str(n)].itemsize + 4 if kind in _TEXTS else _width_of(kind)
        for n, kind in enumerate(leaves)
    )
    offsets = {name: offset for name, (_, offset, *_) in dict(record.fields or {}).items()}
    return _Layout(record, offsets, schema, firsts, sum(sizes))


def _width_of(kind: pa.DataType) -> int:
    return 0 if kind == pa.null() else -(-kind.bit_width // 8)


def _record_of(fields: list[tuple[str, Any]], size: int) -> np.dtype[Any]:
    names, formats = zip(*fields, strict=True)
    return np.dtype({"names": names, "formats": formats, "itemsize": size})


def _new_records(count: int, fields: list[tuple[str, Any]]) -> Numbers:
    """They end in zeros, if a few make them of a size that numpy gathers without `memmove`."""
    size = np.dtype(fields).itemsize
    rounded = 1 << (size - 1).bit_length()
    if size < rounded <= min(size + tuning.SPARE_RECORD_BYTES, 32):
        return np.zeros(count, _record_of(fields, rounded))
    return np.empty(count, fields)


def _as_batch(records: Numbers, schema: pa.Schema) -> pa.RecordBatch:
    fields = [field for field in records.dtype.descr if field[0]]
    name = json.dumps([fields, schema.serialize().hex().decode()])
    return pa.RecordBatch.from_arrays([_as_column(records)], [name])


def _as_column(records: Numbers) -> Column:
    content = pa.py_buffer(records.view(np.uint8))
    return pa.Array.from_buffers(pa.binary(records.itemsize), len(records), [None, content])


class Records:
    """The rows of a packed batch."""

    def __init__(self, batch: pa.RecordBatch) -> None:
        self._schema, column = batch.schema, batch.column(0)
        self._width = width = column.type.byte_width
        self.layout = _layout(self._schema.names[0], width)
        self._data = np.frombuffer(
            column.buffers()[1], np.uint8, width * len(column), width * column.offset
        )

    @property
    def array(self) -> Numbers:
        return self._data.view(self.layout.record)

    def take(self, rows: Numbers) -> pa.RecordBatch:
        taken = self._data.view(f"V{self._width}").take(rows)
        return pa.RecordBatch.from_arrays([_as_column(taken)], schema=self._schema)

    def column(self, name: str, rows: Numbers | None = None) -> Column:
        """Unpacked; only these rows, if any are given."""
        leaves = count(self.layout.first_leaves[name])
        return self._unpacked(self.layout.schema.field(name).type, leaves, rows)

    def _unpacked(self, kind: pa.DataType, leaves: Iterator[int], rows: Numbers | None) -> Column:
        array, names = self.array, self.layout.offsets
        size = len(array if rows is None else rows)
        if pa.types.is_struct(kind):
            if not (fields := [self._unpacked(field.type, leaves, rows) for field in kind]):
                return tuple_column([], size)
            return pa.StructArray.from_arrays(fields, fields=list(kind))
        leaf = str(next(leaves))
        if not size or kind == pa.null():
            return pa.nulls(size, kind)

        def field(suffix: str = "") -> Numbers:
            return array[leaf + suffix] if rows is None else array[leaf + suffix][rows]

        if kind in _TEXTS and leaf + _LENGTH in names:
            content = self._unpadded(names[leaf], field(_LENGTH), rows).buffers()[1:]
        elif kind in _TEXTS:
            content = buffers.binary_from_records(np.ascontiguousarray(field())).buffers()[1:]
        elif kind == pa.bool_():
            content = [_bitmap(field())]
        elif leaf + _HIGH in names:
            content = [pa.py_buffer(np.stack([field(), field(_HIGH)], 1, dtype=np.int64))]
        else:
            content = [pa.py_buffer(field().astype(_item_of(kind)).view(np.uint8))]
        valid = _bitmap(field(_VALID)) if leaf + _VALID in names else None
        return pa.Array.from_buffers(kind, size, [valid, *content])

    def _unpadded(self, offset: int, lengths: Numbers, rows: Numbers | None) -> Column:
        # Each start and its end are the halves of one integer. The first and the last pair span
        # the data, whatever the order of the rows, which is all that Arrow asks.
        pairs = np.empty(len(lengths) + 2, np.int64)
        step, inner = self._width << 32 | self._width, pairs[1:-1]
        np.multiply(
            np.arange(len(inner)) if rows is None else rows, step, out=inner, dtype=np.int64
        )
        inner += np.left_shift(lengths, 32, dtype=np.int64)
        data = self._data[offset:]
        pairs[0], pairs[-1] = 0, len(data) << 32
        firsts = np.arange(2, 2 * len(inner) + 1, 2, dtype=np.int32)
        return pc.take(buffers.binary_from(data, pairs.view(np.int32)), firsts, boundscheck=False)

    def _place(self, name: str) -> tuple[int, int, int | None]:
        """Of a binary column in a record: its offset, its width, and its length's offset."""
        leaf, offsets = str(self.layout.first_leaves[name]), self.layout.offsets
        return offsets[leaf], self.layout.record[leaf].itemsize, offsets.get(leaf + _LENGTH)

    def texts(self, name: str) -> Texts:
        (offset, width, length), size = self._place(name), len(self._data) // self._width
        lengths = width if length is None else self._data[length :: self._width]
        starts = range(0, len(self._data), self._width)
        return Texts(self._data[offset:], starts, np.full(size, lengths, np.int32))

    def reader(self, name: str) -> Callable[[int], bytes]:
        """As `buffers.value_reader`."""
        (offset, width, length), step = self._place(name), self._width
        content: Any = self._data.data[offset:]
        if length is None:
            return lambda row: content[(at := row * step) : at + width].tobytes()
        length -= offset
        return lambda row: content[(at := row * step) : at + content[at + length]].tobytes()


def _bitmap(flags: Numbers) -> pa.Buffer:
    return pa.py_buffer(np.packbits(flags, bitorder="little"))


def _item_of(kind: pa.DataType) -> str:
    """Whatever its type, a value that fits an integer is narrowed as one, bit for bit."""
    return f"i{kind.byte_width}" if kind.byte_width in (1, 2, 4, 8) else f"V{kind.byte_width}"


_Field: TypeAlias = tuple[str, Any, Sequence[Numbers | Texts]]
"""The end of its name, its dtype, and its values in each batch."""


def packed(batches: Sequence[pa.RecordBatch]) -> pa.RecordBatch | None:
    """Batches of one schema, end to end; None if they cannot be packed, or that would not pay."""
    schema = batches[0].schema
    if not _may_be_packed(*schema.types):
        return None
    every = [list(_leaves(batch.columns)) for batch in batches]
    if any(leaf is None for leaves in every for leaf in leaves):
        return None
    fields: list[_Field] = []
    for number, pieces in enumerate(zip(*every, strict=True)):
        if (own := _fields_for(pieces)) is None:
            return None
        fields += [(f"{number}{suffix}", kind, sources) for suffix, kind, sources in own]
    records, at = _new_records(sum(map(len, batches)), [field[:2] for field in fields]), 0
    if records.nbytes > buffers.LARGEST_OFFSET:
        return None
    for turn, batch in enumerate(batches):
        some = records[at : (at := at + len(batch))]
        for name, _, sources in fields:
            source = sources[turn]
            some[name] = (
                _padded(source, some[name].itemsize) if isinstance(source, Texts) else source
            )
    return _as_batch(records, schema)


@lru_cache(64)
def _may_be_packed(*kinds: pa.DataType) -> bool:
    types = pa.types
    every = [each for kind in kinds for each in types_in(kind) if not types.is_struct(each)]
    return len(every) <= tuning.MOST_PACKED_LEAVES and all(
        kind in (*_TEXTS, pa.null()) or types.is_primitive(kind) or types.is_decimal(kind)
        for kind in every
    )


def _leaves(columns: list[Column]) -> Iterator[Column | None]:
    """None stands for a struct that has nulls."""
    for column in columns:
        if not pa.types.is_struct(column.type):
            yield column
        else:
            yield from [None] if column.null_count else _leaves(fields_of(column))


def _fields_for(pieces: Sequence[Column]) -> list[_Field] | None:
    if (kind := pieces[0].type) == pa.null():
        return []
    fields: list[_Field] = []
    if kind in _TEXTS:
        spans = list(map(Texts.of, pieces))
        longest = max(int(each.lengths.max()) for each in spans)
        mean = sum(len(each.data) for each in spans) / sum(map(len, pieces))
        width = longest if mean == longest else -(-longest // 4) * 4
        if not 0 < width <= min(tuning.PADDED_GROWTH * mean + tuning.PADDED_BYTES, _WIDEST):
            return None
        fields.append(("", f"V{width}", spans))
        if mean < longest:
            fields.append((_LENGTH, "u1", [each.lengths for each in spans]))
    elif kind == pa.bool_():
        fields.append(("", "?", [buffers.as_numpy(piece.fill_null(False)) for piece in pieces]))
    else:
        size, item = kind.byte_width, _item_of(kind)
        items = [np.frombuffer(p.buffers()[1], item, len(p), size * p.offset) for p in pieces]
        if size == 16:
            halves = [each.view(np.int64) for each in items]
            fields.append(_narrowed("", [each[0::2] for each in halves]))
            fields.append(_narrowed(_HIGH, [each[1::2] for each in halves]))
        else:
            fields.append(_narrowed("", items) if item[0] == "i" else ("", item, items))
    if any(piece.null_count for piece in pieces):
        fields.append((_VALID, "?", [buffers.as_numpy(piece.is_valid()) for piece in pieces]))
    return fields


def _narrowed(suffix: str, numbers: list[Numbers]) -> _Field:
    size = max(max(int(each.max()), ~int(each.min())) for each in numbers)
    return suffix, np.min_scalar_type(~size), numbers


def _padded(texts: Texts, width: int) -> Numbers:
    data, starts, _ = texts
    if isinstance(starts, range):
        return data.view(f"V{starts.step}")
    return buffers.records_at(data, starts, width)


def repacked(pieces: Sequence[Records]) -> pa.RecordBatch | None:
    """End to end, with each field as wide as its widest; None if they differ too much."""
    schema, widest = pieces[0].layout.schema, dict[str, np.dtype[Any]]()
    for piece in pieces:
        if not (piece.layout.schema is schema or piece.layout.schema.equals(schema)):
            return None
        for name in piece.layout.offsets:
            kind = piece.layout.record[name]
            if (known := widest.setdefault(name, kind)).itemsize != kind.itemsize:
                widest[name] = max(known, kind, key=lambda each: each.itemsize)
                if kind.kind == "V":
                    widest.setdefault(name + _LENGTH, np.dtype("u1"))
    arrays = [piece.array for piece in pieces]
    fields, size = sorted(widest.items()), sum(map(len, arrays))
    held = sum(array.nbytes for array in arrays)
    if size * (np.dtype(fields).itemsize - tuning.PADDED_BYTES) > tuning.PADDED_GROWTH * held:
        return None
    records, at = _new_records(size, fields), 0
    for piece, array in zip(pieces, arrays, strict=True):
        some, own = records[at : (at := at + len(array))], piece.layout.record
        for name in widest:
            if name in piece.layout.offsets:
                some[name] = array[name]
            else:
                some[name] = name.endswith(_VALID) or own[name.removesuffix(_LENGTH)].itemsize
    return _as_batch(records, schema)

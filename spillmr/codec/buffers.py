"""Zero-copy views between Arrow's binary arrays and numpy, and tricks on their bytes."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import groupby
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from spillmr.errors import JobError
from spillmr.system import tuning

Column: TypeAlias = pa.Array
Numbers: TypeAlias = NDArray[Any]

LARGEST_OFFSET = (1 << 31) - 1
"""Arrow's binary and list columns have 32-bit offsets."""

_LEADING_BYTES = np.array([((1 << 8 * n) - 1) << 64 - 8 * n for n in range(9)], np.uint64)
_PAST_THE_END = LARGEST_OFFSET + 1


def as_numpy(column: Column) -> Numbers:
    """Copied if it must be, as booleans and columns with nulls are."""
    return column.to_numpy(zero_copy_only=False)


def valid_rows(column: Column) -> Numbers | None:
    """A mask of those that are not null, nor stand for a dictionary's null; None if all are."""
    is_encoded = isinstance(column, pa.DictionaryArray)
    has_nulls = column.null_count or (is_encoded and column.dictionary.null_count)
    return as_numpy(column.is_valid()) if has_nulls else None


def decoded(column: Column) -> Column:
    """A dictionary's values in place of their codes, and any other column as it is."""
    return column.dictionary_decode() if pa.types.is_dictionary(column.type) else column


def offsets_of(column: Column) -> Numbers:
    """Where each value starts in the column's data buffer, and where the last one ends."""
    if not len(column):
        return np.zeros(1, np.int32)
    kind = np.dtype(np.int64 if column.type == pa.large_binary() else np.int32)
    return np.frombuffer(column.buffers()[1], kind, len(column) + 1, column.offset * kind.itemsize)


def lengths_of(column: Column) -> Numbers:
    offsets = offsets_of(column)
    return offsets[1:] - offsets[:-1]


def starts_and_lengths(column: Column) -> tuple[Numbers, Numbers]:
    """Where each value lies in `bytes_of(column)`."""
    offsets = offsets_of(column)
    return offsets[:-1] - offsets[0], offsets[1:] - offsets[:-1]


def bytes_of(column: Column) -> Numbers:
    """The bytes of all the column's values, end to end. A null's slot may hold some too."""
    offsets = offsets_of(column)
    start, size = int(offsets[0]), int(offsets[-1] - offsets[0])
    if not size:
        return np.empty(0, np.uint8)
    return np.frombuffer(column.buffers()[2], np.uint8, size, start)


def value_reader(column: Column) -> Callable[[int], bytes]:
    """One binary value by its row, several times as fast as Arrow's scalars."""
    _, offsets, data = column.buffers()
    edges = memoryview(offsets).cast("B")[4 * column.offset :][: 4 * len(column) + 4].cast("i")
    content = memoryview(data or b"")
    return lambda row: content[edges[row] : edges[row + 1]].tobytes()


def batch_too_large() -> JobError:
    return JobError("a single batch of keys or values is over 2 GiB")


def binary_from(data: Any, offsets: Numbers) -> Column:
    content = pa.py_buffer(data)
    if content.size > LARGEST_OFFSET:  # The offsets have wrapped, and Arrow would not notice.
        raise batch_too_large()
    buffers = [None, pa.py_buffer(offsets.astype(np.int32, copy=False)), content]
    return pa.Array.from_buffers(pa.binary(), len(offsets) - 1, buffers)


def binary_from_records(records: Numbers) -> Column:
    """Each item of a fixed-width numpy array as one binary value."""
    width = records.itemsize
    offsets = np.arange(0, (len(records) + 1) * width, width, dtype=np.int32)
    return binary_from(records.view(np.uint8), offsets)


def ending_at(data: Any, ends: Numbers) -> Column:
    """`data` cut into values that end at these positions."""
    offsets = np.empty(len(ends) + 1, np.int32)
    offsets[0], offsets[1:] = 0, ends
    return binary_from(data, offsets)


def one_value(data: bytes) -> Column:
    return binary_from(data, np.array([0, len(data)], np.int32))


def spans(data: Any, starts: Numbers, ends: Numbers) -> Column:
    """Copies of `data[start:end]` for ascending spans that do not overlap."""
    if not len(starts):
        return pa.array([], pa.binary())
    edges = np.empty(2 * len(starts), np.int32)
    edges[0::2], edges[1::2] = starts, ends
    return between(data, edges)


def between(data: Any, edges: Numbers) -> Column:
    """`spans`, given a start, its end, the next start and so on."""
    return without_gaps(binary_from(data, edges))


def without_gaps(values: Column) -> Column:
    """A copy of the first value, the third and so on."""
    return pc.take(values, np.arange(0, len(values), 2, dtype=np.int32), boundscheck=False)


def take(column: Column, rows: Numbers) -> Column:
    """`column[rows]`, unchecked."""
    if len(rows) * 8 < len(column) or len(rows) < tuning.FEW_VALUES:
        return pc.take(column, rows, boundscheck=False)
    return taker(column)(rows)


def taker(column: Column) -> Callable[[Numbers], Column]:
    """`take` for many calls. Numpy moves values of one width over twice as fast as Arrow."""
    if (records := _as_records(column)) is not None:
        return lambda rows: binary_from_records(records.take(rows))
    if not _has_long_lists(column):
        return lambda rows: pc.take(column, rows, boundscheck=False)
    if pa.types.is_list(column.type):
        return partial(_take_lists, column)
    takers, fields = list(map(taker, column.flatten())), list(column.type)
    return lambda rows: pa.StructArray.from_arrays([each(rows) for each in takers], fields=fields)


def _has_long_lists(column: Column) -> bool:
    """Of numbers, with no null: the column itself, or a field of it."""
    kind, types = column.type, pa.types
    if types.is_struct(kind) and not column.null_count:
        nested = (at for at, field in enumerate(kind) if field.type.num_fields)
        return any(_has_long_lists(column.field(at)) for at in nested)
    if not types.is_list(kind) or column.null_count:
        return False
    if len(items := column.values) <= tuning.LONG_TAKEN_LIST * len(column):
        return False
    tests = types.is_integer, types.is_floating, types.is_decimal
    return any(test(items.type) for test in tests) and not items.null_count


def _take_lists(lists: Column, rows: Numbers) -> Column:
    """Arrow would move each item on its own, but moves a binary value whole."""
    items, size = lists.values, lists.type.value_type.byte_width
    edges = pa.py_buffer((offsets_of(lists).astype(np.int64) + items.offset) * size)
    whole = pa.Array.from_buffers(pa.large_binary(), len(lists), [None, edges, items.buffers()[1]])
    taken = pc.take(whole, rows, boundscheck=False)
    offsets = pa.array(offsets_of(taken) // size, pa.int32())
    items = pa.Array.from_buffers(items.type, offsets[-1].as_py(), [None, taken.buffers()[2]])
    return pa.ListArray.from_arrays(offsets, items, lists.type)


def _as_records(column: Column) -> Numbers | None:
    """The values of a binary column as a numpy array, if they all have one width."""
    if column.type != pa.binary() or not len(column) or column.null_count:
        return None
    data = bytes_of(column)
    width, remainder = divmod(len(data), len(column))
    is_even = width and not remainder and (lengths_of(column) == width).all()
    return data.view(f"V{width}") if is_even else None


def merged(parts: Sequence[tuple[Numbers, Column]], size: int = 0, absent: bytes = b"") -> Column:
    """One binary column from some of its rows and their values, part by part.

    Give its `size` if the parts leave out any rows. Those hold `absent`.
    """
    count = sum(len(rows) for rows, _ in parts)
    if len(parts) == 1 and count >= size:
        return parts[0][1]
    sources = np.full(max(size, count), count, np.int32)
    if parts:
        sources[np.concatenate([rows for rows, _ in parts])] = np.arange(count, dtype=np.int32)
    return take(pa.concat_arrays([*(column for _, column in parts), one_value(absent)]), sources)


def load_words(data: Numbers, starts: Numbers, lengths: Numbers) -> Numbers:
    """The 8 bytes from each start as a big-endian number, with zeros past that value's length."""
    words = unmasked_words(data, starts)
    if len(words) and lengths.min() < 8:
        words &= leading_bytes(lengths)
    return words


def unmasked_words(data: Numbers, starts: Numbers | range) -> Numbers:
    """The 8 bytes from each start as a big-endian number. Past the data, they are zeros."""
    return records_at(data, starts, 8).view(">u8").astype(np.uint64)


def records_at(data: Numbers, starts: Numbers | range, size: int) -> Numbers:
    """A copy of the `size` bytes from each start, as one item. Past the data, they are zeros.

    Numpy gathers 32 bytes as quickly as 2, and evenly spaced ones several times as quickly.
    """
    if len(data) < size:
        data = np.append(data, np.zeros(size, np.uint8))
    last, everywhere = len(data) - size, _at_every_byte(data, size)
    if isinstance(starts, range):
        inside = everywhere[starts.start : starts.stop : starts.step]
        records = np.empty(len(starts), inside.dtype)
        records[: len(inside)] = inside
        if len(inside) < len(starts):
            records[len(inside) :] = records_at(data, np.array(starts[len(inside) :]), size)
        return records
    if starts.max(initial=0) <= last:
        return everywhere[starts.astype(np.intp, copy=False)]
    records = everywhere[np.minimum(starts, last, dtype=np.intp)]
    late = np.flatnonzero(starts > last)
    end = np.append(data[last:], np.zeros(size, np.uint8))
    records[late] = _at_every_byte(end, size)[np.minimum(starts[late] - last, size)]
    return records


def _at_every_byte(data: Numbers, size: int) -> Numbers:
    return np.ndarray((len(data) - size + 1,), f"V{size}", data, strides=(1,))


def leading_bytes(lengths: Numbers) -> Numbers:
    """Masks that keep each word's first `length` bytes."""
    return _LEADING_BYTES.take(lengths, mode="clip")


def holds_any(column: Column, wanted: bytes) -> bool:
    """Whether any value may hold one of these bytes: a quick test before slow replacing."""
    data = bytes_of(column)
    for start in range(0, len(data), tuning.COMPARED_AT_ONCE):
        some = data[start : start + tuning.COMPARED_AT_ONCE]
        least = some.min()
        if any((some == byte).any() for byte in wanted if byte >= least):
            return True
    return False


def is_ascii(data: bytes) -> bool:
    """Numpy is twice as fast as `isascii` on a long text, but does not stop at the first byte."""
    head = data[: tuning.BYTES_WORTH_NUMPY]
    if len(head) == len(data) or not head.isascii():
        return head.isascii()
    return bool(np.frombuffer(data, np.uint8).max() < 0x80)


def is_utf8(column: Column) -> bool:
    is_long = len(column) == 1 and len(data := bytes_of(column)) >= tuning.BYTES_WORTH_NUMPY
    if is_long and _has_only_pairs(data):
        return True
    try:
        column.view(pa.binary()).cast(pa.string())
    except pa.ArrowInvalid:
        return False
    return True


def _has_only_pairs(data: Numbers) -> bool:
    """Whether it is UTF-8 in characters of one or two bytes, as most alphabets are.

    Among ASCII, Arrow takes twice as long to check those.
    """
    for start in range(0, len(data), tuning.BYTES_IN_CACHE):
        some = data[start : start + tuning.BYTES_IN_CACHE + 1]
        if some.max() >= 0xE0 or (some - 0xC0).min() < 2:  # C0 and C1 start no character.
            return False
        if ((some[:-1] >= 0xC0) != (some[1:].view(np.int8) < -0x40)).any():
            return False
    return bool(data[-1] < 0xC0 and not 0x80 <= data[0] < 0xC0)


def prepend(prefix: bytes, column: Column) -> Column:
    return pc.binary_replace_slice(column, 0, 0, prefix)


def append(column: Column, suffix: bytes) -> Column:
    return pc.binary_replace_slice(column, _PAST_THE_END, _PAST_THE_END, suffix)


def drop_first_byte(column: Column) -> Column:
    return pc.binary_replace_slice(column, 0, 1, b"")


def drop_last_byte(column: Column) -> Column:
    return pc.binary_replace_slice(column, -1, _PAST_THE_END, b"")


def join(pieces: list[Column | bytes], separator: bytes = b"") -> Column:
    """Row by row, the pieces end to end. At least one is a column."""
    merged: list[Column | bytes] = []
    for piece in pieces:
        if not separator and isinstance(piece, bytes) and merged and isinstance(merged[-1], bytes):
            merged[-1] += piece
        else:
            merged.append(piece)
    if len(merged) == 1:
        return merged[0]
    columns = [piece for piece in merged if not isinstance(piece, bytes)]
    if (
        separator
        or len(columns[0]) < tuning.FEW_VALUES
        or any(column.null_count for column in columns)
    ):
        return pc.binary_join_element_wise(*merged, separator)
    fields = [np.void(p) if isinstance(p, bytes) else _as_records(p) for p in merged]
    count, fewer = len(columns[0]), list[Column | bytes]()
    for is_even, group in groupby(
        zip(merged, fields, strict=True), lambda each: each[1] is not None and each[1].itemsize > 0
    ):
        own, records = zip(*group, strict=True)
        fewer += [_side_by_side(list(records), count)] if is_even and own[1:] else own
    return _interleaved(fewer, count) if fewer[1:] else fewer[0]


def _side_by_side(fields: list[Any], count: int) -> Column:
    """`join` of pieces that each have one width."""
    records = np.empty(count, [("", field.dtype) for field in fields])
    for name, field in zip(records.dtype.names or (), fields, strict=True):
        records[name] = field
    return binary_from_records(records)


def join_and_end(columns: list[Column], separator: bytes, end: bytes) -> Column:
    """`join`, then `append`. Few rows may be very long, so those are copied only once."""
    if len(columns) == 1 or len(columns[0]) >= tuning.FEW_VALUES:
        return append(join([*columns], separator), end)
    pieces = [piece for column in columns for piece in (column, separator)]
    return join([*pieces[:-1], end])


def _interleaved(pieces: list[Column | bytes], count: int) -> Column:
    """Taking each row's pieces in turn is twice as fast as Arrow's join."""
    columns = [one_value(piece) if isinstance(piece, bytes) else piece for piece in pieces]
    if sum(len(bytes_of(c)) * (count // len(c)) for c in columns) > LARGEST_OFFSET:
        raise batch_too_large()
    turns, first = np.empty((count, len(columns)), np.int32), 0
    for position, column in enumerate(columns):
        turns[:, position] = np.arange(first, first := first + len(column), dtype=np.int32)
    taken = pc.take(pa.concat_arrays(columns), turns.ravel(), boundscheck=False)
    return binary_from(taken.buffers()[2], offsets_of(taken)[:: len(columns)].copy())

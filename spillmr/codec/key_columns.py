"""`spillmr.codec.keys` for whole columns: the same bytes and hashes, vectorised."""

from collections import defaultdict
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from spillmr.codec import buffers, keys
from spillmr.codec.buffers import Column, Numbers
from spillmr.codec.columns import (
    PICKLED,
    TIMESTAMP,
    Values,
    field_names,
    fields_of,
    is_tuples,
    pickled_column,
    text_column,
    to_column,
    to_python,
    tuple_column,
    typed_column,
)
from spillmr.system import tuning

_NUMBER_RECORD = np.dtype([("tag", "u1"), ("bits", ">u8"), ("more", "u1")])
_LONG_NUMBER_RECORD = np.dtype([*_NUMBER_RECORD.descr, ("distance", ">u2"), ("end", "u1")])
_TIME_RECORD = np.dtype([("tag", "u1"), ("bits", ">u8")])


def encode_keys(given: Values) -> tuple[Column, Column | None]:
    """Key bytes, and the keys themselves (their originals) unless the bytes tell it."""
    if isinstance(given, list):
        try:
            given = text_column(given)
        except TypeError:
            column = typed_column(given)
            if column is None:
                return _encode_by_type(given), pickled_column(_plain_text(given))
            given = column
    if given.type == pa.string():
        encoded = given.view(pa.binary())
    elif given.type == pa.binary():
        encoded = buffers.prepend(keys.BYTES, given)
    elif given.type == PICKLED:
        return _encode_by_type(to_python(given)), given
    else:
        return encode_elements(given), None if _is_text_tuples(given) else given
    return (encoded.fill_null(keys.NONE), given) if given.null_count else (encoded, None)


def _encode_by_type(given: list[Any]) -> Column:
    """Keys that make no one column, though those of each type may."""
    by_type: defaultdict[type, list[Any]] = defaultdict(list)
    for key in given:
        by_type[type(key)].append(key)
    if not 1 < len(by_type) <= len(given) // tuning.KEYS_FOR_EACH_TYPE:
        return _each(keys.encode_key, given)
    columns = [
        _each(keys.encode_key, some) if typed is None else encode_keys(typed)[0]
        for some, typed in zip(by_type.values(), map(typed_column, by_type.values()), strict=True)
    ]
    numbers = {kind: number for number, kind in enumerate(by_type)}
    of_key = np.fromiter(map(numbers.__getitem__, map(type, given)), np.uint16, len(given))
    places = np.empty(len(given), np.intp)
    places[of_key.argsort(kind="stable")] = np.arange(len(given))
    return buffers.take(pa.concat_arrays(columns), places)


def _is_text_tuples(column: Column) -> bool:
    if not is_tuples(column) or column.null_count or field_names(column):
        return False
    fields = fields_of(column)
    return bool(fields) and all(f.type == pa.string() and not f.null_count for f in fields)


def _plain_text(given: list[Any]) -> list[Any]:
    """Subclasses of str as str, which is what they become among other text keys."""
    return [str.__str__(key) if isinstance(key, str) else key for key in given]


def _each(encode: Any, given: list[Any]) -> Column:
    return pa.array(list(map(encode, given)), pa.binary())


def decode_keys(encoded: Column, originals: Column | None) -> Column:
    """The keys that `encode_keys` was given."""
    if originals is not None:
        return originals
    data = buffers.bytes_of(encoded)
    if data[:1].max(initial=0) < keys.BYTES[0] and data.max(initial=0) < keys.BYTES[0]:
        return encoded.view(pa.string())
    tags = first_bytes(encoded)
    if (tags < keys.BYTES[0]).all():
        return encoded.view(pa.string())
    if (tags == keys.BYTES[0]).all():
        return buffers.drop_first_byte(encoded)
    tuples = _decode_tuples(encoded) if (tags == keys.TUPLE[0]).all() else None
    return to_column(list(map(_decode, encoded.to_pylist()))) if tuples is None else tuples


def _decode_tuples(encoded: Column) -> Column | None:
    """Tuples of text, unless their lengths differ or any holds an escape."""
    data, offsets = buffers.bytes_of(encoded), buffers.offsets_of(encoded)
    offsets = offsets - offsets[0]
    ends = np.flatnonzero(data <= keys.MORE[0])
    step = len(ends) // len(encoded)
    if data.take(ends).any() or not np.array_equal(ends[step - 1 :: step], offsets[1:] - 1):
        return None
    before = [offsets[:-1], *(ends[field::step] for field in range(step - 2))]
    fields = [buffers.spans(data, start + 2, ends[at::step]) for at, start in enumerate(before)]
    return tuple_column([field.view(pa.string()) for field in fields], len(encoded))


def _decode(key: bytes) -> str | bytes | tuple[str, ...]:
    if key[:1] == keys.BYTES:
        return key[1:]
    if key[:1] != keys.TUPLE:
        return key.decode("utf-8", "surrogatepass")
    fields = [field[1:] for field in key[1:].split(keys.END)[:-2]]
    for plain, escaped in reversed(keys.ESCAPES):
        fields = [field.replace(escaped, plain) for field in fields]
    return tuple(field.decode("utf-8", "surrogatepass") for field in fields)


def first_bytes(encoded: Column) -> Numbers:
    """Each value's first byte, or 0 if it is empty."""
    data, offsets = buffers.bytes_of(encoded), buffers.offsets_of(encoded)
    if not len(data):
        return np.zeros(len(encoded), np.uint8)
    starts = np.subtract(offsets[:-1], offsets[0], dtype=np.intp)
    return data.take(starts, mode="clip") * (offsets[1:] > offsets[:-1])


def encode_elements(given: Values, descending: bool = False) -> Column:
    """Self-delimiting key bytes, which can be joined to others or reversed."""
    column = typed_column(given) if isinstance(given, list) else given
    if column is None or not len(column):
        encoded = _each(keys.encode_element, to_python(given))
    else:
        encoded = buffers.join(_element_pieces(column))
    return invert(encoded) if descending else encoded


def invert(encoded: Column) -> Column:
    offsets = buffers.offsets_of(encoded)
    return buffers.binary_from(~buffers.bytes_of(encoded), offsets - offsets[0])


def _element_pieces(column: Column) -> list[Column | bytes]:
    """Columns and constants that spell each row's element when joined."""
    kind = column.type
    if column.null_count:
        valid = column.is_valid()
        absent = pa.repeat(keys.NONE, len(column))
        return [pc.replace_with_mask(absent, valid, encode_elements(column.filter(valid)))]
    if kind in (pa.string(), pa.binary()):
        data = column.view(pa.binary())
        if buffers.holds_any(data, keys.END + keys.MORE):
            for plain, escaped in keys.ESCAPES:
                data = pc.replace_substring(data, plain, escaped)
        return [keys.TEXT if kind == pa.string() else keys.BYTES, data, keys.END]
    if kind in (pa.int64(), pa.bool_()):
        return [_integers(column.cast(pa.int64()).to_numpy())]
    if kind == pa.float64():
        return [buffers.binary_from_records(_doubles(column.to_numpy(), _NUMBER_RECORD))]
    if kind == pa.date32():
        return [_times(keys.DATE, column.view(pa.int32()).to_numpy().astype(np.int64))]
    if kind == TIMESTAMP:
        return [_times(keys.NAIVE_TIME, column.view(pa.int64()).to_numpy())]
    if is_tuples(column) and kind.num_fields:
        inner = [piece for field in fields_of(column) for piece in _element_pieces(field)]
        return [keys.TUPLE, *inner, keys.END]
    return [_each(keys.encode_element, to_python(column))]


def ordered_doubles(numbers: Numbers) -> Numbers:
    """Unsigned integers in the floats' order, with one zero and one NaN, which is greatest."""
    bits = (numbers + 0.0).view(np.int64)  # Adding zero turns -0.0 into 0.0.
    bits[np.isnan(numbers)] = keys.NAN_BITS
    return bits.view(np.uint64) ^ ((bits >> 63).view(np.uint64) | keys.SIGN_BIT)


def _doubles(numbers: Numbers, layout: np.dtype[Any]) -> Numbers:
    records = np.zeros(len(numbers), layout)
    records["tag"], records["bits"] = keys.NUMBER[0], ordered_doubles(numbers)
    return records


def floor_doubles(numbers: Numbers) -> tuple[Numbers, Numbers]:
    """For each int64, the largest double not above it, and how far above that it is."""
    floors = np.minimum(numbers.astype(np.float64), np.nextafter(2.0**63, 0))
    floors = np.where(floors.astype(np.int64) > numbers, np.nextafter(floors, -np.inf), floors)
    return floors, numbers - floors.astype(np.int64)


def _integers(numbers: Numbers) -> Column:
    if numbers.min() >= -keys.EXACT_INTEGERS and numbers.max() <= keys.EXACT_INTEGERS:
        return buffers.binary_from_records(_doubles(numbers.astype(np.float64), _NUMBER_RECORD))
    floors, distances = floor_doubles(numbers)
    records = _doubles(floors, _LONG_NUMBER_RECORD)
    records["more"], records["distance"] = distances > 0, distances
    starts = np.arange(len(numbers)) * records.itemsize
    lengths = np.where(distances > 0, records.itemsize, _NUMBER_RECORD.itemsize)
    return buffers.spans(records.view(np.uint8), starts, starts + lengths)


def _times(tag: bytes, ticks: Numbers) -> Column:
    records = np.empty(len(ticks), _TIME_RECORD)
    records["tag"], records["bits"] = tag[0], ticks.view(np.uint64) ^ keys.SIGN_BIT
    return buffers.binary_from_records(records)


def hash_partitions(encoded: Column, partitions: int) -> Numbers:
    """`keys.hash_partition` of each key."""
    if len(encoded) > tuning.ROWS_IN_CACHE:
        pieces = range(0, len(encoded), tuning.ROWS_IN_CACHE)
        return np.concatenate(
            [hash_partitions(encoded.slice(at, tuning.ROWS_IN_CACHE), partitions) for at in pieces]
        )
    data = buffers.bytes_of(encoded)
    starts, lengths = buffers.starts_and_lengths(encoded)
    state = lengths.astype(np.uint64)
    long_rows = np.flatnonzero(lengths > keys.HASHED_BY_WORDS)
    lengths[long_rows] = 0
    for depth in range(0, int(lengths.max(initial=0)), 8):
        rows = slice(None) if lengths.min() > depth else np.flatnonzero(lengths > depth)
        words = buffers.load_words(data, starts[rows] + depth, lengths[rows] - depth)
        state[rows] = keys.mix(state[rows], words)
    if len(long_rows):
        view, begins = data.data, starts[long_rows]
        spans = map(slice, begins.tolist(), (begins + state[long_rows].astype(int)).tolist())
        hashes = map(xxhash.xxh3_64_intdigest, map(view.__getitem__, spans))
        state[long_rows] = np.fromiter(hashes, np.uint64, len(long_rows))
    return keys.bucket(state, partitions)

"""Python values as a column, from which each comes back with exactly the type that it had."""

import struct
from collections.abc import Iterable, Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import reduce
from itertools import chain, repeat
from operator import attrgetter, iadd, is_, itemgetter
from types import NoneType
from typing import Any

import numpy as np
import pyarrow as pa

from spillmr.codec import buffers
from spillmr.codec.buffers import Column
from spillmr.codec.columns import classes, decimals, times
from spillmr.codec.columns.layout import (
    MOST_MIXED_TYPES,
    PICKLED,
    Tag,
    Values,
    dict_column,
    from_parts,
    is_tagged,
    list_column,
    parts_of,
    tagged,
    tuple_column,
)
from spillmr.codec.frozen import Pickled, pickles_of
from spillmr.system import tuning

_ARROW_TYPES = {
    str: pa.string(),
    bytes: pa.binary(),
    int: pa.int64(),
    float: pa.float64(),
    bool: pa.bool_(),
    timedelta: pa.duration("us"),
}
"""Those that Arrow converts quickly and exactly, with any None among them."""
_UNTAGGED = {*_ARROW_TYPES, NoneType, date, datetime, time, tuple, dict}
_DEEPEST = 12
"""Arrow stores 64 levels of nesting, and a record among other types takes four."""


def to_column(values: Values, depth: int = 0) -> Column:
    if not isinstance(values, list):
        return values
    column = _unpickled_column(values, _types_of(values), depth) if depth < _DEEPEST else None
    return pickled_column(values) if column is None else column


def typed_column(values: list[Any]) -> Column | None:
    """The values as one Arrow scalar type, as tuples or as dicts, if that changes none of them."""
    kinds = _types_of(values)
    if not kinds <= _UNTAGGED or len(kinds - {NoneType}) > 1:
        return None
    if NoneType in kinds and kinds & {tuple, dict}:
        return None
    column = _unpickled_column(values, kinds, 0)
    return None if column is None or is_tagged(column) or column.type == PICKLED else column


def _types_of(values: list[Any]) -> set[type]:
    kinds = list(map(type, values))
    is_uniform = kinds and kinds.count(kinds[0]) == len(kinds)  # Quicker than hashing each.
    return {kinds[0]} if is_uniform else set(kinds)


def _unpickled_column(values: list[Any], kinds: set[type], depth: int) -> Column | None:
    if kinds <= {NoneType}:
        return pa.nulls(len(values))
    if len(kinds) == 1:
        return _column_of_type(values, next(iter(kinds)), depth)
    others = kinds - {NoneType}
    if len(others) == 1 and others <= _ARROW_TYPES.keys():
        return _scalar_column(values, *others)
    # In an order that is the same in every process, so that like batches get one Arrow type.
    ordered = sorted(kinds, key=attrgetter("__qualname__"))
    return _in_parts(values, list(map(type, values)), ordered, depth)


def _in_parts(values: list[Any], traits: list[Any], distinct: list[Any], depth: int) -> Any:
    """A column made of one for each distinct trait, such as a type. None if that does not pay."""
    count = len(distinct) - (NoneType in distinct)
    if count > MOST_MIXED_TYPES or (count > 1 and len(values) < count * tuning.KEYS_FOR_EACH_TYPE):
        return None
    numbers = {trait: number for number, trait in enumerate(distinct)}
    of_value = np.frombuffer(bytes(map(numbers.__getitem__, traits)), np.uint8)
    objects = np.fromiter(values, object, len(values))
    parts = []
    for trait, number in numbers.items():
        if trait is not NoneType:
            rows = np.flatnonzero(of_value == number)
            column = to_column(objects[rows].tolist(), depth)
            parts += [(rows[own], part) for own, part in parts_of(column)]
    return from_parts(parts, len(values))


def column_of_type(values: list[Any], kind: type) -> Column:
    """For values that are known to be exactly of one type."""
    column = _column_of_type(values, kind, 1) if values else pa.nulls(0)
    return pickled_column(values) if column is None else column


def _column_of_type(values: list[Any], kind: type, depth: int) -> Column | None:
    if kind is str:
        return text_column(values)
    if kind is int or kind is float:
        try:
            return pa.array(np.frombuffer(packed_numbers(values, kind), kind))
        except struct.error:
            return None
    if kind in _ARROW_TYPES:
        return _scalar_column(values, kind)
    if kind is np.str_:
        return tagged(Tag.NUMPY_TEXT, text_column(values))
    if kind is Decimal:
        return tagged(Tag.DECIMAL, text_column(decimals.texts_of(values)))
    if kind is date or kind is datetime:
        return times.date_column(values) if kind is date else times.datetime_column(values)
    if kind is time:
        is_plain = not any(each.tzinfo is not None or each.fold for each in values)
        return pa.array(values, pa.time64("us")) if is_plain else None
    if kind in classes.NUMPY_NUMBERS or kind in classes.NUMPY_TIMES:
        return classes.numpy_column(values, kind)
    if issubclass(kind, Enum):
        return _from_members(values, kind)
    return None if kind is Pickled else _from_containers(values, kind, depth)


def packed_numbers(values: list[Any], kind: type) -> bytes:
    """Ints or floats, twice as fast as `np.fromiter`. Past 64 bits, raises `struct.error`."""
    return struct.Struct(f"{len(values)}{'q' if kind is int else 'd'}").pack(*values)


def _from_containers(values: list[Any], kind: type, depth: int) -> Column | None:
    if kind is tuple:
        widths = list(map(len, values))
        if widths.count(widths[0]) < len(widths):
            return _in_parts(values, widths, sorted(set(widths)), depth)
        return _from_tuples(values, widths[0], depth)
    if depth > 1 and not issubclass(kind, tuple) and len(set(map(id, values))) < len(values):
        return (
            None  # Taking apart what is shared, or holds itself, could take any amount of memory.
        )
    if kind is dict:
        names = list(values[0])
        fields = _dict_fields(values, names, depth)
        return None if fields is None else dict_column(fields, names)
    if kind is list:
        lengths = np.fromiter(map(len, values), np.int64, len(values))
        return lists_of(to_column(reduce(iadd, values, []), depth + 1), lengths)
    record = classes.record_of(kind)
    rows = None if record is None else _record_rows(values, record, depth)
    return None if rows is None else tagged(Tag.RECORD, rows, kind)


def lists_of(items: Column, lengths: Sequence[int] | buffers.Numbers) -> Column | None:
    """None for items such as bools, whose size would hide what they take as Python's lists."""
    return list_column(items, lengths) if items.nbytes >= len(items) else None


def _from_members(members: list[Any], kind: type[Enum]) -> Column | None:
    attribute = classes.label_attribute(kind)
    labels = to_column(list(map(attrgetter(attribute), members)))
    if labels.type not in (pa.string(), pa.int64()) or labels.null_count:
        return None
    # `_missing_` may make up members, which their names would not find again.
    if attribute == "_name_" and not kind.__members__.keys() >= set(labels.unique().to_pylist()):
        return None
    return tagged(Tag.ENUM, labels, kind)


def are_field_names(names: Iterable[Any]) -> bool:
    return all(type(name) is str and name.isprintable() for name in names)


def _from_tuples(
    values: list[Any], width: int, depth: int, names: Sequence[str] = ()
) -> Column | None:
    if width > tuning.MOST_FIELDS:
        return None
    # Twice as fast as `chain`, which makes an iterator for each tuple.
    items: list[Any] = reduce(iadd, values, [])
    fields = [to_column(items[position::width], depth + 1) for position in range(width)]
    return tuple_column(fields, len(values), names)


def _dict_fields(values: list[dict[Any, Any]], names: list[Any], depth: int) -> list[Column] | None:
    """None unless every dict has just these keys, in this order."""
    if not 0 < len(names) <= tuning.MOST_FIELDS or not are_field_names(names):
        return None
    found = list(chain.from_iterable(values))
    if found != names * len(values) or list(map(type, found)).count(str) != len(found):
        return None
    return [to_column(list(map(itemgetter(name), values)), depth + 1) for name in names]


def _record_rows(values: list[Any], record: classes.Record, depth: int) -> Column | None:
    names = list(record.names)
    if record.is_tuple:
        if set(map(len, values)) != {len(names)} or (record.has_dict and any(map(vars, values))):
            return None
        return _from_tuples(values, len(names), depth, names)
    if record.has_dict:
        fields = _dict_fields(list(map(vars, values)), names, depth)
    else:
        try:
            fields = [to_column(list(map(attrgetter(name), values)), depth + 1) for name in names]
        except AttributeError:  # A slot was never set.
            return None
    return None if fields is None else tuple_column(fields, len(values), names)


def _scalar_column(values: list[Any], kind: type) -> Column | None:
    try:
        column = pa.array(values, _ARROW_TYPES[kind])
    except (OverflowError, pa.ArrowInvalid):
        return None
    except UnicodeEncodeError:
        # Lone surrogates: our string columns may hold them, though Arrow would not write them.
        encoded = [text and text.encode("utf-8", "surrogatepass") for text in values]
        column = pa.array(encoded, pa.binary()).view(pa.string())
    if isinstance(column, pa.ChunkedArray):
        raise buffers.batch_too_large()
    return column


def text_column(texts: list[Any]) -> Column:
    """A string column; `TypeError` if any is not text. Joining is quicker than Arrow's own way."""
    if len(texts) == 1:  # It may be very long, and joining makes three copies.
        return buffers.one_value(str.encode(texts[0], "utf-8", "surrogatepass")).view(pa.string())
    marks = np.flatnonzero(np.frombuffer(_joined("\0", texts), np.uint8) == 0)
    if len(marks) != len(texts) - 1:
        return _scalar_column(list(map(str.__str__, texts)), str)
    data = _joined("", texts)  # Quicker than taking the marks out.
    ends = np.append(marks - np.arange(len(marks)), len(data))
    return buffers.ending_at(data, ends).view(pa.string())


def _joined(separator: str, texts: list[str]) -> bytes:
    return separator.join(texts).encode("utf-8", "surrogatepass")


def constant_column(value: Any, size: int) -> Column:
    one = to_column([value])
    if one.type == pa.int64():
        return pa.array(np.full(size, value, np.int64))
    return pa.nulls(size) if value is None else one.take(np.zeros(size, np.int32))


def pickled_column(values: list[Any]) -> Column:
    nones = np.frombuffer(bytes(map(is_, values, repeat(None))), bool)
    return pa.array(pickles_of(values), PICKLED, mask=nones if nones.any() else None)

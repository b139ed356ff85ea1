"""Python values as Arrow columns, and back, with their types intact.

A column has a scalar type only if every value has exactly that type or is None. A struct holds
tuples and a list holds lists. Anything else is pickled, value by value, into `large_binary`.
"""

import pickle
from collections.abc import Sequence
from datetime import date, datetime
from operator import attrgetter, itemgetter
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from spillmr.codec.buffers import Column
from spillmr.codec.frozen import Pickled, dumps, thaw
from spillmr.errors import JobError

Values: TypeAlias = Column | list[Any]
"""A column, or Python values that have not been made one."""

PICKLED = pa.large_binary()
TIMESTAMP = pa.timestamp("us")
DECIMAL_DIGITS = 38

_ARROW_TYPES = {
    str: pa.string(),
    bytes: pa.binary(),
    int: pa.int64(),
    float: pa.float64(),
    bool: pa.bool_(),
    date: pa.date32(),
    datetime: TIMESTAMP,
}
PLAIN_TYPES = {*_ARROW_TYPES.values(), pa.null()}
_tzinfo, _fold = attrgetter("tzinfo"), attrgetter("fold")


def to_column(values: Values) -> Column:
    if not isinstance(values, list):
        return values
    column = typed_column(values)
    return pickled_column(values) if column is None else column


def typed_column(values: list[Any]) -> Column | None:
    """The values as a typed column, or None if that would change any of them."""
    kinds = list(map(type, values))
    nones = 0
    if not values or kinds.count(kinds[0]) != len(kinds):
        distinct = set(kinds) - {type(None)}
        if len(distinct) > 1:
            return None
        kind, nones = distinct.pop() if distinct else type(None), kinds.count(type(None))
    else:
        kind = kinds[0]
    if kind is type(None):
        return pa.nulls(len(values))
    if kind is tuple and not nones and len(set(map(len, values))) == 1:
        fields = [to_column(list(map(itemgetter(i), values))) for i in range(len(values[0]))]
        return tuple_column(fields, len(values))
    if kind is datetime:
        present = list(filter(None, values))
        if any(map(_tzinfo, present)) or any(map(_fold, present)):
            return None
    return _scalar_column(values, kind) if kind in _ARROW_TYPES else None


def _scalar_column(values: list[Any], kind: type) -> Column | None:
    try:
        column = pa.array(values, _ARROW_TYPES[kind])
    except OverflowError:
        return None
    except UnicodeEncodeError:
        # Lone surrogates: our string columns may hold them, though Arrow would not write them.
        encoded = [text and text.encode("utf-8", "surrogatepass") for text in values]
        column = pa.array(encoded, pa.binary()).view(pa.string())
    if isinstance(column, pa.ChunkedArray):
        raise JobError("a single batch of keys or values is over 2 GiB")
    return column


def int_column(values: list[int]) -> Column:
    """`to_column` for values that are known to be exactly `int`."""
    try:
        if values[0] is values[-1] and values.count(values[0]) == len(values):
            return pa.array(np.full(len(values), values[0], np.int64))
        return pa.array(np.fromiter(values, np.int64, len(values)))
    except OverflowError:
        return pickled_column(values)


def pickled_column(values: list[Any]) -> Column:
    return pa.array([v if type(v) is Pickled else dumps(v) for v in values], PICKLED)


def tuple_column(fields: Sequence[Column], size: int, names: Sequence[str] = ()) -> Column:
    if not fields:
        return pa.Array.from_buffers(pa.struct([]), size, [None], children=[])
    return pa.StructArray.from_arrays(fields, list(names or map(str, range(len(fields)))))


def is_tuples(column: Column) -> bool:
    return pa.types.is_struct(column.type)


def fields_of(column: Column) -> list[Column]:
    return [column.field(i) for i in range(column.type.num_fields)]


def field_names(column: Column) -> list[str] | None:
    """The names of a tuple column's fields, if it was given any."""
    names = [field.name for field in column.type]
    return names if names and names[0] != "0" else None


def to_python(column: Values) -> list[Any]:
    if isinstance(column, list):
        return thaw(column)
    if column.type == PICKLED:
        return [None if data is None else pickle.loads(data) for data in column.to_pylist()]
    if is_tuples(column):
        fields = [to_python(field) for field in fields_of(column)]
        rows = list(zip(*fields, strict=True)) if fields else [()] * len(column)
        if column.null_count:
            valid = column.is_valid().to_pylist()
            return [row if present else None for row, present in zip(rows, valid, strict=True)]
        return rows
    if pa.types.is_list(column.type):
        items, edges = to_python(column.flatten()), column.offsets.to_numpy()
        edges = (edges - edges[0]).tolist()
        return list(map(items.__getitem__, map(slice, edges, edges[1:])))
    if not column.null_count and column.type in (pa.int64(), pa.float64(), TIMESTAMP, pa.date32()):
        return column.to_numpy(zero_copy_only=False).tolist()
    try:
        return column.to_pylist()
    except UnicodeDecodeError:
        encoded = column.view(pa.binary()).to_pylist()
        return [None if data is None else data.decode("utf-8", "surrogatepass") for data in encoded]


def concat(columns: Sequence[Column]) -> Column:
    """One column of all the values, pickled only where their types differ."""
    if len(columns) == 1:
        return columns[0]
    kinds = {column.type for column in columns}
    if len(kinds) == 1:
        return pa.concat_arrays(columns)
    if all(is_tuples(c) and not c.null_count for c in columns):
        if len({kind.num_fields for kind in kinds}) == 1:
            fields = [concat(same) for same in zip(*map(fields_of, columns), strict=True)]
            return tuple_column(fields, sum(map(len, columns)), field_names(columns[0]) or ())
    elif all(map(pa.types.is_list, kinds)):
        lengths = np.concatenate([[0], *(column.value_lengths() for column in columns)])
        items = concat([column.flatten() for column in columns])
        return pa.ListArray.from_arrays(lengths.cumsum(dtype=np.int32), items)
    elif (common := _common_scalar_type(kinds - {pa.null()})) is not None:
        try:
            return pa.concat_arrays([column.cast(common) for column in columns])
        except pa.ArrowInvalid:
            pass  # Too many digits for one decimal type.
    return pa.concat_arrays(
        [c if c.type == PICKLED else pickled_column(to_python(c)) for c in columns]
    )


def _common_scalar_type(kinds: set[pa.DataType]) -> pa.DataType | None:
    if len(kinds) == 1 and kinds <= PLAIN_TYPES:
        return next(iter(kinds))
    decimals = kinds - {pa.int64()}  # Only a job that yields Arrow decimals has any.
    if all(pa.types.is_decimal128(kind) for kind in decimals):
        return pa.decimal128(DECIMAL_DIGITS, max(kind.scale for kind in decimals))
    return None


def cut_by_size(batch: Column | pa.RecordBatch, size: int, rows: int) -> list[tuple[int, int]]:
    """Consecutive (start, stop) pieces of about `size` bytes and at most `rows` rows."""
    return _cut(batch, range(len(batch)), size, rows, slack=1) if len(batch) else []


def _cut(batch: Any, span: range, size: int, rows: int, slack: int) -> list[tuple[int, int]]:
    count, held = len(span), batch.slice(span.start, len(span)).nbytes
    if count == 1 or (held <= size * slack and count <= rows):
        return [(span.start, span.stop)]
    step = max(min(count * size // max(held, 1), rows, count - 1), 1)
    # Rows may differ in size, so each piece is measured again.
    spans = (span[at : at + step] for at in range(0, count, step))
    return [piece for each in spans for piece in _cut(batch, each, size, rows, slack=2)]

"""Columns joined end to end, even where their types differ."""

import contextlib
from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import TypeAlias

import numpy as np
import pyarrow as pa

from spillmr.codec.buffers import Column
from spillmr.codec.columns import PICKLED, fields_of, is_dicts, is_tuples, pickled_column, to_python
from spillmr.codec.columns.decimals import widest_decimal
from spillmr.codec.columns.layout import (
    Tag,
    alternatives,
    dicts_from,
    flattened,
    from_alternatives,
    list_column,
    payload_of,
    present,
    rows_of_dicts,
    spread,
    tag_of,
    tagged,
    tuple_column,
    wastes_room,
    with_payload,
)
from spillmr.codec.columns.plain import wide_type
from spillmr.codec.columns.times import TICKS_IN_A_SECOND
from spillmr.codec.numerals.casts import checked_cast

_Placed: TypeAlias = tuple[int, Column]
"""A column, and the row at which it starts."""


def concat(columns: Sequence[Column], widen: bool = False) -> Column:
    """One column of the same Python values. Types of one family become the widest among them.

    `widen` lets decimals of different scales, and ints among them, share one scale. That is far
    quicker and keeps their values, but not their spelling, so it suits only a job that notes
    each key's own scale, as `aggregate` does.
    """
    if len(columns) == 1:
        return columns[0]
    kind = columns[0].type
    if all(column.type == kind for column in columns):
        return pa.concat_arrays(columns)
    families: defaultdict[Hashable, list[_Placed]] = defaultdict(list)
    size = 0
    for column in columns:
        for each in alternatives(column):
            families[_family(each, widen)].append((size, each))
        size += len(column)
    if wastes_room([[each for _, each in placed] for placed in families.values()], size):
        return _pickled(columns)
    fields = [_joined(families[family], size, widen) for family in sorted(families, key=str)]
    if len(fields) == 1 and any(tag_of(column) is Tag.MIXED for column in columns):
        return spread(present(fields[0]), size)  # On its own, a null tuple has null fields.
    return from_alternatives(fields, size)


def _family(column: Column, widen: bool) -> Hashable:
    """What is the same for columns that can become one type."""
    kind, types, tag = column.type, pa.types, tag_of(column)
    if tag is Tag.DECIMAL or types.is_decimal(kind) or (widen and types.is_integer(kind)):
        return "decimal"
    if tag in (Tag.RECORD, Tag.ROWS):
        return kind.field(0).name, kind.field(0).type.num_fields
    if is_tuples(column):
        return "tuple", kind.num_fields
    if is_dicts(column):
        return "dict", *kind.value_type.names
    if types.is_list(kind):
        return "list"
    if types.is_timestamp(kind):
        return "timestamp", kind.tz
    if types.is_time(kind) or types.is_duration(kind):
        return "time" if types.is_time(kind) else "duration"
    return wide_type(kind)


def _joined(placed: list[_Placed], size: int, widen: bool) -> Column:
    """One family's columns as one of `size` rows, which is null wherever they have no value."""
    starts, columns = zip(*placed, strict=True)
    kind = columns[0].type
    if len(set(starts)) == len(starts) and all(column.type == kind for column in columns):
        pieces, end = [], 0
        for start, column in placed:
            pieces += [pa.nulls(start - end, kind), column] if start > end else [column]
            end = start + len(column)
        return pa.concat_arrays([*pieces, pa.nulls(size - end, kind)])
    parts = list(map(present, columns))
    rows = np.concatenate([own + start for (own, _), start in zip(parts, starts, strict=True)])
    whole = _concat_family([column for _, column in parts], widen)
    return spread((rows, whole), size)


def _concat_family(columns: list[Column], widen: bool) -> Column:
    """The columns have no nulls."""
    first, kinds = columns[0], {column.type for column in columns}
    if len(kinds) == 1:
        return concat(columns)
    if is_tuples(first):  # Field by field, under the first column's names.
        fields = [concat(same, widen) for same in zip(*map(fields_of, columns), strict=True)]
        return tuple_column(fields, sum(map(len, columns)), first.type.names)
    if tag_of(first) in (Tag.RECORD, Tag.ROWS):
        return with_payload(first, concat(list(map(payload_of, columns))))
    if is_dicts(first):
        return dicts_from(concat(list(map(rows_of_dicts, columns))))
    if pa.types.is_list(first.type):
        lengths = np.concatenate([column.value_lengths() for column in columns])
        return list_column(concat(list(map(flattened, columns)), widen), lengths)
    for common in _common_types(kinds, widen):
        with contextlib.suppress(pa.ArrowInvalid):  # A value does not fit.
            return pa.concat_arrays([checked_cast(column, common) for column in columns])
    if all(_family(column, widen=False) == "decimal" for column in columns):
        texts = [payload_of(c) if tag_of(c) else c.cast(pa.string()) for c in columns]
        return tagged(Tag.DECIMAL, pa.concat_arrays(texts))
    return _pickled(columns)


def _common_types(kinds: set[pa.DataType], widen: bool) -> list[pa.DataType]:
    """What to try for scalars of one family, in order."""
    if any(map(pa.types.is_struct, kinds)):
        return []
    if decimals := list(filter(pa.types.is_decimal, kinds)):
        scales = {kind.scale for kind in decimals}
        digits = max(kind.precision for kind in decimals)
        return [widest_decimal(max(scales), digits)] if widen or len(scales) == 1 else []
    some = next(iter(kinds))
    if pa.types.is_temporal(some) and not pa.types.is_date(some):
        return sorted(kinds, key=lambda kind: -TICKS_IN_A_SECOND[kind.unit])
    return [pa.int64(), pa.uint64()] if pa.types.is_integer(some) else [wide_type(some)]


def _pickled(columns: Sequence[Column]) -> Column:
    return pa.concat_arrays(
        [c if c.type == PICKLED else pickled_column(to_python(c)) for c in columns]
    )

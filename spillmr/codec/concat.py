"""Columns joined end to end, even where their types differ."""

import contextlib
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from spillmr.codec.buffers import Column
from spillmr.codec.columns import (
    DECIMAL_DIGITS,
    PICKLED,
    PLAIN_TYPES,
    fields_of,
    is_dicts,
    is_tuples,
    pickled_column,
    to_python,
    tuple_column,
)


def concat(columns: Sequence[Column], widen: bool = False) -> Column:
    """One column of all the values, pickled only where their types differ.

    `widen` lets decimals of different scales, and ints among them, share one scale. That is far
    quicker and keeps their values, but not their spelling, so it suits only a job that notes
    each key's own scale, as `aggregate` does.
    """
    if len(columns) == 1:
        return columns[0]
    kinds = {column.type for column in columns}
    if len(kinds) == 1:
        return pa.concat_arrays(columns)
    if all(is_tuples(column) and not column.null_count for column in columns):
        if len({kind.num_fields for kind in kinds}) == 1:
            return _concat_tuples(columns, widen)
    elif all(map(is_dicts, columns)):
        if len({tuple(kind.value_type.names) for kind in kinds}) == 1:
            rows = _concat_tuples([column.flatten() for column in columns], widen=False)
            return pa.FixedSizeListArray.from_arrays(rows, 1)
    elif all(map(pa.types.is_list, kinds)):
        return _concat_lists(columns)
    elif (common := _common_scalar_type(kinds - {pa.null()}, widen)) is not None:
        with contextlib.suppress(pa.ArrowInvalid):  # Too many digits for one decimal type.
            return pa.concat_arrays([column.cast(common) for column in columns])
    return pa.concat_arrays(
        [c if c.type == PICKLED else pickled_column(to_python(c)) for c in columns]
    )


def _concat_tuples(columns: Sequence[Column], widen: bool) -> Column:
    """Field by field, under the first column's names."""
    fields = [concat(same, widen) for same in zip(*map(fields_of, columns), strict=True)]
    return tuple_column(fields, sum(map(len, columns)), columns[0].type.names)


def _concat_lists(columns: Sequence[Column]) -> Column:
    lengths = np.concatenate([[0], *(column.value_lengths() for column in columns)])
    items = concat([column.flatten() for column in columns])
    return pa.ListArray.from_arrays(lengths.cumsum(dtype=np.int32), items)


def _common_scalar_type(kinds: set[pa.DataType], widen: bool) -> pa.DataType | None:
    decimals = set(filter(pa.types.is_decimal128, kinds))
    if len(kinds) == 1 and kinds <= PLAIN_TYPES | decimals:
        return next(iter(kinds))
    if widen and kinds <= {pa.int64(), *decimals}:
        return pa.decimal128(DECIMAL_DIGITS, max(kind.scale for kind in decimals))
    return None

"""A column as the Python values that a mapper gets, made in bulk."""

from collections.abc import Callable
from datetime import date, datetime
from decimal import Decimal
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spillmr.codec.buffers import Column, Numbers
from spillmr.codec.columns import to_python
from spillmr.codec.columns.dict_rows import Deferred
from spillmr.codec.numerals import EXACT, Numerals
from spillmr.codec.user_columns import carried
from spillmr.errors import BadCells, JobError
from spillmr.inputs.conversion import dates, numbers
from spillmr.inputs.conversion.cells import each_distinct, in_plain_layout, objects_at
from spillmr.inputs.conversion.columns import converted, written
from spillmr.inputs.conversion.kinds import Notation
from spillmr.system import tuning

_Objects = list[Any] | Deferred
_decimal = EXACT.create_decimal  # A seventh quicker than `Decimal`, with the same digits.


def objects(column: Column, name: str, kind: Any, notation: Notation) -> _Objects:
    """As `converted` would give them, but with no limit that only Arrow's types have."""
    if kind is datetime and not pa.types.is_temporal(column.type):
        text, notation = written(column, notation)
        return dates.datetimes(in_plain_layout(text), name, notation)
    if kind is Decimal or (kind is int and not pa.types.is_integer(column.type)):
        text, notation = written(column, notation)
        found = numbers.numerals(text, name, notation)
        return _decimals(found.text) if kind is Decimal else _integers(found, name)
    if kind is int or (kind is datetime and pa.types.is_timestamp(column.type)):
        kind = None  # Any size of integer; a time's own zone and nanoseconds.
    return _values(converted(column, name, kind, notation), name)


def _integers(found: Numerals, name: str) -> _Objects:
    if (column := found.integers()) is None:
        return objects_at(*each_distinct(found.text, name, numbers.whole_number))
    return _values(column, name)


def _decimals(text: Column) -> _Objects:
    """Each is made from its own text, so `1.50` keeps its zero."""
    return _made(lambda some: list(map(_decimal, to_python(some))), text, bool(text.null_count))


def _made(make: Callable[[Column], list[Any]], text: Column, once: bool = False) -> _Objects:
    """Each different cell is made only `once` if asked, or if the first cells repeat."""
    probed = tuning.CELLS_PROBED_FOR_REPEATS
    if once or (len(text) > probed and len(text[:probed].unique()) < probed * 3 // 4):
        encoded = text.dictionary_encode()
        return objects_at(make(encoded.dictionary), encoded.indices)
    return Deferred(make, text)


def _values(column: Column, name: str) -> _Objects:
    column, types = in_plain_layout(column), pa.types
    kind = column.type
    if kind == pa.string():
        return _made(to_python, column)
    if types.is_decimal(kind):
        return _decimals(column.cast(pa.string()))
    if types.is_date(kind) and column.null_count < len(column):
        return _dates(column.cast(pa.date32(), safe=False))
    try:
        return to_python(carried(column))
    except JobError:
        return _one_by_one(column, name)


def _one_by_one(column: Column, name: str) -> list[Any]:
    values, causes = [], {}
    for row in range(len(column)):
        try:
            values += to_python(carried(column.slice(row, 1)))
        except JobError as error:
            causes[row] = f"in column {name}, {error}"
    if causes:
        raise BadCells(np.array([*causes]), np.array([*causes.values()], object), len(column))
    return values


def _dates(column: Column) -> list[date | None]:
    """Rows share their dates, each of which then works out its hash only once."""
    days = column.view(pa.int32())
    least, most = (each.as_py() for each in pc.min_max(days).values())
    first, last = least // tuning.DAYS_IN_A_CALENDAR, most // tuning.DAYS_IN_A_CALENDAR
    if most - least > tuning.MOST_DAYS_SHARED:
        return column.to_numpy(zero_copy_only=False).tolist()
    start = first * tuning.DAYS_IN_A_CALENDAR
    numbers = (days.fill_null(start - 1) if days.null_count else days).to_numpy() - start
    return _calendar(start, (last + 1) * tuning.DAYS_IN_A_CALENDAR).take(numbers).tolist()


@lru_cache(4)
def _calendar(start: int, stop: int) -> Numbers:
    """These days, and then None."""
    return np.append(np.arange(start, stop).astype("datetime64[D]").astype(object), np.array(None))

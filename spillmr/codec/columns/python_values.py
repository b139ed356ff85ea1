"""A column's values as Python objects."""

import contextlib
import json
import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from spillmr.codec.buffers import Column, Numbers
from spillmr.codec.columns import classes, times
from spillmr.codec.columns.decimals import decimal_values
from spillmr.codec.columns.layout import (
    PICKLED,
    Tag,
    Values,
    detail_of,
    fields_of,
    is_dicts,
    is_tuples,
    parts_of,
    payload_of,
    present,
    rows_of_dicts,
    tag_of,
)
from spillmr.codec.frozen import thaw
from spillmr.errors import JobError, brief

_DIRECT = {pa.int64(), pa.float64(), pa.string(), pa.binary()}
"""What Arrow itself converts quickly, with nulls and in lists too."""


def to_python(column: Values) -> list[Any]:
    if isinstance(column, list):
        return thaw(column)
    kind = column.type
    if not kind.num_fields and not is_tuples(column):
        return _scalars(column)
    if column.null_count or not len(column) or (tag := tag_of(column)) is Tag.MIXED:
        return _by_parts(column, to_python)
    if tag is not None:
        return _FROM_TAGGED[tag](column)
    if is_tuples(column):
        fields = list(map(to_python, fields_of(column)))
        return list(zip(*fields, strict=True)) if fields else [()] * len(column)
    if is_dicts(column):
        return list(make_dicts(kind.value_type.names, fields_of(rows_of_dicts(column))))
    if not pa.types.is_list(kind):
        return _nested(column)
    edges = column.offsets.to_numpy()
    return to_lists(column.flatten(), edges - edges[0])


def _by_parts(column: Column, convert: Any, split: Any = parts_of) -> list[Any]:
    values = np.full(len(column), None)
    for rows, part in split(column):
        values[rows] = np.fromiter(convert(part), object, len(rows))
    return values.tolist()


def _scalars(column: Column) -> list[Any]:
    kind, types = column.type, pa.types
    if types.is_string(kind):
        return _texts(column)
    if types.is_integer(kind) or types.is_floating(kind):
        if not column.null_count:
            return column.to_numpy().tolist()
        return (column.cast(pa.float64()) if types.is_float16(kind) else column).to_pylist()
    if kind == PICKLED:
        convert = _unpickled
    elif types.is_decimal(kind):
        convert = decimal_values
    elif types.is_temporal(kind) and not types.is_interval(kind):
        convert = times.temporal_values
    elif isinstance(kind, pa.JsonType):
        convert = _parsed
    else:
        return column.to_pylist()
    return _by_parts(column, convert) if column.null_count or not len(column) else convert(column)


def _texts(column: Column) -> list[Any]:
    try:
        return column.to_pylist()
    except UnicodeDecodeError:
        encoded = column.view(pa.binary()).to_pylist()
        return [None if data is None else data.decode("utf-8", "surrogatepass") for data in encoded]


def _unpickled(column: Column) -> list[Any]:
    return list(map(pickle.loads, column.to_pylist()))


def _parsed(column: Column) -> list[Any]:
    texts = _texts(column.storage)
    with contextlib.suppress(ValueError, msgspec.DecodeError):
        return list(map(msgspec.json.decode, texts))
    try:
        return list(map(json.loads, texts))  # It also takes NaN and lone surrogates.
    except json.JSONDecodeError as error:
        raise JobError(f"{brief(error.doc)} in a JSON column is not JSON: {error.msg}") from None
    except ValueError as error:
        raise JobError(f"a JSON column has an integer too long for Python: {error}") from None


def _nested(column: Column) -> list[Any]:
    """What `to_pylist` gives for a job's own column, but with `to_python`'s scalars."""
    kind = column.type
    if not kind.num_fields:
        return _scalars(column)
    if column.null_count or not len(column):
        return _by_parts(column, _nested, lambda whole: [present(whole)] if len(whole) else [])
    if pa.types.is_struct(kind):
        return list(map(_dict_maker(kind.num_fields)(*kind.names), *map(_nested, column.flatten())))
    if pa.types.is_fixed_size_list(kind):
        return _cut(_nested(column.flatten()), np.arange(len(column) + 1) * kind.list_size)
    edges = column.offsets.to_numpy()
    inner = column.values[edges[0] : edges[-1]]
    if pa.types.is_map(kind):
        return _cut(list(zip(*map(_nested, inner.flatten()), strict=True)), edges - edges[0])
    return _cut(_nested(inner), edges - edges[0])


def _fields(column: Column) -> list[list[Any]]:
    return list(map(to_python, fields_of(payload_of(column))))


def _members(column: Column) -> list[Any]:
    members, choices = classes.distinct_members(column)
    return np.fromiter(members, object, len(members)).take(choices).tolist()


_FROM_TAGGED: dict[Tag, Callable[[Column], list[Any]]] = {
    Tag.ARROW: lambda column: _nested(payload_of(column)),
    Tag.EXTENSION: lambda column: detail_of(column).wrap_array(payload_of(column)).to_pylist(),
    Tag.DECIMAL: lambda column: decimal_values(payload_of(column)),
    Tag.ZONED: times.zoned_values,
    Tag.RECORD: lambda column: classes.make_records(
        detail_of(column), _fields(column), len(column)
    ),
    Tag.ROWS: lambda column: list(map(list, zip(*_fields(column), strict=True))),
    Tag.ENUM: _members,
    Tag.NUMPY_TEXT: lambda column: list(map(np.str_, _texts(payload_of(column)))),
    Tag.NUMPY: lambda column: list(classes.numpy_array(column)),
}


def make_dicts(names: Sequence[str], columns: Iterable[Values]) -> Iterator[dict[str, Any]]:
    return map(_dict_maker(len(names))(*names), *map(to_python, columns))


@lru_cache(16)
def _dict_maker(width: int) -> Callable[..., Callable[..., dict[str, Any]]]:
    """A dict display is three times as fast as `dict(zip(...))`. Names are passed, not pasted."""
    names, cells = (", ".join(f"{letter}{i}" for i in range(width)) for letter in "nc")
    items = ", ".join(f"n{i}: c{i}" for i in range(width))
    return eval(compile(f"lambda {names}: lambda {cells}: {{{items}}}", "<spillmr>", "eval"))


def to_lists(column: Column, edges: Numbers) -> list[list[Any]]:
    """The values between each two edges, as a list."""
    if column.type in _DIRECT:
        with contextlib.suppress(UnicodeDecodeError):
            return pa.ListArray.from_arrays(edges.astype(np.int32), column).to_pylist()
    return _cut(to_python(column), edges)


def _cut(items: list[Any], edges: Numbers) -> list[list[Any]]:
    return [items[start:stop] for start, stop in pairwise(edges.tolist())]

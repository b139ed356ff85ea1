"""Lists, structs and maps as others. Arrow's own casts would drop digits of their items."""

import json
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spillmr.codec.buffers import Column
from spillmr.codec.cells import json_members
from spillmr.codec.columns.layout import flattened, list_column, nulls_of
from spillmr.codec.json_cells import json_column
from spillmr.errors import BadCells
from spillmr.inputs.conversion.cells import UnfitError, as_text, column_of, without_blanks
from spillmr.inputs.conversion.kinds import type_name

CONTAINERS = pa.StructType, pa.MapType, pa.ListType, pa.LargeListType, pa.FixedSizeListType
_Convert = Callable[[Column, pa.DataType], Column]


def nested(column: Column, name: str, kind: pa.DataType, convert: _Convert) -> Column:
    """Each item is converted as a cell is. What is not stored as such a container is its JSON."""
    if is_json := not _is_alike(column.type, kind):
        column = column_of(
            without_blanks(as_text(column)), name, partial(_members, kind), _shell(kind)
        )

    def items(values: Column, own: pa.DataType) -> Column:
        return convert(json_column(values) if is_json else values, own)

    if pa.types.is_struct(kind):
        given = dict(zip(column.type.names, column.flatten(), strict=True))
        fields = [
            items(given[f.name], f.type) if f.name in given else pa.nulls(len(column), f.type)
            for f in kind
        ]
        return pa.StructArray.from_arrays(fields, fields=list(kind), mask=nulls_of(column))
    is_map = pa.types.is_map(kind)
    lists = column.view(pa.list_(column.type.field(0))) if is_map else column
    values, sizes = flattened(lists), pc.list_value_length(lists).fill_null(0).to_numpy()
    try:
        if is_map:
            keys, values = values.flatten()
            entries = convert(keys, kind.key_type), items(values, kind.item_type)
            if entries[0].null_count:
                rows = np.flatnonzero(entries[0].is_null())
                raise BadCells(rows, np.full(len(rows), f"a key in column {name} is empty"), 0)
            values = pa.StructArray.from_arrays(entries, fields=list(kind.field(0).type))
        else:
            values = items(values, kind.value_type)
    except BadCells as failure:
        owners = sizes.cumsum().searchsorted(failure.rows, "right")
        rows, firsts = np.unique(owners, return_index=True)
        raise BadCells(rows, failure.causes[firsts], len(column)) from None
    lists = list_column(values, sizes, nulls_of(column))
    return lists.view(kind) if is_map else lists.cast(kind)


def _is_alike(given: pa.DataType, kind: pa.DataType) -> bool:
    if isinstance(kind, pa.FixedSizeListType):
        return bool(given.id == kind.id and given.list_size == kind.list_size)
    return isinstance(given, CONTAINERS) and _shell(given).id == _shell(kind).id


def _shell(kind: pa.DataType) -> pa.DataType:
    """The same container, of text."""
    if pa.types.is_struct(kind):
        return pa.struct([(name, pa.binary()) for name in kind.names])
    return pa.map_(pa.string(), pa.binary()) if pa.types.is_map(kind) else pa.list_(pa.binary())


def _members(kind: pa.DataType, cell: str) -> Any:
    """The JSON of each, or None for `null`."""
    try:
        value = json.loads(cell)
    except (ValueError, RecursionError):
        value = None
    is_object = pa.types.is_struct(kind) or pa.types.is_map(kind)
    is_alike = isinstance(value, dict if is_object else list)
    if not is_alike or len(value) != getattr(kind, "list_size", len(value)):
        raise UnfitError(f"cannot be read as {type_name(kind)}")
    members = json_members(cell.encode("utf-8", "surrogatepass"))
    if is_object:
        return {key: None if text == b"null" else text for key, text in members.items()}
    return [None if text == b"null" else text for text in members]

"""The reverse of `spelling`: a column of a known type from its cells, or from their JSON."""

import base64
from collections.abc import Sequence
from decimal import Decimal
from itertools import chain
from uuid import UUID

import numpy as np
import pyarrow as pa

from spillmr.codec.buffers import Column
from spillmr.codec.cell_columns.shapes import lists_from, scalar_shape
from spillmr.codec.cell_columns.times import parse_temporal
from spillmr.codec.cells import escape_json, json_members, unquoted
from spillmr.codec.columns.layout import present, spread
from spillmr.codec.json_cells import json_column
from spillmr.codec.numerals.casts import parsed_decimals


def parse_column(text: Column, kind: pa.DataType) -> Column:
    """Raises `ValueError` or `ArithmeticError` for a cell that is no such value."""
    if kind in (pa.string(), pa.binary()):
        return text.view(kind)
    if isinstance(kind, pa.JsonType):
        return json_column(text)
    if text.null_count == len(text) or kind == pa.null():
        return pa.nulls(len(text), kind)
    rows, cells = present(text)
    return spread((rows, _parsed(cells, kind)), len(text))


def _parsed(text: Column, kind: pa.DataType) -> Column:
    strings = text.view(pa.string())
    match scalar_shape(kind):
        case None:
            return _containers(text.to_pylist(), kind)
        case "date" | "datetime" | "time" | "duration":
            return parse_temporal(text, kind)
        case "uuid":
            octets = [UUID(cell).bytes for cell in strings.to_pylist()]
            return kind.wrap_array(pa.array(octets, kind.storage_type))
        case "bytes":
            return text.cast(kind)
        case "decimal":
            quick = parsed_decimals(strings, kind) if kind.byte_width == 16 else None
            return pa.array(map(Decimal, strings.to_pylist()), kind) if quick is None else quick
    return (strings.cast(pa.float32()) if kind == pa.float16() else strings).cast(kind)


def parse_literals(literals: Sequence[bytes], kind: pa.DataType) -> Column:
    cells = [None if literal == b"null" else literal for literal in literals]
    if (shape := scalar_shape(kind)) is not None:
        cells = [cell and unquoted(cell) for cell in cells]
    if shape == "bytes":
        cells = [cell and base64.b64decode(cell, validate=True) for cell in cells]
    return parse_column(pa.array(cells, pa.binary()), kind)


def _containers(texts: list[bytes], kind: pa.DataType) -> Column:
    members = list(map(json_members, texts))
    if pa.types.is_struct(kind):
        by_field = zip(*(each.values() for each in members), strict=True)
        fields = [parse_literals(cells, f.type) for cells, f in zip(by_field, kind, strict=True)]
        return pa.StructArray.from_arrays(fields, fields=list(kind))
    offsets = pa.array(np.cumsum([0, *map(len, members)], dtype=np.int32))
    items = list(chain.from_iterable(members))
    if not pa.types.is_map(kind):
        return lists_from(kind, offsets, parse_literals(items, kind.value_type))
    is_scalar = scalar_shape(kind.key_type) is not None
    names = [b'"%b"' % escape_json(name) if is_scalar else name.encode() for name in items]
    values = [value for each in members for value in each.values()]
    entries = [parse_literals(names, kind.key_type), parse_literals(values, kind.item_type)]
    return lists_from(kind, offsets, pa.StructArray.from_arrays(entries, ["key", "value"]))

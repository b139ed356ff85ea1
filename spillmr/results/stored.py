"""Cells as one Arrow type, with the shapes that give them back as they were."""

from collections.abc import Iterable
from decimal import Decimal
from itertools import accumulate, chain, cycle, islice, pairwise
from types import NoneType
from typing import Any

import numpy as np
import pyarrow as pa

from spillmr.codec import buffers
from spillmr.codec.buffers import Column
from spillmr.codec.cell_columns import parse_column, scalar_shape, shape_of
from spillmr.codec.cell_columns.shapes import lists_from
from spillmr.codec.cells import (
    JSON_STRING,
    Shape,
    family_of,
    json_literal,
    plain_values,
    set_order,
    spell_cell,
)
from spillmr.codec.columns.layout import spread
from spillmr.codec.json_cells import json_column, json_text
from spillmr.codec.long_list import LongList
from spillmr.codec.numerals.casts import checked_cast
from spillmr.errors import JobError, brief
from spillmr.results.contents import NUMBERS, SEQUENCES, fields_by_name, json_values
from spillmr.results.table import ABSENT, ByRow, Field, one_or_by_row
from spillmr.system import tuning

Shapes = Any
"""One shape for all the rows, or a list of each one's."""

_UNFIT = (ValueError, ArithmeticError, pa.ArrowTypeError, pa.ArrowNotImplementedError)


def store(field: Field, kind: pa.DataType, name: str) -> tuple[Column, Shape | ByRow]:
    """As text, any cell fits. For another type, a value that would change is an error."""
    try:
        if field.typed is not None and (done := _cast(field, field.typed, kind)):
            return done
        if kind == pa.string():
            if field.form == "parquet" and not buffers.is_utf8(field.text):
                field = Field(field.objects, "jsonl")  # There, no bytes or JSON stay as they are.
            return field.text.view(kind), "str" if field.shapes == JSON_STRING else field.shapes
        if field.numbers and scalar_shape(kind) in ("decimal", "float"):
            return _parsed(field.text, kind), field.shapes
        column, shapes = _store([None if v is ABSENT else v for v in field.objects], kind)
        return column, one_or_by_row(shapes)
    except _UNFIT as error:
        raise JobError(f"the result's column {name} is {kind}, but {error}") from None


def _cast(field: Field, column: Column, kind: pa.DataType) -> tuple[Column, Shapes] | None:
    """None if it has to be done value by value."""
    if column.type == kind:
        return column, shape_of(kind)
    if column.null_count == len(column):
        return pa.nulls(len(column), kind), "none"
    shape, target = scalar_shape(column.type), scalar_shape(kind)
    if isinstance(column.type, pa.JsonType) and target != "str":
        if target is not None:
            return _parsed(json_text(column).view(pa.binary()), kind), shape_of(kind)
        step = tuning.SLICE_ROWS
        slices = (json_values(column[at : at + step]) for at in range(0, len(column), step))
        return pa.concat_arrays([_store(values, kind)[0] for values in slices]), shape_of(kind)
    if shape in NUMBERS and target == "float":
        return _parsed(field.text, kind) if shape == "decimal" else _rounded(column, kind), shape
    if shape in ("int", "decimal") and target in ("int", "decimal"):
        return checked_cast(column, kind) if shape == target else _parsed(field.text, kind), shape
    return None


def _parsed(text: Column, kind: pa.DataType) -> Column:
    return _unless_overflown(parse_column(text, kind), text)


def _rounded(numbers: Column, kind: pa.DataType) -> Column:
    return _unless_overflown(numbers.cast(kind), numbers)


def _unless_overflown(column: Column, given: Any) -> Column:
    """A float type rounds what it is `given`, but not to infinity."""
    if pa.types.is_floating(column.type):
        rows = np.flatnonzero(np.isinf(column.to_numpy(zero_copy_only=False)))
        if isinstance(given, list):
            suspects = [given[row] for row in rows.tolist()]
        else:
            suspects = given.take(rows).to_pylist()
        if finite := [each for each in set(suspects) if "inf" not in str(each).lower()]:
            number = finite[0].decode() if isinstance(finite[0], bytes) else str(finite[0])
            raise ValueError(f"it holds {brief(number)}, which is too large")
    return column


def _store(values: list[Any], kind: pa.DataType) -> tuple[Column, Shapes]:
    values = plain_values(values)
    kinds = set(map(type, values))
    if kinds <= {NoneType}:
        return pa.nulls(len(values), kind), "none"
    if NoneType not in kinds:
        return _store_present(values, set(map(family_of, kinds)), kind)
    rows = np.flatnonzero([value is not None for value in values])
    column, shapes = _store([value for value in values if value is not None], kind)
    if isinstance(shapes, list):
        following = iter(shapes)
        shapes = ["none" if value is None else next(following) for value in values]
    return spread((rows, column), len(values)), shapes


def _store_field(values: list[Any], field: pa.Field) -> tuple[Column, Shapes]:
    column, shapes = _store(values, field.type)
    if column.null_count and not field.nullable:
        raise ValueError(f"a value has None for its {field.name!r}")
    return column, shapes


def _store_present(
    values: list[Any], families: set[str], kind: pa.DataType
) -> tuple[Column, Shapes]:
    if isinstance(kind, pa.JsonType):
        texts, own = zip(*map(json_literal, values), strict=True)
        return json_column(pa.array(texts, pa.binary())), _one_or_each(("text", s) for s in own)
    if unfit := families - _families_in(kind):
        raise ValueError(
            f"it holds {brief(values[list(map(family_of, map(type, values))).index(unfit.pop())])}"
        )
    if pa.types.is_struct(kind):
        return _structs(values, kind)
    if kind.num_fields:
        return _long_lists(values, kind) if LongList in map(type, values) else _lists(values, kind)
    if getattr(kind, "tz", None):
        column = _scalars(values, kind)
        return column, _one_or_each(("offset", v.utcoffset().total_seconds()) for v in values)
    shapes = families.pop() if len(families) == 1 else list(map(family_of, map(type, values)))
    return _scalars(values, kind), shapes


def _families_in(kind: pa.DataType) -> set[str]:
    if pa.types.is_struct(kind):
        return {"dict", "record", "tuple"}
    if kind.num_fields:
        return SEQUENCES | {"dict"} if pa.types.is_map(kind) else SEQUENCES
    shape = str(scalar_shape(kind))
    return NUMBERS if shape in NUMBERS else {shape}


def _scalars(values: list[Any], kind: pa.DataType) -> Column:
    match scalar_shape(kind):
        case "float":
            floats = pa.array(np.fromiter(map(float, values), float, len(values)))
            return _unless_overflown(floats.cast(kind), values)
        case "decimal":
            return pa.array([Decimal(v if isinstance(v, int) else str(v)) for v in values], kind)
        case "int" if set(map(type, values)) == {int}:
            return pa.array(values, kind)
        case "str" | "bytes" | "bool" | "date":
            return pa.array(values, kind)
    return parse_column(pa.array([spell_cell(v, True)[0] for v in values], pa.binary()), kind)


def _one_or_each(shapes: Iterable[Shape]) -> Shapes:
    known: dict[Shape, Shape] = {}
    each = [known.setdefault(shape, shape) for shape in shapes]
    return each if len(known) > 1 else each[0]


def _lists(values: list[Any], kind: pa.DataType) -> tuple[Column, Shapes]:
    """Or maps, whose items are pairs."""
    names = list(map(family_of, map(type, values)))
    if set(names) - {"list", "tuple"}:
        values = list(map(_in_order, values))
    edges = list(accumulate(map(len, values), initial=0))
    items, shapes = _store_field(list(chain.from_iterable(values)), kind.field(0))
    column = lists_from(kind, pa.array(edges, pa.int32()), items)
    if not isinstance(shapes, list):
        return column, _one_or_each((name, shapes) for name in names)
    rows = (shapes[start:stop] for start, stop in pairwise(edges))
    by_row = (row if len(set(row)) > 1 else row[:1] or ["none"] for row in rows)
    return column, _one_or_each((name, *row) for name, row in zip(names, by_row, strict=True))


def _in_order(items: Any) -> Any:
    if isinstance(items, dict):
        return list(items.items())
    return sorted(items, key=set_order) if isinstance(items, set | frozenset) else items


def _long_lists(values: list[Any], kind: pa.DataType) -> tuple[Column, Shapes]:
    stored = [_long_list(v, kind) if type(v) is LongList else _lists([v], kind) for v in values]
    columns, shapes = zip(*stored, strict=True)
    return columns[0] if len(columns) == 1 else pa.concat_arrays(columns), _one_or_each(shapes)


def _long_list(long: LongList, kind: pa.DataType) -> tuple[Column, Shape]:
    pieces, shapes, size = [], [], 0
    for piece in long.pieces():
        column, (_, *own) = _lists([piece], kind)
        pieces.append(column.values)
        shapes.append((own, len(piece)))
        long.check_fits(size := size + column.nbytes, escaped=False)
    items, each = pa.concat_arrays(pieces), shapes[0][0]
    if len({shape for own, _ in shapes for shape in own}) > 1:
        each = [shape for own, count in shapes for shape in islice(cycle(own), count)]
    return lists_from(kind, pa.array([0, len(items)], pa.int32()), items), ("list", *each)


def _structs(values: list[Any], kind: pa.DataType) -> tuple[Column, Shapes]:
    names, families = kind.names, list(map(family_of, map(type, values)))
    rows = [_by_name(value, family, names) for value, family in zip(values, families, strict=True)]
    orders = list(map(tuple, rows))
    if unknown := set(chain.from_iterable(set(orders))) - set(names):
        raise ValueError(f"a value has the field {brief(unknown.pop())}")
    stored = [_store_field([row.get(field.name) for row in rows], field) for field in kind]
    column = pa.StructArray.from_arrays([array for array, _ in stored], fields=list(kind))
    of_field = {name: shapes for name, (_, shapes) in zip(names, stored, strict=True)}

    def shape(row: int) -> Shape:
        own = (s[row] if isinstance(s, list) else s for s in map(of_field.get, orders[row]))
        if families[row] == "tuple":
            return ("tuple", *own)
        return ("fields" if families[row] == "dict" else "record", orders[row], *own)

    varies = any(isinstance(shapes, list) for shapes in of_field.values())
    is_uniform = not varies and len(set(orders)) == len(set(families)) == 1
    return column, shape(0) if is_uniform else _one_or_each(map(shape, range(len(rows))))


def _by_name(value: Any, family: str, names: list[str]) -> dict[str, Any]:
    if family == "tuple" and len(value) != len(names):
        raise ValueError(f"it holds {brief(value)}")
    if family == "tuple":
        return dict(zip(names, value, strict=True))
    return fields_by_name(value) if family == "record" else value

"""One block of a part, read a column at a time, so that each gets the Arrow type that it had."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from spillmr.codec import buffers
from spillmr.codec.buffers import Column
from spillmr.codec.cell_columns import change_rows, json_literals, parse_column, type_of_shape
from spillmr.codec.cells import JSON_STRING, JSON_VALUE, Shape
from spillmr.codec.columns import Values, dict_column, to_column, tuple_column
from spillmr.codec.delimited import Grid
from spillmr.codec.json_cells import json_column
from spillmr.codec.user_columns import carried
from spillmr.results.escapes import unescape
from spillmr.results.read.part import PartReader, Spread, by_type
from spillmr.results.read.restoring import from_parquet, in_type, is_typed, parse_cells


class Block:
    def __init__(self, reader: PartReader, number: int) -> None:
        self._reader, self._number, self._types = reader, number, reader.types(number)
        self._size = reader.blocks[number].records
        self._layouts = [reader.layouts(*each) for each in self._types.types]
        sides = [side for pair in self._layouts for side in pair]
        outlines = [(list(side.shapes), side.tuple_type is None) for side in sides]
        has_types = any(_needs_arrow(shape) for side in sides for shape in side.shapes.values())
        is_plain = self._types.rows is None and Spread not in (side.tuple_type for side in sides)
        is_alike = outlines == outlines[:2] * len(self._layouts)
        self.is_regular = (has_types or is_plain) and is_alike and sides[1].names != []
        """False if its rows differ in width, or Python reads them better."""

    @cached_property
    def data(self) -> bytes:
        return self._reader.data(self._number)

    @cached_property
    def grid(self) -> Grid | None:
        """The cells, if cutting the lines at their tabs gives them."""
        (key, _), form, grid = self._layouts[0], self._reader.format, None
        shapes = self._reader.stored_shapes(*self._types.types[0])
        if form == "text" and self._types.rows is None and "none" not in key.shapes.values():
            width = len(shapes) - shapes.count("none")
            grid = Grid.of(self.data, ord("\t" if width > 1 else "\n"), width or 1)
        elif form == "tsv" and shapes:
            grid = Grid.of(self.data, ord("\t"), len(shapes))
        if grid:
            self._reader.check_count(self._number, len(grid.line_ends))
        return grid

    @cached_property
    def _rows(self) -> list[Any]:
        return self._reader.rows(self._number)

    def side(self, which: int) -> Values:
        """The keys, for 0, or the values."""
        sides = [pair[which] for pair in self._layouts]
        columns = [self._column(at, [side.shapes[at] for side in sides]) for at in sides[0].shapes]
        if not sides[0].tuple_type:
            return columns[0]
        if sides[0].names:
            return dict_column(list(map(to_column, columns)), sides[0].names)
        is_marked = any(side.tuple_type is Spread for side in sides)
        names = [f"_{at}" for at in range(len(columns))] if is_marked else []
        return tuple_column(list(map(to_column, columns)), self._size, names)

    def _column(self, at: int, shapes: list[Shape]) -> Values:
        """`shapes` has one for each of the block's types."""
        known = [shape for shape in shapes if shape != "none"]
        if not known:
            return pa.nulls(self._size)
        is_uniform = known.count(known[0]) == len(known)
        if at < 0:
            return self._repeated(self._reader.constant(at), shapes)
        if self._reader.format == "parquet":
            if is_uniform:
                return _from_stored(self._rows[at], known[0])
            column = self._rows[at]
            return self._by_shape(shapes, lambda rows, s: from_parquet(column.take(rows), s))
        if is_uniform and known[0] != JSON_STRING:
            return _from_text(self._text(at, known[0]), known[0])
        if all(shape in (JSON_STRING, JSON_VALUE) for shape in known):
            is_string = np.array([shape == JSON_STRING for shape in shapes])
            chosen = is_string.take(self._types.rows or np.zeros(self._size, int))
            text = self._text(at, JSON_VALUE)
            return json_column(
                change_rows(text, chosen, lambda t: json_literals(t.view(pa.string())))
            )
        cells, rows = self._reader.cells, self._rows
        return self._by_shape(
            shapes, lambda some, s: parse_cells(cells([rows[r] for r in some], at, s), s)
        )

    def _repeated(self, text: bytes | None, shapes: list[Shape]) -> Values:
        """A folder's cell, in every row."""
        if text is None:
            return pa.nulls(self._size)
        if shapes.count(shapes[0]) < len(shapes):
            return self._by_shape(shapes, lambda rows, s: parse_cells([text], s) * len(rows))
        one = pa.array([text], pa.binary())
        if shapes[0] in (JSON_STRING, JSON_VALUE):
            is_string = shapes[0] == JSON_STRING
            cell = json_column(json_literals(one.view(pa.string())) if is_string else one)
        else:
            cell = to_column(_from_text(one, shapes[0]))
        return cell.take(np.zeros(self._size, np.int32))

    def _by_shape(self, shapes: list[Shape], parse: Callable[[Any, Shape], Any]) -> list[Any]:
        kinds = self._types.rows or [0] * self._size
        self._reader.check_count(self._number, len(kinds))
        return by_type(kinds, lambda rows, kind: parse(rows, shapes[kind]))

    def _text(self, at: int, shape: Shape) -> Column:
        if self._reader.format == "csv":
            return self._csv_columns[at]
        if not self.grid:
            return pa.array(self._reader.cells(self._rows, at, shape), pa.binary())
        (text,) = self.grid.columns([at])
        return unescape(text, "tsv") if self._has_escapes else text

    @cached_property
    def _csv_columns(self) -> list[Column]:
        return self._reader.csv_columns(self._number)

    @cached_property
    def _has_escapes(self) -> bool:
        return self._reader.format == "tsv" and b"\\" in self.data


def _needs_arrow(shape: Shape) -> bool:
    return is_typed(shape) or shape in (JSON_STRING, JSON_VALUE)


def _from_stored(column: Column, shape: Shape) -> Values:
    """Parquet's own column, unless it has a wider type than these rows."""
    kind = type_of_shape(shape)
    if (is_typed(shape) and column.type != pa.string()) or (
        kind is not None and column.type == kind
    ):
        return carried(in_type(column, kind))
    return from_parquet(column, shape)


def _from_text(text: Column, shape: Shape) -> Values:
    if (kind := type_of_shape(shape)) is None:
        return parse_cells(text.to_pylist(), shape)
    if shape == "str" and not buffers.is_utf8(text):
        return parse_cells(text.to_pylist(), shape)
    try:
        return carried(parse_column(text, kind))
    except (ValueError, OverflowError):  # Such as for an int beyond 64 bits, or an aware datetime.
        return parse_cells(text.to_pylist(), shape)

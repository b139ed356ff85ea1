"""Reading one part's blocks as Python values. Only Parquet needs pyarrow, so `get` starts fast."""

import contextlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, partial
from itertools import chain, count, repeat, starmap
from typing import Any, NamedTuple

import msgspec

from spillmr.codec.cells import Shape, cell_of_literal, is_container, json_members, unescape_tsv
from spillmr.codec.keys import KeyTypeError
from spillmr.errors import DamagedError, brief
from spillmr.results.generation import Generation
from spillmr.results.manifest import Index, Manifest, Part, PartBlock, RowTypes, Span, T, decode
from spillmr.results.read.restoring import from_parquet, in_type, parse_cells
from spillmr.system.compression import decompressed
from spillmr.system.files import RangeFile

Row = list[Any]
"""Its cells: their text, or in JSON Lines their JSON."""

UNPARSABLE: tuple[type[Exception], ...] = (
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
    ArithmeticError,
    RecursionError,
    NotImplementedError,
    msgspec.DecodeError,
    KeyTypeError,
)
"""What parsing raises when cells are not of their shapes."""


def _is_spread(row_type: Any) -> bool:
    return isinstance(row_type, list) and row_type[0] == "cells"


def shapes_of(row_type: Any) -> list[Shape]:
    return row_type[1:] if _is_spread(row_type) else [row_type]


class Spread(tuple[Any, ...]):
    """A named tuple or dataclass read back. It goes over columns even if it holds containers."""

    _fields = ()


class Layout(NamedTuple):
    """Which of a row's cells make its key, or its value."""

    shapes: dict[int, Shape]
    """By the cell's position in the file. One that is not there has `~column`."""
    tuple_type: type[tuple[Any, ...]] | None
    """None for a lone cell."""
    names: list[str] | None = None
    """If the cells make a dict."""


class PartReader:
    """With `for_tables`, pairs come back so that they make the cells they were written as."""

    def __init__(
        self, directory: Generation, manifest: Manifest, part: Part, for_tables: bool = False
    ) -> None:
        self.part = part
        self.path = directory.path_of(part.name)
        self.format = manifest.output_format
        self.key_width = len(manifest.key_types)
        self._directory, self._has_column_types = directory, bool(manifest.column_types)
        self._marks_spread = for_tables and not manifest.named_columns
        self._compression, self._names = manifest.compression, manifest.columns
        self._gives_dicts = manifest.has_dicts and not for_tables
        self.has_keys = not manifest.values_only
        self.is_whole = not part.partition
        """Whether the file has all the columns."""
        self._partition_by = manifest.partition_by
        self._types: tuple[Span, RowTypes] | None = None
        self._parquet_footer: Any = None

    @cached_property
    def _unchecked_index(self) -> Index:
        return self._from_index(self.part.index, Index)

    @property
    def bounds(self) -> tuple[str, str]:
        """The first and the last key of a sorted part that has rows, without touching it."""
        if self.part.bounds:
            return self.part.bounds
        with self.parsing():
            return self._unchecked_index.blocks[0].first_key, self._unchecked_index.last_key

    @cached_property
    def index(self) -> Index:
        index = self._unchecked_index
        size = self._directory.size_of(self.part.name)
        if size != self.part.bytes:
            change = "is truncated" if size < self.part.bytes else "has grown"
            raise DamagedError(f"{self.path} {change}: it has {size} bytes, not {self.part.bytes}")
        if (records := sum(block.records for block in index.blocks)) != self.part.records:
            raise DamagedError(f"{self.path} has {records} records, not {self.part.records}")
        for span in filter(None, (index.header, index.footer)):
            span.read(self._directory, self.part.name)
        return index

    @cached_property
    def _in_folders(self) -> dict[int, bytes | None]:
        """By column, the text of the cells that the part's folders stand for."""
        both = zip(self._partition_by, self.part.partition, strict=True)
        return {self._names.index(n): None if v is None else v.encode() for n, v in both}

    def _from_index(self, span: Span, kind: type[T]) -> T:
        name = self.part.index_name
        return decode(span.read(self._directory, name), kind, self._directory.path_of(name))

    @property
    def blocks(self) -> list[PartBlock]:
        return self.index.blocks

    def data(self, number: int) -> bytes:
        """A block's bytes, unpacked if they are lines."""
        block = self.blocks[number]
        data = block.data.read(self._directory, self.part.name)
        with self.parsing():
            return decompressed(data, self._compression, block.unpacked)

    def types(self, number: int) -> RowTypes:
        span, known = self.blocks[number].types, self._types  # Threads may share a reader.
        if known is None or known[0] != span:
            known = self._types = span, self._from_index(span, RowTypes)
        return known[1]

    def _parquet_columns(self, number: int) -> list[Any]:
        import pyarrow as pa
        import pyarrow.parquet as pq

        from spillmr.codec.user_columns import shuffled_type

        self.data(number)  # Checks the bytes that Arrow is about to read.
        source = RangeFile(partial(self._directory.read, self.part.name), self.part.bytes)
        try:
            with pq.ParquetFile(source, metadata=self._parquet_footer, pre_buffer=False) as file:
                # A result may have thousands of parts, so it is not held after the last block.
                self._parquet_footer = file.metadata if number + 1 < len(self.blocks) else None
                table = file.read_row_group(number, use_threads=False)
            table.validate(full=True)
        except (pa.ArrowException, OSError) as error:
            raise DamagedError(f"{self.path} is damaged: {error}") from None
        columns = (column.combine_chunks() for column in table.columns)
        return [in_type(column, shuffled_type(column.type)) for column in columns]

    def csv_columns(self, number: int) -> list[Any]:
        from spillmr.results.read.csv_cells import csv_columns

        width = len(self._names) - len(self._in_folders)
        columns = csv_columns(self.data(number), width, self.types(number).empty)
        self.check_count(number, len(columns[0]))
        return columns

    @contextlib.contextmanager
    def parsing(self) -> Iterator[None]:
        """Checksums catch accidents; this catches an index that was rewritten to match."""
        try:
            yield
        except UNPARSABLE as error:
            raise DamagedError(f"{self.path} does not match its index: {brief(error)}") from None

    def layouts(self, key_type: Any, value_type: Any) -> tuple[Layout, Layout]:
        places = count()
        return self._layout(key_type, 0, places), self._layout(value_type, self.key_width, places)

    def _layout(self, side_type: Any, first_column: int, places: Iterator[int]) -> Layout:
        shapes, names, in_folders = {}, [], self._in_folders
        for column, shape in enumerate(shapes_of(side_type), first_column):
            if column in in_folders or (shape is None and self.format == "jsonl"):
                at = ~column
            elif self.format in ("parquet", "csv"):  # Other lines have only their own key's cells.
                at = column - sum(each < column for each in in_folders) if in_folders else column
            else:
                at = next(places)
            if not (self._gives_dicts and shape is None):
                shapes[at] = shape or "none"
                names += self._names[column : column + 1]
        if not _is_spread(side_type):
            return Layout(shapes, None)
        if self._gives_dicts and len(side_type) > 1:
            return Layout(shapes, tuple, names)
        is_marked = self._marks_spread and any(map(is_container, shapes.values()))
        return Layout(shapes, Spread if is_marked else tuple)

    def stored_shapes(self, key_type: Any, value_type: Any) -> list[Shape]:
        """Those of a line's cells, in TSV or text."""
        sides = enumerate(shapes_of(key_type)), enumerate(shapes_of(value_type), self.key_width)
        return [shape or "none" for at, shape in chain(*sides) if at not in self._in_folders]

    def constant(self, position: int) -> bytes | None:
        """The text of a cell that is not in the file."""
        return self._in_folders.get(~position)

    def stores_its_types(self, number: int) -> bool:
        """Whether Parquet's columns are the table's as they are: none holds encoded text."""
        if self.format != "parquet" or not (self._has_column_types and self.is_whole):
            return False
        shapes = (s for pair in self.types(number).types for side in pair for s in shapes_of(side))
        return not any(shape in ("escaped", "base64", "base64-str") for shape in shapes)

    def check_count(self, number: int, rows: int) -> None:
        if rows != (expected := self.blocks[number].records) or not rows:
            raise DamagedError(f"{self.path}: block {number} has {rows} rows, not {expected}")

    def pairs(self, number: int) -> tuple[list[Any], list[Any]]:
        """A block's keys and its values."""
        types = self.types(number)
        with self.parsing():
            rows = self.rows(number)
            layouts = list(starmap(self.layouts, types.types))

            def side(which: int) -> list[Any]:
                if types.rows is None:
                    return self._parsed(rows, None, layouts[0][which])
                return by_type(
                    types.rows, lambda some, n: self._parsed(rows, some, layouts[n][which])
                )

            return side(0), side(1)

    def _parsed(self, rows: list[Any], some: list[int] | None, layout: Layout) -> list[Any]:
        """The keys, or the values, of `some` rows that have one type, or of all."""
        if self.format == "parquet":
            size = len(some or rows[0])
        else:
            size = len(rows := [rows[row] for row in some] if some else rows)

        def column(at: int, shape: Shape) -> list[Any]:
            if at < 0:
                return parse_cells([self.constant(at)], shape) * size
            if self.format == "parquet":
                return from_parquet(rows[at].take(some) if some else rows[at], shape)
            return parse_cells(self.cells(rows, at, shape), shape)

        columns = list(starmap(column, layout.shapes.items()))
        if not layout.tuple_type:
            return columns[0]
        cells = zip(*columns, strict=True) if columns else repeat((), size)
        if layout.names is not None:
            return list(map(dict, map(zip, repeat(layout.names), cells)))
        return list(map(layout.tuple_type, cells))

    def cells(self, rows: list[Row], position: int, shape: Shape) -> list[bytes | None]:
        cells = [row[position] for row in rows]
        return list(map(cell_of_literal, cells, repeat(shape))) if self.format == "jsonl" else cells

    def rows(self, number: int) -> list[Any]:
        """A block's rows; or, of Parquet, its columns."""
        is_parquet, kinds = self.format == "parquet", self.types(number).rows
        rows = self._parquet_columns(number) if is_parquet else self._split_lines(number)
        self.check_count(number, len(rows[0] if is_parquet else rows))
        if kinds is not None:
            self.check_count(number, len(kinds))
        return rows

    def _split_lines(self, number: int) -> list[Row]:
        if self.format == "csv":
            columns = (column.to_pylist() for column in self.csv_columns(number))
            return list(map(list, zip(*columns, strict=True)))
        data, types = self.data(number), self.types(number)
        lines = data.split(b"\n")[:-1]
        if self.format == "jsonl":
            return [list(json_members(line).values()) for line in lines]
        if self.format == "text":
            shapes = list(starmap(self.stored_shapes, types.types))
            return list(map(_text_cells, lines, map(shapes.__getitem__, types.rows or repeat(0))))
        rows: list[Row] = list(map(bytes.split, lines, repeat(b"\t")))
        if b"\\" in data:
            return [[unescape_tsv(c) if b"\\" in c else c for c in row] for row in rows]
        return rows


def by_type(kinds: list[int], parse: Callable[[list[int], int], Iterable[Any]]) -> list[Any]:
    """The rows of each type are parsed together, and then put back in their order."""
    alike = defaultdict(list)
    for row, kind in enumerate(kinds):
        alike[kind].append(row)
    parsed = {kind: iter(parse(rows, kind)) for kind, rows in alike.items()}
    return [next(parsed[kind]) for kind in kinds]


def _text_cells(line: bytes, shapes: list[Shape]) -> Row:
    written = iter(line.split(b"\t", max(len(shapes) - shapes.count("none") - 1, 0)))
    return [None if shape == "none" else next(written, b"") for shape in shapes]

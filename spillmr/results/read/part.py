"""Reading one part's blocks as Python values. Only Parquet needs pyarrow, so `get` starts fast."""

import contextlib
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property, partial
from itertools import repeat
from typing import Any

import msgspec

from spillmr.codec.cells import PARSERS, Shape, is_container, parse_cell, unescape_tsv
from spillmr.codec.keys import KeyTypeError
from spillmr.errors import DamagedError, brief
from spillmr.results.generation import Generation
from spillmr.results.manifest import Index, Manifest, Part, PartBlock, RowTypes, Span, T, decode
from spillmr.system.files import RangeFile

Row = list[Any]
"""Its cells: their text, or for Parquet their stored values."""

UNPARSABLE: tuple[type[Exception], ...] = (
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
    ArithmeticError,
    RecursionError,
    msgspec.DecodeError,
    KeyTypeError,
)
"""What parsing raises when cells are not of their shapes."""

_decode_object = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


def is_spread(row_type: Any) -> bool:
    return isinstance(row_type, list) and row_type[0] == "cells"


def shapes_of(row_type: Any) -> list[Shape]:
    return row_type[1:] if is_spread(row_type) else [row_type]


class Spread(tuple[Any, ...]):
    """A named tuple or dataclass read back. It goes over columns even if it holds containers."""

    _fields = ()


class PartReader:
    """With `for_tables`, pairs come back so that they make the cells they were written as."""

    def __init__(
        self, directory: Generation, manifest: Manifest, part: Part, for_tables: bool = False
    ) -> None:
        self.part = part
        self.path = directory.path_of(part.name)
        self.format = manifest.output_format
        self.key_width = len(manifest.key_types)
        self._directory = directory
        self._marks_spread = for_tables and not manifest.named_columns
        self._types: tuple[Span, RowTypes] | None = None

    @cached_property
    def index(self) -> Index:
        index = self._from_index(self.part.index, Index)
        size = self._directory.size_of(self.part.name)
        if size != self.part.bytes:
            change = "is truncated" if size < self.part.bytes else "has grown"
            raise DamagedError(f"{self.path} {change}: it has {size} bytes, not {self.part.bytes}")
        if (records := sum(block.records for block in index.blocks)) != self.part.records:
            raise DamagedError(f"{self.path} has {records} records, not {self.part.records}")
        if index.footer:
            index.footer.read(self._directory, self.part.name)
        return index

    def _from_index(self, span: Span, kind: type[T]) -> T:
        name = self.part.index_name
        return decode(span.read(self._directory, name), kind, self._directory.path_of(name))

    @property
    def blocks(self) -> list[PartBlock]:
        return self.index.blocks

    def data(self, number: int) -> bytes:
        return self.blocks[number].data.read(self._directory, self.part.name)

    def types(self, number: int) -> RowTypes:
        span = self.blocks[number].types
        if self._types is None or self._types[0] != span:
            self._types = span, self._from_index(span, RowTypes)
        return self._types[1]

    @cached_property
    def _row_groups(self) -> Any:
        from spillmr.results.write.parquet import RowGroups

        read_at = partial(self._directory.read, self.part.name)
        return RowGroups(RangeFile(read_at, self.part.bytes), self.path)

    def parquet_columns(self, number: int) -> list[Any]:
        self.data(number)
        return self._row_groups.columns(number)

    @contextlib.contextmanager
    def parsing(self) -> Iterator[None]:
        """Checksums catch accidents; this catches an index that was rewritten to match."""
        try:
            yield
        except UNPARSABLE as error:
            raise DamagedError(f"{self.path} does not match its index: {brief(error)}") from None

    def tuple_type(self, row_type: Any) -> type[tuple[Any, ...]]:
        if self._marks_spread and is_spread(row_type) and any(map(is_container, row_type[1:])):
            return Spread
        return tuple

    def check_count(self, number: int, rows: int) -> None:
        if rows != (expected := self.blocks[number].records) or not rows:
            raise DamagedError(f"{self.path}: block {number} has {rows} rows, not {expected}")

    def pairs(self, number: int) -> tuple[list[Any], list[Any]]:
        """A block's keys and its values."""
        types = self.types(number)
        with self.parsing():
            rows = self._rows(number, types)
            self.check_count(number, len(rows))
            if types.rows is None:
                block = _ParsedBlock(self, types.types[0], rows)
                return block.keys(), block.values()
            return self._mixed_pairs(rows, types.types, types.rows)

    def _mixed_pairs(
        self, rows: list[Row], types: list[tuple[Any, Any]], kinds: list[int]
    ) -> tuple[list[Any], list[Any]]:
        """The rows of each type are decoded together, and then put back in their order."""
        alike = defaultdict(list)
        for row, kind in zip(rows, kinds, strict=True):
            alike[kind].append(row)
        keys, values = {}, {}
        for kind, some in alike.items():
            block = _ParsedBlock(self, types[kind], some)
            keys[kind], values[kind] = iter(block.keys()), iter(block.values())
        return [next(keys[kind]) for kind in kinds], [next(values[kind]) for kind in kinds]

    def _rows(self, number: int, types: RowTypes) -> list[Row]:
        if self.format == "parquet":
            columns = [column.to_pylist() for column in self.parquet_columns(number)]
            return list(map(list, zip(*columns, strict=True)))
        data = self.data(number)
        lines = data.split(b"\n")[:-1]
        if self.format == "jsonl":
            return [list(map(_json_cell, _decode_object(line).values())) for line in lines]
        if self.format == "text":
            kinds = types.rows or repeat(0)
            return [
                _text_cells(line, *types.types[k]) for line, k in zip(lines, kinds, strict=False)
            ]
        rows: list[Row] = list(map(bytes.split, lines, repeat(b"\t")))
        if b"\\" in data:
            return [[unescape_tsv(c) if b"\\" in c else c for c in row] for row in rows]
        return rows


class UniformBlock(ABC):
    """Rows of one type. It knows which cells make the key and which the value."""

    def __init__(self, reader: PartReader, row_type: tuple[Any, Any], size: int) -> None:
        self.reader, self.size = reader, size
        self.key_type, self.value_type = row_type

    def keys(self) -> Any:
        return self._side(self.key_type, 0)

    def values(self) -> Any:
        # Parquet has a column for each cell of the widest key; a line has only its own key's.
        is_padded = self.reader.format == "parquet"
        start = self.reader.key_width if is_padded else len(shapes_of(self.key_type))
        return self._side(self.value_type, start)

    def _side(self, side_type: Any, start: int) -> Any:
        columns = [self._column(at, shape) for at, shape in enumerate(shapes_of(side_type), start)]
        return self._tuples(columns, side_type) if is_spread(side_type) else columns[0]

    @abstractmethod
    def _column(self, position: int, shape: Shape) -> Any: ...

    @abstractmethod
    def _tuples(self, columns: list[Any], side_type: Any) -> Any: ...


class _ParsedBlock(UniformBlock):
    """In lists of Python values."""

    def __init__(self, reader: PartReader, row_type: tuple[Any, Any], rows: list[Row]) -> None:
        super().__init__(reader, row_type, len(rows))
        self._rows = rows

    def _column(self, position: int, shape: Shape) -> list[Any]:
        cells = [row[position] for row in self._rows]
        if self.reader.format == "parquet":
            return [_from_parquet(cell, shape) for cell in cells]
        return parse_cells(cells, shape)

    def _tuples(self, columns: list[Any], side_type: Any) -> list[Any]:
        if not columns:
            return [()] * self.size
        return list(map(self.reader.tuple_type(side_type), zip(*columns, strict=True)))


def parse_cells(cells: list[Any], shape: Shape) -> list[Any]:
    if isinstance(shape, str) and None not in cells:
        return list(map(PARSERS[shape], cells))
    return list(map(parse_cell, cells, repeat(shape)))


def _json_cell(raw: msgspec.Raw) -> bytes | None:
    text = bytes(raw)
    if text[:1] == b'"':
        return msgspec.json.decode(text).encode()
    return None if text == b"null" else text


def _text_cells(line: bytes, key_type: Any, value_type: Any) -> Row:
    shapes = shapes_of(key_type) + shapes_of(value_type)
    written = iter(line.split(b"\t", max(len(shapes) - shapes.count("none") - 1, 0)))
    return [None if shape == "none" else next(written, b"") for shape in shapes]


def _from_parquet(stored: Any, shape: Shape) -> Any:
    if isinstance(stored, str) and shape != "str":
        return parse_cell(stored.encode(), shape)
    return int(stored) if shape == "int" and stored is not None else stored

"""Reading a result in columns: blocks as batches, and all parts merged in key order."""

import contextlib
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from typing import Any

import pyarrow as pa

from spillmr.codec import buffers
from spillmr.codec.buffers import Column
from spillmr.codec.cell_columns import scalar_shape
from spillmr.codec.cells import parse_cell
from spillmr.codec.columns import Values, to_column, tuple_column
from spillmr.codec.delimited import Grid, split_lines
from spillmr.codec.key_columns import encode_keys
from spillmr.results.read.part import PartReader, is_spread, shapes_of
from spillmr.results.write.writer import Pairs
from spillmr.shuffle.merge import Merger, merge
from spillmr.shuffle.rows import Rows, SortedRows
from spillmr.shuffle.runs import Storage
from spillmr.shuffle.stores import LocalDisk
from spillmr.system.units import KIB, MIB
from spillmr.system.workspace import Workspace, cache_root

_MERGE_BYTES = 32 * MIB
_BLOCKS_AHEAD = 16
_PARQUET_BLOCK_BYTES = 2 * MIB
_LINES_BLOCK_BYTES = 256 * KIB


class _Cells:
    """A block whose rows share one type, with columns made on demand."""

    def __init__(self, reader: PartReader, number: int) -> None:
        types = reader.types(number)
        self.key_type, self.value_type = types.types[0]
        self._size = reader.blocks[number].records
        self._value_start = len(shapes_of(self.key_type))
        self.grid: Grid | None = None
        self._stored: list[Column] | None = None
        shapes = shapes_of(self.key_type) + shapes_of(self.value_type)
        if types.rows is not None or any(reader.tuple_type(t) is not tuple for t in types.types[0]):
            return
        if reader.format == "parquet":
            self._stored, self._value_start = reader.parquet_columns(number), reader.key_width
            stored = (
                self._stored[: len(shapes_of(self.key_type))] + self._stored[reader.key_width :]
            )
            if any(scalar_shape(c.type) != s for c, s in zip(stored, shapes, strict=False)):
                self._stored = None
        elif reader.format == "text" and self.key_type != "none":
            width = len(shapes) - shapes.count("none")
            self.grid = Grid.of(reader.data(number), ord("\t" if width > 1 else "\n"), width or 1)
        elif reader.format == "tsv" and shapes and b"\\" not in (data := reader.data(number)):
            self.grid = Grid.of(data, ord("\t"), len(shapes))
        if self.grid is not None:
            reader.check_count(number, len(self.grid.line_ends))
        elif self._stored is not None:
            reader.check_count(number, len(self._stored[0]))

    @property
    def usable(self) -> bool:
        return self.grid is not None or self._stored is not None

    def keys(self) -> Values:
        return self._side(self.key_type, 0)

    def values(self) -> Values:
        return self._side(self.value_type, self._value_start)

    def _side(self, row_type: Any, start: int) -> Values:
        columns = [self._column(at, shape) for at, shape in enumerate(shapes_of(row_type), start)]
        if is_spread(row_type):
            return tuple_column(list(map(to_column, columns)), self._size)
        return columns[0]

    def _column(self, position: int, shape: Any) -> Values:
        if self._stored is not None:
            return self._stored[position]
        if shape == "none":
            return pa.nulls(self._size)
        assert self.grid is not None
        (text,) = self.grid.columns([position])
        if shape == "bytes":
            return text
        if shape == "str" and buffers.is_utf8(text):
            return text.view(pa.string())
        if shape in ("int", "float"):
            with contextlib.suppress(pa.ArrowInvalid):  # An int beyond 64 bits.
                return text.view(pa.string()).cast(pa.int64() if shape == "int" else pa.float64())
        return [parse_cell(cell, shape) for cell in text.to_pylist()]


def block_pairs(reader: PartReader, number: int) -> Pairs:
    with reader.parsing():
        cells = _Cells(reader, number)
        if not cells.usable:
            return Pairs(*reader.pairs(number))
        return Pairs(cells.keys(), cells.values())


def _pair_rows(reader: PartReader, number: int) -> Rows:
    keys, values, _ = block_pairs(reader, number)
    encoded, originals = encode_keys(keys)
    return Rows.of(encoded, to_column(values), originals)


def _line_rows(reader: PartReader, number: int) -> Rows:
    with reader.parsing():
        cells = _Cells(reader, number)
        if cells.grid is not None:
            # Text is its own key bytes, and is only copied here, so it need not be validated.
            is_text = cells.key_type == "str"
            keys = cells.grid.columns([0])[0] if is_text else encode_keys(cells.keys())[0]
            return Rows.of(keys, cells.grid.lines())
        return Rows.of(encode_keys(reader.pairs(number)[0])[0], split_lines(reader.data(number)))


def _merged(
    readers: list[PartReader], rows_of: Callable[[PartReader, int], Rows]
) -> Iterator[SortedRows]:
    with ThreadPoolExecutor(1) as parser:
        filled = [reader for reader in readers if reader.part.records]
        ahead = _BLOCKS_AHEAD // len(readers)
        yield from _merge_runs([_run(r, rows_of, parser, ahead) for r in filled], readers)


def _run(
    reader: PartReader, rows_of: Callable[[PartReader, int], Rows], parser: Executor, ahead: int
) -> Iterator[Rows]:
    """A part's blocks. Parsing is half the work, and numpy lets another thread do it meanwhile."""
    parsing: deque[Future[Rows]] = deque()
    for number in range(len(reader.blocks)):
        parsing.append(parser.submit(rows_of, reader, number))
        if len(parsing) > ahead:
            yield parsing.popleft().result()
    while parsing:
        yield parsing.popleft().result()


def _merge_runs(runs: list[Iterator[Rows]], readers: list[PartReader]) -> Iterator[SortedRows]:
    block_bytes = _PARQUET_BLOCK_BYTES if readers[0].format == "parquet" else _LINES_BLOCK_BYTES
    fan_in = _MERGE_BYTES // block_bytes
    if len(runs) <= fan_in or sum(reader.part.bytes for reader in readers) < _MERGE_BYTES // 8:
        yield from merge(runs, _MERGE_BYTES)
        return
    with Workspace(cache_root()) as workspace:
        storage = Storage(LocalDisk(), workspace.path, 128 * KIB)
        yield from Merger(storage, fan_in, _MERGE_BYTES).merge(runs)


def merged_pairs(readers: list[PartReader]) -> Iterator[Pairs]:
    for batch in _merged(readers, _pair_rows):
        rows = batch.gathered()
        yield Pairs(rows.decoded_keys(), rows.values)


def merged_lines(readers: list[PartReader]) -> Iterator[Any]:
    """The parts' own bytes, with their lines in key order. Values are never parsed."""
    for batch in _merged(readers, _line_rows):
        yield buffers.bytes_of(batch.values())

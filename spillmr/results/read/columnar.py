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
from spillmr.codec.cells import Shape
from spillmr.codec.columns import Values, to_column, tuple_column
from spillmr.codec.delimited import Grid, split_lines
from spillmr.codec.key_columns import encode_keys
from spillmr.results.read.part import PartReader, UniformBlock, parse_cells, shapes_of
from spillmr.results.write.writer import Pairs
from spillmr.shuffle.merge import Merger
from spillmr.shuffle.rows import Rows, SortedRows
from spillmr.shuffle.runs import Storage
from spillmr.shuffle.stores import LocalDisk
from spillmr.system import tuning
from spillmr.system.units import KIB
from spillmr.system.workspace import Workspace, cache_root


class _StoredBlock(UniformBlock):
    """In a row group's own columns."""

    def __init__(self, reader: PartReader, row_type: tuple[Any, Any], stored: list[Column]) -> None:
        super().__init__(reader, row_type, len(stored[0]))
        self._stored = stored

    def _column(self, position: int, shape: Shape) -> Values:
        return self._stored[position]

    def _tuples(self, columns: list[Any], side_type: Any) -> Values:
        return tuple_column(columns, self.size)


class _GridBlock(UniformBlock):
    """In columns cut from lines, each only when it is asked for."""

    def __init__(self, reader: PartReader, row_type: tuple[Any, Any], grid: Grid) -> None:
        super().__init__(reader, row_type, len(grid.line_ends))
        self.grid = grid

    def _column(self, position: int, shape: Shape) -> Values:
        if shape == "none":
            return pa.nulls(self.size)
        (text,) = self.grid.columns([position])
        if shape == "bytes":
            return text
        if shape == "str" and buffers.is_utf8(text):
            return text.view(pa.string())
        if shape in ("int", "float"):
            with contextlib.suppress(pa.ArrowInvalid):  # An int beyond 64 bits.
                return text.view(pa.string()).cast(pa.int64() if shape == "int" else pa.float64())
        return parse_cells(text.to_pylist(), shape)

    def _tuples(self, columns: list[Any], side_type: Any) -> Values:
        return tuple_column(list(map(to_column, columns)), self.size)


def _in_columns(reader: PartReader, number: int) -> UniformBlock | None:
    """None if the block must be parsed in Python: its types are mixed, or its cells escaped."""
    types = reader.types(number)
    key_type, value_type = row_type = types.types[0]
    if types.rows is not None or any(reader.tuple_type(side) is not tuple for side in row_type):
        return None
    shapes = shapes_of(key_type) + shapes_of(value_type)
    block: UniformBlock
    if reader.format == "parquet":
        stored = reader.parquet_columns(number)
        used = stored[: len(shapes_of(key_type))] + stored[reader.key_width :]
        if any(scalar_shape(c.type) != shape for c, shape in zip(used, shapes, strict=False)):
            return None
        block = _StoredBlock(reader, row_type, stored)
    elif (grid := _grid(reader, number, key_type, shapes)) is not None:
        block = _GridBlock(reader, row_type, grid)
    else:
        return None
    reader.check_count(number, block.size)
    return block


def _grid(reader: PartReader, number: int, key_type: Any, shapes: list[Shape]) -> Grid | None:
    if reader.format == "text" and key_type != "none":
        width = len(shapes) - shapes.count("none")
        return Grid.of(reader.data(number), ord("\t" if width > 1 else "\n"), width or 1)
    if reader.format == "tsv" and shapes and b"\\" not in (data := reader.data(number)):
        return Grid.of(data, ord("\t"), len(shapes))
    return None


def block_pairs(reader: PartReader, number: int) -> Pairs:
    with reader.parsing():
        block = _in_columns(reader, number)
        return Pairs(block.keys(), block.values()) if block else Pairs(*reader.pairs(number))


def _pair_rows(reader: PartReader, number: int) -> Rows:
    keys, values, _ = block_pairs(reader, number)
    encoded, originals = encode_keys(keys)
    return Rows.of(encoded, to_column(values), originals)


def _line_rows(reader: PartReader, number: int) -> Rows:
    with reader.parsing():
        if isinstance(block := _in_columns(reader, number), _GridBlock):
            # Text is its own key bytes, and is only copied here, so it need not be validated.
            is_text = block.key_type == "str"
            keys = block.grid.columns([0])[0] if is_text else encode_keys(block.keys())[0]
            return Rows.of(keys, block.grid.lines())
        return Rows.of(encode_keys(reader.pairs(number)[0])[0], split_lines(reader.data(number)))


@contextlib.contextmanager
def _as_runs(
    readers: list[PartReader], rows_of: Callable[[PartReader, int], Rows]
) -> Iterator[tuple[list[Iterator[Rows]], Merger]]:
    """The parts as runs, and a merger for them, which has scratch only if it will need some."""
    block_bytes = (
        tuning.PARSED_PARQUET_BLOCK if readers[0].format == "parquet" else tuning.PARSED_LINES_BLOCK
    )
    filled = [reader for reader in readers if reader.part.records]
    is_small = sum(reader.part.bytes for reader in filled) < tuning.RESULT_MERGE_BYTES // 8
    fan_in = len(filled) if is_small else tuning.RESULT_MERGE_BYTES // block_bytes
    with ThreadPoolExecutor(1) as parser, contextlib.ExitStack() as stack:
        scratch = stack.enter_context(Workspace(cache_root())).path if len(filled) > fan_in else ""
        runs = [
            _run(each, rows_of, parser, tuning.BLOCKS_PARSED_AHEAD // len(readers))
            for each in filled
        ]
        yield (
            runs,
            Merger(Storage(LocalDisk(), scratch, 128 * KIB), fan_in, tuning.RESULT_MERGE_BYTES),
        )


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


def merged_pairs(runs: list[Iterator[Rows]], merger: Merger) -> Iterator[Pairs]:
    """Sorted runs of a result's rows as its pairs, in key order. It holds no batch that it gave."""
    return map(Pairs.of, map(SortedRows.gathered, merger.merge(runs)))


def merged_parts(readers: list[PartReader]) -> Iterator[Pairs]:
    with _as_runs(readers, _pair_rows) as (runs, merger):
        yield from merged_pairs(runs, merger)


def merged_lines(readers: list[PartReader]) -> Iterator[Any]:
    """The parts' own bytes, with their lines in key order. Values are never parsed."""
    with _as_runs(readers, _line_rows) as (runs, merger):
        for batch in merger.merge(runs):
            yield buffers.bytes_of(batch.values())

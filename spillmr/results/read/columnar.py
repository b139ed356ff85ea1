"""Reading a result in columns: blocks as batches, and all parts merged in key order."""

import contextlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from functools import partial
from typing import Any

from spillmr.codec.columns import Values, field_names, is_tuples, to_column
from spillmr.codec.columns.layout import Tag, tagged
from spillmr.codec.delimited import split_lines
from spillmr.codec.key_columns import encode_keys
from spillmr.results.read.block import Block
from spillmr.results.read.part import PartReader, Spread
from spillmr.results.write.writer import Pairs
from spillmr.shuffle.merge import Merger
from spillmr.shuffle.rows import Rows, SortedRows
from spillmr.shuffle.runs import Storage
from spillmr.shuffle.stores import LocalDisk
from spillmr.system import tuning
from spillmr.system.units import KIB
from spillmr.system.workspace import Workspace, cache_root


def block_pairs(reader: PartReader, number: int) -> Pairs:
    with reader.parsing():
        block = Block(reader, number)
        return Pairs(*map(block.side, (0, 1)) if block.is_regular else reader.pairs(number))


def _pair_rows(reader: PartReader, number: int) -> Rows:
    keys, values = map(_staying_spread, block_pairs(reader, number)[:2])
    encoded, originals = encode_keys(keys)
    return Rows.of(encoded, to_column(values), originals)


def _staying_spread(side: Values) -> Values:
    """The names that mark tuples as spread would be lost in a merge with other blocks' types."""
    is_marked = not isinstance(side, list) and is_tuples(side) and field_names(side)
    return tagged(Tag.RECORD, side, Spread) if is_marked else side


def line_rows(reader: PartReader, number: int) -> Rows:
    with reader.parsing():
        block = Block(reader, number)
        keys = block.side(0) if block.is_regular else reader.pairs(number)[0]
        lines = block.grid.lines() if block.is_regular and block.grid else split_lines(block.data)
        return Rows.of(encode_keys(keys)[0], lines)


@contextlib.contextmanager
def as_runs(
    readers: list[PartReader], rows_of: Callable[[PartReader, int], Rows]
) -> Iterator[tuple[list[Iterator[Rows]], Merger]]:
    """The parts as runs, and a merger for them, which has scratch only if it will need some."""
    is_parquet = readers[0].format == "parquet"
    block_bytes = tuning.PARSED_PARQUET_BLOCK if is_parquet else tuning.PARSED_LINES_BLOCK
    filled = [reader for reader in readers if reader.part.records]
    is_small = sum(reader.part.size for reader in filled) < tuning.RESULT_MERGE_BYTES // 8
    fan_in = len(filled) if is_small else tuning.RESULT_MERGE_BYTES // block_bytes
    with ThreadPoolExecutor(1) as parser, contextlib.ExitStack() as stack:
        scratch = stack.enter_context(Workspace(cache_root())).path if len(filled) > fan_in else ""
        storage = Storage(LocalDisk(), scratch, 128 * KIB)
        ahead = tuning.BLOCKS_PARSED_AHEAD // len(readers)
        # Parsing is half the work, and numpy lets another thread do it meanwhile.
        runs = [map_ahead(parser, partial(rows_of, r), range(len(r.blocks)), ahead) for r in filled]
        yield runs, Merger(storage, fan_in, tuning.RESULT_MERGE_BYTES)


def map_ahead(
    pool: Executor, function: Callable[[Any], Any], items: Iterable[Any], ahead: int
) -> Iterator[Any]:
    """Unlike the pool's own `map`, it has only so many results on their way."""
    pending: deque[Future[Any]] = deque()
    for item in items:
        pending.append(pool.submit(function, item))
        if len(pending) > ahead:
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()


def merged_parts(readers: list[PartReader]) -> Iterator[Pairs]:
    with as_runs(readers, _pair_rows) as (runs, merger):
        yield from map(Pairs.of, map(SortedRows.gathered, merger.merge(runs)))

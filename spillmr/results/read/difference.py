"""What differs between two results, in bounded memory.

Rows are compared as their TSV lines, so the results' formats and partitioning do not matter, and
neither does the order of one key's rows. Sorted parts are first merged, which settles the usual
key: one that has at most one row on each side. What is left is sorted again, by key and line, with
each key's *marks* in front to tell which sides have it at all:

    key   order       side
    ant   mark        old, new
    ant   "ant\\t5"    old          changed from
    ant   "ant\\t6"    new          changed to
    bee   mark        new
    bee   "bee\\t9"    new          added
    cat   "added\\t..." settled
"""

from collections import Counter
from collections.abc import Iterator
from itertools import chain, groupby, repeat
from operator import itemgetter
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spillmr.codec import buffers
from spillmr.codec.buffers import Column
from spillmr.codec.cells import spell_cell
from spillmr.codec.columns import Values, to_python
from spillmr.codec.delimited import split_lines
from spillmr.codec.key_columns import encode_keys
from spillmr.codec.keys import KeyTypeError
from spillmr.results.read.columnar import block_pairs
from spillmr.results.read.lookup import bytes_if_a_key
from spillmr.results.read.part import PartReader
from spillmr.results.read.ranking import column_of
from spillmr.results.read.result import Result
from spillmr.shuffle.merge import Merger
from spillmr.shuffle.rows import Rows, SortedRows
from spillmr.shuffle.runs import Storage
from spillmr.shuffle.spiller import Combining, Layout, Spiller, TableSizes
from spillmr.shuffle.stores import LocalDisk
from spillmr.system import tuning
from spillmr.system.workspace import Workspace, cache_root

_OLD, _SETTLED, _NEW = -1, 0, 1
_KINDS = {(_NEW,): "added", (_OLD,): "removed", (_OLD, _NEW): "changed"}
_LABELS = {
    "added": (b"added\t", b"added\t"),
    "removed": (b"removed\t", b"removed\t"),
    "changed": (b"changed from\t", b"changed to\t"),
}
"""For a line of the old result, and of the new."""
_NOT_A_KEY = b"\xff"
"""Before the text of what a reducer yielded as a key, though it has no place in the key order."""


def differences(old: Result, new: Result, keys: Counter[str]) -> Iterator[bytes]:
    """Labelled lines, one for each row that only one side has. `keys` counts the keys by kind."""
    sides = ((old, _OLD), (new, _NEW))
    parts = [(each, reader, side) for each, side in sides for reader in each.readers(None, True)]
    runs = [_rows_of(*part) for part in parts]
    with Workspace(cache_root()) as scratch:
        room = tuning.RESULT_MERGE_BYTES
        storage = Storage(LocalDisk(), scratch.path, room // tuning.PLANNED_FAN_IN)
        merger = Merger(storage, room // tuning.PARSED_PARQUET_BLOCK, room)
        spiller = Spiller(storage, Layout(), Combining(), TableSizes(room, room, room))
        if all(reader.part.sorted or not reader.part.records for _, reader, _ in parts):
            runs = [(_unsettled(batch, spiller, keys) for batch in merger.merge(runs))]
        for rows in filter(len, chain.from_iterable(runs)):
            lines, side = rows.values.flatten()
            spiller.add(Rows.of(rows.keys, side, order=pa.repeat(b"", len(rows))))
            spiller.add(Rows.of(rows.keys, side, order=lines))
        batches = merger.merge(list(map(storage.read, spiller.close())))
        for _, group in groupby(chain.from_iterable(map(_triples, batches)), itemgetter(0)):
            yield from _lines_of_a_key(group, keys)


def _rows_of(result: Result, reader: PartReader, side: int) -> Iterator[Rows]:
    for block in range(len(reader.blocks)):
        pairs = block_pairs(reader, block)
        if reader.format == "tsv" and reader.is_whole:
            lines = split_lines(reader.data(block))
        else:
            lines = split_lines(b"".join(result.render_batches([pairs], "tsv")))
        keys = pairs.keys if reader.has_keys else column_of(pairs.values, 0)
        sides = np.full(len(lines), side, np.int64)
        yield Rows.of(_key_bytes(keys), pa.StructArray.from_arrays([lines, sides], ["0", "1"]))


def _key_bytes(keys: Values) -> Column:
    try:
        return encode_keys(keys)[0]
    except KeyTypeError:
        return pa.array(map(_bytes_of_any_key, to_python(keys)), pa.binary())


def _bytes_of_any_key(key: Any) -> bytes:
    encoded = bytes_if_a_key(key)
    return _NOT_A_KEY + (spell_cell(key, raw=True)[0] or b"") if encoded is None else encoded


def _unsettled(batch: SortedRows, spiller: Spiller, keys: Counter[str]) -> Rows:
    """The first and last keys are among them, as they may have more rows in other batches."""
    rows, heads, sizes = batch.gathered(), batch.starts[1:-1], np.diff(batch.starts[1:])
    lines, sides = rows.values.field(0), rows.values.field(1).to_numpy()
    singles, pairs = heads[sizes == 1], heads[sizes == 2]
    pairs = pairs[sides.take(pairs) != sides.take(pairs + 1)]
    differ = pc.not_equal(buffers.take(lines, pairs), buffers.take(lines, pairs + 1))
    changed = pairs[differ.to_numpy(zero_copy_only=False)]
    new_is_first = sides.take(changed) == _NEW
    shown = {
        "added": [singles[sides.take(singles) == _NEW]],
        "removed": [singles[sides.take(singles) == _OLD]],
        "changed": [changed + new_is_first, changed + ~new_is_first],
    }
    for kind, at in shown.items():
        if count := len(at[0]):
            keys[kind] += count
            labelled = zip(_LABELS[kind], (buffers.take(lines, each) for each in at), strict=False)
            text = buffers.join(list(chain.from_iterable(labelled)))
            settled = pa.array(np.full(count, _SETTLED, np.int64))
            spiller.add(Rows.of(buffers.take(rows.keys, at[0]), settled, order=text))
    return rows.take(np.delete(np.arange(len(rows)), np.concatenate([singles, pairs, pairs + 1])))


def _triples(batch: SortedRows) -> Iterator[tuple[bytes, bytes, int]]:
    rows = batch.gathered()
    return zip(*map(to_python, (rows.keys, rows.order, rows.values)), strict=True)


def _lines_of_a_key(
    rows: Iterator[tuple[bytes, bytes, int]], keys: Counter[str]
) -> Iterator[bytes]:
    if (first := next(rows))[2] == _SETTLED:
        yield first[1]
        return
    rows = chain([first], rows)
    by_line = ((line, map(itemgetter(2), same)) for line, same in groupby(rows, itemgetter(1)))
    kind, differs = _KINDS[tuple(sorted(set(next(by_line)[1])))], False
    labels, waiting = _LABELS[kind], b""
    for line, sides in by_line:
        surplus = sum(sides)
        differs |= surplus != 0
        yield from repeat(labels[0] + line, -surplus)
        if surplus > 0:
            # One line waits, so that the usual change reads "from" and then "to".
            yield waiting
            yield from repeat(waiting := labels[1] + line, surplus - 1)
    yield waiting
    keys[kind] += differs

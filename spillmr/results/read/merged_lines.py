"""Sorted parts' own lines in key order, as `cat` prints them. Values are never parsed.

The index cuts the keys into ranges of a few blocks, which threads merge independently.
"""

import os
from bisect import bisect_left
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from spillmr.codec import buffers
from spillmr.codec.buffers import Numbers
from spillmr.codec.delimited import Grid
from spillmr.codec.keys import encode_key
from spillmr.results.read.columnar import as_runs, line_rows, map_ahead
from spillmr.results.read.part import PartReader, shapes_of
from spillmr.shuffle.rows import Rows
from spillmr.shuffle.sort import sort_bytes, sort_rows
from spillmr.system import tuning
from spillmr.system.machine import usable_cores

_TAB = ord("\t")


class _Range(NamedTuple):
    low: bytes
    high: bytes | None
    blocks: list[tuple[PartReader, range]]
    """Those of each part that may hold its keys."""

    def size(self) -> int:
        return sum(reader.blocks[n].size for reader, some in self.blocks for n in some)

    def among(self, rows: range, key: Callable[[int], bytes]) -> range:
        """Which of these sorted rows it has."""
        stop = None if self.high is None else bisect_left(rows, self.high, key=key)
        return rows[bisect_left(rows, self.low, key=key) : stop]


def merged_lines(readers: list[PartReader]) -> Iterator[Any]:
    readers = [reader for reader in readers if reader.part.records]
    are_few = len(readers) * tuning.PART_BLOCK < tuning.LARGEST_MERGED_RANGE
    ranges = _ranges(readers) if are_few else []
    if not ranges or max(map(_Range.size, ranges)) > tuning.LARGEST_MERGED_RANGE:
        # Many parts, long rows or one key in many blocks: only a streaming merge bounds these.
        with as_runs(readers, line_rows) as (runs, merger):
            for batch in merger.merge(runs):
                yield buffers.bytes_of(batch.values())
        return
    threads = min(usable_cores(), tuning.MOST_MERGING_THREADS)
    with ThreadPoolExecutor(threads) as pool:
        yield from map_ahead(pool, _merged, ranges, threads)


def _ranges(readers: list[PartReader]) -> list[_Range]:
    firsts = []
    for reader in readers:
        with reader.parsing():
            firsts.append([bytes.fromhex(block.first_key) for block in reader.blocks])
    step = tuning.BLOCKS_IN_A_MERGED_RANGE
    bounds = sorted(key for keys in firsts for key in keys)[step::step]

    def blocks(keys: list[bytes], low: bytes, high: bytes | None) -> range:
        stop = len(keys) if high is None else bisect_left(keys, high)
        return range(max(bisect_left(keys, low) - 1, 0), stop)

    edges: list[Any] = [*dict.fromkeys([b"", *bounds]), None]
    return [
        _Range(*ends, [(r, blocks(keys, *ends)) for r, keys in zip(readers, firsts, strict=True)])
        for ends in pairwise(edges)
    ]


def _merged(keys: _Range) -> Any:
    if (key_type := _text_key_type(keys)) and (lines := _as_text(keys, key_type)) is not None:
        return lines
    pieces = []
    for reader, numbers in keys.blocks:
        for rows in (line_rows(reader, number) for number in numbers):
            if mine := keys.among(range(len(rows)), buffers.value_reader(rows.keys)):
                pieces.append(rows.slice(mine.start, mine.stop))
    if not pieces:
        return b""
    return buffers.bytes_of(sort_rows(Rows.concat(pieces), len(pieces)).values())


def _text_key_type(keys: _Range) -> Any:
    """The one type of all the keys, if they are TSV cells of text and no two parts share a key."""
    if not all(reader.format == "tsv" and reader.part.placed for reader, _ in keys.blocks):
        return None
    found = [key for r, some in keys.blocks for n in some for key, _ in r.types(n).types]
    if not found or found.count(found[0]) < len(found):
        return None
    shapes = shapes_of(found[0])
    return found[0] if shapes and shapes.count("str") == len(shapes) else None


def _as_text(keys: _Range, key_type: Any) -> Numbers | None:
    """Lines sort as their keys do, unless those have escapes or bytes that come before a tab."""
    blocks = [reader.data(n) for reader, some in keys.blocks for n in some]
    has_escapes, width = any(b"\\" in block for block in blocks), len(shapes_of(key_type))
    data = np.concatenate([np.frombuffer(block, np.uint8) for block in blocks])
    del blocks
    if data.min(initial=_TAB) < _TAB:
        return None
    if has_escapes and buffers.holds_any(Grid(data, b"\t").cut(width)[0], b"\\"):
        return None
    lines = Grid(data, b"").lines()
    line, start = buffers.value_reader(lines), 0
    runs: list[range] = []
    counts = [sum(reader.blocks[n].records for n in some) for reader, some in keys.blocks]
    if sum(counts) != len(lines):
        return None

    def key(row: int) -> bytes:
        cells = line(row)[:-1].split(b"\t", width)[:width]
        if key_type == "str":
            return cells[0]
        return encode_key(tuple(cell.decode("utf-8", "surrogatepass") for cell in cells))

    for count in counts:
        runs += filter(None, [keys.among(range(start, start := start + count), key)])
    if not runs:
        return data[:0]
    extremes: list[Any] = [line(run[end]) for run in runs for end in (0, -1)]
    shared = len(os.path.commonprefix(extremes))
    rows = np.concatenate([np.arange(run.start, run.stop, dtype=np.int32) for run in runs])
    if len(runs) > 1:
        rows = _merge(lines, rows, [len(run) for run in runs], shared, width)
    return buffers.bytes_of(lines.take(rows))


def _merge(lines: Any, rows: Numbers, sizes: list[int], shared: int, width: int) -> Numbers:
    """Rows, in runs of these sizes, by the 8 bytes after those that are `shared`; then by key."""
    words = buffers.unmasked_words(
        buffers.bytes_of(lines)[shared:], buffers.offsets_of(lines)[rows]
    )
    for run in np.split(words, np.cumsum(sizes[:-1])):
        # A short key's word ends in its value, which must not reorder that key's rows.
        if (run[1:] < run[:-1]).any():
            np.maximum.accumulate(run, out=run)
    moves = words.argsort(kind="stable")
    words, rows = words.take(moves), rows.take(moves)
    if (ties := words[1:] == words[:-1]).any():
        tied = np.flatnonzero(np.append(ties, False) | np.append(False, ties))
        heads, _ = Grid(buffers.bytes_of(lines.take(rows[tied])), b"\t").cut(width)
        rows[tied] = rows[tied].take(sort_bytes(heads, None, shared)[0])
    return rows

"""A k-way merge that moves blocks, not records.

Runs are ranked in input order. Each run's *frontier* is the last key loaded from it. A step loads
blocks, always for the run with the smallest frontier, until it has a batch's worth. With (K, r)
then the smallest frontier and its rank, no unread row can come before the keys below K, nor before
K itself in runs up to rank r. Those rows are cut from every run and sorted as one batch.

    rank 0 loaded: a c d      frontier (d, 0)
    rank 1 loaded: b c        frontier (c, 1), the smallest: its next block may hold more c
    rank 2 loaded: a c e      frontier (e, 2)
    batch: a0 a2 b1 c0 c1     c2 waits, or it would overtake rank 1's later c
"""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeAlias

from sortedcontainers import SortedList

from spillmr.shuffle.rows import Rows, SortedRows
from spillmr.shuffle.runs import Spill, Storage
from spillmr.shuffle.sort import sort_rows
from spillmr.units import MIB, clamp

Run: TypeAlias = Iterator[Rows]
Position: TypeAlias = tuple[bytes, ...]

_SMALLEST_BATCH = 3 * MIB


class _Cursor:
    """The loaded rows of one run."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._loaded: list[Rows] = []

    def load(self) -> Rows | None:
        rows = next(self._run, None)
        if rows is not None:
            self._loaded.append(rows)
        return rows

    def cut(self, bound: Position | None, inclusive: bool) -> list[Rows]:
        """Remove and return the rows before `bound`. Only the last block can pass it."""
        taken, self._loaded = self._loaded, []
        if bound is None or not taken:
            return taken
        last = taken.pop()
        search = bisect_right if inclusive else bisect_left
        count = search(range(len(last)), bound, key=_position_in(last))
        if count < len(last):
            self._loaded.append(last.slice(count, len(last)))
        return [*taken, last.slice(0, count)] if count else taken

    def peek(self) -> list[Rows]:
        return [rows.slice(0, 1) for rows in self._loaded]


def _position_in(rows: Rows) -> Callable[[int], Position]:
    keys, order = rows.keys, rows.order
    if order is None:
        return lambda row: (keys[row].as_py(),)
    return lambda row: (keys[row].as_py(), order[row].as_py())


def merge(runs: list[Run], batch_weight: int, widen: bool = False) -> Iterator[SortedRows]:
    """All rows in order, ties by rank, in batches that weigh about `batch_weight` at most."""
    cursors = [_Cursor(run) for run in runs]
    frontiers = SortedList(((), rank) for rank in range(len(runs)))
    while frontiers:
        weight, wanted = 0, batch_weight
        while frontiers and (weight < wanted or not frontiers[0][0]):
            _, rank = frontiers.pop(0)
            if (rows := cursors[rank].load()) is not None:
                frontiers.add((_position_in(rows)(len(rows) - 1), rank))
                weight += (block_weight := rows.weight)
                # Small batches stay in the cache, but each step visits every run.
                wanted = clamp(2 * len(frontiers) * block_weight, _SMALLEST_BATCH, batch_weight)
        bound, bound_rank = frontiers[0] if frontiers else (None, 0)
        if batch := _cut_batch(cursors, bound, bound_rank, widen):
            yield from batch.slices()
            del batch


def _cut_batch(
    cursors: list[_Cursor], bound: Position | None, rank: int, widen: bool
) -> SortedRows | None:
    pieces: list[Rows] = []
    count = sources = 0
    for index, cursor in enumerate(cursors):
        taken = cursor.cut(bound, inclusive=index <= rank)
        count += sum(map(len, taken))
        if bound is not None and len(bound) > 1:
            # Under `sort_values`, a key's first spelling may be in a run whose turn is later.
            # Each run's next row sorts after the batch, lends its spelling, and is dropped.
            taken += cursor.peek()
        pieces += taken
        sources += bool(taken)
    if not count:
        return None
    rows = Rows.concat(pieces, widen)
    pieces.clear()
    return sort_rows(rows, sources).first(count)


@dataclass
class Merger:
    """Merges any number of runs, in extra passes when there are more than `fan_in`."""

    storage: Storage
    fan_in: int
    batch_weight: int
    widen: bool = False
    """Whether the values are partial aggregates; see `concat`."""
    passes: int = 1

    def merge(self, runs: list[Run]) -> Iterator[SortedRows]:
        while len(runs) > self.fan_in:
            runs = self._shorten(runs)
            self.passes += 1
        return merge(runs, self.batch_weight, self.widen)

    def _shorten(self, runs: list[Run]) -> list[Run]:
        """Merge neighbours, which keeps input order, and no more of them than needed."""
        merged: list[Run] = []
        at = 0
        while (excess := len(merged) + len(runs) - at - self.fan_in) > 0 and at < len(runs) - 1:
            width = min(self.fan_in, excess + 1)
            batches = merge(runs[at : at + width], self.batch_weight, self.widen)
            merged.append(self._read_once(self.storage.write([map(SortedRows.gathered, batches)])))
            at += width
        return merged + runs[at:]

    def _read_once(self, spill: Spill) -> Run:
        yield from self.storage.read(spill)
        self.storage.store.delete(spill.handle)

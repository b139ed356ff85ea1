"""A k-way merge that moves blocks, not records.

Runs are ranked in input order. Each run's *frontier* is the last key loaded from it. A step loads
blocks, always for the run with the smallest frontier, until it has a batch's worth. With (K, r)
then the smallest frontier and its rank, no unread row can come before the keys below K, nor before
K itself in runs up to rank r. Those rows are cut from every run and sorted as one batch.

    rank 0 loaded: a c d      frontier (d, 0)
    rank 1 loaded: b c        frontier (c, 1), the smallest: its next block may hold more c
    rank 2 loaded: a c e      frontier (e, 2)
    batch: a0 a2 b1 c0 c1     c2 waits, or it would overtake rank 1's later c

Where the blocks are large, the step stops at a few keys on the way, to sort within the cache.
"""

import os
from bisect import bisect_left, bisect_right
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import TypeAlias

import msgspec
from sortedcontainers import SortedList

from spillmr.shuffle.read_ahead import begin_together
from spillmr.shuffle.rows import Rows, SortedRows
from spillmr.shuffle.runs import Spill, Storage
from spillmr.shuffle.sort import sort_rows
from spillmr.system import tuning
from spillmr.system.budget import Budget
from spillmr.system.units import clamp

Run: TypeAlias = Iterator[Rows]
Position: TypeAlias = tuple[bytes, ...]
"""A row's key, and its order among that key's rows if it has one."""


class _Block:
    """A run's block, of which the rows from `start` are still to be merged."""

    def __init__(self, rows: Rows) -> None:
        self.rows, self.start, self.stop = rows, 0, len(rows)
        self._key = rows.reader()
        self._order = rows.reader("order") if rows.has("order") else None

    def position(self, row: int) -> Position:
        return (self._key(row), self._order(row)) if self._order else (self._key(row),)

    def end_before(self, bound: Position, inclusive: bool) -> int:
        """Where the rows that are left stop being before `bound`."""
        search, rows = bisect_right if inclusive else bisect_left, range(self.stop)
        if self._order:
            return search(rows, bound, self.start, key=self.position)
        if self._key(self.stop - 1) < bound[0]:  # As most blocks are, so spare the search.
            return self.stop
        return search(rows, bound[0], self.start, key=self._key)


class _Cursor:
    """The loaded rows of one run."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._loaded: deque[_Block] = deque()
        self._waiting: list[Rows] = []

    def load(self) -> _Block | None:
        if (rows := self._waiting.pop() if self._waiting else next(self._run, None)) is None:
            return None
        self._loaded.append(_Block(rows))
        return self._loaded[-1]

    def put_off(self) -> bool:
        """Undo the last `load`, if there are rows before it to merge first."""
        if len(self._loaded) > 1:
            self._waiting.append(self._loaded.pop().rows)
        return bool(self._waiting)

    def cut(self, bound: Position | None, inclusive: bool) -> list[Rows]:
        """Remove and return the rows before `bound`."""
        taken = []
        while self._loaded:
            block = self._loaded[0]
            end = block.stop if bound is None else block.end_before(bound, inclusive)
            if end - block.start == block.stop:
                taken.append(block.rows)
            elif end > block.start:
                taken.append(block.rows.slice(block.start, end))
            block.start = end
            if end < block.stop:
                break
            self._loaded.popleft()
        return taken

    def peek(self) -> tuple[Rows, bytes] | None:
        """The next loaded row, and its key."""
        if not self._loaded:
            return None
        block = self._loaded[0]
        return block.rows.slice(block.start, block.start + 1), block.position(block.start)[0]

    def rows_loaded(self) -> int:
        return sum(block.stop - block.start for block in self._loaded)

    def every(self, step: int) -> list[Position]:
        """The positions of every `step`-th loaded row."""
        positions: list[Position] = []
        skipped = step
        for block in self._loaded:
            rows = range(block.start + skipped, block.stop, step)
            positions += map(block.position, rows)
            skipped += len(rows) * step - (block.stop - block.start)
        return positions


def merge(runs: list[Run], batch_weight: int, widen: bool = False) -> Iterator[SortedRows]:
    """All rows in order, ties by rank, in batches that weigh about `batch_weight` at most."""
    cursors = [_Cursor(run) for run in runs]
    frontiers = SortedList(((), rank) for rank in range(len(runs)))
    lowest, bulky = b"", False
    least, roomy = tuning.SMALLEST_MERGE_BATCH, min(batch_weight // 3, tuning.PACKED_MERGE_BATCH)
    while frontiers:
        weight, wanted = 0, batch_weight
        while frontiers and (weight < wanted or not frontiers[0][0]):
            _, rank = frontier = frontiers.pop(0)
            if (block := cursors[rank].load()) is None:
                continue
            weight += (block_weight := block.rows.weight)
            if block.stop == 1 and 4 * block_weight > batch_weight:
                weight, bulky = weight + batch_weight, True  # A second would be too much.
                if cursors[rank].put_off():
                    frontiers.add(frontier)
                    continue
            frontiers.add((block.position(block.stop - 1), rank))
            least = max(tuning.SMALLEST_MERGE_BATCH, roomy * block.rows.is_packed)
            wanted = clamp(2 * len(frontiers) * block_weight, least, batch_weight)
        del block, frontier  # Or a very large row would outlive its batch.
        last = frontiers[0] if frontiers else (None, 0)
        pieces = weight // max(len(runs) * tuning.WORTH_A_VISIT, least)
        stops = _stops_before(last[0], cursors, pieces)
        if bulky and last[0] is not None:
            # A row that fills a block is its run's frontier. Cut alone, it is never copied.
            stops.append((last[0], last[1] - 1))
        for bound, bound_rank in (*stops, last):
            yield from _cut_batch(cursors, lowest, (bound, bound_rank), widen, roomy // 3)
            lowest = bound[0] if bound else b""


def _stops_before(
    bound: Position | None, cursors: list[_Cursor], pieces: int
) -> list[tuple[Position, int]]:
    """Bounds that cut the loaded rows into about so many pieces, if the runs are alike."""
    if pieces < 2:
        return []
    fullest = max(cursors, key=_Cursor.rows_loaded)
    positions = dict.fromkeys(fullest.every(fullest.rows_loaded() // pieces + 1))
    return [(position, -1) for position in positions if bound is None or position < bound]


def _cut_batch(
    cursors: list[_Cursor],
    lowest: bytes,
    stop: tuple[Position | None, int],
    widen: bool,
    slice_bytes: int,
) -> Iterable[SortedRows]:
    """The rows before a bound and a rank, sorted, in slices. No key is left below `lowest`."""
    bound, rank = stop
    pieces: list[Rows] = []
    extremes = [lowest, bound[0] if bound else b""]
    count = sources = 0
    for index, cursor in enumerate(cursors):
        taken = cursor.cut(bound, inclusive=index <= rank)
        count += sum(map(len, taken))
        if bound is not None and len(bound) > 1 and (following := cursor.peek()):
            # Under `sort_values`, a key as first written may be in a run whose turn is later.
            # Each run's next row sorts after the batch, lends its key, and is dropped.
            taken.append(following[0])
            extremes.append(following[1])
        pieces += taken
        sources += bool(taken)
    if not count:
        return ()
    rows = Rows.concat(pieces, widen)
    pieces.clear()
    del taken  # The blocks are freed before the sort takes its own memory.
    shared = len(os.path.commonprefix([key[: tuning.LONGEST_SKIPPED_PREFIX] for key in extremes]))
    return sort_rows(rows, sources, shared).first(count).slices(slice_bytes)


class Merger(msgspec.Struct):
    """Merges any number of runs, in extra passes when there are more than `fan_in`."""

    storage: Storage
    fan_in: int
    batch_weight: int
    widen: bool = False
    """Whether the values' numbers may lose their types; see `concat`."""
    passes: int = 1

    @classmethod
    def within(
        cls,
        budget: Budget,
        storage: Storage,
        spills: list[Spill],
        part: int = 1,
        widen: bool = False,
    ) -> "Merger":
        """One for runs of these spills, in the budget's room for a merge divided by `part`."""
        fan_in = budget.fan_in([part * spill.heaviest_block for spill in spills])
        if storage.is_distant:
            # A pass over the local disk costs less than reading each run in small ranges.
            storage = replace(storage, read_ahead=storage.read_ahead // part)
            longest = max((spill.size // spill.partitions for spill in spills), default=0)
            held = clamp(2 * longest, 2 * tuning.SPILL_TAIL, 2 * tuning.RUN_RANGE_BYTES[0])
            fan_in = clamp(storage.read_ahead // held, 2, fan_in)
        return cls(storage.nearby(), fan_in, budget.merge_batch // part, widen)

    def merge(self, runs: list[Run]) -> Iterator[SortedRows]:
        while len(runs) > self.fan_in:
            runs = self._shorten(runs)
            self.passes += 1
        return self._in_one_pass(runs)

    def _in_one_pass(self, runs: list[Run]) -> Iterator[SortedRows]:
        begin_together(runs, self.storage.read_ahead)
        return merge(runs, self.batch_weight, self.widen)

    def _shorten(self, runs: list[Run]) -> list[Run]:
        """Merge neighbours, which keeps input order, and no more of them than needed."""
        merged: list[Run] = []
        at = 0
        while (excess := len(merged) + len(runs) - at - self.fan_in) > 0 and at < len(runs) - 1:
            width = min(self.fan_in, excess + 1)
            batches = self._in_one_pass(runs[at : at + width])
            merged.append(self._read_once(self.storage.write([map(SortedRows.to_spill, batches)])))
            at += width
        return merged + runs[at:]

    def _read_once(self, spill: Spill) -> Run:
        yield from self.storage.read(spill)
        self.storage.store.delete(spill.handle)

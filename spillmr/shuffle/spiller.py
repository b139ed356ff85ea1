"""The map side of the shuffle: hold rows, combine them, and spill them sorted by partition."""

from collections.abc import Callable, Iterator
from itertools import pairwise

import msgspec
import numpy as np

from spillmr.codec.buffers import Column, Numbers
from spillmr.shuffle.grouping import group_by_hash
from spillmr.shuffle.partition import Assign
from spillmr.shuffle.rows import Groups, Rows, SortedRows
from spillmr.shuffle.runs import Spill, Storage
from spillmr.shuffle.sort import in_order, sort_rows
from spillmr.system import tuning


class Combining(msgspec.Struct, frozen=True):
    """How rows of one key become fewer. Give one of the two."""

    fold: Callable[[Column, Groups], Column] | None = None
    """One value per group, from values in any arrangement: this can follow hashing."""
    rewrite: Callable[[SortedRows], Rows] | None = None
    """Fewer rows, still sorted."""
    may_fold: Callable[[Column], bool] = lambda values: True
    """False if folding these would make a row too large."""
    widen: bool = False
    """Whether the fold's numbers may lose their types; see `concat`."""

    def apply(self, batch: SortedRows) -> SortedRows:
        """The batch combined, or as it is if that would not pay. Keep no other reference to it."""
        if np.count_nonzero(batch.is_first) > tuning.COMBINING_PAYS_BELOW * len(batch):
            return batch
        if self.rewrite:
            pieces = list(map(self.rewrite, batch.slices()))
            del batch  # So that two copies of the table are held at most.
            return in_order(Rows.concat([piece for piece in pieces if len(piece)] or pieces[:1]))
        if self.fold and batch.rows.is_packed:
            batch = SortedRows(batch.to_spill(), None, batch.is_first)
        if self.fold and self.may_fold(values := batch.values()):
            rows = batch.heads(self.fold(values, batch.groups()))
            return SortedRows(rows, None, np.ones(len(rows), bool))
        return batch


class Layout(msgspec.Struct, frozen=True):
    """How a spill is arranged."""

    partitions: int = 1
    assign: Assign | None = None


class TableSizes(msgspec.Struct, frozen=True):
    """In weight of rows."""

    usual: int
    """Small enough to sort quickly."""
    largest: int
    """For while combining pays, since a larger table combines more."""
    window: int


class Spiller:
    """Takes rows in input order, and holds a bounded table of them.

    With a fold, each window of rows is first combined by hashing, for as long as that shrinks it.
    A full table is sorted and combined; it is spilled unless that freed most of it.
    """

    def __init__(
        self, storage: Storage, layout: Layout, combining: Combining, sizes: TableSizes
    ) -> None:
        self.spills: list[Spill] = []
        self.rows_in = 0
        self._storage, self._layout, self._combining = storage, layout, combining
        self._sizes, self._limit = sizes, sizes.largest if combining.fold else sizes.usual
        self._table: list[Rows] = []
        self._weight = 0
        self._window_start = self._window_weight = 0
        self._window = min(tuning.FIRST_WINDOW, sizes.window)
        self._keys_in_window = 0
        self._hashing, self._rest = tuning.Countdown(), 4

    def add(self, rows: Rows) -> None:
        if not len(rows):
            return
        self.rows_in += len(rows)
        self._table.append(rows)
        self._weight += (weight := rows.weight)
        self._window_weight += weight
        if self._window_weight < self._window and self._weight < self._limit:
            return
        self._fold_window()
        if self._weight + self._window // 2 >= self._limit:
            self._flush(may_keep=True)

    def add_folded(self, rows: Rows) -> None:
        """Rows that were just combined, so that hashing them would find nothing."""
        self._fold_window()
        self.rows_in += len(rows)
        self._table.append(rows)
        self._weight += rows.weight
        self._window_start = len(self._table)
        if self._weight + rows.weight >= self._limit:
            self._flush(may_keep=True)

    def spill(self) -> None:
        """Empty the table, however little it holds."""
        if self._table:
            self._fold_window()
            self._flush(may_keep=False)

    def close(self) -> list[Spill]:
        self.spill()
        return self.spills

    def _fold_window(self) -> None:
        fold = self._combining.fold
        if fold is None or not self._window_weight:
            return
        if not self._hashing.is_resting() and sum(map(len, self._table[self._window_start :])) > 1:
            rows = Rows.concat(self._table[self._window_start :], self._combining.widen)
            del self._table[self._window_start :]
            groups = group_by_hash(rows.keys, self._keys_in_window)
            self._keys_in_window = groups.count
            self._resize_window(groups.count, len(rows))
            pays = groups.count < tuning.COMBINING_PAYS_BELOW * len(rows)
            if pays and self._combining.may_fold(rows.values):
                rows = rows.take(groups.firsts, fold(rows.values, groups))
            self._table.append(rows)
            self._weight += rows.weight - self._window_weight
        self._window_start, self._window_weight = len(self._table), 0

    def _resize_window(self, keys: int, rows: int) -> None:
        """A larger window finds more repeats, but is wasted on keys that have none."""
        at_most = self._window >= self._sizes.window
        if keys > rows * (
            tuning.HASHING_PAYS_BELOW if at_most else tuning.HASHING_IS_HOPELESS_ABOVE
        ):
            self._window = min(tuning.FIRST_WINDOW, self._sizes.window)
            self._rest = min(self._rest * 4, tuning.LONGEST_HASHING_REST)
            self._hashing.rest(self._rest)
            self._limit = min(self._limit, 2 * self._sizes.usual)
        elif keys > rows * tuning.WINDOW_GROWS_ABOVE:
            self._window = min(self._window * 2, self._sizes.window)

    def _take_table(self) -> Rows:
        table, self._table = self._table, []
        self._weight = self._window_start = self._window_weight = 0
        return Rows.packed(table, self._combining.widen)

    def _flush(self, may_keep: bool) -> None:
        count = sum(map(len, self._table))
        batch = self._combining.apply(sort_rows(self._take_table()).localised())
        self._limit = self._sizes.largest if len(batch) < count else self._sizes.usual
        if not len(batch):
            return
        if may_keep and batch.positions is None and batch.rows.weight < self._limit // 3:
            self._table, self._window_start = [batch.rows.unpacked()], 1
            self._weight = batch.rows.weight
        else:
            if batch.positions is None:
                batch = SortedRows(Rows.packed([batch.rows]), None, batch.is_first)
            self.spills.append(self._storage.write(self._runs(batch)))

    def _runs(self, batch: SortedRows) -> Iterator[Iterator[Rows]]:
        positions = np.arange(len(batch)) if batch.positions is None else batch.positions
        edges = [0, len(batch)]
        if self._layout.assign and self._layout.partitions > 1:
            partitions = self._layout.assign(batch, self._layout.partitions)
            positions = positions.take(np.argsort(partitions, kind="stable"))
            sizes = np.bincount(partitions, minlength=self._layout.partitions)
            edges = [0, *np.cumsum(sizes).tolist()]
        gatherer = _Gatherer(batch.rows, positions)
        for start, stop in pairwise(edges):
            yield gatherer.between(start, stop)


class _Gatherer:
    """Gathers rows in order, a good number at a time, whatever the size of a partition."""

    def __init__(self, rows: Rows, positions: Numbers) -> None:
        self._rows, self._positions = rows, positions
        size = tuning.GATHERED_AT_ONCE if rows.is_packed else tuning.CACHE_BYTES
        self._step = max(len(rows) * size // rows.size, 1)
        self._held, self._held_from = rows.slice(0, 0), 0

    def between(self, start: int, stop: int) -> Iterator[Rows]:
        while start < stop:
            if start >= self._held_from + len(self._held):
                del self._held  # Before the next are gathered.
                self._held = self._rows.take(self._positions[start : start + self._step])
                self._held_from = start
            end = min(stop, self._held_from + len(self._held))
            yield self._held.slice(start - self._held_from, end - self._held_from)
            start = end

"""The map side of the shuffle: hold rows, combine them, and spill them sorted by partition."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from spillmr.codec.buffers import Column, Numbers
from spillmr.shuffle.partition import Assign
from spillmr.shuffle.rows import Groups, Rows, SortedRows
from spillmr.shuffle.runs import Spill, Storage
from spillmr.shuffle.sort import in_order, sort_rows
from spillmr.units import MIB

_HASHING_PAYS_BELOW = 0.6
_COMBINING_PAYS_BELOW = 0.9
_WINDOWS_BETWEEN_TRIALS = 16
_GATHER_BYTES = 2 * MIB


@dataclass(frozen=True)
class Combining:
    """How rows of one key become fewer. Give one of the two."""

    fold: Callable[[Column, Groups], Column] | None = None
    """One value per group, from values in any arrangement: this can follow hashing."""
    rewrite: Callable[[SortedRows], Rows] | None = None
    """Fewer rows, still sorted."""


@dataclass(frozen=True)
class Layout:
    """How a spill is arranged."""

    partitions: int = 1
    assign: Assign | None = None
    sort: bool = True


class Spiller:
    """Takes rows in input order, and never holds more than `limit` of their weight.

    With a fold, each `window` of rows is first combined by hashing, for as long as that shrinks
    it. A full table is sorted and combined; it is spilled unless that freed most of it.
    """

    def __init__(
        self, storage: Storage, layout: Layout, combining: Combining, limit: int, window: int
    ) -> None:
        self.spills: list[Spill] = []
        self.rows_in = 0
        self._storage, self._layout, self._combining = storage, layout, combining
        self._limit, self._window = limit, window
        self._table: list[Rows] = []
        self._weight = 0
        self._window_start = self._window_weight = 0
        self._windows_until_trial = 0

    def add(self, rows: Rows) -> None:
        if not len(rows):
            return
        self.rows_in += len(rows)
        self._table.append(rows)
        self._weight += (weight := rows.weight)
        self._window_weight += weight
        if self._combining.fold and self._window_weight >= self._window:
            self._fold_window(self._combining.fold)
        if self._weight >= self._limit:
            self._flush(may_keep=True)

    def close(self) -> list[Spill]:
        if self._table:
            self._flush(may_keep=False)
        return self.spills

    def _fold_window(self, fold: Callable[[Column, Groups], Column]) -> None:
        if self._windows_until_trial:
            self._windows_until_trial -= 1
        else:
            rows = Rows.concat(self._table[self._window_start :])
            del self._table[self._window_start :]
            numbered = rows.keys.dictionary_encode()
            groups = Groups(numbered.indices.to_numpy().astype(np.intp), len(numbered.dictionary))
            if groups.count > _HASHING_PAYS_BELOW * len(rows):
                self._windows_until_trial = _WINDOWS_BETWEEN_TRIALS
            elif rows.spelling is None:
                rows = Rows.of(numbered.dictionary, fold(rows.values, groups))
            else:
                rows = rows.take(groups.firsts, fold(rows.values, groups))
            self._table.append(rows)
            self._weight += rows.weight - self._window_weight
        self._window_start, self._window_weight = len(self._table), 0

    def _flush(self, may_keep: bool) -> None:
        rows = Rows.concat(self._table)
        self._table = []
        self._weight = self._window_start = self._window_weight = 0
        if not self._layout.sort:
            self.spills.append(self._storage.write([[rows]]))
            return
        batch = sort_rows(rows)
        del rows
        batch = self._combine(batch)
        if may_keep and batch.positions is None and batch.rows.weight < self._limit // 3:
            self._table, self._weight, self._window_start = [batch.rows], batch.rows.weight, 1
        elif len(batch):
            self.spills.append(self._storage.write(self._runs(batch)))

    def _combine(self, batch: SortedRows) -> SortedRows:
        fold, rewrite = self._combining.fold, self._combining.rewrite
        if fold and len(batch.starts) < len(batch):
            rows = batch.heads(fold(batch.values(), batch.groups()))
            return SortedRows(rows, None, np.ones(len(rows), bool))
        if rewrite and len(batch.starts) < _COMBINING_PAYS_BELOW * len(batch):
            return in_order(rewrite(batch))
        return batch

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
    """Gathers rows in order, a cache's worth at a time, whatever the size of a partition."""

    def __init__(self, rows: Rows, positions: Numbers) -> None:
        self._rows, self._positions = rows, positions
        self._step = max(len(rows) * _GATHER_BYTES // rows.batch.nbytes, 1)
        self._held, self._held_from = rows.slice(0, 0), 0

    def between(self, start: int, stop: int) -> Iterator[Rows]:
        while start < stop:
            if start >= self._held_from + len(self._held):
                self._held = self._rows.take(self._positions[start : start + self._step])
                self._held_from = start
            end = min(stop, self._held_from + len(self._held))
            yield self._held.slice(start - self._held_from, end - self._held_from)
            start = end

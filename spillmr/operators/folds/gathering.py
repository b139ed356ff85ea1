"""Folds that need all of a key's values. A state is a list of them.

Lists are joined on the map side only while they stay small. A reducer works on many short lists at
once, and moves a long one to scratch.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from spillmr.codec import buffers
from spillmr.codec.buffers import Column, Numbers
from spillmr.codec.columns import Values, cut_by_size, widened
from spillmr.codec.columns.layout import flattened, list_column
from spillmr.codec.concat import concat
from spillmr.codec.key_columns import encode_elements
from spillmr.operators.column_fold import ColumnFold
from spillmr.operators.folds.selection import Sample
from spillmr.operators.room import Room
from spillmr.shuffle.merge import Merger
from spillmr.shuffle.rows import Groups, Rows, SortedRows
from spillmr.shuffle.runs import Spill
from spillmr.shuffle.sort import sort_rows
from spillmr.shuffle.stores import LocalDisk

_NO_KEY = buffers.one_value(b"")


def _piece_bytes(room: Room) -> int:
    """Of values that are worked on at once, which takes up to twenty times as much."""
    return room.budget.long_list // 4


class LongGroup:
    """One key's values in scratch, in input order, and any that it was told to `hold` in memory.

    They can be read any number of times.
    """

    def __init__(self, room: Room, spills: list[Spill] | None = None, part: int = 0) -> None:
        self.room, self._storage = room, replace(room.storage, store=LocalDisk())
        self._spills, self._part = [] if spills is None else spills, part
        self.piece_bytes = _piece_bytes(room)
        self._examples: dict[pa.DataType, Column] = {}
        self._held: list[Column] = []
        self.size = self.nbytes = 0
        self.sample = Sample(self.piece_bytes // 4)
        """Of what was added, if its fold `takes_a_sample`."""

    @property
    def type(self) -> pa.DataType:
        """What the values would have in one column."""
        return concat(list(self._examples.values()), self.room.widens).type

    def add(self, columns: list[Column]) -> None:
        if pieces := self._pieces_of(columns):
            self._spills.append(self._storage.write([map(self._row, pieces)]))

    def hold(self, columns: list[Column]) -> None:
        self._held += map(self._noted, self._pieces_of(columns))

    def _pieces_of(self, columns: list[Column]) -> list[Column]:
        most = self.piece_bytes // 16 + 1  # Narrow numbers may have to be widened.
        return [c[a:b] for c in columns for a, b in cut_by_size(c, self.piece_bytes, most)]

    def _noted(self, values: Column) -> Column:
        if values.type not in self._examples:
            self._examples[values.type] = values.take([0])
        self.size += len(values)
        self.nbytes += values.nbytes
        return values

    def _row(self, values: Column) -> Rows:
        return Rows.of(_NO_KEY, list_column(self._noted(values), [len(values)]))

    def __iter__(self) -> Iterator[Column]:
        return self.pieces(self.piece_bytes // 2)

    def pieces(self, size: int) -> Iterator[Column]:
        """Small blocks are joined until they reach `size`, or each cut would make smaller ones."""
        yield from self._held
        held, held_bytes = list[Column](), 0
        for spill in self._spills:
            for rows in self._storage.read(spill, self._part):
                held.append(flattened(rows.values))
                if (held_bytes := held_bytes + rows.size) >= size:
                    piece, held, held_bytes = concat(held, self.room.widens), [], 0
                    yield piece
        if held:
            yield concat(held, self.room.widens)

    def cut(self, part_of: Callable[[Column], Numbers], count: int) -> Iterator["LongGroup"]:
        """So many groups, which last until the last has been used."""
        spills: list[Spill] = []
        parts = [LongGroup(self.room, spills, number) for number in range(count)]
        for piece in self.pieces(self.room.budget.long_list):
            numbers = part_of(piece).astype(np.intp)
            piece = buffers.take(piece, stable_order(numbers, count))
            edges = np.append(0, np.bincount(numbers, minlength=count).cumsum())
            own = zip(parts, edges, edges[1:], strict=False)
            spills.append(
                self._storage.write([p._row(piece[a:b])] if a < b else [] for p, a, b in own)
            )
        yield from parts
        parts[0].clear()

    def in_order(self) -> Iterator[SortedRows]:
        """The values under their key bytes. Afterwards the group can only be cleared."""
        storage, pieces = self._storage, (Rows.of(encode_elements(each), each) for each in self)
        runs = [storage.write([[sort_rows(rows).gathered()]]) for rows in pieces]
        self.clear()
        self._spills = runs
        # The task's own merge is holding its runs' blocks meanwhile.
        merger = Merger.within(self.room.budget, storage, runs, 4)
        return merger.merge([storage.read(run) for run in runs])

    def clear(self) -> None:
        for spill in self._spills:
            self._storage.store.delete(spill.handle)
        self._spills, self._held = [], []


class Gathering(ColumnFold):
    needs_order = False
    takes_a_sample = False

    def __init__(self, declared: Any, room: Room | None) -> None:
        """`room` is None on the map side."""
        super().__init__(declared)
        self._room = room
        self._long: LongGroup | None = None

    def of_lists(self, values: Column, sizes: Numbers) -> Values:
        """The results for groups of these sizes, whose values are end to end."""
        raise NotImplementedError

    def of_long(self, values: LongGroup) -> Values:
        raise NotImplementedError

    def prepared(self, values: Column) -> Column:
        values = self.picked(values)
        if pa.types.is_primitive(values.type) and not pa.types.is_temporal(values.type):
            values = values.cast(pa.int64()) if values.type == pa.bool_() else widened(values)
        return values

    def start(self, values: Column) -> Column:
        if (valid := buffers.valid_rows(values := self.prepared(values))) is None:
            return pa.ListArray.from_arrays(np.arange(len(values) + 1, dtype=np.int32), values)
        return list_column(buffers.take(values, np.flatnonzero(valid)), valid)

    def simple_folds(self) -> list[ColumnFold]:
        return [type(self)(replace(self.declared, of=None), None)]

    def merge(self, states: Column, groups: Groups) -> Column:
        values, sizes = flattened(states), sizes_of(states)
        if (groups.ids[1:] < groups.ids[:-1]).any():
            values = buffers.take(values, stable_order(owners_of(states, groups), groups.count))
        return list_column(values, groups.reduce(np.add, sizes, 0))

    def grouped(self, values: Column, owners: Numbers, count: int) -> tuple[Column, Numbers]:
        """What so many groups need of their values, end to end, and how many each has."""
        if (owners[1:] < owners[:-1]).any():
            values = buffers.take(values, stable_order(owners, count))
        return values, np.bincount(owners, minlength=count)

    def stays_within(self, states: Column, size: int) -> bool:
        return bool(states.nbytes <= size)

    def set_aside(self, state: Column, room: Room) -> Column:
        return self._shortened(state, room)

    def _shortened(self, lists: Column, room: Room) -> Column:
        if lists.nbytes <= _piece_bytes(room) or not len(values := flattened(lists)):
            return lists
        self.lengthen([values], room)
        return pa.ListArray.from_arrays(np.zeros(2, np.int32), values.take(np.zeros(0, int)))

    def lengthen(self, columns: list[Column], room: Room, held_up_to: int = 0) -> None:
        """Add to the key's long group: in memory, if it then has no more than so many bytes."""
        long = self._long = self._long or LongGroup(room)
        fits = long.nbytes + sum(values.nbytes for values in columns) <= held_up_to
        (long.hold if fits else long.add)(columns)
        for values in columns if self.takes_a_sample else ():
            long.sample.add(values)

    def has_set_aside(self) -> bool:
        return self._long is not None

    def results(self, states: Column) -> Iterator[Values]:
        assert self._room
        for start, stop in cut_by_size(states, _piece_bytes(self._room), len(states)):
            lists = states[start:stop]
            if len(lists) == 1:
                lists = self._shortened(lists, self._room)
            if (long := self._long) is None:
                yield self.of_lists(flattened(lists), sizes_of(lists))
                continue
            self.lengthen([flattened(lists)], self._room)
            self._long = None
            result = self.of_long(long)
            long.clear()
            yield result


def sizes_of(lists: Column) -> Numbers:
    return np.diff(lists.offsets.to_numpy())


def owners_of(lists: Column, groups: Groups) -> Numbers:
    """The group of each value in the lists."""
    sizes = sizes_of(lists)
    return groups.ids if (sizes == 1).all() else np.repeat(groups.ids, sizes)


def stable_order(owners: Numbers, count: int) -> Numbers:
    """Numpy's stable sort is quick only for 16 bits, and its plain one for any."""
    if count <= 1 << 16:
        return np.argsort(owners.astype(np.uint16), kind="stable")
    packed = owners << 32 | np.arange(len(owners))
    packed.sort()
    return packed & 0xFFFF_FFFF

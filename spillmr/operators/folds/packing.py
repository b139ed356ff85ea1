"""Gathering numbers, of which a batch that is all one key's travels as a single packed value.

A state is a list of numbers and a list of such *packs*. A pack is as narrow as its numbers allow,
and is copied whole. Being bytes, it is never widened to match the others in a table or a merge.
"""

import struct
from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import pyarrow as pa

from spillmr.codec import buffers
from spillmr.codec.buffers import Column
from spillmr.codec.columns import Values, fields_of, tuple_column
from spillmr.codec.columns.layout import flattened
from spillmr.codec.numerals import magnitude, to_integers
from spillmr.operators.folds.gathering import Gathering, sizes_of
from spillmr.operators.room import Room
from spillmr.shuffle.rows import Groups
from spillmr.system import tuning

_HEADER = struct.Struct("<ii")  # A place in `_kinds`, and a scale.


def _kinds(scale: int) -> list[pa.DataType]:
    return [pa.float64(), pa.int32(), pa.int64(), pa.decimal32(9, scale), pa.decimal64(18, scale)]


def packed(values: Column, widens: bool) -> Column | None:
    """One key's values, of which none is null, as a pack if they are worth it and numpy can.

    Packs lose their place among the other values. That would show in which of two equal decimals
    is found, unless the job `widens`.
    """
    if len(values) < tuning.LEAST_PACKED or (pa.types.is_decimal(values.type) and not widens):
        return None
    kind, scale = values.type, getattr(values.type, "scale", 0)
    if kind == pa.float64():
        place, numbers = 0, values.to_numpy()
    else:
        integers = to_integers(values, 0)
        if integers is None or (digits := len(str(magnitude(integers)))) > 18:
            return None
        is_wide = digits > 9 or scale > 9
        place = (3 if pa.types.is_decimal(kind) else 1) + is_wide
        numbers = integers.astype(np.int64 if is_wide else np.int32, order="C")
    pack = b"".join([_HEADER.pack(place, scale), numbers.data])
    return buffers.one_value(pack) if 0 <= scale <= 18 else None


def _unpacked(pack: pa.Buffer) -> Column:
    place, scale = _HEADER.unpack_from(pack)
    kind, data = _kinds(scale)[place], pack[_HEADER.size :]
    return pa.Array.from_buffers(kind, len(data) // kind.byte_width, [None, data])


def with_packs(lists: Column, packs: Column | None = None) -> Column:
    """The states that have these lists of numbers, and these lists of packs or none."""
    if packs is None:
        offsets = np.zeros(len(lists) + 1, np.int32)
        packs = pa.ListArray.from_arrays(offsets, pa.nulls(0, pa.binary()))
    return tuple_column([lists, packs], len(lists))


class Packing(Gathering):
    """A key that has a pack is a long group, whose pieces may be of narrow types."""

    may_hold = True
    """Whether its first packs stay in memory. Not if another fold may need the room."""

    def start(self, values: Column) -> Column:
        return with_packs(super().start(values))

    def merge(self, states: Column, groups: Groups) -> Column:
        lists, packs = fields_of(states)
        packs = super().merge(packs, groups) if len(flattened(packs)) else None
        return with_packs(super().merge(lists, groups), packs)

    def set_aside(self, state: Column, room: Room) -> Column:
        lists, packs = fields_of(state)
        self._unpack(packs, room)
        return with_packs(super().set_aside(lists, room))

    def _unpack(self, packs: Column, room: Room) -> None:
        if len(packs := flattened(packs)):
            data, offsets = packs.buffers()[2], buffers.offsets_of(packs).tolist()
            columns = [_unpacked(data[a:b]) for a, b in pairwise(offsets)]
            self.lengthen(columns, room, room.budget.share // 4 if self.may_hold else 0)

    def results(self, states: Column) -> Iterator[Values]:
        assert self._room
        (lists, packs), start = fields_of(states), 0
        for row in np.flatnonzero(sizes_of(packs)).tolist():
            yield from super().results(lists[start:row])
            self._unpack(packs[row : row + 1], self._room)
            yield from super().results(lists[row : (start := row + 1)])
        yield from super().results(lists[start:])

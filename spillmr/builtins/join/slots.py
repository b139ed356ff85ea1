"""A side's cells as *slots*, the columns that carry them through the shuffle.

A narrow side has a slot for each column. A wide one has two for each type: a row's cells end to
end, and which column each is and how long. Shuffling a row then costs what the row holds, however
many columns it lacks, and the other side's rows leave only a few slots empty.
"""

from collections import defaultdict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spillmr.columns import Column, Numbers, bytes_of, from_bytes, lengths_of, offsets_of

_MOST_PLAIN_SLOTS = 32
_CELLS_AT_A_TIME = 1 << 15
"""Moving a cell takes several times its bytes in indexes."""
_ENTRY = np.dtype([("column", "<i4"), ("length", "<i4")])


class PlainSlots:
    def __init__(self, kinds: list[pa.DataType]) -> None:
        self.width = len(kinds)
        self.types = kinds

    def pack(self, cells: dict[int, Column], rows: int) -> list[Column]:
        """`cells` are by column number. The columns that are not there are null."""
        return [cells[n] if n in cells else pa.nulls(rows, t) for n, t in enumerate(self.types)]

    def unpack(self, slots: list[Column]) -> list[Column]:
        return slots


class PackedSlots(PlainSlots):
    def __init__(self, kinds: list[pa.DataType]) -> None:
        self.width = len(kinds)
        self._numbers: dict[pa.DataType, list[int]] = defaultdict(list)
        for number, kind in enumerate(kinds):
            self._numbers[kind].append(number)
        self.types = [pa.binary()] * 2 * len(self._numbers)

    def pack(self, cells: dict[int, Column], rows: int) -> list[Column]:
        slots = []
        for numbers in self._numbers.values():
            slots += _packed({at: cells[n] for at, n in enumerate(numbers) if n in cells}, rows)
        return slots

    def unpack(self, slots: list[Column]) -> list[Column]:
        columns: dict[int, Column] = {}
        rows = len(slots[0])
        for at, (kind, numbers) in enumerate(self._numbers.items()):
            cells = _unpacked(slots[2 * at], slots[2 * at + 1], kind, len(numbers))
            columns |= {n: cells.slice(rows * place, rows) for place, n in enumerate(numbers)}
        return [columns[number] for number in range(self.width)]


def slots_for(kinds: list[pa.DataType]) -> PlainSlots:
    return (PackedSlots if len(kinds) > _MOST_PLAIN_SLOTS else PlainSlots)(kinds)


def _packed(columns: dict[int, Column], rows: int) -> list[Column]:
    if not columns:
        return [pa.nulls(rows, pa.binary())] * 2
    cells, numbers = pa.concat_arrays(columns.values()), np.array(list(columns))
    present = cells.is_valid().to_numpy(zero_copy_only=False).reshape(-1, rows).T
    step = max(_CELLS_AT_A_TIME // len(columns), 1)
    pieces = [_rows(cells, numbers, present[at : at + step], at) for at in range(0, rows, step)]
    return [pa.concat_arrays(slot) for slot in zip(*pieces, strict=True)]


def _rows(cells: Column, numbers: Numbers, present: Numbers, first: int) -> list[Column]:
    """The slots of the rows from `first`, given the columns one after the other."""
    row, column = np.nonzero(present)
    order = column * (len(cells) // len(numbers)) + row + first
    cells = _as_bytes(pc.take(cells, order, boundscheck=False))
    entries = np.empty(len(cells), _ENTRY)
    entries["column"], entries["length"] = numbers.take(column), lengths_of(cells)
    edges = row.searchsorted(np.arange(len(present) + 1))
    return [
        from_bytes(bytes_of(cells), offsets_of(cells).take(edges)),
        from_bytes(entries.view(np.uint8), edges * _ENTRY.itemsize),
    ]


def _unpacked(data: Column, listed: Column, kind: pa.DataType, width: int) -> Column:
    """The columns, one after the other. A null row's slots must hold no bytes."""
    entries, rows = bytes_of(listed).view(_ENTRY), len(listed)
    offsets = np.zeros(len(entries) + 1, np.int32)
    np.cumsum(entries["length"], out=offsets[1:])
    cells = _typed(from_bytes(bytes_of(data), offsets), kind)
    row = np.repeat(np.arange(rows), lengths_of(listed) // _ENTRY.itemsize)
    order = np.full((width, rows), -1, np.int32)
    order[entries["column"], row] = np.arange(len(entries))
    return cells.take(pa.array(order.ravel(), mask=order.ravel() < 0))


def _as_bytes(cells: Column) -> Column:
    if cells.type in (pa.string(), pa.binary()):
        return cells.view(pa.binary())
    cells = cells.cast(pa.uint8()) if cells.type == pa.bool_() else cells
    return cells.view(pa.binary(cells.type.byte_width)).cast(pa.binary())


def _typed(cells: Column, kind: pa.DataType) -> Column:
    if kind in (pa.string(), pa.binary()):
        return cells.view(kind)
    stored = pa.uint8() if kind == pa.bool_() else kind
    data = pa.py_buffer(bytes_of(cells).copy())  # A copy is aligned.
    return pa.Array.from_buffers(stored, len(cells), [None, data]).cast(kind)

"""Pairs of plain texts and numbers, made bytes while their objects are still in the cache.

Doing so costs almost nothing to begin, whereas each batch of columns costs half a millisecond on
its way to the shuffle. So pairs are *sealed* in small lots, and become columns in large batches.
"""

import struct
from typing import Any

import numpy as np
import pyarrow as pa

from spillmr.codec import buffers
from spillmr.codec.buffers import Column
from spillmr.codec.columns import Values
from spillmr.codec.columns.from_python import packed_numbers
from spillmr.operators.unrolled.shapes import Shape

SEALABLE = frozenset({str, int, float})


class Sealed:
    """Lots of pairs of one shape. In a lot, each leaf's texts end with NULs."""

    def __init__(self, key: Shape, value: Shape) -> None:
        self._key, self._value, self._kinds = key, value, key.kinds() + value.kinds()
        self.takes_more = SEALABLE.issuperset(self._kinds)
        self._lots: list[list[bytes]] = []
        self.count = self.size = 0

    def add(self, lists: list[list[Any]]) -> bool:
        """Empty the leaves' lists, unless some item is beyond 64 bits or holds a NUL."""
        if not self.takes_more:
            return False
        try:
            lot = list(map(_sealed, lists, self._kinds))
        except (struct.error, ValueError):
            self.takes_more = False
            return False
        self._lots.append(lot)
        self.count += len(lists[0])
        self.size += sum(map(len, lot))
        for each in lists:
            each.clear()
        return True

    def take(self) -> tuple[Values, Values]:
        """The keys and the values. None is held afterwards."""
        leaves = map(b"".join, zip(*self._lots, strict=True))
        columns, count = map(_column, leaves, self._kinds), self.count
        self._lots, self.count, self.size = [], 0, 0
        return self._key.column(columns, count), self._value.column(columns, count)


def _sealed(items: list[Any], kind: type) -> bytes:
    if kind is not str:
        return packed_numbers(items, kind)
    data = ("\0".join(items) + "\0").encode("utf-8", "surrogatepass")
    if np.count_nonzero(np.frombuffer(data, np.uint8)) != len(data) - len(items):
        raise ValueError("a text holds a NUL")
    return data


def _column(data: bytes, kind: type) -> Column:
    if kind is not str:
        return pa.array(np.frombuffer(data, kind))
    ends = np.flatnonzero(np.frombuffer(data, np.uint8) == 0)
    return buffers.drop_last_byte(buffers.ending_at(data, ends + 1)).view(pa.string())

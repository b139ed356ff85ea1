"""A result's list that is too long to hold as Python objects."""

import pickle
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

import lz4.block

from spillmr.codec.frozen import dumps
from spillmr.errors import RecordTooLargeError
from spillmr.system.units import GIB, format_size

_LARGEST_CELL = GIB


class LongList:
    """The items in compressed pieces. It is spelt as the list would be, a piece at a time."""

    def __init__(self, pieces: Iterable[list[Any]], room: int, copies: int) -> None:
        """The pieces, and so many copies of the list's text, must fit in `room`."""
        self._room = self._left = room
        self._copies = copies
        self._pieces: list[bytes] = []
        for piece in pieces:
            self._pieces.append(lz4.block.compress(dumps(piece)))
            self._left -= 2 * len(self._pieces[-1])  # Once more in a column.
            self.check_fits(1, escaped=False)

    def pieces(self) -> Iterator[list[Any]]:
        return map(pickle.loads, map(lz4.block.decompress, self._pieces))

    def __iter__(self) -> Iterator[Any]:
        return chain.from_iterable(self.pieces())

    def room_for_text(self, escaped: bool) -> int:
        """Text that has to be escaped is copied more often."""
        return min(self._left // (self._copies + 2 * escaped), _LARGEST_CELL)

    def check_fits(self, text: int, escaped: bool) -> None:
        if text > self.room_for_text(escaped):
            raise list_too_long(self._room)


def list_too_long(room: int) -> RecordTooLargeError:
    return RecordTooLargeError(
        f"a key's Top list needs more than the {format_size(room)} that this --memory allows; "
        "raise it, or use sort_values and yield the first values one by one"
    )


def with_plain_lists(value: Any) -> Any:
    """A declared reducer's result as a job expects it."""
    if type(value) is tuple and LongList in map(type, value):
        return tuple(map(with_plain_lists, value))
    return list(value) if type(value) is LongList else value

"""One pair for many lines of a key, whose value runs on to the end of the last line.

A reducer reads the same bytes, and the shuffle has fewer rows to sort.
"""

from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow.compute as pc

from spillmr import TaskContext
from spillmr.builtins.streaming.counts import Counts, by_class
from spillmr.columns import (
    Column,
    Countdown,
    Grid,
    Numbers,
    bytes_of,
    group_equal,
    join_bytes,
    lengths_of,
    offsets_of,
    spans,
    take,
)

Pairs = tuple[Column, Column]
T = TypeVar("T")

_PAYS_BELOW = 0.5
"""Keys for each line."""
_CHUNKS_BETWEEN_TRIALS = 16
_LONGEST_CHUNK, _GLANCE = 8 << 20, 1 << 12
_BUNDLES_IN_A_CHUNK = 4
_WORKING_BYTES = 24
"""For each byte of a chunk of short lines."""


class _Counted(NamedTuple):
    keys: Column
    counts: Numbers
    rest: bytes


class Bundler:
    def __init__(self, cut: Callable[[bytes], Pairs], keeps_separators: bool) -> None:
        """`cut` gives each line's key, and the rest that a reducer is to read."""
        self._cut, self._keeps_separators = cut, keeps_separators
        self._counting, self._sorting = Countdown(), Countdown()

    def pairs(self, chunks: Iterable[bytes], context: TaskContext) -> Iterator[Pairs]:
        """Longer chunks repeat more of their keys, but one pair may hold nearly all of a chunk."""
        size = min(context.largest_record // 2, context.memory // _WORKING_BYTES, _LONGEST_CHUNK)
        counts, rest = Counts(), b""
        for data in _joined(chunks, size):
            counted = _tried(self._counting, self._by_counting, data)
            if not counted or counted.rest != rest or counts.weight > context.memory - size:
                yield from _bundles(counts, rest, size)
            if counted:
                counts.add(counted.keys, counted.counts)
                rest = counted.rest
            else:
                yield self._pairs_in(data)
            del data, counted
        yield from _bundles(counts, rest, size)

    def _pairs_in(self, data: bytes) -> Pairs:
        keys, rests = self._cut(data)
        return _tried(self._sorting, self._by_sorting, data, keys, rests) or (keys, rests)

    def _by_counting(self, data: bytes) -> _Counted | None:
        """If the lines differ only in their keys, as they do when a job counts."""
        if not _are_alike(self._cut(data[: data.find(b"\n", _GLANCE) + 1 or None])[1]):
            return None
        lines = Grid(data, b"").lines()
        ids, firsts = group_equal(lines)
        if len(firsts) > len(lines) * _PAYS_BELOW:
            return None
        order = by_class(lengths_of(lines).take(firsts))
        keys, rests = self._cut(bytes_of(take(lines, firsts.take(order))).tobytes())
        if not _are_alike(rests):
            return None
        return _Counted(keys, np.bincount(ids).take(order), rests[0].as_py())

    def _by_sorting(self, data: bytes, keys: Column, rests: Column) -> Pairs | None:
        encoded = keys.dictionary_encode()
        distinct, ids = encoded.dictionary, encoded.indices.to_numpy()
        if len(distinct) > len(keys) * _PAYS_BELOW:
            return None
        order = np.left_shift(ids, 32, dtype=np.int64) | np.arange(len(ids))
        order.sort()
        lines = take(self._lines(Grid(data, b"").lines(), keys, rests), order.astype(np.int32))
        edges = offsets_of(lines).take(np.append(0, np.bincount(ids).cumsum()))
        return _pairs(distinct, lines, edges)

    def _lines(self, as_read: Column, keys: Column, rests: Column) -> Column:
        size = len(bytes_of(keys)) + len(bytes_of(rests)) + len(keys)
        if self._keeps_separators and size == len(bytes_of(as_read)):
            return as_read
        return join_bytes([keys, rests, b"\n"])


def _tried(countdown: Countdown, shortcut: Callable[..., T | None], *arguments: Any) -> T | None:
    """One that does not pay is rested."""
    if countdown.is_resting():
        return None
    if (found := shortcut(*arguments)) is None:
        countdown.rest(_CHUNKS_BETWEEN_TRIALS)
    return found


def _joined(chunks: Iterable[bytes], size: int) -> Iterator[bytes]:
    held = bytearray()
    for data in chunks:
        if held and len(held) + len(data) > size:
            yield _taken(held)
        held += data
    if held:
        yield _taken(held)


def _bundles(counts: Counts, rest: bytes, size: int) -> Iterator[Pairs]:
    """The counted lines, about `size` bytes at a time. A common key has several bundles."""
    for keys, totals in counts.totals():
        widths = lengths_of(keys) + len(rest) + 1
        most = np.maximum(size // _BUNDLES_IN_A_CHUNK // widths, 1)
        while len(keys):
            times = np.minimum(totals, most)
            batches = np.cumsum(times * widths) // size
            edges = [0, *(np.flatnonzero(np.diff(batches)) + 1).tolist(), len(keys)]
            for start, stop in pairwise(edges):
                some = keys[start:stop]
                lines = pc.binary_repeat(join_bytes([some, rest + b"\n"]), times[start:stop])
                yield _pairs(some, lines, offsets_of(lines))
            left = np.flatnonzero(totals > most)
            keys, totals = take(keys, left), (totals - most)[left]
            widths, most = widths[left], most[left]


def _are_alike(rests: Column) -> bool:
    return bool(pc.all(pc.equal(rests, rests[0])).as_py())


def _taken(held: bytearray) -> bytes:
    data = bytes(held)
    held.clear()
    return data


def _pairs(keys: Column, lines: Column, edges: Numbers) -> Pairs:
    return keys, spans(bytes_of(lines), edges[:-1] + lengths_of(keys), edges[1:] - 1)

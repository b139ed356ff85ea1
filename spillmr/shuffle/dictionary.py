"""A hash table in numpy, which numbers keys a batch at a time.

A key is some *parts*, each a row of 64-bit words. Every row of a batch probes at once: its hash
picks a bucket, the first row to reach an empty bucket claims it for a new slot, and the rows whose
words differ from their bucket's probe again with another hash. Unlike a loop, such a pass has many
reads from memory in flight, so it slows little when the table outgrows the cache.
"""

from itertools import count

import numpy as np

from spillmr.codec.buffers import Numbers
from spillmr.system import tuning

WIDEST_PART = 16
"""In words. A part's width is a power of two."""
_MULTIPLIERS = np.cumprod(np.full(WIDEST_PART, 0x9E37_79B9_7F4A_7C15, np.uint64))
_MIXER = np.uint64(0xD6E8_FEB8_6659_FD93)
_EMPTY = np.iinfo(np.int32).max


class Dictionary:
    """Gives each new key the next slot.

    A part may be wider than it was in earlier batches, whose keys count as padded with zeros.
    """

    def __init__(self) -> None:
        self.size = 0
        self.parts: list[Numbers] = []
        """The keys by slot, and room for more."""
        self._buckets = np.empty(0, np.int32)

    @property
    def nbytes(self) -> int:
        return self._buckets.nbytes + sum(part.nbytes for part in self.parts)

    def add(self, parts: list[Numbers]) -> tuple[Numbers, Numbers]:
        """Each row's slot, and the first row of each new slot."""
        self._make_room(parts)
        slots, firsts = self._probe(parts, _hashes(parts, 0))
        found, rows = [firsts], self._differing(parts, slots)
        for attempt in count(1):
            if not len(rows):
                break
            some = [part.take(rows, axis=0) for part in parts]
            probed, firsts = self._probe(some, _hashes(some, attempt))
            found.append(rows.take(firsts))
            slots[rows] = probed
            rows = rows.take(self._differing(some, probed))
        return slots, np.concatenate(found)

    def holds(self, parts: list[Numbers]) -> Numbers:
        """Whether each row's key has a slot. The parts are as wide as those last added."""
        found, rows = np.zeros(len(parts[0]), bool), np.arange(len(parts[0]) if self.size else 0)
        for attempt in count():
            if not len(rows):
                break
            slots = self._buckets.take(self._buckets_of(_hashes(parts, attempt)))
            found[rows if attempt else slice(None)] = is_taken = slots != _EMPTY
            slots *= is_taken
            again = self._differing(parts, slots)
            again = again[is_taken.take(again)]
            rows, parts = rows.take(again), [part.take(again, axis=0) for part in parts]
        return found

    def _probe(self, parts: list[Numbers], hashes: Numbers) -> tuple[Numbers, Numbers]:
        """The slot in each row's bucket, and the rows that got new ones."""
        buckets = self._buckets_of(hashes)
        slots = self._buckets.take(buckets)
        if not len(rows := np.flatnonzero(slots == _EMPTY)):
            return slots.astype(np.intp), rows
        buckets, tickets = buckets.take(rows), np.arange(len(rows), dtype=np.int32)
        np.minimum.at(self._buckets, buckets, tickets)
        winners = np.flatnonzero(self._buckets.take(buckets) == tickets)
        firsts = rows.take(winners)
        self._buckets[buckets.take(winners)] = self._store([p.take(firsts, axis=0) for p in parts])
        slots[rows] = self._buckets.take(buckets)
        return slots.astype(np.intp), firsts

    def _buckets_of(self, hashes: Numbers) -> Numbers:
        return (hashes >> 65 - len(self._buckets).bit_length()).view(np.intp)

    def _differing(self, parts: list[Numbers], slots: Numbers) -> Numbers:
        stored = (own.take(slots, axis=0) for own in self.parts)
        differs, *more = map(_any_in_row, map(np.not_equal, stored, parts))
        for each in more:
            differs |= each
        return np.flatnonzero(differs)

    def _store(self, parts: list[Numbers]) -> Numbers:
        start, self.size = self.size, self.size + len(parts[0])
        for own, part in zip(self.parts, parts, strict=True):
            own[start : self.size] = part
        return np.arange(start, self.size, dtype=np.int32)

    def _make_room(self, parts: list[Numbers]) -> None:
        """For as many new keys as there are rows."""
        needed, self.parts = self.size + len(parts[0]), self.parts or [p[:0] for p in parts]
        room = len(self.parts[0]) if needed <= len(self.parts[0]) else needed + self.size // 2
        for at, part in enumerate(parts):
            if (old := self.parts[at]).shape != (room, part.shape[1]):
                self.parts[at] = np.zeros((room, part.shape[1]), np.uint64)
                self.parts[at][: self.size, : old.shape[1]] = old[: self.size]
        if (least := tuning.BUCKETS_FOR_A_KEY * self.size + len(parts[0])) >= len(self._buckets):
            self._rehash(1 << least.bit_length())

    def _rehash(self, size: int) -> None:
        del self._buckets  # Before the larger one is made.
        self._buckets = np.full(size, _EMPTY, np.int32)
        for start in range(0, self.size, tuning.KEYS_REHASHED_AT_ONCE):
            stop = min(start + tuning.KEYS_REHASHED_AT_ONCE, self.size)
            slots = np.arange(start, stop, dtype=np.int32)
            some = [part[start:stop] for part in self.parts]
            for attempt in count():
                buckets = self._buckets_of(_hashes(some, attempt))
                held = self._buckets.take(buckets)
                # Written backwards, the earlier key wins, which is likely the more frequent.
                self._buckets[buckets[::-1]] = np.where(held == _EMPTY, slots, held)[::-1]
                if not len(lost := np.flatnonzero(self._buckets.take(buckets) != slots)):
                    break
                slots, some = slots.take(lost), [part.take(lost, axis=0) for part in some]


def _hashes(parts: list[Numbers], attempt: int) -> Numbers:
    """Words of zeros at the end of a part make no difference.

    The first attempt only multiplies, which is quick but carries no bit downwards. Later ones mix.
    """
    if attempt:
        parts = [part ^ part >> 31 for part in parts]
    hashes, *more = map(_weighted_sums, parts)
    for each in more + [attempt * int(_MIXER) % 2**64] * bool(attempt):
        hashes ^= hashes >> 32
        hashes *= _MIXER
        hashes += each
    if attempt:
        hashes ^= hashes >> 32
        hashes *= _MIXER
    return hashes


def _weighted_sums(part: Numbers) -> Numbers:
    if (width := part.shape[1]) == 1:
        return part[:, 0] * _MULTIPLIERS[0]
    # A few words are quicker column by column.
    return np.einsum("ij,j->i", part, _MULTIPLIERS[:width], order="F" if width <= 4 else "K")


def _any_in_row(flags: Numbers) -> Numbers:
    """As `any(axis=1)`, which is slow on short rows."""
    while (width := flags.shape[1]) > 1:
        flags = flags.view(f"u{min(width, 8)}") != 0
    return flags[:, 0]

"""Counting words a column at a time.

Text is first cut into *tokens* by a rule that only needs bytes: runs of ASCII letters, apostrophes
and anything that is not ASCII. No word crosses a token's edge, so tokens are counted, and the true
Unicode rule is applied once to each distinct token that needs it. A token is counted as one, two
or four integers, which are its bytes and then zeros.
"""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from spillmr.builtins.wordcount.words import APOSTROPHE, runs_of, words_in
from spillmr.columns import Column, Countdown, Dictionary, Numbers, bytes_of, spans

_HASH_MULTIPLIER = np.uint64(0x9E37_79B9_7F4A_7C15)
_SLOT_BITS, _SHORT_AT_ONCE = 15, 1 << 19
"""Measured on 50 MB of English: 0.28 s, against 0.29 with 16 bits and 0.31 piece by piece."""
_CLAIMING_PIECES = 24
_PIECE_BYTES = 1 << 17
_WIDTHS = 1, 2, 4
_LONGEST = 8 * _WIDTHS[-1]
_TOKENS_AT_ONCE = 1 << 16
_COUNTING_PAYS_BELOW = 0.8
_LOTS_BETWEEN_TRIALS = 100
_MASKS = (np.tri(_LONGEST + 1, _LONGEST, -1, np.uint8) * np.uint8(0xFF)).view(np.uint64)
"""By its length, what keeps a token's own bytes."""
_SHORT_MASKS = np.append(_MASKS[:9, 0], np.uint64(0))
"""The same for one integer, but a longer token becomes 0."""

Counted = tuple[Numbers, Numbers]
"""Tokens, each a row of integers, and how often each has come."""


class _CommonTokens:
    """Counts of short tokens in a table that fits the cache. The first to claim a slot keeps it."""

    def __init__(self) -> None:
        self._owners = np.zeros(1 << _SLOT_BITS, np.uint64)
        self._counts = np.zeros(len(self._owners), np.int64)
        self._pieces = 0

    def add(self, tokens: Numbers) -> Numbers:
        """Returns those that have no slot. A token of 0 is not counted."""
        hashes = tokens * _HASH_MULTIPLIER
        hashes >>= 64 - _SLOT_BITS
        slots = hashes.view(np.intp)
        others = np.flatnonzero(self._owners.take(slots, mode="wrap") != tokens)
        rest = tokens.take(others)
        self._pieces += 1
        if self._pieces <= _CLAIMING_PIECES:
            theirs = slots.take(others)
            free = (self._owners.take(theirs) == 0) & (theirs != 0)  # Slot 0 is token 0's.
            self._owners[theirs[free]] = rest[free]
        slots[others] = 0
        np.add.at(self._counts, slots, 1)
        return rest

    def counted(self) -> Counted:
        used = np.flatnonzero(self._counts[1:]) + 1
        return self._owners.take(used)[:, None], self._counts.take(used)


class _Tokens:
    """Counts of tokens of one width, in about `memory` bytes."""

    def __init__(self, width: int, memory: int) -> None:
        self._memory, self._at_once = memory, min(memory // (128 * width) + 1, _TOKENS_AT_ONCE)
        self._waiting: list[Numbers] = []
        self._counting = Countdown()
        self._clear()

    def _clear(self) -> None:
        self._dictionary, self._counts, self._added = Dictionary(), np.zeros(0, np.int64), 0

    def add(self, tokens: Numbers) -> Iterator[Counted]:
        self._waiting.append(tokens)
        if sum(map(len, self._waiting)) >= self._at_once:
            yield from self._count_waiting()

    def _count_waiting(self) -> Iterator[Counted]:
        tokens, self._waiting = np.concatenate(self._waiting), []
        if self._counting.is_resting():
            yield tokens, np.ones(len(tokens), np.int64)
            return
        slots, _ = self._dictionary.add([tokens])
        if (size := self._dictionary.size) > len(self._counts):
            self._counts = np.append(self._counts, np.zeros(size, np.int64))
        np.add.at(self._counts, slots, 1)
        self._added += len(slots)
        is_full = self._dictionary.nbytes + self._counts.nbytes > self._memory
        is_tried = is_full or self._added > 2 * _TOKENS_AT_ONCE
        if is_tried and size > _COUNTING_PAYS_BELOW * self._added:  # As in text without spaces.
            self._counting.rest(_LOTS_BETWEEN_TRIALS)
        if is_full or self._counting.left:
            yield from self._taken()

    def _taken(self) -> Iterator[Counted]:
        dictionary, counts = self._dictionary, self._counts
        self._clear()
        for start in range(0, dictionary.size, self._at_once):
            some = slice(start, min(start + self._at_once, dictionary.size))
            yield dictionary.parts[0][some], counts[some]

    def rest(self) -> Iterator[Counted]:
        if any(map(len, self._waiting)):
            yield from self._count_waiting()
        yield from self._taken()


class TokenCounter:
    """Counts tokens in about `memory` bytes."""

    def __init__(self, keep_case: bool, memory: int) -> None:
        self._keep_case = keep_case
        self._common, self._short = _CommonTokens(), list[Numbers]()
        self._short_at_once = min(memory // 32, _SHORT_AT_ONCE)
        self._by_width = {width: _Tokens(width, memory // 2) for width in _WIDTHS}

    def count(self, texts: Iterable[Column]) -> Iterator[tuple[Column, Column]]:
        """Words and their counts. A word may come more than once."""
        for tokens, counts in self._tokens(texts):
            yield from words_in(tokens, counts, self._keep_case)

    def _tokens(self, texts: Iterable[Column]) -> Iterator[tuple[Column, Numbers]]:
        for text in map(bytes_of, texts):
            longest: list[Column] = []
            for start, stop in _pieces(text):
                yield from map(_unpacked, self._add(text[start:stop], longest))
            if longest:
                tokens = pa.concat_arrays(longest)
                yield tokens, np.ones(len(tokens), np.int64)
        yield from map(_unpacked, self._count_short())
        yield _unpacked(self._common.counted())
        for each in self._by_width.values():
            yield from map(_unpacked, each.rest())

    def _count_short(self) -> Iterator[Counted]:
        """Of several pieces in a row, since cutting one pushes the tables out of the cache."""
        rare, self._short = list(map(self._common.add, self._short)), []
        for tokens in rare:
            yield from self._by_width[1].add(tokens[:, None])

    def _add(self, text: Numbers, longest: list[Column]) -> Iterator[Counted]:
        """Tokens that are too long to be worth counting are added to `longest`."""
        padded = np.empty(len(text) + _LONGEST, np.uint8)
        data = np.bitwise_or(text, 0x20, out=padded[: len(text)])
        inside = (data - ord("a") < 26) | (text == APOSTROPHE)
        if text.max() >= 0x80:
            beyond_ascii = text >= 0x80
            inside |= beyond_ascii
            np.bitwise_or(text, (~beyond_ascii).view(np.uint8) << 5, out=data)
        if self._keep_case:
            data[:] = text
        starts, ends = runs_of(inside)
        lengths = ends - starts
        short = _integers(padded, starts, 1)[:, 0]
        short &= _SHORT_MASKS.take(lengths, mode="clip")
        self._short.append(short)
        if sum(map(len, self._short)) >= self._short_at_once:
            yield from self._count_short()
        for width in _WIDTHS[1:]:
            longer = np.flatnonzero(lengths > 4 * width)
            starts, lengths = starts[longer], lengths.take(longer)
            if len(own := np.flatnonzero(lengths <= 8 * width)):
                tokens = _integers(padded, starts.take(own), width)
                tokens &= _MASKS[:, :width].take(lengths.take(own), axis=0)
                yield from self._by_width[width].add(tokens)
        if len(longer := np.flatnonzero(lengths > _LONGEST)):
            longest.append(spans(data, starts[longer], (starts + lengths)[longer]))


def _integers(padded: Numbers, starts: Numbers, width: int) -> Numbers:
    """For each start, a row of the integers from there."""
    unaligned: Numbers = np.ndarray(len(padded) - _LONGEST, f"V{8 * width}", padded, strides=(1,))
    return unaligned[starts].view(np.uint64).reshape(-1, width)


def _unpacked(counted: Counted) -> tuple[Column, Numbers]:
    tokens, counts = counted
    data = tokens.view(np.uint8)
    lengths = sum(np.bitwise_count((data != 0).view(np.uint64)).T)
    starts = np.arange(len(data)) * data.shape[1]
    return spans(data.ravel(), starts, starts + lengths), counts


def _pieces(text: Numbers) -> Iterator[tuple[int, int]]:
    """Ranges that end after a space or a line, and whose temporary arrays fit the cache."""
    start = 0
    while start < len(text):
        stop = start + _PIECE_BYTES
        while stop < len(text) and not (blank := text[stop : stop + 4096] <= ord(" ")).any():
            stop += 4096
        stop = stop + int(blank.argmax()) if stop < len(text) else len(text)
        yield start, stop
        start = stop

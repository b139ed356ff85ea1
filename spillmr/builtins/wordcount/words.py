"""Counting words a column at a time.

Text is first cut into *tokens* by a rule that only needs bytes: runs of ASCII letters, apostrophes
and anything that is not ASCII. No word crosses a token's edge, so tokens are counted, and the true
Unicode rule is applied once to each distinct token that needs it.
"""

import unicodedata
from collections.abc import Iterable, Iterator
from functools import cache

import numpy as np
import pyarrow as pa

from spillmr.columns import (
    Column,
    Countdown,
    Numbers,
    bytes_of,
    cut_by_size,
    group_equal,
    join_bytes,
    offsets_of,
    spans,
    take,
)

_APOSTROPHE, _NEWLINE = b"'\n"
_HASH_MULTIPLIER = np.uint64(0x9E37_79B9_7F4A_7C15)
_SLOT_BITS = 15
_CLAIMING_PIECES = 12
_GROUPING_PAYS_BELOW = 0.8
_BATCHES_BETWEEN_TRIALS = 100
_PIECE_BYTES = 1 << 18
_UNKNOWN, _OTHER, _JOINS, _LETTER = range(4)


def _runs(inside: Numbers) -> tuple[Numbers, Numbers]:
    """Where each run of True starts and ends."""
    changes = np.empty(len(inside) + 1, bool)
    changes[0], changes[-1] = inside[0], inside[-1]
    np.not_equal(inside[1:], inside[:-1], out=changes[1:-1])
    edges = np.flatnonzero(changes)
    return edges[0::2], edges[1::2]


def _packed(padded: Numbers, ends: Numbers, lengths: Numbers) -> Numbers:
    """Each token as a little-endian integer, or 0 if it is too long. 8 bytes precede the text."""
    ending_at = np.ndarray((len(padded) - 7,), "<u8", padded, strides=(1,))
    return ending_at[ends] >> (64 - 8 * lengths).view(np.uint64)  # Numpy shifts by 64 or more to 0.


def _counted(tokens: Numbers) -> tuple[Numbers, Numbers]:
    """The distinct tokens, in order, and how often each comes. Sorts `tokens`."""
    tokens.sort()
    starts = np.flatnonzero(np.append(True, tokens[1:] != tokens[:-1]))
    return tokens.take(starts), np.diff(starts, append=len(tokens))


class _ShortTokens:
    """Counts of tokens that fit an integer.

    Common ones have a slot in a table that fits the cache, kept by whichever claims it first.
    A larger table would miss the cache for the rest, so they are listed, and counted by sorting.
    """

    def __init__(self) -> None:
        self._owners = np.zeros(1 << _SLOT_BITS, np.uint64)
        self._counts = np.zeros(len(self._owners) + 1, np.int64)  # The last is for all the rest.
        self._rest: list[Numbers] = []
        self.listed = 0

    def add(self, tokens: Numbers) -> None:
        hashes = tokens * _HASH_MULTIPLIER
        hashes >>= 64 - _SLOT_BITS
        slots = hashes.view(np.intp)
        others = np.flatnonzero(self._owners.take(slots) != tokens)
        rest, theirs = tokens.take(others), slots.take(others)
        slots[others] = len(self._owners)
        np.add.at(self._counts, slots, 1)
        if len(self._rest) < _CLAIMING_PIECES:
            free = (self._owners.take(theirs) == 0) & (theirs != 0)  # Slot 0 is token 0's.
            self._owners[theirs[free]] = rest[free]
        self._rest.append(rest)
        self.listed += len(rest)

    def take_counts(self) -> tuple[Numbers, Numbers]:
        """Big-endian tokens and their counts. One may come twice."""
        used = np.flatnonzero(self._counts[1:-1]) + 1
        tokens, counts = self._owners.take(used).byteswap(), self._counts.take(used)
        self._counts[:] = 0
        if self.listed:
            rest = np.concatenate(self._rest)
            self._rest, self.listed = [], 0
            more, times = _counted(rest.byteswap(inplace=True))
            tokens, counts = np.append(tokens, more), np.append(counts, times)
        return tokens, counts


class TokenCounter:
    """Counts tokens in about `memory` bytes. Those of up to 8 bytes, most of them, are integers."""

    def __init__(self, keep_case: bool, memory: int) -> None:
        self._keep_case, self._memory = keep_case, memory
        self._short = _ShortTokens()
        self._long: list[Column] = []
        self._long_bytes = 0
        self._grouping = Countdown()

    def count(self, texts: Iterable[Column]) -> Iterator[tuple[Column, Column]]:
        """Words and their counts. A word may come more than once."""
        for text in map(bytes_of, texts):
            for start, stop in _pieces(text):
                self._add(text[start:stop])
                if 16 * self._short.listed > self._memory:
                    yield from self._short_words()
            if self._long_bytes > self._memory or self._grouping.left:
                yield from self._long_words()
        yield from self._short_words()
        yield from self._long_words()

    def _add(self, text: Numbers) -> None:
        padded = np.empty(8 + len(text), np.uint8)
        data = np.bitwise_or(text, 0x20, out=padded[8:])
        inside = (data - ord("a") < 26) | (text == _APOSTROPHE)
        if text.max() >= 0x80:
            beyond_ascii = text >= 0x80
            inside |= beyond_ascii
            np.bitwise_or(text, (~beyond_ascii).view(np.uint8) << 5, out=data)
        if self._keep_case:
            data[:] = text
        starts, ends = _runs(inside)
        lengths = ends - starts
        self._short.add(_packed(padded, ends, lengths))
        long = np.flatnonzero(lengths > 8)
        self._long.append(spans(data, starts[long], ends[long]))
        self._long_bytes += len(bytes_of(self._long[-1])) + 64 * len(long)

    def _short_words(self) -> Iterator[tuple[Column, Column]]:
        packed, counts = self._short.take_counts()
        return self._words(_unpack(packed), counts)

    def _long_words(self) -> Iterator[tuple[Column, Column]]:
        tokens = pa.concat_arrays([pa.array([], pa.binary()), *self._long])
        self._long, self._long_bytes = [], 0
        if self._grouping.is_resting():
            yield from self._words(tokens, np.ones(len(tokens), np.int64))
        elif len(tokens):
            groups, firsts = group_equal(tokens)
            if len(firsts) > _GROUPING_PAYS_BELOW * len(tokens):  # As in text without spaces.
                self._grouping.rest(_BATCHES_BETWEEN_TRIALS)
            yield from self._words(take(tokens, firsts), np.bincount(groups))

    def _words(self, tokens: Column, counts: Numbers) -> Iterator[tuple[Column, Column]]:
        if not len(tokens):
            return
        data, starts = bytes_of(tokens), offsets_of(tokens)[:-1]
        unusual = data.take(starts) == _APOSTROPHE
        if data.max() >= 0x80:
            unusual |= np.maximum.reduceat(data, starts) >= 0x80
        yield tokens.filter(~unusual).view(pa.string()), pa.array(counts[~unusual])
        tokens, counts = tokens.filter(unusual), counts[unusual]
        for start, stop in cut_by_size(tokens, 1 << 18, 1 << 16):
            words, owners = unicode_words(tokens[start:stop], self._keep_case)
            yield words, pa.array(counts[start:stop][owners])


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


def _unpack(packed: Numbers) -> Column:
    data = packed.astype(">u8").view(np.uint8)
    lowest_bit = packed & -packed
    lengths = 8 - (np.bitwise_count(lowest_bit - 1) >> 3)
    starts = np.arange(len(packed)) * 8
    return spans(data, starts, starts + lengths)


@cache
def _known_classes() -> Numbers:
    return np.zeros(0x110000, np.uint8)


def _classes(points: Numbers) -> Numbers:
    """Each code point's part in a word, by Python's own Unicode tables."""
    known = _known_classes()
    classes = known.take(points)
    if classes.all():
        return classes
    for point in np.unique(points[classes == _UNKNOWN]).tolist():
        category = unicodedata.category(chr(point))[0]
        joins = category == "M" or point == _APOSTROPHE
        known[point] = _LETTER if category == "L" else _JOINS if joins else _OTHER
    return known.take(points)


def unicode_words(tokens: Column, keep_case: bool) -> tuple[Column, Numbers]:
    """The words in the tokens, and which token each came from."""
    text = bytes_of(join_bytes([tokens, b"\n"])).tobytes().decode(errors="surrogatepass")
    text = unicodedata.normalize("NFC", text).replace("\u2019", "'")
    points = np.frombuffer(text.encode("utf-32-le", "surrogatepass"), "<u4")
    classes = _classes(points)
    # Marks and apostrophes are part of a word if the last character that is neither is a letter.
    inside = classes == _LETTER
    starts, ends = _runs(joins := classes == _JOINS)
    inside[joins] = np.repeat(inside[starts - 1], ends - starts)
    owners = np.flatnonzero(points == _NEWLINE).searchsorted(_runs(inside)[0])
    text = np.where(inside, points, _NEWLINE).astype("<u4").tobytes().decode("utf-32-le")
    if not keep_case:
        text = unicodedata.normalize("NFC", text.lower())
    data = np.frombuffer(text.encode(), np.uint8)
    return spans(data, *_runs(data != _NEWLINE)).view(pa.string()), owners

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

from spillmr.codec import buffers
from spillmr.codec.buffers import Column, Numbers
from spillmr.codec.columns import cut_by_size
from spillmr.codec.delimited import NEWLINE
from spillmr.codec.key_columns import first_bytes
from spillmr.shuffle.grouping import MULTIPLIERS, group_by_hash
from spillmr.units import KIB, clamp

_APOSTROPHE = ord("'")
_NOT_SHORT = 1
"""No token packs to this."""
_CACHED_BITS = 15
_PIECE_BYTES = 256 * KIB
_UNKNOWN, _OTHER, _JOINS, _LETTER = range(4)


def _runs(inside: Numbers) -> tuple[Numbers, Numbers]:
    """Where each run of True starts and ends."""
    changes = np.empty(len(inside) + 1, bool)
    changes[0], changes[-1] = inside[0], inside[-1]
    np.not_equal(inside[1:], inside[:-1], out=changes[1:-1])
    edges = np.flatnonzero(changes)
    return edges[0::2], edges[1::2]


def _empty_slots(size: int) -> Numbers:
    slots = np.zeros((size, 2), np.uint64)
    slots[0, 0] = _NOT_SHORT  # Counts that are not wanted go here.
    return slots


class _ShortTokens:
    """Counts of tokens that fit an integer, in a hash table that numpy probes a batch at a time.

    Slots hold a token and its count side by side; token 0 marks a free slot.
    """

    def __init__(self, memory: int) -> None:
        self._most_bits = clamp((memory // 16).bit_length() - 1, 4, 20)
        self._slots = _empty_slots(1 << min(self._most_bits, _CACHED_BITS))
        self.left_over: list[Numbers] = []
        """Tokens that found no slot, each counting once."""

    def add(self, tokens: Numbers) -> None:
        flat, bits = self._slots.ravel(), len(self._slots).bit_length() - 1
        # The first probe stays among a few slots that fit the cache. Common words find them first.
        for multiplier, used in zip(
            MULTIPLIERS, (min(bits, _CACHED_BITS), bits, bits), strict=True
        ):
            hashes = tokens * np.uint64(multiplier)
            hashes >>= 64 - used
            at = hashes.view(np.intp)
            at += at
            others = np.flatnonzero(flat.take(at) != tokens)
            tokens, theirs = tokens.take(others), at.take(others)
            if len(free := np.flatnonzero(flat.take(theirs) == 0)):
                flat[theirs[free]] = tokens[free]
                lost = flat.take(theirs) != tokens
                tokens, others = tokens[lost], others[lost]
            at[others] = 0
            np.add.at(flat[1:], at, np.uint64(1))
        self.left_over.append(tokens)

    def is_crowded(self) -> bool:
        return sum(map(len, self.left_over)) > len(self._slots) // 4

    def take_counts(self) -> tuple[Numbers, Numbers]:
        """Empties the table, and makes it as large as it may be if it was crowded."""
        used = self._slots[self._slots[:, 0] != 0]
        tokens = np.concatenate([used[:, 0], *self.left_over])
        counts = np.ones(len(tokens), np.int64)
        counts[: len(used)] = used[:, 1]
        size = 1 << self._most_bits if self.is_crowded() else len(self._slots)
        self._slots, self.left_over = _empty_slots(size), []
        return tokens, counts


class TokenCounter:
    """Counts tokens in about `memory` bytes. Those of up to 8 bytes, most of them, are integers."""

    def __init__(self, keep_case: bool, memory: int) -> None:
        self._keep_case, self._memory = keep_case, memory
        self._short = _ShortTokens(memory)
        self._long: list[Column] = []
        self._long_bytes = 0

    def count(self, texts: Iterable[Column]) -> Iterator[tuple[Column, Column]]:
        """Words and their counts. A word may come more than once."""
        for text in map(buffers.bytes_of, texts):
            for start, stop in _pieces(text):
                self._add(text[start:stop])
                if self._short.is_crowded():
                    yield from self._short_words()
            if self._long_bytes > self._memory:
                yield from self._long_words()
        yield from self._short_words()
        yield from self._long_words()

    def _add(self, text: Numbers) -> None:
        folded = text | 0x20
        inside = (folded - ord("a") < 26) | (text == _APOSTROPHE)
        if text.max() >= 0x80:
            beyond_ascii = text >= 0x80
            inside |= beyond_ascii
            folded = text | ((~beyond_ascii).view(np.uint8) << 5)
        data = text if self._keep_case else folded
        starts, ends = _runs(inside)
        lengths = ends - starts
        long = np.flatnonzero(lengths > 8)
        words = buffers.load_words(data, starts, lengths)
        words[long] = _NOT_SHORT  # Quicker than leaving them out.
        self._short.add(words)
        self._long.append(buffers.spans(data, starts[long], ends[long]))
        self._long_bytes += len(buffers.bytes_of(self._long[-1])) + 64 * len(long)

    def _short_words(self) -> Iterator[tuple[Column, Column]]:
        packed, counts = self._short.take_counts()
        real = packed != _NOT_SHORT
        return self._words(_unpack(packed[real]), counts[real])

    def _long_words(self) -> Iterator[tuple[Column, Column]]:
        tokens = pa.concat_arrays([pa.array([], pa.binary()), *self._long])
        self._long, self._long_bytes = [], 0
        if len(tokens):
            groups = group_by_hash(tokens, expected=len(tokens))
            yield from self._words(buffers.take(tokens, groups.firsts), np.bincount(groups.ids))

    def _words(self, tokens: Column, counts: Numbers) -> Iterator[tuple[Column, Column]]:
        if not len(tokens):
            return
        unusual = first_bytes(tokens) == _APOSTROPHE
        data, offsets = buffers.bytes_of(tokens), buffers.offsets_of(tokens)
        if data.max() >= 0x80:
            unusual |= np.maximum.reduceat(data, offsets[:-1] - offsets[0]) >= 0x80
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
    return buffers.spans(data, starts, starts + lengths)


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
    text = buffers.bytes_of(buffers.append(tokens, b"\n")).tobytes().decode(errors="surrogatepass")
    text = unicodedata.normalize("NFC", text).replace("\u2019", "'")
    points = np.frombuffer(text.encode("utf-32-le", "surrogatepass"), "<u4")
    classes = _classes(points)
    # Marks and apostrophes are part of a word if the last character that is neither is a letter.
    inside = classes == _LETTER
    starts, ends = _runs(joins := classes == _JOINS)
    inside[joins] = np.repeat(inside[starts - 1], ends - starts)
    owners = np.flatnonzero(points == NEWLINE).searchsorted(_runs(inside)[0])
    text = np.where(inside, points, NEWLINE).astype("<u4").tobytes().decode("utf-32-le")
    if not keep_case:
        text = unicodedata.normalize("NFC", text.lower())
    data = np.frombuffer(text.encode(), np.uint8)
    return buffers.spans(data, *_runs(data != NEWLINE)).view(pa.string()), owners

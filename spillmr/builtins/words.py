"""Counting words a column at a time.

Text is first cut into *tokens* by a rule that only needs bytes: runs of ASCII letters, apostrophes
and anything that is not ASCII. No word crosses a token's edge, so tokens are counted, and the true
Unicode rule is applied once to each distinct token that needs it.
"""

import unicodedata
from collections.abc import Iterator
from functools import cache

import numpy as np
import pyarrow as pa

from spillmr.codec import buffers
from spillmr.codec.buffers import Column, Numbers
from spillmr.codec.columns import cut_by_size
from spillmr.codec.delimited import NEWLINE
from spillmr.codec.key_columns import first_bytes

_APOSTROPHE = ord("'")
_UNKNOWN, _OTHER, _JOINS, _LETTER = range(4)


def _runs(inside: Numbers) -> tuple[Numbers, Numbers]:
    """Where each run of True starts and ends."""
    changes = np.empty(len(inside) + 1, bool)
    changes[0], changes[-1] = inside[0], inside[-1]
    np.not_equal(inside[1:], inside[:-1], out=changes[1:-1])
    edges = np.flatnonzero(changes)
    return edges[0::2], edges[1::2]


class TokenCounter:
    """Holds tokens until they are counted. One of up to 8 bytes is held as an integer."""

    def __init__(self, keep_case: bool) -> None:
        self.held = 0
        self._keep_case = keep_case
        self._short: list[Numbers] = []
        self._long: list[Column] = []

    def add(self, text: Numbers) -> None:
        if not len(text):
            return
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
        words[long] = 0  # Quicker than leaving them out; the count of zero is dropped.
        self._short.append(words)
        self._long.append(buffers.spans(data, starts[long], ends[long]))
        self.held += words.nbytes + 2 * self._long[-1].nbytes

    def take_counts(self) -> Iterator[tuple[Column, Column]]:
        """Words and their counts. A word may come more than once."""
        short, long, self._short, self._long, self.held = self._short, self._long, [], [], 0
        counted = pa.chunked_array(short, pa.uint64()).value_counts()
        del short
        packed, counts = counted.field(0).to_numpy(), counted.field(1).to_numpy()
        yield from self._words(_unpack(packed[packed != 0]), counts[packed != 0])
        counted = pa.chunked_array(long, pa.binary()).value_counts()
        del long
        yield from self._words(counted.field(0), counted.field(1).to_numpy())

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

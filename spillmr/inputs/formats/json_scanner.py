"""Stepping over known text and a JSON scalar, at many places in a block of lines at once.

Numpy gathers 32 bytes from each place as quickly as one. Such a *window* is compared with a
pattern of the known text and then a *run*, of digits or of a string's inside. Its first byte that
differs both shows whether the text is there, and ends the run.
"""

from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from spillmr.codec import bitmaps
from spillmr.codec.buffers import Numbers, records_at

_WIDEST = 64
_WINDOWS_IN_A_PATTERN = 256
_MAY_BE_ESCAPED = np.isin(np.arange(256), list(b'"\\/bfnrtu'))
_ESCAPED_QUOTE = 0xFF
"""No UTF-8 has this byte."""
_QUOTE, _MINUS, _ZERO = b'"-0'


class Step(NamedTuple):
    ends: Numbers
    """They mean nothing where the step was not `passed`."""
    passed: Numbers
    owed: bytes = b""
    """The rest of the scalar, which the next step's text must start with."""


class _Bytes(NamedTuple):
    """Those that are `most` at most, once these bits are flipped."""

    flipped: int
    most: int


_ANY, _DIGIT, _OPENING = _Bytes(0, 255), _Bytes(_ZERO, 9), _Bytes(_QUOTE, 0)
_IN_A_STRING = _Bytes(0xFD, (_QUOTE ^ 0xFD) - 1)
"""Flipped so, the quote comes just before the control characters, and they come last."""


class Scanner:
    """Of data that ends with a newline."""

    def __init__(self, data: bytes) -> None:
        self._data, self._raw = data, np.frombuffer(data, np.uint8)
        self._ends_of: dict[_Bytes, Numbers] = {}

    @cached_property
    def _plain(self) -> Numbers:
        return _without_escaped_quotes(self._raw) if b"\\" in self._data else self._raw

    def have(self, at: Numbers, text: bytes) -> Numbers:
        """Which places have this text."""
        if (size := len(text)) <= 8:
            words = records_at(self._raw, at, 8).view(np.uint64)
            words &= (1 << 8 * size) - 1
            return words == _word(text)
        found = np.ones(len(at), bool)
        wanted = np.frombuffer(text * len(at), np.uint8)
        differ = records_at(self._raw, at, size).view(np.uint8) != wanted
        found[np.flatnonzero(differ) // size] = False
        return found

    def step(self, at: Numbers, text: bytes, likely: list[bytes]) -> Step:
        """Over the text and any scalar, soonest over those that are like the `likely`.

        The next step must show that a delimiter follows: this one may take the 1 of 1.5.
        """
        size, longest = len(text), max(map(len, likely))
        strings = sum(scalar.startswith(b'"') for scalar in likely)
        numbers = len(likely) - strings - sum(map(bytes.isalpha, likely))
        if size > _WIDEST - 8 or b'\\"' in text or not (strings or numbers):
            ends, passed, has_text = at + size, np.zeros(len(at), bool), self.have(at, text)
        elif strings > numbers:
            ends, matched, _ = self._run(at, text, _OPENING, _IN_A_STRING, longest)
            if (passed := matched > size).all():
                return Step(ends, passed, b'"')
            passed, has_text = passed & self._close(ends), matched >= size
        else:
            are_whole = all(each.lstrip(b"-").isdigit() or each.isalpha() for each in likely)
            ends, passed, has_text = self._numbers(at, text, longest, are_whole)
        if not passed.all():
            rows = np.flatnonzero(has_text & ~passed)
            ends[rows], passed[rows] = self._scalars(at.take(rows) + size)
        return Step(ends, passed)

    def _scalars(self, at: Numbers) -> tuple[Numbers, Numbers]:
        words = records_at(self._raw, at, 8).view(np.uint64)
        firsts, fours = words.astype(np.uint8), words.astype(np.uint32)
        is_false = words << 24 == _word(b"false") << 24
        ends, passed = at + 4 + is_false, (fours == _word(b"true")) | (fours == _word(b"null"))
        passed |= is_false
        if len(rows := np.flatnonzero(firsts == _QUOTE)):
            stops = self._run(at.take(rows), b"", _OPENING, _IN_A_STRING, _WIDEST // 4)[0]
            passed[rows] = self._close(stops)
            ends[rows] = stops
        if len(rows := np.flatnonzero((firsts - _ZERO <= 9) | (firsts == _MINUS))):
            ends[rows], passed[rows], _ = self._numbers(at.take(rows), b"", _WIDEST // 4, False)
        return ends, passed

    def _close(self, stops: Numbers) -> Numbers:
        """Which strings' runs stop at a quote. The stops are moved past it."""
        is_closed = self._raw.take(stops, mode="clip") == _QUOTE
        stops += 1
        return is_closed

    def _numbers(
        self, at: Numbers, text: bytes, longest: int, are_whole: bool
    ) -> tuple[Numbers, Numbers, Numbers]:
        """Their ends, which are valid, and which places have the text."""
        raw, size = self._raw, len(text)
        ends, matched, windows = self._run(at, text, _ANY, _DIGIT, longest)
        has_text, is_long, firsts = matched >= size, matched > size + 1, windows[:, size].copy()
        if (is_negative := firsts == _MINUS).any():
            firsts += is_negative * ((windows[:, size + 1] ^ _ZERO) - _MINUS)
            is_long = matched - is_negative > size + 1
        passed = has_text & (firsts - _ZERO <= 9) & ~(is_long & (firsts == _ZERO))
        if are_whole:
            return ends, passed, has_text
        after = raw.take(ends, mode="clip")
        if len(rows := np.flatnonzero(passed & (after == ord(".")))):
            some = rows if len(rows) < len(at) else slice(None)
            ends[some], passed[some] = self._digits(ends[some] + 1, longest)
            after = raw.take(ends, mode="clip")
        if len(rows := np.flatnonzero(passed & (after | 32 == ord("e")))):
            signs = raw.take(starts := ends.take(rows) + 1)
            starts += (signs == _MINUS) | (signs == ord("+"))
            ends[rows], passed[rows] = self._digits(starts, 0)
        return ends, passed, has_text

    def _digits(self, at: Numbers, longest: int) -> tuple[Numbers, Numbers]:
        ends, matched, _ = self._run(at, b"", _DIGIT, _DIGIT, longest)
        return ends, matched > 0

    def _run(
        self, at: Numbers, text: bytes, first: _Bytes, rest: _Bytes, longest: int
    ) -> tuple[Numbers, Numbers, Numbers]:
        """Where the text and a run stop matching, how much of each window did, and the windows.

        The run is likely to be no longer than `longest`. The windows' bits are left flipped.
        """
        width = min(max(1 << (len(text) + longest + 1).bit_length(), 16), _WIDEST)
        windows = records_at(self._plain, at, width).view(np.uint8)
        matched = _matched(windows, _pattern(text, first, rest, width))
        ends = at + matched
        if matched.max() == width:
            far = np.flatnonzero(matched == width)
            if width < _WIDEST:
                ends[far] = self._run(ends.take(far), b"", rest, rest, _WIDEST)[0]
            else:
                ends[far] = _next_set(self._bitmap_of_all_but(rest), ends.take(far))
        return ends, matched, windows.reshape(-1, width)

    def _bitmap_of_all_but(self, kind: _Bytes) -> Numbers:
        if kind not in self._ends_of:
            (bitmap,) = bitmaps.where(self._plain, lambda some: some ^ kind.flipped > kind.most)
            self._ends_of[kind] = bitmap
        return self._ends_of[kind]


def _word(text: bytes) -> int:
    return int.from_bytes(text, "little")


@lru_cache(64)
def _pattern(text: bytes, first: _Bytes, rest: _Bytes, width: int) -> Numbers:
    """A row of the bits to flip and a row of limits, repeated so that numpy's loops are long."""
    kinds = [*((byte, 0) for byte in text), first, *[rest] * (width - len(text) - 1)]
    return np.ascontiguousarray(np.tile(np.array(kinds, np.uint8).T, _WINDOWS_IN_A_PATTERN))


def _matched(windows: Numbers, pattern: Numbers) -> Numbers:
    """How many bytes at the start of each window are as the pattern asks."""
    (flipped, most), size = pattern, pattern.shape[1]
    width = size // _WINDOWS_IN_A_PATTERN
    differ, whole = np.empty(len(windows), bool), len(windows) - len(windows) % size
    for part, length in ((slice(whole), size), (slice(whole, None), len(windows) - whole or 1)):
        some = windows[part].reshape(-1, length)
        some ^= flipped[:length]
        np.greater(some, most[:length], out=differ[part].reshape(-1, length))
    return _trailing_zeros(np.packbits(differ, bitorder="little").view(f"<u{width // 8}"))


def _trailing_zeros(words: Numbers) -> Numbers:
    return np.bitwise_count(~words & (words - 1))


def _next_set(bitmap: Numbers, at: Numbers) -> Numbers:
    """The first set bit at or after each position, which must have one."""
    ahead = bitmaps.windows(bitmap, at)
    found = at + _trailing_zeros(ahead)
    if len(far := np.flatnonzero(ahead == 0)):
        filled = np.flatnonzero(bitmap)
        words = filled.take(filled.searchsorted(at[far] >> 6, "right"))
        found[far] = _next_set(bitmap, words << 6)
    return found


def _without_escaped_quotes(raw: Numbers) -> Numbers:
    """With `_ESCAPED_QUOTE` for each of those, and a NUL in each escape that is not valid."""
    at = bitmaps.after_each(bitmaps.where_equal(raw, b"\\")[0])
    escaped = raw.take(at)
    if (is_backslash := escaped == ord("\\")).any():  # In a run, every other one is escaped.
        numbers = np.arange(len(at))
        firsts = np.maximum.accumulate(numbers * np.append(False, ~is_backslash[:-1]))
        at = at[(numbers - firsts) & 1 == 0]
        escaped = raw.take(at)
    coded = at[escaped == ord("u")]
    digits = records_at(raw, coded + 1, 4).view(np.uint8)
    is_not_hex = (digits - _ZERO > 9) & ((digits | 32) - ord("a") > 5)
    plain = raw.copy()
    plain[at[escaped == _QUOTE]] = _ESCAPED_QUOTE
    plain[at[~_MAY_BE_ESCAPED.take(escaped)] - 1] = plain[coded[is_not_hex.view("u4") > 0]] = 0
    return plain

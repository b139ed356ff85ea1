"""A bit for each byte of a text, in uint64 words: numpy then works on 64 bytes at a time.

Byte `i` is bit `i % 64` of word `i // 64`. A bitmap ends in at least one whole word of zeros.
"""

from collections.abc import Callable
from functools import partial
from operator import eq

import numpy as np

from spillmr.codec.buffers import Numbers
from spillmr.system import tuning


def where_equal(raw: Numbers, wanted: bytes) -> list[Numbers]:
    """For each byte in `wanted`, the bitmap of where `raw` has it."""
    return where(raw, *[partial(eq, byte) for byte in wanted])


def where(raw: Numbers, *tests: Callable[[Numbers], Numbers]) -> list[Numbers]:
    """For each test, the bitmap of the bytes that pass it."""
    maps = [np.zeros(8 * (len(raw) // 64 + 2), np.uint8) for _ in tests]
    for start in range(0, len(raw), tuning.BYTES_IN_CACHE):
        some = raw[start : start + tuning.BYTES_IN_CACHE]
        for bitmap, test in zip(maps, tests, strict=True):
            packed = np.packbits(test(some), bitorder="little")
            bitmap[start // 8 : start // 8 + len(packed)] = packed
    return [bitmap.view(np.uint64) for bitmap in maps]


def count(bitmap: Numbers) -> int:
    return int(np.bitwise_count(bitmap).sum())


def positions(octets: Numbers) -> Numbers:
    """Of the set bits, quickest where they are many."""
    return np.flatnonzero(np.unpackbits(octets, bitorder="little").view(bool))


def after_each(bitmap: Numbers) -> Numbers:
    """The position after each set bit."""
    sample = bitmap[:: len(bitmap) // 512 + 1].copy()
    sampled = count(sample)
    if (sampled - np.count_nonzero(sample.view(np.uint8))) * 4 > len(sample):
        return positions(moved_on(bitmap).view(np.uint8))
    # Take the widest units that seldom have two bits. Find each one's first, then fit the rest in.
    size = next((n for n in (8, 4, 2) if np.count_nonzero(sample.view(f"u{n}")) == sampled), 1)
    units, shift = bitmap.view(f"u{size}"), size.bit_length() + 2
    filled = np.flatnonzero(units != 0)
    found = units.take(filled, mode="wrap")
    borrowed = found - 1
    after = np.left_shift(filled, shift, out=filled)
    after += np.bitwise_count(found ^ borrowed)
    found &= borrowed
    if not found.max(initial=0):
        return after
    rows = np.flatnonzero(found != 0)
    bits = positions(found.take(rows).view(np.uint8))
    rows, within = rows.take(bits >> shift), 8 * size - 1
    return np.insert(after, rows + 1, (after.take(rows) - 1 & ~within) + (bits & within) + 1)


def set_before(bitmap: Numbers, places: Numbers) -> Numbers:
    """How many bits are set before each of these places."""
    words = places >> 6
    from_there = bitmap.take(words)
    from_there >>= (places & 63).view(np.uint64)
    counts = np.bitwise_count(bitmap).astype(np.int32).cumsum(dtype=np.int32).take(words)
    counts -= np.bitwise_count(from_there)
    return counts


def windows(bitmap: Numbers, places: Numbers) -> Numbers:
    """The 64 bits from each of these places."""
    words, shifts = places >> 6, (places & 63).view(np.uint64)
    low, high = bitmap.take(words, mode="wrap"), bitmap[1:].take(words, mode="wrap")
    low >>= shifts
    high <<= np.subtract(64, shifts, out=shifts)
    low |= high
    return low


def moved_on(bitmap: Numbers) -> Numbers:
    """Each bit one position later."""
    moved = bitmap << 1
    moved[1:] |= bitmap[:-1] >> 63
    return moved


def between_pairs(bitmap: Numbers) -> Numbers:
    """Set from the first set bit to just before the second, from the third, and so on."""
    inside, moved = bitmap.copy(), np.empty_like(bitmap)
    for shift in (1, 2, 4, 8, 16, 32):
        inside ^= np.left_shift(inside, shift, out=moved)
    # A word with an odd number of bits inverts all the words after it.
    signs = np.right_shift(inside.view(np.int64), 63, out=moved.view(np.int64))
    inside[1:] ^= np.bitwise_xor.accumulate(signs, out=signs)[:-1].view(np.uint64)
    return inside

"""Grouping equal keys by hashing.

Arrow's hash table is quickest while it fits the cache. Beyond that it waits for memory once for
each row, where numpy's passes have many reads in flight. There, each row's hash picks a slot, and
the first row to claim a slot *leads* all rows that equal it; keys that lost their slot try again
with another hash.
"""

import numpy as np

from spillmr.codec import buffers
from spillmr.codec.buffers import Column, Numbers
from spillmr.shuffle.rows import Groups
from spillmr.system import tuning

_MULTIPLIERS = (0x9E37_79B9_7F4A_7C15, 0xC2B2_AE3D_27D4_EB4F, 0xD6E8_FEB8_6659_FD93)


def _leaders_of(words: list[Numbers], attempt: int = 0) -> Numbers:
    """For each row, an equal row that stands for it. Rows are equal if all their words are.

    Either all the rows of a key get its first row, or, rarely, each of them gets itself.
    """
    count, multiplier = len(words[0]), _MULTIPLIERS[attempt]
    bits = min(count.bit_length(), tuning.HASH_SLOT_BITS)
    hashes = words[0] * np.uint64(multiplier)
    for word in words[1:]:
        hashes ^= hashes >> 29
        hashes += word
        hashes *= np.uint64(multiplier)
    hashes >>= 64 - bits
    slots = hashes.view(np.intp)
    claims = np.full(1 << bits, count, np.int32)
    np.minimum.at(claims, slots, np.arange(count, dtype=np.int32))
    leaders = claims.take(slots).astype(np.intp)
    differs = words[0].take(leaders) != words[0]
    for word in words[1:]:
        differs |= word.take(leaders) != word
    lost = np.flatnonzero(differs)
    if len(lost) and attempt + 1 < len(_MULTIPLIERS):
        leaders[lost] = lost.take(_leaders_of([word.take(lost) for word in words], attempt + 1))
    else:
        leaders[lost] = lost
    return leaders


def group_by_hash(keys: Column, expected: int) -> Groups:
    """Groups of about `expected` keys. One may be left as several groups, in row order."""
    if expected < tuning.KEYS_IN_CACHE:
        return _group_in_arrow(keys)
    data = buffers.bytes_of(keys)
    starts, lengths = buffers.starts_and_lengths(keys)
    longest = int(lengths.max())
    if longest > 15 and np.count_nonzero(lengths > 15) * 20 < len(keys):
        longest = 15
    if longest > tuning.LONGEST_HASHED_KEY:
        return _group_in_arrow(keys)
    words = [buffers.load_words(data, starts, lengths)]
    for depth in range(8, longest + 1, 8):
        longer = np.flatnonzero(lengths > depth)
        words.append(np.zeros(len(keys), np.uint64))
        words[-1][longer] = buffers.load_words(
            data, starts.take(longer) + depth, lengths.take(longer) - depth
        )
    # The last byte is free for the length, which tells "a" from "a\0".
    words[-1] |= lengths.astype(np.uint8)
    if len(outliers := np.flatnonzero(lengths > longest)):
        words[0][outliers] = _group_in_arrow(buffers.take(keys, outliers)).ids
        words[-1][outliers] = 0xFF
    leaders = _leaders_of(words)
    firsts = np.flatnonzero(leaders == np.arange(len(keys)))
    numbers = np.empty(len(keys), np.intp)
    numbers[firsts] = np.arange(len(firsts))
    groups = Groups(numbers.take(leaders), len(firsts))
    groups.firsts = firsts
    return groups


def _group_in_arrow(keys: Column) -> Groups:
    numbered = keys.dictionary_encode()
    return Groups(numbered.indices.to_numpy().astype(np.intp), len(numbered.dictionary))

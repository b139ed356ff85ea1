"""Which reducer gets each row."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import chain, groupby
from operator import attrgetter
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from spillmr.codec.buffers import Column, Numbers
from spillmr.codec.key_columns import first_bytes, hash_partitions
from spillmr.codec.keys import LETTER_OF_BYTE, encode_key
from spillmr.shuffle.rows import SortedRows
from spillmr.shuffle.runs import INDEXED_KEY_BYTES, Spill, Storage
from spillmr.system import tuning

Assign: TypeAlias = Callable[[SortedRows, int], Numbers]
"""The partition of each row, in sorted order, given the number of partitions."""

Each: TypeAlias = Callable[[Callable[[Any], Any], list[Any]], Iterable[Any]]
"""Like `map`, but perhaps several at once."""

T = TypeVar("T")
_Sample: TypeAlias = tuple[bytes, float]
"""A key, and the bytes that it stands for."""
_KEYS_FOR_A_RANGE, _KEYS_OF_A_BLOCK = 8, 16
_LONGEST_BOUNDARY = 4096


class _Unread(NamedTuple):
    """A block that may be read for its keys."""

    first_key: bytes
    depth: float
    """How far into its spill it lies, which orders those whose indexed keys are alike."""
    spill: int
    number: int
    weight: float


def letter_partitions(keys: Column, partitions: int) -> Numbers:
    return np.frombuffer(LETTER_OF_BYTE, np.uint8).take(first_bytes(keys))


BY_NAME = {"hash": hash_partitions, "first-letter": letter_partitions}


def in_sorted_order(of_row: Numbers, batch: SortedRows) -> Numbers:
    """Narrow, because numpy's stable sort of 16-bit numbers is a quick radix sort."""
    narrow = of_row.astype(np.uint16)
    return narrow if batch.positions is None else narrow.take(batch.positions)


def uniform_boundaries(partitions: int) -> list[bytes]:
    """Keys that cut bytes, read as fractions from 0 to 1, into equal ranges."""
    fractions = (number / partitions for number in range(1, partitions))
    return [encode_key(int(fraction * 2**64).to_bytes(8)) for fraction in fractions]


def range_boundaries(
    storage: Storage, spills: list[Spill], partitions: int, each: Each = map
) -> list[bytes]:
    """Keys that cut one-run spills into partitions of about equal size.

    Blocks' first keys are the sample, where a spill has many for each partition. With fewer, like
    spills would all offer the same few quantiles, so some blocks are read for the keys between.
    """
    if partitions == 1:
        return []
    samples: list[_Sample] = []
    coarse: list[_Unread] = []
    chosen = _spaced(spills, max(tuning.SAMPLED_SPILLS, partitions))
    most = max(tuning.SAMPLED_BLOCKS, 32 * partitions) // max(len(chosen), 1)
    indexes = storage.each(lambda spill: storage.index(spill, 0).blocks, chosen)
    for number, (spill, blocks) in enumerate(zip(chosen, indexes, strict=True)):
        taken = _spaced(range(len(blocks)), most, (number + 0.5) / len(chosen))
        keys = [blocks[at].first_key for at in taken]
        distinct = len(blocks) * max(len(set(keys)) - 1, 0) / max(len(keys) - 1, 1)
        if distinct >= _KEYS_FOR_A_RANGE * partitions:
            # A first key lies between two blocks, so it stands for half of each.
            sizes = [blocks[at].raw_size + (at and blocks[at - 1].raw_size) for at in taken]
            scale = spill.raw_size / sum(sizes)
            samples += zip(keys, (scale * size for size in sizes), strict=True)
        else:
            scale = spill.raw_size / max(sum(blocks[at].raw_size for at in taken), 1)
            coarse += (
                _Unread(key, at / len(blocks), number, at, blocks[at].raw_size * scale)
                for key, at in zip(keys, taken, strict=True)
            )
    samples += _read_samples(storage, chosen, sorted(coarse), partitions, each)
    return _cuts(sorted(samples), partitions)


def _spaced(items: Sequence[T], most: int, phase: float = 0.5) -> list[T]:
    """At even distances, the first `phase` of one from the start."""
    count = min(len(items), most)
    return [items[int((n + phase) * len(items) / count)] for n in range(count)]


def _read_samples(
    storage: Storage, spills: list[Spill], blocks: list[_Unread], partitions: int, each: Each
) -> Iterable[_Sample]:
    """Of blocks in order of their first keys, each one that is read stands for its neighbours."""
    if not blocks:
        return ()
    below = np.cumsum([block.weight for block in blocks])
    count = max(tuning.BLOCKS_READ_FOR_A_RANGE * partitions, tuning.LEAST_BLOCKS_READ)
    if len(blocks[len(blocks) // 2].first_key) == INDEXED_KEY_BYTES:
        count *= _KEYS_FOR_A_RANGE  # Cut short, the keys may not have put the blocks in order.
    step = below[-1] / count
    met = Counter(np.searchsorted(below, (np.arange(count) + 0.5) * step).tolist())
    if len(blocks) <= count:
        wanted = blocks
    else:
        wanted = [blocks[at]._replace(weight=times * step) for at, times in met.items()]
    most = _KEYS_OF_A_BLOCK * count // len(wanted)

    def of_one_spill(own: list[_Unread]) -> list[_Sample]:
        index = storage.index(spill := spills[own[0].spill], 0)
        read = storage.read_blocks(spill, index, [index.blocks[block.number] for block in own])
        samples: list[_Sample] = []
        for block, rows in zip(own, read, strict=True):
            keys = rows.keys.take(_spaced(range(len(rows)), most)).to_pylist()
            samples += ((key[:_LONGEST_BOUNDARY], block.weight / len(keys)) for key in keys)
        return samples

    by_spill = groupby(sorted(wanted, key=attrgetter("spill", "number")), attrgetter("spill"))
    return chain.from_iterable(each(of_one_spill, [list(own) for _, own in by_spill]))


def _cuts(samples: list[_Sample], partitions: int) -> list[bytes]:
    """Each range takes its share of what is left, so a heavy key gets one to itself."""
    keys: list[bytes] = []
    below, total = [], 0.0
    for key, weight in samples or [(b"", 0.0)]:
        if not keys or key != keys[-1]:
            keys.append(key)
            below.append(total)
        total += weight
    cuts, at = [], 0
    for left in range(partitions, 1, -1):
        wanted = below[at] + (total - below[at]) / left
        past = bisect_left(below, wanted, at + 1)
        is_nearer = past - 1 > at and (
            past == len(keys) or sum(below[past - 1 : past + 1]) > 2 * wanted
        )
        at = min(past - is_nearer, len(keys) - 1)
        cuts.append(keys[at])
    return cuts

"""Dropping, before the shuffle, rows of a large table whose fate a small one's keys settle."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import partial
from itertools import combinations
from typing import ClassVar, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spillmr import BadRecord, Input, InputInfo, SpillmrError
from spillmr.builtins.carrier import as_key
from spillmr.columns import (
    Column,
    Countdown,
    Dictionary,
    Numbers,
    Spans,
    hash_buckets,
    scan,
    sortable,
)

_WORD_BITS, _MASK_BITS = 20, 11
_MASKS = (1 << np.array([*combinations(range(32), 3)][::2])).sum(axis=1).astype(np.uint32)
"""Half of the ways to set three bits in a word, so that the table stays in the cache."""
_MOST_WORDS = 8
_MULTIPLIERS = np.cumprod(np.full(_MOST_WORDS, 0x9E37_79B9_7F4A_7C15, np.uint64))
_SMALL_SIDE = 128 << 20
_LARGE_SIDE = 16 << 20
_PAYS_BELOW = 0.7
_FEW = 1 / 3
_BATCHES_BETWEEN_TRIALS = 32


def is_worth_filtering(
    large: list[InputInfo], small: list[InputInfo], workers: int, shares: int
) -> bool:
    """A few workers read the small side while the rest wait, so that must not take long."""
    if not all(file.can_split for file in small):
        return False
    small_size, large_size = (sum(file.size for file in side) for side in (small, large))
    times = 2 * max(workers // shares, min(workers, 2))
    return large_size > max(_LARGE_SIDE, times * small_size) and small_size < _SMALL_SIDE


class KeyFilter(ABC):
    """It may keep a row that could have been dropped, since the reducer has the last word."""

    most_shares: ClassVar[int] = 1

    def __init__(self) -> None:
        self._filtering = Countdown()

    @classmethod
    def of(cls, files: list[InputInfo], keys: Input, memory: int) -> Self | None:
        """None if the files cannot be read: their own tasks will say why."""
        try:
            first, *rest = scan(files, keys, partial(cls._of_share, memory), cls.most_shares)
        except (SpillmrError, BadRecord):
            return None
        for other in rest:
            first._include(other)
        return first

    @classmethod
    def _of_share(cls, memory: int, batches: Iterator[pa.RecordBatch]) -> Self:
        made = cls()
        for batch in batches:
            if not made._add(batch.columns, memory):
                break
        return made

    def _include(self, other: Self) -> None:
        """Only for a kind that takes several shares."""
        raise NotImplementedError

    def keeps_few(self, files: list[InputInfo], keys: Input) -> bool:
        """Going by the start of the largest file."""
        try:
            for batch in max(files, key=lambda file: file.size).batches(keys):
                return bool(self._may_be_wanted(batch.columns).mean() < _FEW)
        except (SpillmrError, BadRecord):
            pass
        return False

    def survivors(self, keys: list[Column]) -> Numbers | None:
        """The rows to keep, or None if they are most and all should be kept."""
        if self._filtering.is_resting():
            return None
        rows = np.flatnonzero(self._may_be_wanted(keys))
        if len(rows) < _PAYS_BELOW * len(keys[0]):
            return rows
        self._filtering.rest(_BATCHES_BETWEEN_TRIALS)
        return None

    @abstractmethod
    def _add(self, keys: list[Column], memory: int) -> bool:
        """Whether there is room for more."""

    @abstractmethod
    def _may_be_wanted(self, keys: list[Column]) -> Numbers: ...


class WithoutStrangers(KeyFilter):
    """Drops rows that have no partner: a Bloom filter, where a key sets three bits in one word."""

    most_shares = 8
    """The main process merges a filter of each, which takes the same time however many keys."""

    def __init__(self) -> None:
        super().__init__()
        self._words = np.zeros(1 << _WORD_BITS, np.uint32)

    def _include(self, other: Self) -> None:
        self._words |= other._words

    def _add(self, keys: list[Column], memory: int) -> bool:
        """`np.bitwise_or.at` is slow. Of two writes to one word only one lands, so repeat."""
        words_at, masks = _positions(keys)
        while len(masks):
            self._words[words_at] = self._words.take(words_at) | masks
            unset = np.flatnonzero((self._words.take(words_at) & masks) != masks)
            words_at, masks = words_at.take(unset), masks.take(unset)
        return True

    def _may_be_wanted(self, keys: list[Column]) -> Numbers:
        words_at, masks = _positions(keys)
        return (self._words.take(words_at) & masks) == masks


class WithoutPartnered(KeyFilter):
    """Drops rows that do have one, for `anti`. That takes the keys themselves: as many as fit."""

    def __init__(self) -> None:
        super().__init__()
        self._keys, self._width = Dictionary(), 1

    def _add(self, keys: list[Column], memory: int) -> bool:
        cells = Spans.of(_as_bytes(keys := list(map(decoded, keys))))
        rows = np.flatnonzero(~are_missing(keys) & (cells.lengths <= 8 * _MOST_WORDS))
        width = max(self._width, _width_for(cells.lengths.take(rows)))
        if self._keys.nbytes * width // self._width > memory:
            return False
        self._width = width
        for start in range(0, len(rows), step := memory // (64 * width)):
            some = rows[start : start + step]
            spans = Spans(cells.data, cells.starts.take(some), cells.lengths.take(some))
            self._keys.add(self._parts(spans))
            if self._keys.nbytes > memory:
                return False
        return True

    def _may_be_wanted(self, keys: list[Column]) -> Numbers:
        if not self._keys.size:
            return np.ones(len(keys[0]), bool)
        return ~self._keys.holds(self._parts(Spans.of(_as_bytes(keys))))

    def _parts(self, cells: Spans) -> list[Numbers]:
        return [cells.padded(self._width), cells.lengths.astype(np.uint64)[:, None]]


def decoded(cells: Column) -> Column:
    """Text that `Input.compact` left where it lay."""
    return cells.dictionary_decode() if pa.types.is_dictionary(cells.type) else cells


def are_missing(keys: list[Column]) -> Numbers:
    """Which rows match nothing."""
    return np.logical_or.reduce(list(map(_is_missing, keys)))


def _is_missing(cells: Column) -> Numbers:
    if cells.type in (pa.string(), pa.binary()):
        return Spans.of(cells).lengths == 0
    missing = cells.is_null(nan_is_null=True)
    if cells.type == pa.json_():
        missing = pc.or_kleene(missing, pc.equal(cells.storage, '""'))
    return missing.to_numpy(zero_copy_only=False)


def _as_bytes(keys: list[Column]) -> Column:
    """Equal just where the keys are, or where they are missing."""
    is_text = keys[0].type == pa.string() or pa.types.is_dictionary(keys[0].type)
    return keys[0] if is_text and len(keys) == 1 else sortable(as_key(keys))


def _width_for(lengths: Numbers) -> int:
    words = min(-(-int(lengths.max(initial=1)) // 8), _MOST_WORDS)
    return 1 << (words - 1).bit_length()


def _positions(keys: list[Column]) -> tuple[Numbers, Numbers]:
    """The zeros that pad a key add nothing to its hash, so a batch's width does not matter."""
    cells = Spans.of(column := _as_bytes(keys))
    words = cells.padded(_width_for(cells.lengths))
    words ^= words >> 29
    hashes = words[:, 0] * _MULTIPLIERS[0]
    for at in range(1, words.shape[1]):
        hashes += words[:, at] * _MULTIPLIERS[at]
    if len(rows := np.flatnonzero(cells.lengths > 8 * _MOST_WORDS)):
        hashes[rows] = hash_buckets(column.take(rows), 1 << 32).view(np.uint64) << 32
    hashes >>= 64 - _WORD_BITS - _MASK_BITS
    bits = hashes.view(np.intp)
    return bits >> _MASK_BITS, _MASKS.take(bits & (1 << _MASK_BITS) - 1)

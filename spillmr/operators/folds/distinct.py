"""`CountDistinct`. Values are the same if they would be the same key."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spillmr.codec import buffers, keys
from spillmr.codec.buffers import Column, Numbers
from spillmr.codec.columns import Values
from spillmr.codec.columns.layout import flattened, list_column
from spillmr.codec.concat import concat
from spillmr.codec.key_columns import encode_elements, encode_keys, hash_partitions
from spillmr.codec.numerals import from_integers, to_integers
from spillmr.errors import JobError
from spillmr.operators.folds.gathering import Gathering, LongGroup, owners_of
from spillmr.operators.folds.slots import HashedSlots
from spillmr.operators.room import Room
from spillmr.shuffle.rows import Groups
from spillmr.system import tuning

_Coded: TypeAlias = tuple[Numbers, Callable[[Numbers], Column]]
"""For each value, a number that equal ones share, or -1 for None; and the way back."""

_HASHES = 1 << 32


class Distinct(Gathering):
    def __init__(self, declared: Any, room: Room | None) -> None:
        super().__init__(declared, room)
        self._thinning = tuning.Countdown()

    def merge(self, states: Column, groups: Groups) -> Column:
        # A reducer's batch is too large to thin, so `results` sees to it.
        if self._room or self._thinning.is_resting():
            return super().merge(states, groups)
        values = flattened(states)
        different, sizes = self.grouped(values, owners_of(states, groups), groups.count)
        if len(different) > tuning.THINNING_PAYS_BELOW * len(values):
            self._thinning.rest(tuning.MERGES_BETWEEN_THINNINGS)
        return list_column(different, sizes)

    def grouped(self, values: Column, owners: Numbers, count: int) -> tuple[Column, Numbers]:
        different, sizes = _distinct(values, owners, count)
        return different(), sizes

    def of_lists(self, values: Column, sizes: Numbers) -> Values:
        return pa.array(_distinct(values, np.repeat(np.arange(len(sizes)), sizes), len(sizes))[1])

    def of_long(self, values: LongGroup) -> Values:
        return [_count(values, 1)]


def _count(values: LongGroup, parts_above: int) -> int:
    """In memory if the different values fit, and else part by part, by digits of their hashes."""
    most = 2 * values.piece_bytes
    parts = min(4 * values.nbytes // (3 * most) + 2, tuning.MOST_DISTINCT_PARTS)
    held = pa.nulls(0)
    for piece in values.pieces(most):
        if held.nbytes > most // 2 and len(held) > 1 and parts_above * parts <= _HASHES:
            del held, piece
            cut = values.cut(partial(_part_of, parts_above, parts), parts)
            return sum(_count(part, parts_above * parts) for part in cut)
        both = concat([held, piece]) if len(held) else piece
        held = _distinct(both, np.zeros(len(both), np.intp), 1)[0]()
    return len(held)


def _part_of(parts_above: int, parts: int, values: Column) -> Numbers:
    hashes = hash_partitions(_as_keys(lambda: encode_keys(values)[0]), _HASHES)
    return hashes // parts_above % parts


def _as_keys(encode: Callable[[], Column]) -> Column:
    try:
        return encode()
    except keys.KeyTypeError as error:
        raise JobError(f"CountDistinct() compares values as keys, but {error}") from None


def _distinct(values: Column, owners: Numbers, count: int) -> tuple[Callable[[], Column], Numbers]:
    """What gives each group's different values, end to end, and how many it has."""
    if not len(values):
        return lambda: values, np.zeros(count, np.int64)
    codes, decoded = _coded(values, 63 - count.bit_length())
    if codes.min() < 0:
        owners, codes = owners[codes >= 0], codes[codes >= 0]
    bits = int(codes.max(initial=0)).bit_length()
    pairs = np.left_shift(owners, bits, dtype=np.int64)
    pairs |= codes
    if count << bits <= 4 * len(pairs):
        seen = np.zeros(count << bits, bool)
        seen[pairs] = True
        pairs = np.flatnonzero(seen)
    else:
        pairs = pairs.astype(np.uint32) if count << bits < 1 << 32 else pairs
        pairs.sort()
        pairs = pairs.compress(np.append(True, pairs[1:] != pairs[:-1])[: len(pairs)])
    if 16 * count < len(pairs):
        firsts = pairs.searchsorted(np.arange(count, dtype=pairs.dtype) << bits)
        sizes = np.diff(firsts, append=len(pairs))
    else:
        sizes = np.bincount(pairs >> bits, minlength=count)
    return lambda: decoded(np.bitwise_and(pairs, (1 << bits) - 1, dtype=np.intp)), sizes


def _coded(values: Column, bits: int) -> _Coded:
    """In numbers of so many bits."""
    kind = values.type
    if (integers := to_integers(values, 0)) is not None:
        least = int(integers.min())
        if (int(integers.max()) - least).bit_length() <= bits:
            return integers - least, lambda codes: from_integers(codes + least, kind, None)
        return _by_slots(values)
    if kind in (pa.string(), pa.binary()):
        is_short = buffers.lengths_of(values).max() <= tuning.SHORT_DISTINCT_TEXT
        if is_short and not buffers.holds_any(values, b"\0"):
            return _by_words(values, bits) or _by_slots(values)
        texts = values.dictionary_encode()
        return texts.indices.to_numpy(), partial(buffers.take, texts.dictionary)
    coded = _as_keys(lambda: encode_elements(values)).dictionary_encode()
    codes, rows = coded.indices.to_numpy(), np.empty(len(coded.dictionary), np.intp)
    rows[codes] = np.arange(len(codes))
    codes = np.where(codes == pc.index(coded.dictionary, keys.NONE).as_py(), -1, codes)
    return codes, lambda chosen: buffers.take(values, rows.take(chosen))


def _by_words(texts: Column, bits: int) -> _Coded | None:
    """Texts of one word, with no NUL, are their own codes if those lie close enough together."""
    starts, lengths = buffers.starts_and_lengths(texts)
    if not 0 < (longest := int(lengths.max())) <= 8:
        return None
    unused = 64 - 8 * longest
    words = buffers.load_words(buffers.bytes_of(texts), starts, lengths)
    words >>= unused
    least, kind = words.min(), texts.type
    if int(words.max() - least).bit_length() > bits:
        return None

    def decoded(codes: Numbers) -> Column:
        padded = (codes.astype(np.uint64) + least << unused).astype(">u8")
        return pa.array(padded.view("S8"), pa.binary()).view(kind)

    return (words - least).astype(np.int64), decoded


def _by_slots(values: Column) -> _Coded:
    slots, step = HashedSlots([values.type], 1 << 62), tuning.DISTINCT_HASHED_AT_ONCE
    codes = np.concatenate(
        [slots.of([values[at : at + step]]) for at in range(0, len(values), step)]
    )
    return codes, lambda chosen: slots.keys(chosen)[0]

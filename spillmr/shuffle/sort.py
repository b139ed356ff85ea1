"""A stable sort of byte strings that spends its time in numpy's integer sorts.

Each round packs, into one integer per row: the row's class (rows that tied so far), as many of the
next key bits as fit beside a row number, and how much of the key remains. Bits that are the same in
every row are left out, so shared prefixes cost nothing and a digit costs four bits. Sorting the
integers orders the rows; only rows that still tie go on to the next round.

    key      bits that vary   row    sorted
    "u17"    01 111           0      "u05" (1)
    "u05"    00 101           1      "u17" (0)
    "u21"    10 001           2      "u21" (2)

Integers of over 32 bits are sorted by their first 32, if that leaves few to put right. The few
rows that tie after several rounds go to Arrow's comparison sort.
"""

import math
import os
from collections.abc import Callable
from functools import partial
from typing import Literal, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spillmr.codec import buffers
from spillmr.codec.buffers import Column, Numbers
from spillmr.shuffle.packing import Texts
from spillmr.shuffle.rows import Rows, SortedRows
from spillmr.system import tuning
from spillmr.system.units import clamp

_Take: TypeAlias = Callable[[Numbers], Column]
"""Some rows of the column that is being sorted."""
_RADIX_BITS = 32
_WORDS_IN_A_ROUND = -(-tuning.BYTES_PER_ROUND // 8)
_PAST_A_LENGTH = ~buffers.leading_bytes(np.arange(9))


def sort_rows(rows: Rows, runs: int | None = None, shared: int = 0) -> SortedRows:
    """Sort by key, then by order, then by position.

    `runs` says they are that many sorted runs, and `shared` that so many leading key bytes agree.
    """
    if runs == 1:
        return in_order(rows)
    positions, is_first = _sorted(rows.texts("key"), partial(rows.column, "key"), runs, shared)
    if rows.has("order"):
        if rows.has("originals") and not is_first.all():
            originals = rows.column("originals", _first_of_each_row(positions, is_first))
            rows = Rows.of(rows.keys, rows.values, originals, rows.order)
        texts, take = rows.texts("order"), partial(rows.column, "order")
        positions = _refine(texts, take, positions, is_first.copy(), runs)
    return SortedRows(rows, positions, is_first)


def in_order(rows: Rows) -> SortedRows:
    """Rows that are known to be sorted."""
    is_first = np.ones(len(rows), bool)
    is_first[1:] = _differs_from_previous(rows.keys)
    return SortedRows(rows, None, is_first)


def sort_bytes(column: Column, runs: int | None = None, shared: int = 0) -> tuple[Numbers, Numbers]:
    """The positions that sort a binary column, and where each distinct value then starts."""
    return _sorted(Texts.of(column), partial(buffers.take, column), runs, shared)


def _sorted(texts: Texts, take: _Take, runs: int | None, shared: int) -> tuple[Numbers, Numbers]:
    positions, is_first = np.arange(len(texts.lengths)), np.zeros(len(texts.lengths), bool)
    is_first[:1] = True
    return _refine(texts, take, positions, is_first, runs, shared, untouched=True), is_first


def _first_of_each_row(positions: Numbers, is_first: Numbers) -> Numbers:
    """Which row first had each row's key. Sorting by order would lose that."""
    first_of_row = np.empty_like(positions)
    first_of_row[positions] = positions[is_first][np.cumsum(is_first) - 1]
    return first_of_row


def _refine(
    texts: Texts,
    take: _Take,
    positions: Numbers,
    is_first: Numbers,
    runs: int | None = None,
    depth: int = 0,
    untouched: bool = False,
) -> Numbers:
    """`positions` with each class sorted by a column. One starts at each `is_first`.

    Both may be changed in place.
    """
    data, starts, lengths = texts
    tied: Numbers | slice = slice(None) if untouched else np.flatnonzero(_in_a_tie(is_first))
    for round_number in range(tuning.SORT_ROUNDS):
        rows = positions[tied]
        if len(rows) < tuning.FEW_ROWS:
            break
        whole = untouched and not round_number
        left = lengths if whole else lengths.take(rows)
        if _share_a_word(texts, rows, depth):
            depth = max(depth, _common_prefix(take(rows)))
        rest = left - depth if depth else left
        if whole:
            tails, classes = Texts(data[depth:], starts, rest), None
        else:
            tails = _tails(texts, rows, depth, rest)
            classes = np.cumsum(is_first[tied], dtype=np.uint64)
        moves, is_first[tied], used = _sort_round(*tails, classes, runs)
        del tails
        if whole:
            positions = moves
        else:
            positions[tied] = rows.take(moves)
        depth += used
        if left.max() <= depth:
            return positions
        unsettled = np.flatnonzero(_in_a_tie(is_first[tied]))
        unsettled = unsettled[left.take(moves.take(unsettled)) > depth]
        tied = unsettled if isinstance(tied, slice) else tied[unsettled]
        tied = tied[_in_a_mixed_class(take, positions[tied], is_first[tied])]
    _compare_and_sort(take, positions, is_first, tied)
    return positions


def _starts_of(texts: Texts, rows: Numbers) -> Numbers:
    return rows * texts.starts.step if isinstance(texts.starts, range) else texts.starts.take(rows)


def _tails(texts: Texts, rows: Numbers, depth: int, lengths: Numbers) -> Texts:
    """As much of these rows, from `depth` on, as a round can use.

    Most of a table's records are copied in their own order and then gathered, so that the round
    does not wait for memory at each row of each word.
    """
    data, starts = texts.data[depth:], texts.starts
    if not isinstance(starts, range) or 3 * len(rows) < len(starts):
        return Texts(data, _starts_of(texts, rows), lengths)
    width = 8 * clamp(-(-int(lengths.max()) // 8), 1, _WORDS_IN_A_ROUND)
    copied = buffers.records_at(data, starts, width).take(rows).view(np.uint8)
    return Texts(copied, range(0, len(copied), width), lengths)


def _in_a_tie(is_first: Numbers) -> Numbers:
    tied = ~is_first
    tied[:-1] |= ~is_first[1:]
    return tied


def _differs_from_previous(column: Column) -> Numbers:
    return buffers.as_numpy(pc.not_equal(column[1:], column[:-1]))


def _in_a_mixed_class(take: _Take, rows: Numbers, is_first: Numbers) -> Numbers | slice:
    """Which rows are in a class that is more than one value repeated."""
    if len(rows) < tuning.FEW_ROWS:
        return slice(None)
    sample = slice(len(rows) // 2, len(rows) // 2 + tuning.FEW_ROWS)
    if (_differs_from_previous(take(rows[sample])) | is_first[sample][1:]).mean() > 0.9:
        return slice(None)
    differs = _differs_from_previous(take(rows)) & ~is_first[1:]
    classes = np.cumsum(is_first, dtype=np.intp)
    mixed = np.zeros(classes[-1] + 1, bool)
    mixed[classes[1:][differs]] = True
    return mixed.take(classes)


def _share_a_word(texts: Texts, rows: Numbers, depth: int) -> bool:
    """Whether a sample of rows agrees on the next 8 bytes, which hints at a long prefix."""
    sample = rows[:: len(rows) // 16 + 1]
    words = buffers.unmasked_words(texts.data[depth:], _starts_of(texts, sample))
    return bool(texts.lengths[sample].min() >= depth + 8 and (words == words[0]).all())


def _common_prefix(column: Column) -> int:
    extremes = pc.min_max(column)
    return len(os.path.commonprefix([extremes["min"].as_py(), extremes["max"].as_py()]))


def _sort_round(
    data: Numbers,
    starts: Numbers | range,
    lengths: Numbers,
    classes: Numbers | None,
    runs: int | None,
) -> tuple[Numbers, Numbers, int]:
    """Sort by class and the next bytes. Returns the moves, new class starts and bytes used."""
    count = len(starts)
    code = np.zeros(count, np.uint64) if classes is None else classes
    room = 64 - (count - 1).bit_length() - int(code[-1]).bit_length()
    shortest, longest = int(lengths.min()), int(lengths.max())
    used = _pack_bytes(code, room, data, starts, lengths, (shortest, longest))

    # A value that ends here sorts before those that it is a prefix of.
    low, high = min(shortest, used + 1), min(longest, used + 1)
    if high > low:
        code <<= (high - low).bit_length()
        code |= (np.minimum(lengths, high) - low).astype(np.uint64)

    moves, ordered = _sort_integers(code, runs)
    is_first = np.ones(count, bool)
    np.not_equal(ordered[1:], ordered[:-1], out=is_first[1:])
    return moves, is_first, used


def _sort_integers(code: Numbers, runs: int | None) -> tuple[Numbers, Numbers]:
    """The moves that sort integers stably, and integers that are equal where the sorted ones are.

    `code` leaves room for a row number, and is used up.
    """
    code -= code.min()
    bits, row_bits = int(code.max()).bit_length(), (len(code) - 1).bit_length()
    if bits <= _RADIX_BITS:
        moves = _radix_sort(narrow := code.astype(np.uint32), bits)
        return moves, narrow.take(moves)
    runs = runs or len(code)
    if runs > tuning.FEW_RUNS and _top_bits_tell(code, dropped := bits - _RADIX_BITS):
        top = np.right_shift(code, dropped, out=np.empty(len(code), np.uint32), casting="unsafe")
        moves = _radix_sort(top, _RADIX_BITS)
        ordered = code.take(moves)
        if len(wrong := np.flatnonzero(ordered[1:] < ordered[:-1])):
            tied = _rows_that_start_alike(ordered, wrong, dropped)
            some, ordered[tied] = _sort_numbered(ordered.take(tied), row_bits, "quicksort")
            moves[tied] = moves.take(tied.take(some))
        return moves, ordered
    return _sort_numbered(
        code, row_bits, "stable" if runs <= tuning.MERGEABLE_RUNS else "quicksort"
    )


def _radix_sort(code: Numbers, bits: int) -> Numbers:
    """Numpy's stable sort of 16 bits is a radix sort, and two are twice as fast as one of 64."""
    moves = code.astype(np.uint16).argsort(kind="stable")
    if bits > 16:
        upper = (code >> 16).astype(np.uint8 if bits <= 24 else np.uint16)
        moves = moves.take(upper.take(moves).argsort(kind="stable"))
    return moves


def _sort_numbered(
    code: Numbers, row_bits: int, kind: Literal["stable", "quicksort"]
) -> tuple[Numbers, Numbers]:
    code <<= row_bits
    code |= np.arange(len(code), dtype=np.uint64)
    code.sort(kind=kind)
    moves = (code & ((1 << row_bits) - 1)).view(np.intp)
    code >>= row_bits
    return moves, code


def _rows_that_start_alike(code: Numbers, rows: Numbers, dropped: int) -> Numbers:
    """All that equal one of `rows` but for so many last bits. The rest of `code` is in order."""
    tops = code.take(rows) >> dropped
    tops = tops[np.append(True, tops[1:] != tops[:-1])]
    ends = code.searchsorted(tops + 1 << dropped)
    sizes = ends - code.searchsorted(tops << dropped)
    return np.arange(sizes.sum()) + np.repeat(ends - sizes.cumsum(), sizes)


def _top_bits_tell(code: Numbers, dropped: int) -> bool:
    """Whether few integers differ from another only in so many of their last bits."""
    # So many rows hold 8 pairs that tie, for each row that the average row ties with.
    sample = np.sort(code[:: math.isqrt(len(code)) // 4 + 1])
    differences = sample[1:] ^ sample[:-1]
    return int(np.count_nonzero(differences[differences >> dropped == 0])) <= 1


def _pack_bytes(
    code: Numbers,
    room: int,
    data: Numbers,
    starts: Numbers | range,
    lengths: Numbers,
    extremes: tuple[int, int],
) -> int:
    """Shift the varying bits of leading bytes into `code`. Returns how many bytes that used."""
    shortest, longest = extremes
    used, limit = 0, min(longest, tuning.BYTES_PER_ROUND)
    while used < limit:
        ragged = shortest < min(used + 8, longest)
        words, varying = _next_words(data[used:], starts, lengths - used if ragged else None)
        fields: list[list[int]] = []  # Each is the lowest bit and the width of a span of bits.
        for shift in range(56, -8, -8):
            byte = (varying >> shift) & 0xFF
            lowest = max((byte & -byte).bit_length() - 1, 0)
            width = byte.bit_length() - lowest
            needed = width + max(min(longest, used + 2) - shortest, 0).bit_length()
            if used == limit or needed > room:
                limit = used
                break
            used, room = used + 1, room - width
            if fields and fields[-1][0] == shift + lowest + width:
                fields[-1] = [shift + lowest, fields[-1][1] + width]
            elif width:
                fields.append([shift + lowest, width])
        _append_fields(code, words, fields)
        if room < 4:  # The next word is unlikely to be worth loading.
            break
    return used


def _append_fields(code: Numbers, words: Numbers, fields: list[list[int]]) -> None:
    """Shift these spans of the words' bits into `code`, a cache's worth of rows at a time."""
    total = sum(width for _, width in fields)
    for start in range(0, len(code) if total else 0, tuning.ROWS_IN_CACHE):
        rows = slice(start, start + tuning.ROWS_IN_CACHE)
        some, target = words[rows], code[rows]
        target <<= total
        field, position = np.empty_like(some), total
        for lowest, width in fields:
            position -= width
            np.bitwise_and(some, ((1 << width) - 1) << lowest, out=field)
            field >>= lowest - position
            target |= field


def _next_words(
    data: Numbers, starts: Numbers | range, lengths: Numbers | None
) -> tuple[Numbers, int]:
    """Each row's word, and the bits that differ between rows.

    `lengths` is given if some values end here before others. Their padding does not count.
    """
    words, in_any, in_all = np.empty(len(starts), np.uint64), 0, -1
    for start in range(0, len(starts), tuning.ROWS_IN_CACHE):
        rows = slice(start, start + tuning.ROWS_IN_CACHE)
        some = filled = buffers.unmasked_words(data, starts[rows])
        if lengths is not None:
            padding = _PAST_A_LENGTH.take(lengths[rows], mode="clip")
            filled |= padding
            some = np.bitwise_xor(filled, padding, out=words[rows])
        else:
            words[rows] = some
        in_any |= int(np.bitwise_or.reduce(some))
        in_all &= int(np.bitwise_and.reduce(filled))
    return words, in_any & ~in_all


def _compare_and_sort(
    take: _Take, positions: Numbers, is_first: Numbers, tied: Numbers | slice
) -> None:
    rows = positions[tied]
    if len(rows) < 2:
        return
    values = take(rows)
    table = pa.RecordBatch.from_arrays([np.cumsum(is_first[tied]), values], ["class", "value"])
    moves = pc.sort_indices(table, [("class", "ascending"), ("value", "ascending")]).to_numpy()
    moves = moves.view(np.int64)
    positions[tied] = rows.take(moves)
    is_first[tied] |= np.append(True, _differs_from_previous(buffers.take(values, moves)))

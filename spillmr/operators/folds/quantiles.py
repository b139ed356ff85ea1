"""`Median` and `Quantile`: find the two values on either side, and interpolate exactly."""

import contextlib
import decimal
import math
import numbers
from collections.abc import Callable, Iterator
from decimal import Decimal
from fractions import Fraction
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spillmr.codec import buffers, keys
from spillmr.codec.buffers import Column, Numbers
from spillmr.codec.columns import (
    DECIMAL_DIGITS,
    Values,
    to_column,
    to_python,
    tuple_column,
    widened,
)
from spillmr.codec.columns.layout import Tag, spread, tag_of
from spillmr.codec.concat import concat
from spillmr.codec.key_columns import encode_elements
from spillmr.codec.numerals import EXACT, from_integers, magnitude, to_integers
from spillmr.codec.numerals.casts import checked_cast
from spillmr.errors import JobError, brief
from spillmr.operators.folds.gathering import LongGroup, stable_order
from spillmr.operators.folds.packing import Packing
from spillmr.operators.folds.selection import in_pieces, in_segments
from spillmr.operators.room import Room
from spillmr.shuffle.sort import sort_bytes

_NAN = keys.encode_element(math.nan)
_KEPT_BY_A_FLOAT = 10**15


class _NotPlainError(Exception):
    """Numpy cannot put these numbers in order."""


class _Places(msgspec.Struct):
    """Where a quantile lies in each sorted group: `rests / q.denominator` past the `ranks`."""

    q: Fraction
    ranks: Numbers
    rests: Numbers

    @classmethod
    def of(cls, q: Fraction, sizes: Numbers) -> "_Places":
        fits = int(sizes.max()) * q.denominator < 1 << 63
        products = (sizes.astype(np.int64 if fits else object) - 1) * q.numerator
        return cls(q, (products // q.denominator).astype(np.intp), products % q.denominator)


class Quantiles(Packing):
    """Gives a tuple for each group, once it has been asked for `also` another quantile."""

    takes_a_sample = True

    def __init__(self, declared: Any, room: Room | None) -> None:
        super().__init__(declared, room)
        self._qs = [declared.fraction]

    def also(self, declared: Any) -> int:
        """That one's place in the tuples."""
        self._qs.append(declared.fraction)
        return len(self._qs) - 1

    def prepared(self, values: Column) -> Column:
        kind = (values := super().prepared(values)).type
        is_decimal = pa.types.is_decimal(kind) or tag_of(values) is Tag.DECIMAL
        if is_decimal or kind in (pa.int64(), pa.float64(), pa.null()):
            return values
        return to_column(list(map(self._as_number, to_python(values))))

    def _as_number(self, value: Any) -> Any:
        if value is None or type(value) in (int, float) or isinstance(value, Decimal):
            return value
        if isinstance(value, numbers.Integral | np.bool_):
            return int(value)
        if isinstance(value, float | np.floating):
            return float(value)
        raise JobError(
            f"{type(self.declared).__name__}() needs ints, floats or Decimals, "
            f"not {keys.type_name(value)} such as {brief(value)}"
        )

    def of_lists(self, values: Column, sizes: Numbers) -> Values:
        if not len(values):
            return self._joined([pa.nulls(len(sizes))] * len(self._qs))
        filled = sizes[sizes > 0]
        results = self._interpolated(filled, lambda ranks: _at_ranks(values, filled, ranks))
        if len(filled) < len(sizes):
            results = [spread((np.flatnonzero(sizes), each), len(sizes)) for each in results]
        return self._joined(results)

    def of_long(self, values: LongGroup) -> Values:
        sizes = np.array([values.size])
        return self._joined(self._interpolated(sizes, lambda ranks: _in_long(values, ranks)))

    def _joined(self, results: list[Column]) -> Column:
        return tuple_column(results, len(results[0])) if results[1:] else results[0]

    def _interpolated(
        self, sizes: Numbers, find: Callable[[list[Numbers]], list[Column]]
    ) -> list[Column]:
        assert self._room
        places = [_Places.of(q, sizes) for q in self._qs]
        found = find([ranks for p in places for ranks in (p.ranks, p.ranks + (p.rests > 0))])
        sides = zip(found[::2], found[1::2], places, strict=True)
        return [to_column(_between(*each, self._room.widens)) for each in sides]


def _plain(values: Column) -> Numbers | None:
    if values.type == pa.int32() or pa.types.is_decimal32(values.type):
        return values.view(pa.int32()).to_numpy()
    return values.to_numpy() if values.type == pa.float64() else to_integers(values, 0)


def _column(plain: Numbers, kind: pa.DataType) -> Column:
    return pa.array(plain) if kind == pa.float64() else from_integers(plain, kind, None)


def _at_ranks(values: Column, sizes: Numbers, ranks: list[Numbers]) -> list[Column]:
    """For each array of ranks, the value that has its rank in each group, or else a NaN of it."""
    starts = np.cumsum(sizes) - sizes
    if (plain := _plain(values)) is not None:
        found = in_segments(plain, sizes, ranks)
        if plain.dtype.kind == "f" and np.isnan(plain.max()):
            found[:, np.logical_or.reduceat(np.isnan(plain), starts)] = np.nan
        return [_column(each, values.type) for each in found]
    encoded = encode_elements(values)
    order, owners = sort_bytes(encoded)[0], np.repeat(np.arange(len(sizes)), sizes)
    order = order.take(stable_order(owners.take(order), len(sizes)))
    lasts = order.take(starts + sizes - 1)
    has_nan = pc.equal(buffers.take(encoded, lasts), _NAN).to_numpy(zero_copy_only=False)
    return [buffers.take(values, np.where(has_nan, lasts, order.take(starts + r))) for r in ranks]


def _in_long(values: LongGroup, ranks: list[Numbers]) -> list[Column]:
    """The same for one group in scratch."""
    kind, wanted = values.type, [int(each[0]) for each in ranks]

    def plain(piece: Column) -> Numbers:
        numbers = _plain(piece if piece.type == kind else checked_cast(piece, kind))
        if numbers is None or (kind == pa.float64() and np.isnan(numbers.max())):
            raise _NotPlainError
        return numbers

    def pieces() -> Iterator[Numbers]:
        return map(plain, values.pieces(values.piece_bytes // 8))

    if pa.types.is_floating(kind) or pa.types.is_decimal(kind) or pa.types.is_signed_integer(kind):
        # A cast fails if one scale cannot hold them all.
        with contextlib.suppress(_NotPlainError, pa.ArrowInvalid, pa.ArrowNotImplementedError):
            sample = np.concatenate(list(map(plain, values.sample.pieces)))
            most = values.room.budget.long_list
            found = in_pieces(pieces, values.size, wanted, sample, most)
            return [widened(_column(np.array([each]), kind)) for each in found]
    columns, before = {}, 0
    for batch in values.in_order():
        for rank in (rank for rank in wanted if before <= rank < before + len(batch)):
            columns[rank] = batch.values().take([rank - before])
        before += len(batch)
        if batch.key_bytes(-1) == _NAN:
            return [batch.values()[-1:]] * len(wanted)
    return [widened(columns[rank]) for rank in wanted]


def _between(lows: Column, highs: Column, places: _Places, widens: bool) -> Values:
    """With `widens`, ints give decimals too, and those may end in more zeros than they need."""
    both, rests, whole = concat([lows, highs], widens), places.rests, places.q.denominator
    kind, plain = both.type, _plain(both)
    if plain is not None:
        low, high = np.split(plain, 2)
        if kind == pa.float64():
            return pa.array(_between_floats(low, high, (rests / whole).astype(np.float64)))
        digits = next(n for n in range(whole.bit_length() + 1) if 10**n % whole == 0)
        scale = getattr(kind, "scale", 0) + digits
        if (2 * magnitude(plain) + 1) * 10**digits < 1 << 53 + 10 * widens:
            units = low * whole + (high - low) * rests.astype(np.int64)
            if widens and 0 <= scale <= DECIMAL_DIGITS:
                decimals = pa.decimal128(DECIMAL_DIGITS, scale)
                return from_integers(units * (10**digits // whole), decimals, None)
            if kind == pa.int64() and magnitude(plain) < _KEPT_BY_A_FLOAT:
                return pa.array(units / whole)
    apart = np.flatnonzero(rests)
    others = iter(to_python(buffers.take(highs, apart)))
    with decimal.localcontext(EXACT):
        return [
            low
            if not rest and type(low) is Decimal and low
            else _between_numbers(low, next(others) if rest else low, rest, whole, widens)
            for low, rest in zip(to_python(lows), rests.tolist(), strict=True)
        ]


def _between_floats(low: Numbers, high: Numbers, shares: Numbers) -> Numbers:
    """From the nearer end, as numpy does, so that the result never leaves the two."""
    with np.errstate(invalid="ignore", over="ignore"):
        gaps = high - low
        found = np.where(shares < 0.5, low + gaps * shares, high - gaps * (1 - shares))
        weighed = low * (1 - shares) + high * shares
    return np.where(low == high, low, np.where(np.isfinite(gaps) & (shares != 0.5), found, weighed))


def _between_numbers(low: Any, high: Any, rest: int, whole: int, widens: bool) -> Any:
    if isinstance(low, float) or isinstance(high, float):
        ends = (np.array(float(Decimal(each))) for each in (low, high))
        return float(_between_floats(next(ends), next(ends), np.array(rest / whole)))
    are_ints = type(low) is type(high) is int and not widens
    if are_ints and max(abs(low), abs(high)) < _KEPT_BY_A_FLOAT:
        return (low * whole + (high - low) * rest) / whole
    low, high = Decimal(low), Decimal(high)
    if not (low.is_finite() and high.is_finite()):
        return Decimal(float(low) + float(high)) if low.is_infinite() or high.is_infinite() else low
    found = (low * whole + (high - low) * rest) / whole  # It ends, as q is a decimal.
    return int(found) if are_ints and found == found.to_integral_value() else found

"""Exact numbers that each have their own number of decimals."""

import decimal
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spillmr.codec import buffers
from spillmr.codec.buffers import Column, Numbers
from spillmr.codec.cell_columns import spell_column, with_point
from spillmr.codec.columns import DECIMAL_DIGITS, to_column, to_python
from spillmr.codec.columns.layout import Tag, from_parts, tagged
from spillmr.codec.numerals import EXACT, from_integers, to_integers
from spillmr.codec.user_columns import as_objects, from_job
from spillmr.codec.words import MOST_DIGITS, POWERS_OF_TEN


def with_places(numbers: Column, places: Column) -> Column | list[Any]:
    """Each number with so many digits after its point, or as many more as it needs.

    One that is left with none is an int. A null in `places` is 0.
    """
    kind = numbers.type
    if pa.types.is_null(kind) or (pa.types.is_integer(kind) and places.null_count == len(places)):
        return numbers
    wanted = places.cast(pa.int32()).fill_null(0).to_numpy()
    if not pa.types.is_decimal(kind) or kind.bit_width > 128 or wanted.max(initial=0) > kind.scale:
        return list(map(_rounded, to_python(from_job(numbers)), wanted.tolist()))
    if wanted.min(initial=kind.scale) < kind.scale:
        wanted = _enough(numbers, wanted)
    filled = buffers.valid_rows(numbers)
    given = wanted if filled is None else wanted[filled]
    most = int(given.max(initial=0))
    if (least := given.min(initial=most)) == most:
        return _rescaled(numbers, most)
    if least and filled is None:
        return as_objects(_as_texts(numbers, wanted))
    wanted = wanted if filled is None else np.where(filled, wanted, -1)
    rows = np.flatnonzero(wanted > 0)
    parts = [(rows, _as_texts(numbers.take(rows), wanted.take(rows)))]
    if len(rows := np.flatnonzero(wanted == 0)):
        parts.append((rows, to_column(_rescaled(numbers.take(rows), 0))))
    column = from_parts(parts, len(numbers))
    assert column is not None  # Two small types never take more room than pickles.
    return as_objects(column)


def _enough(numbers: Column, wanted: Numbers) -> Numbers:
    """More places where those that are wanted would drop digits."""
    scale, units = numbers.type.scale, to_integers(numbers, 0)
    if units is None or scale > MOST_DIGITS:
        text = pc.ascii_rtrim(spell_column(numbers).view(pa.string()).fill_null("."), "0")
        return np.maximum(wanted, buffers.lengths_of(text) - 1 - pc.find_substring(text, "."))
    wanted, rows, powers = (
        wanted.copy(),
        np.flatnonzero(wanted < scale),
        POWERS_OF_TEN.view(np.int64),
    )
    while len(rows := rows[units.take(rows) % powers.take(scale - wanted.take(rows)) != 0]):
        wanted[rows] += 1
    return wanted


def _rescaled(numbers: Column, places: int) -> Column | list[Any]:
    kind = pa.decimal128(DECIMAL_DIGITS, places) if places else pa.int64()
    if numbers.type == kind:
        return numbers
    dropped = numbers.type.scale - places
    if (units := to_integers(numbers, 0)) is not None and dropped <= MOST_DIGITS:
        missing = numbers.is_null().to_numpy(zero_copy_only=False)
        return from_integers(units // 10**dropped, kind, missing)
    if places:
        return numbers.cast(kind)
    return [_rounded(number, 0) for number in numbers.to_pylist()]


def _as_texts(numbers: Column, places: Numbers) -> Column:
    """Decimals of several scales travel as their text."""
    if (units := to_integers(numbers, 0)) is not None:
        texts = with_point(units, numbers.type.scale, places)
    else:
        offsets = buffers.offsets_of(texts := spell_column(numbers))
        ends = offsets[1:] - (numbers.type.scale - places)
        texts = buffers.spans(texts.buffers()[2], offsets[:-1], ends)
    return tagged(Tag.DECIMAL, texts.view(pa.string()))


def _rounded(number: Any, places: int) -> Any:
    if number is None or isinstance(number, float):
        return number
    with decimal.localcontext(EXACT):
        exact = decimal.Decimal(number)
        places = max(places, -int(exact.normalize().as_tuple().exponent))
        return round(exact, places) + 0 if places else int(number)

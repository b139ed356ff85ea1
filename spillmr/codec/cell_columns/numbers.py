"""The text of numbers. No column here has a null."""

from collections.abc import Callable
from functools import cache

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spillmr.codec import buffers
from spillmr.codec.buffers import Column, Numbers
from spillmr.codec.cell_columns.text import change_rows
from spillmr.codec.cells import spell_cell
from spillmr.codec.columns import to_python
from spillmr.codec.numerals import to_integers
from spillmr.system import tuning

_POSITIONAL_DECIMAL_SCALE = 6  # Arrow writes small numbers of a larger scale with an exponent.


def spell_each(column: Column) -> Column:
    return pa.array([spell_cell(value, True)[0] for value in to_python(column)], pa.binary())


def by_table(numbers: Numbers, spell: Callable[[Numbers], Column]) -> Column:
    """`spell(numbers)`. If they lie close together, as days and counts do, each is spelt once."""
    if len(numbers) >= tuning.FEW_VALUES:
        least, most = int(numbers.min()), int(numbers.max())
        if most - least < len(numbers) // 3:
            spelt = spell(np.arange(least, most + 1, dtype=numbers.dtype))
            return buffers.take(spelt, np.subtract(numbers, least, dtype=np.intp, casting="unsafe"))
    return spell(numbers)


def digits_of(numbers: Numbers) -> Column:
    return pa.array(numbers).cast(pa.string()).view(pa.binary())


def spell_integers(column: Column) -> Column:
    numbers = column.to_numpy()
    return digits_of(numbers) if numbers.dtype == np.uint64 else by_table(numbers, digits_of)


def with_point(numbers: Numbers, scale: int, places: Numbers | None = None) -> Column:
    """Integers as so many places of decimals; with `places`, only the first so many of each.

    The digits are written in records of one width, and each text is then cut from its record.
    That takes two thirds of the time of Arrow's cast, padding and insertion.
    """
    if not scale:
        return digits_of(numbers)
    sizes, unit = np.abs(numbers).view(np.uint64), 10 ** min(scale, 19)
    wholes = sizes // unit
    fewest, digits = len(str(wholes.min())), len(str(wholes.max()))
    point = 1 + -(-digits // 4) * 4
    records = np.empty((len(numbers), point + 1 + scale), np.uint8)
    _write_digits(records, records.shape[1], sizes - wholes * unit, scale)
    _write_digits(records, point, wholes, digits)
    records[:, point] = ord(".")
    data, points = records.ravel(), np.arange(point, records.size, records.shape[1])
    before = np.full(len(numbers), fewest, np.uint8)
    for power in range(fewest, digits):
        before += wholes >= 10**power
    if len(negative := np.flatnonzero(numbers < 0)):
        before[negative] += 1
        data[points.take(negative) - before.take(negative)] = ord("-")
    return buffers.spans(
        data, points - before, points + (1 + (scale if places is None else places))
    )


def _write_digits(records: Numbers, end: int, numbers: Numbers, count: int) -> None:
    """So many of each number, up to `end` in its record. Up to three zeros may come before."""
    for stop in range(end, end - count, -4):
        last = numbers
        if stop - 4 > end - count:
            numbers = numbers // 10_000
            last = last - numbers * 10_000
        records[:, stop - 4 : stop].view(np.uint32)[:, 0] = _four_digits().take(last.view(np.intp))


@cache
def _four_digits() -> Numbers:
    digits = np.arange(10_000)[:, None] // [1000, 100, 10, 1] % 10 + ord("0")
    return digits.astype(np.uint8).view(np.uint32).ravel()


def spell_decimals(column: Column) -> Column:
    scale = column.type.scale
    if scale >= 0 and (numbers := to_integers(column, 0)) is not None:
        return by_table(numbers, lambda some: with_point(some, scale))
    if 0 <= scale <= _POSITIONAL_DECIMAL_SCALE:
        return column.cast(pa.string()).view(pa.binary())
    return spell_each(column)


def spell_floats(column: Column, in_json: bool = False) -> Column:
    """Python's `repr`; or, `in_json`, msgspec's, which differs only in how it writes exponents."""
    if column.type != pa.float64():  # By the fewest digits that tell it from its own neighbours.
        column = column.cast(pa.float32()).cast(pa.string()).cast(pa.float64())
    numbers, step = column.to_numpy(), tuning.ROWS_IN_CACHE
    if (text := _as_short_decimals(numbers)) is not None:
        return text
    text = pa.concat_arrays(
        [_shortest(numbers[at : at + step]) for at in range(0, len(numbers), step)]
    )
    size = np.abs(numbers)
    odd = ~np.isfinite(size) if in_json else ~((size < 1e16) & ((size >= 1e-4) | (size == 0)))
    return change_rows(text, odd, lambda _: spell_each(column.filter(odd)))


def _as_short_decimals(numbers: Numbers) -> Column | None:
    """Prices and readings have few places. Under 16 digits, no shorter text is the same float."""
    size = np.abs(numbers)
    if len(numbers) < tuning.FEW_VALUES or not size.max() < 1e9:
        return None
    sample = numbers[:: len(numbers) // 64 + 1]
    scale = next((n for n in range(1, 7) if (np.rint(sample * 10**n) / 10**n == sample).all()), 0)
    whole = np.rint(numbers * 10**scale)
    if not scale or not (whole / 10**scale == numbers).all():
        return None
    if (size < 1e-4).any() and (np.signbit(numbers) | (size > 0))[size < 1e-4].any():
        return None

    def spell(some: Numbers) -> Column:
        text = with_point(some, scale)
        if scale == 1:
            return text
        text = pc.ascii_rtrim(text.view(pa.string()), "0").view(pa.binary())
        return change_rows(text, some % 10**scale == 0, lambda cells: buffers.append(cells, b"0"))

    return by_table(whole.astype(np.int64), spell)


def _shortest(numbers: Numbers) -> Column:
    """msgspec finds the digits in two thirds of the time that Arrow takes."""
    data = np.frombuffer(msgspec.json.encode(numbers.tolist()), np.uint8)[1:]
    ends = np.append(np.flatnonzero(data == ord(",")) + 1, len(data))
    return buffers.drop_last_byte(buffers.ending_at(data, ends))

"""Numbers written as text, read exactly and strictly: no guessing, no hex, no NaN."""

import contextlib
import re
import shlex
from collections.abc import Callable
from decimal import MAX_EMAX, MAX_PREC, MIN_EMIN, Context, Decimal
from fractions import Fraction
from functools import cached_property
from operator import truediv
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spillmr.codec import buffers
from spillmr.codec.buffers import Column, Numbers
from spillmr.codec.columns import DECIMAL_DIGITS, Values, to_python
from spillmr.codec.numerals.casts import parsed_decimals
from spillmr.codec.words import MOST_DIGITS, POWERS_OF_TEN, Spans, read_digits
from spillmr.errors import BadCells, brief

NUMERAL = re.compile(r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]{1,3})?")
EXACT = Context(prec=MAX_PREC, Emax=MAX_EMAX, Emin=MIN_EMIN)
"""The default context rounds at 28 digits."""
_INT64_MAX = 2**63 - 1
_FLOAT_POWERS = np.array([10**n for n in range(23)], np.float64)
_IN_THOUSANDS = (
    r"[-+]?(?:[1-9][0-9]{0,2}(?:,[0-9]{3})+|[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3})(?:\.[0-9]*)?"
)
"""In threes, or as in India: `12,34,567`."""
_SURELY_IN_THOUSANDS = r"[-+]?[1-9]\d{0,2},\d{3}((,\d{3})*\.\d*|(,\d{3})+)"
"""`1,234.50` and `1,234,567` can be read only one way, unlike `1,234`."""
_WITH_DECIMAL_COMMA = r"[-+]?(?:[0-9]*|[1-9][0-9]{0,2}(?:\.[0-9]{3})+),[0-9]+"
_MISSING_MARKER = r"(?i)#?n/?a|n\.a\.|<na>|-?nan|\(?null\)?|none|nil|\\N|--?|[.?]"


class Numerals:
    """A column of text, read as numbers. An empty cell is missing.

    `units` are the numbers times `10**scale` as int64, with 0 for a missing one, or None if they
    do not all fit. `places` are the digits after each cell's own point: one int if all agree.
    `missing` is a mask, or None if no cell is.
    """

    def __init__(
        self, cells: Column, name: str, decimal_comma: bool = False, thousands_comma: bool = False
    ) -> None:
        self._cells, self._name = cells, name
        self._decimal_comma, self._thousands_comma = decimal_comma, thousands_comma
        self.plain = True
        """Whether no cell has an exponent."""
        self.missing: Numbers | None = None
        self._wide: Numbers | None = None
        """The rows that `read_digits` cannot take, however they are spelt."""
        spans = Spans.of(cells)
        # Where minus signs are rare, they are cheaper to read with the other odd cells.
        point, signed = ord("," if decimal_comma else "."), spans.starts_with(ord("-"))
        self._digits, self.places, unread = read_digits(spans, point, signed)
        if unread is not None:
            self._read_the_rest(unread, spans.lengths == 0)
        if not isinstance(self.places, int) and self.places.min() == self.places.max():
            self.places = int(self.places[0])
        self.scale = self.places if isinstance(self.places, int) else int(self.places.max())

    def _read_the_rest(self, unread: Numbers, missing: Numbers) -> None:
        places = np.broadcast_to(self.places, len(unread)).astype(np.int32)
        if len(rows := np.flatnonzero(unread & ~missing)):
            text = self._respelt(_as_strings(buffers.take(self._cells, rows)))
            self._digits[rows], places[rows], still = read_digits(Spans.of(text), ord("."))
            if still is not None:
                blank = buffers.lengths_of(text) == 0
                missing[rows[blank]] = True
                if len(wide := np.flatnonzero(still & ~blank)):
                    self._wide = rows[wide]
                    places[self._wide] = self._places_in(buffers.take(text, wide), self._wide)
        if missing.any():
            self.missing = missing
            self._digits[missing] = places[missing] = 0
            places[missing] = places.max()
        self.places = places

    def _respelt(self, text: Column) -> Column:
        """As Python would write them. Anything that is no number stays one that is none."""
        text = pc.ascii_trim_whitespace(text)
        if self._decimal_comma:
            text = _with_decimal_point(text)
        elif buffers.holds_any(text, b","):
            pattern = _IN_THOUSANDS if self._thousands_comma else _SURELY_IN_THOUSANDS
            grouped = pc.match_substring_regex(text, f"^{pattern}$")
            text = pc.if_else(grouped, pc.replace_substring(text, ",", ""), text)
        if buffers.holds_any(text, b"+"):
            text = pc.replace_substring_regex(text, r"^\+([0-9.])", r"\1")
        return text

    def _places_in(self, text: Column, rows: Numbers) -> Numbers:
        """The decimals of long numbers and those with exponents. Raises for any other cell."""
        good = pc.match_substring_regex(text.view(pa.binary()), f"^{NUMERAL.pattern}$")
        if len(bad := rows[~good.to_numpy(zero_copy_only=False)]):
            raise bad_cells(self._cells, bad, self._not_a_number)
        ends, powers = buffers.lengths_of(text), np.zeros(len(text), np.int32)
        if buffers.holds_any(text, b"eE"):
            self.plain = False
            at = pc.find_substring(pc.ascii_lower(text), "e").to_numpy()
            rows, starts = np.flatnonzero(at >= 0), buffers.offsets_of(text)[:-1]
            written = buffers.spans(
                text.buffers()[2], (starts + at + 1)[rows], (starts + ends)[rows]
            )
            powers[rows] = pc.ascii_ltrim(written.view(pa.string()), "+").cast(pa.int32())
            ends[rows] = at[rows]
        point = pc.find_substring(text, ".").to_numpy()
        return np.maximum(np.where(point < 0, 0, ends - point - 1) - powers, 0)

    def _not_a_number(self, cell: str) -> str:
        cell = cell.strip()
        what = f"{brief(cell)} in column {self._name} is"
        if re.fullmatch(_MISSING_MARKER, cell):
            option = f"--missing{'=' if cell[0] == '-' else ' '}{shlex.quote(cell)}"
            return f"{what} not a number; if it marks a missing value, pass {option}"
        readings = []
        if not self._decimal_comma and not self._thousands_comma:
            if re.fullmatch(_IN_THOUSANDS, cell):
                readings.append(f"--thousands-comma if it is {cell.replace(',', '')}")
            if re.fullmatch(_WITH_DECIMAL_COMMA, cell):
                number = cell.replace(".", "").replace(",", ".")
                readings.append(
                    f"--decimal-comma if it is {number} (a point then groups thousands)"
                )
        verdict = "ambiguous" if len(readings) > 1 else "not a number"
        return f"{what} {verdict}{'; pass ' * bool(readings)}{', or '.join(readings)}"

    @cached_property
    def units(self) -> Numbers | None:
        if self._wide is None:
            if isinstance(self.places, int):
                return self._digits
            shifts = self.scale - self.places
            if max(magnitude(self._digits), 1) * 10 ** int(shifts.max()) <= _INT64_MAX:
                return self._digits * POWERS_OF_TEN.view(np.int64).take(shifts)
        return None if self._as_decimal128 is None else to_integers(self._as_decimal128, 0)

    @cached_property
    def text(self) -> Column:
        """The cells as Python would read them, and null where one is missing."""
        text = _as_strings(self._cells)
        if buffers.holds_any(text, b"+, \t\n\r\v\f") or self._decimal_comma:
            text = self._respelt(text)
        return text if self.missing is None else pc.if_else(self.missing, None, text)

    def integers(self) -> Column | None:
        """The numbers as int64, if none has decimals and all fit."""
        if self.scale or self.units is None:
            return None
        return from_integers(self.units, pa.int64(), self.missing)

    def exact(self) -> Column | list[Decimal | None]:
        """The numbers in the narrowest type that holds them all, which is the quickest to add."""
        if (integers := self.integers()) is not None:
            return integers
        units = self.units
        if units is None or self.scale > MOST_DIGITS or magnitude(units) >= 10**MOST_DIGITS:
            return self.decimals()[0]
        return from_integers(units, pa.decimal64(MOST_DIGITS, self.scale), self.missing)

    def decimals(self) -> tuple[Column | list[Decimal | None], Numbers]:
        """The exact numbers, and how many digits each has after its point."""
        places = np.broadcast_to(self.places, len(self._digits)).astype(np.int64)
        if self.missing is not None:
            places[self.missing] = 0
        if self.units is not None and self.scale <= DECIMAL_DIGITS:
            kind = pa.decimal128(DECIMAL_DIGITS, self.scale)
            return from_integers(self.units, kind, self.missing), places
        if self._as_decimal128 is not None:
            return self._as_decimal128, places
        return [None if cell is None else Decimal(cell) for cell in self.text.to_pylist()], places

    def floats(self) -> Column:
        """The float nearest to each number."""
        if self._wide is not None or magnitude(self._digits) >= 2**53:
            return self.text.cast(pa.float64())
        floats = self._digits / _FLOAT_POWERS.take(self.places)  # Both are exact: one rounding.
        if len(zeros := np.flatnonzero(floats == 0)):
            signed = pc.match_substring(_as_strings(buffers.take(self._cells, zeros)), "-")
            floats[zeros[signed.fill_null(False).to_numpy(zero_copy_only=False)]] = -0.0
        return pa.array(floats, mask=self.missing)

    @cached_property
    def _as_decimal128(self) -> Column | None:
        if self.scale > DECIMAL_DIGITS:
            return None
        kind = pa.decimal128(DECIMAL_DIGITS, self.scale)
        shifts = np.broadcast_to(self.scale - self.places, len(self._digits))
        words = _products(self._digits, POWERS_OF_TEN.take(shifts, mode="clip"))
        is_parsed = shifts >= len(POWERS_OF_TEN)
        if self._wide is not None:
            is_parsed[self._wide] = True
        if len(rows := np.flatnonzero(is_parsed)):
            text = self._respelt(_as_strings(buffers.take(self._cells, rows)))
            if (parsed := parsed_decimals(text, kind)) is None:
                return None
            words[rows] = _stored_integers(parsed)
        return from_words(words, kind, self.missing)


def _products(integers: Numbers, factors: Numbers) -> Numbers:
    """Of int64s and uint64s in 128 bits, as a low and a high word."""
    bits, half = integers.view(np.uint64), 0xFFFF_FFFF
    low, high, factor_low, factor_high = bits & half, bits >> 32, factors & half, factors >> 32
    middle = high * factor_low + (low * factor_low >> 32)
    top = high * factor_high + (middle >> 32) + (low * factor_high + (middle & half) >> 32)
    top -= factors & (integers >> 63).view(np.uint64)  # A negative one was taken as 2**64 more.
    return np.column_stack([bits * factors, top]).view(np.int64)


def _as_strings(cells: Column) -> Column:
    return buffers.decoded(cells).view(pa.string())


def _with_decimal_point(text: Column) -> Column:
    """`1.234,50` as `1234.50`. A point anywhere but between groups of three is left to fail."""
    if buffers.holds_any(text, b"."):
        grouped = pc.match_substring_regex(text, r"^[-+]?[1-9]\d{0,2}(\.\d{3})+(,\d*)?$")
        without, spoilt = (pc.replace_substring(text, ".", new) for new in ("", "?"))
        text = pc.if_else(grouped, without, spoilt)
    return pc.replace_substring(text, ",", ".")


def bad_cells(column: Column, rows: Numbers, cause_of: Callable[[str], str]) -> BadCells:
    """The error for these rows of a text column. Each different cell's cause is made once."""
    cells = _as_strings(buffers.take(column, rows)).view(pa.binary()).dictionary_encode()
    causes = [cause_of(cell.decode(errors="replace")) for cell in cells.dictionary.to_pylist()]
    return BadCells(rows, np.array(causes, object)[cells.indices.to_numpy()], len(column))


def magnitude(integers: Numbers) -> int:
    """The largest absolute value, as a Python int, which cannot overflow."""
    return max(int(integers.max(initial=0)), -int(integers.min(initial=0)))


def to_integers(column: Column, missing: int) -> Numbers | None:
    """Ints, decimals without their point, or times as their ticks: as int64, if they fit."""
    integers = narrow_integers(column, missing)
    return None if integers is None else integers.astype(np.int64, copy=False)


def narrow_integers(column: Column, missing: int) -> Numbers | None:
    """The same, but perhaps in a narrower type, which needs no copy."""
    if (integers := _stored_integers(column)) is None:
        return None
    fits = None
    if integers.ndim == 2:
        integers, fits = integers[:, 0], integers[:, 1] == integers[:, 0] >> 63
    elif integers.dtype == np.uint64:
        integers, fits = integers.view(np.int64), integers <= _INT64_MAX
    if (valid := buffers.valid_rows(column)) is not None:
        integers = np.where(valid, integers, np.int64(missing))
        fits = None if fits is None else fits | ~valid
    return integers if fits is None or fits.all() else None


def _stored_integers(column: Column) -> Numbers | None:
    """A decimal128's are pairs of a low and a high word."""
    kind, types = column.type, pa.types
    is_time = types.is_temporal(kind) and not types.is_interval(kind)
    if not (types.is_integer(kind) or is_time or types.is_decimal(kind)) or kind.bit_width > 128:
        return None
    size = kind.byte_width
    layout = "2i8" if size == 16 else f"{'u' if types.is_unsigned_integer(kind) else 'i'}{size}"
    return np.frombuffer(column.buffers()[1] or b"", layout, len(column), size * column.offset)


def from_integers(integers: Numbers, kind: pa.DataType, missing: Numbers | None) -> Column:
    """The reverse of `to_integers`."""
    if kind.bit_width < 128:
        words = np.ascontiguousarray(integers, f"i{kind.byte_width}")
    else:
        words = np.empty((len(integers), 2), np.int64)
        words[:, 0] = integers
        np.right_shift(integers, 63, out=words[:, 1])
    return from_words(words, kind, missing)


def from_words(words: Numbers, kind: pa.DataType, missing: Numbers | None) -> Column:
    """A column of fixed width whose bytes these are."""
    valid = None
    if missing is not None and missing.any():
        valid = pa.py_buffer(np.packbits(~missing, bitorder="little"))
    return pa.Array.from_buffers(kind, len(words), [valid, pa.py_buffer(words)])


def means(totals: Column, counts: Column, keep_types: bool = False) -> Values:
    """The float nearest to each total over its count, or None where the count is 0.

    With `keep_types`, Decimals and Fractions give what Python's `/` gives instead.
    """
    if totals.type in (pa.int64(), pa.float64()):
        with contextlib.suppress(pa.ArrowInvalid):  # An int that no float holds.
            quotients = pc.divide(totals.cast(pa.float64()), counts.cast(pa.float64()))
            return pc.if_else(counts.cast(pa.bool_()), quotients, None)
    elif not keep_types and len(totals) and (integers := to_integers(totals, 0)) is not None:
        divisors = counts.to_numpy() * 10.0 ** getattr(totals.type, "scale", 0)
        if max(magnitude(integers), divisors.max()) < 2**53:
            return pa.array(integers / np.where(divisors, divisors, 1), mask=divisors == 0)
    divide = truediv if keep_types else _nearest_float
    pairs = zip(to_python(totals), to_python(counts), strict=True)
    return [divide(total, count) if count else None for total, count in pairs]


def _nearest_float(total: Any, count: int) -> float:
    try:
        return float(Fraction(total) / count)
    except (OverflowError, ValueError):  # Beyond the floats, or already infinite or NaN.
        return float(Decimal(total))

"""`COL>=VALUE`: which rows of a table are read. docs/tables.md has the rules.

A VALUE need not be one that its column's type can hold, as in `count>2.5`. So cells are compared
with the nearest value that it can hold, and those equal to that by which side of VALUE it is on.
"""

import contextlib
import operator
import re
from collections.abc import Callable, Sequence
from decimal import Decimal
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spillmr.codec.buffers import Column, Numbers, as_numpy, valid_rows
from spillmr.codec.json_cells import BOOLEAN, json_kinds
from spillmr.codec.numerals import NUMERAL, to_integers
from spillmr.codec.words import Spans
from spillmr.errors import BadCells, InputError, UsageError, brief
from spillmr.inputs.conversion import dates
from spillmr.inputs.conversion.cells import as_text, in_plain_layout
from spillmr.inputs.conversion.columns import converted, written
from spillmr.inputs.conversion.kinds import (
    WALL_CLOCK,
    Instant,
    Notation,
    is_json,
    is_number,
    is_text,
    plain_layout,
    type_name,
)
from spillmr.inputs.conversion.numbers import numerals, without_nan
from spillmr.inputs.conversion.years import NANOSECONDS, check_years, is_moment

_OPERATORS: dict[str, tuple[Callable[[Any, Any], Any], str]] = {
    "!=": (operator.ne, "not_equal"),
    "<=": (operator.le, "less_equal"),
    ">=": (operator.ge, "greater_equal"),
    "=": (operator.eq, "equal"),
    "<": (operator.lt, "less"),
    ">": (operator.gt, "greater"),
}
_WRITTEN = (
    rf'(?is)\s*(?:"([^"]+)"|([^<>=\s][^<>=]*?))(:text)?\s*({"|".join(_OPERATORS)})\s*(.*?)\s*'
)
_FORM = f"takes COL, one of {' '.join(sorted(_OPERATORS, key=len))}, and a value"
_MISTAKES = {
    r"[=>~].*|<[\s\d<].*": f"{_FORM}; put the value in quotes if it really starts so",
    r"(?i).*\s(and|or|&&?|\|\|?)\s.*[<>=].*": 'takes one comparison; repeat it for "and"',
    r"[-+]?[\d.]+,\d[\d.,]*": "takes one number, without commas; to compare text, write COL:text",
}
"""Values that would be compared as text, though that can hardly be meant."""


class Condition(NamedTuple):
    column: str
    operator: str
    value: str
    is_text: bool = False
    """The column was written `COL:text`."""
    written_as: str = ""
    """The user's name for the column, if the table has another."""

    @classmethod
    def parse(cls, given: "str | Condition") -> "Condition":
        if isinstance(given, Condition):
            return given
        if not (found := isinstance(given, str) and re.fullmatch(_WRITTEN, given)):
            raise UsageError(f"--where {_FORM}, as in 'amount>=5', and not {given!r}")
        quoted, bare, text, sign, value = found.groups()
        if inner := re.fullmatch(r"""(["'])((?:(?!\1).)*)\1""", value, re.DOTALL):
            value = inner[2]
        elif not text:
            for pattern, advice in _MISTAKES.items():
                if re.fullmatch(pattern, value):
                    raise UsageError(f"--where {given!r}: it {advice}")
        return cls(quoted or bare, sign, value, bool(text))

    def holds(self, cells: Column, notation: Notation, empty_is_missing: bool) -> Numbers:
        """For each cell. Raises `BadCells` for those that cannot be compared."""
        kind = plain_layout(cells.type)
        if cells.null_count == len(cells):
            return np.zeros(len(cells), bool)
        if isinstance(cells, pa.DictionaryArray) and len(cells.dictionary) <= len(cells) // 2:
            with contextlib.suppress(BadCells, InputError):  # Perhaps in a value that no row has.
                found = self.holds(cells.dictionary, notation, empty_is_missing)
                codes = cells.indices.fill_null(0) if cells.null_count else cells.indices
                return _filled(found.take(codes.to_numpy()), cells)
        if not self.is_text:
            if is_number(kind):
                return self._of_typed_numbers(in_plain_layout(cells))
            if is_moment(kind):
                return self._of_moments(in_plain_layout(cells), notation)
            if kind == pa.bool_() or pa.types.is_time(kind) or pa.types.is_duration(kind):
                return self._of_own_type(in_plain_layout(cells))
            if NUMERAL.fullmatch(self.value):
                return self._of_numerals(cells, notation)
            is_written = kind == pa.string() or is_json(kind)
            if is_written and dates.has_zone(self.value, notation.date_format) is not None:
                return self._of_written_moments(cells, notation)
            if is_json(kind) and self.value.lower() in ("true", "false"):
                booleans = self._of_text(cells, self.value.lower(), False)
                others = self._of_text(cells, self.value, empty_is_missing)
                return np.where(json_kinds(cells) == BOOLEAN, booleans, others)
        return self._of_text(cells, self.value, empty_is_missing)

    def _of_text(self, cells: Column, wanted: str, empty_is_missing: bool) -> Numbers:
        text = cells if is_text(cells.type) else as_text(without_nan(cells))
        value, spans = wanted.encode(errors="surrogateescape"), Spans.of(text)
        if self.operator in ("=", "!="):
            found = _equal(spans, value) == (self.operator == "=")
        else:
            found = self._compared(in_plain_layout(text).view(pa.binary()), pa.scalar(value))
        return found & (spans.lengths > 0) if empty_is_missing else _filled(found, text)

    def _compared(self, cells: Column, value: pa.Scalar) -> Numbers:
        found = pc.call_function(_OPERATORS[self.operator][1], [cells, value])
        return as_numpy(found.fill_null(False) if found.null_count else found)

    def _beside(self, numbers: Numbers, nearest: Any, excess: Any) -> Numbers:
        """`excess` has the sign of `nearest` less VALUE."""
        compare = _OPERATORS[self.operator][0]
        found = compare(numbers, nearest)
        return np.where(numbers == nearest, compare(excess, 0), found) if excess else found

    def _of_units(self, units: Numbers, value: Fraction) -> Numbers:
        nearest = min(max(round(value), -(1 << 63)), (1 << 63) - 1)
        return self._beside(units, nearest, nearest - value)

    def _of_decimals(self, numbers: Sequence[Decimal | None]) -> Numbers:
        compare, value = _OPERATORS[self.operator][0], Decimal(self.value)
        return np.array([n is not None and compare(n, value) for n in numbers], bool)

    def _of_typed_numbers(self, cells: Column) -> Numbers:
        if not NUMERAL.fullmatch(self.value):
            raise self._unlike(cells.type)
        value = Fraction(Decimal(self.value))
        if pa.types.is_floating(cells.type):
            floats = cells.to_numpy(zero_copy_only=False)
            with np.errstate(over="ignore"):
                nearest = floats.dtype.type(float(self.value))
            # A float stands for the decimal that it prints as, and for its own exact value.
            excess = Decimal(str(nearest)).compare(Decimal(self.value))
            is_exact = float(nearest) == value
            return self._beside(floats, nearest, 0 if is_exact else excess) & ~np.isnan(floats)
        if (units := to_integers(cells, 0)) is None:
            return self._of_decimals(cells.to_pylist())
        scaled = value * Fraction(10) ** getattr(cells.type, "scale", 0)
        return _filled(self._of_units(units, scaled), cells)

    def _of_numerals(self, cells: Column, notation: Notation) -> Numbers:
        text, notation = written(cells, notation)
        try:
            numbers = numerals(text, self.column, notation)
        except BadCells as failure:
            raise self._advised(failure, "is not a number", len(cells)) from None
        value = Fraction(Decimal(self.value))
        if numbers.units is not None:
            found = self._of_units(numbers.units, value * 10**numbers.scale)
            return found if numbers.missing is None else found & ~numbers.missing
        # Rounding keeps the order, so only cells that round as VALUE does need their digits.
        floats, nearest = as_numpy(numbers.floats()), float(self.value)
        found = self._beside(floats, nearest, 0) & ~np.isnan(floats)
        close = np.flatnonzero(floats == nearest)
        found[close] = self._of_decimals([*map(Decimal, numbers.text.take(close).to_pylist())])
        return found

    def _of_own_type(self, cells: Column) -> Numbers:
        if cells.type == pa.bool_():
            return self._compared(cells, self._value_as(bool, cells.type, Notation())[0])
        finest = pa.time64("ns") if pa.types.is_time(cells.type) else pa.duration("ns")
        return self._of_ticks(cells, self._value_as(finest, cells.type, Notation()))

    def _of_moments(self, cells: Column, notation: Notation) -> Numbers:
        """A VALUE with no zone is compared with what the cells' own clocks showed."""
        zoned = dates.has_zone(self.value, notation.date_format)
        kind = Instant(zoned=True) if zoned else WALL_CLOCK
        value = self._value_as(kind, cells.type, Notation(date_format=notation.date_format))
        if zoned and is_moment(cells.type) and not getattr(cells.type, "tz", None):
            raise InputError(
                f"column {self.column} has no time zone, but --where's {brief(self.value)} has one"
            )
        if cells.type == pa.date32():  # They need no converting.
            check_years(cells, self.column)
            return self._of_ticks(cells, value)
        return self._of_ticks(converted(cells, self.column, kind, notation), value)

    def _of_written_moments(self, cells: Column, notation: Notation) -> Numbers:
        try:
            return self._of_moments(cells, notation)
        except BadCells as failure:
            if self.operator not in ("=", "!="):
                raise self._advised(failure, "as in %d/%m/%y", len(cells)) from None
            is_no_date = np.zeros(len(cells), bool)
            is_no_date[failure.rows] = True
        found = self._of_written_moments(pc.if_else(is_no_date, None, as_text(cells)), notation)
        return found | is_no_date if self.operator == "!=" else found

    def _of_ticks(self, cells: Column, value: Column) -> Numbers:
        ticks = to_integers(cells, 0)
        assert ticks is not None
        nanoseconds = value.view(pa.int64())[0].as_py() * NANOSECONDS[value.type.unit]
        tick = 86_400 * 10**9 if cells.type == pa.date32() else NANOSECONDS[cells.type.unit]
        return _filled(self._of_units(ticks, Fraction(nanoseconds, tick)), cells)

    def _value_as(self, kind: Any, stored: pa.DataType, notation: Notation) -> Column:
        try:
            value = converted(pa.array([self.value]), self.column, kind, notation)
        except dates.AmbiguousDateError:
            raise UsageError(
                f"--where's {brief(self.value)} is ambiguous; put the year first, as in 2026-03-01"
            ) from None
        except BadCells:
            raise self._unlike(stored) from None
        if value.null_count:
            raise self._unlike(stored)
        return value

    def _unlike(self, kind: pa.DataType) -> InputError:
        return InputError(
            f"column {self.column} is {type_name(kind)}, and --where's {brief(self.value)} is not"
            + self._hint
        )

    @property
    def _hint(self) -> str:
        return f"; to compare text, write {self.written_as or self.column}:text"

    def _advised(self, failure: BadCells, ending: str, size: int) -> BadCells:
        causes = [cause + self._hint * cause.endswith(ending) for cause in failure.causes]
        return BadCells(failure.rows, np.array(causes, object), size)


def _equal(cells: Spans, value: bytes) -> Numbers:
    """Where the cells lie, eight bytes at a time."""
    rows = np.flatnonzero(cells.lengths == len(value))
    for at in range(0, len(value), 8):
        words = Spans(cells.data, cells.starts.take(rows) + at, cells.lengths[: len(rows)]).words()
        piece = value[at : at + 8]
        rows = rows[words & (1 << 8 * len(piece)) - 1 == int.from_bytes(piece, "little")]
    found = np.zeros(len(cells.lengths), bool)
    found[rows] = True
    return found


def _filled(found: Numbers, cells: Column) -> Numbers:
    return found if (valid := valid_rows(cells)) is None else found & valid

"""Text as numbers of any type. A cell that would lose digits is bad."""

import json
from decimal import Decimal
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spillmr.codec import buffers
from spillmr.codec.buffers import Column, Numbers
from spillmr.codec.columns import DECIMAL_DIGITS
from spillmr.codec.numerals import EXACT, Numerals, bad_cells
from spillmr.codec.numerals.casts import checked_cast
from spillmr.errors import BadCells, brief
from spillmr.inputs.conversion.cells import UnfitError, column_of, in_plain_layout
from spillmr.inputs.conversion.kinds import Notation, type_name

_POINT_MAY_GROUP = r"^\s*[-+]?[1-9]\d{0,2}\.\d{3}\s*$"
_NOT_FINITE = r"(?i)^\s*[-+]?(inf|infinity|nan)\s*$"
_DIGITS_KEPT = {16: 3, 32: 6, 64: 15}
"""By a float's width, the digits that any number keeps in it."""
_METADATA = b"notation"


def numerals(text: Column, name: str, notation: Notation) -> Numerals:
    if notation.either_mark:
        text = in_plain_layout(text)
        advice = (
            "under --decimal-comma a point groups thousands only in CSV and TSV files, so save "
            "this table as one if it does here, and read it without the option if not"
        )
        _check_points(text, name, advice)
        text = pc.replace_substring_regex(text, r"^([^.,]*)\.([^.,]*)$", r"\1,\2")
    found = Numerals(text, name, notation.decimal_comma, notation.thousands_comma)
    if notation.point_is_unsure and found.scale >= 3:
        advice = (
            "pass --decimal-comma if the point groups thousands, "
            "or --thousands-comma or --delimiter ';' if it is the decimal mark"
        )
        _check_points(in_plain_layout(text), name, advice)
    return found


def _check_points(text: Column, name: str, advice: str) -> None:
    if len(rows := _rows(pc.match_substring_regex(text, _POINT_MAY_GROUP))):
        raise bad_cells(text, rows, lambda c: f"{brief(c)} in column {name} is ambiguous; {advice}")


def _rows(chosen: Column) -> Numbers:
    return pc.indices_nonzero(chosen).to_numpy().view(np.intp)


def with_notation(batch: pa.RecordBatch, notation: Notation) -> pa.RecordBatch:
    """The batch, from which `notation_in` can tell how its numbers are written."""
    if not any(marks := notation[:4]):
        return batch
    metadata = batch.schema.metadata or {}
    return batch.replace_schema_metadata({**metadata, _METADATA: json.dumps(marks)})


def notation_in(batch: pa.RecordBatch) -> Notation:
    marks = (batch.schema.metadata or {}).get(_METADATA)
    return Notation(*json.loads(marks)) if marks else Notation()


def exact_numbers(found: Numerals, name: str, kind: pa.DataType) -> Column:
    """As integers or decimals of this type."""
    quick = found.integers() if pa.types.is_integer(kind) else None
    if quick is None and isinstance(decimals := found.decimals()[0], pa.Array):
        quick = decimals
    if quick is not None:
        try:
            return checked_cast(quick, kind)
        except pa.ArrowInvalid:
            pass  # The cells that do not fit are found below.
    fit = _fitting_integer if pa.types.is_integer(kind) else _fitting_decimal
    return column_of(found.text, name, partial(fit, kind), kind)


def whole_number(cell: str) -> int:
    number = Decimal(cell)
    if number != number.to_integral_value():
        raise UnfitError("is not a whole number")
    return int(number)


def _fitting_integer(kind: pa.DataType, cell: str) -> int:
    limits = np.iinfo(kind.to_pandas_dtype())
    if not limits.min <= (number := whole_number(cell)) <= limits.max:
        raise UnfitError(f"does not fit {kind}")
    return number


def _fitting_decimal(kind: pa.DataType, cell: str) -> Decimal:
    number = Decimal(cell)
    if (fitted := EXACT.quantize(number, Decimal(1).scaleb(-kind.scale))) != number:
        raise UnfitError(f"would lose digits as {kind}")
    if len(fitted.as_tuple().digits) > kind.precision:
        raise UnfitError(f"does not fit {kind}")
    return fitted


def decimals(found: Numerals, name: str) -> Column:
    """With as many decimals as the cell that has most."""
    kind = pa.decimal128(DECIMAL_DIGITS, min(found.scale, DECIMAL_DIGITS))
    return exact_numbers(found, name, kind)


def floats(text: Column, name: str, notation: Notation, kind: pa.DataType, exact: bool) -> Column:
    """The nearest floats. If `exact`, each must give back its cell's digits."""
    try:
        found = numerals(text, name, notation)
    except BadCells:
        text = in_plain_layout(text)
        if not (special := pc.match_substring_regex(text, _NOT_FINITE)).true_count:
            raise
        others = floats(pc.if_else(special, None, text), name, notation, kind, exact)
        named = pc.ascii_trim(pc.if_else(special, text, None), " \t+").cast(pa.float64())
        return pc.coalesce(others.cast(pa.float64()), named).cast(kind)
    wide = found.floats() if kind != pa.float32() else found.text.cast(kind)
    column = wide.cast(kind)
    if kind == pa.float16():
        wide = column.cast(pa.float64())
    unsure = pc.is_inf(wide).fill_null(False).to_numpy(zero_copy_only=False)
    if exact:
        digits = buffers.lengths_of(found.text) - (np.asarray(found.places) > 0)
        unsure = unsure | (digits > _DIGITS_KEPT[kind.bit_width]) | (not found.plain)
    if len(rows := np.flatnonzero(unsure)):
        _check_digits(found.text, wide, rows, name, kind)
    return column


def _check_digits(text: Column, near: Column, rows: Numbers, name: str, kind: pa.DataType) -> None:
    rows = rows[_rows(pc.not_equal(text.take(rows), near.take(rows).cast(pa.string())))]
    pairs = zip(text.take(rows).to_pylist(), near.take(rows).to_pylist(), strict=True)
    if len(lost := rows[[not _rounds_to(cell, number) for cell, number in pairs]]):
        cause = f"in column {name} would lose digits as {type_name(kind)}"
        raise bad_cells(text, lost, lambda cell: f"{brief(cell)} {cause}")


def _rounds_to(cell: str, number: float) -> bool:
    """Whether the cell is the float, printed with so many digits: `0.1`, or `%.17g`."""
    written, stored = Decimal(cell).normalize(EXACT), Decimal(number)
    last_digit = Decimal(1).scaleb(int(written.as_tuple().exponent), EXACT)
    return EXACT.multiply(EXACT.subtract(stored, written).copy_abs(), 2) <= last_digit


def json_numerals(found: Numerals, name: str) -> Column:
    """The numbers as JSON writes them: no `+1`, `.5` or `007`."""
    if (integers := found.integers()) is not None:
        return integers.cast(pa.string())
    if not pc.match_substring_regex(found.text, r"^-?(0|[1-9]\d*)(\.\d+)?$").false_count:
        return found.text
    return column_of(found.text, name, lambda cell: str(Decimal(cell)), pa.string())


def shortest(text: Column) -> Column:
    """Numerals with one spelling for each value: `1.50` as `1.5`, and `1e2` as `100`."""
    if not buffers.holds_any(text, b".eE-"):
        return text
    return column_of(text, "", lambda c: f"{EXACT.plus(Decimal(c)).normalize(EXACT):f}", text.type)


def without_nan(column: Column) -> Column:
    """With null for each NaN, which is how pandas and numpy write a missing number."""
    if not pa.types.is_floating(column.type):
        return column
    values = column.to_numpy(zero_copy_only=False)  # A null is NaN here too.
    missing = np.isnan(values)
    if np.count_nonzero(missing) == column.null_count:
        return column
    return pa.array(values, column.type, mask=missing)

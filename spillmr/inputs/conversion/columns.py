"""A column as an Arrow column of another type."""

import contextlib
import re
import uuid
from collections.abc import Sequence
from datetime import date, datetime
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spillmr.codec import buffers, json_cells
from spillmr.codec.buffers import Column
from spillmr.codec.cell_columns import json_literals
from spillmr.codec.columns import DECIMAL_DIGITS
from spillmr.codec.json_cells import json_column, json_kinds
from spillmr.codec.numerals.casts import checked_cast
from spillmr.errors import UsageError
from spillmr.inputs.conversion import dates, numbers
from spillmr.inputs.conversion.cells import (
    UnfitError,
    as_text,
    column_of,
    in_plain_layout,
    without_blanks,
)
from spillmr.inputs.conversion.kinds import (
    Instant,
    Key,
    Notation,
    is_json,
    is_number,
    is_text,
    plain_layout,
    type_name,
)
from spillmr.inputs.conversion.nested import CONTAINERS, nested
from spillmr.inputs.conversion.years import check_years, is_moment

_ARROW_TYPES = {str: pa.string(), int: pa.int64(), date: pa.date32()}
_NUMERAL = r"-?[0-9]+(?:\.[0-9]+)?"
_TRUTHS = {"true": True, "false": False, "t": True, "f": False}
_LOOSE_TRUTHS = _TRUTHS | {"yes": True, "no": False, "y": True, "n": False, "1": True, "0": False}


def converted(column: Column, name: str, kind: Any, notation: Notation) -> Column:
    """Raises `BadCells` for cells that are not of this kind, or would lose digits as it."""
    check_years(column, name)
    if isinstance(kind, Key):
        return _key(column, name, kind, notation)
    if isinstance(kind, pa.DataType):
        return column if pa.types.is_null(kind) else _of_type(column, name, kind, notation)
    if kind is None:
        return column
    if kind in _ARROW_TYPES:
        return _of_type(column, name, _ARROW_TYPES[kind], notation)
    if isinstance(kind, Instant) and kind.is_local:
        return _wall_clocks(column, name, notation)
    if kind is datetime or isinstance(kind, Instant):
        return _moments(column, name, kind if isinstance(kind, Instant) else None, notation)
    if kind is bool:
        return _booleans(column, name, _LOOSE_TRUTHS)
    if kind is float and is_number(column.type) and not pa.types.is_decimal(column.type):
        return column.cast(pa.float64(), safe=False)
    if kind is Decimal and pa.types.is_decimal128(column.type):
        return column.cast(pa.decimal128(DECIMAL_DIGITS, column.type.scale))
    text, notation = written(column, notation)
    if kind is float:
        return numbers.floats(text, name, notation, pa.float64(), exact=False)
    return numbers.decimals(numbers.numerals(text, name, notation), name)


def written(column: Column, notation: Notation) -> tuple[Column, Notation]:
    """The cells as text to parse, and how that is written. A float has its shortest digits."""
    kind = column.type
    if is_text(kind):
        return column, notation
    if is_number(kind):
        column = column.cast(pa.float32()) if kind == pa.float16() else column
        return numbers.without_nan(column).cast(pa.string()), Notation()
    if is_json(kind) and notation.decimal_comma:  # Only its strings can have been written so.
        text, is_numeral = as_text(column), json_kinds(column) == json_cells.NUMBER
        return pc.if_else(is_numeral, pc.replace_substring(text, ".", ","), text), notation
    is_written = is_json(kind) or plain_layout(kind) in (pa.string(), pa.binary())
    return as_text(column), notation if is_written else Notation()


def without_markers(column: Column, markers: tuple[str, ...]) -> Column:
    """With null for the text, and the numbers, that `--missing` names."""
    if markers and is_number(plain_layout(column.type)):
        return _without_marked_numbers(column, markers)
    if not markers or plain_layout(column.type) != pa.string():
        return column
    text = in_plain_layout(column)
    return pc.if_else(are_marked(text, markers), None, text)


def are_marked(text: Column, markers: Sequence[str]) -> Column:
    """Spaces around a marker are ignored, as they are around a number."""
    spelt = pa.array([marker.encode("utf-8", "surrogatepass") for marker in markers], pa.binary())
    found = pc.is_in(text.view(pa.binary()), spelt)
    if not buffers.holds_any(text, b" "):
        return found
    return pc.or_(
        found, pc.is_in(pc.ascii_trim(text.view(pa.string()), " ").view(pa.binary()), spelt)
    )


def _without_marked_numbers(column: Column, markers: tuple[str, ...]) -> Column:
    if not (marks := [Decimal(each) for each in markers if re.fullmatch(_NUMERAL, each)]):
        return column
    column = in_plain_layout(column)
    near = column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    rows = np.flatnonzero(np.isclose(near[:, None], list(map(float, marks)), 1e-3, 0).any(axis=1))
    cells = written(column.take(rows), Notation())[0].dictionary_encode()
    is_mark = np.array([Decimal(cell) in marks for cell in cells.dictionary.to_pylist()], bool)
    marked = np.zeros(len(column), bool)
    marked[rows] = is_mark.take(cells.indices.to_numpy())
    return column.take(pa.array(np.arange(len(column)), mask=marked)) if marked.any() else column


def _of_type(column: Column, name: str, kind: pa.DataType, notation: Notation) -> Column:
    if column.type == kind or (kind == pa.string() and is_text(column.type)):
        return column
    if pa.types.is_null(column.type):
        return pa.nulls(len(column), kind)
    if is_json(kind):
        return _as_json(in_plain_layout(column))
    if isinstance(kind, CONTAINERS):
        of_items = Notation(date_format=notation.date_format)
        return nested(
            column,
            name,
            kind,
            lambda items, own: _of_type(in_plain_layout(items), name, own, of_items),
        )
    if _casts_exactly(column.type, kind):
        with contextlib.suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError):
            return checked_cast(column, kind)
    if kind == pa.string():
        return as_text(column)
    text, notation = written(column, notation)
    if pa.types.is_floating(kind):
        return numbers.floats(text, name, notation, kind, exact=True)
    if is_number(kind):
        return numbers.exact_numbers(numbers.numerals(text, name, notation), name, kind)
    return _parsed(in_plain_layout(text), name, kind, notation)


def _casts_exactly(given: pa.DataType, kind: pa.DataType) -> bool:
    """Whether Arrow's cast either keeps every value or fails."""
    types = pa.types
    if types.is_floating(given):
        return types.is_integer(kind) or (
            types.is_floating(kind) and kind.bit_width > given.bit_width
        )
    if is_number(given):
        is_wide_float = types.is_integer(given) and kind == pa.float64()
        return is_wide_float or types.is_integer(kind) or types.is_decimal(kind)
    if types.is_timestamp(kind) and (types.is_timestamp(given) or types.is_date(given)):
        return bool(kind.tz) == bool(getattr(given, "tz", None))
    alike = (types.is_date, types.is_time, types.is_duration, _is_bytes)
    return any(is_one(given) and is_one(kind) for is_one in alike)


def _is_bytes(kind: pa.DataType) -> bool:
    types = pa.types
    return types.is_binary(kind) or types.is_large_binary(kind) or types.is_fixed_size_binary(kind)


def _parsed(text: Column, name: str, kind: pa.DataType, notation: Notation) -> Column:
    types = pa.types
    if types.is_date(kind):
        return dates.dates(text, name, notation).cast(kind)
    if types.is_timestamp(kind):
        return dates.timestamps(text, name, notation, kind)
    if types.is_time(kind):
        return dates.times_of_day(text, name, kind)
    if types.is_duration(kind):
        return dates.durations(text, name, kind)
    if types.is_boolean(kind):
        return _booleans(text, name, _TRUTHS)
    if types.is_dictionary(kind):
        return _of_type(text, name, kind.value_type, notation).dictionary_encode().cast(kind)

    def value_of(cell: str) -> Any:
        try:
            value = uuid.UUID(cell).bytes if kind == pa.uuid() else cell.encode()
            pa.array([value], stored)
        except (ValueError, TypeError, OverflowError, pa.ArrowException):
            raise UnfitError(f"cannot be read as {type_name(kind)}") from None
        return value

    stored = getattr(kind, "storage_type", kind)
    if types.is_nested(stored):
        raise UsageError(f"column {name} cannot be read as {type_name(kind)}")
    if not types.is_fixed_size_binary(stored):
        with contextlib.suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
            return text.cast(kind)
    return column_of(without_blanks(text), name, value_of, stored).cast(kind)


def _booleans(column: Column, name: str, truths: dict[str, bool]) -> Column:
    def truth_of(cell: str) -> bool:
        if cell.lower() not in truths:
            raise UnfitError("is not true or false")
        return truths[cell.lower()]

    if column.type == pa.bool_():
        return column
    return column_of(without_blanks(as_text(column)), name, truth_of, pa.bool_())


def _moments(column: Column, name: str, instant: Instant | None, notation: Notation) -> Column:
    zoned, finest = instant and instant.zoned, instant is not None
    if is_moment(column.type):
        unit = "ns" if finest and getattr(column.type, "unit", None) == "ns" else "us"
        zoned = getattr(column.type, "tz", None) if zoned is None else zoned
        column = _of_type(column, name, pa.timestamp(unit, "UTC" if zoned else None), notation)
    else:
        text, notation = written(column, notation)
        column = dates.timestamps_as_written(in_plain_layout(text), name, notation, zoned, finest)
    return column.view(pa.timestamp(column.type.unit)) if finest else column


def _wall_clocks(column: Column, name: str, notation: Notation) -> Column:
    if not is_moment(column.type):
        text, notation = written(column, notation)
        return dates.wall_clocks(in_plain_layout(text), name, notation)
    if pa.types.is_date(column.type):
        return column.cast(pa.timestamp("ms"))
    return pc.local_timestamp(column) if column.type.tz else column


def _as_json(column: Column) -> Column:
    kind = column.type
    if is_json(kind):
        return json_column(in_plain_layout(column.storage))
    text = as_text(numbers.without_nan(column))
    if pa.types.is_floating(kind):
        return json_column(pc.replace_substring(text, "inf", "Infinity"))
    if is_number(kind) or kind == pa.bool_() or pa.types.is_nested(kind):
        return json_column(text)
    return json_column(json_literals(text))


def _key(column: Column, name: str, key: Key, notation: Notation) -> Column:
    column = numbers.without_nan(column)
    if key.beside:
        raise UsageError(f"key {name} has no type until the step before has run")
    if key.type is None:
        return column
    if key.type == pa.string():
        text = column if is_text(column.type) else _key_text(column)
        is_whole = not (key.empty_for_null and text.null_count)
        return text if is_whole else in_plain_layout(text).fill_null("")
    if key.text_is_number:
        text, notation = written(column, notation)
        return json_column(numbers.json_numerals(numbers.numerals(text, name, notation), name))
    if is_json(key.type):
        return _without_json_nan(_of_type(column, name, key.type, notation))
    if pa.types.is_floating(key.type):  # Minus zero is zero.
        column = numbers.without_nan(_of_type(column, name, key.type, notation))
        values = column.to_numpy(zero_copy_only=False)
        return pa.array(values + 0, key.type, from_pandas=True)
    if key.type == pa.binary() and key.empty_for_null:
        return _of_type(column, name, key.type, notation).fill_null(b"")
    return _of_type(column, name, key.type, notation)


def _without_json_nan(column: Column) -> Column:
    """Python's `json` writes pandas's missing numbers so."""
    if not buffers.holds_any(column.storage, b"N"):
        return column
    return json_column(pc.if_else(pc.equal(column.storage, "NaN"), None, column.storage))


def _key_text(column: Column) -> Column:
    """Text in which equal numbers are spelt alike."""
    kind = column.type
    if pa.types.is_floating(kind) or pa.types.is_decimal(kind):
        return numbers.shortest(written(column, Notation())[0])
    if not is_json(kind):
        return as_text(column)
    text = as_text(column := _without_json_nan(column))
    if not np.any(is_numeral := json_kinds(column) == json_cells.NUMBER):
        return text
    return pc.replace_with_mask(text, is_numeral, numbers.shortest(text.filter(is_numeral)))

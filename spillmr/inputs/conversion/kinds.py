"""What a job can ask a column to be, and how its file writes numbers and dates."""

import re
from collections.abc import Callable
from datetime import date, datetime
from decimal import Decimal
from typing import Any, NamedTuple

import pyarrow as pa

from spillmr.codec.buffers import Column
from spillmr.errors import UsageError, brief
from spillmr.job.names import Names, no_such_column

PYTHON_KINDS = (str, int, float, Decimal, date, datetime, bool)


class Instant(NamedTuple):
    """A date or a time of any spelling, as a timestamp to order by. A zoned one is taken in UTC."""

    zoned: bool | None = None
    """None leaves it to each batch's first cell."""
    is_local: bool = False
    """Take a zoned one as its own clock showed it instead."""


INSTANT = Instant()
WALL_CLOCK = Instant(is_local=True)


class Stored(NamedTuple):
    """A key column in some file. In JSON, its type is that of the first values."""

    type: pa.DataType
    where: str
    is_json: bool = False
    in_step: str | None = None
    """Its name in the step before, if its type is not known until that has run."""


class Key(NamedTuple):
    """A key column's type in every file. Cells that are equal in value become the same cell."""

    type: pa.DataType | None
    """None if that is not known before the step that makes the column has run."""
    text_is_number: bool = False
    """In a JSON key, text is read as a number."""
    empty_for_null: bool = False
    """Some file is CSV, whose empty cell is also its missing one."""
    beside: tuple[Stored, ...] = ()
    """The key's columns, if the step before has one of them and has yet to show its type."""


class Notation(NamedTuple):
    decimal_comma: bool = False
    thousands_comma: bool = False
    point_is_unsure: bool = False
    """Cells are separated by semicolons, and there a point usually groups thousands."""
    either_mark: bool = False
    """Text that is not CSV's may have been copied with its comma, or been written with a point."""
    date_format: str | None = None
    first_cells: Callable[[str], Column | None] | None = None
    """A column's dates at the start of the file, which may show whether day or month is first."""


def check_kind(name: object, kind: Any) -> None:
    if not isinstance(name, str):
        raise UsageError(f"Input.columns takes the names of columns, not {brief(name)}")
    if not (isinstance(kind, pa.DataType | Key | Instant) or kind in (None, *PYTHON_KINDS)):
        raise UsageError(
            f"column {name} cannot be read as {brief(kind)}; a column's type is str, int, float, "
            "Decimal, date, datetime, bool, an Arrow type, or None for as it is stored"
        )


def plain_layout(kind: pa.DataType) -> pa.DataType:
    """The type of the same values, with no dictionary, view or 64-bit offsets."""
    types = pa.types
    if types.is_dictionary(kind):
        kind = kind.value_type
    if types.is_string_view(kind) or types.is_large_string(kind):
        return pa.string()
    return pa.binary() if types.is_binary_view(kind) or types.is_large_binary(kind) else kind


def field_at(fields: pa.Schema, name: str, where: str) -> tuple[tuple[str, ...], pa.DataType]:
    """The path and type of a column, or else of a struct's field, as in `repo.name`."""
    if (found := _field_among(list(fields), name, where)) is None:
        raise no_such_column(name, fields.names, where)
    return found


def _field_among(
    fields: list[pa.Field], name: str, where: str
) -> tuple[tuple[str, ...], pa.DataType] | None:
    names = Names([field.name for field in fields], where)
    if (at := names.find(name)) is not None:
        return (fields[at].name,), fields[at].type
    for dot in re.finditer(r"\.", name):  # A name may have dots of its own.
        at = names.find(name[: dot.start()])
        if at is None or not pa.types.is_struct(fields[at].type):
            continue
        if inner := _field_among(list(fields[at].type), name[dot.end() :], where):
            return (fields[at].name, *inner[0]), inner[1]
    return None


def is_text(kind: pa.DataType) -> bool:
    """Plain strings, or a dictionary of them."""
    return bool((kind.value_type if pa.types.is_dictionary(kind) else kind) == pa.string())


def is_json(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.JsonType)


def is_number(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)


def type_name(kind: pa.DataType) -> str:
    """As messages call it."""
    usual = {"halffloat": "float16", "float": "float32", "double": "float64"}
    return usual.get(str(kind)) or re.sub(r"^extension<arrow\.(\w+)>$", r"\1", str(kind))

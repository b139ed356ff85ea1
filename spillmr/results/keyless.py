"""Results of values only. A row whose cells have names is a dict, and its fields are columns."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from spillmr.codec import buffers
from spillmr.codec.buffers import Column
from spillmr.codec.cells import named_fields
from spillmr.codec.columns import (
    PICKLED,
    Values,
    dict_column,
    field_names,
    fields_of,
    is_dicts,
    is_tuples,
    record_fields,
    text_column,
    to_column,
    to_python,
)
from spillmr.codec.columns.layout import Tag, payload_of, rows_of_dicts, tag_of
from spillmr.codec.user_columns import carried
from spillmr.errors import JobError, brief
from spillmr.results.declared import Declared
from spillmr.results.table import Field, Side, Table, side_of

MOST_FIELDS = 1000
"""That dicts may have between them, unless one has them all. Each is a column in every row."""


class Keyless(msgspec.Struct, frozen=True):
    """Makes rows of a job's values."""

    columns: tuple[str, ...] | None
    declared: Declared | None
    names_keys: bool
    """The job was not written for this, so its `columns` may begin with the key's."""

    def rows(self, keys: Values, given: Values) -> tuple[Values, bool]:
        """And whether they are dicts."""
        values = to_column(given)
        if is_tuples(values) and not values.type.num_fields:  # The job's rows are its keys.
            values = to_column(keys)
        if (dicts := _as_dicts(values)) is None:
            if self.columns:
                dicts = self._named(Table.of(keys, values, True, "tsv"), self.columns)
            elif is_tuples(values) and (names := field_names(values)) and names[0] != "_0":
                dicts = dict_column(fields_of(values), names)
            else:
                return values, False
        if not (self.columns and self.declared and any(self.declared.binding)):
            return dicts, True
        places, fields = {n: at for at, n in enumerate(self.columns)}, _fields(dicts, "tsv")
        cells = [self.declared.column(field, places.get(n), n) for n, field in fields.items()]
        return dict_column(cells, list(fields)) if cells else dicts, True

    def _named(self, table: Table, columns: tuple[str, ...]) -> Values:
        fields = table.value.fields
        skips = self.names_keys and len(fields) < len(columns)
        names = columns[len(table.key.fields) :] if skips else columns
        if len(fields) > len(names):
            raise JobError(
                f"the job's `columns` has {len(names)} for the value, "
                f"but a value has {len(fields)} cells"
            )
        if not fields:
            return [{}] * table.size
        return dict_column([field.as_column() for field in fields], names[: len(fields)])


def mixed_rows() -> JobError:
    return JobError(
        "with --values-only, either every value is a dict or a dataclass, or none is; "
        "this job yields both"
    )


def check_field_count(count: int, widest: int) -> None:
    if count > max(MOST_FIELDS, widest):
        raise JobError(
            f"with --values-only each field is a column, but the dicts have over {MOST_FIELDS:,} "
            'between them; put those that vary in one field, as in {"counts": counts}'
        )


def _as_dicts(values: Column) -> Values | None:
    if not values.null_count:
        if is_dicts(values):
            return values
        if record := record_fields(values):
            return dict_column(record[1], record[0])
        if tag_of(values) is Tag.ARROW and pa.types.is_struct((struct := payload_of(values)).type):
            return dict_column(list(map(carried, struct.flatten())), struct.type.names)
    is_open = values.type in (PICKLED, pa.json_()) or is_dicts(values)
    if not (is_open or tag_of(values) in (Tag.ARROW, Tag.RECORD, Tag.MIXED)):
        return None
    dicts = list(map(_as_dict, to_python(values)))
    if (others := dicts.count(None)) and others < len(dicts):
        raise mixed_rows()
    return None if others else dicts


def _as_dict(value: Any) -> Any:
    if isinstance(value, Mapping):
        return value if type(value) is dict else dict(value)
    return dict(zip(*fields, strict=True)) if (fields := named_fields(value)) else None


def _columns_of(dicts: Values) -> dict[str, Column] | None:
    """If they are held as columns."""
    if isinstance(dicts, list) or not is_dicts(dicts):
        return None
    rows = rows_of_dicts(dicts)
    return dict(zip(rows.type.names, fields_of(rows), strict=True))


def cells_by_name(dicts: Values) -> dict[str, tuple[int, Values]]:
    """Each field's latest position, and its cells in the rows that have it."""
    if columns := _columns_of(dicts):
        return {name: (at, column) for at, (name, column) in enumerate(columns.items())}
    alike: dict[tuple[Any, ...], list[Any]] = defaultdict(list)
    for row in to_python(dicts):
        alike[tuple(row)].append(row.values())
    _check_names(list(alike))
    found: dict[str, tuple[int, Values]] = {}
    for names, rows in alike.items():
        for at, (name, more) in enumerate(zip(names, zip(*rows, strict=True), strict=True)):
            latest, cells = found.get(name, (at, []))
            cells.extend(more)
            found[name] = max(latest, at), cells
    return found


def _check_names(orders: list[tuple[Any, ...]]) -> None:
    names = set(chain.from_iterable(orders))
    check_field_count(len(names), max(map(len, orders)))
    for name in names:
        if not (isinstance(name, str) and (name.isascii() or buffers.is_utf8(text_column([name])))):
            raise JobError(
                f"with --values-only a dict's keys name columns, but one is {brief(name)}"
            )


def _fields(dicts: Values, form: str) -> dict[str, Field]:
    if columns := _columns_of(dicts):
        return {name: Field(column, form) for name, column in columns.items()}
    rows, fields = to_python(dicts), {}
    orders = list(dict.fromkeys(map(tuple, rows)))
    _check_names(orders)
    common = set(orders[0]).intersection(*orders)
    for name in dict.fromkeys(chain.from_iterable(orders)):
        fields[name] = Field([row.get(name) for row in rows], form)
        if name not in common:
            fields[name].lacking = np.array([name not in row for row in rows])
    return fields


def keyless_table(values: Values, names: Sequence[str] | None, form: str) -> Table:
    """With the `names` of its columns if the values are dicts."""
    if names is None:
        return Table(len(values), Side([], 0), side_of(values, False, form))
    fields, lacked = _fields(values, form), np.ones(len(values), bool)
    for name in set(names) - fields.keys():
        fields[name] = Field(pa.nulls(len(values)), form)
        fields[name].lacking = lacked
    return Table(len(values), Side([], 0), Side([fields[name] for name in names], len(names)))

"""Result pairs as flat columns of cells, which every output format starts from."""

import dataclasses
from collections.abc import Callable, Sequence
from decimal import Decimal
from functools import cached_property
from operator import itemgetter
from types import NoneType
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spillmr.codec import buffers
from spillmr.codec.buffers import Column, Numbers
from spillmr.codec.cell_columns import (
    can_spell,
    json_literals,
    scalar_shape,
    shape_of,
    spell_column,
)
from spillmr.codec.cells import (
    JSON_STRING,
    JSON_VALUE,
    SCALAR_TYPES,
    Shape,
    named_fields,
    spell_cell,
    stands_for_a_value,
)
from spillmr.codec.columns import (
    PICKLED,
    Values,
    field_names,
    fields_of,
    is_tuples,
    record_fields,
    to_column,
    to_python,
    typed_column,
)
from spillmr.codec.columns.layout import Tag, flattened, tag_of
from spillmr.codec.json_cells import NULL, STRING, json_kinds
from spillmr.codec.user_columns import kept
from spillmr.codec.wide import like_columns
from spillmr.errors import JobError
from spillmr.results.manifest import RowTypes
from spillmr.results.spelt import spelt_rows
from spillmr.system import tuning

ABSENT: Any = object()
"""In place of a cell that a shorter tuple does not have."""
UNSPREAD = -1
_RAW_FORMATS = ("tsv", "text", "csv", "null")
"""Those whose cells may hold bytes that are not UTF-8."""
_SHAPE_OF_NUMBERS = {pa.int64(): "int", pa.float64(): "float", pa.string(): "decimal"}


class ByRow(msgspec.Struct):
    """Shapes that differ from row to row. None is for a cell that is absent."""

    choices: list[Any]
    codes: Numbers

    def among(self, wanted: Callable[[Any], bool]) -> Numbers:
        return np.array(list(map(wanted, self.choices))).take(self.codes)


def one_or_by_row(shapes: Any) -> Any:
    """A list of each row's shape as `ByRow`, unless they are all alike. A None fits any shape."""
    if not isinstance(shapes, list):
        return shapes
    codes = {shape: code for code, shape in enumerate(dict.fromkeys(shapes))}
    if len(others := codes.keys() - {"none"}) <= 1 and None not in others:
        return others.pop() if others else "none"
    return ByRow(list(codes), np.fromiter(map(codes.__getitem__, shapes), np.intp, len(shapes)))


class Field:
    """One column of cells, as one format will hold them: an Arrow array, or any Python values."""

    lacking: Numbers | None = None
    """Which rows are dicts without this field. Their cells are None."""

    def __init__(self, values: Values, form: str, is_checked: bool = False) -> None:
        """`is_checked` says that any text is known to be UTF-8."""
        if isinstance(values, list) and isinstance(values[0], SCALAR_TYPES):
            values = _typed_if_possible(values)
        self._values, self.form = values, form
        self.typed = _as_given(values)
        if self.typed is not None and not is_checked and _needs_encoding(self.typed, form):
            self.typed = None
        self.numbers = _numbers_in(values) if self.typed is None else []
        """If that is all: ints, floats and Decimals' text, each null in the others' rows."""

    def respell(self, form: str) -> None:
        """As another format would hold it. Only before its text or shapes are asked for."""
        if form != self.form:
            vars(self).update(vars(Field(self._values, form)))

    @cached_property
    def objects(self) -> list[Any]:
        return to_python(self._values)

    def as_column(self) -> Column:
        if not isinstance(self._values, list):
            return self._values
        return to_column([None if value is ABSENT else value for value in self._values])

    @cached_property
    def _spelt(self) -> tuple[Column, Shape | ByRow]:
        raw = self.form in _RAW_FORMATS
        spelt = [(None, None) if v is ABSENT else spell_cell(v, raw) for v in self.objects]
        text = pa.array(list(map(itemgetter(0), spelt)), pa.binary())
        return text, one_or_by_row(list(map(itemgetter(1), spelt)))

    @cached_property
    def text(self) -> Column:
        """The cells' text, as binary; null for None and where absent."""
        if self.numbers:
            return pc.coalesce(*map(spell_column, self.numbers))
        if self.typed is None:
            return self._spelt[0]
        if self.form == "jsonl" and isinstance(self.typed.type, pa.JsonType):
            return json_literals(self.typed)
        return spell_column(self.typed)

    @cached_property
    def shapes(self) -> Shape | ByRow:
        """One shape for all, or each row's, with None where the cell is absent."""
        if self.numbers:
            shapes = [_SHAPE_OF_NUMBERS[some.type] for some in self.numbers]
            if len(shapes) == 1:
                return shapes[0]
            valid = (buffers.as_numpy(some.is_valid()) for some in self.numbers)
            return ByRow(shapes, np.asarray(sum(code * rows for code, rows in enumerate(valid))))
        if (column := self.typed) is None:
            return self._spelt[1]
        if self.form != "jsonl" and isinstance(column.type, pa.JsonType):
            kinds = json_kinds(column)
            is_string = kinds == STRING
            if is_string.any() and not (is_string | (kinds == NULL)).all():
                return ByRow([JSON_VALUE, JSON_STRING], is_string.view(np.uint8))
            return JSON_STRING if is_string.any() else JSON_VALUE
        return "json" if _are_plain_lists(column) else shape_of(column.type)

    def distinct_shapes(self) -> set[Shape]:
        shapes = self.shapes
        return set(filter(None, shapes.choices)) if isinstance(shapes, ByRow) else {shapes}

    def present(self) -> Column | None:
        """Which rows have this cell, or None if all do."""
        if isinstance(self.shapes, ByRow) and None in self.shapes.choices:
            return pa.array(self.shapes.among(bool))
        return None


def _numbers_in(values: Values) -> list[Column]:
    if isinstance(values, list) or (tag := tag_of(values)) not in (Tag.DECIMAL, Tag.MIXED):
        return []
    numbers = []
    for part in values.flatten()[0].flatten() if tag is Tag.MIXED else [values]:
        if part.null_count == len(part):
            continue
        if tag_of(part) is Tag.DECIMAL and not _has_exponents(part.field(0)):
            numbers += part.flatten()
        elif part.type in (pa.int64(), pa.float64()):
            numbers.append(part)
        else:
            return []
    return numbers


def _has_exponents(numerals: Column) -> bool:
    has_letters = buffers.bytes_of(numerals).max(initial=0) > ord("9")
    return bool(has_letters) and buffers.holds_any(numerals, b"Ee")


def _as_given(values: Values) -> Column | None:
    """The Arrow array that a job yielded, if it is one that the formats can hold as it is."""
    if isinstance(values, list):
        return None
    if not values.type.num_fields:
        return values if can_spell(values.type) else None
    if (column := kept(values)) is None or not can_spell(column.type):
        return None
    # Python's own lists arrive so too, and must be written as they are when they come as pickles.
    items = _innermost(column) if pa.types.is_list(values.type) else None
    is_odd = items is not None and items.type in (pa.binary(), pa.null())
    return None if is_odd or (items is not None and _needs_encoding(items, "jsonl")) else column


def _innermost(column: Column) -> Column:
    return _innermost(flattened(column)) if pa.types.is_list(column.type) else column


def _are_plain_lists(column: Column) -> bool:
    """Whether JSON alone restores them, so that reading needs no Arrow."""
    if not pa.types.is_list(column.type):
        return False
    items = _innermost(column)
    if items.type == pa.float64():
        return bool(pc.all(pc.is_finite(items), min_count=0).as_py())
    return items.type in (pa.int64(), pa.string(), pa.bool_()) and len(items) > items.null_count


def _needs_encoding(column: Column, form: str) -> bool:
    shape = None if form in _RAW_FORMATS else scalar_shape(column.type)
    if shape == "str" or (shape == "bytes" and form == "jsonl"):
        text = spell_column(column)  # Arrow checks cell by cell; ASCII shows at one look.
        return buffers.bytes_of(text).max(initial=0) > 127 and not buffers.is_utf8(text)
    return False


class Side(msgspec.Struct):
    """The keys, or the values, of a table."""

    fields: list[Field]
    widths: int | list[int]
    """The length of the tuple that is spread over the fields, or UNSPREAD; for all or by row."""
    names: list[str] | None = None

    def without(self, positions: Sequence[int]) -> "Side":
        def narrowed(width: int) -> int:
            return width - sum(0 <= at < width for at in positions)

        fields = [field for at, field in enumerate(self.fields) if at not in positions]
        widths = self.widths
        return Side(
            fields, narrowed(widths) if isinstance(widths, int) else [*map(narrowed, widths)]
        )

    def type_of(self, row: int) -> Any:
        width = self.widths[row] if isinstance(self.widths, list) else self.widths
        every = (field.shapes for field in self.fields)
        shapes = [s.choices[s.codes[row]] if isinstance(s, ByRow) else s for s in every]
        for at, field in enumerate(self.fields):
            if field.lacking is not None and field.lacking[row]:
                shapes[at] = None
        return shapes[0] if width == UNSPREAD else ("cells", *shapes[:width])

    def traits(self, rows: slice) -> list[Numbers]:
        """Numbers that are all alike in two rows only if their types are."""
        varied = [f.shapes.codes[rows] for f in self.fields if isinstance(f.shapes, ByRow)]
        varied += [f.lacking[rows].view(np.uint8) for f in self.fields if f.lacking is not None]
        return (
            [*varied, np.array(self.widths[rows]) + 1] if isinstance(self.widths, list) else varied
        )


class Table(msgspec.Struct):
    size: int
    key: Side
    value: Side
    spelt: Column | None = None
    """Its rows as TSV, if the job yielded them so. Its fields then only show their types."""

    @classmethod
    def of(cls, keys: Values, values: Values, named: bool, form: str) -> "Table":
        """With `named` columns every tuple is spread, not only flat ones."""
        if spelt := spelt_rows(values):
            key = side_of(keys[:1], named, form)
            others = [Field(pa.array([""]), form)] * (spelt[1] - len(key.fields))
            return cls(len(keys), key, Side(others, len(others)), spelt[0])
        return cls(len(keys), side_of(keys, named, form), side_of(values, named, form))

    @property
    def fields(self) -> list[Field]:
        return self.key.fields + self.value.fields

    def without(self, columns: Sequence[int], key_width: int) -> "Table":
        """The other columns. They have the very same fields."""
        if not columns:
            return self
        value = self.value.without([at - key_width for at in columns])
        return Table(self.size, self.key.without(columns), value)

    def row_types(self, start: int, stop: int) -> RowTypes:
        rows = slice(start, stop)
        if not (traits := self.key.traits(rows) + self.value.traits(rows)):
            return RowTypes([(self.key.type_of(start), self.value.type_of(start))])
        kinds = np.zeros(stop - start, np.int64)
        for trait in traits:  # Numbered as they first appear.
            encoded = pa.array(kinds * (int(trait.max()) + 1) + trait).dictionary_encode()
            kinds = encoded.indices.to_numpy().astype(np.int64)
        firsts = np.maximum.accumulate(kinds).searchsorted(np.arange(len(encoded.dictionary)))
        types = [
            (self.key.type_of(row), self.value.type_of(row)) for row in (firsts + start).tolist()
        ]
        return RowTypes(types, kinds.tolist() if len(types) > 1 else None)


def _typed_if_possible(values: list[Any]) -> Values:
    column = typed_column(values)
    if column is None and set(map(type, values)) <= {Decimal, NoneType}:
        return to_column(values)
    return values if column is None else column


def side_of(values: Values, named: bool, form: str) -> Side:
    if isinstance(values, list) and _is_plain(values[0]):
        values = _typed_if_possible(values)
    if not isinstance(values, list):
        if _is_one_cell(values):
            return Side([Field(values, form)], UNSPREAD)
        record = record_fields(values)
        if record or (is_tuples(values) and not values.null_count):
            names, columns = record or (field_names(values), fields_of(values))
            if named or names or all(map(_may_be_spread, columns)):
                is_checked = form in _RAW_FORMATS or (
                    len(columns) >= tuning.WIDE and _all_utf8(columns)
                )
                fields = [Field(column, form, is_checked) for column in columns]
                return Side(fields, len(fields), None if named else names)
    values = to_python(values)
    kinds = set(map(type, values))
    if not any(issubclass(kind, tuple) or dataclasses.is_dataclass(kind) for kind in kinds):
        return Side([Field(values, form)], UNSPREAD)
    if kinds == {tuple} and len(set(map(len, values))) == 1:
        columns = [list(map(itemgetter(i), values)) for i in range(len(values[0]))]
        if named or all(map(_all_scalars, columns)):
            return Side([Field(column, form) for column in columns], len(columns))
    return _ragged_side(values, named, form)


def _is_one_cell(column: Column) -> bool:
    """Whether its type alone says that no value is a tuple or a record."""
    if not column.type.num_fields:
        return column.type != PICKLED and not is_tuples(column)
    if tag_of(column) is Tag.MIXED:
        return bool(_numbers_in(column))
    return not is_tuples(column) and tag_of(column) is not Tag.RECORD


def _may_be_spread(column: Column) -> bool:
    """Whether a tuple that holds this is flat. An Arrow struct or map is no Python container."""
    if not column.type.num_fields and _is_one_cell(column):
        return True
    if tag_of(column) in (Tag.ARROW, Tag.DECIMAL, Tag.ZONED) or _numbers_in(column):
        return True
    return not (is_tuples(column) or pa.types.is_list(column.type)) and _all_scalars(
        to_python(column)
    )


def _all_utf8(columns: list[Column]) -> bool:
    """Whether all are scalars whose text is valid, so that none needs a check of its own."""
    by_type = like_columns(columns)
    texts = (same for kind, same in by_type.items() if scalar_shape(kind) in ("str", "bytes"))
    return all(map(scalar_shape, by_type)) and all(
        buffers.is_utf8(spell_column(pa.concat_arrays(same.values()))) for same in texts
    )


def _is_plain(value: Any) -> bool:
    """Whether values like this one would make a column without being pickled."""
    items = value if type(value) is tuple else (value,)
    return all(type(item) in (str, int, float) for item in items)


def _all_scalars(values: Sequence[Any]) -> bool:
    return all(
        issubclass(kind, SCALAR_TYPES) or stands_for_a_value(kind)
        for kind in set(map(type, values))
    )


def agreed_names(known: list[str] | None, found: list[str] | None) -> list[str] | None:
    """Cells go in columns by position, so rows that name them differently would be mislabelled."""
    if known and found and known != found:
        one, other = sorted(", ".join(names) for names in (known, found))
        raise JobError(
            f"some results have the fields ({one}) and others ({other}); "
            "yield dicts instead, or name the columns with the job's `columns`"
        )
    return known or found


def _ragged_side(values: list[Any], named: bool, form: str) -> Side:
    rows: list[tuple[Any, ...]] = []
    widths, names = [], None
    for value in values:
        fields = named_fields(value)
        if fields:
            names, value = None if named else agreed_names(names, fields[0]), fields[1]
        spread = isinstance(value, tuple) and (named or fields or _all_scalars(value))
        rows.append(value if spread else (value,))
        widths.append(len(value) if spread else UNSPREAD)
    columns = [
        [row[i] if i < len(row) else ABSENT for row in rows] for i in range(max(map(len, rows)))
    ]
    uniform = len(set(widths)) == 1
    return Side(
        [Field(column, form) for column in columns], widths[0] if uniform else widths, names
    )

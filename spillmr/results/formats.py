"""A table as lines of TSV, plain text, JSON Lines or CSV. Each line ends with its newline."""

import json
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spillmr.codec import buffers
from spillmr.codec.buffers import Column, Numbers
from spillmr.codec.cell_columns import (
    change_rows,
    in_quotes,
    json_escaped,
    json_string,
    replace_all,
    scalar_shape,
)
from spillmr.codec.cells import JSON_STRING, TSV_ESCAPES, TSV_NONE, Shape
from spillmr.codec.delimited import join_lines
from spillmr.codec.wide import joined_rows, like_columns
from spillmr.errors import JobError, brief
from spillmr.results.escapes import csv_quoted, defuse_formulas
from spillmr.results.survey import Columns
from spillmr.results.table import ByRow, Field, Table
from spillmr.system import tuning

_PLAIN_SHAPES = {"int", "float", "bool", "decimal", "none"}
_TIME_SHAPES = {"date", "datetime", "time", "duration", "uuid"}
"""Text that never needs an escape."""
_TEXT_SHAPES = {"str", "bytes", "base64", "base64-str", JSON_STRING}


def _name(shape: Shape | None) -> Shape | None:
    return shape.partition(":")[0] if isinstance(shape, str) else shape


def _names(field: Field) -> set[Shape | None]:
    """Its shapes, less any Arrow types."""
    return set(map(_name, field.distinct_shapes()))


def _may_hold_anything(field: Field) -> bool:
    return not _names(field) <= _PLAIN_SHAPES | _TIME_SHAPES


def _join(cells: list[Column], present: list[Column | None], separator: bytes, size: int) -> Column:
    if not cells:
        return pa.repeat(b"", size)
    if all(mask is None for mask in present):
        return buffers.join(cells, separator)
    led = [buffers.prepend(separator, cell) for cell in cells]
    kept = [c if m is None else pc.if_else(m, c, b"") for c, m in zip(led, present, strict=True)]
    return buffers.drop_first_byte(buffers.join(kept))


def _tabbed_lines(cells: list[Column], present: list[Column | None], size: int) -> Column:
    if not cells or any(mask is not None for mask in present):
        cells = [_join(cells, present, b"\t", size)]
    return join_lines(cells, b"\t")


def _filled(text: Column, filler: bytes) -> Column:
    return text.fill_null(filler) if text.null_count else text


def _wide_rows(
    fields: Sequence[Field | None],
    spell: Callable[[Field], Column],
    separator: bytes,
    labels: Sequence[bytes] = (),
) -> Column | None:
    """Each row's cells joined, if the table is wide and plain. Like columns are spelt as one."""
    if len(fields) < tuning.WIDE:
        return None
    typed = [field.typed for field in fields if field and field.typed is not None]
    if len(typed) < len(fields):
        return None
    by_type = like_columns(typed)
    if not all(scalar_shape(kind) or isinstance(kind, pa.JsonType) for kind in by_type):
        return None
    groups, form = by_type.values(), "jsonl" if labels else "tsv"
    cells = [spell(Field(pa.concat_arrays(same.values()), form, True)) for same in groups]
    return joined_rows(pa.concat_arrays(cells), list(chain(*groups)), separator, labels)


def _tsv_cells(field: Field) -> Column:
    text = replace_all(field.text, TSV_ESCAPES) if _may_hold_anything(field) else field.text
    return _filled(text, TSV_NONE)


def tsv_lines(table: Table, columns: Columns) -> Column:
    if table.spelt is not None:
        return table.spelt
    if (rows := _wide_rows(table.fields, _tsv_cells, b"\t")) is not None:
        return buffers.append(rows, b"\n")
    present = [field.present() for field in table.fields]
    return _tabbed_lines(list(map(_tsv_cells, table.fields)), present, table.size)


def text_lines(table: Table, columns: Columns) -> Column:
    """Cells as they are. A key or a value that is None is left out."""
    fields = [field for field in table.fields if field.distinct_shapes() != {"none"}]
    _mark_nones(table)
    cells = [field.text for field in fields]
    present = [cell.is_valid() if cell.null_count else None for cell in cells]
    for position, field in enumerate(fields[:-1]):
        if _may_hold_anything(field) and buffers.holds_any(field.text, b"\t"):
            for later in cells[position + 1 :]:
                _refuse_any(field.text.filter(later.is_valid()), "\t", "a tab before the last cell")
    for field in filter(_may_hold_anything, fields):
        if buffers.holds_any(field.text, b"\n"):
            _refuse_any(field.text, "\n", "a newline")
    return _tabbed_lines([_filled(cell, b"") for cell in cells], present, table.size)


def _mark_nones(table: Table) -> None:
    """Give None rows their own shape, since only the index can tell where a cell was left out."""
    for side in (table.key, table.value):
        widths = np.broadcast_to(side.widths, table.size)
        for position, field in enumerate(side.fields):
            if not field.text.null_count:
                continue
            missing = field.text.is_null().to_numpy(zero_copy_only=False)
            if (missing & (widths > position)).any():
                raise _cannot_hold("None inside a tuple")
            known = field.shapes
            if not isinstance(known, ByRow):
                known = ByRow([known], np.zeros(table.size, np.intp))
            marked = missing & known.among(bool)
            codes = np.where(marked, len(known.choices), known.codes)
            field.shapes = "none" if marked.all() else ByRow([*known.choices, "none"], codes)


def _refuse_any(cells: Column, character: str, what: str) -> None:
    if len(found := cells.filter(pc.match_substring(cells, character))):
        raise _cannot_hold(f"{what}, as in {brief(found[0].as_py().decode(errors='replace'))}")


def _cannot_hold(what: str) -> JobError:
    return JobError(f"the text format cannot hold {what}; tsv, jsonl and parquet can")


def _changed(
    field: Field, text: Column, shapes: set[str], change: Callable[[Column], Column]
) -> Column:
    """Its cells, with a change to those that have one of these shapes."""
    distinct = _names(field)
    if not distinct & shapes:
        return text
    if distinct <= shapes:
        return change(text)
    assert isinstance(field.shapes, ByRow)
    return change_rows(text, field.shapes.among(shapes.__contains__), change)


def _json_literals(field: Field) -> Column:
    text = _changed(field, field.text, _TEXT_SHAPES, json_string)
    text = _changed(field, text, _TIME_SHAPES | {"escaped"}, in_quotes)
    if _names(field) & {"float", "decimal"} and buffers.holds_any(field.text, b"nN"):
        # JSON has no NaN or infinity, and null would pass for a missing value.
        not_finite = pc.match_substring_regex(text, "^-?(s?[nN]a|[iI]nf)")
        text = pc.if_else(not_finite, in_quotes(text), text)
    return _filled(text, b"null")


@lru_cache(1)
def _json_labels(names: tuple[str, ...]) -> list[bytes]:
    return [json.dumps(name, ensure_ascii=False).encode(errors="replace") + b":" for name in names]


def _objects(named: list[tuple[bytes, Field]]) -> Column:
    """Each cell is copied once: where a column is all strings, their quotes go with the labels."""
    pieces: list[Column | bytes] = []
    before = b"{"
    for label, field in named:
        names = _names(field)
        if field.text.null_count or not (names <= _TEXT_SHAPES or names <= _TIME_SHAPES):
            quote, text = b"", _json_literals(field)
        else:
            quote, text = b'"', json_escaped(field.text) if names <= _TEXT_SHAPES else field.text
        pieces += [before + label + quote, text]
        before = quote + b","
    return pc.binary_join_element_wise(*pieces, before[:-1] + b"}\n", b"")


def jsonl_lines(table: Table, columns: Columns) -> Column:
    labels, fields = _json_labels(tuple(columns.names)), columns.arrange(table)
    lacks = any(field.lacking is not None for field in table.fields)
    rows = None if lacks else _wide_rows(fields, _json_literals, b",", labels)
    if rows is None:
        named = [(label, field) for label, field in zip(labels, fields, strict=True) if field]
        present = [f.present() if f.lacking is None else pa.array(~f.lacking) for _, f in named]
        if named and all(mask is None for mask in present):
            return _objects(named)
        cells = [buffers.prepend(label, _json_literals(field)) for label, field in named]
        rows = _join(cells, present, b",", table.size)
    return buffers.join([b"{", rows, b"}\n"])


def _csv_cells(field: Field) -> Column:
    text = field.text
    if _may_hold_anything(field):
        text = csv_quoted(_changed(field, text, _TEXT_SHAPES, defuse_formulas))
    return _filled(text, b"")


def csv_lines(table: Table, columns: Columns) -> Column:
    fields = columns.arrange(table)
    if (rows := _wide_rows(fields, _csv_cells, b",")) is not None:
        return buffers.append(rows, b"\n")
    cells = [_csv_cells(field) if field else pa.repeat(b"", table.size) for field in fields]
    if len(cells) == 1:  # A blank line would not be read as a row.
        cells = [pc.if_else(pc.equal(cells[0], b""), b'""', cells[0])]
    return join_lines(cells, b",")


def empty_texts(fields: Sequence[Field | None]) -> dict[int, tuple[Numbers, bool]]:
    """CSV spells None as it does empty text. By column, the rows of that, and if any is None."""
    found = {}
    for at, field in enumerate(fields):
        if field and _may_hold_anything(field):
            is_empty, has_nones = buffers.lengths_of(field.text) == 0, bool(field.text.null_count)
            if has_nones:
                is_empty &= field.text.is_valid().to_numpy(zero_copy_only=False)
            if is_empty.any():
                found[at] = is_empty, has_nones
    return found


def csv_header(columns: Columns) -> bytes:
    names = pa.array([name.encode(errors="replace") for name in columns.names], pa.binary())
    return b",".join(csv_quoted(defuse_formulas(names)).to_pylist()) + b"\n"


LINES: dict[str, Callable[[Table, Columns], Column]] = {
    "tsv": tsv_lines,
    "text": text_lines,
    "jsonl": jsonl_lines,
    "csv": csv_lines,
}

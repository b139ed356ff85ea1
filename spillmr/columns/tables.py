"""One type for a column that several files, or both sides of a join, store in their own ways."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

import pyarrow as pa

from spillmr.codec.columns import to_python
from spillmr.codec.json_cells import JSON
from spillmr.codec.user_columns import shuffled_type
from spillmr.engine.scanning import distinct_heads
from spillmr.errors import InputError, MemoryLimitError
from spillmr.inputs.conversion.cells import without_blanks
from spillmr.inputs.conversion.common_types import common_key, holding_all, json_of
from spillmr.inputs.conversion.dates import has_zone
from spillmr.inputs.conversion.kinds import Instant, Key, Stored, is_json
from spillmr.inputs.conversion.years import is_moment
from spillmr.inputs.schema import InputInfo, Schema
from spillmr.job.base import Input
from spillmr.job.names import Names
from spillmr.job.options import Options

_JSON_FILES_SAMPLED = 8


def key_types(*sides: tuple[Sequence[InputInfo], Sequence[str]]) -> list[Key]:
    """For each key, the kind under which equal values are equal cells in all the files.

    A side is a table's files, and the names that it has for the keys.
    """
    columns: list[list[Stored]] = [[] for _ in sides[0][1]]
    for files, names in sides:
        for found, more in zip(columns, _stored_in(files, names, len(sides) == 1), strict=True):
            found += more
    files = [file for files, _ in sides for file in files]
    has_csv = any(file.kind in ("file", "pipe") and _is_csv(file) for file in files)
    keys = [
        common_key(name, found, has_csv) for name, found in zip(sides[0][1], columns, strict=True)
    ]
    for at in (at for at, found in enumerate(columns) if len(found) > 1):
        stored = ((file, names[at]) for files, names in sides for file in files)
        keys[at] = keys[at]._replace(type=_reaching(keys[at].type, stored))
    return keys


def _reaching(kind: Any, columns: Iterable[tuple[InputInfo, str]]) -> Any:
    """The type, but in microseconds if a coarser column has a year that nanoseconds cannot hold."""
    if not (isinstance(kind, pa.TimestampType) and kind.unit == "ns"):
        return kind
    for file, name in columns:
        (own,) = file.types_of([name])
        if file.kind in ("file", "result") and is_moment(own) and own != kind:
            try:
                for batch in _glance(file, name, None):
                    batch.column(0).cast(kind)
            except pa.ArrowInvalid:
                return pa.timestamp("us", kind.tz)
    return kind


def _glance(file: InputInfo, name: str, kind: Any) -> Iterator[pa.RecordBatch]:
    """One column, as far as this process can read it. A task has room for larger records."""
    with contextlib.suppress(MemoryLimitError):
        yield from file.batches(Input("table", columns={name: kind}))


def _is_csv(file: InputInfo) -> bool:
    return file.format not in ("jsonl", "parquet")


def _stored_in(
    files: Sequence[InputInfo], names: Sequence[str], is_alone: bool
) -> list[list[Stored]]:
    columns: list[dict[pa.DataType, Stored]] = [{} for _ in names]
    with_json: list[list[InputInfo]] = [[] for _ in names]
    for file in files:
        for at, kind in enumerate(file.types_of(names)):
            if file.kind == "step" and (kind == pa.null() or (is_json(kind) and not is_alone)):
                columns[at][pa.null()] = Stored(pa.null(), file.name, in_step=names[at])
            elif is_json(kind):
                with_json[at].append(file)
            elif kind != pa.null():
                columns[at].setdefault(kind := shuffled_type(kind), Stored(kind, file.name))
    return [
        [*found.values(), *([_json_in(some, name, is_alone and not found)] if some else [])]
        for name, found, some in zip(names, columns, with_json, strict=True)
    ]


def _json_in(files: list[InputInfo], name: str, is_alone: bool) -> Stored:
    """A table's JSON files count as one, as if they had been concatenated."""
    sampled = [] if is_alone else files[:: -(-len(files) // _JSON_FILES_SAMPLED)]
    return json_of((file.json_type(name) for file in sampled), files[0].name)


def instant_in(files: Sequence[InputInfo], name: str, options: Options) -> Instant:
    """`INSTANT`, under which all the files' times must have a zone, or none, as the first does."""
    for file in (file for file in files if file.kind in ("file", "result")):
        for batch in islice(_glance(file, name, str), 1):
            for cell in to_python(without_blanks(batch.column(0)).drop_null().slice(0, 1)):
                return Instant(has_zone(cell, options.date_format))
    return Instant()


def table_schema(files: Sequence[InputInfo], needs: Sequence[str] = ()) -> Schema:
    """All of a table's columns, each with a type that holds what its files have.

    Only JSON Lines files may lack some. `needs` is as in `Input`.
    """
    spec = Input("table", needs=needs)
    heads = [(file, head.schema) for file, head in distinct_heads(files, spec)]
    found: dict[str, dict[pa.DataType, None]] = {}
    for file, schema in heads:
        known = list(found)
        earlier = Names(known, file.name)
        for name, kind in schema.items():
            at = None if name in found or not known else earlier.find(name)
            same = name if at is None or known[at] in schema else known[at]
            is_own = _is_json_lines(file) and name not in file.partition
            found.setdefault(same, {})[JSON if is_own else shuffled_type(kind)] = None
    for file, schema in heads:
        lacking = (name for name in found if schema.find(name) is None)
        if not _is_json_lines(file) and (absent := next(lacking, None)) is not None:
            raise InputError(
                f"{file.name} has no column {absent!r}, though other files of its table do"
            )
    types = {name: holding_all(list(kinds)) for name, kinds in found.items()}
    for name in (name for name, kinds in found.items() if len(kinds) > 1):
        types[name] = _reaching(types[name], ((file, name) for file in files))
    return Schema(types, heads[0][0].name if heads else "the table")


def _is_json_lines(file: InputInfo) -> bool:
    return file.format == "jsonl" and file.kind != "result"

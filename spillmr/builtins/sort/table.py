"""`sort` of a table: where its keys are, and whether its rows can stay as they were written."""

import re
from dataclasses import replace
from functools import partial
from typing import Any

import pyarrow as pa

from spillmr import Input, InputInfo, Job, Options, Schema, UsageError
from spillmr.builtins.carrier import is_delimited
from spillmr.builtins.sort.keys import SortKey, as_one_key
from spillmr.builtins.sort.recognition import check_is_header
from spillmr.builtins.sort.step import Order, SortCells, SortPairs, SortRecords, reversed_records
from spillmr.columns import (
    INSTANT,
    Column,
    Condition,
    Instant,
    as_text,
    converted,
    distinct_heads,
    instant_in,
    key_types,
    numbers_in,
    sortable,
    table_schema,
    without_nan,
)

_UNNAMED = re.compile(r"(key|value)(_\d+)?")


def table_step(order: Order, files: list[InputInfo], options: Options) -> Job:
    spec = Input("table", needs=order.named)
    if files[0].kind == "step" or _are_alike_results(files, spec):
        return _pair_step(order, spec, files, options)
    head = next((found for file in files if (found := file.head(spec)).schema), None)
    first = head.schema if head else Schema({})
    names = [_name(key, first) for key in order.keys]
    spec = replace(_choosing(spec, order, first), share_batches=True)
    is_unsaid = not (order.header or options.no_header or order.named)
    if is_unsaid and head and head.header:
        check_is_header(list(first), files[0].name)
    kinds = [_kind(key, name, files, options) for key, name in zip(order.keys, names, strict=True)]
    keys = list(zip(names, kinds, strict=True))
    keys_of = order.keys_of or partial(_keys_of_cells, order.keys, kinds)
    if form := _verbatim_format(files, head, order, options):
        spec = replace(spec, columns=keys, keep_record=True, as_text=True, compact=True)
        header = head.header if head and form != "jsonl" and not options.no_header else b""
        if not (order.keys or order.keys_of):
            of_records = reversed_records if order.reverse else None
            return SortRecords(spec, of_records, order.unique, header, form)
        return SortRecords(spec, keys_of, order.unique, header, form)
    _need_a_key(order)
    schema = table_schema(files, spec.needs)
    if is_delimited(files) and len(schema) > 1:
        spec = replace(spec, columns=keys, tsv_of=list(schema), compact=True)
    else:
        spec = replace(spec, columns=[*keys, *schema.items()], only=True, as_text=True)
    step = SortCells(spec, keys_of, order.unique, schema, options.values_only)
    step.output_format = _usual_format(files)
    step.columns = step.columns or tuple(dict.fromkeys(names)) or None  # Empty files show none.
    return step


def _choosing(spec: Input, order: Order, schema: Schema) -> Input:
    """With the conditions, whose columns may be given by number as keys are."""
    where = [
        each._replace(column=_name(SortKey(each.column, None, False), schema))
        for each in map(Condition.parse, order.where)
    ]
    return replace(spec, where=where)


def _need_a_key(order: Order) -> None:
    if not (order.keys or order.keys_of):
        raise UsageError("these rows are not written as the lines that they were; give a --key")


def _usual_format(files: list[InputInfo]) -> str:
    if all(file.format == "csv" and file.is_escaped and not file.partition for file in files):
        return "csv"
    return "jsonl" if {file.format for file in files} == {"jsonl"} else "tsv"


def _name(key: SortKey, schema: Schema) -> str:
    """A number is a position unless a column has that name."""
    is_position = schema and key.position is not None and schema.find(key.column) is None
    return list(schema)[_position(key, schema)] if is_position else key.column


def _position(key: SortKey, schema: Schema) -> int:
    position = schema.find(key.column)
    position = key.position if position is None else position
    if position is None or position >= len(schema):
        raise schema.missing(key.column)
    return position


def _kind(key: SortKey, name: str, files: list[InputInfo], options: Options) -> Any:
    """What the reader is to make of a key's cells. None leaves them for `numbers_in`."""
    if key.kind == "text":
        return str
    if key.kind is None or all(file.format == "parquet" for file in files):
        (stored,) = key_types((files, [name]))
        if key.kind is None or _is_of_kind(stored.type, key.kind):
            return stored
    return instant_in(files, name, options) if key.kind == "date" else None


def _is_of_kind(stored: pa.DataType, kind: str) -> bool:
    types = pa.types
    if kind == "date":
        return types.is_date(stored) or types.is_timestamp(stored)
    return types.is_integer(stored) or types.is_floating(stored) or types.is_decimal(stored)


def _verbatim_format(
    files: list[InputInfo], first: Any, order: Order, options: Options
) -> str | None:
    """The format that the records are in, if they can be written as they are, under one header."""
    is_tabbed = first and first.delimiter == "\t"
    form, *others = {file.format or ("tsv" if is_tabbed else "csv") for file in files}
    if others or form == "parquet" or any(f.kind == "result" or f.partition for f in files):
        return None
    if options.partition_by:
        return None
    # What spillmr escaped is read back only from a file that it marks, and text parts are not.
    escaped = {file.is_escaped for file in files}
    if True in escaped and (False in escaped or options.to_directory):
        return None
    # A directory's verbatim parts are text, which is not what was asked for.
    unchanged = (None, "text", "null", *[form] * (not options.to_directory))
    if options.output_format not in unchanged:
        return None
    # Last, since it opens every file.
    heads = [] if form == "jsonl" else distinct_heads(files, Input("table", needs=order.named))
    layouts = {(h.delimiter, *(name.casefold() for name in h.schema)) for _, h in heads}
    return form if len(layouts) <= 1 else None


def _keys_of_cells(keys: list[SortKey], kinds: list[Any], batch: pa.RecordBatch) -> Column:
    """Of a batch whose first columns are of the keys' kinds."""

    def part(number: int) -> Column:
        key, kind, cells = keys[number], kinds[number], batch.column(number)
        if kind is None:
            return sortable(numbers_in(batch, number), key.descending)
        if isinstance(kind, Instant):
            return key.of_instants(cells)
        if kind is str or kind.type == pa.string():
            return key.of_text(as_text(cells), is_last=number == len(keys) - 1)
        return key.of_values(cells)

    return as_one_key(list(map(part, range(len(keys)))))


def _are_alike_results(files: list[InputInfo], spec: Input) -> bool:
    return all(file.kind == "result" and not file.partition for file in files) and (
        len({tuple(file.head(spec).schema.items()) for file in files}) == 1
    )


def _pair_step(order: Order, spec: Input, files: list[InputInfo], options: Options) -> Job:
    _need_a_key(order)
    spec = replace(spec, keep_record=True)
    try:
        schema = files[0].head(spec).schema
    except UsageError:  # The step before names no columns, but they can be counted.
        if order.named:
            raise
        schema = Schema({})
    for key in order.columns if schema else ():
        _position(key, schema)
    spec = _choosing(spec, order, schema)
    is_named = not all(map(_UNNAMED.fullmatch, schema)) or files[0].kind == "step"
    keys_of = order.keys_of or partial(_keys_of_pairs, order.keys, files[0].name, options)
    # One type for a result's column could respell its cells, as 2 beside 2.5.
    has_types = files[0].kind == "step" or options.output_format == "parquet"
    columns = {name: kind if has_types else pa.null() for name, kind in schema.items()}
    step = SortPairs(spec, keys_of, order.unique, columns if is_named else {})
    step.output_format = _usual_format(files)
    return step


def _keys_of_pairs(
    keys: list[SortKey], where: str, options: Options, batch: pa.RecordBatch
) -> Column:
    """Of a batch that has all of a result's columns, whose types only its cells show."""
    schema = Schema(dict.fromkeys(batch.schema.names[:-2], pa.null()), where)

    def part(key: SortKey) -> Column:
        cells = batch.column(position := _position(key, schema))
        if key.kind == "num":
            return sortable(numbers_in(batch, position), key.descending)
        if key.kind == "date":
            return key.of_instants(converted(cells, key.column, INSTANT, options, True))
        if key.kind == "text" or pa.types.is_nested(cells.type):
            return key.of_text(as_text(cells), is_last=False)
        return key.of_values(without_nan(cells))

    return as_one_key(list(map(part, keys)))

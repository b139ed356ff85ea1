"""`sort` of lines: whole, or by fields that a delimiter or blanks separate."""

from dataclasses import replace
from functools import partial

import pyarrow as pa

from spillmr import Input, InputError, InputInfo, Job, Options, Schema, UsageError
from spillmr.builtins.sort.fields import fields_at, fields_by_tabs_or_blanks
from spillmr.builtins.sort.keys import SortKey, as_one_key
from spillmr.builtins.sort.step import (
    Order,
    SortBareLines,
    SortPairs,
    SortRecords,
    reversed_records,
)
from spillmr.columns import INSTANT, Column, converted, numbers_of, sortable

_LINES = Input("bytes", keep_record=True, share_batches=True)


def line_step(order: Order, files: list[InputInfo], options: Options) -> Job:
    return (_by_fields if order.keys else _by_whole_lines)(order, files, options)


def _by_whole_lines(order: Order, files: list[InputInfo], options: Options) -> Job:
    # Asking a pipe for its format would wait for its first bytes.
    formats = {options.input_format if file.kind == "pipe" else file.format for file in files}
    if formats & {"parquet", "files"}:
        raise UsageError("without --key, sort reads lines; to sort Parquet, name its key columns")
    if files[0].kind == "step" and formats == {"tsv"}:
        columns = files[0].head(_LINES).schema
        keys_of = partial(_first_column, order.reverse)
        return SortPairs(_LINES, keys_of, order.unique, dict.fromkeys(columns, pa.null()))
    if not (order.header or order.reverse or order.unique or order.keys_of):
        return SortBareLines(_LINES)
    spec, header = _LINES, b""
    if order.header:
        if "csv" in formats and len(formats) > 1:
            raise UsageError(f"{order.verb} needs files of one format; name it with --input-format")
        is_csv = "csv" in formats  # Then a quoted cell may span lines.
        spec = replace(spec, skip_lines=1)
        spec = Input("csv", columns=[], keep_record=True, header=True) if is_csv else spec
        header = _common_header(files, spec)
    of_lines = reversed_records if order.reverse else order.keys_of
    return SortRecords(spec, of_lines, order.unique, header)


def _first_column(descending: bool, batch: pa.RecordBatch) -> Column:
    return sortable(batch.column(0), True) if descending else batch.column(0)


def _common_header(files: list[InputInfo], spec: Input) -> bytes:
    headers = [(file, header) for file in files if (header := file.head(spec).header)]
    for file, header in headers:
        if _folded(header) != _folded(headers[0][1]):
            raise InputError(
                f"{file.name} and {headers[0][0].name} have different headers; only one is written"
            )
    return headers[0][1] if headers else b""


def _folded(header: bytes) -> list[str]:
    return header.decode("utf-8-sig", "replace").replace('"', "").casefold().split()


def _by_fields(order: Order, files: list[InputInfo], options: Options) -> Job:
    has_header = order.header or bool(order.named)
    spec = Input("bytes", skip_lines=int(has_header), share_batches=True, decode=True)
    if has_header and (options.no_header or any(f.kind in ("result", "step") for f in files)):
        raise UsageError(f"{files[0].name} has no header; give --key a column's number")
    header = _common_header(files, spec) if has_header else b""
    delimiter, is_step, names = options.delimiter, files[0].kind == "step", []
    for file in () if is_step else files:
        if text := header + file.head(spec).sample:
            first = text.partition(b"\n")[0].decode("utf-8-sig", "replace").rstrip("\r")
            delimiter = delimiter or ("\t" if "\t" in first else None)
            names = first.split(delimiter) if has_header else []
            if not delimiter:
                _check_blanks_separate(order.keys, file, text)
            break
    known = Schema(dict.fromkeys(names, pa.string()), files[0].name)
    positions = [_position(key, names, known) for key in order.keys]
    keys_of = partial(_keys_of_fields, order.keys, positions, delimiter, is_step, options)
    return SortRecords(spec, keys_of, order.unique, header)


def _position(key: SortKey, names: list[str], known: Schema) -> int:
    if (found := known.find(key.column)) is not None:
        return names.index(list(known)[found])
    if key.position is None and names:
        raise known.missing(key.column)
    return key.position or 0


def _check_blanks_separate(keys: list[SortKey], file: InputInfo, sample: bytes) -> None:
    """Blanks are only a guess. If it gives no line a key, the lines would stay unsorted."""
    most = max(len(line.split()) for line in sample.split(b"\n"))
    for key in keys:
        if key.position is not None and 0 < most <= key.position:
            raise InputError(
                f"{file.name}: split at blanks, the first lines have no field {key.column}; "
                "pass --delimiter, or --input-format csv"
            )


def _keys_of_fields(
    keys: list[SortKey],
    positions: list[int],
    delimiter: str | None,
    is_step: bool,
    options: Options,
    batch: pa.RecordBatch,
) -> Column:
    if is_step and not delimiter:  # Its first line was not there to be seen.
        fields = fields_by_tabs_or_blanks(batch.column(0), positions)
    else:
        fields = fields_at(batch.column(0), positions, delimiter)
    parts = []
    for number, (key, cells) in enumerate(zip(keys, fields, strict=True), 1):
        if key.kind == "num":
            parts.append(sortable(numbers_of(cells, key.column, options, is_step), key.descending))
        elif key.kind == "date":
            parts.append(key.of_instants(converted(cells, key.column, INSTANT, options, is_step)))
        else:
            parts.append(key.of_text(cells, is_last=number == len(keys)))
    return as_one_key(parts)

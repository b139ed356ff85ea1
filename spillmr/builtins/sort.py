"""The `sort` built-in."""

from collections.abc import Iterator
from typing import Annotated, Any

import pyarrow as pa

from spillmr.aggregates import First
from spillmr.builtins.cells import listed, numerals
from spillmr.builtins.sort_keys import SortKey, fields_at, number_bytes
from spillmr.codec import buffers
from spillmr.codec.buffers import Column
from spillmr.codec.delimited import split_lines
from spillmr.codec.key_columns import encode_elements
from spillmr.codec.numerals import Numerals
from spillmr.engine.options import Options
from spillmr.engine.reduce_forms import GroupBatch
from spillmr.errors import InputError, UsageError
from spillmr.inputs.chunks import look_at_start
from spillmr.inputs.csv_records import COLUMN_HINT
from spillmr.inputs.reading import InputFile, format_by_extension
from spillmr.job import Input, Job
from spillmr.names import find_column, fold_name, no_such_column


class Sort(Job):
    """Sort lines, verbatim and stably. With no key, the bytes of `LC_ALL=C sort`.

    Example: spillmr run sort sales.csv --header --key amount:num:desc -o sorted/
    """

    key: Annotated[list[str], "COL[:num][:desc]: a name, or a number from 1. May be repeated."] = []
    header: Annotated[bool, "The first line is a header, written once. A named key implies it."] = (
        False
    )
    unique: Annotated[bool, "Keep only each key's first line."] = False
    reverse: Annotated[bool, "Reverse the order of the keys."] = False

    inputs = {"": Input("bytes", as_text=True, share_batches=True)}
    partitioner = "range"
    output_format = "text"
    columns = ("line",)

    def prepare(self, files: list[InputFile], options: Options) -> None:
        if options.partitioner not in (None, "range") and (self.key or self.reverse or self.header):
            raise UsageError("sort keeps this order only with the range partitioner")
        if options.reducers == 0 or not files:
            raise UsageError("sort reads files, and needs at least one reducer")
        self._keys = [SortKey.parse(key, self.reverse) for key in listed(self.key)]
        self._format = self._format_of(files, options)
        self._delimiter, self._decimal_comma = options.delimiter, options.decimal_comma
        self._header_line = b""
        named = not all(key.column.isdecimal() for key in self._keys)
        has_header = self._format != "jsonl" and (self.header or named)
        if self._format == "jsonl":
            changes: dict[str, Any] = {"columns": tuple(key.column for key in self._keys)}
        elif self._format == "csv":
            changes = {"header": has_header}
        else:
            changes = {"skip_lines": options.skip_lines + has_header}
        _read_as(files, format=self._format, keep_record=True, **changes)
        if self._format != "jsonl" and (self._keys or has_header):
            self._find_columns(files, has_header)
        self._is_own_key = not self._keys and not self.reverse
        if self.unique:
            self.combiner = First()
        elif self._is_own_key and not self._header_line and self._format == "bytes":
            self.reduce_stream = None  # type: ignore[assignment,method-assign]

    def _format_of(self, files: list[InputFile], options: Options) -> str:
        found = {options.input_format or format_by_extension(file.path) for file in files}
        if found & {"parquet", "files"}:
            raise UsageError("sort reads lines, CSV and JSON Lines")
        wanted = {"csv", "jsonl"} if self._keys else {"csv"} if self.header else set()
        formats = {each if each in wanted else "bytes" for each in found}
        if len(formats) > 1:
            raise UsageError("sort needs files of one format; name it with --input-format")
        return formats.pop() or "bytes"

    def _find_columns(self, files: list[InputFile], has_header: bool) -> None:
        if has_header and files[0].kind == "part":
            raise UsageError("a result directory has no header; give --key a column's number")
        names: list[str] = []
        for file in files:
            prologue, sample = look_at_start(file, 1 << 16)
            first_line = prologue.last_line if has_header else sample.partition(b"\n")[0]
            if not (prologue.last_line or sample):
                continue
            if (
                self._format == "bytes"
                and not names
                and not self._delimiter
                and b"\t" in first_line
            ):
                self._delimiter = "\t"
            found = prologue.names or self._names_in(first_line)
            if not names:
                names, where = found, file.path
                self._header_line = first_line.removesuffix(b"\n") if has_header else b""
            elif has_header and list(map(fold_name, found)) != list(map(fold_name, names)):
                raise InputError(
                    f"{file.path} and {where} have different headers; sort writes only one"
                )
            if not has_header:
                break
        self._positions = [
            self._position(key, names, has_header, files[0].path) for key in self._keys
        ]
        if self._format == "csv" and names:
            _read_as(files, columns=tuple(names[position] for position in self._positions))

    def _names_in(self, line: bytes) -> list[str]:
        return line.decode("utf-8-sig", "replace").rstrip("\r\n").split(self._delimiter) or [""]

    def _position(self, key: SortKey, names: list[str], has_header: bool, path: str) -> int:
        position = find_column(key.column, names, path) if has_header else None
        if position is None and key.column.isdecimal():
            position = int(key.column) - 1
        if not names:
            return 0
        if position is None or position < 0 or (self._format == "csv" and position >= len(names)):
            raise no_such_column(key.column, names, path, COLUMN_HINT)
        return position

    def map_batch(self, path: str, batch: pa.RecordBatch) -> Iterator[Any]:
        lines = batch.column(batch.num_columns - 1)
        if self._is_own_key:
            yield lines, ()
        elif not self._keys:
            yield encode_elements(lines, descending=True), lines
        else:
            cells = batch.columns[:-1] or fields_at(lines, self._positions, self._delimiter)
            yield buffers.join([self._key_bytes(batch, *each) for each in enumerate(cells)]), lines

    def _key_bytes(self, batch: pa.RecordBatch, number: int, cells: Column) -> Column:
        key = self._keys[number]
        if key.numeric and self._format == "bytes":
            return number_bytes(Numerals(cells, key.column, self._decimal_comma), key.descending)
        if key.numeric:
            return number_bytes(numerals(batch, number, self._decimal_comma), key.descending)
        text = cells.view(pa.binary())
        text = text.fill_null(b"") if text.null_count else text
        is_last = number == len(self._keys) - 1
        return text if is_last and not key.descending else encode_elements(text, key.descending)

    def reduce_stream(self, batches: Iterator[GroupBatch]) -> Iterator[Any]:
        if self._header_line and self.context.number == 0:
            yield self._header_line.split(b"\n"), ()
        for batch in batches:
            if self.unique:
                firsts = (
                    batch.keys if self._is_own_key else buffers.take(batch.values, batch.starts)
                )
                lines = firsts[int(batch.continues) :]
            elif self._is_own_key:
                lines = batch.key_of_each_value()
            else:
                lines = batch.values
            if self._format == "csv" and buffers.holds_any(lines, b"\n"):
                # The text format holds lines, and a quoted cell may span several.
                ended = buffers.bytes_of(buffers.append(lines, b"\n")).tobytes()
                lines = buffers.drop_last_byte(split_lines(ended))
            yield lines, ()


def _read_as(files: list[InputFile], **changes: Any) -> None:
    files[0].read_as(**changes)
    for file in files:
        file.reading = files[0].reading

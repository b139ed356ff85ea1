"""How `sort` reads its files, and turns their lines into pairs and back."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

import pyarrow as pa

from spillmr.builtins.cells import listed
from spillmr.builtins.sort.keys import SortKey, fields_at
from spillmr.codec import buffers
from spillmr.codec.buffers import Column
from spillmr.codec.delimited import split_lines
from spillmr.codec.key_columns import encode_elements
from spillmr.codec.numerals import Numerals
from spillmr.columns import numbers_in, sortable
from spillmr.errors import InputError, UsageError
from spillmr.inputs.chunks import look_at_start
from spillmr.inputs.formats.result import manifest_of
from spillmr.inputs.prologue import COLUMN_HINT
from spillmr.inputs.reading import InputFile, format_by_extension, read_all_as
from spillmr.job.names import find_column, fold_name, no_such_column
from spillmr.job.options import Options
from spillmr.operators.groups import GroupBatch


class SortPlan:
    """Made before any task. It changes how the files are read."""

    def __init__(
        self, keys: list[str], header: bool, reverse: bool, files: list[InputFile], options: Options
    ) -> None:
        self._keys, self._header = [SortKey.parse(key, reverse) for key in listed(keys)], header
        extensions = {options.input_format or format_by_extension(file.path) for file in files}
        self._format = self._common_format(extensions)
        self._delimiter = options.delimiter or ("\t" if extensions == {"tsv"} else None)
        self._decimal_comma, self.header_line = options.decimal_comma, b""
        read_all_as(files, format=self._format, keep_record=True, decode_bytes=bool(self._keys))
        self.json_fields: tuple[str, ...] = ()
        if self._format == "jsonl":
            self.json_fields = tuple(key.column for key in self._keys)
            read_all_as(files, columns=self.json_fields)
        elif self._keys or header:
            self._find_columns(files, options)
        self._is_own_key = not self._keys and not reverse

    @property
    def keys_are_the_result(self) -> bool:
        return self._is_own_key and not self.header_line and self._format == "bytes"

    def _common_format(self, found: set[str | None]) -> str:
        """Files are parsed only as far as the keys and the header need."""
        if found & {"parquet", "files"}:
            raise UsageError("sort reads lines, CSV and JSON Lines")
        wanted = {"csv", "jsonl"} if self._keys else {"csv"} if self._header else set()
        formats = {each if each in wanted else "bytes" for each in found}
        if len(formats) > 1:
            raise UsageError("sort needs files of one format; name it with --input-format")
        return formats.pop() or "bytes"

    def _find_columns(self, files: list[InputFile], options: Options) -> None:
        numbered = options.no_header or all(key.column.isdecimal() for key in self._keys)
        named = self._header or not numbered
        parts = [file for file in files if file.kind == "part"]
        if named and parts:
            if self._header or len(parts) < len(files) or self._delimiter != "\t":
                raise UsageError("a result directory has no header; give --key a column's number")
            found = [(file, manifest_of(file).columns) for file in files]
        else:
            if self._format == "csv":
                read_all_as(files, header=named)
            else:
                read_all_as(files, skip_lines=options.skip_lines + named)
            every = named or self._format == "csv"
            found = list(islice(self._first_rows(files, named), None if every else 1))
        first, names = found[0] if found else (files[0], [])
        for file, others in found if named else ():
            if list(map(fold_name, others)) != list(map(fold_name, names)):
                raise InputError(
                    f"{file.name} and {first.name} have different headers; sort writes only one"
                )
        self._positions = [self._position(key, names, named, first.name) for key in self._keys]
        if self._format == "csv" and names:
            read_all_as(files, columns=tuple(names[position] for position in self._positions))

    def _first_rows(
        self, files: list[InputFile], is_header: bool
    ) -> Iterator[tuple[InputFile, list[str]]]:
        """The cells of each file's first row. The first of all gives the header and delimiter."""
        is_first, delimiter = True, 0
        for file in files:
            prologue, sample = look_at_start(file, 1 << 16)
            line = prologue.last_line if is_header else sample.partition(b"\n")[0]
            if not (line or sample):
                continue
            if is_first:
                delimiter = prologue.delimiter
            elif prologue.delimiter != delimiter:
                raise InputError(f"{file.name} has another delimiter than the file before it")
            if is_first and is_header:
                self.header_line = line.removesuffix(b"\n")
            if is_first and not self._delimiter and b"\t" in line:
                self._delimiter = "\t"
            if is_first and self._format != "csv" and not self._delimiter:
                self._check_blanks_separate(file, line + sample)
            is_first = False
            text = line.decode("utf-8-sig", "replace").rstrip("\r\n")
            yield file, prologue.names or text.split(self._delimiter) or [""]

    def _check_blanks_separate(self, file: InputFile, sample: bytes) -> None:
        """Blanks are only a guess. If it gives no line a key, the lines would stay unsorted."""
        most = max(len(line.split()) for line in sample.split(b"\n"))
        for key in self._keys:
            if key.column.isdecimal() and 0 < most < int(key.column):
                raise InputError(
                    f"{file.name}: split at blanks, the first lines have no field {key.column}; "
                    "pass --delimiter, or --input-format csv"
                )

    def _position(self, key: SortKey, names: list[str], named: bool, path: str) -> int:
        position = find_column(key.column, names, path) if named else None
        if position is None and key.column.isdecimal():
            position = int(key.column) - 1
        if not names:
            return 0
        if position is None or position < 0 or (self._format == "csv" and position >= len(names)):
            raise no_such_column(key.column, names, path, COLUMN_HINT)
        return position

    def pairs(self, batch: pa.RecordBatch) -> tuple[Column, Any]:
        lines = batch.column(batch.num_columns - 1)
        if self._is_own_key:
            return lines, ()
        if not self._keys:
            return encode_elements(lines, descending=True), lines
        cells = batch.columns[:-1] or fields_at(lines, self._positions, self._delimiter)
        return buffers.join([self._key_bytes(batch, *each) for each in enumerate(cells)]), lines

    def _key_bytes(self, batch: pa.RecordBatch, number: int, cells: Column) -> Column:
        key = self._keys[number]
        if key.numeric and self._format == "bytes":
            return sortable(Numerals(cells, key.column, self._decimal_comma), key.descending)
        if key.numeric:
            return sortable(numbers_in(batch, number, self._decimal_comma), key.descending)
        text = cells.view(pa.binary())
        text = text.fill_null(b"") if text.null_count else text
        is_last = number == len(self._keys) - 1
        return text if is_last and not key.descending else encode_elements(text, key.descending)

    def lines(self, batch: GroupBatch, unique: bool) -> Column:
        if unique:
            firsts = batch.keys if self._is_own_key else buffers.take(batch.values, batch.starts)
            lines = firsts[int(batch.continues) :]
        else:
            lines = batch.key_of_each_value() if self._is_own_key else batch.values
        if self._format == "csv" and buffers.holds_any(lines, b"\n"):
            # The text format holds lines, and a quoted cell may span several.
            ended = buffers.bytes_of(buffers.append(lines, b"\n")).tobytes()
            lines = buffers.drop_last_byte(split_lines(ended))
        return lines

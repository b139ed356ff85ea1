"""What a job can learn of its inputs before any task runs."""

import contextlib
import copy
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

import pyarrow as pa

from spillmr.codec.json_cells import JSON, json_type
from spillmr.errors import InputError, RecordTooLargeError, UsageError
from spillmr.inputs.batch import ReadRequest
from spillmr.inputs.chunks import look_at_start
from spillmr.inputs.conversion.conditions import Condition
from spillmr.inputs.conversion.kinds import check_kind, field_at
from spillmr.inputs.formats.result import result_schema
from spillmr.inputs.frames.records import frame_schema
from spillmr.inputs.prologue import COLUMN_HINT, as_spillmr_wrote_it
from spillmr.inputs.reading import (
    FORMATS,
    LINE_FORMATS,
    TABLE_FORMATS,
    FrameFile,
    InputFile,
    Reading,
    StepFile,
    changed_reading,
)
from spillmr.inputs.recognition import first_text, format_of, format_to_read
from spillmr.inputs.records import read_batches
from spillmr.inputs.splits import Limits, Split
from spillmr.job.base import Input
from spillmr.job.names import Names, no_such_column
from spillmr.job.options import Options
from spillmr.system.units import KIB, MIB

if TYPE_CHECKING:
    from spillmr.inputs.formats.parquet.records import StoredSchema

JSON_SAMPLE_BYTES = 4 * MIB
_SAMPLE_BYTES = 64 * KIB
_FILES_SAMPLED = 100
_TSV_OF_IS_FOR_CSV = "Input.tsv_of is only for CSV and TSV files"
_TABLE = Input("table")


class Schema(Mapping[str, pa.DataType]):
    """A table's column names, in order, with their Arrow types. Cells of text formats are text."""

    def __init__(self, types: Mapping[str, pa.DataType], where: str = "the table") -> None:
        self._types, self._where = dict(types), where

    def __getitem__(self, name: str) -> pa.DataType:
        return self._types[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._types)

    def __len__(self) -> int:
        return len(self._types)

    def __repr__(self) -> str:
        return f"Schema({self._types})"

    @cached_property
    def _names(self) -> Names:
        return Names(list(self._types), self._where)

    def find(self, name: str) -> int | None:
        """A column's position, by its exact name or else regardless of case and outer spaces."""
        return self._names.find(name)

    def match(self, name: str) -> int:
        """The same, but a missing column is an `InputError` that lists those that there are."""
        return self._names.match(name, COLUMN_HINT)

    def missing(self, name: str) -> InputError:
        """The error that `match` raises."""
        return no_such_column(name, list(self._types), self._where, COLUMN_HINT)


class Head(NamedTuple):
    """The start of an input."""

    schema: Schema
    """Empty for an empty file, and for lines. For JSON Lines, the fields in the first 4 MiB."""
    header: bytes = b""
    """The header, or the last line skipped, as written."""
    delimiter: str | None = None
    """Of CSV and TSV."""
    sample: bytes = b""
    """The bytes that follow, where the input is text: 64 KiB or more, if there are so many."""


def as_asked(spec: Input, options: Options) -> Input:
    """The input in the format of `--input-format`. An unknown one is left to be refused."""
    asked = options.input_format
    has_lines_already = asked == "lines" and spec.format in LINE_FORMATS
    if not asked or has_lines_already or spec.format not in FORMATS:
        return spec
    return replace(spec, format=asked)


def reading_of(name: str, spec: Input, options: Options) -> Reading:
    if spec.format not in FORMATS:
        raise UsageError(f"an input format is one of {', '.join(FORMATS)}, not {spec.format!r}")
    columns, kinds = _declared(spec)
    if kinds is not None and spec.format not in (*TABLE_FORMATS, "table"):
        raise UsageError(
            f"columns with types need a table's format, such as Input('csv'), not {spec.format!r}"
        )
    if spec.tsv_of and spec.format not in ("csv", "tsv", "table"):
        raise UsageError(_TSV_OF_IS_FOR_CSV)
    where, hidden = (spec.where,) if isinstance(spec.where, str) else tuple(spec.where), 0
    tested = dict.fromkeys(Condition.parse(each).column for each in where)
    if where and spec.format not in (*TABLE_FORMATS, "table"):
        raise UsageError(f"--where needs a table, and not the format {spec.format!r}")
    if where and columns is not None:
        more = tuple(column for column in tested if column not in columns)
        kinds, hidden = (*(kinds or [None] * len(columns)), *[None] * len(more)), len(more)
        columns += more
    return Reading(
        input_name=name,
        directory=os.getcwd(),
        format=spec.format,
        encoding=options.encoding,
        errors=options.encoding_errors,
        delimiter=options.delimiter,
        quoting=options.quoting,
        missing=options.missing,
        decimal_comma=options.decimal_comma,
        thousands_comma=options.thousands_comma,
        date_format=options.date_format,
        header=not options.no_header if spec.header is None else spec.header,
        skip_lines=options.skip_lines + spec.skip_lines,
        whole_lines=bool(spec.whole_lines or options.max_errors or options.sample),
        decode_bytes=spec.decode,
        keep_nuls=spec.keep_nuls,
        columns=columns,
        kinds=kinds,
        where=where,
        hidden=hidden,
        needs=tuple(spec.needs),
        tsv_of=tuple(spec.tsv_of),
        tsv_later=spec.tsv_later,
        only=spec.only,
        compact=spec.compact,
        as_text=spec.as_text,
        keep_record=spec.keep_record,
        share_batches=spec.share_batches,
    )


def _declared(spec: Input) -> tuple[tuple[str, ...] | None, tuple[Any, ...] | None]:
    """The names of the input's columns, and their kinds if it gives any."""
    if spec.columns is None:
        return None, None
    if isinstance(spec.columns, str):
        raise UsageError(f"Input.columns takes a list or a dict, as in [{spec.columns!r}]")
    given: list[Any] = list(
        spec.columns.items() if isinstance(spec.columns, Mapping) else spec.columns
    )
    if all(isinstance(each, str) for each in given):
        return tuple(given), None
    pairs = [each if isinstance(each, tuple) and len(each) == 2 else (each, None) for each in given]
    for name, kind in pairs:
        check_kind(name, kind)
    names, kinds = zip(*pairs, strict=True)
    return names, kinds


class Rereading:
    """Gives files the readings that a job chose once it had seen them. Many files share one."""

    def __init__(self, options: Options) -> None:
        self.options = options
        self._made: dict[tuple[str, int, str], tuple[Reading, Input]] = {}
        """Each with its spec, whose id would otherwise be free for another."""
        self._begun: dict[int, tuple[object, ...]] = {}
        """How each pipe's first lines were read."""

    def apply(self, file: InputFile, spec: Input) -> InputFile:
        """A copy, except of a pipe, which is known by its identity once it is open."""
        name, form = file.reading.input_name, spec.format
        if form == "table" and file.kind != "step":
            form = self.options.input_format or form
        form = format_to_read(file, form)
        if spec.tsv_of and file.kind in ("part", "step"):
            raise UsageError(_TSV_OF_IS_FOR_CSV)
        if (key := (name, id(spec), form)) not in self._made:
            self._made[key] = reading_of(name, replace(spec, format=form), self.options), spec
        reading = self._made[key][0]
        if file.reading.partition:
            reading = changed_reading(reading, partition=file.reading.partition)
        if file.kind == "pipe":
            self._check_pipe(file, reading)
        else:
            file = copy.copy(file)
        file.reading = reading
        return file

    def _check_pipe(self, file: InputFile, reading: Reading) -> None:
        start = reading.format, reading.header, reading.skip_lines, reading.decode_bytes
        if self._begun.setdefault(id(file), start) != start:
            raise UsageError(f"{file.name} is a pipe, so its first lines can be read only one way")


class InputInfo:
    """One file, pipe or part of a result, or the step before, as `Job.bind` sees it."""

    def __init__(self, file: InputFile, rereading: Rereading) -> None:
        self._file, self._rereading = file, rereading
        self._parquet: StoredSchema | None = None
        """A job asks several times, and each footer may be a request."""

    def __repr__(self) -> str:
        return f"<spillmr.InputInfo of {self.name}>"

    @property
    def path(self) -> str:
        return self._file.path

    @property
    def name(self) -> str:
        """What messages call it."""
        return self._file.name

    @property
    def kind(self) -> str:
        """One of "file", "pipe", "result" and "step"."""
        return "result" if self._file.kind == "part" else self._file.kind

    @property
    def format(self) -> str | None:
        """What `--input-format` says, or else the name or the first bytes, even of a pipe.

        A step's lines are "tsv", unless text. A DataFrame is read as "parquet" is.
        """
        if isinstance(self._file, StepFile):
            return None if self._file.line_format == "text" else "tsv"
        if isinstance(self._file, FrameFile):
            return "parquet"
        return self._rereading.options.input_format or format_of(self._file)

    @property
    def size(self) -> int:
        """Stored bytes; 0 for a pipe or a step."""
        return self._file.size

    @property
    def can_split(self) -> bool:
        """Whether tasks can share it without reading it from its start."""
        return self._file.can_be_cut

    @property
    def partition(self) -> dict[str, str]:
        """The columns that its `name=value` folders give it."""
        return dict(self._file.reading.partition)

    @property
    def is_escaped(self) -> bool:
        """Whether it is a CSV or TSV file that spillmr wrote, whose cells are read unescaped."""
        if self.kind != "file" or self.format not in ("csv", "tsv", None):
            return False
        return bool(as_spillmr_wrote_it(self._rereading.apply(self._file, _TABLE)))

    def peek(self) -> bytes:
        """Its first 64 KiB, as UTF-8 and after `--skip-lines`. A pipe can still be read any way."""
        if self.kind not in ("file", "pipe"):
            return b""
        text = first_text(self._file, _SAMPLE_BYTES)
        return text.removeprefix("\ufeff").encode(errors="replace")

    def types_of(self, names: Sequence[str]) -> list[pa.DataType]:
        """Some of a table's columns, which may be nested. CSV and JSON Lines need not be opened."""
        folders = Names(list(self.partition), self.name)
        if self.kind in ("file", "pipe") and self.format != "parquet":
            kind = JSON if self.format == "jsonl" else pa.string()
            return [kind if folders.find(name) is None else pa.string() for name in names]
        if isinstance(self._file, StepFile) and self._file.columns is None:
            return [pa.null()] * len(names)  # Its rows will tell.
        schema = self.head(_needing(tuple(names))).schema
        fields = pa.schema(schema.items())
        where = os.path.dirname(self.path) if self.kind == "result" else self.name
        return [field_at(fields, n, where)[1] if schema else pa.null() for n in names]

    def json_type(self, name: str) -> pa.DataType:
        """The type that a JSON column's first values share: null if there are none."""
        if self.kind == "pipe":
            from spillmr.inputs.formats.json import json_field_type

            file = self._rereading.apply(self._file, _TABLE)
            sample = look_at_start(file, _SAMPLE_BYTES)[1]
            found = json_field_type(sample, name, self.name) if sample else None
            return pa.null() if found is None else found
        first = None
        if self._file.is_stored:
            with contextlib.suppress(RecordTooLargeError):  # A task has more room.
                first = next(
                    self._batches(Input("table", columns={name: JSON}), _SAMPLE_BYTES), None
                )
        return pa.null() if first is None else json_type(first.column(0))

    def head(self, spec: Input) -> Head:
        """Its start, as `spec` would read it."""
        file = self._rereading.apply(self._file, spec)
        head = self._stored_head(file)
        if not (file.reading.partition and head.schema):
            return head
        added = {name: pa.string() for name in self.partition if head.schema.find(name) is None}
        return head._replace(schema=Schema({**head.schema, **added}, file.name))

    def _stored_head(self, file: InputFile) -> Head:
        if isinstance(file, StepFile):
            if file.columns is None and file.reading.format in TABLE_FORMATS:
                raise UsageError(
                    f"the columns of {file.name} must be known before it is made; name them on "
                    'that job, as in columns = ("id", "amount")'
                )
            return Head(Schema(result_schema(file), file.name))
        if file.kind == "part" and file.reading.format not in ("bytes", "text"):
            return Head(Schema(result_schema(file), os.path.dirname(file.path)))
        if isinstance(file, FrameFile):
            return Head(Schema({field.name: field.type for field in frame_schema(file)}, file.name))
        if file.reading.format == "parquet":
            from spillmr.inputs.formats.parquet.records import stored_schema

            self._parquet = self._parquet or stored_schema(file)
            return Head(Schema(self._parquet.types_in(file, file.reading.columns), file.name))
        is_json = file.reading.format == "jsonl"
        prologue, sample = look_at_start(file, JSON_SAMPLE_BYTES if is_json else _SAMPLE_BYTES)
        schema = None
        if is_json:
            from spillmr.inputs.formats.json import json_schema

            schema = Schema(json_schema(sample), file.name)
        delimiter = chr(prologue.delimiter) if prologue.delimiter else None
        return Head(
            schema or _of_text(prologue.names, file.name), prologue.last_line, delimiter, sample
        )

    def batches(self, spec: Input) -> Iterator[pa.RecordBatch]:
        """Its records, read in this process. Bad ones are left for the tasks to report."""
        return self._batches(spec, MIB)

    def _stored_as(self, spec: Input) -> InputFile:
        if not self._file.is_stored:
            raise UsageError(f"{self.name} can be read only once, and that is for the tasks")
        return self._rereading.apply(self._file, spec)

    def _batches(self, spec: Input, size: int) -> Iterator[pa.RecordBatch]:
        file = self._stored_as(spec)
        request = ReadRequest(True, Limits(size, 4 * MIB), lambda place, cause: None)
        return (batch.records for batch, _ in read_batches([Split(file, 0, file.size)], request))


def any_has_semicolons(files: list[InputFile]) -> bool:
    """Whether the delimiter is found to be `;` in any of a sample of the stored files."""
    tables = [f for f in files if f.kind == "file" and f.reading.format in ("csv", "tsv")]
    sampled = (look_at_start(file, 1)[0] for file in tables[:: len(tables) // _FILES_SAMPLED + 1])
    return any(each.guessed_delimiter and each.delimiter == ord(";") for each in sampled)


@lru_cache(16)
def _needing(names: tuple[str, ...]) -> Input:
    """One for all the files, which then share a reading."""
    return Input("table", columns=names)


def _of_text(names: Any, where: str) -> Schema:
    return Schema(dict.fromkeys(names, pa.string()), where)

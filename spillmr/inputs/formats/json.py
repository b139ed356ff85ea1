"""JSON Lines records: one object on each line."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spillmr.codec import buffers
from spillmr.codec.buffers import Column
from spillmr.codec.json_cells import json_column, json_scalars, json_text, json_type
from spillmr.inputs.batch import Batch, ReadRequest, record_batch
from spillmr.inputs.boundaries import Lines as LineGrammar
from spillmr.inputs.conversion.columns import are_marked
from spillmr.inputs.formats.json_fields import Convert, Fields, every_field, values_by_field
from spillmr.inputs.formats.json_layout import fields_by_layout
from spillmr.inputs.formats.json_objects import AS_TEXTS, Lines, Record, objects_in, values_of
from spillmr.inputs.formats.lines import terminated, with_plain_endings
from spillmr.inputs.places import Place
from spillmr.inputs.reading import InputFile, Reading
from spillmr.inputs.splits import Text
from spillmr.job.names import fold_name
from spillmr.system import tuning

_MOST_FIELDS_NOTED = 1000


def json_batches(text: Text, request: ReadRequest) -> Iterator[Batch]:
    file, lines = text.first.file, _lines_of(text.data)
    reading = file.reading
    if not request.columnar:
        # A folder's value is checked against the record's, whether or not the mapper looks.
        wanted = None if reading.partition else request.paths
        records, causes = objects_in(lines, values_of(wanted))
        place = _places(text, 0, len(records), causes, request)

        def names_in(record: int) -> list[str]:
            line = np.delete(np.arange(len(lines.ends)), list(causes))[record]
            return list(objects_in(lines.part(line, line + 1), AS_TEXTS)[0][0])

        if reading.missing:
            _empty_the_marked(records, reading.missing)
        yield Batch(file.path, len(records), records, place, None, text.progress, names_in)
        return
    verbatim = _verbatim(text.data, lines) if reading.keep_record else None
    most_cells = max(request.limits.block // 2, tuning.FEW_JSON_CELLS)
    for start, fields in _pieces(lines, 0, file, most_cells):
        place = _places(text, start, fields.rows, fields.causes, request)
        _note_names(file, fields.found, request)
        names = list(fields.columns if reading.columns is None else reading.columns)
        columns = [fields.columns[name] for name in names]
        if verbatim is not None:
            numbers = np.delete(np.arange(fields.rows + len(fields.causes)), list(fields.causes))
            columns, names = [*columns, buffers.take(verbatim, start + numbers)], [*names, ""]
        batch = record_batch(columns, names, fields.rows)
        del fields, columns  # The mapper runs beside the batch alone.
        yield Batch(file.path, len(batch), batch, place, None, text.progress)
        del batch  # Before the next is made.


def _lines_of(data: bytes) -> Lines:
    return Lines.of(terminated(with_plain_endings(data)))


def _verbatim(data: bytes, lines: Lines) -> Column:
    """Each line as written, less its LF."""
    if b"\r" not in data:
        return buffers.drop_last_byte(buffers.ending_at(lines.data, lines.ends + 1))
    ended = buffers.ending_at(data, LineGrammar().ends(data))
    return pc.if_else(pc.ends_with(ended, "\n"), buffers.drop_last_byte(ended), ended)


def _pieces(
    lines: Lines, start: int, file: InputFile, most_cells: int
) -> Iterator[tuple[int, Fields]]:
    """The fields of runs of lines, each with its first line's number."""
    reading, count, fields = file.reading, len(lines.ends), None
    names, convert = reading.columns, partial(_as_asked, reading=reading)
    if names is None:
        fields = every_field(lines, most_cells, convert)
    elif count == 1 or count * len(names) <= most_cells:
        fields = fields_by_layout(lines, names, file.name, reading.only)
        fields = fields._replace(columns=_each_once(convert, fields.columns))
    if fields:
        held = [(start, fields)]
        del fields
        yield held.pop()  # So that it is freed once it is a batch.
        return
    step = -(-count // 4)
    for first in range(0, count, step):
        some = lines.part(first, first + step)
        yield from _pieces(some, start + first, file, most_cells)


def _each_once(convert: Convert, columns: dict[str, Column]) -> dict[str, Column]:
    """Thousands of absent fields may share one array."""
    distinct = {id(column): column for column in columns.values()}
    converted = {identity: convert(column) for identity, column in distinct.items()}
    return {name: converted[id(column)] for name, column in columns.items()}


def _places(
    text: Text, start: int, rows: int, causes: dict[int, str], request: ReadRequest
) -> Callable[[int], Place]:
    """Where each record is. Lines that hold none are rejected, unless they are blank."""
    if not causes:
        return lambda record: text.place_of_line(start + record)
    for number, cause in causes.items():
        if cause:
            request.reject(text.place_of_line(start + number), cause)
    numbers = np.delete(np.arange(start, start + rows + len(causes)), list(causes))
    return lambda record: text.place_of_line(int(numbers[record]))


def _note_names(file: InputFile, found: list[str], request: ReadRequest) -> None:
    seen = request.fields_seen.setdefault(file.reading.input_name, set())
    seen.update(found[: max(_MOST_FIELDS_NOTED - len(seen), 0)])
    if others := set(found) - seen:
        wanted = set(map(fold_name, file.reading.columns or ()))
        seen.update(name for name in others if fold_name(name) in wanted)


def _empty_the_marked(records: list[Record], markers: tuple[str, ...]) -> None:
    for record in records:
        for name, value in record.items():
            if type(value) in (str, int, float) and (
                str(value) in markers or str(value).strip(" ") in markers
            ):
                record[name] = None


def _values(texts: Column, markers: Sequence[str] = ()) -> Column:
    """The texts as JSON, with a null for a field that is absent, `null` or marked as missing."""
    lengths = buffers.lengths_of(texts)
    missing = lengths == 0
    if (lengths == len("null")).any():
        missing |= pc.equal(texts, b"null").to_numpy(zero_copy_only=False)
    if missing.any():
        texts = pc.if_else(missing, None, texts)
    if markers:
        marked = are_marked(json_text(json_column(texts)), markers)
        texts = pc.if_else(marked, None, texts)
    return json_column(texts)


def _as_asked(texts: Column, reading: Reading) -> Column:
    values = _values(texts, reading.missing)
    return values if reading.as_text or reading.kinds is not None else json_scalars(values)


def json_schema(sample: bytes) -> dict[str, pa.DataType]:
    """The fields in a file's first lines. See `json_type` for their types."""
    values = values_by_field(_in_pieces(sample))
    return {name: json_type(_values(texts)) for name, texts in values.items()}


def json_field_type(sample: bytes, name: str, where: str = "the input") -> pa.DataType | None:
    """Of one field in a file's first lines, which may be nested. None if no record has it."""
    found = [
        fields_by_layout(lines, [name], where, False).columns[name] for lines in _in_pieces(sample)
    ]
    texts = pa.concat_arrays(found)
    return json_type(_values(texts)) if len(buffers.bytes_of(texts)) else None


def _in_pieces(sample: bytes) -> Iterator[Lines]:
    lines = _lines_of(sample)
    step = len(lines.ends) * tuning.JSON_SAMPLED_AT_ONCE // len(lines.data) + 1
    return (lines.part(first, first + step) for first in range(0, len(lines.ends), step))

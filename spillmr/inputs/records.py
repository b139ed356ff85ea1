"""From splits to batches of records, whatever their format.

Blocks and batches pass through `map` and `chain`, which keep none of them. A loop's variable would
hold one while the next is read, and either may be as large as the largest record.
"""

import copy
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from functools import cache, partial
from itertools import chain, groupby, islice
from operator import attrgetter

import msgspec
import pyarrow as pa

from spillmr.codec.buffers import Column
from spillmr.codec.columns import Values
from spillmr.errors import UsageError
from spillmr.inputs.batch import Batch, ReadRequest, record_batch, spelt_column
from spillmr.inputs.chunks import look_at_start, source_batches
from spillmr.inputs.conversion.batches import convert_batch
from spillmr.inputs.conversion.columns import without_markers
from spillmr.inputs.conversion.dates import days_in
from spillmr.inputs.conversion.filtering import filter_batch, is_ruled_out
from spillmr.inputs.conversion.kinds import Notation
from spillmr.inputs.conversion.numbers import with_notation
from spillmr.inputs.conversion.partitions import Partitioned
from spillmr.inputs.formats import result
from spillmr.inputs.formats.csv import DELIMITER, csv_batch
from spillmr.inputs.formats.lines import line_batch
from spillmr.inputs.frames.records import frame_batches
from spillmr.inputs.places import Place, counting_from
from spillmr.inputs.reading import (
    LINE_FORMATS,
    TABLE_FORMATS,
    FrameFile,
    InputFile,
    Reading,
    StepFile,
    changed_reading,
)
from spillmr.inputs.sharing import shared
from spillmr.inputs.splits import Limits, Split, Text, read_split, valid_texts
from spillmr.results.survey import Columns
from spillmr.system.units import KIB

_FIRST_CELLS_BLOCK, _FIRST_BLOCKS = 256 * KIB, 16


def read_batches(
    splits: Iterable[Split], request: ReadRequest
) -> Generator[tuple[Batch, float], None, None]:
    """Batches of splits that share a reading, each with the stored bytes read so far."""
    for reading, alike in groupby(splits, attrgetter("file.reading")):
        batches = _read(alike, request)
        if reading.share_batches and reading.format in TABLE_FORMATS:
            batches = shared(batches, request.limits.block, reading.compact)
        yield from batches


def _read(splits: Iterable[Split], request: ReadRequest) -> Iterator[tuple[Batch, float]]:
    done = 0
    sharing: list[Text] = []
    size_shared = 0
    for split in splits:
        size = split.end - split.start
        if may_share := _may_share(split, request):
            texts = list(_texts(split, request))
            sharing += texts
            size_shared += sum(len(text.data) + 256 for text in texts)
        if sharing and (size_shared >= request.limits.block or not may_share):
            yield line_batch(sharing, request.columnar), done
            sharing, size_shared = [], 0
        if not may_share:
            filled = filter(attrgetter("count"), _batches(split, request))
            yield from map(partial(_with_bytes_read, done, size), filled)
        done += size
    if sharing:
        yield line_batch(sharing, request.columnar), done


def _with_bytes_read(before: int, split_size: int, batch: Batch) -> tuple[Batch, float]:
    return batch, before + split_size * batch.progress


def _may_share(split: Split, request: ReadRequest) -> bool:
    file = split.file
    return (
        file.reading.share_batches
        and file.reading.format in LINE_FORMATS
        and file.kind == "file"
        and file.format != "parquet"
        and file.size < request.limits.block
        and not file.compression
    )


def _texts(split: Split, request: ReadRequest) -> Iterator[Text]:
    texts = read_split(split, request.limits)
    return chain.from_iterable(map(partial(valid_texts, reject=request.reject), texts))


def _batches(split: Split, request: ReadRequest) -> Iterator[Batch]:
    file = split.file
    if file.reading.format not in TABLE_FORMATS:
        return _as_stored(split, request)
    if is_ruled_out(file):
        request.inputs_read.add(file.reading.input_name)
        return iter(())
    if file.kind != "part" and not request.columnar and _names_nested_json(file.reading):
        file = copy.copy(file)
        file.reading = changed_reading(
            file.reading, kinds=(None,) * len(file.reading.columns or ())
        )
        split = msgspec.structs.replace(split, file=file)
    read = partial(_as_stored, request=(asked := _for_the_reader(file, request)))
    if file.reading.partition:
        read = partial(Partitioned(file, _stored_names).batches, request=asked, read=read)
    return map(_Finisher(file, request), read(split))


def _names_nested_json(reading: Reading) -> bool:
    """A mapper then needs its columns picked out, and not each line's own object."""
    is_untyped_json = reading.format == "jsonl" and reading.kinds is None
    return is_untyped_json and any("." in name for name in reading.columns or ())


def step_batches(
    file: StepFile,
    layout: Columns | None,
    pairs: tuple[Values, Values],
    place: Callable[[int], Place],
    request: ReadRequest,
) -> Iterator[Batch]:
    """Pairs of the stage before, as its result directory would give them if it had one."""
    batches = result.step_batches(file, layout, pairs, place, _for_the_reader(file, request))
    if layout is None or file.reading.format not in TABLE_FORMATS:
        return batches
    return filter(attrgetter("count"), map(_Finisher(file, request), batches))


def _for_the_reader(file: InputFile, request: ReadRequest) -> ReadRequest:
    """Cells are converted in columns, also for a mapper. Parquet's reader gives nothing else."""
    reading = file.reading
    if reading.where and reading.columns is None and not request.columnar:
        raise UsageError("for a mapper, Input.where needs Input.columns")
    if file.kind == "file" and reading.format == "parquet":
        return request
    # Rows of nothing but folders' values would have no cells to be made from.
    may_have_no_cells = file.kind == "file" and reading.partition and reading.columns is not None
    if reading.kinds is None and not (may_have_no_cells and reading.format != "jsonl"):
        return request
    return msgspec.structs.replace(request, columnar=True)


class _Finisher:
    """Turns a table's batches into what the job asked for."""

    def __init__(self, file: InputFile, request: ReadRequest) -> None:
        self._file, self._request, reading = file, request, file.reading
        is_text = file.kind in ("file", "pipe") and reading.format != "parquet"
        self._markers = () if is_text else reading.missing  # Their readers have seen to those.
        is_csv = is_text and reading.format != "jsonl"
        self._notation = Notation(
            decimal_comma=reading.decimal_comma,
            thousands_comma=reading.thousands_comma,
            either_mark=reading.decimal_comma and not is_csv,
            date_format=reading.date_format,
            first_cells=cache(partial(_first_cells, file, request)) if file.is_stored else None,
        )

    def __call__(self, batch: Batch) -> Batch:
        if not isinstance(records := batch.records, pa.RecordBatch):
            return batch
        reading, notation = self._file.reading, self._notation
        guessed = (records.schema.metadata or {}).get(DELIMITER) == b"guessed ;"
        guessed |= isinstance(self._file, StepFile) and self._file.after_semicolons
        if guessed and not (notation.decimal_comma or notation.thousands_comma):
            notation = notation._replace(point_is_unsure=True)
        if self._markers:
            columns = [without_markers(column, self._markers) for column in records.columns]
            batch.records = record_batch(columns, records.schema.names, batch.count)
        if reading.where:
            batch = filter_batch(batch, self._file, notation, self._request)
        if reading.kinds is None and self._request.columnar:
            batch.records = with_notation(batch.records, notation)
            return batch
        kinds = reading.kinds or (None,) * records.num_columns
        if (declared := reading.columns) is not None:
            # A mapper has only those that it declared.
            batch.names = lambda record: declared[: len(declared) - reading.hidden]
            if records.num_columns < len(kinds):  # The reader left out some that it cannot see.
                kinds = tuple(kinds[declared.index(name)] for name in records.schema.names)
        return convert_batch(batch, kinds[: len(kinds) - reading.hidden], notation, self._request)


def _first_cells(given: InputFile, asked: ReadRequest, name: str) -> Column | None:
    """The same for every task, so that all read the file's dates in one way."""
    file = copy.copy(given)
    file.reading = msgspec.structs.replace(
        file.reading,
        needs=file.reading.needs or file.reading.columns or (),
        columns=(name,),
        kinds=(str,),
        where=(),
        hidden=0,
        only=False,
        compact=False,
    )
    limits = Limits(_FIRST_CELLS_BLOCK, asked.limits.record)
    request = ReadRequest(True, limits, lambda place, cause: None, {}, asked.share, asked.scratch)
    with closing(read_batches([Split(file, 0, file.size)], request)) as batches:
        found = [days_in(batch.records.column(0)) for batch, _ in islice(batches, _FIRST_BLOCKS)]
    return pa.concat_arrays(found).unique() if found else None


def _stored_names(file: InputFile) -> list[str]:
    reading = file.reading
    if file.kind == "part":
        return list(result.result_schema(file))
    if reading.format == "jsonl":  # Any record may have any field.
        return list(reading.columns or ())
    if reading.format == "parquet":
        from spillmr.inputs.formats.parquet.records import parquet_schema

        return parquet_schema(file, ()).names if file.size else []
    return look_at_start(file, 0)[0].names


def _as_stored(split: Split, request: ReadRequest) -> Iterator[Batch]:
    kind = split.file.reading.format
    if split.file.kind == "part":
        yield from result.result_batches(split, request)
    elif isinstance(split.file, FrameFile):
        yield from frame_batches(split.file, split, request)
    elif kind == "paths":
        path, place = split.file.path, counting_from(split.file, 0, "file")
        records = record_batch([spelt_column([path])], ["path"], 1) if request.columnar else [path]
        yield Batch(path, 1, records, place)
    elif kind == "source":
        yield from source_batches(split, request)
    elif kind == "parquet":
        from spillmr.inputs.formats.parquet.records import parquet_batches

        if split.file.size:
            yield from parquet_batches(split, request)
    elif kind == "jsonl":
        from spillmr.inputs.formats.json import json_batches

        yield from chain.from_iterable(
            map(partial(json_batches, request=request), _texts(split, request))
        )
    else:
        yield from map(partial(_text_batch, request), _texts(split, request))


def _text_batch(request: ReadRequest, text: Text) -> Batch:
    is_table = text.first.file.reading.format in ("csv", "tsv")
    batch = csv_batch(text, request) if is_table else line_batch([text], request.columnar)
    batch.progress = text.progress
    return batch

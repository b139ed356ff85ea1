"""An earlier result as input: its pairs, its columns, or its lines."""

import contextlib
import os
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from spillmr.codec.buffers import Column
from spillmr.codec.columns import Values
from spillmr.errors import InputError, UsageError
from spillmr.inputs.batch import Batch, ReadRequest, pair_batch, record_batch, spelt_column
from spillmr.inputs.boundaries import RawLines
from spillmr.inputs.formats.json import json_batch
from spillmr.inputs.formats.lines import line_batch
from spillmr.inputs.places import counting_from
from spillmr.inputs.prologue import Prologue
from spillmr.inputs.reading import TABLE_FORMATS, InputFile, PartFile
from spillmr.inputs.splits import Split, Text, valid_texts
from spillmr.job.names import Names
from spillmr.results.manifest import Manifest, read_manifest
from spillmr.results.read.columnar import block_pairs
from spillmr.results.read.part import PartReader
from spillmr.results.survey import Columns
from spillmr.results.table import ABSENT, Field, Table


def manifest_of(file: InputFile) -> Manifest:
    assert isinstance(file, PartFile)
    with contextlib.suppress(OSError):
        status = file.generation.folder.status(os.path.basename(file.path))
        if status.change_since(file.version) != "replaced":
            return read_manifest(file.generation)
    raise InputError(f"{file.path} was replaced while the job was running")


def result_batches(split: Split, wanted: ReadRequest) -> Iterator[Batch]:
    file, manifest = split.file, manifest_of(split.file)
    assert isinstance(file, PartFile)
    name = os.path.basename(file.path)
    part = next(part for part in manifest.parts if part.name == name)
    for_tables = wanted.columnar and file.reading.format in TABLE_FORMATS
    reader, before = PartReader(file.generation, manifest, part, for_tables=for_tables), 0
    for number, block in enumerate(reader.blocks):
        if split.start <= block.data.offset < split.end:
            for batch in _block_batches(file, manifest, (reader, number), before, wanted):
                batch.progress = (block.data.offset - split.start) / (split.end - split.start)
                yield batch
        before += block.records


def _block_batches(
    file: InputFile,
    manifest: Manifest,
    block: tuple[PartReader, int],
    before: int,
    wanted: ReadRequest,
) -> Iterator[Batch]:
    reader, number = block
    place = counting_from(file, before, "row")
    form = file.reading.format
    if wanted.columnar and (form in ("bytes", "text") or file.reading.keep_record):
        if reader.format == "parquet":
            raise InputError(f"{file.path} is Parquet, but this job reads lines")
        if form in TABLE_FORMATS and not form == reader.format == "jsonl":
            raise UsageError(f"{file.path} is part of a result directory, and not {form}")
        text = Text(reader.data(number), place(0), RawLines(), Prologue())
        for valid in valid_texts(text, wanted.reject):
            yield json_batch(valid, wanted) if form == "jsonl" else line_batch([valid], True)
    elif wanted.columnar and form in TABLE_FORMATS:
        columns = _columns(file, manifest, *block_pairs(reader, number)[:2])
        yield Batch(file.path, len(columns), columns, place)
    else:
        yield pair_batch(file.path, *block_pairs(reader, number)[:2], place, wanted.columnar)


def _columns(file: InputFile, manifest: Manifest, keys: Values, values: Values) -> Any:
    layout = Columns(manifest.columns, len(manifest.key_types), manifest.named_columns)
    fields = layout.arrange(Table.of(keys, values, layout.named, raw=True))
    names = layout.names if file.reading.columns is None else file.reading.columns
    known = Names(layout.names, os.path.dirname(file.path))
    chosen = [fields[known.match(name)] for name in names]
    return record_batch([_cells(field, len(keys)) for field in chosen], names, len(keys))


def _cells(field: Field | None, size: int) -> Column:
    if field is None:
        return pa.nulls(size)
    if field.typed is not None:
        return field.typed
    if "bytes" in field.distinct_shapes():  # They may not be UTF-8.
        return spelt_column(None if cell is ABSENT else cell for cell in field.objects)
    return field.text.view(pa.string())

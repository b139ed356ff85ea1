"""Parquet parts. A row group is a block, and every part of a result has the same schema."""

import os
from collections.abc import Iterable
from itertools import pairwise
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from spillmr import fs
from spillmr.codec.buffers import Column
from spillmr.errors import DamagedError
from spillmr.results.manifest import Span
from spillmr.results.survey import Columns, Survey
from spillmr.results.table import ABSENT, Field, Table


def write_parquet(path: str, tables: Iterable[Table], survey: Survey, columns: Columns) -> None:
    kinds = [holds.parquet_type() for holds in survey.key.columns + survey.value.columns]
    kinds += [pa.string()] * (len(columns.names) - len(kinds))
    schema = pa.schema(list(zip(columns.names, kinds, strict=True)))
    # Sorted keys are mostly distinct, so a dictionary for them would be built and thrown away.
    repeating = columns.names[columns.key_width :]
    with (
        fs.writing_in(os.path.dirname(path)),
        open(path, "xb") as file,
        pq.ParquetWriter(file, schema, use_dictionary=repeating) as writer,
    ):
        for table in tables:
            fields = zip(columns.arrange(table), kinds, strict=True)
            arrays = [_stored(field, kind, table.size) for field, kind in fields]
            writer.write_table(pa.Table.from_arrays(arrays, schema=schema), table.size)


def _stored(field: Field | None, kind: pa.DataType, size: int) -> Column:
    if field is None:
        return pa.nulls(size, kind)
    if kind == pa.string():
        return field.text.view(kind)
    if field.typed is not None:
        return field.typed.cast(kind)
    return pa.array([None if value is ABSENT else value for value in field.objects], kind)


def spans_of(path: str) -> tuple[list[Span], Span]:
    """Spans that cover the whole file: one for each row group, and the footer."""
    metadata = pq.read_metadata(path)
    edges = [0]
    for number in range(metadata.num_row_groups):
        last = metadata.row_group(number).column(metadata.num_columns - 1)
        first_page = last.dictionary_page_offset if last.has_dictionary_page else None
        edges.append((first_page or last.data_page_offset) + last.total_compressed_size)
    edges.append(os.path.getsize(path))
    spans = [Span.of(fs.read_range(path, a, b - a), a) for a, b in pairwise(edges)]
    return spans[:-1], spans[-1]


class RowGroups:
    """Reads a part's row groups. The caller has checked their bytes."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._metadata: Any = None

    def columns(self, number: int) -> list[Column]:
        try:
            with pq.ParquetFile(self._path, metadata=self._metadata, pre_buffer=False) as file:
                self._metadata = file.metadata
                table = file.read_row_group(number, use_threads=False)
            table.validate(full=True)
        except (pa.ArrowException, OSError) as error:
            raise DamagedError(f"{self._path} is damaged: {error}") from None
        return [column.combine_chunks() for column in table.columns]

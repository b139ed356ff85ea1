"""Writing a Parquet file of any number of row groups in bounded memory.

Arrow's writer holds about 1 KB for each column of each row group until it closes, which for a wide
table is more than the data. So each row group is written as a file of its own, in memory. Its pages
go to the real file, and its entry in the footer goes to a list on disk until the end.
"""

import os
import tempfile
from collections.abc import Iterable
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from spillmr.codec import buffers, thrift
from spillmr.errors import OutputError
from spillmr.system import fs, tuning
from spillmr.system.units import MIB

_MAGIC = b"PAR1"
_FOR_LONG_CELLS = {"use_dictionary": False, "write_statistics": False}
"""For these Arrow copies a cell six times over, and then leaves out statistics so long."""
# Field numbers are those of parquet.thrift.
_ROWS, _ROW_GROUPS = 3, 4
_OFFSETS: thrift.Paths = {1: {2: None, 3: {9: None, 10: None, 11: None}}, 5: None}
_FIRST_ORDINAL = b"\x14\x00\x00"
"""How some versions end a row group's entry. The number is optional, and would be wrong."""


def write_row_groups(
    path: str, schema: pa.Schema, tables: Iterable[pa.Table], **options: Any
) -> list[int]:
    """Write each table as a row group. Gives where each ends."""
    directory, ends, rows = os.path.dirname(path), [], 0
    with (
        fs.writing_in(directory),
        fs.NewFile(path) as file,
        tempfile.TemporaryFile(dir=directory or ".") as entries,
    ):
        file.write(_MAGIC)
        for table in tables:
            lean = _FOR_LONG_CELLS if _has_a_long_cell(table) else {}
            pages, footer = _written(schema, table, options | lean)
            entries.write(_entry(footer, file.size - len(_MAGIC)))
            file.write(pages)
            ends.append(file.size)
            rows += len(table)
            del table, pages, footer  # One row group at a time.
        start, empty = file.size, _written(schema, None, options)[1]
        reader = thrift.Reader(empty)
        reader.seek_field(_ROWS)
        file.write(empty[: reader.at] + thrift.encode(thrift.Long(rows)).data)
        file.write(thrift.LIST_FOLLOWS + thrift.list_head(len(ends)))
        entries.seek(0)
        while piece := entries.read(MIB):
            file.write(piece)
        reader = thrift.Reader(empty)
        reader.encoded_field(_ROW_GROUPS)
        file.write(empty[reader.at :])
        if file.size - start >= 1 << 31:
            raise OutputError("a Parquet file's footer would pass 2 GiB; write more, smaller parts")
        file.write((file.size - start).to_bytes(4, "little") + _MAGIC)
    return ends


def _has_a_long_cell(table: pa.Table) -> bool:
    return any(
        buffers.lengths_of(chunk).max(initial=0) > tuning.LONG_PARQUET_CELL
        for column in table.columns
        if column.type in (pa.string(), pa.binary())
        and column.get_total_buffer_size() > tuning.LONG_PARQUET_CELL
        for chunk in column.chunks
    )


def _written(
    schema: pa.Schema, table: pa.Table | None, options: dict[str, Any]
) -> tuple[pa.Buffer, bytes]:
    """The pages and the footer of a file that holds only this table."""
    sink = pa.BufferOutputStream()
    with pq.ParquetWriter(
        sink, schema, write_page_index=False, store_schema=table is None, **options
    ) as writer:
        if table is not None:
            writer.write_table(table, len(table))
    data = sink.getvalue()
    start = len(data) - 8 - int.from_bytes(data[-8:-4], "little")
    return data[len(_MAGIC) : start], data[start:-8].to_pybytes()


def _entry(footer: bytes, shift: int) -> bytes:
    """The footer's one row group, with its pages `shift` bytes further on."""
    reader = thrift.Reader(footer)
    reader.seek_field(_ROW_GROUPS)
    reader.list_size()
    moved = reader.changed(_OFFSETS, lambda offset: offset and offset + shift)  # 0 is for none.
    return moved[:-3] + b"\0" if moved.endswith(_FIRST_ORDINAL) else moved

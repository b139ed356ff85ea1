"""Writing a Parquet file of any number of row groups in bounded memory.

Arrow's writer holds about 1 KB for each column of each row group until it closes, which for a wide
table is more than the data. So each row group is written as a file of its own, in memory. Its pages
go to the real file, and its entry in the footer goes to a list on disk until the end.
"""

import os
import tempfile
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, Self

import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from spillmr.codec import buffers, thrift
from spillmr.errors import OutputError
from spillmr.results.manifest import Span
from spillmr.results.write.piece import Piece
from spillmr.system import fs, tuning
from spillmr.system.units import MIB

MAGIC = b"PAR1"
_FOR_LONG_CELLS = {"use_dictionary": False, "write_statistics": False}
"""For these Arrow copies a cell six times over, and then leaves out statistics so long."""
# Field numbers are those of parquet.thrift.
_ROWS, _ROW_GROUPS = 3, 4
_OFFSETS: thrift.Paths = {1: {2: None, 3: {9: None, 10: None, 11: None}}, 5: None}
_FIRST_ORDINAL = b"\x14\x00\x00"
"""How some versions end a row group's entry. The number is optional, and would be wrong."""


def row_groups(table: pa.Table, edges: Sequence[int], options: dict[str, Any]) -> Iterator[Piece]:
    """One of the rows between each two edges."""
    options = options | (_FOR_LONG_CELLS if _has_a_long_cell(table) else {})
    for start, stop in pairwise(edges):
        yield Piece(*_written(table.schema, table.slice(start, stop - start), options))


class Footer:
    """What the footers of a schema's files have before their count of rows, and at their end."""

    def __init__(self, schema: pa.Schema) -> None:
        self.before, self.after = _ends_of(_written(schema, None, {})[1])
        self._of_pieces: tuple[bytes, bytes] | None = None

    def listing(self, footer: bytes, offset: int) -> Piece:
        """The entry of a piece's row group if its pages are at `offset`; and its rows, spelt."""
        ends, shift = self._of_pieces, offset - len(MAGIC)
        if not (ends and footer.startswith(ends[0]) and footer.endswith(ends[1])):
            ends = self._of_pieces = _ends_of(footer)
        reader = thrift.Reader(footer)
        reader.at = len(ends[0])
        rows = reader.varint() >> 1  # Zigzag.
        reader.at += len(thrift.LIST_FOLLOWS)
        reader.list_size()
        if shift:
            entry = reader.changed(_OFFSETS, lambda offset: offset and offset + shift)  # 0 is none.
        else:  # Parsing would take longer than it did to write a small file.
            entry = footer[reader.at : -len(ends[1])]
        return Piece(entry[:-3] + b"\0" if entry.endswith(_FIRST_ORDINAL) else entry, b"%d" % rows)


def _ends_of(footer: bytes) -> tuple[bytes, bytes]:
    before, after = thrift.Reader(footer), thrift.Reader(footer)
    before.seek_field(_ROWS)
    after.encoded_field(_ROW_GROUPS)
    return footer[: before.at], footer[after.at :]


class ParquetFile:
    """The spans that it gives cover the file."""

    def __init__(self, file: fs.NewFile, footer: Footer, scratch: str) -> None:
        self._file, self._footer, self._scratch = file, footer, scratch or os.curdir
        self._entries = tempfile.SpooledTemporaryFile(MIB, dir=self._scratch)  # noqa: SIM115
        self._groups = self._rows = self._start = 0
        self._hasher = xxhash.xxh3_64()
        if not file.size:
            self._write(MAGIC)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._entries.close()

    def add(self, piece: Piece) -> Span:
        if piece.footer:
            self.enlist(self._footer.listing(piece.footer, self._file.size))
        self._write(piece.data)
        return self._span()

    def enlist(self, listing: Piece) -> None:
        """Note a row group for the footer, whoever wrote its pages."""
        with fs.writing_in(self._scratch):
            self._entries.write(listing.data)
        if listing.footer:
            self._groups, self._rows = self._groups + 1, self._rows + int(listing.footer)

    def finish(self) -> Span:
        before, after = self._footer.before, self._footer.after
        rows, groups = thrift.encode(thrift.Long(self._rows)).data, thrift.list_head(self._groups)
        data = before + rows + thrift.LIST_FOLLOWS + groups
        with fs.writing_in(self._scratch):
            if (size := len(data) + self._entries.tell() + len(after)) >= 1 << 31:
                raise OutputError("a Parquet file's footer would pass 2 GiB; write more parts")
            self._entries.seek(0)
            while len(data := data + self._entries.read(MIB)) >= MIB:
                self._write(data)
                data = b""
        self._write(data + after + size.to_bytes(4, "little") + MAGIC)
        return self._span()

    def _write(self, data: Any) -> None:
        self._file.write(data)
        self._hasher.update(data)

    def _span(self) -> Span:
        span = Span(self._start, self._file.size - self._start, self._hasher.hexdigest())
        self._start, self._hasher = self._file.size, xxhash.xxh3_64()
        return span


def _has_a_long_cell(table: pa.Table) -> bool:
    return any(
        _longest_cell(chunk) > tuning.LONG_PARQUET_CELL
        for column in table.columns
        if column.get_total_buffer_size() > tuning.LONG_PARQUET_CELL
        for chunk in column.chunks
    )


def _longest_cell(column: pa.Array) -> int:
    kind = column.type
    if kind.num_fields:
        return max(
            map(_longest_cell, column.flatten() if pa.types.is_struct(kind) else [column.values])
        )
    is_text = kind in (pa.string(), pa.binary(), pa.json_())
    return int(buffers.lengths_of(column).max(initial=0)) if is_text else 0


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
    return data[len(MAGIC) : start], data[start:-8].to_pybytes()

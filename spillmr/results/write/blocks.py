"""A result's tables as the bytes of its files, a block at a time."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

import msgspec
import numpy as np

from spillmr.codec import buffers
from spillmr.results.formats import LINES, csv_header, empty_texts
from spillmr.results.manifest import RowTypes, part_name
from spillmr.results.remote import Note
from spillmr.results.survey import Columns
from spillmr.results.table import Table
from spillmr.results.write.pairs import Pairs
from spillmr.results.write.piece import Piece
from spillmr.system import tuning
from spillmr.system.compression import compressed


class Block(msgspec.Struct):
    """Rows of a table."""

    start: int
    stop: int
    piece: Piece
    types: RowTypes
    unpacked: int = 0
    """Its size before compression, if it is compressed lines."""


class Formatter:
    """Columns at the positions `in_folders` are left out of the files."""

    def __init__(
        self, form: str, compression: str | None, columns: Columns, in_folders: Sequence[int] = ()
    ) -> None:
        self.form, self.columns, self._in_folders = form, columns, in_folders
        self._compression, self._stored = compression, columns.without(in_folders)
        self.row_groups = None
        if form == "parquet":
            from spillmr.results.write.parquet import RowGroups

            self.row_groups = RowGroups(self._stored, compression)

    def part_name(self, number: int) -> str:
        return part_name(number, self.form, None if self.row_groups else self._compression)

    def note(self) -> Note:
        """For a job that is given one folder of a result, or some of its files."""
        if self.form == "tsv" and self._in_folders:
            return Note("tsv", tuple(self._stored.names))
        return Note("csv" if self.form == "csv" else "")

    def header(self) -> bytes:
        """What comes before a file's lines."""
        return (
            compressed(csv_header(self._stored), self._compression) if self.form == "csv" else b""
        )

    def empty_file(self) -> bytes:
        """Of lines. No bytes at all would not be gzip or zstd."""
        return compressed(b"", self._compression)

    def cut(self, batches: Iterable[Pairs]) -> Iterator[Pairs]:
        """Into the pairs of each table."""
        step = self.row_groups.most_rows if self.row_groups else 1 << 62
        if self.columns.has_dicts:
            step = min(step, tuning.MOST_PADDED_CELLS // len(self.columns.names) + 1)
        for pairs in batches:
            if len(pairs.keys) <= step:
                yield pairs
            else:
                for at in range(0, len(pairs.keys), step):
                    yield Pairs(*(None if each is None else each[at : at + step] for each in pairs))
            del pairs  # Or two batches would be held while the next is made.

    def table(self, pairs: Pairs) -> Table:
        return self.columns.table(pairs.keys, pairs.values, self.form)

    def piece(self, table: Table) -> Piece:
        """All of its rows, for a file that has no index."""
        if self.row_groups:
            return next(self.row_groups.pieces(table, [0, table.size]))
        lines = LINES[self.form](table, self.columns)
        return Piece(compressed(buffers.bytes_of(lines), self._compression))

    def blocks(self, table: Table, starts: Iterable[int] = ()) -> Iterator[Block]:
        """A new one begins at each of `starts`."""
        stored = table.without(self._in_folders, self.columns.key_width)
        edges = sorted({0, *starts, table.size})
        if self.row_groups:
            pieces = self.row_groups.pieces(stored, edges)
            for start, stop in pairwise(edges):
                yield Block(start, stop, next(pieces), table.row_types(start, stop))
            return
        lines = LINES[self.form](stored, self._stored)
        data, offsets = buffers.bytes_of(lines), buffers.offsets_of(lines)
        offsets = offsets - offsets[0]
        cuts = offsets.searchsorted(np.arange(0, len(data), tuning.PART_BLOCK, dtype=np.int32))
        empties = empty_texts(self._stored.arrange(stored)) if self.form == "csv" else {}
        for start, stop in pairwise(sorted({*cuts.tolist(), *edges})):
            types, some = table.row_types(start, stop), data[offsets[start] : offsets[stop]]
            for at, (is_empty, has_nones) in empties.items():
                if len(rows := np.flatnonzero(is_empty[start:stop])):
                    types.empty[at] = rows.tolist() if has_nones else None
            piece = Piece(compressed(some, self._compression))
            yield Block(start, stop, piece, types, len(some) if self._compression else 0)

"""Copying a chunk to scratch uncompressed, for when its pages are too large to hold.

DuckDB writes pages of 100 MB, and pyarrow puts a column's first 1,024 values in its dictionary
however long they are. Arrow reads an uncompressed page in place, so from a mapped file it touches
only the values that it is asked for. It does copy a dictionary, so a large one is written out.
"""

import contextlib
import mmap
import os
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Self

import numpy as np

from spillmr.codec import buffers
from spillmr.codec.buffers import Numbers
from spillmr.errors import RecordTooLargeError
from spillmr.inputs.formats.parquet.compression import UNCOMPRESSED, pieces_of, window
from spillmr.inputs.formats.parquet.pages import PLAIN, Body, Chunk, Page
from spillmr.inputs.formats.parquet.weights import dictionary_memory
from spillmr.system import fs, tuning
from spillmr.system.units import format_size


class ScratchFile:
    """A file that is added to and read from, and is deleted when it is closed."""

    def __init__(self, directory: str) -> None:
        if not directory:
            raise RecordTooLargeError("its pages need scratch space")
        self.directory, self.size = directory, 0
        with fs.writing_in(directory):
            self._file = tempfile.NamedTemporaryFile(prefix="pages-", dir=directory)  # noqa: SIM115

    def write(self, data: Any) -> None:
        # What was written at once is mapped at once, when any byte of it is touched.
        view, step = memoryview(data), tuning.BYTES_FOR_A_MAPPED_LEAF // 2
        with fs.writing_in(self.directory):
            for start in range(0, len(view), step):
                fs.write_all(self._file.fileno(), view[start : start + step])
        self.size += len(data)

    def read(self, offset: int, size: int) -> bytes:
        return os.pread(self._file.fileno(), size, offset)

    def mapped(self) -> mmap.mmap:
        return mmap.mmap(self._file.fileno(), self.size, access=mmap.ACCESS_READ)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with contextlib.suppress(FileNotFoundError):  # A failed run may have cleared scratch.
            self._file.close()


def unpack(chunk: Chunk, out: ScratchFile, room: int, largest_kept: int) -> Chunk:
    """The chunk as added to `out`. It keeps a dictionary that takes `largest_kept` at most."""
    start, keeps = out.size, dictionary_memory(chunk) <= largest_kept
    with contextlib.ExitStack() as stack:
        dictionary = None
        for page in chunk.pages:
            if page.is_dictionary and not keeps:
                body = _copy(chunk, page, stack.enter_context(ScratchFile(out.directory)), room)
                dictionary = _Dictionary(body, chunk.leaf.width, room)
            elif page.is_indexes and dictionary:
                with ScratchFile(out.directory) as staged:
                    dictionary.write_out(_copy(chunk, page, staged, room), out)
            else:
                out.write(page.header(page.size, page.encoding))
                _copy(chunk, page, out, room)
    size = out.size - start
    return replace(chunk, read=out.read, codec=UNCOMPRESSED, start=start, stored=size, size=size)


def _copy(chunk: Chunk, page: Page, out: ScratchFile, room: int) -> Body:
    chunk.verify(page)
    start = out.size
    for piece in chunk.pieces(page, room):
        out.write(piece)
        if out.size - start > page.size:
            break
    if out.size - start != page.size:
        raise ValueError("a page is not of the size that its header gives")
    return Body(chunk.leaf, page, window(out.read, start, page.size))


class _Dictionary:
    """Entries as they are stored, which is also how a plain page stores its values."""

    def __init__(self, body: Body, width: int, room: int) -> None:
        entries, size = body.page.values, body.page.size
        spare = room - entries * tuning.BYTES_TO_LOOK_UP_AN_ENTRY
        if spare < 0:
            raise RecordTooLargeError(f"a dictionary has {entries:,} entries")
        self._edges = np.zeros(entries + 1, np.int32)
        if width:
            self._edges[1:] = width
        else:
            found = 0
            for lengths in body.lengths():
                lengths = lengths[: entries - found]
                self._edges[1 + found : 1 + found + len(lengths)] = lengths + 4
                found += len(lengths)
        np.cumsum(self._edges, out=self._edges)
        if self._edges[-1] > size:
            raise ValueError("a dictionary is cut short")
        self._read = body.read
        fits = size <= spare // 2
        self._held = buffers.binary_from(body.read(0, size), self._edges) if fits else None

    def write_out(self, body: Body, out: ScratchFile) -> None:
        """Write a page of indexes as a plain page."""
        entries, levels = len(self._edges) - 1, body.values_start
        size = levels + sum(int(self._sizes(some).sum()) for some in body.indexes(entries))
        if size > buffers.LARGEST_OFFSET:
            raise RecordTooLargeError(f"a page of a large dictionary makes {format_size(size)}")
        out.write(body.page.header(size, PLAIN))
        for piece in pieces_of(body.read, 0, levels):
            out.write(piece)
        for indexes in body.indexes(entries):
            cuts = (
                np.flatnonzero(np.diff(self._sizes(indexes).cumsum() // tuning.PARQUET_PAGE_PIECE))
                + 1
            )
            for some in np.split(indexes, cuts):
                for piece in self._entries(some):
                    out.write(piece)

    def _sizes(self, indexes: Numbers) -> Numbers:
        return (self._edges.take(indexes + 1) - self._edges.take(indexes)).astype(np.int64)

    def _entries(self, indexes: Numbers) -> Iterator[Any]:
        if self._held is not None:
            yield buffers.bytes_of(self._held.take(indexes))
            return
        starts, sizes = self._edges.take(indexes).tolist(), self._sizes(indexes).tolist()
        # Only the first can be long.
        yield from pieces_of(self._read, starts[0], sizes[0])
        yield b"".join(map(self._read, starts[1:], sizes[1:]))

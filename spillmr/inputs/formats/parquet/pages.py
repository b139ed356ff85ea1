"""A chunk's pages, and as much of their contents as tells what their rows weigh."""

import struct
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from spillmr.codec import thrift
from spillmr.codec.buffers import Numbers
from spillmr.inputs.formats.parquet import footers
from spillmr.inputs.formats.parquet.compression import (
    UNCOMPRESSED,
    Read,
    decompressed,
    pieces_of,
    window,
)
from spillmr.system import tuning
from spillmr.system.units import KIB, MIB

_DATA, _DICTIONARY, _DATA_V2 = 0, 2, 3
_DETAILS_FIELD = {_DATA: 5, _DICTIONARY: 7, _DATA_V2: 8}
PLAIN, _PLAIN_DICTIONARY, _RLE, _BIT_PACKED = 0, 2, 3, 4
_DELTAS, DELTA_LENGTHS, DELTA_PREFIXES, _INDEXES = 5, 6, 7, 8
_WIDTHS = {"BOOLEAN": 1, "INT32": 4, "INT64": 8, "INT96": 12, "FLOAT": 4, "DOUBLE": 8}
_LARGEST_HEADER = 16 * MIB
_length_at = struct.Struct("<I").unpack_from


class Leaf(NamedTuple):
    number: int
    physical_type: str
    width: int
    """A value's stored size, or 0 if that varies."""
    deepest_repetition: int
    deepest_definition: int

    @classmethod
    def of(cls, number: int, column: pq.ColumnSchema) -> "Leaf":
        kind = column.physical_type
        width = column.length if kind == "FIXED_LEN_BYTE_ARRAY" else _WIDTHS.get(kind, 0)
        return cls(number, kind, width, column.max_repetition_level, column.max_definition_level)


class Page(NamedTuple):
    kind: int
    details: thrift.Struct
    start: int
    """Where its body is."""
    stored: int
    size: int
    checksum: int | None = None

    @property
    def values(self) -> int:
        """Nulls and empty lists count too."""
        return self.details[1]

    @property
    def encoding(self) -> int:
        return self.details[4 if self.kind == _DATA_V2 else 2]

    @property
    def is_dictionary(self) -> bool:
        return self.kind == _DICTIONARY

    @property
    def is_indexes(self) -> bool:
        return not self.is_dictionary and self.encoding in (_PLAIN_DICTIONARY, _INDEXES)

    def header(self, size: int, encoding: int) -> bytes:
        """For this page uncompressed, and without its statistics."""
        details = {number: value for number, value in self.details.items() if type(value) is int}
        details[4 if self.kind == _DATA_V2 else 2] = encoding
        fields = {1: self.kind, 2: size, 3: size, _DETAILS_FIELD[self.kind]: details}
        return thrift.encode(fields).data


def range_of(chunk: pq.ColumnChunkMetaData) -> tuple[int, int]:
    """Its offset and its stored size."""
    start = chunk.data_page_offset
    return min(start, chunk.dictionary_page_offset or start), chunk.total_compressed_size


@dataclass
class Chunk:
    leaf: Leaf
    read: Read
    codec: str
    start: int
    values: int
    stored: int
    size: int
    shares_prefixes: bool

    @classmethod
    def of(cls, leaf: Leaf, metadata: pq.ColumnChunkMetaData, source: pa.NativeFile) -> "Chunk":
        def read(offset: int, size: int) -> bytes:
            return source.read_at(size, offset)

        start, stored = range_of(metadata)
        sizes = stored, metadata.total_uncompressed_size
        shares = not leaf.width and "DELTA_BYTE_ARRAY" in metadata.encodings
        return cls(leaf, read, metadata.compression, start, metadata.num_values, *sizes, shares)

    @cached_property
    def pages(self) -> list[Page]:
        return list(self._pages())

    @cached_property
    def dictionary(self) -> Page | None:
        first = next(self._pages(), None)
        return first if first and first.is_dictionary else None

    @cached_property
    def longest_entry(self) -> int:
        """Of the dictionary, if there is one and its entries vary in size."""
        page = None if self.leaf.width else self.dictionary
        return greatest(self.body(page).lengths()) if page else 0

    def _pages(self) -> Iterator[Page]:
        at, left = self.start, self.values
        while left > 0:
            header, at = self._header_at(at)
            if min(header[2], header[3]) < 0:
                raise ValueError("a page's size is negative")
            if field := _DETAILS_FIELD.get(header[1]):
                page = Page(header[1], header[field], at, header[3], header[2], header.get(4))
                yield page
                left -= 0 if page.is_dictionary else page.values
            at += header[3]

    def _header_at(self, at: int) -> tuple[thrift.Struct, int]:
        left = self.start + self.stored - at  # What lies beyond may not have been fetched.
        size = left if 0 < left < KIB // 2 else KIB // 2
        while True:
            reader = thrift.Reader(self.read(at, size))
            try:
                return reader.struct(), at + reader.at
            except IndexError:
                if size >= _LARGEST_HEADER:
                    raise
                size *= 8

    def verify(self, page: Page) -> None:
        if page.checksum is not None:
            found = 0
            for piece in pieces_of(self.read, page.start, page.stored):
                found = zlib.crc32(piece, found)
            if found != page.checksum % (1 << 32):
                raise ValueError("a page's checksum is wrong")

    def pieces(self, page: Page, room: int) -> Iterator[bytes]:
        """A page's body, decompressed."""
        bare = 0
        if page.kind == _DATA_V2:
            bare = page.details[5] + page.details[6] if page.details.get(7, True) else page.size
            yield from pieces_of(self.read, page.start, bare)
        rest = window(self.read, page.start + bare, page.stored - bare)
        yield from decompressed(rest, page.stored - bare, page.size - bare, self.codec, room)

    def body(self, page: Page) -> "Body":
        """Held in memory if it was compressed."""
        if self.codec == UNCOMPRESSED:
            return Body(self.leaf, page, window(self.read, page.start, page.size))
        data = b"".join(self.pieces(page, page.stored + page.size))
        return Body(self.leaf, page, lambda offset, size: data[offset : offset + size])


class Body:
    """A page's repetition levels, definition levels and values."""

    def __init__(self, leaf: Leaf, page: Page, read: Read) -> None:
        self.page, self.read, self._leaf = page, read, leaf
        self.values_start = 0
        if page.kind == _DATA_V2:
            self._repetitions = self._next(page.details[6])
            self._definitions = self._next(page.details[5])
        elif page.kind == _DATA:
            self._repetitions = self._levels(leaf.deepest_repetition, page.details[4])
            self._definitions = self._levels(leaf.deepest_definition, page.details[3])

    def _next(self, size: int) -> bytes:
        self.values_start += size
        return self.read(self.values_start - size, size)

    def _levels(self, deepest: int, encoding: int) -> bytes:
        if not deepest:
            return b""
        if encoding == _BIT_PACKED:  # The same as one packed run, but for its head.
            groups, size = -(-self.page.values // 8), self.page.values * deepest.bit_length()
            packed = self._next(-(-size // 8)).ljust(groups * deepest.bit_length(), b"\0")
            return thrift.varint(groups << 1 | 1) + packed
        return self._next(int.from_bytes(self._next(4), "little"))

    def _decoded(self, levels: bytes, deepest: int) -> Iterator[Numbers]:
        data = bytes([deepest.bit_length()]) + levels
        return _integers(data, self.page.values, _INDEXES, deepest + 1)

    def repetitions(self) -> Iterator[Numbers]:
        """A level for each value, which is 0 if it starts a row."""
        return self._decoded(self._repetitions, self._leaf.deepest_repetition)

    def presence(self) -> Iterator[Numbers]:
        """For each value of a leaf that may have nulls, whether it is stored."""
        deepest = self._leaf.deepest_definition
        return (levels == deepest for levels in self._decoded(self._definitions, deepest))

    def indexes(self, entries: int) -> Iterator[Numbers]:
        """The dictionary entry of each value that is not null."""
        present = self.page.values
        if self._leaf.deepest_definition:
            present = sum(int(np.count_nonzero(some)) for some in self.presence())
        return _integers(self.read(self.values_start, self.page.size), present, _INDEXES, entries)

    def leading_deltas(self) -> Iterator[Numbers]:
        """The values' lengths, or the lengths of the prefixes that they share."""
        data = self.read(self.values_start, 9 * self.page.values + 64 * KIB)
        if not data:
            return iter(())
        reader = thrift.Reader(data)
        _, _, count = (reader.varint() for _ in range(3))
        return _integers(data, min(count, self.page.values), _DELTAS)

    def lengths(self) -> Iterator[Numbers]:
        """Those of plain values of varying size, each of which is stored after its length."""
        at = self.values_start
        while len(data := self.read(at, tuning.PARQUET_PAGE_PIECE)) >= 4:
            lengths = _short_lengths(data)
            if not len(lengths):
                lengths = _any_lengths(data)
            at += int(lengths.sum()) + 4 * len(lengths)
            if at > self.page.size:
                raise ValueError("a value is longer than its page")
            yield lengths


def greatest(numbers: Iterable[Numbers]) -> int:
    return max((int(some.max()) for some in numbers), default=0)


def _any_lengths(data: bytes) -> Numbers:
    lengths, at, last = [], 0, len(data) - 4
    while at <= last:
        (length,) = _length_at(data, at)
        lengths.append(length)
        at += length + 4
    return np.array(lengths, np.int64)


def _short_lengths(data: bytes) -> Numbers:
    """`_any_lengths` without a loop, for text: a length under 256 ends with three zero bytes.

    Gives none unless each length that is found so leads to the next.
    """
    raw = np.frombuffer(data, np.uint8)
    zero = np.append(raw == 0, False)
    starts = np.flatnonzero(zero[1:-3] & zero[2:-2] & zero[3:-1] & ~zero[4:])
    lengths = raw.take(starts).astype(np.int64)
    is_chain = len(starts) and not starts[0] and (np.diff(starts) == lengths[:-1] + 4).all()
    return lengths if is_chain else lengths[:0]


def _integers(data: bytes, count: int, encoding: int, entries: int = 0) -> Iterator[Numbers]:
    """Encoded integers, which Arrow decodes when they are dressed as a file of one column."""
    if not count:
        return
    pieces = [footers.MAGIC]
    if entries:
        dictionary = Page(_DICTIONARY, {1: entries}, 0, 0, 0)
        pieces += [dictionary.header(4 * entries, PLAIN), np.arange(entries, dtype="<i4").tobytes()]
    pieces += [Page(_DATA, {1: count, 3: _RLE, 4: _RLE}, 0, 0, 0).header(len(data), encoding), data]
    file = b"".join(pieces)
    del pieces  # They would double the page while it is decoded.
    extent = footers.Extent("INT32", count, len(footers.MAGIC), len(file) - len(footers.MAGIC))
    schema = [{4: b"schema", 5: 1}, {1: 1, 3: 0, 4: b"required_int32"}]
    metadata = footers.one_group(schema, count, [extent])
    parquet = pq.ParquetFile(pa.BufferReader(file), metadata=metadata, pre_buffer=False)
    for batch in parquet.iter_batches(1 << 16, use_threads=False):
        yield batch.column(0).to_numpy()

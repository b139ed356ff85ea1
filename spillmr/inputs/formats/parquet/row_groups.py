"""A row group as batches of about one size, read in a quarter of a worker's share."""

import mmap
from array import array
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from itertools import pairwise
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from spillmr.codec.columns import cut_by_size
from spillmr.errors import RecordTooLargeError
from spillmr.inputs.batch import record_batch
from spillmr.inputs.formats.parquet import footers
from spillmr.inputs.formats.parquet.pages import Chunk, Leaf, range_of
from spillmr.inputs.formats.parquet.unpacking import ScratchFile, unpack
from spillmr.inputs.formats.parquet.weights import (
    Steps,
    Stretch,
    dictionary_memory,
    resident,
    stretches,
)
from spillmr.system import tuning
from spillmr.system.units import MIB, clamp, format_size

_ROWS_FOR_EACH_ENTRY, _LONGEST_ENCODED = 4, 256


class Room(NamedTuple):
    share: int
    batch: int
    row: int
    scratch: str

    @property
    def pages(self) -> int:
        return self.share // 4

    @property
    def step(self) -> int:
        return self.share // 8

    @property
    def fetched(self) -> int:
        """For a remote file: once for the chunks being read, and once for those to come."""
        return self.share // 16


@dataclass
class _Lane:
    """Whole columns that are read together."""

    chunks: list[Chunk]
    weights: list[list[Stretch]]
    """Each chunk's. Empty if the lane is one column that must be unpacked."""
    memory: int


def open_with(
    source: pa.NativeFile, metadata: pq.FileMetaData | None, encoded: Sequence[int] | None = None
) -> pq.ParquetFile:
    """`encoded` are the leaves that keep their dictionaries."""
    # Without pre-buffering, memory depends on a page's size and not on a row group's.
    return pq.ParquetFile(
        source,
        metadata=metadata,
        buffer_size=0 if isinstance(source, pa.BufferReader) else tuning.PARQUET_READ_BUFFER,
        pre_buffer=False,
        read_dictionary=encoded,
        coerce_int96_timestamp_unit="us",  # For nested ones; see `raw_values` for the others.
        page_checksum_verification=True,
    )


def leaves_under(
    parquet: pq.ParquetFile, paths: Container[tuple[str, ...]]
) -> Iterator[tuple[int, list[str]]]:
    """The number and the whole path of each leaf that one of the paths leads to."""
    for number, path in enumerate(parquet.reader.column_paths):
        if any(tuple(path[:depth]) in paths for depth in range(1, len(path) + 1)):
            yield number, path


class GroupReader:
    """Reads some columns of a file. `RecordTooLargeError` says only what is too large."""

    def __init__(
        self,
        source: pa.NativeFile,
        parquet: pq.ParquetFile,
        paths: list[tuple[str, ...]],
        room: Room,
        footer: bytes | None = None,
        compact: bool = False,
    ) -> None:
        """A path is a column's name, or leads on to a struct's field.

        `footer` is the one that `parquet` was opened with, if that is not the file's own.
        """
        self._footer, self._compact = footer, compact
        self._encoding = lru_cache(1)(partial(open_with, source, parquet.metadata))
        names = dict.fromkeys(path[0] for path in paths)
        self._source, self._parquet, self._room = source, parquet, room
        self._types = {field.name: field.type for field in parquet.schema_arrow}
        # A struct may have any number of fields, so each counts as a column.
        structs = {name for name in names if _has_distinct_fields(self._types[name])}
        leaves: dict[str, dict[str, list[Leaf]]] = {name: defaultdict(list) for name in names}
        for number, (name, *rest) in leaves_under(parquet, set(paths)):
            leaf = Leaf.of(number, parquet.schema.column(number))
            leaves[name][rest[0] if name in structs else ""].append(leaf)
        self._columns = [column for fields in leaves.values() for column in fields.values()]
        self._slight = room.step // max(sum(map(len, self._columns)), 1)

    def ranges(self, group: int) -> list[tuple[int, int]]:
        """Where the chunks lie that `batches` will read."""
        metadata = self._parquet.metadata.row_group(group)
        return [range_of(metadata.column(leaf.number)) for some in self._columns for leaf in some]

    def batches(self, group: int) -> Iterator[pa.RecordBatch]:
        metadata = self._parquet.metadata.row_group(group)
        rows, lanes = metadata.num_rows, self._lanes(metadata)
        if not lanes:
            for start in range(0, rows, tuning.MOST_PARQUET_ROWS):
                yield record_batch([], [], min(rows - start, tuning.MOST_PARQUET_ROWS))
        elif len(lanes) == 1 and (encoded := self._worth_keeping_encoded(lanes[0], rows)):
            parquet = self._encoding(tuple(chunk.leaf.number for chunk in encoded))
            hidden = sum(chunk.longest_entry for chunk in encoded)
            yield from self._steps(parquet, group, lanes[0], self._room.batch, hidden)
        elif len(lanes) == 1:
            yield from self._read(lanes[0], group, self._room.batch)
        else:
            yield from self._sized(self._through_scratch(lanes, group), self._room.batch)

    def _worth_keeping_encoded(self, lane: _Lane, rows: int) -> list[Chunk]:
        """Text with few different values. Arrow copies the dictionary into every batch."""
        if not (self._compact and lane.weights):
            return []
        paths, room = self._parquet.reader.column_paths, self._room.batch // len(lane.chunks)
        encoded = [
            chunk
            for chunk in lane.chunks
            if self._types[paths[chunk.leaf.number][0]] == pa.string()
            and _has_small_dictionary(chunk, rows, room)
        ]
        # These batches are not cut to size afterwards, so no other column may be heavy.
        varying = [c for c in lane.chunks if c.leaf.deepest_repetition or not c.leaf.width]
        return encoded if len(encoded) == len(varying) else []

    def _lanes(self, group: pq.RowGroupMetaData) -> list[_Lane]:
        lanes, room = [_Lane([], [], 0)], self._room.pages
        for leaves in self._columns:
            chunks = [Chunk.of(leaf, group.column(leaf.number), self._source) for leaf in leaves]
            column = _Lane(chunks, [], sum(resident(chunk, self._slight) for chunk in chunks))
            if column.memory <= room:
                self._weigh(column, group.num_rows)
            if column.memory > room:
                lanes.insert(0, _Lane(chunks, [], column.memory))
            elif lanes[-1].memory + column.memory > room:
                lanes.append(column)
            else:
                lanes[-1].chunks += chunks
                lanes[-1].weights += column.weights
                lanes[-1].memory += column.memory
        return [lane for lane in lanes if lane.chunks]

    def _weigh(self, column: _Lane, rows: int) -> None:
        heavy = min(self._room.step // 2 // len(column.chunks), self._room.row)
        for chunk in column.chunks:
            weights = stretches(chunk, rows, self._slight, heavy)
            self._check_row(max((stretch.largest_row for stretch in weights), default=0))
            column.weights.append(weights)
            column.memory += max((stretch.lump for stretch in weights), default=0)

    def _check_row(self, size: int) -> None:
        if size > self._room.row:
            raise RecordTooLargeError(f"a row takes {format_size(size)}")

    def _read(self, lane: _Lane, group: int, size: int) -> Iterator[pa.RecordBatch]:
        if lane.weights:
            return self._sized(self._steps(self._parquet, group, lane, size), size)
        rows = self._parquet.metadata.row_group(group).num_rows
        return self._sized(self._unpacked(lane.chunks, rows, size), size)

    def _steps(
        self, parquet: pq.ParquetFile, group: int, lane: _Lane, size: int, hidden: int = 0
    ) -> Iterator[pa.RecordBatch]:
        """Pieces of about `size`, but smaller wherever the rows ahead may be much heavier.

        `hidden` is what each row would gain if its dictionaries were decoded.
        """
        steps = Steps(lane.weights, self._room.step)
        rows = parquet.metadata.row_group(group).num_rows
        per_row = sum(chunk.size + 8 * chunk.values for chunk in lane.chunks) / rows
        leaves, row = [chunk.leaf.number for chunk in lane.chunks], 0
        while row < rows:
            step = steps.at(
                row,
                clamp(int(size / (per_row + hidden)), 1, min(rows - row, tuning.MOST_PARQUET_ROWS)),
            )
            if not row:
                pieces = parquet.reader.iter_batches(step, [group], leaves, use_threads=False)
            parquet.reader.set_batch_size(step)  # Arrow looks it up before each batch.
            if (piece := next(pieces, None)) is None:
                raise ValueError("a row group has fewer rows than the footer says")
            row, per_row = row + len(piece), piece.get_total_buffer_size() / len(piece) + 8
            yield piece
            del piece  # One step's rows at a time.

    def _unpacked(self, chunks: list[Chunk], rows: int, size: int) -> Iterator[pa.RecordBatch]:
        room = self._room
        with ScratchFile(room.scratch) as file:
            file.write(footers.MAGIC)
            kept = room.pages // 2 // len(chunks)
            chunks = [unpack(chunk, file, room.share // 2, kept) for chunk in chunks]
            memory = sum(
                dictionary_memory(chunk) + tuning.BYTES_FOR_A_MAPPED_LEAF for chunk in chunks
            )
            lane = _Lane(chunks, [], memory)
            self._weigh(lane, rows)
            if lane.memory > room.share // 2:
                raise RecordTooLargeError(f"one column's pages take {format_size(lane.memory)}")
            mapped = file.mapped()
            parquet = open_with(pa.BufferReader(pa.py_buffer(mapped)), self._describe(chunks, rows))
            for piece in self._steps(parquet, 0, lane, size):
                mapped.madvise(mmap.MADV_DONTNEED)
                yield piece
                del piece  # One step's rows at a time.

    @cached_property
    def _stored_schema(self) -> object:
        return footers.schema_in(self._footer or footers.read_footer(self._source))

    def _describe(self, chunks: list[Chunk], rows: int) -> pq.FileMetaData:
        extents = [footers.Extent(column.physical_type) for column in self._parquet.schema]
        for chunk in chunks:
            extent = footers.Extent(chunk.leaf.physical_type, chunk.values, chunk.start, chunk.size)
            extents[chunk.leaf.number] = extent
        notes = self._parquet.metadata.metadata
        return footers.one_group(self._stored_schema, rows, extents, notes)

    def _sized(self, pieces: Iterable[pa.RecordBatch], size: int) -> Iterator[pa.RecordBatch]:
        """The same rows, with small pieces joined and large ones cut."""
        held: list[pa.RecordBatch] = []
        weight = rows = 0
        for piece in pieces:
            more = piece.get_total_buffer_size()
            if held and (weight + more > size or rows + len(piece) > tuning.MOST_PARQUET_ROWS):
                yield _joined(held)
                weight = rows = 0
            if more > 2 * size:
                for start, stop in cut_by_size(piece, size, tuning.MOST_PARQUET_ROWS):
                    if stop - start == 1:
                        self._check_row(piece.slice(start, 1).nbytes)
                    yield piece.slice(start, stop - start)
            else:
                held.append(piece)
                weight, rows = (
                    weight + more + tuning.BYTES_FOR_A_PARQUET_ARRAY * piece.num_columns,
                    rows + len(piece),
                )
            del piece  # Once joined, its rows would be held twice.
            if weight >= size // 2:
                yield _joined(held)
                weight = rows = 0
        if held:
            yield _joined(held)

    def _through_scratch(self, lanes: list[_Lane], group: int) -> Iterator[pa.RecordBatch]:
        """Each lane is decoded into scratch, and then all are read back side by side."""
        size = min(self._room.step, 8 * MIB) // len(lanes)
        with ScratchFile(self._room.scratch) as file:
            saved = [_Saved(self._read(lane, group, size), file) for lane in lanes]
            while rows := min(lane.top_up(size // 2) for lane in saved):
                yield self._side_by_side([lane.take(rows) for lane in saved])

    def _side_by_side(self, pieces: list[pa.RecordBatch]) -> pa.RecordBatch:
        parts = defaultdict(list)
        for piece in pieces:
            for name, column in zip(piece.schema.names, piece.columns, strict=True):
                parts[name].append(column)
        columns = [_whole(some, self._types[name]) for name, some in parts.items()]
        return record_batch(columns, list(parts), len(pieces[0]))


def _has_small_dictionary(chunk: Chunk, rows: int, room: int) -> bool:
    """Arrow adds the values of any plain pages to it, so a large chunk must have none."""
    page = chunk.dictionary
    if not page or page.values * _ROWS_FOR_EACH_ENTRY > rows or page.size > room:
        return False
    stays_small = chunk.size <= room or all(each.is_indexes for each in chunk.pages[1:])
    return stays_small and chunk.longest_entry <= _LONGEST_ENCODED


def _has_distinct_fields(kind: pa.DataType) -> bool:
    return pa.types.is_struct(kind) and len(set(kind.names)) == kind.num_fields


def _whole(parts: list[pa.Array], kind: pa.DataType) -> pa.Array:
    """A column, from itself or from structs that each have some of its fields."""
    if len(parts) == 1:
        return parts[0]
    fields = {name: part.field(name) for part in parts for name in part.type.names}
    present = [field.with_type(fields[field.name].type) for field in kind if field.name in fields]
    children = [fields[field.name] for field in present]
    return pa.StructArray.from_arrays(children, fields=present, mask=parts[0].is_null())


def _joined(held: list[pa.RecordBatch]) -> pa.RecordBatch:
    """Empties `held`."""
    batch = held[0] if len(held) == 1 else pa.concat_batches(held)
    held.clear()
    return batch


class _Saved:
    """A lane's rows, in scratch."""

    def __init__(self, batches: Iterable[pa.RecordBatch], file: ScratchFile) -> None:
        edges = array("q", [file.size])
        for batch in batches:
            file.write(batch.serialize())
            edges.append(file.size)
            schema = batch.schema
            del batch  # Before the next is decoded.
        self._batches = (
            pa.ipc.read_record_batch(pa.py_buffer(file.read(start, stop - start)), schema)
            for start, stop in pairwise(edges)
        )
        self._held = next(self._batches)

    def top_up(self, size: int) -> int:
        """Hold `size` bytes if so many are left, and tell how many rows that is."""
        while not len(self._held) or self._held.nbytes < size:
            if (more := next(self._batches, None)) is None:
                break
            self._held = pa.concat_batches([self._held, more]) if len(self._held) else more
        return len(self._held)

    def take(self, rows: int) -> pa.RecordBatch:
        taken, self._held = self._held.slice(0, rows), self._held.slice(rows)
        return taken

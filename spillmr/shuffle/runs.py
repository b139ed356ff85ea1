"""The spill format: one sequence of bytes that holds a run for each partition.

    run 0: blocks, index | run 1: blocks, index | ... | directory

A block is an Arrow record batch, lz4-compressed unless that saves little. A run's index lists its
schemas and its blocks, each with a checksum and its first key. The directory has a fixed-width
entry per partition, so a reducer reads only what is its own, however many reducers there are.
A long run's blocks are listed in *pages*, just before an index that lists only those, so that the
same holds when the reducers share one run by ranges of keys.
"""

import struct
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, pairwise
from math import inf
from operator import attrgetter
from typing import Any, TypeVar

import lz4.block
import msgspec
import pyarrow as pa
from xxhash import xxh3_64_intdigest

from spillmr.errors import DamagedError
from spillmr.job.policies import Store
from spillmr.shuffle.read_ahead import DistantRun, Fetch, Plan, at_once
from spillmr.shuffle.rows import Rows
from spillmr.shuffle.stores import InObjects, InOneObject, LocalDisk, place_of, store_at
from spillmr.system import fs, tuning

T = TypeVar("T")

INDEXED_KEY_BYTES = 256
"""An index keeps this much of a block's first key: a lower bound of the block's keys."""

_ENTRY = struct.Struct("<QQQ")  # A run index's offset, size and checksum.


class Block(msgspec.Struct, array_like=True, gc=False):
    offset: int
    size: int
    raw_size: int
    checksum: int
    schema: int
    rows: int
    first_key: bytes


class _Page(msgspec.Struct, array_like=True, gc=False):
    offset: int
    size: int
    checksum: int
    first_key: bytes


class RunIndex(msgspec.Struct, array_like=True):
    schemas: list[bytes]
    blocks: list[Block]
    pages: list[_Page] = []
    """In place of `blocks`, as it is stored."""


_decode_index = msgspec.msgpack.Decoder(RunIndex).decode
_decode_page = msgspec.msgpack.Decoder(list[Block]).decode


class Spill(msgspec.Struct):
    """A finished spill."""

    handle: Any = None
    size: int = 0
    raw_size: int = 0
    rows: int = 0
    runs: int = 0
    partitions: int = 0
    heaviest_block: int = 0
    last_filled: int = -1
    """The highest partition that has any rows."""


@dataclass(frozen=True)
class Storage:
    """Where and how spills are written."""

    store: Store
    scratch: str
    """A local directory, which other processes may be unable to see."""
    block_bytes: int
    saves_disk: bool = True
    """False if the runs will fit the page cache."""
    prefix: str | None = None
    """The run's place in an object store, if its scratch is there."""
    read_ahead: int = 0
    """The bytes that one merge may hold of runs in an object store."""

    @property
    def shared(self) -> str:
        """Where to put a file for another process."""
        return self.prefix or self.scratch

    @property
    def is_distant(self) -> bool:
        return isinstance(self.store, InObjects)

    def on_disk(self) -> "Storage":
        """In shared scratch, whichever store the run chose."""
        return replace(self, store=store_at(self.shared))

    def nearby(self) -> "Storage":
        """For spills that only this task will read."""
        return replace(self, store=LocalDisk()) if self.is_distant else self

    @contextmanager
    def together(self) -> Iterator["Storage"]:
        """For spills that are read only after this block, and are all deleted at once."""
        with ExitStack() as uploading:
            if isinstance(self.store, InObjects):
                yield replace(self, store=InOneObject(self.store.prefix, uploading))
            else:
                yield self

    def write(self, runs: Iterable[Iterable[Rows]]) -> Spill:
        ratio = (
            tuning.COMPRESSION_PAYS_BELOW
            if self.saves_disk or self.is_distant
            else tuning.CACHED_COMPRESSION_PAYS_BELOW
        )
        writer = _SpillWriter(self.block_bytes, ratio)
        writer.spill.handle = self.store.put(_in_large_writes(writer.chunks(runs)), self.scratch)
        return writer.spill

    def delete(self, spills: Iterable[Spill]) -> None:
        if self.is_distant:
            fs.remove_all({place_of(spill.handle)[0] for spill in spills})
            return
        for spill in spills:
            self.store.delete(spill.handle)

    def each(self, function: Callable[[Spill], T], spills: list[Spill]) -> Iterator[T]:
        """`map`, but a few at once where that spares waiting."""
        return (at_once if self.is_distant else map)(function, spills)

    def index(self, spill: Spill, partition: int) -> RunIndex:
        reader = _SpillReader(self.store, spill)
        return reader.index(partition, b"", None, tuning.SPILL_TAIL * self.is_distant)

    def run_sizes(self, spill: Spill) -> list[int]:
        """The stored bytes of each partition's run."""
        size = spill.partitions * _ENTRY.size
        directory = _SpillReader(self.store, spill).get(spill.size - size, size)
        ends = (offset + length for offset, length, _ in _ENTRY.iter_unpack(directory))
        return [end - start for start, end in pairwise([0, *ends])]

    def read_blocks(self, spill: Spill, index: RunIndex, blocks: list[Block]) -> Iterator[Rows]:
        return self._run(partial(_SpillReader(self.store, spill).fetches, index.schemas, blocks))

    def read(self, spill: Spill, partition: int = 0) -> Iterator[Rows]:
        """A run's blocks, in order."""
        return self._run(partial(_SpillReader(self.store, spill).plan, partition, b"", None))

    def read_between(self, spill: Spill, low: bytes, high: bytes | None) -> Iterator[Rows]:
        """The rows of a one-run spill with `low <= key < high`."""
        return self._run(partial(_SpillReader(self.store, spill).plan, 0, low, high))

    def _run(self, plan: Plan) -> Iterator[Rows]:
        return DistantRun(plan, self.read_ahead // 2) if self.is_distant else _on_demand(plan)


def _on_demand(plan: Plan) -> Iterator[Rows]:
    for fetch in plan(0):
        yield from fetch()


class _SpillReader(msgspec.Struct):
    """`most` is the bytes that one request may ask for. With 0, each thing is read by itself."""

    store: Store
    spill: Spill
    start: int = 0
    held: bytes = b""
    """The spill's bytes from `start`."""

    def get(self, offset: int, size: int) -> bytes:
        if offset + size > self.spill.size:
            raise _damaged(self.spill)
        if 0 <= (at := offset - self.start) <= len(self.held) - size:
            return self.held[at : at + size]
        if len(data := self.store.get(self.spill.handle, offset, size)) != size:
            raise _damaged(self.spill)
        return data

    def _hold(self, start: int, stop: int) -> None:
        self.start, self.held = start, self.get(start, stop - start)

    def _checked(self, offset: int, size: int, checksum: int) -> bytes:
        if xxh3_64_intdigest(data := self.get(offset, size)) != checksum:
            raise _damaged(self.spill)
        return data

    def index(self, partition: int, low: bytes, high: bytes | None, most: int) -> RunIndex:
        """With the blocks that may hold these keys, and perhaps some around them."""
        spill, tail = self.spill, min(most, tuning.SPILL_TAIL)
        at = spill.size - (spill.partitions - partition) * _ENTRY.size
        if tail and (spill.partitions == 1 or spill.size <= tail):
            self._hold(max(spill.size - tail, 0), spill.size)
        # A run starts where the index of the one before it ends.
        before = _ENTRY.size if partition else 0
        *previous, entry = _ENTRY.iter_unpack(self.get(at - before, before + _ENTRY.size))
        start, stop = sum(previous[0][:2]) if previous else 0, sum(entry[:2])
        if 0 < stop - start <= most and spill.partitions > 1:
            self._hold(start, stop)
        index = _decode_index(self._checked(*entry))
        if pages := index.pages[_reaching(index.pages, low, high)]:
            start, stop = pages[0].offset, pages[-1].offset + pages[-1].size
            listed = _SpillReader(self.store, spill, start, self.get(start, stop - start))
            for page in pages:
                index.blocks += _decode_page(listed._checked(page.offset, page.size, page.checksum))
        return index

    def plan(self, partition: int, low: bytes, high: bytes | None, most: int) -> Iterator[Fetch]:
        index = self.index(partition, low, high, most)
        blocks = index.blocks[_reaching(index.blocks, low, high)]
        return self.fetches(index.schemas, blocks, most, low, high)

    def fetches(
        self,
        schemas: list[bytes],
        blocks: list[Block],
        most: int,
        low: bytes = b"",
        high: bytes | None = None,
    ) -> Iterator[Fetch]:
        decoded = [pa.ipc.read_schema(pa.py_buffer(schema)) for schema in schemas]
        # The index shows that most blocks lie inside, which spares a look at their keys.
        inside_from, inside_to = bisect_left(blocks, low, key=_first_key), len(blocks)
        if high is not None:
            inside_to = bisect_left(blocks, high[:INDEXED_KEY_BYTES], key=_first_key) - 1

        def wanted(reader: _SpillReader, number: int) -> Rows:
            rows = reader._rows(blocks[number], decoded)
            return rows if inside_from <= number < inside_to else _rows_between(low, high, rows)

        def fetch(numbers: range) -> Iterator[Rows]:
            first, last = blocks[numbers[0]], blocks[numbers[-1]]
            size = last.offset + last.size - first.offset
            # A block may be twice its aim. One that is larger still is read only when it is due.
            held = self.get(first.offset, size) if size <= 2 * most else b""
            self.held = b""  # What came with the index can serve only the first range.
            reader = _SpillReader(self.store, self.spill, first.offset, held)
            return filter(len, (wanted(reader, number) for number in numbers))

        return (partial(fetch, numbers) for numbers in _in_ranges(blocks, most))

    def _rows(self, block: Block, schemas: list[pa.Schema]) -> Rows:
        data = self._checked(block.offset, block.size, block.checksum)
        if block.size != block.raw_size:
            data = lz4.block.decompress(data, block.raw_size)
        batch = pa.ipc.read_record_batch(pa.py_buffer(data), schemas[block.schema])
        return Rows(batch, block.raw_size)


_first_key = attrgetter("first_key")


def _reaching(entries: list[Block] | list[_Page], low: bytes, high: bytes | None) -> slice:
    """Those that may hold a key with `low <= key < high`."""
    start = max(bisect_left(entries, low[:INDEXED_KEY_BYTES], key=_first_key) - 1, 0)
    return slice(start, None if high is None else bisect_left(entries, high, key=_first_key))


def _in_ranges(blocks: list[Block], most: int) -> Iterator[range]:
    """The numbers of the blocks that end within `most` bytes of the first one's start."""
    start = 0
    while start < len(blocks):
        limit = blocks[start].offset + most if most else inf
        stop = bisect_right(blocks, limit, start + 1, key=lambda block: block.offset + block.size)
        yield range(start, stop)
        start = stop


def _rows_between(low: bytes, high: bytes | None, rows: Rows) -> Rows:
    key, every = rows.reader(), range(len(rows))
    begin = 0 if key(0) >= low else bisect_left(every, low, key=key)
    end = len(rows)
    if high is not None and key(end - 1) >= high:
        end = bisect_left(every, high, key=key)
    return rows.slice(begin, max(begin, end))


def _damaged(spill: Spill) -> DamagedError:
    name = spill.handle if isinstance(spill.handle, str) else "a spill"
    return DamagedError(f"checksum mismatch in {name}: scratch was damaged after it was written")


def _in_large_writes(chunks: Iterator[Any]) -> Iterator[memoryview]:
    """Join small chunks, since each write has a fixed cost. Large ones pass uncopied."""
    held: list[Any] = []
    size = 0
    for chunk in chunks:
        large = len(chunk) >= tuning.WRITE_BYTES // 16
        if held and (large or size >= tuning.WRITE_BYTES):
            yield memoryview(b"".join(held))
            held, size = [], 0
        if large:
            yield memoryview(chunk).cast("B")
        else:
            held.append(chunk)
            size += len(chunk)
        del chunk  # Or two very large rows would be held at once.
    yield memoryview(b"".join(held))


class _SpillWriter:
    def __init__(self, block_bytes: int, worthwhile_ratio: float) -> None:
        self.spill = Spill()
        self._block_bytes, self._worthwhile_ratio = block_bytes, worthwhile_ratio
        self._compression = tuning.Countdown()

    def chunks(self, runs: Iterable[Iterable[Rows]]) -> Iterator[Any]:
        spill, directory = self.spill, []
        for partition, run in enumerate(runs):
            index = RunIndex([], [])
            yield from chain.from_iterable(map(partial(self._blocks, index), run))
            if index.blocks:
                spill.runs += 1
                spill.last_filled = partition
            if len(index.blocks) > 2 * tuning.BLOCKS_IN_A_PAGE:
                yield from self._pages(index)
            encoded = msgspec.msgpack.encode(index)
            directory.append(_ENTRY.pack(spill.size, len(encoded), xxh3_64_intdigest(encoded)))
            spill.size += len(encoded)
            yield encoded
        spill.partitions = len(directory)
        spill.size += len(directory) * _ENTRY.size
        yield b"".join(directory)

    def _pages(self, index: RunIndex) -> Iterator[bytes]:
        blocks, index.blocks = index.blocks, []
        for start in range(0, len(blocks), tuning.BLOCKS_IN_A_PAGE):
            data = msgspec.msgpack.encode(blocks[start : start + tuning.BLOCKS_IN_A_PAGE])
            key = blocks[start].first_key
            index.pages.append(_Page(self.spill.size, len(data), xxh3_64_intdigest(data), key))
            self.spill.size += len(data)
            yield data

    def _blocks(self, index: RunIndex, rows: Rows) -> Iterator[Any]:
        schema = rows.batch.schema.serialize().to_pybytes()
        if schema not in index.schemas:
            index.schemas.append(schema)
        schema_number = index.schemas.index(schema)
        for block in rows.blocks(self._block_bytes):
            yield self._block(index, schema_number, block)

    def _block(self, index: RunIndex, schema_number: int, rows: Rows) -> Any:
        spill, raw = self.spill, rows.batch.serialize()
        data = self._compress(raw)
        first_key = rows.first_key(INDEXED_KEY_BYTES)
        count, checksum = len(rows), xxh3_64_intdigest(data)
        index.blocks.append(
            Block(spill.size, len(data), len(raw), checksum, schema_number, count, first_key)
        )
        spill.size += len(data)
        spill.raw_size += len(raw)
        spill.rows += count
        weight = (rows.size if rows.is_packed else len(raw)) + tuning.BYTES_TO_SORT_A_ROW * count
        spill.heaviest_block = max(spill.heaviest_block, weight)
        return data

    def _compress(self, raw: pa.Buffer) -> Any:
        """lz4 is slow on data that barely shrinks, so after such a block it rests for a while."""
        if len(raw) > tuning.LARGEST_COMPRESSED or self._compression.is_resting():
            return raw
        packed = lz4.block.compress(raw, store_size=False)
        if len(packed) > self._worthwhile_ratio * len(raw):
            self._compression.rest(tuning.COMPRESSION_REST)
        return packed if len(packed) < len(raw) else raw

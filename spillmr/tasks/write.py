"""Writing result pairs: as a part, or as a run for a later step or for formatting later."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, chain
from typing import NamedTuple

import pyarrow as pa

from spillmr.codec.columns import PICKLED, is_tagged, to_column
from spillmr.errors import DamagedError
from spillmr.results.keyless import keyless_table
from spillmr.results.spelt import as_cells
from spillmr.results.survey import Columns, Survey
from spillmr.results.table import Table
from spillmr.results.write.blocks import Block, Formatter
from spillmr.results.write.piece import Piece
from spillmr.results.write.writer import KeyOrder, Pairs, PartWriter, first_key, pieces_of
from spillmr.shuffle.merge import Merger
from spillmr.shuffle.rows import Rows, SortedRows
from spillmr.shuffle.runs import Spill, Storage
from spillmr.shuffle.stores import LocalDisk
from spillmr.system import fs, tuning
from spillmr.system.budget import Budget
from spillmr.system.units import KIB
from spillmr.tasks.sinks import Directory, File, NextStage, Sink, Stream
from spillmr.tasks.task import Progress, Report, Task, Work


@dataclass(kw_only=True)
class FormatWork(Work):
    """Turns runs of result pairs into parts, once the whole result's column types are known.

    A task's input is its runs, and whether they are sorted.
    """

    columns: Columns

    def run(self, task: Task, report: Report, progress: Progress) -> None:
        spills, in_order = task.input
        batches = read_pairs(chain.from_iterable(map(self.storage.read, spills)), in_order)
        Delivery(self, KeyOrder(in_order), report, self.columns).write(batches)


class Stretch(NamedTuple):
    """Consecutive rows of a result: those between two keys in all runs, or some runs' blocks."""

    spills: list[Spill]
    keys: tuple[bytes, bytes | None] | None = None
    share: tuple[int, int] = (0, 1)
    """Which of how many equal shares of the blocks."""

    def pairs(self, storage: Storage, budget: Budget) -> Iterator[Pairs]:
        if self.keys is None:
            return read_pairs(self._blocks(storage))
        runs = [storage.read_between(spill, *self.keys) for spill in self.spills]
        merged = Merger.within(budget, storage, self.spills, 2).merge(runs)
        return map(Pairs.of, map(SortedRows.gathered, merged))  # It holds no batch that it gave.

    def _blocks(self, storage: Storage) -> Iterator[Rows]:
        (number, count), total = self.share, sum(spill.raw_size for spill in self.spills)
        mine, at = range(total * number // count, total * (number + 1) // count), 0
        for spill in self.spills:
            if at < mine.stop and at + spill.raw_size > mine.start:
                index = storage.index(spill, 0)
                starts = accumulate((block.raw_size for block in index.blocks), initial=at)
                blocks = [
                    b for b, start in zip(index.blocks, starts, strict=False) if start in mine
                ]
                yield from storage.read_blocks(spill, index, blocks)
            at += spill.raw_size


@dataclass(kw_only=True)
class PiecesWork(Work):
    """Formats a `Stretch` of the one file or stream, and leaves its pieces as a run."""

    columns: Columns

    def run(self, task: Task, report: Report, progress: Progress) -> None:
        batches = task.input.pairs(self.storage, self.budget)
        pieces = pieces_of(batches, formatter_for(self.stage.sink, self.columns))
        _keep_as_run(_storage_of(self), pieces, report)


@dataclass(kw_only=True)
class PlaceWork(Work):
    """Copies runs of pieces into the one file. A task's input is its runs and its first byte.

    It leaves a run of what a Parquet file's footer must say of them.
    """

    columns: Columns
    path: str

    def run(self, task: Task, report: Report, progress: Progress) -> None:
        (spills, start), sink = task.input, self.stage.sink
        assert isinstance(sink, File)
        row_groups = formatter_for(sink, self.columns).row_groups

        def placed(file: fs.NewFile) -> Iterator[Piece]:
            for piece in map(Piece.of, chain.from_iterable(map(self.storage.read, spills))):
                if row_groups and piece.footer:
                    yield row_groups.footer.listing(piece.footer, file.size)
                file.write(piece.data)
                progress((file.size - start) / task.size)

        with fs.NewFile(self.path, sink.durable, at=start) as file:
            _keep_as_run(self.storage, placed(file), report)
        if file.size - start != task.size:
            raise DamagedError(f"{task.name} found other pieces in scratch than were written")


def formatter_for(sink: Sink, columns: Columns) -> Formatter:
    assert sink.format
    return Formatter(sink.format, sink.compression, columns)


def _storage_of(work: Work) -> Storage:
    """The last runs take about as much disk as the result will, so compression must pay at once."""
    if isinstance(work.stage.sink, NextStage) or not isinstance(work.storage.store, LocalDisk):
        return work.storage
    return replace(work.storage, saves_disk=False)


def _keep_as_run(storage: Storage, pieces: Iterable[Piece], report: Report) -> None:
    def counted(piece: Piece) -> Iterator[Rows]:
        report.piece_bytes += len(piece.data)
        return piece.as_rows()

    report.spills.append(storage.write([chain.from_iterable(map(counted, pieces))]))


def read_pairs(blocks: Iterable[Rows], in_order: bool = False) -> Iterator[Pairs]:
    """A run's pairs."""
    return map(partial(Pairs.of, with_key_bytes=in_order), worth_formatting(blocks))


def worth_formatting(blocks: Iterable[Rows]) -> Iterator[Rows]:
    """The same rows, in batches of that size."""
    held: list[Rows] = []
    size = 0

    def release() -> Rows:
        nonlocal size
        rows, size = Rows.concat(held), 0
        held.clear()
        return rows

    for rows in blocks:
        if held and not rows.batch.schema.equals(held[0].batch.schema):
            yield release()
        held.append(rows)
        # Pickles become objects many times their size.
        size += rows.batch.nbytes * (
            8 if rows.values.type == PICKLED or is_tagged(rows.values) else 1
        )
        # Its columns' headers outweigh a block's cells.
        if rows.values.type.num_fields >= tuning.WIDE:
            held[:] = [Rows.concat(held)]
        del rows  # So that `release` frees the blocks once it has joined them.
        if size >= tuning.FORMATTED_AT_ONCE:
            yield release()
    if held:
        yield release()


class Delivery:
    """Takes one task's result pairs to the stage's sink, and notes them in its report."""

    def __init__(
        self, work: Work, order: KeyOrder, report: Report, columns: Columns | None = None
    ) -> None:
        """With the `columns` of the whole result, any directory's part can be written."""
        self._sink = sink = work.stage.sink
        partitioning = work.stage.partitioning
        is_directory = isinstance(sink, Directory)
        is_ranged = partitioning is not None and partitioning.name == "range"
        if (is_ranged and not is_directory) or (columns and sink.keyless):
            order = KeyOrder(sorted=False)  # Nothing will merge these, or look a key up.
        order.is_looked_up = is_directory and not sink.keyless
        self._order, self._report, self._survey = order, report, Survey()
        self._columns, self._parts = columns, work.parts
        self.writes_a_part = (
            is_directory and sink.format != "null" and bool(columns or sink.is_direct)
        )
        # Each block has a cost for each column.
        block = min(len(sink.columns or ()) * KIB, tuning.FORMATTED_AT_ONCE // 2)
        self._storage = replace(_storage_of(work), block_bytes=max(work.storage.block_bytes, block))

    def write(self, batches: Iterable[Pairs]) -> None:
        """All of them."""
        with self.open() as write:
            write(batches)

    @contextmanager
    def open(self) -> Iterator[Callable[[Iterable[Pairs]], None]]:
        """A function to call with each next lot of them."""
        sink, report, order = self._sink, self._report, self._order
        if isinstance(sink, Directory) and self.writes_a_part:
            formatter = formatter_for(sink, self._columns or self._survey.layout(sink.columns))
            with (
                PartWriter(
                    self._parts, sink.durable, report.number, self._storage.scratch
                ) as writer,
                writer.part(formatter, order) as add,
            ):
                yield partial(self._into_a_part, formatter, add)
            report.part, report.rows_out = writer.written, writer.written.parts[0].records
        else:
            yield lambda batches: self._set_aside(map(self._conformed, batches))
        report.survey, report.sorted, report.placed = self._survey, order.sorted, order.placed

    def _into_a_part(
        self, formatter: Formatter, add: Callable[[Block, str], None], batches: Iterable[Pairs]
    ) -> None:
        is_surveyed = self._columns is not None
        for pairs in formatter.cut(batches) if is_surveyed else map(self._conformed, batches):
            table, key_bytes = formatter.table(pairs), self._order.observe(pairs)
            if not is_surveyed:
                self._survey.observe(table)
                formatter = formatter_for(self._sink, self._survey.layout(self._sink.columns))
            for block in formatter.blocks(table):
                add(block, first_key(key_bytes, block.start))
            del pairs, table, key_bytes, block  # Or two batches would be held at once.

    def _conformed(self, pairs: Pairs) -> Pairs:
        if self._sink.format != "null" and not (
            self._sink.format == "tsv" and self._sink.is_direct
        ):
            pairs = pairs._replace(values=as_cells(pairs.keys, pairs.values))
        if self._sink.keyless or not (self._sink.declared and self._sink.columns):
            return pairs
        keys, values = self._sink.declared.conform(pairs.keys, pairs.values, self._sink.columns)
        return Pairs(keys, values, pairs.key_bytes if keys is pairs.keys else None)

    def _set_aside(self, batches: Iterable[Pairs]) -> None:
        report = self._report
        if self._sink.format == "null":
            report.rows_out += sum(len(pairs.keys) for pairs in batches)
            return
        if self._sink.is_direct:
            _keep_as_run(self._storage, map(self._formatted, batches), report)
            return
        as_rows = partial(_as_rows, self._sink, self._order, self._survey)
        report.spills.append(self._storage.write([map(as_rows, batches)]))
        report.rows_out += report.spills[-1].rows

    def _formatted(self, pairs: Pairs) -> Piece:
        form, names = str(self._sink.format), self._sink.columns
        table = Table.of(pairs.keys, pairs.values, bool(names), form)
        self._survey.observe_layout(table)
        self._report.rows_out += table.size
        return formatter_for(self._sink, self._survey.layout(names)).piece(table)


class Unshuffled:
    """Stands in for the spiller in a map-only task, whose rows go to the sink as they come."""

    def __init__(self, write: Callable[[Iterable[Pairs]], None], report: Report, lot: int) -> None:
        self.spills, self.rows_in = report.spills, 0
        self._write, self._lot = write, lot
        self._held: deque[Rows] = deque()
        self._size = 0

    def add(self, rows: Rows) -> None:
        if len(rows):
            self._held.append(rows)
            self.rows_in, self._size = self.rows_in + len(rows), self._size + rows.weight
        if self._size >= self._lot:
            self.spill()

    def spill(self) -> None:
        if held := self._held:
            self._write(read_pairs(held.popleft() for _ in range(len(held))))
        self._size = 0


def _as_rows(sink: Sink, order: KeyOrder, survey: Survey, pairs: Pairs) -> Rows:
    keys, values = to_column(pairs.keys), to_column(pairs.values)
    key_bytes = None
    if form := sink.format:
        with_types = form == "parquet" or not isinstance(sink, File | Stream)
        rows, are_dicts = sink.keyless.rows(keys, values) if sink.keyless else (values, False)
        if are_dicts:
            survey.observe_dicts(rows, form, with_types)
        else:
            named = bool(sink.columns)
            table = (
                keyless_table(rows, None, form)
                if sink.keyless
                else Table.of(keys, rows, named, form)
            )
            if with_types:
                survey.observe(table, opens_json=form == "parquet")
            else:
                survey.observe_layout(table)
        values, key_bytes = to_column(rows), order.observe(pairs._replace(keys=keys))
    if key_bytes is None:
        return Rows.of(pa.repeat(b"", len(keys)), values, keys)
    spelt_by_bytes = keys.type in (pa.string(), pa.binary()) and not keys.null_count
    return Rows.of(key_bytes, values, None if spelt_by_bytes else keys)

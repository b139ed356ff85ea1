"""Writing a partitioned result, in one of two ways.

While a task meets few folders, it keeps a part open in each and deals its rows out to them.

Otherwise the rows are sorted by folder, and then written in that order. So a task has one file open
however many folders there are, and a folder gets one file unless two tasks share it. A row's sort
key is its folder's cells and then its batch's number, which keeps a folder's rows in the result's
order and lets tasks share a large folder.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import count, groupby, islice
from operator import attrgetter
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spillmr.codec import buffers
from spillmr.codec.columns import to_column
from spillmr.codec.key_columns import encode_elements, encode_keys
from spillmr.results.survey import Columns, Survey
from spillmr.results.write.blocks import Block, Formatter
from spillmr.results.write.folders import Tree, check_folder_count, folder_cells, folder_name
from spillmr.results.write.writer import KeyOrder, Pairs, PartWriter, WrittenPart, first_key
from spillmr.shuffle.merge import Merger
from spillmr.shuffle.rows import Rows, SortedRows
from spillmr.shuffle.runs import Storage
from spillmr.shuffle.spiller import Combining, Layout, Spiller, TableSizes
from spillmr.system import tuning
from spillmr.tasks.task import Progress, Report, Task, Work
from spillmr.tasks.write import worth_formatting

_NUMBER_BYTES = 6


class _Labelled(NamedTuple):
    """A block, with its folder's values and its first and last keys."""

    values: list[str | None]
    block: Block
    first: str
    last: bytes


@dataclass(kw_only=True)
class _FolderWork(Work):
    columns: Columns
    in_folders: list[int]
    """The positions of the columns that are partitioned by."""
    by_folder: Storage
    """For the runs that are sorted so."""
    is_sorted: bool
    """Whether each folder's rows are in key order."""
    flushes: bool
    """Whether each file is put on the disk as it is closed."""

    def _formatter(self, form: str | None = None) -> Formatter:
        sink = self.stage.sink
        return Formatter(form or str(sink.format), sink.compression, self.columns, self.in_folders)

    def _blocks(self, formatter: Formatter, rows: Iterable[Rows]) -> Iterator[_Labelled]:
        """Of rows whose keys are their folders'. No block has rows of two."""
        for pairs in formatter.cut(map(_as_pairs, worth_formatting(rows))):
            blocks = self._blocks_of(formatter, pairs)
            del pairs  # Not held while the next are read.
            while some := list(islice(blocks, tuning.BLOCKS_FORMATTED_AHEAD)):
                yield from some

    def _blocks_of(self, formatter: Formatter, pairs: Pairs) -> Iterator[_Labelled]:
        table, folders = formatter.table(pairs), pairs.key_bytes
        assert folders is not None
        cells = [c.view(pa.string()) for c in folder_cells(table, self.columns, self.in_folders)]
        starts = np.flatnonzero(pc.not_equal(folders[1:], folders[:-1])) + 1
        keys = encode_keys(pairs.keys)[0] if self.is_sorted else None
        for block in formatter.blocks(table, starts.tolist()):
            values = [column[block.start].as_py() for column in cells]
            last = b"" if keys is None else keys[block.stop - 1].as_py()
            yield _Labelled(values, block, first_key(keys, block.start), last)


class _FolderWriter(PartWriter):
    """Writes a part in each of a task's folders."""

    def __init__(self, work: _FolderWork, formatter: Formatter, task: int) -> None:
        super().__init__(work.parts, work.flushes, task, work.storage.scratch)
        self._tree, self._formatter = Tree(self.written.path), formatter
        self._names = [work.columns.names[at] for at in work.in_folders]
        self._is_sorted = work.is_sorted

    @contextmanager
    def folder(self, values: list[str | None]) -> Iterator[Callable[[_Labelled], None]]:
        order, name = KeyOrder(self._is_sorted), folder_name(self._names, values)
        self._tree.make_room_for(f"{name}/")
        with self.part(self._formatter, order, name) as add:
            self.written.parts[-1].partition = values

            def add_labelled(labelled: _Labelled) -> None:
                add(labelled.block, labelled.first)
                order.last = labelled.last

            yield add_labelled


@dataclass(kw_only=True)
class IntoFolders(_FolderWork):
    """A task's input is a `Stretch` of the result. It leaves parts, or else runs."""

    table: int
    most_open: int
    """A task that meets more folders starts again, and sorts."""

    def run(self, task: Task, report: Report, progress: Progress) -> None:
        report.survey = survey = Survey()
        if self.most_open:
            report.part = self._dealt(task, survey)
        if report.part is None:
            sizes = TableSizes(self.table, self.table, self.table)
            spiller = Spiller(self.by_folder, Layout(), Combining(), sizes)
            deque(map(spiller.add, self._rows(task, survey)), 0)
            report.spills = spiller.close()

    def _rows(self, task: Task, survey: Survey) -> Iterator[Rows]:
        formatter = self._formatter("tsv")

        def keyed(pairs: Pairs, number: int) -> Rows:
            cells = folder_cells(formatter.table(pairs), self.columns, self.in_folders)
            folders = buffers.join(list(map(encode_elements, cells)))
            survey.folders.update(folders.unique().to_pylist())
            check_folder_count(len(survey.folders))
            order = buffers.append(folders, number.to_bytes(_NUMBER_BYTES))
            keys = pa.nulls(len(order)) if self.columns.is_keyless else to_column(pairs.keys)
            return Rows.of(order, to_column(pairs.values), keys)

        batches = formatter.cut(task.input.pairs(self.storage, self.budget))
        return map(keyed, batches, count(task.number << 32))

    def _dealt(self, task: Task, survey: Survey) -> WrittenPart | None:
        formatter = self._formatter()
        held: dict[bytes, list[Rows]] = defaultdict(list)
        parts: dict[bytes, tuple[ExitStack, Callable[[_Labelled], None]]] = {}
        with _FolderWriter(self, formatter, task.number) as writer, ExitStack() as opened:

            def write(folder: bytes) -> None:
                for labelled in self._blocks(formatter, held.pop(folder)):
                    if folder not in parts:
                        own = opened.enter_context(ExitStack())
                        parts[folder] = own, own.enter_context(writer.folder(labelled.values))
                    parts[folder][1](labelled)

            for rows in self._rows(task, survey):
                if len(survey.folders) > self.most_open:
                    writer.written.remove()
                    return None
                for folder, some in _by_folder(rows):
                    held[folder].append(some)
                del rows, some  # Not held while others are written and the next are read.
                enough = min(self.table // len(survey.folders), tuning.FORMATTED_AT_ONCE)
                for folder in [f for f, its in held.items() if _weight(its) >= enough]:
                    write(folder)
            deque(map(write, list(held)), 0)
            for folder in sorted(parts):  # An index file has its parts in the manifest's order.
                parts[folder][0].close()
        return writer.written


@dataclass(kw_only=True)
class WriteFolders(_FolderWork):
    """A task's input is the runs, and the range of them that is its own."""

    def run(self, task: Task, report: Report, progress: Progress) -> None:
        (spills, ends), formatter = task.input, self._formatter()
        runs = [self.by_folder.read_between(spill, *ends) for spill in spills]
        merged = Merger.within(self.budget, self.by_folder, spills, 2).merge(runs)
        blocks = self._blocks(formatter, map(SortedRows.gathered, merged))
        with _FolderWriter(self, formatter, task.number) as writer:
            for values, some in groupby(blocks, attrgetter("values")):
                with writer.folder(values) as add:
                    deque(map(add, some), 0)
        report.part = writer.written


def _by_folder(rows: Rows) -> Iterator[tuple[bytes, Rows]]:
    """Of one batch, so that each folder has one key."""
    encoded = rows.keys.dictionary_encode()
    numbers = encoded.indices.to_numpy()
    for number, key in enumerate(encoded.dictionary.to_pylist()):
        yield key[:-_NUMBER_BYTES], rows.take(np.flatnonzero(numbers == number))


def _weight(held: list[Rows]) -> int:
    return sum(rows.weight for rows in held)


def _as_pairs(rows: Rows) -> Pairs:
    """In place of their keys' bytes they have their folders'."""
    return Pairs(rows.originals, rows.values, pc.binary_slice(rows.keys, 0, -_NUMBER_BYTES))

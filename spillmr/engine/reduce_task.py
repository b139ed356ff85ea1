"""A reduce task: merge a partition's runs, call the job's reducer, and write what it yields."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain

import numpy as np
import pyarrow as pa

from spillmr.aggregates import is_declared
from spillmr.codec.columns import to_column, to_python
from spillmr.engine.partitioning import Partitioning
from spillmr.engine.reduce_forms import pairs_of, reduce_pairs
from spillmr.engine.tasks import Progress, Report, Task, Work
from spillmr.errors import brief
from spillmr.results.formats import RAW_FORMATS
from spillmr.results.survey import Survey
from spillmr.results.table import Table
from spillmr.results.writer import KeyOrder, Pairs, PartWriter
from spillmr.shuffle.merge import Merger, Run
from spillmr.shuffle.partition import BY_NAME
from spillmr.shuffle.rows import Rows, SortedRows
from spillmr.shuffle.runs import Spill
from spillmr.units import MIB

HEAVIEST_KEYS = 5


@dataclass(frozen=True)
class Output:
    """Where reducers write."""

    format: str | None
    """None if the pairs are a later step's input."""
    directory: str | None
    """Where parts are staged. With None the pairs are kept as a run, to be formatted later."""
    columns: Sequence[str] | None = None
    durable: bool = False


@dataclass(kw_only=True)
class ReduceWork(Work):
    partitioning: Partitioning
    spills: list[Spill]
    boundaries: list[bytes]
    output: Output

    def run(self, task: Task, report: Report, progress: Progress) -> None:
        number, name = task.number, self.partitioning.name
        if name == "none":
            batches = self._unreduced(number, report)
        else:
            fan_in = self.budget.fan_in([spill.heaviest_block for spill in self.spills])
            merger = Merger(
                self.storage, fan_in, self.budget.merge_batch, is_declared(self.job.reducer)
            )
            merged = merger.merge([self._run(spill, number) for spill in self.spills])
            report.merge_passes = merger.passes
            started = self.combine and self.job.combiner is None

            def consumed(rows: float) -> None:
                progress(min(rows / task.size, 1.0))

            watched = self._watched(merged, number, report, consumed)
            batches = reduce_pairs(self.job, watched, started, self.budget, consumed)
        belongs = partial(self.partitioning.holds, number) if name in BY_NAME else None
        write_output(self, batches, KeyOrder(name != "none", belongs), Survey(), report)

    def _run(self, spill: Spill, number: int) -> Run:
        if self.partitioning.name != "range":
            return self.storage.read(spill, number)
        edges = [b"", *self.boundaries, None]
        return self.storage.read_between(spill, edges[number] or b"", edges[number + 1])

    def _unreduced(self, number: int, report: Report) -> Iterator[Pairs]:
        """A map-only job's part: its share of the spills, which are in input order."""
        count, parts = len(self.spills), self.partitioning.count
        mine = self.spills[-(-count * number // parts) : -(-count * (number + 1) // parts)]
        report.rows_in = sum(spill.rows for spill in mine)
        return read_pairs(chain.from_iterable(map(self.storage.read, mine)))

    def _watched(
        self,
        merged: Iterator[SortedRows],
        number: int,
        report: Report,
        consumed: Callable[[float], None],
    ) -> Iterator[SortedRows]:
        """The batches, with their keys counted and the heaviest noted."""
        heaviest: dict[bytes, tuple[int, str]] = {}
        last, last_size = None, 0
        for batch in merged:
            self.partitioning.check_stable(batch, number)
            sizes = np.diff(batch.starts, append=len(batch))
            continues = batch.key_of(0).keys[0].as_py() == last
            sizes[0] += last_size * continues
            least = min(heaviest.values())[0] if len(heaviest) == HEAVIEST_KEYS else 1
            larger = np.flatnonzero(sizes > least)
            for group in larger[np.argsort(-sizes[larger], kind="stable")[:HEAVIEST_KEYS]]:
                head = batch.key_of(group)
                spelt = brief(to_python(head.decoded_keys())[0])
                heaviest[head.keys[0].as_py()] = int(sizes[group]), spelt
            heaviest = dict(sorted(heaviest.items(), key=lambda item: -item[1][0])[:HEAVIEST_KEYS])
            last, last_size = batch.key_of(-1).keys[0].as_py(), int(sizes[-1])
            report.heaviest = list(heaviest.values())
            report.keys += len(sizes) - continues
            report.rows_in += len(batch)
            del sizes, larger
            yield batch
            del batch
            consumed(report.rows_in)


@dataclass(kw_only=True)
class FormatWork(Work):
    """Turns runs of result pairs into parts, once the whole result's column types are known."""

    output: Output
    survey: Survey

    def start(self) -> None:
        pass

    def finish(self) -> dict[str, int]:
        return {}

    def run(self, task: Task, report: Report, progress: Progress) -> None:
        reduced: Report = task.input
        batches = read_pairs(self.storage.read(reduced.spills[0]), reduced.sorted)
        write_output(self, batches, KeyOrder(reduced.sorted), self.survey, report)


def read_pairs(blocks: Iterable[Rows], in_order: bool = False) -> Iterator[Pairs]:
    """A run's pairs, in batches that are worth formatting."""
    held: list[Rows] = []
    size = 0
    for rows in blocks:
        if held and (size >= 2 * MIB or not rows.batch.schema.equals(held[0].batch.schema)):
            yield pairs_of(Rows.concat(held), in_order)
            held, size = [], 0
        held.append(rows)
        # Pickles become objects many times their size.
        size += rows.batch.nbytes * (8 if rows.values.type == pa.large_binary() else 1)
    if held:
        yield pairs_of(Rows.concat(held), in_order)


def write_output(
    work: ReduceWork | FormatWork,
    batches: Iterator[Pairs],
    order: KeyOrder,
    survey: Survey,
    report: Report,
) -> None:
    output = work.output
    if output.format == "null":
        report.rows_out = sum(len(pairs.keys) for pairs in batches)
    elif output.format and output.directory:
        writer = PartWriter(
            output.directory, output.format, output.columns, output.durable, order, survey
        )
        report.part = writer.write(batches)
        report.rows_out = report.part.records
    else:
        as_rows = partial(_as_rows, output, order, survey)
        report.spills = [work.storage.write([map(as_rows, batches)])]
        report.rows_out = report.spills[0].rows
    report.survey, report.sorted, report.placed = survey, order.sorted, order.placed


def _as_rows(output: Output, order: KeyOrder, survey: Survey, pairs: Pairs) -> Rows:
    keys, values = to_column(pairs.keys), to_column(pairs.values)
    key_bytes = None
    if output.format:
        table = Table.of(keys, values, bool(output.columns), output.format in RAW_FORMATS)
        survey.observe(table, measure=output.format == "parquet")
        key_bytes = order.observe(pairs._replace(keys=keys))
    if key_bytes is None:
        return Rows.of(pa.repeat(b"", len(keys)), values, keys)
    spelt_by_bytes = keys.type in (pa.string(), pa.binary()) and not keys.null_count
    return Rows.of(key_bytes, values, None if spelt_by_bytes else keys)

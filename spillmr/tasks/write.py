"""Writing result pairs: as a part, or as a run for a later step or for formatting later."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import msgspec
import pyarrow as pa

from spillmr.codec.columns import PICKLED, to_column
from spillmr.codec.wide import WIDE
from spillmr.operators.reducers import pairs_of
from spillmr.results.formats import RAW_FORMATS
from spillmr.results.survey import Survey
from spillmr.results.table import Table
from spillmr.results.write.writer import KeyOrder, Pairs, PartWriter
from spillmr.shuffle.rows import Rows
from spillmr.shuffle.runs import Storage
from spillmr.system.units import KIB, MIB
from spillmr.tasks.task import Progress, Report, Task, Work

_BATCH_BYTES = 2 * MIB


class Output(msgspec.Struct, frozen=True):
    """Where reducers write."""

    format: str | None
    """None if the pairs are a later step's input."""
    directory: str | None
    """Where parts are staged. With None the pairs are kept as a run, to be formatted later."""
    columns: Sequence[str] | None = None
    durable: bool = False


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
        order = KeyOrder(reduced.sorted)
        write_output(self.output, self.storage, batches, order, self.survey, report)


def read_pairs(blocks: Iterable[Rows], in_order: bool = False) -> Iterator[Pairs]:
    """A run's pairs, in batches that are worth formatting."""
    held: list[Rows] = []

    def release() -> Pairs:
        rows = Rows.concat(held)
        held.clear()
        return pairs_of(rows, in_order)

    size = 0
    for rows in blocks:
        if held and not rows.batch.schema.equals(held[0].batch.schema):
            yield release()
            size = 0
        held.append(rows)
        # Pickles become objects many times their size.
        size += rows.batch.nbytes * (8 if rows.values.type == PICKLED else 1)
        if rows.values.type.num_fields >= WIDE:  # Its columns' headers outweigh a block's cells.
            held[:] = [Rows.concat(held)]
        del rows
        if size >= _BATCH_BYTES:
            yield release()
            size = 0
    if held:
        yield release()


def write_output(
    output: Output,
    storage: Storage,
    batches: Iterator[Pairs],
    order: KeyOrder,
    survey: Survey,
    report: Report,
) -> None:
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
        block = max(storage.block_bytes, min(len(output.columns or ()) * KIB, _BATCH_BYTES // 2))
        storage = replace(storage, block_bytes=block)  # Each block has a cost for each column.
        report.spills = [storage.write([map(as_rows, batches)])]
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

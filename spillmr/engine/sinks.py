"""From the last step's output to what the user gets: a directory, a file or standard output."""

import datetime
import os
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any

import msgspec

import spillmr
from spillmr.codec.columns import holds_pickles, to_column, to_python
from spillmr.codec.long_list import with_plain_lists
from spillmr.engine.context import RunContext
from spillmr.engine.skipped_listing import SkippedListing
from spillmr.errors import printable
from spillmr.inputs.reading import InputFile
from spillmr.job.base import Job
from spillmr.operators.reducers import pairs_of
from spillmr.results import manifest
from spillmr.results.read.result import needs_merging
from spillmr.results.survey import Columns, Survey
from spillmr.results.write.writer import Pairs, render, tables_of
from spillmr.shuffle.merge import Merger
from spillmr.shuffle.rows import SortedRows
from spillmr.system import fs
from spillmr.tasks.task import Report, Task
from spillmr.tasks.write import FormatWork, Output, read_pairs

_LISTED_INPUTS = 1000


@dataclass
class Outcome:
    """The last step's reduce tasks, and what is needed to present them."""

    context: RunContext
    job: Job
    output: Output
    partitioner: str
    reports: list[Report]

    def __post_init__(self) -> None:
        self.survey = Survey.of_all([report.survey for report in self.reports if report.survey])
        self.columns: Columns = self.survey.columns(self.output.columns)

    def batches(self) -> Iterator[Pairs]:
        """All pairs in the order that `cat` would give, from tasks that kept them as runs."""
        storage, budget = self.context.storage, self.context.budget.among(1)
        spills = [spill for report in self.reports for spill in report.spills]
        runs = [storage.read(spill) for spill in spills]
        if not needs_merging(self.partitioner, self.reports):
            return read_pairs(chain.from_iterable(runs))
        fan_in = budget.fan_in([spill.heaviest_block for spill in spills])
        merged = Merger(storage, fan_in, budget.merge_batch // 2).merge(runs)
        return map(pairs_of, map(SortedRows.gathered, merged))

    def pairs(self) -> Iterator[tuple[Any, Any]]:
        for keys, values, _ in self.batches():
            objects = to_python(values)
            if holds_pickles(to_column(values).type):
                objects = list(map(with_plain_lists, objects))
            yield from zip(to_python(keys), objects, strict=True)

    def chunks(self) -> Iterator[Any]:
        """The bytes of the one merged file, in a line format."""
        assert self.output.format
        if self.output.format == "null":
            return iter(())
        tables = tables_of(self.batches(), self.output.format, bool(self.output.columns))
        return render(tables, self.output.format, self.columns)

    def stage_file(self, path: str) -> None:
        if self.output.format != "parquet":
            fs.write_file(path, self.chunks(), self.output.durable)
            return
        from spillmr.results.write.parquet import write_parquet

        tables = tables_of(self.batches(), "parquet", bool(self.output.columns))
        write_parquet(path, tables, self.survey, self.columns)
        with fs.writing_in(os.path.dirname(path)):
            fs.sync(path)

    def written_parts(self, directory: str) -> list[Report]:
        """Reports of finished parts, formatting them now if the reducers could not."""
        if self.output.directory or self.output.format == "null":
            return self.reports
        heaviest = max(report.spills[0].heaviest_block for report in self.reports)
        work = FormatWork(
            **self.context.work(Job(), self.context.budget.for_rows_of(heaviest)),
            output=msgspec.structs.replace(self.output, directory=directory),
            survey=self.survey,
        )
        tasks = [Task(n, f"write task {n}", r.rows_out, r) for n, r in enumerate(self.reports)]
        return self.context.phase("write").run(work, tasks, sum(t.size for t in tasks)).reports

    def stage_directory(
        self,
        path: str,
        written: list[Report],
        files: list[InputFile],
        skipped: SkippedListing,
        statistics: dict[str, Any],
    ) -> None:
        durable, output_format = self.output.durable, self.output.format
        assert output_format
        index_directory = os.path.join(path, manifest.INDEX)
        with fs.writing_in(os.path.dirname(path)):
            os.makedirs(index_directory)
            parts = [self._place_part(path, n, r) for n, r in enumerate(written) if r.part]
            options = self.context.options.described()
            described = manifest.Manifest(
                spillmr=spillmr.__version__,
                job=type(self.job).__name__,
                created=datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
                options={name: printable(value) for name, value in options.items()},
                inputs=[
                    {"path": printable(f.path), "bytes": f.size} for f in files[:_LISTED_INPUTS]
                ],
                input_count=len(files),
                output_format=output_format,  # type: ignore[arg-type]
                partitioner=self.partitioner,
                columns=self.columns.names,
                named_columns=self.columns.named,
                key_types=self._key_types(),
                parts=parts,
                skipped=skipped.write(path, durable),
                statistics=statistics,
            )
            manifest.write_manifest(path, described, durable)
            if durable:
                fs.sync(index_directory)
                fs.sync(path)

    def _key_types(self) -> list[list[str]]:
        seen = [sorted(holds.shapes) for holds in self.survey.key.columns]
        return seen + [[]] * (self.columns.key_width - len(seen))

    def _place_part(self, directory: str, number: int, report: Report) -> manifest.Part:
        written, reduced = report.part, self.reports[number]
        assert written and self.output.format
        name = manifest.part_name(number, self.output.format)
        part = manifest.Part(
            name, written.records, written.bytes, reduced.sorted, reduced.placed, written.index
        )
        # Kept work must stay where it is, in case this run ends before it publishes.
        place = fs.link_or_move if self.context.options.keeps_work else os.rename
        place(written.path, os.path.join(directory, part.name))
        place(written.index_path, os.path.join(directory, part.index_name))
        return part

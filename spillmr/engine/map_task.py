"""A map task: read splits, call the job's mapper, and spill what it yields."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, groupby, repeat
from operator import length_hint
from typing import Any, NamedTuple

import pyarrow as pa

from spillmr.aggregates import By
from spillmr.codec.columns import Values, to_column, to_python
from spillmr.codec.frozen import freeze
from spillmr.codec.key_columns import encode_keys
from spillmr.codec.keys import KeyTypeError
from spillmr.engine.calls import Guarded, Mapper, mapper_of, running
from spillmr.engine.collect import Collector, adopt_pairs
from spillmr.engine.combine import combining_of, map_side_fold
from spillmr.engine.partitioning import Partitioning
from spillmr.engine.sampling import Sampling
from spillmr.engine.selecting import order_bytes
from spillmr.engine.skipped import SkipLog
from spillmr.engine.tasks import Progress, Report, Task, Work
from spillmr.errors import (
    BadRecord,
    InputError,
    JobError,
    MemoryLimitError,
    RecordTooLargeError,
    user_failure,
)
from spillmr.inputs.batch import Batch, Wanted, pair_batch
from spillmr.inputs.places import Place, counting_from, stretch
from spillmr.inputs.reading import InputFile, Reading
from spillmr.inputs.records import read_batches
from spillmr.inputs.splits import Limits
from spillmr.job import restore_counters, take_counters
from spillmr.shuffle.rows import Rows
from spillmr.shuffle.runs import Spill
from spillmr.shuffle.spiller import Combining, Spiller, TableSizes
from spillmr.units import KIB, MIB, format_size

_MOST_PAIRS = 16_384


class StepOutput(NamedTuple):
    """Some blocks of what the step before this one wrote."""

    spill: Spill
    start: int
    stop: int
    rows_before: int


@dataclass(kw_only=True)
class MapWork(Work):
    partitioning: Partitioning
    max_errors: int
    table: int
    spill_limit: int | None = None
    """What a task's spills may hold when they are kept in memory."""
    sampling: Sampling | None = None

    def run(self, task: Task, report: Report, progress: Progress) -> None:
        _MapTask(self, task, report, progress).run()


class _MapTask:
    def __init__(self, work: MapWork, task: Task, report: Report, progress: Progress) -> None:
        self._work, self._task, self._report, self._progress = work, task, report, progress
        self._job, budget = work.job, work.budget
        self._fold = map_side_fold(work.job) if work.combine else None
        combining = combining_of(work.job, budget.python_batch) if work.combine else Combining()
        layout = work.partitioning.layout
        sizes = TableSizes(work.table, budget.largest_table, budget.hash_window)
        self._spiller = Spiller(work.storage, layout, combining, sizes)
        self._collector = Collector("mapper", budget.python_batch, _MOST_PAIRS, key_columns=True)
        self._log = SkipLog(work.storage.scratch, work.max_errors)
        self._done = self._done_before = 0.0
        self._sources: list[Place] = []
        """The first and the last record that the pairs at hand may have come from."""

    def run(self) -> None:
        if isinstance(self._task.input, StepOutput):
            mapper = mapper_of(self._job, "")
            self._map(mapper, self._step_batches(self._task.input, mapper), shared=False)
        else:
            for reading, splits in groupby(self._task.input, lambda split: split.file.reading):
                mapper, done = mapper_of(self._job, reading.input_name), self._done
                batches = read_batches(splits, self._wanted(mapper, reading))
                sized = ((batch, done + read / max(self._task.size, 1)) for batch, read in batches)
                before = self._report.keys
                self._map(mapper, sized, reading.share_batches)
                if self._report.keys > before:
                    self._report.inputs_read.add(reading.input_name)
        report = self._report
        report.skipped = self._log.close()
        report.spills, report.rows_in = self._spiller.close(), self._spiller.rows_in
        report.rows_out = sum(spill.rows for spill in report.spills)
        self._check_spills()

    def _wanted(self, mapper: Mapper, reading: Reading) -> Wanted:
        columnar, budget = mapper.columnar, self._work.budget
        block = budget.input_block(columnar, json=reading.format == "jsonl")
        limits = Limits(4 * KIB if self._work.sampling else block, budget.record)
        seen, scratch = self._report.fields_seen, self._work.storage.scratch
        return Wanted(columnar, limits, self._log.reject, seen, budget.share, scratch)

    def _step_batches(self, output: StepOutput, mapper: Mapper) -> Iterator[tuple[Batch, float]]:
        storage, before = self._work.storage, output.rows_before
        origin = InputFile(f"the input of {type(self._job).__name__}", Reading(), "pipe")
        index = storage.index(output.spill, 0)
        blocks = index.blocks[output.start : output.stop]
        for number, rows in enumerate(storage.read_blocks(output.spill, index, blocks), 1):
            place, done = counting_from(origin, before, "pair"), number / len(blocks)
            yield pair_batch("", rows.decoded_keys(), rows.values, place, mapper.columnar), done
            before += len(rows)

    def _counted(self, batches: Iterable[tuple[Batch, float]]) -> Iterator[Batch]:
        sampling = self._work.sampling
        for batch, done in batches:
            if sampling:
                sampling.limit(batch)
            self._report.keys += batch.count
            self._done_before, self._done = self._done, done
            yield batch
            del batch
            self._progress(done)
            if sampling and sampling.records_left == 0:
                return

    def _map(self, mapper: Mapper, sized: Iterable[tuple[Batch, float]], shared: bool) -> None:
        batches = self._counted(sized)
        self._sources = []
        if mapper.form == "map_stream":
            self._map_streams(mapper, Guarded(batches), shared)
            return
        for batch in batches:
            if mapper.form == "mapper":
                self._map_records(mapper.call, batch)
            else:
                self._map_columns(mapper.call, batch)
            del batch
        for keys, values in self._collector.rest():
            self._emit(keys, values)

    def _map_records(self, mapper: Callable[..., Any], batch: Batch) -> None:
        firsts = repeat(batch.path, batch.count) if batch.keys is None else iter(batch.keys)

        def current() -> int:
            return max(batch.count - length_hint(firsts) - 1, 0)

        if self._work.max_errors:
            mapper = self._staged(mapper, lambda: batch.place(current()))
        if not len(self._collector):
            self._sources = [batch.place(0)]
        batches = self._collector.drain(chain.from_iterable(map(mapper, firsts, batch.records)))
        while True:
            try:
                collected = next(batches, None)
            except BaseException as error:
                raise _mapper_failure(error, batch.place(current())) from None
            self._sources[1:] = [batch.place(current())]
            if collected is None:
                return
            self._emit(*collected)
            del collected, self._sources[0]
            share = current() / batch.count
            self._progress(self._done_before + (self._done - self._done_before) * share)

    def _staged(self, mapper: Callable[..., Any], place: Callable[[], Place]) -> Callable[..., Any]:
        """Hold a record's pairs until its mapper returns, so that a skipped one leaves no trace."""
        members = vars(self._job)

        def staged(first: Any, record: Any) -> list[Any]:
            counters = members.get("_spillmr_counters")
            counters = counters and counters.copy()
            try:
                return [
                    (pair[0], freeze(pair[1])) if type(pair) is tuple and len(pair) == 2 else pair
                    for pair in mapper(first, record)
                ]
            except ValueError as error:
                restore_counters(self._job, counters or {})
                self._skip_mapped(place(), error)
                return []

        return staged

    def _map_columns(self, map_batch: Callable[..., Any], batch: Batch) -> None:
        every = range(len(batch.records))
        with running(lambda: f"map_batch failed on the batch from {batch.place(0)}"):
            if self._work.max_errors:
                self._bisect(map_batch, batch, every)
                return
            try:
                for pairs in adopt_pairs(map_batch(batch.path, batch.records), "map_batch"):
                    self._emit(pairs.keys, pairs.values)
                    del pairs
            except ValueError:
                self._bisect(map_batch, batch, every)
                raise

    def _bisect(self, map_batch: Callable[..., Any], batch: Batch, rows: range) -> None:
        """Find by halves the records that raise ValueError, and skip them or fail on the first."""
        counters, skipping = take_counters(self._job), self._work.max_errors > 0
        restore_counters(self._job, counters.copy())
        try:
            records = batch.records.slice(rows.start, len(rows))
            staged = list(adopt_pairs(map_batch(batch.path, records), "map_batch"))
        except ValueError as error:
            restore_counters(self._job, counters)
            if len(rows) > 1:
                self._bisect(map_batch, batch, rows[: len(rows) // 2])
                self._bisect(map_batch, batch, rows[len(rows) // 2 :])
            elif skipping:
                self._skip_mapped(batch.place(rows.start), error)
            else:
                raise _mapper_failure(error, batch.place(rows.start)) from None
        else:
            for pairs in staged if skipping else ():
                self._emit(pairs.keys, pairs.values)

    def _map_streams(self, mapper: Mapper, batches: Guarded[Batch], shared: bool) -> None:
        for _, group in groupby(batches, lambda batch: shared or batch.path):
            first = next(group)
            path, records = first.path, (batch.records for batch in chain([first], group))
            del first
            with running(f"map_stream failed on {path}"):
                for pairs in adopt_pairs(mapper.call(path, records), "map_stream"):
                    self._emit(pairs.keys, pairs.values)
                    del pairs
            batches.check()

    def _skip_mapped(self, place: Place, error: ValueError) -> None:
        self._report.keys -= 1
        named = "" if isinstance(error, BadRecord) else f"{type(error).__name__}: "
        self._log.reject(place, f"{named}{error}")

    def _emit(self, keys: Values, values: Values) -> None:
        work, column = self._work, to_column(values)
        if work.sampling:
            work.sampling.show(list(zip(to_python(keys), to_python(column), strict=True)))
        if work.partitioning.name == "none":
            self._spiller.add(Rows.of(pa.repeat(b"", len(keys)), column, to_column(keys)))
            return
        try:
            encoded, spelling = encode_keys(keys)
        except KeyTypeError as error:
            where = stretch(*self._sources) if self._sources else self._task.name
            raise JobError(f"the mapper yielded a bad key in {where}: {error}") from None
        order = None
        if by := self._job.sort_values:
            order = order_bytes(values, column, By() if by is True else by)
        states = self._fold.start(column) if self._fold else column
        self._spiller.add(Rows.of(encoded, states, spelling, order))
        self._check_spills()

    def _check_spills(self) -> None:
        spills, work = self._spiller.spills, self._work
        if spills and spills[-1].heaviest_block > 2 * work.budget.record + MIB:
            raise RecordTooLargeError(
                f"the mapper yielded a pair of {format_size(spills[-1].heaviest_block)} in "
                f"{self._task.name}, more than this --memory allows; raise it"
            )
        if work.spill_limit is not None:
            check_fits_in_memory(sum(spill.size for spill in spills), work.spill_limit)


def check_fits_in_memory(spilled: int, limit: int) -> None:
    if spilled > limit:
        raise MemoryLimitError(
            "the runs no longer fit in --memory; use the local_disk store, or raise --memory"
        )


def _mapper_failure(error: BaseException, place: Place) -> BaseException:
    if isinstance(error, BadRecord):
        return InputError(f"{place}: {error}")
    if isinstance(error, JobError):
        return JobError(f"{place}: {error}")
    if isinstance(error, KeyboardInterrupt):
        return error
    return user_failure(error, f"the mapper failed on {place}")

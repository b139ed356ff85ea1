"""A map task: read splits, call the job's mapper, and emit what it yields."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, groupby, repeat, starmap
from operator import length_hint
from typing import Any, NamedTuple

import pyarrow as pa

from spillmr.errors import (
    BadRecord,
    InputError,
    JobError,
    user_failure,
)
from spillmr.inputs.batch import Batch, ReadRequest
from spillmr.inputs.formats.lines import LongRecords
from spillmr.inputs.places import Place, counting_from
from spillmr.inputs.prologue import COLUMN_HINT
from spillmr.inputs.reading import Reading, StepFile
from spillmr.inputs.records import read_batches, step_batches
from spillmr.inputs.splits import Limits
from spillmr.job.calls import Guarded, Mapper, running
from spillmr.job.lookups import paths_looked_up
from spillmr.job.names import no_such_column
from spillmr.operators.bad_records import Failure, Sieve, cause_of, failure_of, is_bad_record
from spillmr.operators.collect import Collector, pairs_from_job
from spillmr.operators.combine import combining_of
from spillmr.operators.staging import StagedRecords, StagedRows, Staging
from spillmr.operators.tally import Tally
from spillmr.results.survey import Columns
from spillmr.results.write.writer import KeyOrder
from spillmr.shuffle.runs import Spill
from spillmr.shuffle.spiller import Spiller, TableSizes
from spillmr.system import tuning
from spillmr.system.machine import high_water
from spillmr.system.units import KIB, format_size
from spillmr.tasks.ahead import Addresses, reading_ahead
from spillmr.tasks.emit import Emitter
from spillmr.tasks.replay import SampleTaker
from spillmr.tasks.sampling import Sampling
from spillmr.tasks.skipped import SkipLog
from spillmr.tasks.task import Progress, Report, Task, Work
from spillmr.tasks.write import Delivery, Unshuffled


class StepOutput(NamedTuple):
    """Some blocks of what the step before this one wrote."""

    file: StepFile
    layout: Columns | None
    """If it is read as a table, or as lines."""
    spill: Spill
    start: int
    stop: int
    rows_before: int


@dataclass(kw_only=True)
class MapWork(Work):
    max_errors: int
    table: int
    spill_limit: int | None = None
    """What a task's spills may hold when they are kept in memory."""
    sampling: Sampling | None = None
    keeps_samples: bool = False
    addresses: Addresses = field(default_factory=list, repr=False)

    def run(self, task: Task, report: Report, progress: Progress) -> None:
        sampler = SampleTaker(self.stage) if self.keeps_samples and task.key else None
        staging = Staging(self.storage.scratch, self.budget.staged)
        ahead = reading_ahead(task.splits, self.budget.read_ahead, self.addresses)
        with ahead, closing(staging), self._outlet(report) as outlet:
            emitter = Emitter(self, task.name, outlet, self.sampling, self.spill_limit)
            _MapTask(self, task, report, progress, staging, emitter).run(sampler)
        if sampler:
            report.sample = sampler.save(self.storage.shared, task.number)

    @contextmanager
    def _outlet(self, report: Report) -> Iterator[Spiller | Unshuffled]:
        stage, budget = self.stage, self.budget
        if stage.partitioning is None:
            delivery = Delivery(self, KeyOrder(sorted=False), report)
            with delivery.open() as write:
                lot = tuning.FORMATTED_AT_ONCE if delivery.writes_a_part else self.table
                yield Unshuffled(write, report, lot)
            return
        combining = combining_of(stage.combiner, stage.reducer.widens, budget)
        sizes = TableSizes(self.table, budget.largest_table, budget.hash_window)
        with self.storage.together() as storage:
            yield (spiller := Spiller(storage, stage.partitioning.layout, combining, sizes))
        report.spills, report.rows_out = spiller.spills, sum(s.rows for s in spiller.spills)


class _MapTask:
    def __init__(
        self,
        work: MapWork,
        task: Task,
        report: Report,
        progress: Progress,
        staging: Staging,
        emitter: Emitter,
    ) -> None:
        self._work, self._task, self._report, self._progress = work, task, report, progress
        self._job, budget, combiner = work.job, work.budget, work.stage.combiner
        # What is folded can be neither shown nor taken back.
        self._tally = None if work.sampling or work.max_errors else Tally.of(combiner, budget)
        limits = budget.python_batch, tuning.MOST_COLLECTED_PAIRS
        self._collector = Collector("mapper", *limits, key_columns=True, seals=not work.max_errors)
        self._log = SkipLog(work.storage.scratch, work.storage.shared, work.max_errors)
        self._staging, self._emitter = staging, emitter
        self._done = self._done_before = 0.0
        self._since: Place
        """The first record that the collector may hold pairs of."""

    def run(self, sampler: SampleTaker | None) -> None:
        report, stage = self._report, self._work.stage
        if isinstance(output := self._task.input, StepOutput):
            mapper, report.is_of_an_input = stage.mapper(output.file.reading.input_name), False
            self._map(mapper, self._step_batches(output, mapper), shared=False)
        else:
            for reading, splits in groupby(self._task.input, lambda split: split.file.reading):
                mapper, done = stage.mapper(reading.input_name), self._done
                if sampler:
                    sampler.tap(mapper, reading.input_name)
                batches = read_batches(splits, self._request(mapper, reading))
                sized = starmap(partial(self._with_progress, done), batches)
                before = report.keys
                self._map(mapper, sized, reading.share_batches)
                if report.keys > before:
                    report.inputs_read.add(reading.input_name)
        report.skipped, report.rows_in = self._log.close(), self._tally.merged if self._tally else 0
        self._emitter.finish(report)

    def _with_progress(self, before: float, batch: Batch, read: float) -> tuple[Batch, float]:
        return batch, before + read / max(self._task.size, 1)

    def _request(self, mapper: Mapper, reading: Reading) -> ReadRequest:
        columnar, budget = mapper.columnar, self._work.budget
        function = self._work.stage.mappers[reading.input_name].function
        # A job that is being tried out may well be looked at in a debugger.
        paths = None if columnar or self._work.sampling else paths_looked_up(function)
        block = budget.input_block(columnar, json=reading.format == "jsonl")
        # Such rows are cut as columns, and then made a slice at a time.
        if not columnar and reading.format in ("csv", "tsv") and not reading.partition:
            block = budget.block_of_rows
        limits = Limits(4 * KIB if self._work.sampling else block, budget.record)
        seen, scratch = self._report.fields_seen, self._work.storage.scratch
        reject, read = self._log.reject, self._report.inputs_read
        return ReadRequest(columnar, limits, reject, seen, budget.share, scratch, paths, read)

    def _step_batches(self, output: StepOutput, mapper: Mapper) -> Iterator[tuple[Batch, float]]:
        storage, before, file = self._work.storage, output.rows_before, output.file
        request, unit = self._request(mapper, file.reading), "row" if output.layout else "pair"
        index = storage.index(output.spill, 0)
        blocks = index.blocks[output.start : output.stop]
        for number, rows in enumerate(storage.read_blocks(output.spill, index, blocks), 1):
            pairs, place = (rows.decoded_keys(), rows.values), counting_from(file, before, unit)
            for batch in step_batches(file, output.layout, pairs, place, request):
                yield batch, number / len(blocks)
            before += len(rows)

    def _counted(self, batches: Iterable[tuple[Batch, float]]) -> Iterator[Batch]:
        sampling, peak = self._work.sampling, high_water()
        for batch, done in batches:
            if sampling:
                sampling.limit(batch)
            self._report.keys += batch.count
            if (grown := high_water() - peak) > self._work.budget.share // 2:
                place = batch.place(0).roughly()
                what = f"reading the input at {place}, which took {format_size(grown)}"
                self._report.bulkiest = max(self._report.bulkiest, (grown, what))
            self._done_before, self._done = self._done, done
            yield batch
            del batch  # Or two batches would be held while the next is read.
            self._progress(done)
            peak = high_water()
            if sampling and sampling.records_left == 0:
                return

    def _map(self, mapper: Mapper, sized: Iterable[tuple[Batch, float]], shared: bool) -> None:
        batches = self._counted(sized)
        self._emitter.sources = []
        if mapper.form == "map_stream":
            self._map_streams(mapper, Guarded(batches), shared)
            return
        for batch in batches:
            if mapper.form == "mapper":
                self._map_records(mapper.call, batch)
            else:
                self._map_columns(mapper.call, batch)
            del batch  # As in `_counted`.
        self._emit_held()

    def _emit_held(self) -> None:
        """Any pairs that the collector holds came before those in the tally."""
        for keys, values in self._collector.rest():
            self._emitter.add(keys, values)
        for keys, states in self._tally.take() if self._tally else ():
            self._emitter.add_states(keys, states)

    def _map_records(self, mapper: Callable[..., Any], batch: Batch) -> None:
        firsts = repeat(batch.path, batch.count) if batch.keys is None else iter(batch.keys)

        def current() -> int:
            return max(batch.count - length_hint(firsts) - 1, 0)

        collector, staged = self._collector, None
        if self._work.max_errors:
            staged = StagedRecords(self._job, collector, self._staging)
            mapper = staged.watching(mapper)
        calls, last_taken = map(mapper, firsts, batch.records), -1
        pairs: Iterator[Any] = chain.from_iterable(calls)
        wary = isinstance(batch.records, LongRecords)
        if self._tally and not (wary or self._tally.is_resting()):
            if not (misfit := self._tally_pairs(self._tally, pairs, batch, current)):
                return
            pairs = chain(misfit, pairs)
        if self._tally and self._tally.holds_any:
            self._emit_held()
        if not len(collector):
            self._since = batch.place(current())
        if wary:
            self._emitter.make_room(batch.records.nbytes)
        batches = collector.drain(pairs, wary)
        while True:
            try:
                collected = next(batches, None)
            except BaseException as error:
                if not (staged and staged.record == current() and is_bad_record(error)):
                    raise _mapper_failure(error, batch, current()) from None
                self._report.keys -= 1
                self._log.reject(batch.place(current()), cause_of(error))
                self._emitter.add_all(staged.undo())
                batches = collector.drain(chain.from_iterable(calls), wary)
                continue
            if collected is None or current() != last_taken:
                self._emitter.add_all(self._staging.release())
                self._emitter.sources = [self._since, batch.place(last_taken := current())]
                if collected is None:
                    return
                self._since = self._emitter.sources[1]
            (staged.hold if staged else self._emitter.add)(*collected)
            del collected  # Or it would be held while the next is collected.
            self._progress_in_batch(current() / batch.count)

    def _tally_pairs(
        self, tally: Tally, pairs: Iterator[Any], batch: Batch, current: Callable[[], int]
    ) -> list[Any]:
        """Returns a list of the pair that it stopped at, if any."""
        while True:
            try:
                misfit = tally.fold(pairs)
            except BaseException as error:
                raise _mapper_failure(error, batch, current()) from None
            if misfit is not None:
                return misfit
            self._progress_in_batch(current() / batch.count)

    def _progress_in_batch(self, share: float) -> None:
        self._progress(self._done_before + (self._done - self._done_before) * share)

    def _map_columns(self, map_batch: Callable[..., Any], batch: Batch) -> None:
        call, emitter = partial(map_batch, batch.path), self._emitter
        staged = StagedRows(self._job, call, self._staging, emitter.fold_all, emitter.keys_from)
        with _mapping_columns(batch):
            if not self._work.max_errors:
                try:
                    emitter.fold_all(staged.pairs_from(batch.records))
                except Exception as error:
                    if is_bad_record(error):
                        self._fail_on_first_bad_row(batch, staged, failure_of(error))
                    raise
            elif (failure := staged.attempt(batch.records)) is not None:
                sieve = Sieve(batch.records, staged.attempt, staged.probe, self._log.left)
                rows, causes = sieve.sift(failure)
                self._report.keys -= len(rows)
                self._log.reject_all(map(batch.place, rows.tolist()), causes.tolist())

    def _fail_on_first_bad_row(self, batch: Batch, staged: StagedRows, failure: Failure) -> None:
        rows, _ = Sieve(batch.records, staged.rehearse, staged.probe, 0).sift(failure)
        for row in rows[:1].tolist():
            try:
                staged.try_out(batch.records.slice(row, 1))
            except Exception as error:
                raise _mapper_failure(error, batch, row) from None

    def _map_streams(self, mapper: Mapper, batches: Guarded[Batch], shared: bool) -> None:
        for _, group in groupby(batches, lambda batch: shared or batch.path):
            first = next(group)
            path, records = first.path, (batch.records for batch in chain([first], group))
            del first  # The stream must not hold its first batch to the end.
            with running(f"map_stream failed on {path}"):
                yielded, emitter = mapper.call(path, records), self._emitter
                emitter.fold_all(pairs_from_job(yielded, "map_stream", emitter.keys_from))
            batches.check()


@contextmanager
def _mapping_columns(batch: Batch) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        failure = user_failure(error, f"map_batch failed on the batch from {batch.place(0)}")
        raise _with_columns(failure, error, batch, 0) from None


def _mapper_failure(error: BaseException, batch: Batch, record: int) -> BaseException:
    place = batch.place(record)
    if isinstance(error, BadRecord):
        return InputError(f"{place}: {error}")
    if isinstance(error, JobError):
        return JobError(f"{place}: {error}")
    if isinstance(error, KeyboardInterrupt):
        return error
    return _with_columns(user_failure(error, f"the mapper failed on {place}"), error, batch, record)


def _with_columns(
    failure: BaseException, error: BaseException, batch: Batch, record: int
) -> BaseException:
    """The failure, with the file's columns if the mapper may have asked for one that it lacks."""
    wanted = error.args[0] if isinstance(error, KeyError) and error.args else None
    if not isinstance(wanted, str):
        return failure
    if isinstance(batch.records, pa.RecordBatch):
        found = re.fullmatch('Field "(.*)" does not exist in schema', wanted, re.DOTALL)
        wanted, names = found and found[1], batch.records.schema.names
    else:
        names = batch.names(record) if batch.names else None
    if wanted is None or names is None or wanted in names:
        return failure
    file = batch.place(record).file
    hint = COLUMN_HINT if file.reading.format in ("csv", "tsv") else ""
    return JobError(f"{failure}\n{no_such_column(wanted, names, file.name, hint)}")

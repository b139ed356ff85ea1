"""Running one stage: its map phase and, unless it is map-only, its reduce phase."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial
from itertools import count, takewhile
from typing import Any, TypeAlias

import msgspec

from spillmr.engine.context import RunContext
from spillmr.engine.phase import PhaseResult
from spillmr.engine.splitting import (
    InputPiece,
    largest_first,
    split_size_for,
    weight_of,
    weight_of_split,
)
from spillmr.inputs.chunks import SOURCE, Between, source_chunks, stream_chunks, with_last_marked
from spillmr.inputs.conversion.common_types import settle_keys, waits_for_a_step
from spillmr.inputs.reading import InputFile, StepFile
from spillmr.inputs.splits import Split
from spillmr.job.calls import running
from spillmr.job.names import fold_name, no_such_column
from spillmr.operators.partitioning import LETTERS, Partitioning
from spillmr.results.survey import Survey
from spillmr.reuse.uses import digest
from spillmr.schedulers.apart import Apart
from spillmr.shuffle.runs import Spill
from spillmr.system import fs, tuning
from spillmr.system.machine import memory_limit
from spillmr.system.units import KIB, MIB, clamp
from spillmr.tasks.ahead import addresses_of
from spillmr.tasks.emit import check_fits_in_memory
from spillmr.tasks.map import MapWork, StepOutput
from spillmr.tasks.merging_map import MergingMapWork, has_short_runs
from spillmr.tasks.reduce import ReduceWork
from spillmr.tasks.sampling import Sampling
from spillmr.tasks.sinks import Sink
from spillmr.tasks.stage import Stage
from spillmr.tasks.task import Report, Task, spills_in

_Chunks: TypeAlias = Iterator[tuple[Split, int] | None]


class StageResult(msgspec.Struct):
    name: str
    map: PhaseResult
    reduce: PhaseResult | None

    @property
    def last_phase(self) -> PhaseResult:
        """The one whose tasks wrote to the sink."""
        return self.reduce or self.map

    def survey(self) -> Survey:
        return Survey.of_all([report.survey for report in self.last_phase.reports if report.survey])

    def as_reused(self) -> "StageResult":
        return StageResult(self.name, self.map.as_reused(), self.reduce and self.reduce.as_reused())


def spills_of(phase: PhaseResult) -> list[Spill]:
    return spills_in(phase.reports)


def _discard(made: tuple[Split, int] | None) -> None:
    if made and made[0].chunk:
        fs.remove(made[0].chunk.path)


@dataclass
class StageRun:
    context: RunContext
    stage: Stage
    identity: str
    """Stands for this stage on this input, in the journal."""
    errors_left: int
    before: tuple[Sink, StageResult] | None
    """What the stage before wrote."""
    new_key: Callable[[], Hashable] = lambda: None
    """For the journal entry of a task that maps files."""
    on_mapped: Callable[[Task, Report], None] = lambda task, report: None
    """Given such a task's report before it is committed."""

    def __post_init__(self) -> None:
        self._numbers = count()
        self._spilled = 0
        self._wanted: dict[int, list[Between]] = defaultdict(list)
        self._chunks: dict[int, _Chunks] = {}
        """By the file's id. A stream is read once, however many kept tasks lie within it."""
        self._readers: dict[int, Task] = {}
        self._closing = ExitStack()

    def map(self, pieces: list[InputPiece]) -> PhaseResult:
        before = spills_of(self.before[1].last_phase) if self.before else []
        context, stage, budget = self.context, self.stage, self.context.budget
        if self.before and (waiting := list(filter(waits_for_a_step, stage.files))):
            settle_keys(waiting, self.before[1].survey(), self.before[0].columns)
        files = stage.inputs
        endless = not all(file.is_stored for file in files)
        pairs = sum(spill.raw_size for spill in before)
        total = None if endless else pairs + sum(file.size for file in files)
        weight = 1 << 40 if endless else pairs + sum(map(weight_of, files))
        for piece in filter(lambda piece: piece.chunked, pieces):
            self._wanted[id(piece.file)].append(piece.between)
        tasks: Iterable[Task] = (task for piece in pieces for task in self._tasks(piece))
        sampling = None
        if context.options.sample:
            show = partial(context.reporter.sampled, f"{stage.label}mapper")
            sampling = Sampling(None if stage.number else context.options.sample, show)
            tasks = takewhile(lambda _: sampling is not None and sampling.records_left != 0, tasks)
        elif not self._wanted:
            listed = list(tasks)
            weights = [sum(map(weight_of_split, task.splits)) or task.size for task in listed]
            tasks = largest_first(listed, weights, budget.workers)
        weight *= tuning.WEIGHT_PER_INPUT_BYTE
        storage = replace(
            context.storage,
            block_bytes=budget.block_for(weight),
            saves_disk=context.spill_limit is not None or weight > memory_limit() // 4,
        )
        partitioning = stage.partitioning
        table = budget.table_for(weight, partitioning.layout.partitions if partitioning else 0)
        merges = storage.is_distant and partitioning and has_short_runs(table, partitioning.count)
        work = (MergingMapWork if merges else MapWork)(
            **replace(context, storage=storage).work(stage, budget),
            max_errors=context.options.max_errors,
            table=table,
            spill_limit=context.spill_limit,
            sampling=sampling,
            keeps_samples=stage.number == 0 and context.keeps_samples,
            addresses=addresses_of(stage.files),
        )
        phase = context.phase(
            f"{stage.label}map",
            on_finished=self._mapped,
            on_fresh=self._fresh,
            helpers=self._readers,
        )
        with self._closing:
            mapped = phase.run(work, tasks, total)
        self._check_fields_were_seen(mapped)
        return mapped

    def _fresh(self, task: Task, report: Report) -> None:
        self.context.note_uses(self.stage, report, in_map=True)
        self.on_mapped(task, report)

    def _task(self, what: str, size: int, given: Any, key: Hashable) -> Task:
        number = next(self._numbers)
        name = f"{self.stage.label}map task {number} ({what})"
        return Task(number, name, size, given, key, may_skip=bool(self.context.options.max_errors))

    def _tasks(self, piece: InputPiece) -> Iterator[Task]:
        options, file = self.context.options, piece.file
        size = options.split_size or (4 * KIB if options.sample else tuning.CHUNK_BYTES)
        if isinstance(file, StepFile):
            yield from self._tasks_on_pairs(file)
        elif piece.kept:
            yield self._task(file.path, piece.size, None, piece.kept)
        elif not piece.chunked:
            yield self._task(piece.describe(), piece.size, piece.splits, self.new_key())
        elif file is SOURCE:
            yield from self._source_tasks(size)
        else:
            yield from self._chunk_tasks(piece, size)

    def _tasks_on_pairs(self, file: StepFile) -> Iterator[Task]:
        assert self.before
        sink, result = self.before
        spills = spills_of(result.last_phase)
        layout = result.survey().columns(sink.columns) if sink.format else None
        context, total, rows = self.context, sum(spill.raw_size for spill in spills), 0
        # The cuts of the run that began this step, whatever workers this one has.
        size = context.journal.get(cuts := ("split size", self.identity))
        size = size or split_size_for(total, context.budget.workers, context.options)
        context.journal.commit(cuts, size)
        in_all = sum(spill.rows for spill in spills)
        indexes = context.storage.each(partial(context.storage.index, partition=0), spills)
        for spill, index in zip(spills, indexes, strict=True):
            blocks = index.blocks
            step = max(len(blocks) * size // max(spill.raw_size, 1), 1)
            for start in range(0, len(blocks), step):
                mine = blocks[start : start + step]
                key = "map", self.identity, spill.handle, start, len(mine), rows, in_all
                output = StepOutput(file, layout, spill, start, start + step, rows)
                weight = sum(block.raw_size for block in mine)
                key_if_kept = key if context.options.keeps_work else None
                task = self._task("the step before", weight, output, key_if_kept)
                task.pairs = rows, in_all
                yield task
                rows += sum(block.rows for block in mine)

    def _source_tasks(self, size: int) -> Iterator[Task]:
        workers, scratch = self.context.budget.workers, self.context.storage.shared
        assert self.stage.source
        with running("source() failed"):
            for split in source_chunks(self.stage.source(), size, workers, scratch):
                yield self._task(SOURCE.path, split.end, [split], None)

    def _chunk_tasks(self, piece: InputPiece, size: int) -> Iterator[Task]:
        context, file = self.context, piece.file
        keeps, wanted = context.options.keeps_work and file.is_stored, self._wanted[id(file)]
        if piece.between == wanted[0]:
            sizes = tuning.FIRST_KEPT_CHUNK if keeps and context.options.incremental else MIB, size
            record, scratch = context.budget.among(1).record, context.storage.shared
            alike = clamp(context.budget.workers, 2, tuning.WORKERS_FED_BY_A_READER)
            read = stream_chunks(file, sizes, alike, record, scratch, wanted)
            self._chunks[id(file)] = self._read_apart(file, read)
        chunks = iter(self._chunks[id(file)].__next__, None)
        if keeps and piece.between[1] is None:
            chunks = with_last_marked(chunks)
        for number, (split, stored) in enumerate(chunks):
            key = self.new_key() if keeps else None
            split.file = file  # Kept work knows it by identity, and a reader sends a copy.
            yield self._task(f"{file.path}, chunk {number}", stored, [split], key)
        if piece.between == wanted[-1]:
            next(self._chunks.pop(id(file)), None)  # It closes the stream.

    def _read_apart(self, file: InputFile, chunks: _Chunks) -> _Chunks:
        """In a process of its own, so that this one is free to give out tasks."""
        if self.context.budget.workers == 1 or not self.context.scheduler.forks:
            return chunks
        discard = _discard if file.is_stored else None
        reader = Apart(f"the reader of {file.name}", chunks, discard, self._readers)
        return self._closing.enter_context(closing(reader))

    def _mapped(self, task: Task, report: Report) -> None:
        for split in task.splits:
            if split.chunk and not self.context.scheduler.has_own_workers:  # They remove theirs.
                self.context.discard(split.chunk.path)
        report.skipped.check(self.errors_left, self.context.options.max_errors)
        self.errors_left -= report.skipped.count
        self._spilled += sum(spill.size for spill in report.spills)
        if self.context.spill_limit is not None:
            check_fits_in_memory(self._spilled, self.context.spill_limit)

    def _check_fields_were_seen(self, mapped: PhaseResult) -> None:
        """A JSON field may be missing from many records, but from all it is a mistake."""
        columns = {file.reading.input_name: file.reading.columns for file in self.stage.files}
        for name, wanted_columns in columns.items():
            seen = sorted(set().union(*(r.fields_seen.get(name, ()) for r in mapped.reports)))
            folded = set(map(fold_name, seen))
            for wanted in wanted_columns or () if seen else ():
                if fold_name(wanted) not in folded:
                    raise no_such_column(wanted, seen, f"the {name or 'JSON Lines'} input")

    def reduce(self, spills: list[Spill], partitioning: Partitioning) -> PhaseResult:
        context, label = self.context, self.stage.label
        partitions = partitioning.count
        if partitioning.name == "first-letter" and all(s.last_filled < LETTERS for s in spills):
            partitions = LETTERS
        each = context.each_for(partitions, spills)
        boundaries = partitioning.boundaries(context.storage, spills, each)
        budget = context.budget_for(spills).among(partitions)
        work = ReduceWork(
            **context.work(self.stage, budget),
            partitioning=partitioning,
            spills=spills,
            boundaries=boundaries,
        )
        size = max(sum(spill.rows for spill in spills) // partitions, 1)
        # Range boundaries follow from the spills, so a kept part fits only the very same ones.
        same_runs = context.options.keeps_work and digest(partitions, [s.handle for s in spills])
        tasks = [
            Task(n, f"{label}reduce task {n}", size, key=("reduce", self.identity, same_runs, n))
            for n in range(partitions)
        ]
        if 1 < budget.workers < partitions and spills and partitioning.name != "range":
            some = spills[:: len(spills) // tuning.SPILLS_WEIGHED + 1]
            sizes = zip(*context.storage.each(context.storage.run_sizes, some), strict=True)
            tasks = largest_first(tasks, list(map(sum, sizes))[:partitions], budget.workers)
        phase = context.phase(
            f"{label}reduce",
            on_fresh=lambda _, report: context.note_uses(self.stage, report, in_map=False),
        )
        return phase.run(work, tasks, size * partitions)

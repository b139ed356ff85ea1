"""One job's map phase and reduce phase."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import count, takewhile
from typing import Any

import msgspec

from spillmr.engine.context import RunContext
from spillmr.engine.phase import PhaseResult
from spillmr.engine.splitting import InputPiece, split_size_for, weight_of
from spillmr.inputs.chunks import SOURCE, source_chunks, stream_chunks
from spillmr.inputs.reading import InputFile
from spillmr.job.base import Job
from spillmr.job.calls import inputs_of, running
from spillmr.job.names import find_column, no_such_column
from spillmr.job.options import Options
from spillmr.operators.partitioning import LETTERS, Partitioning
from spillmr.reuse.uses import LATER, MAP, digest, state_table
from spillmr.shuffle.partition import range_boundaries
from spillmr.shuffle.runs import Spill
from spillmr.system import fs
from spillmr.system.machine import memory_limit
from spillmr.system.units import KIB, MIB
from spillmr.tasks.map import MapWork, StepOutput, check_fits_in_memory
from spillmr.tasks.reduce import ReduceWork
from spillmr.tasks.sampling import Sampling
from spillmr.tasks.task import Report, Task
from spillmr.tasks.write import Output

_CHUNK_BYTES = 32 * MIB
_WEIGHT_PER_INPUT_BYTE = 3
"""A guess, which only tunes the sizes of tables and blocks."""


class StepResult(msgspec.Struct):
    job: str
    map: PhaseResult
    reduce: PhaseResult

    def as_reused(self) -> "StepResult":
        return StepResult(self.job, self.map.as_reused(), self.reduce.as_reused())


def spills_of(phase: PhaseResult) -> list[Spill]:
    return [spill for report in phase.reports for spill in report.spills]


def combines(job: Job, options: Options, partitioning: Partitioning) -> bool:
    # Combining in input order would defeat `sort_values`.
    plain = options.no_combiner or options.sample or job.sort_values
    return not plain and partitioning.name != "none"


@dataclass
class Step:
    context: RunContext
    job: Job
    partitioning: Partitioning
    number: int
    identity: str
    """Stands for this step on this input, in the journal."""
    label: str
    """Leads the names of its phases and tasks."""
    errors_left: int

    def __post_init__(self) -> None:
        self._combine = combines(self.job, self.context.options, self.partitioning)
        self._numbers = count()
        self._spilled = 0

    def map_files(self, pieces: list[InputPiece], identities: list[str]) -> PhaseResult:
        tasks = (t for each in zip(pieces, identities, strict=True) for t in self._tasks(*each))
        endless = any(piece.file.kind == "pipe" for piece in pieces)
        files = {id(split.file): split.file for piece in pieces for split in piece.splits}
        weight = 1 << 40 if endless else sum(map(weight_of, files.values()))
        total = None if endless else sum(piece.size for piece in pieces)
        mapped = self._map(tasks, total, weight, self.context.options.sample)
        self._check_fields_were_seen(mapped)
        return mapped

    def map_outputs(self, spills: list[Spill]) -> PhaseResult:
        """Map the pairs that the step before wrote."""
        context, total = self.context, sum(spill.raw_size for spill in spills)
        size = split_size_for(total, context.budget.workers, context.options)
        tasks, rows = [], 0
        for spill in spills:
            blocks = context.storage.index(spill, 0).blocks
            step = max(len(blocks) * size // max(spill.raw_size, 1), 1)
            for start in range(0, len(blocks), step):
                mine = blocks[start : start + step]
                key = "map", self.identity, spill.handle, start, len(mine)
                output = StepOutput(spill, start, start + step, rows)
                weight = sum(block.raw_size for block in mine)
                key_if_kept = key if context.options.keeps_work else None
                tasks.append(self._task("the step before", weight, output, key_if_kept))
                rows += sum(block.rows for block in mine)
        return self._map(iter(tasks), total, total, None)

    def _map(
        self, tasks: Iterator[Task], total: int | None, weight: int, sample: int | None
    ) -> PhaseResult:
        context, budget = self.context, self.context.budget
        sampling = None
        if context.options.sample:
            sampling = Sampling(sample, partial(context.reporter.sampled, f"{self.label}mapper"))
            tasks = takewhile(lambda _: sampling is not None and sampling.records_left != 0, tasks)
        weight *= _WEIGHT_PER_INPUT_BYTE
        storage = replace(
            context.storage,
            block_bytes=budget.block_for(weight),
            saves_disk=context.spill_limit is not None or weight > memory_limit() // 4,
        )
        # Each spill is cut among the reducers, so many reducers want large spills.
        weight = max(weight, self.partitioning.layout.partitions << 26)
        work = MapWork(
            **replace(context, storage=storage).work(self.job, budget, self._combine),
            partitioning=self.partitioning,
            max_errors=context.options.max_errors,
            table=budget.table(weight),
            spill_limit=context.spill_limit,
            sampling=sampling,
            keeps_samples=self.number == 0 and context.keeps_samples,
        )
        note = partial(self._note_uses, LATER if self.number else MAP)
        phase = context.phase(f"{self.label}map", on_finished=self._mapped, on_fresh=note)
        return phase.run(work, tasks, total)

    def _note_uses(self, scope: str, report: Report) -> None:
        """The journal keeps them once, and not with each report."""
        self.context.journal.note(scope, report.uses)
        self.context.journal.note(state_table(self.number), report.state)
        report.uses, report.state = {}, {}

    def _task(self, what: str, size: int, given: Any, key: Any) -> Task:
        number = next(self._numbers)
        return Task(number, f"{self.label}map task {number} ({what})", size, given, key)

    def _tasks(self, piece: InputPiece, identity: str) -> Iterator[Task]:
        context, file = self.context, piece.file
        if not piece.chunked:
            yield self._task(piece.describe(), piece.size, piece.splits, ("map", identity))
            return
        size = context.options.split_size or (4 * KIB if context.options.sample else _CHUNK_BYTES)
        if file is SOURCE:
            yield from self._source_tasks(size)
        else:
            yield from self._kept_chunks(file, identity) or self._chunk_tasks(file, identity, size)

    def _source_tasks(self, size: int) -> Iterator[Task]:
        workers, scratch = self.context.budget.workers, self.context.storage.scratch
        with running("source() failed"):
            for split in source_chunks(self.job.source(), size, workers, scratch):
                yield self._task(SOURCE.path, split.end, [split], None)

    def _kept_chunks(self, file: InputFile, identity: str) -> list[Task]:
        """Tasks that will all be reused, if the stream need not be read again; else none."""
        journal = self.context.journal
        kept = {key: journal.get(key) for key in journal.get(("chunks", identity)) or ()}
        if not all(report and report.is_intact() for report in kept.values()):
            return []
        return [self._task(file.path, report.size, None, key) for key, report in kept.items()]

    def _chunk_tasks(self, file: InputFile, identity: str, size: int) -> Iterator[Task]:
        context, keys = self.context, []
        chunks = stream_chunks(file, size, context.budget.among(1).record, context.storage.scratch)
        offset = stored_before = 0
        for number, (split, stored) in enumerate(chunks):
            # By the bytes that it holds: around a long record, the cuts depend on --memory.
            key = None if file.kind == "pipe" else ("map", identity, offset, split.end)
            yield self._task(f"{file.path}, chunk {number}", stored - stored_before, [split], key)
            offset, stored_before = offset + split.end, stored
            keys.append(key)
        if file.kind != "pipe":
            context.journal.commit(("chunks", identity), keys)

    def _mapped(self, task: Task, report: Report) -> None:
        for split in task.input if isinstance(task.input, list) else ():
            if split.chunk:
                fs.remove(split.chunk.path)
        report.skipped.check(self.errors_left, self.context.options.max_errors)
        self.errors_left -= report.skipped.count
        self._spilled += sum(spill.size for spill in report.spills)
        if self.context.spill_limit is not None:
            check_fits_in_memory(self._spilled, self.context.spill_limit)

    def _check_fields_were_seen(self, mapped: PhaseResult) -> None:
        """A JSON field may be missing from many records, but from all it is a mistake."""
        for name, spec in inputs_of(self.job).items():
            seen = sorted(set().union(*(r.fields_seen.get(name, ()) for r in mapped.reports)))
            for wanted in spec.columns or () if seen else ():
                if not any(find_column(wanted, [field], "") == 0 for field in seen):
                    raise no_such_column(wanted, seen, f"the {name or 'JSON Lines'} input")

    def reduce(self, mapped: PhaseResult, output: Output) -> PhaseResult:
        context, partitioning, spills = self.context, self.partitioning, spills_of(mapped)
        partitions = partitioning.count
        if partitioning.name == "first-letter" and all(s.last_filled < LETTERS for s in spills):
            partitions = LETTERS
        if partitioning.name == "none":
            partitions = min(partitions, max(len(spills), 1))
            partitioning = Partitioning("none", partitions)
        boundaries = []
        if partitioning.name == "range":
            boundaries = range_boundaries(context.storage, spills, partitions)
        heaviest = max((spill.heaviest_block for spill in spills), default=0)
        budget = context.budget.for_rows_of(heaviest).among(partitions)
        work = ReduceWork(
            **context.work(self.job, budget, self._combine),
            partitioning=partitioning,
            spills=spills,
            boundaries=boundaries,
            output=output,
        )
        size = max(sum(spill.rows for spill in spills) // partitions, 1)
        # Range boundaries follow from the spills, so a kept part fits only the very same ones.
        same_runs = context.options.keeps_work and digest(partitions, [s.handle for s in spills])
        tasks = (
            Task(
                n, f"{self.label}reduce task {n}", size, key=("reduce", self.identity, same_runs, n)
            )
            for n in range(partitions)
        )
        phase = context.phase(f"{self.label}reduce", on_fresh=partial(self._note_uses, LATER))
        return phase.run(work, tasks, size * partitions)

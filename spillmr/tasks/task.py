"""Tasks: pure functions from a small description to files, and the reports that they return."""

import contextlib
import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import starmap
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec.structs import replace

from spillmr.errors import RecordTooLargeError
from spillmr.inputs.splits import Split
from spillmr.job.base import Job, TaskContext, set_context, take_counters
from spillmr.results.survey import Survey
from spillmr.results.write.writer import WrittenPart
from spillmr.reuse.code import note_package_of
from spillmr.reuse.extents import LONGEST_HEAD, Extent, Label, Tap
from spillmr.reuse.uses import Uses
from spillmr.shuffle.runs import Spill, Storage
from spillmr.shuffle.stores import place_of
from spillmr.system import fs
from spillmr.system.budget import Budget
from spillmr.system.machine import peak_resident_memory
from spillmr.system.objects.urls import is_url
from spillmr.tasks.profiler import profiling
from spillmr.tasks.skipped import Skipped, is_as_written
from spillmr.tasks.stage import Stage

if TYPE_CHECKING:
    from spillmr.reuse.observer import Observer
    from spillmr.system.objects.info import ObjectInfo

Progress = Callable[[float], None]
"""Told how much of the running task is done, from 0 to 1."""


class Task(msgspec.Struct):
    number: int
    name: str
    """For messages."""
    size: int
    """Its share of the phase, for progress."""
    input: Any = None
    key: Any = None
    """Its journal entry, if its work may be reused."""
    may_skip: bool = False
    """Whether it may skip records, whose lines a later run must then be able to number."""
    pairs: tuple[int, int] = (0, 0)
    """If it maps the stage before: that stage's pairs before its own, and in all."""

    @property
    def splits(self) -> list[Split]:
        """Those that it reads, if it maps files."""
        given = self.input if isinstance(self.input, list) else ()
        return [each for each in given if isinstance(each, Split)]


class SampleFile(msgspec.Struct):
    """Some records of a map task, with what its mapper gave for them."""

    path: str
    checksum: str | None
    task: int
    seconds: float

    def is_intact(self) -> bool:
        return is_as_written(self.path, self.checksum)


class Report(msgspec.Struct, kw_only=True):
    """What a finished task made and counted."""

    number: int = 0
    """The task's, when it ran."""
    seconds: float = 0.0
    worker: str = ""
    """Its host, process and thread."""
    size: int = 0
    keys: int = 0
    """Records mapped, or keys reduced."""
    rows_in: int = 0
    rows_out: int = 0
    spills: list[Spill] = []
    counters: dict[str, int] = {}
    uses: Uses = {}
    """All that the job has used in this worker, since one task may cache it for the next."""
    state: Uses = {}
    """What `setup` left."""
    sample: SampleFile | None = None
    agrees: bool = True
    """Of a task that maps samples again."""
    profile: dict[str, float] = {}
    peak_memory: int = 0
    bulkiest: tuple[int, str] = (0, "")
    """The most bytes that the engine held in one piece for this task, and what they were."""
    reused: bool = False
    retries: int = 0
    """Attempts that died, where only the task itself can count them."""
    too_large: RecordTooLargeError | None = None
    """The task did nothing: it met a record that needs a larger share of memory."""

    skipped: Skipped = msgspec.field(default_factory=Skipped)
    is_of_an_input: bool = True
    """False if it mapped the result of the stage before."""
    inputs_read: set[str] = set()
    """The named inputs that gave it a record."""
    fields_seen: dict[str, set[str]] = {}
    extents: list[Extent] = []
    """What it read, if it can be found again by that."""
    tapped: list[int] = []
    """Which of its splits each extent is of. The main process puts `labels` in their place."""
    labels: list[Label] = []

    piece_bytes: int = 0
    """How much of the one file its spills hold, if they hold pieces."""
    part: WrittenPart | None = None
    checksums: dict[str, str | None] = {}
    """Of a kept part's files. Spills are checked as they are read, but nothing reads a part."""
    survey: Survey | None = None
    sorted: bool = False
    placed: bool = False
    merge_passes: int = 0
    heaviest: list[tuple[int, str]] = []
    found: Any = None
    """What a scan's function returned."""

    @property
    def records(self) -> int:
        return self.rows_out

    def files(self) -> list[str]:
        """What kept work needs in scratch."""
        spills = (place_of(spill.handle)[0] for spill in self.spills)
        sample = [self.sample.path] if self.sample else []
        return [*spills, *sample, *self.checksums, *self.skipped.files()]

    def is_intact(self) -> bool:
        """Objects are taken to be, since `cross_out_lost` has seen to those of earlier runs."""
        try:
            whole = all(
                is_url(s.handle) or os.path.getsize(s.handle) == s.size for s in self.spills
            )
        except OSError:
            return False
        whole = whole and self.skipped.is_intact()
        return whole and all(starmap(is_as_written, self.checksums.items()))

    def cross_out_lost(self, look_up: Callable[[str], "ObjectInfo | None"]) -> None:
        """Spoil the records of objects that a listing shows to be gone or changed."""

        def if_unchanged(path: str | None, known: str | None) -> str | None:
            is_lost = path and is_url(path) and not ((now := look_up(path)) and now.etag == known)
            return None if is_lost else known

        for spill in filter(lambda spill: is_url(spill.handle), self.spills):
            url, start = place_of(spill.handle)
            if not ((now := look_up(url)) and now.size >= start + spill.size):
                spill.handle = ""
        if self.sample:
            self.sample.checksum = if_unchanged(self.sample.path, self.sample.checksum)
        self.skipped.checksum = if_unchanged(self.skipped.path, self.skipped.checksum)
        self.checksums = {path: if_unchanged(path, known) for path, known in self.checksums.items()}


def spills_in(reports: list[Report]) -> list[Spill]:
    return [spill for report in reports for spill in report.spills]


@dataclass(kw_only=True)
class Work:
    """What all of a phase's tasks share. Each worker has its own copy."""

    stage: Stage
    budget: Budget
    storage: Storage
    parts: str
    """Where the result's parts are staged."""
    profile: bool
    observer: "Observer | None"
    """None if work is not kept."""
    state: Uses | None = None

    @property
    def job(self) -> Job:
        return self.stage.job

    def start(self) -> None:
        began = time.monotonic()
        self._enter(0)
        with self._observed():
            self.stage.set_up()
        if self.observer and self.stage.setup:
            from spillmr.reuse.fingerprint import state_of

            self.state, held = state_of(self.job, began)
            self.observer.add(held)

    def _observed(self, splits: Iterable[Split] = ()) -> contextlib.AbstractContextManager[None]:
        if self.observer is None:
            return contextlib.nullcontext()
        note_package_of(self.job)
        return self.observer.observing(split.file.location for split in splits)

    def finish(self) -> dict[str, int]:
        self.stage.tear_down()
        return take_counters(self.job)

    def _enter(self, number: int, pairs: tuple[int, int] = (0, 0)) -> None:
        budget, scratch = self.budget, self.storage.scratch
        reducers = self.stage.partitioning.count if self.stage.partitioning else 0
        context = TaskContext(
            number,
            budget.for_the_job,
            scratch,
            self.stage.combines,
            budget.record,
            reducers,
            *pairs,
        )
        set_context(self.job, context)

    def attempt(self, task: Task, progress: Progress) -> Report:
        began, report = time.perf_counter(), Report(number=task.number, size=task.size)
        self._enter(task.number, task.pairs)
        try:
            profiled = profiling(report.profile) if self.profile else contextlib.nullcontext()
            with self._observed(task.splits), profiled, self._tapped(task, report) as tapped:
                self.run(tapped, report, progress)
        except RecordTooLargeError as error:
            if self.budget.workers == 1:
                raise
            take_counters(self.job)
            return Report(too_large=RecordTooLargeError(str(error)))
        report.counters = take_counters(self.job)
        report.worker = f"{os.uname().nodename} {os.getpid()} {threading.get_ident()}"
        report.seconds, report.peak_memory = time.perf_counter() - began, peak_resident_memory()
        if self.observer:
            report.uses, report.state = self.observer.uses_with_code(), self.state or {}
            if part := report.part:
                report.checksums = {p: fs.checksum(p) for p in (part.path, part.index_path)}
        return report

    @contextlib.contextmanager
    def _tapped(self, task: Task, report: Report) -> Iterator[Task]:
        """The task, with splits that note their extents in the report if it is to be kept."""
        if not (self.observer and task.key and task.splits):
            yield task
            return
        taps = [Tap(split, task.may_skip) for split in task.splits]
        splits = [replace(split, tap=tap) for split, tap in zip(task.input, taps, strict=True)]
        yield replace(task, input=splits)
        if all(map(Tap.close, taps)) and _traced(report.skipped, splits, taps):
            found = [(at, tap.extent) for at, tap in enumerate(taps) if tap.extent]
            report.tapped, report.extents = [at for at, _ in found], [each for _, each in found]
            for extent in report.extents:
                extent.is_tied = self.observer.has_met_an_input
                if len(found) > 1 and extent.end < LONGEST_HEAD and extent.is_whole:
                    extent.head = 0  # It is looked up whole, and to grow would break its task.

    def run(self, task: Task, report: Report, progress: Progress) -> None:
        raise NotImplementedError


def _traced(skipped: Skipped, splits: list[Split], taps: list[Tap]) -> bool:
    """Note the extent that each skipped record lies in. False if that cannot be told."""
    if not skipped.count:
        return True
    read = [(split.file.path, tap) for split, tap in zip(splits, taps, strict=True) if tap.extent]
    known = {
        (path, offset): (at, shift)
        for at, (path, tap) in enumerate(read)
        for offset, shift in tap.shifts.items()
    }
    met = {(origin.file.path, origin.offset) for origin, _, _ in skipped.stretches()}
    if not met <= known.keys() or len(dict(read)) < len(read):  # A file may be given twice.
        return False
    skipped.origins = {origin: known[origin] for origin in met}
    return True

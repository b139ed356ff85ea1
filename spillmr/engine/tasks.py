"""Tasks: pure functions from a small description to files, and the reports that they return."""

import contextlib
import os
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import msgspec

from spillmr import fs
from spillmr.engine.budget import Budget
from spillmr.engine.calls import running
from spillmr.engine.fingerprint import loaded_code
from spillmr.engine.machine import peak_resident_memory
from spillmr.engine.profiler import profiling
from spillmr.engine.skipped import Skipped
from spillmr.errors import RecordTooLargeError
from spillmr.job import Job, TaskContext, set_context, take_counters
from spillmr.results.survey import Survey
from spillmr.results.writer import WrittenPart
from spillmr.shuffle.runs import Spill, Storage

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


class Report(msgspec.Struct, kw_only=True):
    """What a finished task made and counted."""

    seconds: float = 0.0
    size: int = 0
    keys: int = 0
    """Records mapped, or keys reduced."""
    rows_in: int = 0
    rows_out: int = 0
    spills: list[Spill] = []
    counters: dict[str, int] = {}
    code: dict[str, str] = {}
    profile: dict[str, float] = {}
    peak_memory: int = 0
    bulkiest: tuple[int, str] = (0, "")
    """The most bytes that the engine held in one piece for this task, and what they were."""
    reused: bool = False
    too_large: RecordTooLargeError | None = None
    """The task did nothing: it met a record that needs a larger share of memory."""

    skipped: Skipped = msgspec.field(default_factory=Skipped)
    inputs_read: set[str] = set()
    """The named inputs that gave it a record."""
    fields_seen: dict[str, set[str]] = {}

    part: WrittenPart | None = None
    checksums: dict[str, str | None] = {}
    """Of a kept part's files. Spills are checked as they are read, but nothing reads a part."""
    survey: Survey | None = None
    sorted: bool = False
    placed: bool = False
    merge_passes: int = 0
    heaviest: list[tuple[int, str]] = []

    @property
    def records(self) -> int:
        return self.rows_out

    def files(self) -> list[str]:
        """What kept work needs in scratch."""
        return [*(spill.handle for spill in self.spills), *self.checksums, *self.skipped.files()]

    def is_intact(self) -> bool:
        try:
            whole = all(os.path.getsize(spill.handle) == spill.size for spill in self.spills)
        except OSError:
            return False
        whole = whole and self.skipped.is_intact()
        return whole and all(fs.checksum(path) == known for path, known in self.checksums.items())


@dataclass(kw_only=True)
class Work:
    """What all of a phase's tasks share. Each worker has its own copy."""

    job: Job
    budget: Budget
    storage: Storage
    combine: bool
    profile: bool
    known_code: frozenset[str] | None
    """Modules that the journal has; None if work is not kept."""
    modules_seen: frozenset[str] = frozenset()

    def start(self) -> None:
        self._enter(0)
        with running("setup() failed"):
            self.job.setup()

    def finish(self) -> dict[str, int]:
        with running("teardown() failed"):
            self.job.teardown()
        return take_counters(self.job)

    def _enter(self, number: int) -> None:
        context = TaskContext(number, self.budget.for_the_job, self.storage.scratch, self.combine)
        set_context(self.job, context)

    def attempt(self, task: Task, progress: Progress) -> Report:
        began, report = time.perf_counter(), Report(size=task.size)
        self._enter(task.number)
        try:
            with profiling(report.profile) if self.profile else contextlib.nullcontext():
                self.run(task, report, progress)
        except RecordTooLargeError as error:
            if self.budget.workers == 1:
                raise
            take_counters(self.job)
            return Report(too_large=RecordTooLargeError(str(error)))
        report.counters = take_counters(self.job)
        report.seconds, report.peak_memory = time.perf_counter() - began, peak_resident_memory()
        if self.known_code is not None:
            report.code = self._new_code(self.known_code)
            if part := report.part:
                report.checksums = {p: fs.checksum(p) for p in (part.path, part.index_path)}
        return report

    def _new_code(self, known: frozenset[str]) -> dict[str, str]:
        """Looking through every module costs more than a small file's task, so only on a change."""
        if sys.modules.keys() == self.modules_seen:
            return {}
        self.modules_seen, code = frozenset(sys.modules), loaded_code(known)
        self.known_code = known.union(code)
        return code

    def run(self, task: Task, report: Report, progress: Progress) -> None:
        raise NotImplementedError

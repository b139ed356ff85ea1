"""One phase's bookkeeping: which tasks are reused, which run, and committing those that finish."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import msgspec

from spillmr.engine.monitor import Monitor
from spillmr.reuse.journal import Journal
from spillmr.schedulers.events import Reporter
from spillmr.schedulers.local import Scheduler
from spillmr.system import process
from spillmr.tasks.task import Report, Task, Work


class TaskTime(NamedTuple):
    name: str
    worker: str
    ended: float
    """By the main process's `time.perf_counter`."""
    seconds: float


@dataclass
class PhaseResult:
    reports: list[Report] = field(default_factory=list)
    """In task order."""
    seconds: float = 0.0
    parallel: int = 0
    retries: int = 0
    counters: Counter[str] = field(default_factory=Counter)
    """Those of `teardown`, which belong to no task."""
    times: list[TaskTime] = field(default_factory=list)
    """Of the tasks that ran, as they ended."""

    def include(self, earlier: "PhaseResult") -> None:
        """Count the time of a phase that only prepared for this one."""
        self.seconds += earlier.seconds
        self.retries += earlier.retries
        self.times[:0] = earlier.times

    def as_reused(self) -> "PhaseResult":
        reports = [msgspec.structs.replace(report, reused=True) for report in self.reports]
        return PhaseResult(reports, counters=self.counters)


@dataclass
class Phase:
    name: str
    scheduler: Scheduler
    journal: Journal
    monitor: Monitor
    reporter: Reporter
    on_finished: Callable[[Task, Report], None] = lambda task, report: None
    on_fresh: Callable[[Task, Report], None] = lambda task, report: None
    """Given the report of a task that ran, before it is committed."""
    helpers: dict[int, Task] = field(default_factory=dict)
    """Processes other than workers whose memory counts, by their ids."""

    def __post_init__(self) -> None:
        self._result = PhaseResult()
        self._reports: dict[int, Report] = {}
        self._running: dict[int, float] = {}
        self._too_large: list[Task] = []
        self._workers: dict[int, Task | None] = {}
        self._done = self._spilled = self._most_workers = 0
        self._sampled = False
        self.tasks_left: int | None = None
        self._maps = self.name.endswith("map")
        self.monitor.sample_scratch()
        self._scratch_before = self.monitor.scratch_in_use

    def run(self, work: Work, tasks: Iterable[Task], total: int | None) -> PhaseResult:
        began, result = time.perf_counter(), self._result
        self.reporter.phase(self.name, total, in_bytes=self._maps or self.name == "scan")
        process.release_freed_memory()
        to_run = self._not_done(tasks)
        if isinstance(tasks, list):
            tasks = list(to_run)
            self.tasks_left, to_run = len(tasks), iter(tasks)
        self.scheduler.run(work, to_run, self)
        if self._too_large:
            self.reporter.log(f"{len(self._too_large)} tasks have a large record, and run alone")
            self.scheduler.run(
                replace(work, budget=work.budget.among(1)), iter(self._too_large), self
            )
        result.reports = [self._reports[number] for number in sorted(self._reports)]
        ran = sum(not report.reused for report in result.reports)
        result.seconds = time.perf_counter() - began
        result.parallel = min(ran, self._most_workers or work.budget.workers)
        self.reporter.advance(self._done, self._spilled)
        reused = len(result.reports) - ran
        self.reporter.log(f"{self.name}: {ran} tasks run, {reused} reused, {result.seconds:.2f} s")
        return result

    def _not_done(self, tasks: Iterable[Task]) -> Iterator[Task]:
        for task in tasks:
            kept = self.journal.get(task.key)
            if kept is not None and kept.is_intact():
                self._accept(task, msgspec.structs.replace(kept, reused=True))
            else:
                yield task

    def _accept(self, task: Task, report: Report) -> None:
        self._reports[task.number] = report
        self._done += task.size
        self._spilled += sum(spill.size for spill in report.spills)
        self.on_finished(task, report)

    def progressed(self, task: Task, fraction: float) -> None:
        self._running[task.number] = fraction * task.size

    def finished(self, task: Task, report: Report) -> None:
        self._running.pop(task.number, None)
        if self.tasks_left:
            self.tasks_left -= 1
        if report.too_large:
            self._too_large.append(task)
            return
        # Once at least in each phase, however short, while its workers still hold their memory.
        self.monitor.sample(self._workers, now_or_never=not self._sampled)
        self.monitor.note(task.name, report.peak_memory)
        self.monitor.consider(report)
        self._sampled = True
        ended = time.perf_counter()
        self._result.times.append(TaskTime(task.name, report.worker, ended, report.seconds))
        self.on_fresh(task, report)
        if task.key is not None:
            self.journal.commit(task.key, report)
        self.reporter.log(f"{task.name}: done in {report.seconds:.2f} s")
        self._accept(task, report)

    def retried(self, task: Task, cause: str) -> None:
        self._running.pop(task.number, None)
        self._result.retries += 1
        self.reporter.log(f"{task.name}: its worker {cause}; trying again")

    def counted(self, counters: dict[str, int]) -> None:
        self._result.counters.update(counters)

    def tick(self, workers: dict[int, Task | None]) -> None:
        process.check_for_stop()
        self.journal.tick()
        self._workers = workers | self.helpers
        self._most_workers = max(self._most_workers, len(workers))
        self.monitor.sample(self._workers)
        # Running tasks have reported no spills yet, but scratch shows them.
        written = self.monitor.scratch_in_use - self._scratch_before if self._maps else 0
        self.reporter.advance(self._done + sum(self._running.values()), max(self._spilled, written))

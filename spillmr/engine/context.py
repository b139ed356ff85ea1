"""What every stage of one run shares."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

from spillmr.engine.monitor import Monitor
from spillmr.engine.phase import Phase, PhaseResult
from spillmr.job.base import restore_counters, take_counters
from spillmr.job.options import Options
from spillmr.reuse.journal import Journal
from spillmr.reuse.uses import LATER, MAP, state_table
from spillmr.schedulers.apart import side_by_side
from spillmr.schedulers.events import Reporter
from spillmr.schedulers.local import Scheduler
from spillmr.shuffle.partition import Each
from spillmr.shuffle.runs import Spill, Storage
from spillmr.shuffle.stores import LocalDisk
from spillmr.system import fs, tuning
from spillmr.system.budget import Budget
from spillmr.tasks.stage import Stage
from spillmr.tasks.task import Report, Task, Work

if TYPE_CHECKING:
    from spillmr.reuse.observer import Observer


@dataclass
class RunContext:
    options: Options
    scheduler: Scheduler
    budget: Budget
    storage: Storage
    parts: str
    journal: Journal
    monitor: Monitor
    reporter: Reporter
    spill_limit: int | None
    """What spills may hold together when they are kept in memory."""
    observer: Callable[[], "Observer | None"] = lambda: None
    """Makes one for each phase, if work is kept."""
    keeps_samples: bool = False
    _discarded: list[str] = field(default_factory=list)

    def phase(self, name: str, **more: Any) -> Phase:
        return Phase(name, self.scheduler, self.journal, self.monitor, self.reporter, **more)

    def aside(self, phase: Phase, work: Work, tasks: list[Task]) -> PhaseResult:
        """Run tasks that a fresh run would not have, so that what they count is no part of it."""
        counted = take_counters(work.job)  # By `prepare`.
        try:
            return phase.run(work, tasks, sum(task.size for task in tasks))
        finally:
            restore_counters(work.job, counted)

    def trial(self, work: Work, task: Task) -> Report:
        """Run one task that is no part of the result, its progress or its statistics."""
        phase = Phase("check", self.scheduler, Journal(None), self.monitor, Reporter())
        return self.aside(phase, work, [task]).reports[0]

    def note_uses(self, stage: Stage, report: Report, in_map: bool) -> None:
        """The journal keeps them once, and not with each report."""
        self.journal.note(MAP if in_map and not stage.number else LATER, report.uses)
        self.journal.note(state_table(stage.number), report.state)
        report.uses, report.state = {}, {}

    def work(self, stage: Stage, budget: Budget) -> dict[str, Any]:
        """The arguments that every kind of `Work` takes."""
        return {
            "stage": stage.for_tasks(),
            "budget": budget,
            "storage": self.storage,
            "parts": self.parts,
            "profile": self.options.profile,
            "observer": self.observer(),
        }

    def discard(self, path: str) -> None:
        """Remove a file from scratch. Objects wait to go together, or with the workspace."""
        self._discarded.append(path)
        if not self.storage.prefix or len(self._discarded) >= tuning.REQUESTS_AT_ONCE:
            fs.remove_all(self._discarded)
            self._discarded.clear()

    def budget_for(self, spills: list[Spill]) -> Budget:
        """For reading them."""
        return self.budget.for_rows_of(max((spill.heaviest_block for spill in spills), default=0))

    def each_for(self, ranges: int, spills: list[Spill]) -> Each:
        """How to read the spills' samples for the boundaries of so many."""
        count = min(ranges // tuning.RANGES_FOR_A_PROCESS, self.budget_for(spills).workers)
        return self._in_processes(count) or self.storage.each

    def _in_processes(self, count: int) -> Each | None:
        """For a chore on the spills that would otherwise keep every worker waiting for long."""
        count = min(count, self.budget.workers, tuning.MOST_PROCESSES_FOR_A_CHORE)
        is_worth_it = count > 1 and self.scheduler.forks and type(self.storage.store) is LocalDisk
        return partial(side_by_side, count) if is_worth_it else None

    def free(self, spills: list[Spill]) -> None:
        size = sum(spill.size for spill in spills if spill.handle)
        if each := self._in_processes(min(size // tuning.FREED_BY_A_PROCESS, len(spills))):
            each(self.storage.store.delete, [spill.handle for spill in spills])
        else:
            self.storage.delete(spills)
        self.monitor.count_scratch(-size)
        for spill in spills:
            spill.handle = ""  # A handle may be the bytes themselves.
